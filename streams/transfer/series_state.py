"""Takes each series' state out of an app's partitions, and fits it to another app's partitions and channels."""

from collections.abc import Iterator
from math import nan
from typing import NamedTuple

import numpy as np

from ...models.bars import Resampler
from ...models.events import EVERY_SERIES
from ...schemas.export import ExportedWindows, ExportManifest
from ...schemas.settings import Layout
from ..bars_index import SeriesIndex, decode_index, encode_index
from ..kafka.produce import home_partition
from ..worker import state_format
from ..worker.state_format import HeldTick, OpenRecordV1
from .snapshot import Snapshot

CURRENT_HOLES = 1
"""The count of holes under which exported windows are current. Those that were out of date have 0."""


class StateRow(NamedTuple):
    """One record of a series' state. `state_format` describes the values."""

    partition: int
    kind: str
    """The start of its key, such as `open` or `standing`."""
    series: str
    page: int | None
    """Its offset in the value, for a task that stores pages."""
    value: bytes

    @property
    def prefix(self) -> bytes:
        return f"{self.kind}/".encode()


def exported_windows(snapshot: Snapshot) -> ExportedWindows:
    """Returns what the windows were built under. If partitions differ, as during a rebuild, the import rebuilds all."""
    started = [progress for progress in snapshot.progress if progress]
    built = [(progress.layout or snapshot.header.layout, progress.backfill) for progress in started]
    layout, backfill = built[0] if built else (snapshot.header.layout, "")
    is_current = built == [(layout, snapshot.registry.backfill_token)] * len(built)
    return ExportedWindows(
        layout=layout,
        backfill=backfill if is_current else state_format.UNKNOWN_BACKFILL,
        rebuilds_on_load=not is_current or any(progress.rebuilds_on_load for progress in started),
    )


def exported_rows(snapshot: Snapshot, windows: Layout) -> Iterator[StateRow]:
    """Yields the state of every series. Only the index is tied to the app's own topics."""
    for number, (store, progress) in enumerate(zip(snapshot.stores, snapshot.progress, strict=True)):
        fits = progress and (progress.layout or snapshot.header.layout) == windows
        for prefix in state_format.SERIES_PREFIXES:
            for rest, value in store.scan(prefix):
                series, page = state_format.split_page(rest)
                if prefix == state_format.INDEX_PREFIX and number not in snapshot.with_index:
                    continue
                if prefix == state_format.RECENT_PREFIX:
                    is_current = progress and fits and state_format.decode_recent(value, progress.holes)
                    value = state_format.with_holes(value, CURRENT_HOLES if is_current else 0)
                yield StateRow(number, prefix.decode().removesuffix("/"), series.decode(errors="replace"), page, value)


class StatePlacer:
    """Turns exported rows into the records of another app, and counts the series that each partition gets."""

    def __init__(
        self,
        manifest: ExportManifest,
        layout: Layout,
        partitions: int,
        in_place: bool,
        keeps_index: bool,
        reset_offsets: list[int],
    ) -> None:
        """`layout` may have more channels. `in_place` is for an app that reads the same ticks topic again.

        `reset_offsets` has where the bars since resets begin in each partition of a new bars topic, and is else empty.
        """
        self.series_counts = [0] * partitions
        self._partitions = partitions
        self._in_place = in_place
        self._keeps_index = keeps_index
        self._reset_offsets = reset_offsets
        self._shared_from = home_partition(EVERY_SERIES.encode(), len(manifest.partitions))
        self._added = len(layout.channels) - len(manifest.layout.channels)
        self._before = Resampler(manifest.layout, lateness_us=0)
        self._after = Resampler(layout, lateness_us=0)

    def place(self, row: StateRow) -> Iterator[tuple[int, bytes, bytes]]:
        """Yields the partition, key and value of each record that a row becomes."""
        series = row.series.encode()
        key = row.prefix + state_format.join_page(series, row.page)
        value = row.value
        if row.series == EVERY_SERIES and not self._in_place:
            # Every partition has the state of `*`. The one that is taken goes with that partition's unread messages.
            if row.partition == self._shared_from:
                yield from ((number, key, value) for number in range(self._partitions))
            return
        number = row.partition if self._in_place else home_partition(series, self._partitions)
        if row.prefix == state_format.OPEN_PREFIX:
            self.series_counts[number] += 1
            value = self._with_added_channels(series, value) if self._added else value
        elif row.prefix == state_format.INDEX_PREFIX and not self._keeps_index:  # workers will index the topic
            offset = decode_index(value).reset_offset
            if not offset:
                return
            if self._reset_offsets:
                offset = self._reset_offsets[number % len(self._reset_offsets)]
            value = encode_index(SeriesIndex(reset_offset=offset))
        yield number, key, value

    def _with_added_channels(self, series: bytes, value: bytes) -> bytes:
        """Gives the open bars and the held ticks empty channels. The windows follow the library, and so stay."""
        before = self._before.state
        after = self._after.state
        before.reset(0)
        after.reset(0)
        record = state_format.decode_open(value)
        if isinstance(record, OpenRecordV1):
            time_us, values = self._before.load_version_1(0, record.resampler_row)
            original = record.held_original
            held = [HeldTick(time_us, values.tolist(), record.last_arrival_us, original)] if original else []
        else:
            before.load(0, record.resampler_row)
            held = record.held
        after.integers[0] = before.integers[0]
        after.reals[0, :, : -self._added] = before.reals[0]
        for tick in held:
            tick.values += [nan] * self._added
        due_us, arrival_us = (np.array([time_us]) for time_us in state_format.decode_open_times(value))
        row = after.save(np.array([0]))
        [(_, widened)] = state_format.encode_open([series], due_us, arrival_us, row, {0: held} if held else {})
        return state_format.pack(widened) if state_format.is_packed(value) else widened
