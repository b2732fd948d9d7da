"""Checks a model on later data that had no part in fitting it, and from that sets what it may say."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..models.decisions.outcomes import Examples, Outcomes, has_next_entry
from ..models.decisions.policy import Decisions, apply_policy
from ..models.decisions.predictor import Prediction, Predictor
from ..models.history import History, group_rows
from ..models.parallel import Communicator
from ..models.statistics import benjamini_hochberg, independent_count, overconfidence_p_value, score_calls
from ..models.validation import PurgedFolds
from ..schemas.errors import TercetError
from ..schemas.library import Model, Policy, Score
from ..schemas.library.decisions import NoiseKind
from ..schemas.time import EARLIEST_US
from .dataset import Dataset
from .history import SeriesExtents
from .job import MiningJob
from .random_walk import bouncing_series, compare_with_random_walk, lean_of, trend_p_value

HOLDOUT_SHARE = 0.2
MAX_HOLDOUT_HORIZONS = 3000  # enough to measure a hit rate within two points, so a long history keeps back no more
SKILL_P_VALUE = 0.01
PROMISING_P_VALUE = 0.2
"""Calls that do this well are not proven, but more history may prove them."""
_POWER = 0.8
_OUTCOME_P_VALUE = 0.1  # once the calls as a whole are proven
_SHORTFALL_P_VALUE = 0.01
_FEWEST_OCCASIONS = 25  # of one series, for it to be served on its own name
_MOST_TRENDS = 30_000
_ROWS_A_PIECE = 512


class HoldoutResult(NamedTuple):
    policy: Policy
    score: Score
    by_outcome: list[Score]


def score_decisions(rulings: Decisions, called: np.ndarray, outcomes: Outcomes, base_rates: np.ndarray) -> Score:
    """Calls must beat the base rate of the history, and also that of the stretch that they are made in."""
    own_rates = np.bincount(outcomes.actual, minlength=len(base_rates)) / max(len(outcomes), 1)
    calls = rulings[called]
    settled = outcomes[called]
    hits = calls.outcome == settled.actual
    base = own_rates[calls.outcome]
    to_beat = np.maximum(base, base_rates[calls.outcome])
    return score_calls(len(outcomes), hits, calls.confidence, base, to_beat, settled.time_us, settled.until_us)


def assess(model: Model, examples: Examples, history: History, job: MiningJob, team: Communicator) -> Prediction:
    predictor = Predictor(job.layout, job.question, model, history.series)
    events = history.event_log()

    def piece(number: int) -> np.ndarray:
        part = examples[number * _ROWS_A_PIECE : (number + 1) * _ROWS_A_PIECE]
        columns = vars(predictor.predict(part.occasions, part.series.tolist(), events))
        layout = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
        return np.rec.fromarrays(list(columns.values()), dtype=layout)

    rows = np.concatenate(team.parallel_map(piece, -(-len(examples) // _ROWS_A_PIECE)))
    return Prediction(*(rows[name] for name in rows.dtype.names or ()))


def evaluate_holdout(
    model: Model, examples: Examples, history: History, job: MiningJob, team: Communicator
) -> HoldoutResult:
    classes = job.question.outcome.classes
    base_rates = np.array(model.base_rates)
    outcomes = examples.outcomes
    assessment = assess(model, examples, history, job, team)
    thresholds = [job.mining.min_confidence.of(outcome) for outcome in classes]
    policy = Policy(
        thresholds=thresholds, proven=[False] * len(classes), trust=[1.0] * len(classes), serves=job.mining.serves
    )
    rulings = apply_policy(assessment, model, policy)
    whole = score_decisions(rulings, rulings.confident, outcomes, base_rates)
    by_outcome = [
        score_decisions(rulings, rulings.confident & (rulings.outcome == outcome), outcomes, base_rates)
        for outcome in range(len(classes))
    ]
    proven = [whole.p_value <= SKILL_P_VALUE and each.p_value <= _OUTCOME_P_VALUE for each in by_outcome]

    # What follows can only make the library say less, so it does not spend the check's power to prove.
    lean = lean_of(rulings.probabilities, base_rates, examples, job.question)
    explained_by = _explained_by_noise(lean, examples, history, job) if any(proven) else None
    muted = []
    if len(history.series) > 1:
        muted = sorted({*_falling_short(rulings, examples, base_rates), *bouncing_series(lean, examples, job.question)})
    heard = ~np.isin(examples.series, muted)
    occasions = Counter(examples.series.tolist())
    limits = {
        "proven": [each and not explained_by for each in proven],
        "explained_by": explained_by,
        "muted": tuple(muted),
        "unchecked": tuple(name for name in history.series if occasions[name] < _FEWEST_OCCASIONS),
        "trust": [
            _trust(each, assessment[heard], rulings[heard], outcomes[heard], model, policy)
            for each in range(len(classes))
        ],
    }
    return HoldoutResult(policy.model_copy(update=limits), whole, by_outcome)


def _explained_by_noise(lean: np.ndarray, examples: Examples, history: History, job: MiningJob) -> NoiseKind | None:
    """What the check's hits are owed to, unless the model did clearly better than on a random walk."""
    comparison = compare_with_random_walk(lean, examples, job.question)
    if comparison.p_value > SKILL_P_VALUE and job.question.outcome.is_crossing:
        # The check may hold only a crossing or two, and trends can be tested on the fitted history as well.
        ledger = Dataset(history, job.layout, job.question, job.window)
        rows = ledger.usable()
        drawn = np.sort(np.random.default_rng(job.mining.seed).permutation(len(rows))[:_MOST_TRENDS])
        comparison = replace(comparison, trend_p_value=trend_p_value(ledger.examples(rows[drawn])))
    return comparison.noise_kind if comparison.p_value > SKILL_P_VALUE else None


