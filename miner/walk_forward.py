"""Picks what a backtest of a large history tests.

The drift rule reads every call of a series in turn, and acts differently on scattered ones. So a sample is made of
whole series and, if those are too long, of long stretches of them.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..models.bars.tables import ArrayTable
from ..models.bars.windows import BarSeries, WindowBatch
from ..models.decisions.monitor import DriftDetector
from ..models.decisions.outcomes import Closes, Examples, Outcomes, classify_outcomes
from ..models.decisions.policy import Decisions
from ..models.decisions.task import DecisionTask
from ..models.forecasts.baselines import Arima, haar_decompose
from ..models.history import History, group_rows, series_of
from ..models.parallel import Communicator, ProgressReporter
from ..schemas.backtest import BASE_RATE
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings import Question
from ..schemas.time import iso
from .dataset import Dataset
from .job import MiningJob
from .mining import mine_history
from .optional_tasks import with_found_events

_FEWEST_SERIES = 5
_STRETCHES = 6


@dataclass(frozen=True)
class BacktestSample:
    series: np.ndarray
    """The numbers of those that are tested."""
    borders_us: np.ndarray
    """The start and the end of each stretch, in turn. A stretch includes its start."""
    share_of_time: float

    def holds(self, closes: Closes) -> np.ndarray:
        in_stretch = np.searchsorted(self.borders_us, closes.time_us, side="right") % 2 == 1
        return in_stretch & np.isin(closes.series, self.series)


def choose_sample(closes: Closes, most: float, seed: int) -> BacktestSample:
    """About `most` of these closes, which are in order of time."""
    numbers, counts = np.unique(closes.series, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(numbers))
    fitting = int(np.searchsorted(counts[order].cumsum(), most, side="right"))
    series = numbers[order[: max(fitting, _FEWEST_SERIES)]]
    times_us = closes.time_us[np.isin(closes.series, series)]
    if len(times_us) <= most:
        return BacktestSample(series, np.array([closes.time_us[0], closes.time_us[-1] + 1]), 1.0)
    length = int(most / _STRETCHES)
    starts = np.linspace(0, len(times_us) - 1 - length, _STRETCHES).astype(int)
    rows = np.sort(np.r_[starts, starts + length])
    return BacktestSample(series, times_us[rows], most / len(times_us))


# MERGED miner/backtesting/baselines.py: What simpler methods would have called on the same occasions.

PERSISTENCE = "persistence"
F3 = "F3 ARIMA"
F4 = "F4 layer B alone"
F5 = "F5 wavelet ARIMA"
# in all, and of one series
_BARS_FITTED = 500_000
_FEWEST_FITTED = 1000


def forecast_calls(
    lines: list[BarSeries], occasions: WindowBatch, mined_until_us: int, question: Question, progress: ProgressReporter
) -> dict[str, np.ndarray]:
    """The calls of the methods that forecast B's closes. Each series is fitted on its own, up to `mined_until_us`."""
    horizon = question.horizon
    fitted = max(_BARS_FITTED // len(lines), _FEWEST_FITTED)
    furthest = {"below": np.minimum, "above": np.maximum}.get(question.outcome.kind, lambda _, later: later)
    reached = {name: np.empty(len(occasions)) for name in (PERSISTENCE, F3, F5)}

    for done, (line, out) in enumerate(zip(lines, group_rows(occasions.series, len(lines)), strict=True)):
        if not len(out):
            continue
        values = line.values
        origins = np.searchsorted(line.ends_us, occasions.time_us[out])
        known = np.searchsorted(line.ends_us, mined_until_us, side="right")
        last_move = values[origins] - values[np.maximum(origins - horizon, 0)]
        reached[PERSISTENCE][out] = values[origins] + (0 if question.outcome.is_crossing else last_move)
        for name, parts in ((F3, [values]), (F5, haar_decompose(values))):
            paths = [
                Arima.fit(part[:known][-fitted:], part is parts[-1]).forecasts(part, origins, horizon) for part in parts
            ]
            reached[name][out] = reduce(furthest, map(sum, zip(*paths, strict=True)))
        progress.advance(done + 1, len(lines))
    return {name: classify_outcomes(question, occasions.reference, ends) for name, ends in reached.items()}


# MERGED miner/backtesting/walk.py: Mines at each of a few cuts, and lets the live engine's judge decide until the next.

_MINED_SHARE = 0.7
_MOST_OCCASIONS = 100_000
_ROWS_A_PIECE = 4096


@dataclass(frozen=True)
class DecisionDetails(ArrayTable):
    reasons: np.ndarray
    base_rate: np.ndarray
    """Of the outcome that was called, or came nearest."""
    theme: np.ndarray
    patterns: np.ndarray
    b_vote: np.ndarray


@dataclass(frozen=True)
class BacktestRun:
    """A row for each tested occasion, in order of time."""

    job: MiningJob
    split_us: int
    libraries: list[Library]
    examples: Examples
    other_entry: Outcomes
    """The outcomes if the move is measured from the other entry: next for last, and last for next."""
    heard: DecisionDetails
    decisions: Decisions
    baselines: dict[str, np.ndarray]
    sample: BacktestSample | None
    """What was tested, if not everything after the split."""

    @property
    def called(self) -> np.ndarray:
        return self.heard.reasons == ""


def walk_forward(
    history: History, job: MiningJob, team: Communicator, split_us: int | None, refits: int
) -> BacktestRun:
    ledger = Dataset(history, job.layout, job.question, job.window)
    rows = ledger.usable_rows()
    if split_us is None:
        split_us = int(ledger.closes.time_us[rows[int(len(rows) * _MINED_SHARE)]]) if len(rows) else 0
    rows = rows[ledger.closes.time_us[rows] > split_us]
    if not len(rows):
        mine_history(history, job, team)  # if the history is too short, that is the cause to name
        raise TercetError(f"there is nothing to test after {iso(split_us)}: give an earlier --split")
    sample = None
    held_share = len(ledger.closes) / ledger.total_closes  # of a very long history, the ledger holds scattered closes
    if held_share < 1 or len(rows) > _MOST_OCCASIONS:
        sample = choose_sample(ledger.closes[rows], _MOST_OCCASIONS * held_share, job.mining.seed)
        ledger = Dataset(history, job.layout, job.question, job.window, keep=sample.holds)
        rows = ledger.usable_rows()
    examples = ledger.examples(rows)
    times = examples.outcomes.time_us
    cuts = np.unique([split_us, *times[np.arange(1, refits) * len(times) // refits]])
    starts = np.searchsorted(times, cuts, side="right")

    lines = list(series_of(history, job.layout, "close").values())
    libraries = []
    heard = []
    rulings = []
    baselines = []
    for cut_us, start, stop in zip(cuts.tolist(), starts, [*starts[1:], len(rows)], strict=True):
        if start == stop:
            continue
        with team.progress.within(f"to {iso(cut_us)[:10]}"):
            libraries.append(mine_history(history.until(cut_us), job, team))
            team.progress.stage("testing")
        for piece_heard, piece_rulings in hear(libraries[-1], examples[start:stop], history):
            heard.append(piece_heard)
            rulings.append(piece_rulings)
        occasions = examples.occasions[start:stop]
        commonest = np.full(stop - start, np.argmax(libraries[-1].model.base_rates))
        baselines.append({BASE_RATE: commonest} | forecast_calls(lines, occasions, cut_us, job.question, team.progress))

    all_heard = DecisionDetails.join(heard)
    all_rulings = Decisions.join(rulings)
    _silence_drift(all_heard, all_rulings, examples, job.question.horizon)
    calls = {name: np.concatenate([part[name] for part in baselines]) for name in baselines[0]} | {F4: all_heard.b_vote}
    other = job.question.model_copy(update={"entry": "next" if job.question.entry == "last" else "last"})
    ordered = dict(sorted(calls.items(), key=lambda item: item[0].swapcase()))
    other_entry = ledger.outcomes_of(other)[rows]
    return BacktestRun(job, split_us, libraries, examples, other_entry, all_heard, all_rulings, ordered, sample)


def _silence_drift(heard: DecisionDetails, rulings: Decisions, examples: Examples, horizon: int) -> None:
    """Applies the live drift rule: each call counts from the time at which its outcome is known."""
    drifts = defaultdict[str, DriftDetector](DriftDetector)
    waiting = defaultdict[str, deque[int]](deque)
    outcomes = examples.outcomes
    hits = rulings.outcome == outcomes.actual
    for row in np.flatnonzero(heard.reasons == "").tolist():
        drift = drifts[examples.series[row]]
        calls = waiting[examples.series[row]]
        while calls and outcomes.until_us[calls[0]] <= outcomes.time_us[row]:
            call = calls.popleft()
            drift.update(rulings.outcome[call], hits[call], rulings.confidence[call], heard.base_rate[call], horizon)
        calls.append(row)
        if drift.has_drifted(rulings.outcome[row]):
            heard.reasons[row] = "drifted"


def hear(library: Library, examples: Examples, history: History) -> Iterator[tuple[DecisionDetails, Decisions]]:
    judge = DecisionTask(library, library.layout)
    events = with_found_events(history, library, examples).event_log()
    for first in range(0, len(examples), _ROWS_A_PIECE):
        part = examples[first : first + _ROWS_A_PIECE]
        reasons, _, assessment, rulings = judge.predict(part.occasions, part.series, events, predict_all=True)
        base_rate = np.array(library.model.base_rates)[rulings.outcome]
        yield (
            DecisionDetails(reasons, base_rate, assessment.theme, assessment.patterns, assessment.votes[:, 1]),
            rulings,
        )
