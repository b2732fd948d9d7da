"""An index of the bars topic, by which a reader fetches a series' latest bars and not the years before them.

Workers build it by reading their own part of the topic, and keep it in their state. A series' entry is a short list of
extents: ranges of offsets, each with the times and the number of the series' bars in it. Old extents are merged, so an
entry does not grow with the series' age.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from math import isnan, nan
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from ..models.bars import FOREVER, NEVER
from ..models.bars.tables import COUNT, FIRST_COVARIATE, SeriesArrays
from ..models.jit import kernel
from ..schemas.settings import Layout
from .bars_topic import BarArchive, cached_to_us, decode_bars
from .decode.bar_scanner import BACKFILLED, CORRECTED, UNREAD
from .decode.decoder import distinct_names
from .kafka.batches import KEY_END, KEY_START, OFFSET, Messages

_MAX_EXTENTS = 24
_MIN_EXTENT_OFFSETS = 1 << 15
_EXTENT_OFFSETS_PER_SERIES = 32
_MAX_NEW_EXTENT_BARS = 1024  # a backfill or an import writes a series' bars one after another
_MAX_SKIPPED_OFFSETS = 1 << 13  # one fetch brings about as many, so a shorter gap is not worth a new one
_MAX_KEYS_TO_SEARCH = 8  # with more, searching a fetch's bytes for each costs about as much as going through it

_FOREIGN = -1
_KINDS = 2  # bars and inputs
_COLUMNS = 5
_FIRST_OFFSET, _END_OFFSET, _FIRST_US, _LAST_US, _COUNT = range(_COLUMNS)  # the integers of an `Extent`


class Extent(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A range of offsets that holds some of a series' records, among those of other series."""

    first_offset: int
    end_offset: int
    first_us: int
    last_us: int
    """The least and the greatest `time` of those records."""
    count: int = 0
    """How many are bars that have the target."""
    covariates: list[float] = []
    """The last value of each, or NaN. Windows carry a slow covariate forward from before the bars that are read."""


class SeriesIndex(msgspec.Struct, array_like=True, omit_defaults=True):
    """Where one series' records lie in its partition of the bars topic, since it was last deleted."""

    bars: list[Extent] = []
    inputs: list[Extent] = []
    """Its events and known values."""
    reset_offset: int = 0
    """Where the topic ended when the series was last reset. Its windows take no bar from before that."""


encode_index = msgspec.msgpack.Encoder().encode
_decode_index = msgspec.msgpack.Decoder(SeriesIndex).decode


def decode_index(saved: bytes | None) -> SeriesIndex:
    """Returns a stored entry, or an empty one."""
    return _decode_index(saved) if saved else SeriesIndex()


def extent_offsets(series: int) -> int:
    """Returns how many offsets a new extent may span, in a partition that has so many series."""
    return max(_MIN_EXTENT_OFFSETS, _EXTENT_OFFSETS_PER_SERIES * series)


# Building


