"""Buffers a topic's partitions and merges them, so that reading one ahead of another makes no tick late.

Only whole messages leave, and only from the front of a partition. One offset therefore says what is done.
"""

from dataclasses import dataclass, field

import numpy as np

from .extract import NOTHING, RejectedMessage, RelayedTicks
from .ordering import Buffers, leaving_order

_RESERVE_TICKS = 100_000  # of all partitions together
_LEAST_RESERVE_TICKS = 2000  # of each
_MOST_REJECT_BYTES = 16 << 20
_RECORD_OVERHEAD_BYTES = 20
_REJECT_OVERHEAD_BYTES = 200
_CARRIER_SLOTS = 1 << 18


@dataclass
class PartitionBuffer:
    """What has been fetched from one partition, and not yet passed on."""

    fetched_to: int
    ticks: RelayedTicks = NOTHING
    rejects: list[RejectedMessage] = field(default_factory=list)
    reject_bytes: int = 0
    is_at_end: bool = False
    """As of the latest round of fetching."""

    @property
    def done_to(self) -> int:
        return min(self._first_tick_offset, self.rejects[0].offset) if self.rejects else self._first_tick_offset

    @property
    def has_more(self) -> bool:
        """A few ticks before endless rejects are not waited on, because the rejects would fill the memory."""
        return not self.is_at_end and self.reject_bytes <= _MOST_REJECT_BYTES

    def add(self, ticks: RelayedTicks, rejects: list[RejectedMessage], fetched_to: int, is_at_end: bool) -> None:
        if np.any((np.diff(ticks.offsets) == 0) & (np.diff(ticks.time_us) < 0)):  # an array may be newest first
            ticks = ticks[np.lexsort((ticks.time_us, ticks.offsets))]
        if len(ticks):
            self.ticks = RelayedTicks.join([self.ticks, ticks])
        self.rejects += rejects
        self.reject_bytes += sum(map(_size, rejects))
        self.fetched_to = fetched_to
        self.is_at_end = is_at_end

    def offset_within(self, most_bytes: int) -> int:
        """The offset before which the rejects fit in so many bytes. The first one always does."""
        size = 0
        for reject in self.rejects:
            if size > most_bytes:
                return reject.offset
            size += _size(reject)
        return self.fetched_to

    def take_rejects(self, before: int) -> list[RejectedMessage]:
        """Removes those before this offset that no buffered tick precedes."""
        before = min(before, self._first_tick_offset)
        due = [reject for reject in self.rejects if reject.offset < before]
        del self.rejects[: len(due)]
        self.reject_bytes -= sum(map(_size, due))
        return due

    @property
    def _first_tick_offset(self) -> int:
        return int(self.ticks.offsets[0]) if len(self.ticks) else self.fetched_to


@dataclass
class MergedBatch:
    """What one transaction writes."""

    ticks: RelayedTicks
    rejects: list[list[RejectedMessage]]
    """Of each partition."""
    size: int
    """Roughly, in bytes."""


class PartitionMerger:
    def __init__(self, offsets: list[int]) -> None:
        self.lanes = [PartitionBuffer(offset) for offset in offsets]
        self._carriers = np.zeros(_CARRIER_SLOTS, np.int64)
        self._kept_ticks = 0

    def wants_more(self, lane: PartitionBuffer) -> bool:
        return len(lane.ticks) < 2 * self._reserve and lane.reject_bytes <= _MOST_REJECT_BYTES

    def take(self, most_bytes: int) -> MergedBatch:
        """Removes about so much of the ticks that nothing still unread should precede, and the rejects among them."""
        stop_offsets = [lane.offset_within(most_bytes // len(self.lanes)) for lane in self.lanes]
        ticks = NOTHING
        tick_bytes = 0
        if self._is_due():
            samples = [lane.ticks[:100] for lane in self.lanes]
            sample_bytes = sum(sum(map(len, sample.keys)) + sum(map(len, sample.texts)) for sample in samples)
            tick_bytes = sample_bytes // sum(map(len, samples)) + _RECORD_OVERHEAD_BYTES
            ticks = self._take_ticks(stop_offsets, 1 + most_bytes // tick_bytes)
        rejects = [lane.take_rejects(offset) for lane, offset in zip(self.lanes, stop_offsets, strict=True)]
        return MergedBatch(
            ticks, rejects, len(ticks) * tick_bytes + sum(_size(each) for due in rejects for each in due)
        )

    @property
    def _reserve(self) -> int:
        """How far ahead a partition is read before its order among the others is guessed."""
        return max(_RESERVE_TICKS // len(self.lanes), _LEAST_RESERVE_TICKS)

    def _is_due(self) -> bool:
        """Ordering takes time for every buffered tick, so it waits until half are new or no more can be read."""
        buffered = sum(len(lane.ticks) for lane in self.lanes)
        can_read_on = any(lane.has_more and self.wants_more(lane) for lane in self.lanes)
        return buffered > 0 and (buffered >= 2 * self._kept_ticks or not can_read_on)

    def _take_ticks(self, stop_offsets: list[int], most: int) -> RelayedTicks:
        lanes = self.lanes
        ticks = RelayedTicks.join([lane.ticks for lane in lanes])
        starts = np.cumsum([0, *(len(lane.ticks) for lane in lanes)])
        stops = [np.searchsorted(lane.ticks.offsets, offset) for lane, offset in zip(lanes, stop_offsets, strict=True)]
        has_more = np.array([lane.has_more for lane in lanes])
        buffers = Buffers(
            ticks.series_ids, ticks.time_us, ticks.written_us, ticks.offsets, starts, starts[:-1] + stops, has_more
        )
        order, fronts = leaving_order(buffers, self._carriers, self._reserve, most)
        for lane, taken in zip(lanes, fronts - starts[:-1], strict=True):
            lane.ticks = lane.ticks[taken:]
        self._kept_ticks = len(ticks) - len(order)
        return ticks[order]


def compile_kernels() -> None:
    """On a first run that takes a while, which must not count as a stall."""
    merger = PartitionMerger([0])
    numbers = np.zeros(1, np.int64)
    texts = np.array([b""], object)
    merger.lanes[0].add(RelayedTicks(numbers, numbers, numbers, numbers, texts, texts), [], 1, is_at_end=True)
    merger.take(1)


def _size(reject: RejectedMessage) -> int:
    return len(reject.message) + _REJECT_OVERHEAD_BYTES
