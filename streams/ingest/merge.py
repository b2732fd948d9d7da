"""Buffers the source's partitions and merges them, so that reading one ahead of another makes no tick late.

Only whole messages leave, and only from the front of a partition. One offset a partition therefore says what is done.
"""

from dataclasses import dataclass, field

import numpy as np

from .ordering import BufferedTicks, merge_order
from .translate import NO_TICKS, RejectedMessage, RelayedTicks

_READ_AHEAD_TICKS = 100_000  # of all partitions together
_MIN_READ_AHEAD_TICKS = 2000  # of each
_MAX_REJECT_BYTES = 16 << 20
_RECORD_OVERHEAD_BYTES = 20
_REJECT_OVERHEAD_BYTES = 200
_SAMPLE_TICKS = 100
_CARRIER_SLOTS = 1 << 18


@dataclass
class PartitionBuffer:
    """The ticks and rejects that have been fetched from one partition, and not yet relayed."""

    fetch_offset: int
    """Where the next fetch starts."""
    ticks: RelayedTicks = NO_TICKS
    rejects: list[RejectedMessage] = field(default_factory=list)
    reject_bytes: int = 0
    is_at_end: bool = False
    """Whether the latest round of fetches reached the partition's end."""

    @property
    def commit_offset(self) -> int:
        """The offset before which everything has left the buffer."""
        return min(self._first_tick_offset, self.rejects[0].offset) if self.rejects else self._first_tick_offset

    @property
    def has_more(self) -> bool:
        """Whether there are unread ticks to wait for. Those behind so many rejects that memory would fill are not."""
        return not self.is_at_end and self.reject_bytes <= _MAX_REJECT_BYTES

    def add(self, ticks: RelayedTicks, rejects: list[RejectedMessage], fetch_offset: int, is_at_end: bool) -> None:
        """Appends the outcome of one fetch."""
        if np.any((np.diff(ticks.offsets) == 0) & (np.diff(ticks.time_us) < 0)):  # an array may be newest first
            ticks = ticks[np.lexsort((ticks.time_us, ticks.offsets))]
        if len(ticks):
            self.ticks = RelayedTicks.join([self.ticks, ticks])
        self.rejects += rejects
        self.reject_bytes += _size_bytes(rejects)
        self.fetch_offset = fetch_offset
        self.is_at_end = is_at_end

    def offset_within(self, max_bytes: int) -> int:
        """Returns the offset before which the rejects fit in so many bytes. The first one always does."""
        size = 0
        for reject in self.rejects:
            if size > max_bytes:
                return reject.offset
            size += len(reject.message) + _REJECT_OVERHEAD_BYTES
        return self.fetch_offset

    def take_rejects(self, before: int) -> list[RejectedMessage]:
        """Removes and returns the rejects before this offset that no buffered tick precedes."""
        before = min(before, self._first_tick_offset)
        taken = [reject for reject in self.rejects if reject.offset < before]
        del self.rejects[: len(taken)]
        self.reject_bytes -= _size_bytes(taken)
        return taken

    @property
    def _first_tick_offset(self) -> int:
        return int(self.ticks.offsets[0]) if len(self.ticks) else self.fetch_offset


@dataclass
class MergedBatch:
    """What one transaction writes."""

    ticks: RelayedTicks
    rejects: list[list[RejectedMessage]]
    """A list for each partition of the source."""
    size_bytes: int
    """An estimate."""


class PartitionMerger:
    """Holds a buffer for each partition of the source, and releases their ticks with each series in order of time."""

    def __init__(self, offsets: list[int]) -> None:
        self.buffers = [PartitionBuffer(offset) for offset in offsets]
        self._carriers = np.zeros(_CARRIER_SLOTS, np.int64)
        self._ticks_left_over = 0

    def has_room(self, buffer: PartitionBuffer) -> bool:
        """Whether this buffer's partition should be fetched."""
        return len(buffer.ticks) < 2 * self._read_ahead and buffer.reject_bytes <= _MAX_REJECT_BYTES

    def take(self, max_bytes: int) -> MergedBatch:
        """Removes about so many bytes of the ticks that nothing unread should precede, and the rejects among them."""
        stop_offsets = [buffer.offset_within(max_bytes // len(self.buffers)) for buffer in self.buffers]
        ticks = NO_TICKS
        tick_bytes = 0
        if self._should_merge():
            tick_bytes = self._estimate_tick_bytes()
            ticks = self._take_ticks(stop_offsets, max_ticks=1 + max_bytes // tick_bytes)
        rejects = [buffer.take_rejects(offset) for buffer, offset in zip(self.buffers, stop_offsets, strict=True)]
        return MergedBatch(ticks, rejects, len(ticks) * tick_bytes + sum(map(_size_bytes, rejects)))

    @property
    def _read_ahead(self) -> int:
        """How many ticks of a partition are buffered before its order among the others is guessed."""
        return max(_READ_AHEAD_TICKS // len(self.buffers), _MIN_READ_AHEAD_TICKS)

    def _should_merge(self) -> bool:
        """Merging takes time for every buffered tick, so it waits until half are new or no more can be read."""
        buffered = sum(len(buffer.ticks) for buffer in self.buffers)
        can_read_more = any(buffer.has_more and self.has_room(buffer) for buffer in self.buffers)
        return buffered > 0 and (buffered >= 2 * self._ticks_left_over or not can_read_more)

    def _estimate_tick_bytes(self) -> int:
        samples = [buffer.ticks[:_SAMPLE_TICKS] for buffer in self.buffers]
        sample_bytes = sum(sum(map(len, sample.keys)) + sum(map(len, sample.texts)) for sample in samples)
        return sample_bytes // sum(map(len, samples)) + _RECORD_OVERHEAD_BYTES

    def _take_ticks(self, stop_offsets: list[int], max_ticks: int) -> RelayedTicks:
        buffers = self.buffers
        ticks = RelayedTicks.join([buffer.ticks for buffer in buffers])
        starts = np.cumsum([0, *(len(buffer.ticks) for buffer in buffers)])
        may_leave = [
            np.searchsorted(buffer.ticks.offsets, offset) for buffer, offset in zip(buffers, stop_offsets, strict=True)
        ]
        buffered = BufferedTicks(
            series_ids=ticks.series_ids,
            time_us=ticks.time_us,
            written_us=ticks.written_us,
            offsets=ticks.offsets,
            starts=starts,
            stops=starts[:-1] + may_leave,
            has_more=np.array([buffer.has_more for buffer in buffers]),
        )
        order, fronts = merge_order(buffered, self._carriers, self._read_ahead, max_ticks)
        for buffer, taken in zip(buffers, fronts - starts[:-1], strict=True):
            buffer.ticks = buffer.ticks[taken:]
        self._ticks_left_over = len(ticks) - len(order)
        return ticks[order]


def _size_bytes(rejects: list[RejectedMessage]) -> int:
    return sum(len(reject.message) + _REJECT_OVERHEAD_BYTES for reject in rejects)