class IndexBuilder:
    """Indexes consecutive records of one partition, and notes what backfills have added. It does no I/O."""

    def __init__(self, layout: Layout, is_own: Callable[[bytes], bool], is_all_backfilled: bool = False) -> None:
        """Only keys that are `is_own` count. With `is_all_backfilled`, records need no mark of a backfill."""
        self.added: dict[bytes, SeriesIndex] = {}
        """The new extents of each series, but for its newest."""
        self.backfilled: set[bytes] = set()
        """The series that a backfill has written bars for."""
        self.corrected: set[bytes] = set()
        """Those of which it has replaced some."""
        self.inputs = BarArchive(layout)
        """The events and known values that backfills have written."""
        self._covariates = [channel.name for channel in layout.channels]
        self._is_own = is_own
        self._is_all_backfilled = is_all_backfilled
        self._deleted: set[bytes] = set()
        self._rows: dict[bytes, int] = {}
        """Each key's row of `_open`, or _FOREIGN."""
        self._keys: list[bytes] = []
        self._open = SeriesArrays(np.zeros((_KINDS, _COLUMNS)), np.full((_KINDS, len(self._covariates)), nan))
        """Each series' newest extent of bars and of inputs, which are not in `added`. One that ends at 0 is none."""

    def add(self, messages: Messages) -> None:
        """Takes the partition's next records. Raises TercetError if one is not of a kind that we know."""
        max_offsets = extent_offsets(len(self.added))
        borders = np.flatnonzero(np.diff(messages.has_value, prepend=-1, append=-1)).tolist()
        for first, stop in pairwise(borders):
            run = Messages(messages.data, messages.spans[first:stop])
            if run.has_value[0]:
                self._add_records(run, max_offsets)
            else:
                self._add_tombstones(list(run.items()))

    def changed_keys(self) -> set[bytes]:
        """Returns the series whose entries differ from the stored ones."""
        return self.added.keys() | self._deleted

    def updated(self, key: bytes, stored: SeriesIndex) -> SeriesIndex:
        """Returns a series' stored entry with the new extents."""
        if key in self._deleted:
            stored = SeriesIndex()
        added = self.added.get(key) or SeriesIndex()
        bars = stored.bars + added.bars
        inputs = stored.inputs + added.inputs
        if key in self.added:
            row = self._rows[key]
            newest = zip((bars, inputs), self._open.integers[row].tolist(), self._open.reals[row].tolist(), strict=True)
            for extents, integers, covariates in newest:
                if integers[_END_OFFSET]:
                    extents.append(Extent(*integers, covariates))  # type: ignore[call-arg]
        return SeriesIndex(_merged(bars), _merged(inputs), stored.reset_offset)

    def _add_records(self, messages: Messages, max_offsets: int) -> None:
        _, bars, flags, unusual = decode_bars(messages, self._covariates)
        is_input = bars.series == UNREAD
        for row in np.flatnonzero(is_input).tolist():
            bars.start_us[row] = cached_to_us(unusual[row].time)
        keys, _, owners = distinct_names(messages.data, messages.spans[:, [KEY_START, KEY_END]].copy())
        rows = np.array([self._rows[key] if key in self.added else self._start(key) for key in keys])[owners]

        # 1. Extend the series' newest extents, and put away those that have ended.
        records = _Records(rows, is_input, messages.spans[:, OFFSET].copy(), bars.start_us, bars.values)
        ended = _Ended(np.zeros((len(rows), _COLUMNS), np.int64), np.empty((len(rows), len(self._covariates))))
        _extend(records, max_offsets, self._open.integers, self._open.reals, ended)
        for record in np.flatnonzero(ended.integers[:, _END_OFFSET]).tolist():
            index = self.added[self._keys[rows[record]]]
            extents = index.inputs if is_input[record] else index.bars
            extents.append(Extent(*ended.integers[record].tolist(), ended.covariates[record].tolist()))  # type: ignore[call-arg]
            if len(extents) >= 2 * _MAX_EXTENTS:
                extents[:] = _merged(extents)

        # 2. Note what backfills have written.
        is_backfilled = (flags[:, BACKFILLED] | self._is_all_backfilled) & (rows != _FOREIGN)
        if is_backfilled.any():
            self.backfilled.update(keys[owner] for owner in np.unique(owners[is_backfilled & ~is_input]))
            self.corrected.update(keys[owner] for owner in np.unique(owners[is_backfilled & flags[:, CORRECTED]]))
            self.inputs.add_messages(messages.take(is_backfilled & is_input))

    def _start(self, key: bytes) -> int:
        if key not in self._rows:
            self._rows[key] = len(self._keys) if self._is_own(key) else _FOREIGN
            self._keys += [key] * (self._rows[key] != _FOREIGN)
        if (row := self._rows[key]) != _FOREIGN:
            self._open.reset(row)
            self.added[key] = SeriesIndex()
        return row

    def _add_tombstones(self, items: list[tuple[bytes, bytes]]) -> None:
        for key, _ in items:
            self._deleted.add(key)
            self.added.pop(key, None)
            self.backfilled.discard(key)
        self.inputs.add_items(items)


