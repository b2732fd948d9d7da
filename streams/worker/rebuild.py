"""Builds the windows of a partition's series from their stored bars. It talks to no broker."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...models.bars import NEVER, Bars
from ...models.engine import Engine
from ...models.events import EVERY_SERIES
from ...models.known.log import KnownLog
from ...models.standalone import BarInput, StandaloneTask
from ...schemas.settings import Layout
from ..bars_topic import BarArchive
from .known_inputs import KnownInputs
from .series_cache import NOT_CACHED, SeriesCache
from .state_format import PartitionProgress


class StoredInputs(NamedTuple):
    """The events and known values of one series, or of `*`."""

    series: str
    events: list[tuple[str, int]]
    known: KnownLog


def inputs_by_series(archive: BarArchive) -> Iterator[StoredInputs]:
    """Yields an archive's events and known values, a series at a time."""
    events = defaultdict(list)
    for series, name, time_us in sorted(archive.events):
        events[series].append((name, time_us))
    known = defaultdict[str, KnownLog](KnownLog)
    for series, name, columns in archive.known.log():
        known[series].add_many(series, name, columns.times_us, columns.values, columns.issued_us)
    for series in sorted(events.keys() | known.keys()):
        yield StoredInputs(series, events[series], known[series])


class WindowRebuilder:
    """Changes a partition's windows, a few series at a time, so that the others need not wait for all of them.

    `admit` returns the row of each of some series, or NOT_CACHED if it is another partition's or there is no room.
    """

    def __init__(
        self,
        engine: Engine,
        cache: SeriesCache,
        known_inputs: KnownInputs,
        progress: PartitionProgress,
        admit: Callable[[list[bytes], int], np.ndarray],
    ) -> None:
        self._engine = engine
        self._cache = cache
        self._known_inputs = known_inputs
        self._progress = progress
        self._admit = admit

    def discard_windows(self, layout: Layout) -> None:
        """Takes up a layout, under which every series is stale: it is rebuilt before its next tick, if not sooner."""
        self._progress.layout = layout
        self._progress.holes += 1
        self._progress.rebuilds_on_load = True
        self._engine.set_layout(layout)
        self._cache.reset_windows()

    def rebuild(
        self,
        keys: list[bytes],
        archive: BarArchive,
        now_us: int,
        standalone: Mapping[str, StandaloneTask] = {},
        corrected: Collection[bytes] = (),
    ) -> None:
        """Replaces these series' windows. The archive must have their latest bars, the uncommitted ones included.

        The standalone tasks are shown the bars too. They start the `corrected` series afresh from them.
        """
        engine = self._engine
        rows = self._admit(keys, now_us)
        by_name = {key.decode(): row for key, row in zip(keys, rows.tolist(), strict=True) if row != NOT_CACHED}
        rows = rows[rows != NOT_CACHED]
        bars = archive.bars()
        numbers = np.array([by_name.get(name, NOT_CACHED) for name in archive.names], np.int64)
        bars = replace(bars, series=numbers[bars.series])
        bars = bars[bars.series != NOT_CACHED]
        corrected_names = [name for name in by_name if name.encode() in corrected]
        for name in corrected_names:
            engine.resampler.correct_open_bar(by_name[name], bars[bars.series == by_name[name]])
        last_ticks_us = {row: archive.last_ticks_us.get(name, NEVER) for name, row in by_name.items()}
        final = engine.rebuild_windows(rows, bars, last_ticks_us)
        self._cache.mark_rebuilt(rows)
        self._known_inputs.advance_clock(bars)
        self._catch_up(standalone, final, corrected_names)

    def add_inputs(self, inputs: StoredInputs, now_us: int) -> None:
        """Adds the events and known values that the series lacks."""
        rows = {}
        if inputs.series != EVERY_SERIES:
            admitted = self._admit([inputs.series.encode()], now_us)
            if admitted[0] == NOT_CACHED:
                return
            self._cache.mark_ticked(admitted)
            rows[inputs.series] = int(admitted[0])
        for name, time_us in inputs.events:
            self._engine.state.events.add_within_limits(inputs.series, name, time_us)
        self._known_inputs.add_stored(inputs.known, rows, now_us)

    def _catch_up(self, standalone: Mapping[str, StandaloneTask], final: Bars, afresh: list[str]) -> None:
        engine = self._engine
        for name, task in standalone.items():
            state = engine.state.by_task[name]
            for series in filter(state.__contains__, afresh):
                state.load(series, b"")
                state.changed.add(series)
            for _, bars in BarInput(final, engine.names).by_series():
                task.catch_up(BarInput(bars, engine.names, engine.app), state)
