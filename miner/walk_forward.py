"""Walk-forward validation: mines a library at each of a few cuts, and lets it decide until the next.

The simpler methods that a backtest compares it with make their calls here too, at the same closes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..models.decisions.levels import levels_as_of
from ..models.decisions.outcomes import Closes, Examples, Outcomes, classify_outcomes
from ..models.decisions.policy import Decisions
from ..models.decisions.predictor import Prediction
from ..models.history import History, series_of
from ..models.parallel import Communicator
from ..schemas.backtest import BASE_RATE, FIXED_METHODS, LAYER_B
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.time import iso
from .baselines import fitted_forecasts, seasonal_forecasts
from .dataset import Dataset
from .job import MiningJob
from .mining import mine_history, mine_together
from .runner import trace_live_decisions
from .split import naming_question

_MINED_SHARE = 0.7
_MAX_TESTED_CLOSES = 100_000
_MIN_SAMPLED_SERIES = 5
_SAMPLED_STRETCHES = 6


@dataclass(frozen=True)
class BacktestSample:
    """The part of a large history that a backtest tests.

    The drift rule reads every call of a series in turn, and acts differently on scattered ones. So a sample is made of
    whole series or, if those are too long, of long stretches of them.
    """

    series: np.ndarray
    """The numbers of the series that are tested."""
    borders_us: np.ndarray
    """The start and the end of each stretch, in turn. A stretch includes its start."""
    share_of_time: float

    def includes(self, closes: Closes) -> np.ndarray:
        """Whether each of the closes is in the sample."""
        in_stretch = np.searchsorted(self.borders_us, closes.time_us, side="right") % 2 == 1
        return in_stretch & np.isin(closes.series, self.series)


@dataclass(frozen=True)
class BacktestRun:
    """What a backtest decided and what followed. Its arrays have a row for each tested close, in order of time."""

    job: MiningJob
    split_us: int
    libraries: list[Library]
    """In the order that they were mined. The first is mined up to the split."""
    closes: Closes
    examples: Examples
    other_entry: Outcomes
    """The outcomes if the move is measured from the other entry: next for last, and last for next."""
    reasons: np.ndarray
    """Why each close got no call, or "" if it got one."""
    prediction: Prediction
    decisions: Decisions
    baselines: dict[str, np.ndarray]
    """The outcomes that each simpler method called."""
    sample: BacktestSample | None
    """What was tested, if not everything after the split."""
    already_there: int
    """How many closes of the test a warning was not asked at. They have no rows."""

    @property
    def called(self) -> np.ndarray:
        """Whether each close got a call."""
        return self.reasons == ""


class _TestedCloses(NamedTuple):
    """Where one question is tested."""

    job: MiningJob
    """With any percentile turned into levels."""
    split_us: int
    dataset: Dataset
    rows: np.ndarray
    sample: BacktestSample | None


def walk_forward(
    history: History, jobs: Sequence[MiningJob], comm: Communicator, split_us: int | None, refits: int
) -> list[BacktestRun]:
    """Tests the closes after `split_us`, or the last 30%, in `refits` equal parts that each get a new library.

    The jobs are mined together. The first one's closes set the split and the parts.
    """
    tests = []
    for job in jobs:
        tests.append(_choose_closes(history, job, comm, split_us))
        split_us = tests[0].split_us
    first = tests[0]
    times_us = first.dataset.closes.time_us[first.rows]
    cuts_us = np.unique([first.split_us, *times_us[np.arange(1, refits) * len(times_us) // refits]]).tolist()

    mined = {}
    for cut_us in _parts(times_us, cuts_us) if len(tests) == 1 else cuts_us:
        with comm.progress.within(f"to {iso(cut_us)[:10]}"):
            mined[cut_us] = mine_together(history.until(cut_us), [test.job for test in tests], comm)
    comm.progress.stage("testing")
    return [
        _run_test(history, test, {cut_us: libraries[number] for cut_us, libraries in mined.items()}, comm)
        for number, test in enumerate(tests)
    ]


def _choose_closes(history: History, job: MiningJob, comm: Communicator, split_us: int | None) -> _TestedCloses:
    dataset = Dataset(history, job.layout, job.question, job.window, levels=job.mining.levels)
    rows = dataset.usable_rows()
    if split_us is None:
        times_us = np.sort(np.r_[dataset.closes.time_us[rows], dataset.closes.time_us[dataset.already_there()]])
        split_us = int(times_us[int(len(times_us) * _MINED_SHARE)]) if len(rows) else 0
    # Percentiles are taken once, before the split, so that every library is asked the same question.
    levels = levels_as_of(split_us, history, job.question, job.mining.levels)
    if levels != job.mining.levels:
        job = replace(job, mining=job.mining.model_copy(update={"levels": levels}))
        dataset = Dataset(history, job.layout, job.question, job.window, levels=levels)
        rows = dataset.usable_rows()
    rows = rows[dataset.closes.time_us[rows] > split_us]
    if not len(rows):
        mine_history(history, job, comm)  # if the history is too short, that is the cause to name
        with naming_question(job):
            raise TercetError(f"there is nothing to test after {iso(split_us)}: give an earlier --split")
    sample = None
    held_share = len(dataset.closes) / dataset.total_closes  # of a very long history, it holds scattered closes
    if held_share < 1 or len(rows) > _MAX_TESTED_CLOSES:
        sample = _choose_sample(dataset.closes[rows], _MAX_TESTED_CLOSES * held_share, job.mining.seed)
        dataset = Dataset(history, job.layout, job.question, job.window, keep=sample.includes, levels=levels)
        rows = dataset.usable_rows()
    return _TestedCloses(job, split_us, dataset, rows, sample)


def _run_test(history: History, test: _TestedCloses, mined: Mapping[int, Library], comm: Communicator) -> BacktestRun:
    """Tests one question, whose libraries are by the cut that each was mined up to."""
    job, split_us, dataset, rows, sample = test
    closes = dataset.closes[rows]
    examples = dataset.examples(rows)

    # 1. At each cut, fit the baselines on all that came before.
    all_series = list(series_of(history, job.layout, "close").values())
    libraries = {}
    commonest = np.empty(len(closes), int)
    fitted = []
    for cut_us, part in _parts(closes.time_us, list(mined)).items():
        libraries[cut_us] = mined[cut_us]
        commonest[part] = np.argmax(libraries[cut_us].model.base_rates)
        fitted.append(fitted_forecasts(all_series, examples.windows[part], cut_us, job.question, comm.progress))

    # 2. Decide as a worker would, with each library in force until the next.
    trace = trace_live_decisions(history, closes, libraries)

    # 3. Turn the simpler methods' forecasts into calls.
    reached = {name: np.concatenate([part[name] for part in fitted]) for name in fitted[0]}
    reached |= seasonal_forecasts(all_series, examples.windows, job.layout, job.question)
    references = examples.windows.reference
    calls = {name: classify_outcomes(job.question, references, reached[name], examples.levels) for name in reached}
    baselines = {BASE_RATE: commonest} | calls | {LAYER_B: trace.prediction.votes[:, LAYER_NAMES.index("B")]}

    other_entry = job.question.model_copy(update={"entry": "next" if job.question.entry == "last" else "last"})
    return BacktestRun(
        job=job,
        split_us=split_us,
        libraries=list(libraries.values()),
        closes=closes,
        examples=examples,
        other_entry=dataset.outcomes_of(other_entry)[rows],
        reasons=trace.reasons,
        prediction=trace.prediction,
        decisions=trace.decisions,
        baselines={name: baselines[name] for name in (*FIXED_METHODS, *baselines)},
        sample=sample,
        already_there=int((dataset.already_there() & (dataset.closes.time_us > split_us)).sum()),
    )


def _choose_sample(closes: Closes, size: float, seed: int) -> BacktestSample:
    """A sample of about `size` of these closes, which are in order of time."""
    numbers, counts = np.unique(closes.series, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(numbers))
    whole_series = int(np.searchsorted(counts[order].cumsum(), size, side="right"))
    series = numbers[order[: max(whole_series, _MIN_SAMPLED_SERIES)]]
    times_us = closes.time_us[np.isin(closes.series, series)]
    if len(times_us) <= size:
        return BacktestSample(series, np.array([closes.time_us[0], closes.time_us[-1] + 1]), 1.0)
    length = int(size / _SAMPLED_STRETCHES)
    starts = np.linspace(0, len(times_us) - 1 - length, _SAMPLED_STRETCHES).astype(int)
    borders = np.sort(np.r_[starts, starts + length])
    return BacktestSample(series, times_us[borders], size / len(times_us))


def _parts(times_us: np.ndarray, cuts_us: list[int]) -> dict[int, slice]:
    """Divides the tested times into parts that are not empty, each by the cut that it follows."""
    borders = [*np.searchsorted(times_us, cuts_us, side="right"), len(times_us)]
    parts = zip(cuts_us, pairwise(borders), strict=True)
    return {cut_us: slice(start, stop) for cut_us, (start, stop) in parts if start < stop}