class _Records(NamedTuple):
    """Consecutive records, as the index sees them."""

    rows: np.ndarray
    """Each one's series, or _FOREIGN."""
    is_input: np.ndarray
    offsets: np.ndarray
    times_us: np.ndarray
    values: np.ndarray
    """Those of `Bars`. An input has none."""


class _Ended(NamedTuple):
    """For each record that begins an extent, the one before it."""

    integers: np.ndarray
    covariates: np.ndarray


@kernel
def _extend(records: _Records, max_offsets: int, integers: np.ndarray, reals: np.ndarray, ended: _Ended) -> None:
    """Only bars begin a new extent by going back in time. Known values do that with each forecast."""
    for record, row in enumerate(records.rows):
        if row == _FOREIGN:
            continue
        is_bar = not records.is_input[record]
        offset = records.offsets[record]
        time_us = records.times_us[record]
        extent = integers[row, 0 if is_bar else 1]
        covariates = reals[row, 0 if is_bar else 1]
        is_full = offset - extent[_FIRST_OFFSET] >= max_offsets or extent[_COUNT] >= _MAX_NEW_EXTENT_BARS
        if is_full or not extent[_END_OFFSET] or (is_bar and time_us < extent[_LAST_US]):
            for column, value in enumerate((offset, offset, time_us, NEVER, 0)):
                ended.integers[record, column] = extent[column]
                extent[column] = value
            for column in range(len(covariates)):
                ended.covariates[record, column] = covariates[column]
                covariates[column] = nan
        if is_bar:
            values = records.values[record]
            extent[_COUNT] += values[COUNT] != 0 and time_us != extent[_LAST_US]  # an amended bar is written again
            for column in range(len(covariates)):
                if not isnan(values[FIRST_COVARIATE + column]):
                    covariates[column] = values[FIRST_COVARIATE + column]
        extent[_END_OFFSET] = offset + 1
        extent[_FIRST_US] = min(extent[_FIRST_US], time_us)
        extent[_LAST_US] = max(extent[_LAST_US], time_us)


def _merged(extents: list[Extent]) -> list[Extent]:
    """Returns at most _MAX_EXTENTS, in order of time. Each merge is that which lengthens a read the least."""
    extents = sorted(extents, key=attrgetter("last_us", "first_offset"))
    while len(extents) > _MAX_EXTENTS:
        costs = {}
        newer_offsets = 1
        for place in reversed(range(len(extents) - 1)):
            older = extents[place]
            newer = extents[place + 1]
            offsets = max(older.end_offset, newer.end_offset) - min(older.first_offset, newer.first_offset)
            costs[place] = offsets / newer_offsets
            newer_offsets += newer.end_offset - newer.first_offset
        place = min(costs, key=costs.__getitem__)
        extents[place : place + 2] = [_join(*extents[place : place + 2])]
    return extents


def _join(older: Extent, newer: Extent) -> Extent:
    return Extent(
        first_offset=min(older.first_offset, newer.first_offset),
        end_offset=max(older.end_offset, newer.end_offset),
        first_us=min(older.first_us, newer.first_us),
        last_us=newer.last_us,
        count=older.count + newer.count,
        covariates=[old if isnan(new) else new for old, new in zip(older.covariates, newer.covariates, strict=True)],
    )


# Reading


class BarsWanted(NamedTuple):
    """Which of a series' bars a reader needs: those from a time on, and so many before it."""

    bars: int
    from_us: int = FOREVER


