"""Mines a library: fit on the earlier part of a history, then check on the rest."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ..models.statistics import independent_count
from ..schemas.errors import TercetError
from ..schemas.library import Library, Score, Validation
from .checking import SKILL_P_VALUE, check
from .examples import Examples, Ledger
from .fitting import fit_model
from .history import History
from .job import Job
from .team import Team

FEWEST_EXAMPLES, _FEWEST_INDEPENDENT = 150, 30
_CHECK_SHARE = 0.2
_CHECK_HORIZONS = 3000  # enough to measure a hit rate within two points, so a long history keeps back no more
_UNSEEN_SHORTFALL = 0.03


class TooLittleHistory(TercetError):
    pass


def mine_history(history: History, job: Job, team: Team) -> Library:
    """Every rank returns the same library."""
    history = history.only(job.mining.serves)
    bars = history.bars.without_marks()
    if len(bars):
        history = history.until(int(bars.end_us.max()))  # a B bar that the end of the file cut short is no example
    with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
        team.progress.stage("cutting windows")
        fitting, checking = _split(Ledger(history, job.layout, job.question, job.window), job)
        model, candidates = fit_model(fitting, history, job, team)
        team.progress.stage("checking on data that chose nothing")
        policy, score, by_outcome = check(model, checking, history, job, team)
        unseen = _check_on_unseen_series(fitting, checking, history, job, team) if any(policy.proven) else None

    kept = {theme.name for theme in model.themes}
    return Library(
        layout=job.layout,
        question=job.question,
        columns=job.columns,
        series=history.series,
        mined_from_us=bars.start_us.min(),
        mined_until_us=bars.end_us.max(),
        policy=policy.model_copy(update={"serves_unseen": not history.named or _keeps_its_word(unseen)}),
        validation=Validation(
            fitted_occasions=len(fitting),
            check_from_us=checking.outcomes.time_us[0],
            check=score,
            by_outcome=by_outcome,
            unseen_series=unseen,
            candidates=candidates,
            refused_themes=sorted(job.mining.themes.keys() - kept),
        ),
        model=model,
    )


def _split(ledger: Ledger, job: Job) -> tuple[Examples, Examples]:
    """The examples to fit on and those to check on. No horizon crosses the border."""
    rows = ledger.usable()
    times, untils = ledger.outcomes.time_us[rows], ledger.outcomes.until_us[rows]
    independent = independent_count(times, untils)
    if len(rows) < FEWEST_EXAMPLES or independent < _FEWEST_INDEPENDENT:
        layers, horizon = job.layout.layers, job.question.horizon
        warm_up = job.layout.warm_up_bars(job.window)
        needed = max(FEWEST_EXAMPLES, _FEWEST_INDEPENDENT * horizon) + horizon
        raise TooLittleHistory(
            f"too little history: {len(ledger.closes):,} B bars of {layers.step} give {len(rows):,} examples. Mining "
            f"needs {warm_up:,} bars in a row to fill the windows, and then {needed:,} more. Give a longer history "
            "or finer --layers"
        )
    distinct = np.unique(times)
    border = max(
        times[int(len(times) * (1 - _CHECK_SHARE))],
        distinct[-min(_CHECK_HORIZONS * job.question.horizon, len(distinct))],
    )
    rng = np.random.default_rng(job.mining.seed)

    def sample(wanted: np.ndarray, most: int) -> np.ndarray:
        return rows[np.sort(rng.permutation(np.flatnonzero(wanted))[:most])]

    earlier, later = sample(untils <= border, job.mining.examples), sample(times >= border, job.mining.examples // 2)
    examples = ledger.examples(np.r_[earlier, later])
    return examples[: len(earlier)], examples[len(earlier) :]


def _check_on_unseen_series(
    fitting: Examples, checking: Examples, history: History, job: Job, team: Team
) -> Score | None:
    """Fits afresh on half of the series, and checks on the other half. None if there are too few to try."""
    present = np.unique(fitting.occasions.series)
    seen = np.random.default_rng(job.mining.seed).permutation(present)[: (len(present) + 1) // 2]
    fitting = fitting[np.isin(fitting.occasions.series, seen)]
    checking = checking[~np.isin(checking.occasions.series, seen)]
    independent = independent_count(fitting.outcomes.time_us, fitting.outcomes.until_us)
    if len(present) < 2 or len(fitting) < FEWEST_EXAMPLES or independent < _FEWEST_INDEPENDENT or not len(checking):
        return None
    # A new series comes with no attributes, and named themes belong to the full model's patterns.
    anonymous = replace(history, series={name: [] for name in history.series})
    job = replace(job, mining=job.mining.model_copy(update={"themes": {}}))
    with team.progress.within("on half the series"):
        return check(fit_model(fitting, history, job, team).model, checking, anonymous, job, team).score


def _keeps_its_word(score: Score | None) -> bool:
    if score is None or score.hit_rate is None or score.stated is None:
        return False
    return score.p_value <= SKILL_P_VALUE and score.hit_rate >= score.stated - _UNSEEN_SHORTFALL