def history_to_prove(p_value: float, outcome_p_value: float, scored_us: float, horizons: float) -> int | None:
    """How long a history must be for its check to prove some calls four times in five. None if no length would.

    The p-values are what the calls reached, as a whole and for the outcome that matters, in a stretch of `scored_us`
    that held so many `horizons`. A z-score grows with the square root of the time.
    """
    growth = 0.0
    for reached, wanted in ((p_value, SKILL_P_VALUE), (outcome_p_value, _OUTCOME_P_VALUE)):
        z = -ndtri(np.clip(reached, 1e-100, PROMISING_P_VALUE))
        growth = max(growth, ((ndtri(_POWER) - ndtri(wanted)) / z) ** 2)
    return int(growth * scored_us / HOLDOUT_SHARE) if growth * horizons <= MAX_HOLDOUT_HORIZONS else None


def _trust(
    outcome: int, assessment: Prediction, rulings: Decisions, outcomes: Outcomes, model: Model, policy: Policy
) -> float:
    """1, unless this outcome's calls came true clearly less often than stated. Then what would have kept the promise.

    Outcomes are taken one by one, since a common one's hits would hide a rare one's misses.
    """
    called = rulings.confident & (rulings.outcome == outcome)
    calls = score_decisions(rulings, called, outcomes, np.array(model.base_rates))
    if calls.hit_rate is None or overconfidence_p_value(calls) > _SHORTFALL_P_VALUE:
        return 1.0
    # Part of a shortfall that was picked out for its size is bad luck, so one standard error of it is forgiven.
    luck = np.sqrt(calls.hit_rate * (1 - calls.hit_rate) / calls.independent_calls)
    assessment = assessment[called]
    hits = outcomes.actual[called] == outcome
    for trust in (percent / 100 for percent in range(99, 0, -1)):
        weaker = apply_policy(assessment, model, policy.model_copy(update={"trust": [trust] * len(policy.trust)}))
        excess = weaker.confidence - hits - luck
        if excess.sum() <= 0 and excess[weaker.confident].sum() <= 0:
            return trust
    return 0.0


def _falling_short(rulings: Decisions, examples: Examples, base_rates: np.ndarray) -> list[str]:
    """The series whose calls were clearly nearer to their base rate than to what was stated."""
    series = examples.occasions.series
    groups = [rows for rows in group_rows(series, series.max() + 1) if len(rows)]
    scores = [
        score_decisions(rulings[rows], rulings.confident[rows], examples.outcomes[rows], base_rates) for rows in groups
    ]
    short = benjamini_hochberg(np.array([overconfidence_p_value(each) for each in scores]), 0.05)
    return [
        examples.series[rows[0]]
        for rows, each, is_short in zip(groups, scores, short, strict=True)
        if is_short and 2 * (each.hit_rate or 0) < (each.stated or 0) + (each.base_rate or 0)
    ]


# MERGED miner/splitting.py: Splits a history into examples to fit on and to check on, and says how far each series counts as mined.

FEWEST_EXAMPLES = 150
_FEWEST_INDEPENDENT = 30
_FEWEST_CHECKED = 25  # a series with fewer examples in the check is checked on its own last ones


class TooLittleHistory(TercetError):
    pass


class HistorySplit(NamedTuple):
    fitting: Examples
    checking: Examples
    """All later than those of `fitting`. They prove the library's skill."""
    tails: Examples
    """The last examples of each series that is nearly absent from the check. They prove nothing for other series."""
    last_used_us: np.ndarray
    """For each series, when its last outcome became known."""


