"""Mines a library: fits its models on the earlier part of a history, and tests them on the rest."""

import logging
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ..models.decisions.evaluation import SKILL_P_VALUE
from ..models.decisions.fit import fit_input_limits, fit_model
from ..models.decisions.outcomes import CROSSED
from ..models.history import History
from ..models.parallel import Communicator
from ..schemas.library import Library, Model, Score, Validation
from .dataset import HistorySplit, TooLittleHistory, can_be_fitted, split_history
from .history import SeriesExtents, find_history_end
from .holdout import evaluate_holdout, evaluate_tails
from .job import MiningJob
from .optional_tasks import fit_optional_tasks

log = logging.getLogger(__name__)

_MAX_UNSEEN_SHORTFALL = 0.03  # of the hit rate below the stated confidence, on series that the model never saw


def mine_history(history: History, job: MiningJob, comm: Communicator) -> Library:
    """Mines a library, or raises TooLittleHistory. Every rank must call it, and all get the same bytes."""
    history = served_history(history, job)
    last_end_us = history.last_end_us()
    if last_end_us is not None:
        history = history.until(last_end_us)  # a B bar that the end of the file cut short is no example

    with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
        # 1. Split the history into training examples and a holdout.
        comm.progress.stage("cutting windows")
        end = find_history_end(history, job.layout)
        if comm.rank == 0:
            end.warn()
        split = split_history(history, job, end.end_us)
        holdout_from_us = int(split.holdout.outcomes.time_us[0])
        mined_until_us, mined_until_by_series_us = _mined_periods(history, split, job, end.end_us)
        last_mined_us = max([mined_until_us, *mined_until_by_series_us.values()])

        # 2. Fit. The optional tasks come before the decisions, whose themes may use their events.
        input_limits = fit_input_limits(split.training, history.until(last_mined_us), job.layout, job.mining.seed)
        task_models, history = fit_optional_tasks(
            history, last_mined_us, holdout_from_us, job, comm, (split.training, split.holdout)
        )
        fitted = fit_model(split.training, history, job.layout, job.question, job.mining, comm)
        model = fitted.model

        if comm.rank == 0:
            _warn_of_unused_inputs(model, job)

        # 3. Test the decisions, and so set the policy.
        comm.progress.stage("testing on the holdout")
        holdout = evaluate_holdout(fitted, split, history, job, comm)
        policy = evaluate_tails(model, holdout.policy, split.tails, history, job, comm)
        unseen_score = _score_on_unseen_series(split, history, job, comm) if any(policy.proven) else None

    return Library(
        layout=job.layout,
        question=job.question,
        columns=job.columns,
        series=history.series,
        mined_from_us=history.bars.start_us.min(),
        mined_until_us=mined_until_us,
        mined_until_by_series_us=mined_until_by_series_us,
        input_limits=input_limits,
        policy=policy.model_copy(update={"serves_unseen": not history.named or _generalises(unseen_score)}),
        validation=Validation(
            fitted_occasions=len(split.training),
            check_from_us=holdout_from_us,
            check=holdout.score,
            by_outcome=holdout.by_outcome,
            unseen_series=unseen_score,
            candidates=fitted.candidates,
            refused_themes=sorted(job.mining.themes.keys() - {theme.name for theme in model.themes}),
        ),
        model=model,
        companions=task_models,
    )


def served_history(history: History, job: MiningJob) -> History:
    """The history of the series that `--serves` matches. Raises TooLittleHistory if it matches none."""
    served = history.only(job.mining.serves)
    if history.series and not served.series:
        raise TooLittleHistory(f"no series of the history matches --serves {job.mining.serves!r}")
    return served


def _warn_of_unused_inputs(model: Model, job: MiningJob) -> None:
    for channel, scale in zip(job.layout.known, model.context.known_scales, strict=True):
        if scale is None:
            log.warning(
                f"Decisions make no use of the known input {channel.name!r}. It never varies, or its value at the end "
                "of the horizon had seldom been issued in time."
            )


def _mined_periods(history: History, split: HistorySplit, job: MiningJob, end_us: int) -> tuple[int, dict[str, int]]:
    """Until when the library must abstain: for any series, and for each mined series that differs from that.

    A series gets no call up to its own last mined bar. One that stopped early gets none for as long as the model was
    fitted on the others, as they may have moved with it. That does not hold if it began about as much earlier as it
    ended: its clock is then behind, and equal times are different moments.
    """
    # A stray bar with a wrong time gives no example, and must not put the present inside the mined period.
    extents = SeriesExtents.of(history, np.minimum(split.last_used_us + job.layout.max_gap_us, end_us))
    trained_until_us = int(split.training.outcomes.until_us.max())
    usual_last_us = extents.median_end_us()
    if usual_last_us < trained_until_us:
        usual_last_us = int(extents.last_us.max())
    usual_first_us = np.median(extents.first_us[extents.last_us >= usual_last_us])
    is_behind = usual_first_us - extents.first_us >= (usual_last_us - extents.last_us) / 2
    own_us = np.where(is_behind, extents.last_us, np.maximum(extents.last_us, trained_until_us))
    differing = np.flatnonzero((extents.counts > 0) & (own_us != usual_last_us))
    names = list(history.series)
    return usual_last_us, {names[number]: int(own_us[number]) for number in differing}


def _score_on_unseen_series(split: HistorySplit, history: History, job: MiningJob, comm: Communicator) -> Score | None:
    """Fits afresh on half of the series, and scores the other half's holdout. None if there are too few to try."""
    training_series = split.training.windows.series
    holdout_series = split.holdout.windows.series
    shuffled = np.random.default_rng(job.mining.seed).permutation(np.unique(training_series))
    # A series that is absent from the holdout, as when its clock is behind, can serve only for training.
    absent_first = np.argsort(np.isin(shuffled, holdout_series), kind="stable")
    seen = shuffled[absent_first][: (len(shuffled) + 1) // 2]
    training = split.training[np.isin(training_series, seen)]
    holdout = split.holdout[~np.isin(holdout_series, seen)]
    if len(shuffled) < 2 or not len(holdout) or not can_be_fitted(training.outcomes):
        return None

    # A new series comes with no attributes, and the user's themes name the full model's patterns.
    without_attributes = replace(history, series={name: [] for name in history.series})
    job = replace(job, mining=job.mining.model_copy(update={"themes": {}}))
    with comm.progress.within("on half the series"):
        fitted = fit_model(training, history, job.layout, job.question, job.mining, comm)
        halves = split._replace(training=training, holdout=holdout)
        result = evaluate_holdout(fitted, halves, without_attributes, job, comm)
    return result.by_outcome[CROSSED] if job.question.outcome.is_warning else result.score


def _generalises(unseen_score: Score | None) -> bool:
    """Whether the calls on unseen series showed skill, and came true about as often as stated."""
    if unseen_score is None or unseen_score.hit_rate is None or unseen_score.stated is None:
        return False
    is_calibrated = unseen_score.hit_rate >= unseen_score.stated - _MAX_UNSEEN_SHORTFALL
    return unseen_score.p_value <= SKILL_P_VALUE and is_calibrated
