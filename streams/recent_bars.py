"""Reads the recent part of the bars topic for a command, through the index that the workers keep. Every call blocks."""

from collections import defaultdict
from collections.abc import Collection
from itertools import zip_longest
from typing import NamedTuple

from ..models.bars import FOREVER, NEVER
from ..models.events import EVERY_SERIES
from ..models.history import MIN_SERIES_BARS
from ..schemas.settings import Kafka, Layout
from .bars_index import BarsWanted, ReadPlan, SeriesIndex, decode_index, extent_offsets
from .bars_topic import BarArchive, BarLimit, BarsTopicReader, event_copy_filter
from .kafka.admin import TopicInfo, connect
from .kafka.consume import ProgressCallback, TopicReader, read_ranges
from .worker.state_format import INDEX_PREFIX, PROGRESS_KEY, PartitionProgress

_FEW_RECORDS = 1 << 16  # reading them all takes less time than finding the index


class Recent(NamedTuple):
    """Which of each series' bars are wanted: the latest within a limit or, with none, all from a time on."""

    limit: BarLimit | None
    since_us: int = NEVER
    until_us: int = FOREVER


class _PartitionIndex(NamedTuple):
    indexed: int
    entries: dict[bytes, SeriesIndex]


class RecentBarsReader(BarsTopicReader):
    """Like its base, but the archive may lack the bars that are not wanted. Its cost does not grow with those."""

    def __init__(self, kafka: Kafka, layout: Layout, recent: Recent, only: Collection[str] | None = None) -> None:
        super().__init__(kafka, layout, only)
        self._recent = recent
        self._origin: tuple[TopicInfo, list[int]] | None = None
        self._ends: list[int] = []

    def read(self, advance: ProgressCallback | None = None) -> BarArchive:
        with connect(self.kafka) as cluster:
            topic = cluster.topics.bars
            info = cluster.describe_topic(topic)
            if not info:
                return BarArchive(self.layout)
            starts = cluster.start_offsets(topic, info.partitions)
            is_first = (info, starts) != self._origin
            is_long = is_first and sum(cluster.end_offsets(topic, info.partitions)) - sum(starts) > _FEW_RECORDS
            state = cluster.describe_topic(cluster.topics.state)
            indexes = _read_indexes(self.kafka, info, state.partitions) if is_long and state else {}
            ends = cluster.end_offsets(topic, info.partitions)  # after the index, so that they cover it

        # 1. Choose the offsets. Later calls read only what is new.
        self._origin = None  # after a failure, start again
        if is_first:
            self._archive = BarArchive(self.layout, self._recent.limit, self._recent.until_us)
            self._ends = starts
        indexed = [indexes[number].indexed if indexes else self._ends[number] for number in range(info.partitions)]
        plans = [ReadPlan(self._archive, others_from=offset) for offset in indexed]
        self._include(indexes, plans)
        ranges = [plan.ranges(*offsets) for plan, *offsets in zip(plans, starts, indexed, ends, strict=True)]

        # 2. Read them, a range of each partition at a time.
        without_copies = event_copy_filter(self.kafka)
        total = sum(len(offsets) for own in ranges for offsets in own)
        read_before = self.records_read
        for together in zip_longest(*ranges, fillvalue=range(0)):
            for number, messages in read_ranges(self.kafka, topic, dict(enumerate(together))):
                items = plans[number].items(without_copies(number, messages))
                self._archive.add_items(item for item in items if self._keys is None or item[0] in self._keys)
                self.records_read += len(messages.spans)
                if advance:
                    advance(self.records_read - read_before, total)
        self._origin = (info, starts)
        self._ends = ends
        return self._archive

    def _include(self, indexes: dict[int, _PartitionIndex], plans: list[ReadPlan]) -> None:
        limit, since_us, until_us = self._recent
        shared = EVERY_SERIES.encode()
        series = []
        for number, (indexed, entries) in indexes.items():
            for key, entry in entries.items():
                entry.bars = [extent for extent in entry.bars if extent.first_us < until_us]
                is_asked_for = key in self._keys if self._keys is not None else not _has_gone_early(entry, indexed)
                if is_asked_for and key != shared:
                    series.append((number, key, entry))
        wanted = BarsWanted(1, since_us)
        if limit:
            count = limit.per_series([sum(extent.count for extent in entry.bars) for _, _, entry in series])
            wanted = BarsWanted(count * 9 // 8, until_us)  # the index also counts bars that were replaced

        earliest_us = since_us if not limit else FOREVER
        for number, key, entry in series:
            from_us = plans[number].include(key, entry, wanted, indexes[number].indexed)
            plans[number].include_inputs(key, entry, min(from_us, wanted.from_us))
            earliest_us = min(earliest_us, from_us)
        for number, (_, entries) in indexes.items():
            if shared in entries:
                plans[number].include_inputs(shared, entries[shared], earliest_us if series else NEVER)


def _has_gone_early(entry: SeriesIndex, indexed: int) -> bool:
    """Whether a series stopped before it had enough bars to be mined. Such names may lie all over the topic."""
    is_short = bool(entry.bars) and sum(extent.count for extent in entry.bars) < MIN_SERIES_BARS
    return is_short and max(extent.end_offset for extent in entry.bars) < indexed - extent_offsets(0)


def _read_indexes(kafka: Kafka, bars: TopicInfo, tick_partitions: int) -> dict[int, _PartitionIndex]:
    """Returns the index of each partition of the bars topic, which several partitions of the ticks may share."""
    stored = defaultdict[int, dict[bytes, bytes]](dict)
    for number, messages in TopicReader(kafka, "state").read():
        stored[number].update(item for item in messages.items() if item[0].startswith((INDEX_PREFIX, PROGRESS_KEY)))
    indexed = defaultdict(list)
    entries = defaultdict[int, dict[bytes, SeriesIndex]](dict)
    for number in range(tick_partitions):
        saved = stored[number].pop(PROGRESS_KEY, None)
        progress = PartitionProgress.read(saved) if saved else PartitionProgress(offset=0)
        is_valid = progress.bars_topic_id == bars.id
        indexed[number % bars.partitions].append(progress.indexed if is_valid else 0)
        for key, value in stored[number].items() if is_valid else ():
            if value:
                entries[number % bars.partitions][key.removeprefix(INDEX_PREFIX)] = decode_index(value)
    return {
        number: _PartitionIndex(min(indexed[number], default=0), entries[number]) for number in range(bars.partitions)
    }
