"""Mines a library for each question: fits its models on the earlier part of a history, and tests them on the rest."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..models.decisions.evaluation import SKILL_P_VALUE
from ..models.decisions.fit import FittedModel, fit_input_limits, fit_models
from ..models.decisions.joint import JointExamples
from ..models.decisions.outcomes import CROSSED
from ..models.decisions.refit import refit_networks
from ..models.events import event_reach_us
from ..models.history import History
from ..models.parallel import Communicator, one_blas_thread
from ..schemas.library import Library, Model, Score, Validation
from ..schemas.settings.questions import about_question
from .dataset import TooLittleHistory
from .history import SeriesExtents, find_history_end, without_short_series
from .holdout import HoldoutResult, evaluate_holdout, evaluate_tails, predict_examples
from .job import MiningJob
from .optional_tasks import fit_optional_tasks
from .split import JointSplit, can_be_fitted, split_history
from .watch_files import add_watch_events

log = logging.getLogger(__name__)

_MAX_UNSEEN_SHORTFALL = 0.03  # of the hit rate below the stated confidence, on series that the model never saw


def mine_history(history: History, job: MiningJob, comm: Communicator) -> Library:
    """Mines a library, or raises TooLittleHistory. Every rank must call it, and all get the same bytes."""
    return mine_together(history, [job], comm)[0]


def mine_together(history: History, jobs: Sequence[MiningJob], comm: Communicator) -> list[Library]:
    """Like `mine_history`, for one of `questions.sharing_groups`. Their libraries share patterns and episodes."""
    shared = jobs[0]  # for the settings that they all have
    history = served_history(history, shared)
    last_end_us = history.last_end_us()
    if last_end_us is not None:
        history = history.until(last_end_us)  # a B bar that the end of the file cut short is no example
    history = add_watch_events(history, shared.layout, shared.watches)

    with one_blas_thread():
        # 1. Split the history into training examples and a holdout.
        comm.progress.stage("cutting windows")
        end = find_history_end(history, shared.layout)
        if comm.rank == 0:
            end.warn()
        split = split_history(history, jobs, end.end_us)
        periods = [_mined_periods(history, split, number, shared, end.end_us) for number in range(len(jobs))]
        last_mined_us = max(max([usual_us, *by_series_us.values()]) for usual_us, by_series_us in periods)

        # 2. Fit. What the questions share sees no one's holdout. The optional tasks come before the decisions, whose
        # themes may use their events.
        first_holdout_us = int(split.holdout.windows.time_us[0])
        common = split.training.windows[: np.searchsorted(split.training.windows.time_us, first_holdout_us)]
        input_limits = fit_input_limits(common, history.until(last_mined_us), shared.layout, shared.mining.seed)
        examples = (split.training, split.holdout, split.tails)
        reach_us = max(event_reach_us(job.layout.layers, job.mining.event_window) for job in jobs)
        task_models, history = fit_optional_tasks(
            history, last_mined_us, first_holdout_us, shared, comm, examples, reach_us
        )
        fitted = _fit(split.training, first_holdout_us, history, jobs, comm)

        if comm.rank == 0:
            for each, job in zip(fitted, jobs, strict=True):
                _warn_of_unused_inputs(each.model, job)

        # 3. Test the decisions, and so set the policies.
        comm.progress.stage("testing on the holdout")
        holdouts = _evaluate(fitted, split, history, jobs, comm)
        policies = [
            evaluate_tails(fitted[number].model, holdouts[number].policy, split.tails.of(number), history, job, comm)
            for number, job in enumerate(jobs)
        ]
        proven = [number for number, policy in enumerate(policies) if any(policy.proven)]
        unseen_scores = _scores_on_unseen_series(split, proven, history, jobs, comm)

        # 4. Let the networks that will be used learn from the holdout too.
        models = [each.model for each in fitted]
        for number in proven:
            job = jobs[number]
            training = split.training.labels[number].outcomes
            holdout = split.holdout.of(number)
            models[number] = refit_networks(
                fitted[number], training, holdout, history, job.layout, job.question, job.mining, comm
            )

    def library(number: int, job: MiningJob) -> Library:
        model = models[number]
        mined_until_us, mined_until_by_series_us = periods[number]
        unseen_score = unseen_scores.get(number)
        serves_unseen = not history.named or _generalises(unseen_score)
        return Library(
            layout=job.layout,
            question=job.question,
            columns=job.columns,
            series=history.series,
            mined_from_us=history.bars.start_us.min(),
            mined_until_us=mined_until_us,
            mined_until_by_series_us=mined_until_by_series_us,
            input_limits=input_limits,
            policy=policies[number].model_copy(update={"serves_unseen": serves_unseen}),
            validation=Validation(
                fitted_occasions=len(split.training.labels[number].rows),
                check_from_us=int(split.holdout.labels[number].outcomes.time_us[0]),
                check=holdouts[number].score,
                by_outcome=holdouts[number].by_outcome,
                unseen_series=unseen_score,
                candidates=fitted[number].candidates,
                refused_themes=sorted(job.mining.themes.keys() - {theme.name for theme in model.themes}),
            ),
            model=model,
            watches=[watch for watch in shared.watches if watch.event in model.context.events],
            companions=task_models,
        )

    return [library(number, job) for number, job in enumerate(jobs)]


def _fit(
    training: JointExamples, first_holdout_us: int, history: History, jobs: Sequence[MiningJob], comm: Communicator
) -> list[FittedModel]:
    questions = [(job.question, job.mining) for job in jobs]
    return fit_models(training, first_holdout_us, history, jobs[0].layout, questions, comm)


def _evaluate(
    fitted: Sequence[FittedModel],
    split: JointSplit,
    history: History,
    jobs: Sequence[MiningJob],
    comm: Communicator,
) -> list[HoldoutResult]:
    predictions = predict_examples([each.model for each in fitted], split.holdout, history, jobs, comm)
    return [
        evaluate_holdout(fitted[number], split.of(number), predictions[number], history, job, comm)
        for number, job in enumerate(jobs)
    ]


def served_history(history: History, job: MiningJob) -> History:
    """The history of the series that `--serves` matches, if not too short. Raises TooLittleHistory for none."""
    served = history.only(job.mining.serves)
    if history.series and not served.series:
        raise TooLittleHistory(f"no series of the history matches --serves {job.mining.serves!r}")
    return without_short_series(served, kept=job.mining.levels)


def _warn_of_unused_inputs(model: Model, job: MiningJob) -> None:
    for channel, scale in zip(job.layout.known, model.context.known_scales, strict=True):
        if scale is None:
            message = (
                f"Decisions make no use of the known input {channel.name!r}. It never varies, or its value at the end "
                "of the horizon had seldom been issued in time."
            )
            log.warning(about_question(job.question.name, message))


def _mined_periods(
    history: History, split: JointSplit, question: int, job: MiningJob, end_us: int
) -> tuple[int, dict[str, int]]:
    """Until when the library must abstain: for any series, and for each mined series that differs from that.

    A series gets no call up to its own last mined bar. One that stopped early gets none for as long as the model was
    fitted on the others, as they may have moved with it. That does not hold if it began about as much earlier as it
    ended: its clock is then behind, and equal times are different moments.
    """
    # A stray bar with a wrong time gives no example, and must not put the present inside the mined period.
    extents = SeriesExtents.of(history, np.minimum(split.last_used_us[question] + job.layout.max_gap_us, end_us))
    trained_until_us = int(split.training.labels[question].outcomes.until_us.max())
    usual_last_us = extents.median_end_us()
    if usual_last_us < trained_until_us:
        usual_last_us = int(extents.last_us.max())
    usual_first_us = np.median(extents.first_us[extents.last_us >= usual_last_us])
    is_behind = usual_first_us - extents.first_us >= (usual_last_us - extents.last_us) / 2
    own_us = np.where(is_behind, extents.last_us, np.maximum(extents.last_us, trained_until_us))
    differing = np.flatnonzero((extents.counts > 0) & (own_us != usual_last_us))
    names = list(history.series)
    return usual_last_us, {names[number]: int(own_us[number]) for number in differing}


def _scores_on_unseen_series(
    split: JointSplit, questions: list[int], history: History, jobs: Sequence[MiningJob], comm: Communicator
) -> dict[int, Score]:
    """Fits these questions afresh on half of the series, and scores the other half's holdout.

    A question that has too few series to try is left out.
    """
    training_series = split.training.windows.series
    holdout_series = split.holdout.windows.series
    shuffled = np.random.default_rng(jobs[0].mining.seed).permutation(np.unique(training_series))
    # A series that is absent from the holdout, as when its clock is behind, can serve only for training.
    absent_first = np.argsort(np.isin(shuffled, holdout_series), kind="stable")
    seen = shuffled[absent_first][: (len(shuffled) + 1) // 2]
    is_seen = np.isin(training_series, seen)
    is_unseen = ~np.isin(holdout_series, seen)

    def can_be_tried(question: int) -> bool:
        labels = split.training.labels[question]
        has_test = is_unseen[split.holdout.labels[question].rows].any()
        return bool(has_test) and can_be_fitted(labels.outcomes[is_seen[labels.rows]])

    questions = list(filter(can_be_tried, questions))
    if len(shuffled) < 2 or not questions:
        return {}
    halves = split._replace(
        training=split.training.subset(questions, is_seen),
        holdout=split.holdout.subset(questions, is_unseen),
        total_examples=[split.total_examples[question] for question in questions],
    )

    # A new series comes with no attributes, and the user's themes name the full model's patterns.
    without_attributes = replace(history, series={name: [] for name in history.series})
    jobs = [replace(jobs[each], mining=jobs[each].mining.model_copy(update={"themes": {}})) for each in questions]
    with comm.progress.within("on half the series"):
        fitted = _fit(halves.training, int(halves.holdout.windows.time_us[0]), history, jobs, comm)
        results = _evaluate(fitted, halves, without_attributes, jobs, comm)
    return {
        question: result.by_outcome[CROSSED] if job.question.outcome.is_warning else result.score
        for question, job, result in zip(questions, jobs, results, strict=True)
    }


def _generalises(unseen_score: Score | None) -> bool:
    """Whether the calls on unseen series showed skill, and came true about as often as stated."""
    if unseen_score is None or unseen_score.hit_rate is None or unseen_score.stated is None:
        return False
    is_calibrated = unseen_score.hit_rate >= unseen_score.stated - _MAX_UNSEEN_SHORTFALL
    return unseen_score.p_value <= SKILL_P_VALUE and is_calibrated
