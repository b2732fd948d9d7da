"""Mines a library: fit on the earlier part of a history, then check on the rest."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ..models.decisions.evaluation import SKILL_P_VALUE
from ..models.decisions.fit import fit_input_limits, fit_model
from ..models.decisions.outcomes import Examples
from ..models.history import History
from ..models.parallel import Communicator
from ..schemas.library import Library, Score, Validation
from .dataset import HistorySplit, TooLittleHistory, can_be_fitted, split_history
from .history import SeriesExtents, find_history_end
from .holdout import evaluate_holdout, evaluate_tails
from .job import MiningJob
from .optional_tasks import fit_optional_tasks

_UNSEEN_SHORTFALL = 0.03


def mine_history(history: History, job: MiningJob, team: Communicator) -> Library:
    """Every rank returns the same library."""
    history = served_history(history, job)
    if (end_us := history.last_end_us()) is not None:
        history = history.until(end_us)  # a B bar that the end of the file cut short is no example
    with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
        team.progress.stage("cutting windows")
        present = find_history_end(history, job.layout)
        if team.rank == 0:
            present.warn()
        split = split_history(history, job, present.end_us)
        fitting = split.training
        checking = split.holdout
        mined_until_us, by_series_us = mined_periods(history, split, job, present.end_us)
        learnt_until_us = max([mined_until_us, *by_series_us.values()])
        input_limits = fit_input_limits(fitting, history.until(learnt_until_us), job.layout, job.mining.seed)
        check_from_us = int(checking.outcomes.time_us[0])
        companions, history = fit_optional_tasks(
            history, learnt_until_us, check_from_us, job, team, (fitting, checking)
        )
        model, candidates = fit_model(fitting, history, job.layout, job.question, job.mining, team)
        team.progress.stage("checking on data that chose nothing")
        policy, checked, by_outcome = evaluate_holdout(model, checking, history, job, team)
        policy = evaluate_tails(model, policy, split.tails, history, job, team)
        unseen = _check_on_unseen_series(fitting, checking, history, job, team) if any(policy.proven) else None

    kept = {theme.name for theme in model.themes}
    return Library(
        layout=job.layout,
        question=job.question,
        columns=job.columns,
        series=history.series,
        mined_from_us=history.bars.start_us.min(),
        mined_until_us=mined_until_us,
        mined_until_by_series_us=by_series_us,
        input_limits=input_limits,
        policy=policy.model_copy(update={"serves_unseen": not history.named or _keeps_its_word(unseen)}),
        validation=Validation(
            fitted_occasions=len(fitting),
            check_from_us=check_from_us,
            check=checked,
            by_outcome=by_outcome,
            unseen_series=unseen,
            candidates=candidates,
            refused_themes=sorted(job.mining.themes.keys() - kept),
        ),
        model=model,
        companions=companions,
    )


def served_history(history: History, job: MiningJob) -> History:
    served = history.only(job.mining.serves)
    if history.series and not served.series:
        raise TooLittleHistory(f"no series of the history matches --serves {job.mining.serves!r}")
    return served


def _check_on_unseen_series(
    fitting: Examples, checking: Examples, history: History, job: MiningJob, team: Communicator
) -> Score | None:
    """Fits afresh on half of the series, and checks on the other half. None if there are too few to try."""
    present = np.unique(fitting.occasions.series)
    shuffled = np.random.default_rng(job.mining.seed).permutation(present)
    # A series that is absent from the check, as when its clock is behind, can serve only for fitting.
    is_checked = np.isin(shuffled, checking.occasions.series)
    seen = shuffled[np.argsort(is_checked, kind="stable")][: (len(present) + 1) // 2]
    fitting = fitting[np.isin(fitting.occasions.series, seen)]
    checking = checking[~np.isin(checking.occasions.series, seen)]
    if len(present) < 2 or not len(checking) or not can_be_fitted(fitting.outcomes):
        return None
    # A new series comes with no attributes, and named themes belong to the full model's patterns.
    anonymous = replace(history, series={name: [] for name in history.series})
    job = replace(job, mining=job.mining.model_copy(update={"themes": {}}))
    with team.progress.within("on half the series"):
        return evaluate_holdout(
            fit_model(fitting, history, job.layout, job.question, job.mining, team).model,
            checking,
            anonymous,
            job,
            team,
        ).score


def _keeps_its_word(score: Score | None) -> bool:
    if score is None or score.hit_rate is None or score.stated is None:
        return False
    return score.p_value <= SKILL_P_VALUE and score.hit_rate >= score.stated - _UNSEEN_SHORTFALL


def mined_periods(history: History, split: HistorySplit, job: MiningJob, end_us: int) -> tuple[int, dict[str, int]]:
    """Until when the library must abstain: for any series, and for each mined series that differs from that.

    A series is silent up to its own last mined bar. One that stopped early is also silent for as long as the model was
    fitted on the others, as they may have moved with it. That does not hold if it began about as much earlier as it
    ended: its clock is then behind, and equal times are different moments.
    """
    # A stray bar with a wrong time gives no example, and must not put the present inside the mined period.
    extents = SeriesExtents.of(history, np.minimum(split.last_used_us + job.layout.max_gap_us, end_us))
    fitted_until_us = int(split.training.outcomes.until_us.max())
    usual_us = extents.median_end_us()
    if usual_us < fitted_until_us:
        usual_us = int(extents.last_us.max())
    usual_first_us = np.median(extents.first_us[extents.last_us >= usual_us])
    is_behind = usual_first_us - extents.first_us >= (usual_us - extents.last_us) / 2
    own_us = np.where(is_behind, extents.last_us, np.maximum(extents.last_us, fitted_until_us))
    differing = np.flatnonzero((extents.counts > 0) & (own_us != usual_us))
    names = list(history.series)
    return usual_us, {names[number]: int(own_us[number]) for number in differing}
