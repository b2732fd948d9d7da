"""Watches offline: choosing one's threshold, trying it on a history, and finding and explaining matches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..models.bars import Bars
from ..models.bars.tables import COUNT, FIRST_COVARIATE, MEAN
from ..models.dtw.subsequence import Subsequences
from ..models.history import History
from ..models.matches.search import find_nearest, stretch_at
from ..models.matches.table import channel_indices
from ..models.matches.task import WatchTask
from ..models.standalone import BarInput
from ..models.task import KeyedState
from ..reports.matches import MatchExplanation, WatchTrial
from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Extras, Layout, Options
from ..schemas.time import parse_time
from ..schemas.watches import Watch
from .history import read_history
from .runner import run_standalone
from .searching import SearchSource, example_stretch, validated

_RANKED_MATCHES = 500
_MAX_SHARE_OF_MEDIAN = 0.5  # a stretch that is further away is not like the example, however rare
_CLEAR_STEP = 1.5  # from one ranked distance to the next, between real occurrences and the rest
_NEAR_ZERO = 0.05  # a step between distances below this is only noise
_CHANCE_RATE = 0.001  # of stretches as long as the example, when no occurrences stand apart
_BARS_PER_BATCH = 1 << 16


def default_threshold(found: Subsequences, length: int) -> float:
    """Returns a threshold from the ranked distances of a history's matches.

    If some matches stand clearly apart from the rest, it lies in the step between them. Otherwise the watch would have
    fired on one stretch in a thousand, which in a short history is never.
    """
    if not len(found.distances) or not found.median_distance >= 0:
        raise TercetError("the history has nothing to compare the example with, so give the threshold: --within 0.3")
    ceiling = _MAX_SHARE_OF_MEDIAN * found.median_distance
    distances = np.maximum(found.distances, _NEAR_ZERO)
    steps = np.where(distances[:-1] <= ceiling, distances[1:] / distances[:-1], 0)
    if steps.max(initial=0) >= _CLEAR_STEP:
        last = np.flatnonzero(steps >= _CLEAR_STEP)[-1]
        threshold = np.sqrt(distances[last] * distances[last + 1])
        ceiling = max(ceiling, 1.1 * distances[last])
    elif allowed := min(int(_CHANCE_RATE * found.windows / length), len(distances)):
        threshold = distances[allowed - 1]
    else:
        threshold = max(0.9 * distances[0], _NEAR_ZERO)
    return float(f"{min(threshold, ceiling):.3g}")


def try_watch(source: SearchSource, name: str, like: Any, within: float | None, among: str | None) -> WatchTrial:
    """Makes a watch from an example, and runs it over the source as a worker would."""
    example, own_bars = source.example(like)
    watch = validated(Watch, dict(example, version=1, name=name, within=within or 0, among=among), whole="the watch")
    length = len(example.values)
    found = find_nearest(source.table_for(example), example, own_bars, watch.among, _RANKED_MATCHES)
    if within is None:
        watch = watch.model_copy(update={"within": default_threshold(found, length)})

    task = WatchTask.of([watch], source.layout)
    state = KeyedState()
    records = [record for batch in _bar_batches(source, own_bars) for record in task.step(batch, state).records]
    records.sort(key=lambda record: parse_time(record["time"], "UTC"))
    watch = watch.model_copy(update={"expected_rate": min(len(records) / max(found.windows, 1), 1)})
    is_watched = source.table.matching(watch.among)
    return WatchTrial(watch, records, int(np.diff(source.table.borders)[is_watched].sum()), found.distances.tolist())


def _bar_batches(source: SearchSource, own_bars: range) -> Iterator[BarInput]:
    """The source's table as C bars of its layout, without those of the example."""
    table = source.table
    columns = [MEAN, *(FIRST_COVARIATE + index for index in channel_indices(source.layout, source.comparison))]
    for first in range(0, len(table.ends_us), _BARS_PER_BATCH):
        rows = np.arange(first, min(first + _BARS_PER_BATCH, len(table.ends_us)))
        rows = rows[(rows < own_bars.start) | (rows >= own_bars.stop)]
        values = np.full((len(rows), FIRST_COVARIATE + len(source.layout.channels)), np.nan)
        values[:, COUNT] = 1
        values[:, columns] = table.values[:, rows].T
        yield BarInput(Bars(table.series_of(rows), table.starts_us(rows), table.ends_us[rows], values), table.names)


def read_watched_files(sources: Sequence[Any], watches: list[Watch], options: Options) -> tuple[History, Layout]:
    """Reads files as bars of `--layers`, or else of the watches' shortest step, with the channels that they compare."""
    if not watches:
        raise TercetError("no watch is given")
    channels = list(dict.fromkeys(channel for watch in watches for channel in watch.channels))
    options = Options({"channels": channels} | options.given)
    step = min((watch.step for watch in watches), key=lambda span: span.us)
    layout = options.get(Layout) if "layers" in options.given else Layout.of_step(str(step), options)
    return read_history(sources, layout, options.get(Columns), Extras(), known="unused"), layout


def match_records(history: History, layout: Layout, watches: list[Watch], app: str) -> Iterator[list[dict[str, Any]]]:
    """Yields, in batches, the records that a worker with these watches would write."""
    return (output.records for output in run_standalone(history, layout, WatchTask.of(watches, layout), app))


def explain_record(record: dict[str, Any], watch: Watch, history: History, layout: Layout) -> MatchExplanation:
    """Returns a match beside its watch's example, with the bars that followed it."""
    history = history.of_series([name for name in history.series if name == record["series"]])
    table = SearchSource.of_comparison(history, layout, watch, Columns()).table
    bars = table.between(record["series"], parse_time(record["start"], "UTC"), parse_time(record["time"], "UTC"))
    if len(bars) != len(watch.values) or record["step"] != str(watch.step):
        raise TercetError(f"the watch {watch.name}, or the bars that it matched, have changed since")
    stretch = stretch_at(table, bars.start, len(bars), ahead=len(bars))
    return MatchExplanation(watch, example_stretch(watch), [record], [stretch], watch.within)
