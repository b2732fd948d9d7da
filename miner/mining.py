"""Mines a library: fit on the earlier part of a history, then check on the rest."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ..models.folds import Folds
from ..models.outcomes import Outcomes, has_next_entry
from ..models.statistics import independent_count
from ..schemas.errors import TercetError
from ..schemas.library import Library, Score, Validation
from .checking import SKILL_P_VALUE, check
from .companions import learn_companions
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
    history = served_part(history, job)
    if (end_us := history.last_end_us()) is not None:
        history = history.until(end_us)  # a B bar that the end of the file cut short is no example
    with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
        team.progress.stage("cutting windows")
        fitting, checking, last_used_us = _split(
            Ledger(history, job.layout, job.question, job.window, job.mining.examples), job
        )
        # A stray bar with a wrong time gives no example, and must not put the present inside the mined period.
        mined_until_us = history.last_end_us(last_used_us + job.layout.max_gap_us) or 0
        check_from_us = int(checking.outcomes.time_us[0])
        companions, history = learn_companions(history, mined_until_us, check_from_us, job, team, (fitting, checking))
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
        mined_from_us=history.bars.start_us.min(),
        mined_until_us=mined_until_us,
        policy=policy.model_copy(update={"serves_unseen": not history.named or _keeps_its_word(unseen)}),
        validation=Validation(
            fitted_occasions=len(fitting),
            check_from_us=check_from_us,
            check=score,
            by_outcome=by_outcome,
            unseen_series=unseen,
            candidates=candidates,
            refused_themes=sorted(job.mining.themes.keys() - kept),
        ),
        model=model,
        companions=companions,
    )


def served_part(history: History, job: Job) -> History:
    served = history.only(job.mining.serves)
    if history.series and not served.series:
        raise TooLittleHistory(f"no series of the history matches --serves {job.mining.serves!r}")
    return served


def _can_be_fitted(outcomes: Outcomes) -> bool:
    if len(outcomes) < FEWEST_EXAMPLES // 2 or independent_count(outcomes.time_us, outcomes.until_us) < Folds.count * 3:
        return False
    folds = Folds(outcomes)
    return all((folds.of_row == fold).any() and folds.training(fold).any() for fold in range(folds.count))


def _split(ledger: Ledger, job: Job) -> tuple[Examples, Examples, int]:
    """The examples to fit on, those to check on, and when the last outcome was known. No horizon crosses the border."""
    rows = ledger.usable()
    times, untils = ledger.outcomes.time_us[rows], ledger.outcomes.until_us[rows]
    independent = independent_count(times, untils)
    if len(rows) < FEWEST_EXAMPLES or independent < _FEWEST_INDEPENDENT:
        layers, horizon = job.layout.layers, job.question.horizon
        warm_up = job.layout.warm_up_bars(job.window)
        needed = max(FEWEST_EXAMPLES, _FEWEST_INDEPENDENT * horizon) + horizon
        raise TooLittleHistory(
            f"too little history: {ledger.count:,} B bars of {layers.step} give {len(rows):,} examples. Mining "
            f"needs {warm_up:,} bars in a row to fill the windows, and then {needed:,} more. Give a longer history "
            "or finer --layers"
        )
    question = job.question
    if (
        question.entry == "next"
        and not question.outcome.is_crossing
        and not has_next_entry(question, ledger.closes.bar)
    ):
        raise TercetError("with one tick in each B bar, --entry next leaves no move to call: use --horizon 2 or more")
    distinct = np.unique(times)
    border = max(
        times[int(len(times) * (1 - _CHECK_SHARE))],
        distinct[-min(_CHECK_HORIZONS * job.question.horizon, len(distinct))],
    )
    rng = np.random.default_rng(job.mining.seed)

    def sample(wanted: np.ndarray, most: int) -> np.ndarray:
        return rows[np.sort(rng.permutation(np.flatnonzero(wanted))[:most])]

    earlier, later = sample(untils <= border, job.mining.examples), sample(times >= border, job.mining.examples // 2)
    if not _can_be_fitted(ledger.outcomes[earlier]):
        raise TooLittleHistory(
            "too little history: nearly all of its examples fall at a few times, which leaves no stretches to validate "
            "on. Give a longer history of the series"
        )
    examples = ledger.examples(np.r_[earlier, later])
    return examples[: len(earlier)], examples[len(earlier) :], int(untils.max())


def _check_on_unseen_series(
    fitting: Examples, checking: Examples, history: History, job: Job, team: Team
) -> Score | None:
    """Fits afresh on half of the series, and checks on the other half. None if there are too few to try."""
    present = np.unique(fitting.occasions.series)
    seen = np.random.default_rng(job.mining.seed).permutation(present)[: (len(present) + 1) // 2]
    fitting = fitting[np.isin(fitting.occasions.series, seen)]
    checking = checking[~np.isin(checking.occasions.series, seen)]
    if len(present) < 2 or not len(checking) or not _can_be_fitted(fitting.outcomes):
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