class ReadPlan:
    """Chooses the offsets of one partition that hold the wanted bars, and puts their records into an archive."""

    def __init__(self, archive: BarArchive, others_from: int = FOREVER) -> None:
        """The records of series that are not included count from the offset `others_from` on."""
        self._archive = archive
        self._others_from = others_from
        self._first_offsets: dict[bytes, int] = {}
        self._offsets: list[tuple[int, int]] = []

    def include(
        self, key: bytes, index: SeriesIndex, wanted: BarsWanted, indexed: int, for_windows: bool = False
    ) -> int:
        """Adds a series' bars, and returns the time of the earliest that will be read.

        Its entry covers the offsets before `indexed`. Windows take no bar from before a reset.
        """
        first_offset = min((extent.first_offset for extent in index.bars + index.inputs), default=indexed)
        first_offset = max(first_offset, index.reset_offset if for_windows else 0)
        self._first_offsets[key] = first_offset
        skipped = [extent for extent in index.bars if extent.end_offset > first_offset]
        chosen: list[Extent] = []
        while skipped and _is_needed(skipped[-1], chosen, wanted):
            chosen.append(skipped.pop())
        if skipped:
            self._archive.cut(key.decode(), skipped[-1].last_us, _last_covariates(skipped))
        self._offsets += ((max(extent.first_offset, first_offset), extent.end_offset) for extent in chosen)
        return min((extent.first_us for extent in chosen), default=FOREVER)

    def include_inputs(self, key: bytes, index: SeriesIndex, from_us: int) -> None:
        """Adds the events and known values of a series or of `*`, from a time on, and the last before that."""
        self._first_offsets.setdefault(key, 0)
        earlier = [extent for extent in index.inputs if extent.last_us < from_us]
        chosen = earlier[-1:] + index.inputs[len(earlier) :]
        self._offsets += ((extent.first_offset, extent.end_offset) for extent in chosen)

    def ranges(self, start: int, indexed: int, end: int) -> list[range]:
        """Returns what to read, in order, of a partition that has these offsets. All from `indexed` on is read."""
        ranges: list[range] = []
        for first, stop in sorted([*self._offsets, (indexed, end)]):
            offsets = range(max(first, start), min(stop, end))
            if ranges and offsets and offsets.start <= ranges[-1].stop + _MAX_SKIPPED_OFFSETS:
                ranges[-1] = range(ranges[-1].start, max(ranges[-1].stop, offsets.stop))
            elif offsets:
                ranges.append(offsets)
        return ranges

    def items(self, messages: Messages) -> Iterator[tuple[bytes, bytes]]:
        """Yields the keys and values that count, of some messages of the ranges."""
        first_offsets = self._first_offsets
        others_from = self._others_from
        is_few = others_from == FOREVER and len(first_offsets) <= _MAX_KEYS_TO_SEARCH
        if is_few and not any(key in messages.data for key in first_offsets):
            return
        for offset, item in zip(messages.spans[:, OFFSET].tolist(), messages.items(), strict=True):
            if first_offsets.get(item[0], others_from) <= offset:
                yield item


def has_enough(archive: BarArchive, wanted: Mapping[bytes, BarsWanted]) -> bool:
    """Whether each series that was cut short has the wanted bars. An index also counts those that were replaced."""
    if not archive.cuts_us:
        return True
    for name, bars in archive.bars_by_series().items():
        if name in archive.cuts_us:
            count, from_us = wanted[name.encode()]
            if np.count_nonzero(bars.values[bars.start_us < from_us, COUNT]) < count:
                return False
    return True


def _is_needed(extent: Extent, later: list[Extent], wanted: BarsWanted) -> bool:
    return extent.last_us >= wanted.from_us or _count_between(later, extent.last_us, wanted.from_us) < wanted.bars


def _count_between(extents: Iterable[Extent], after_us: int, before_us: int) -> float:
    """Estimates how many bars lie between two times, as if each extent's were evenly spread."""
    count = 0.0
    for extent in extents:
        overlap_us = min(extent.last_us + 1, before_us) - max(extent.first_us, after_us + 1)
        count += extent.count * max(overlap_us, 0) / (extent.last_us + 1 - extent.first_us)
    return count


def _last_covariates(extents: list[Extent]) -> list[float]:
    columns = zip(*(extent.covariates for extent in reversed(extents)), strict=True)
    return [next((value for value in column if not isnan(value)), nan) for column in columns]