def split_history(history: History, job: MiningJob, end_us: int) -> HistorySplit:
    """No horizon crosses the border between fitting and checking. Only `tails` go past `end_us`."""
    ledger = Dataset(history, job.layout, job.question, job.window, job.mining.examples)
    usable = ledger.usable()
    rows = usable[ledger.outcomes.until_us[usable] <= end_us]
    _check_enough(ledger, rows, job)
    times = ledger.outcomes.time_us
    untils = ledger.outcomes.until_us
    series = ledger.closes.series
    border_us = _border_us(times[rows], job)
    later = rows[times[rows] >= border_us]

    tail_from_us = np.full(len(history.series), border_us)
    checked_counts = np.bincount(series[later], minlength=len(history.series))
    has_tail = np.zeros(len(history.series), bool)
    for number, own in enumerate(group_rows(series[usable], len(history.series))):
        if checked_counts[number] < _FEWEST_CHECKED <= HOLDOUT_SHARE * len(own):
            has_tail[number] = True
            tail_from_us[number] = _border_us(times[usable[own]], job)
    tails = usable[has_tail[series[usable]] & (times[usable] >= tail_from_us[series[usable]])]
    earlier = rows[untils[rows] <= np.minimum(tail_from_us, border_us)[series[rows]]]

    rng = np.random.default_rng(job.mining.seed)
    earlier = _sample(earlier, job.mining.examples, rng)
    later = _sample(later, job.mining.examples // 2, rng)
    tails = _sample(np.setdiff1d(tails, later, assume_unique=True), job.mining.examples // 2, rng)
    if not can_be_fitted(ledger.outcomes[earlier]):
        raise TooLittleHistory(
            "too little history: nearly all of its examples fall at a few times, which leaves no stretches to validate "
            "on. Give a longer history of the series"
        )
    last_used_us = np.full(len(history.series), EARLIEST_US)
    np.maximum.at(last_used_us, series[rows], untils[rows])
    examples = ledger.examples(np.r_[earlier, later, tails])
    first_tail = len(earlier) + len(later)
    return HistorySplit(
        examples[: len(earlier)], examples[len(earlier) : first_tail], examples[first_tail:], last_used_us
    )


def mined_periods(history: History, split: HistorySplit, job: MiningJob, end_us: int) -> tuple[int, dict[str, int]]:
    """Until when the library must abstain: for any series, and for each mined series that differs from that.

    A series is silent up to its own last mined bar. One that stopped early is also silent for as long as the model was
    fitted on the others, as they may have moved with it. That does not hold if it began about as much earlier as it
    ended: its clock is then behind, and equal times are different moments.
    """
    # A stray bar with a wrong time gives no example, and must not put the present inside the mined period.
    extents = SeriesExtents.of(history, np.minimum(split.last_used_us + job.layout.max_gap_us, end_us))
    fitted_until_us = int(split.fitting.outcomes.until_us.max())
    usual_us = extents.median_end_us()
    if usual_us < fitted_until_us:
        usual_us = int(extents.last_us.max())
    usual_first_us = np.median(extents.first_us[extents.last_us >= usual_us])
    is_behind = usual_first_us - extents.first_us >= (usual_us - extents.last_us) / 2
    own_us = np.where(is_behind, extents.last_us, np.maximum(extents.last_us, fitted_until_us))
    differing = np.flatnonzero((extents.counts > 0) & (own_us != usual_us))
    names = list(history.series)
    return usual_us, {names[number]: int(own_us[number]) for number in differing}


def can_be_fitted(outcomes: Outcomes) -> bool:
    """Whether every fold would have examples of its own, and others to be fitted on."""
    if (
        len(outcomes) < FEWEST_EXAMPLES // 2
        or independent_count(outcomes.time_us, outcomes.until_us) < PurgedFolds.count * 3
    ):
        return False
    folds = PurgedFolds(outcomes)
    return all((folds.fold_of_row == fold).any() and folds.training(fold).any() for fold in range(folds.count))


def _check_enough(ledger: Dataset, rows: np.ndarray, job: MiningJob) -> None:
    question = job.question
    needs_next_entry = question.entry == "next" and not question.outcome.is_crossing
    if needs_next_entry and len(ledger.closes) and not has_next_entry(question, ledger.closes.bar):
        raise TercetError("with one tick in each B bar, --entry next leaves no move to call: use --horizon 2 or more")
    independent = independent_count(ledger.outcomes.time_us[rows], ledger.outcomes.until_us[rows])
    if len(rows) < FEWEST_EXAMPLES or independent < _FEWEST_INDEPENDENT:
        warm_up = job.layout.warm_up_bars(job.window)
        needed = max(FEWEST_EXAMPLES, _FEWEST_INDEPENDENT * question.horizon) + question.horizon
        raise TooLittleHistory(
            f"too little history: {ledger.count:,} B bars of {job.layout.layers.step} give {len(rows):,} examples. "
            f"Mining needs {warm_up:,} bars in a row to fill the windows, and then {needed:,} more. Give a longer "
            "history or finer --layers"
        )


def _border_us(times_us: np.ndarray, job: MiningJob) -> int:
    """Where the part that is kept back begins, among these times in order."""
    distinct = np.unique(times_us)
    by_share = times_us[int(len(times_us) * (1 - HOLDOUT_SHARE))]
    by_count = distinct[-min(MAX_HOLDOUT_HORIZONS * job.question.horizon, len(distinct))]
    return int(max(by_share, by_count))


def _sample(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return rows[np.sort(rng.permutation(len(rows))[:most])]
