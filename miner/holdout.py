"""Tests a model on later data that had no part in fitting it, and derives from that the policy of what it may call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from ..models.decisions.evaluation import OUTCOME_P_VALUE, SKILL_P_VALUE, score_decisions
from ..models.decisions.fit import FittedModel
from ..models.decisions.joint import JointExamples
from ..models.decisions.outcomes import CROSSED, NOT_CROSSED, Examples, Outcomes
from ..models.decisions.policy import Decisions, apply_policy
from ..models.decisions.predictor import Prediction, Predictor, QuestionModel
from ..models.history import History, group_rows
from ..models.parallel import Communicator
from ..models.statistics import benjamini_hochberg, binomial_p_value, overconfidence_p_value
from ..schemas.library import Model, Policy, Score
from ..schemas.library.decisions import NoiseKind
from .dataset import Dataset, sample_rows
from .job import MiningJob
from .random_walk import bouncing_series, compare_with_random_walk, lean_of, trend_p_value
from .split import MIN_HOLDOUT_EXAMPLES, HistorySplit
from .warning_threshold import CrossingPredictions, choose_threshold

_OVERCONFIDENCE_P_VALUE = 0.01
_MUTING_FALSE_DISCOVERY_RATE = 0.05
_MAX_TREND_EXAMPLES = 30_000
_MIN_WARNINGS_TO_JUDGE = 20  # independent ones
_ROWS_PER_CHUNK = 512


class HoldoutResult(NamedTuple):
    """The policy that a holdout supports, and the score of its confident calls: in all, and for each outcome."""

    policy: Policy
    score: Score
    by_outcome: list[Score]


def evaluate_holdout(
    fitted: FittedModel,
    split: HistorySplit,
    prediction: Prediction,
    history: History,
    job: MiningJob,
    comm: Communicator,
) -> HoldoutResult:
    """Finds which outcomes the model has proven skill for, on which series, and how far to temper its confidence.

    `prediction` is the model's for the holdout.
    """
    model = fitted.model
    holdout = split.holdout
    classes = job.question.outcome.classes
    base_rates = np.array(model.base_rates)
    outcomes = holdout.outcomes

    # 1. Score the calls that the model would make at the user's thresholds. That of a warning is chosen for it.
    policy = Policy(
        thresholds=[job.mining.min_confidence.of(outcome) for outcome in classes],
        proven=[False] * len(classes),
        trust=[1.0] * len(classes),
        serves=job.mining.serves,
        recalibrates=True,
    )
    validated = None
    if job.question.outcome.is_warning:
        earlier = [] if fitted.out_of_fold is None else [(split.training, fitted.out_of_fold)]
        validated = CrossingPredictions.of(*earlier, (holdout, prediction.probabilities))
        threshold = choose_threshold(
            validated,
            split.total_examples,
            base_rates[CROSSED],
            history,
            job,
            predict=lambda examples: _predict(model, examples, history, job, comm).probabilities,
        )
        thresholds = [threshold.confidence, *policy.thresholds[1:]]
        policy = policy.model_copy(
            update={"thresholds": thresholds, "false_alarms_per_month": threshold.false_alarms_per_month}
        )
    decisions = apply_policy(prediction, model, policy)
    overall = score_decisions(decisions, decisions.confident, outcomes, base_rates)
    by_outcome = [
        score_decisions(decisions, decisions.confident & (decisions.outcome == outcome), outcomes, base_rates)
        for outcome in range(len(classes))
    ]
    proven = [overall.p_value <= SKILL_P_VALUE and score.p_value <= OUTCOME_P_VALUE for score in by_outcome]
    if validated:
        proven[CROSSED] = _are_warnings_proven(by_outcome[CROSSED], validated.score(policy.thresholds[CROSSED]))
        # An all-clear is the other side of a warning, and can hardly beat a base rate of 99% by itself.
        proven[NOT_CROSSED] |= proven[CROSSED]

    # The further tests can only take calls away, so they need no correction for testing the same data again.
    # 2. Rule out hits that a random walk would give too.
    lean = lean_of(decisions.probabilities, base_rates, holdout, job.question)
    explained_by = _explained_by_noise(lean, holdout, history, job) if any(proven) else None

    # 3. In a pool, mute the series that the model fails on.
    muted: set[str] = set()
    if len(history.series) > 1:
        muted.update(_overconfident_series(decisions, holdout, base_rates))
        muted.update(bouncing_series(lean, holdout, job.question))

    # 4. Temper the confidence of each outcome that came true less often than stated on the other series.
    unmuted = ~np.isin(holdout.series, sorted(muted))
    inverse_temperatures = [
        _fit_inverse_temperature(outcome, prediction[unmuted], decisions[unmuted], outcomes[unmuted], model, policy)
        for outcome in range(len(classes))
    ]

    example_counts = Counter(holdout.series.tolist())
    limits = {
        "proven": [is_proven and not explained_by for is_proven in proven],
        "explained_by": explained_by,
        "muted": tuple(sorted(muted)),
        "unchecked": tuple(name for name in history.series if example_counts[name] < MIN_HOLDOUT_EXAMPLES),
        "trust": inverse_temperatures,
    }
    return HoldoutResult(policy.model_copy(update=limits), overall, by_outcome)


def evaluate_tails(
    model: Model, policy: Policy, tails: Examples, history: History, job: MiningJob, comm: Communicator
) -> Policy:
    """The policy, now serving each series that missed the holdout but whose own last examples prove its calls."""
    if not len(tails) or not any(policy.proven):
        return policy
    decisions = apply_policy(_predict(model, tails, history, job, comm), model, policy)
    called = decisions.confident & np.array(policy.proven)[decisions.outcome]
    if job.question.outcome.is_warning:
        called &= decisions.outcome == CROSSED
    passed = set()
    for name, rows in zip(history.series, group_rows(tails.windows.series, len(history.series)), strict=True):
        score = score_decisions(decisions[rows], called[rows], tails.outcomes[rows], np.array(model.base_rates))
        if score.p_value <= SKILL_P_VALUE and overconfidence_p_value(score) > _OVERCONFIDENCE_P_VALUE:
            passed.add(name)
    return policy.model_copy(update={"unchecked": tuple(name for name in policy.unchecked if name not in passed)})


def predict_examples(
    models: Sequence[Model], examples: JointExamples, history: History, jobs: Sequence[MiningJob], comm: Communicator
) -> list[Prediction]:
    """Each bare model's predictions, shared among the ranks. There is no library yet for the runner to apply."""
    layout = jobs[0].layout
    questions = [
        QuestionModel(layout, job.question, model, history.series) for job, model in zip(jobs, models, strict=True)
    ]
    predictor = Predictor(layout, *questions)
    events = history.event_log()

    def predict_chunk(number: int) -> list[Prediction]:
        chunk = slice(number * _ROWS_PER_CHUNK, (number + 1) * _ROWS_PER_CHUNK)
        wanted = [examples.within(question, chunk)[1] for question in range(len(jobs))]
        return predictor.predict(
            examples.windows[chunk], examples.series[chunk].tolist(), events, history.known, wanted
        )

    chunks = comm.parallel_map(predict_chunk, ceil(len(examples) / _ROWS_PER_CHUNK))
    return [Prediction.join(list(parts)) for parts in zip(*chunks, strict=True)]


def _predict(model: Model, examples: Examples, history: History, job: MiningJob, comm: Communicator) -> Prediction:
    return predict_examples([model], JointExamples.alone(examples), history, [job], comm)[0]


def _are_warnings_proven(in_holdout: Score, in_all: Score) -> bool:
    """Warnings stand or fall alone, as the calls of `stays` are many and easy.

    A holdout in a quiet season may have too few to judge, or beat its own base rate but not the higher mined one.
    Unless its warnings fell clearly short, the out-of-fold ones then count with them.
    """
    if in_holdout.p_value <= SKILL_P_VALUE:
        return True
    if in_all.p_value > SKILL_P_VALUE or overconfidence_p_value(in_holdout) <= _OVERCONFIDENCE_P_VALUE:
        return False
    trials = in_holdout.independent_calls
    if trials < _MIN_WARNINGS_TO_JUDGE:
        return True
    return bool(binomial_p_value(in_holdout.hit_rate or 0, trials, in_holdout.base_rate or 0) <= SKILL_P_VALUE)


def _explained_by_noise(lean: np.ndarray, holdout: Examples, history: History, job: MiningJob) -> NoiseKind | None:
    """The kind of noise that explains the holdout's hits. None if the model did clearly better than noise allows."""
    comparison = compare_with_random_walk(lean, holdout, job.question)
    if comparison.p_value > SKILL_P_VALUE and job.question.outcome.is_crossing:
        # The holdout may hold only a crossing or two, and trends can be tested on the training period as well.
        dataset = Dataset(history, job.layout, job.question, job.window, levels=job.mining.levels)
        rows = sample_rows(dataset.usable_rows(), _MAX_TREND_EXAMPLES, np.random.default_rng(job.mining.seed))
        comparison = replace(comparison, trend_p_value=trend_p_value(dataset.examples(rows)))
    return comparison.noise_kind if comparison.p_value > SKILL_P_VALUE else None


def _overconfident_series(decisions: Decisions, holdout: Examples, base_rates: np.ndarray) -> list[str]:
    """The series whose hit rate was clearly below the stated confidence, and nearer to their base rate than to that."""
    numbers = holdout.windows.series
    groups = [rows for rows in group_rows(numbers, numbers.max() + 1) if len(rows)]
    scores = [
        score_decisions(decisions[rows], decisions.confident[rows], holdout.outcomes[rows], base_rates)
        for rows in groups
    ]
    p_values = np.array([overconfidence_p_value(score) for score in scores])
    significant = benjamini_hochberg(p_values, _MUTING_FALSE_DISCOVERY_RATE)
    return [
        holdout.series[rows[0]]
        for rows, score, is_significant in zip(groups, scores, significant, strict=True)
        if is_significant and 2 * (score.hit_rate or 0) < (score.stated or 0) + (score.base_rate or 0)
    ]


def _fit_inverse_temperature(
    outcome: int, prediction: Prediction, decisions: Decisions, outcomes: Outcomes, model: Model, policy: Policy
) -> float:
    """1, unless this outcome's calls were clearly overconfident. Then the largest value at which they are not.

    Outcomes are fitted one by one, since a common one's hits would hide a rare one's misses.
    """
    called = decisions.confident & (decisions.outcome == outcome)
    score = score_decisions(decisions, called, outcomes, np.array(model.base_rates))
    if score.hit_rate is None or overconfidence_p_value(score) > _OVERCONFIDENCE_P_VALUE:
        return 1.0
    # Part of a shortfall that was picked out for its size is bad luck, so one standard error of it is forgiven.
    standard_error = np.sqrt(score.hit_rate * (1 - score.hit_rate) / score.independent_calls)
    prediction = prediction[called]
    hits = outcomes.actual[called] == outcome
    for percent in range(99, 0, -1):
        inverse_temperature = percent / 100
        candidate = policy.model_copy(update={"trust": [inverse_temperature] * len(policy.trust)})
        tempered = apply_policy(prediction, model, candidate)
        excess = tempered.confidence - hits - standard_error
        if excess.sum() <= 0 and excess[tempered.confident].sum() <= 0:
            return inverse_temperature
    return 0.0
