"""Follows several of an app's topics from their ends, and meanwhile reads what they already hold, newest first."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import TopicPartition

from ..schemas.errors import TercetError
from ..schemas.settings import Kafka
from .kafka.admin import Cluster, TopicInfo, connect
from .kafka.batches import OFFSET, Messages
from .kafka.client import event_loop
from .kafka.fetch import Fetcher
from .kafka.produce import home_partition

_POLL_MS = 300
_DESCRIBE_INTERVAL_S = 3
_SILENCE_LIMIT_S = 3
# Blocks start small, so that every partition's latest records come soon. Large ones are cheaper to group by series.
_FIRST_BLOCK_OFFSETS = 2048
_BLOCK_GROWTH = 4
_BLOCK_BYTES = 24 << 20
_MAX_BLOCK_OFFSETS = 1 << 17


class Block(NamedTuple):
    """Consecutive committed messages of one partition."""

    kind: str
    partition: int
    first_offset: int
    fetches: list[Messages]
    is_new: bool
    """Whether they were written after the reading began."""


@dataclass
class _Cursor:
    """What has been read of one partition: from `oldest` up to `next`."""

    kind: str
    start: int
    """The partition's first offset."""
    oldest: int
    next: int
    began_at: int | None = None
    """Where the reading began, in both directions. None until a fetch has told the last stable offset."""
    block_offsets: int = _FIRST_BLOCK_OFFSETS
    last_turn: float = 0.0


class NewestFirstReader:
    """Gives `deliver` each committed message once. It joins no group, and creates no topic.

    A topic that is missing, or that may not be seen, reads as empty. `on_reset` is given the kind of a topic that has
    been deleted or created again.
    """

    def __init__(
        self, kafka: Kafka, kinds: Sequence[str], deliver: Callable[[Block], None], on_reset: Callable[[str], None]
    ) -> None:
        self._kafka = kafka
        self._deliver = deliver
        self._on_reset = on_reset
        self._topics: dict[str, TopicInfo | None] = dict.fromkeys(kinds)
        self._cursors: dict[TopicPartition, _Cursor] = {}
        self._has_described = False
        self.preferred_series = ""
        """The older records of this series' partitions are read before the others."""
        self.wants_older = True
        self.problem: str | None = None
        """Why some partition cannot be read just now, or "" if all can. None until the broker has answered."""

    @property
    def share_read(self) -> float:
        """How much has been read of what the topics held at first, from 0 to 1. Any thread may ask."""
        cursors = list(self._cursors.values())
        unread = sum(max(cursor.oldest - cursor.start, 0) for cursor in cursors)
        if not (unread and self.wants_older):
            return float(self._has_described)
        return 1 - unread / sum(max((cursor.began_at or cursor.next) - cursor.start, 0) for cursor in cursors)

    def run(self, until: Callable[[], bool]) -> None:
        """Blocks until `until` returns true. Raises TercetError if the broker goes away. A later call goes on."""
        self.problem = None
        with connect(self._kafka) as cluster, event_loop(self._kafka) as loop:
            loop.run(self._run(cluster, until))

    async def _run(self, cluster: Cluster, until: Callable[[], bool]) -> None:
        fetcher = Fetcher(self._kafka)
        try:
            await fetcher.start()
            describe_at = 0.0
            answered_at = time.monotonic()
            while not until():
                # While fetches fail, describing would block for long, and hide that the broker is away.
                if time.monotonic() >= describe_at and not fetcher.problem:
                    self._find_topics(cluster)
                    describe_at = time.monotonic() + _DESCRIBE_INTERVAL_S
                older = self._next_older()
                if await self._read_new(fetcher, cluster, wait_ms=0 if older else _POLL_MS):
                    answered_at = time.monotonic()
                    self.problem = fetcher.problem
                    fetcher.problem = ""
                elif time.monotonic() - answered_at > _SILENCE_LIMIT_S:
                    raise TercetError(f"cannot read from Kafka at {self._kafka.broker}: {fetcher.problem}")
                if older:
                    await self._read_older(fetcher, cluster, older)
        finally:
            await fetcher.stop()

    def _find_topics(self, cluster: Cluster) -> None:
        """Starts on each topic that is new, or has been created again."""
        for kind, known in self._topics.items():
            topic = f"{self._kafka.app}.{kind}"
            info = cluster.describe_topic(topic)
            if info == known:
                continue
            starts = cluster.start_offsets(topic, info.partitions) if info else []
            ends = cluster.end_offsets(topic, info.partitions) if info else []
            cursors = {partition: cursor for partition, cursor in self._cursors.items() if cursor.kind != kind}
            for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
                cursors[TopicPartition(topic, number)] = _Cursor(kind, start, oldest=end, next=end)
            if known:
                self._on_reset(kind)
            self._cursors = cursors
            self._topics[kind] = info
        self._has_described = True

    async def _read_new(self, fetcher: Fetcher, cluster: Cluster, wait_ms: int) -> bool:
        """Fetches once from the end of every partition. Returns whether the broker answered."""
        if not self._cursors:
            time.sleep(wait_ms / 1000)
            return True
        results = await fetcher.fetch({partition: cursor.next for partition, cursor in self._cursors.items()}, wait_ms)
        for partition, result in results.items():
            cursor = self._cursors[partition]
            if result.out_of_range:
                cursor.start, end = cluster.offset_range(*partition)
                cursor.next = min(max(cursor.next, cursor.start), end)
            elif cursor.began_at is None:  # reading backward would stall at an open transaction
                cursor.began_at = min(cursor.next, result.last_stable_offset)
                cursor.oldest = cursor.began_at
                cursor.next = cursor.began_at
            else:
                if len(result.messages.spans) and not result.messages.oversized:
                    self._deliver(Block(cursor.kind, partition.partition, result.start, [result.messages], is_new=True))
                cursor.next = result.end
        return bool(results)

    def _next_older(self) -> TopicPartition | None:
        """The partition whose older records are next: each in turn, but the preferred series' own first."""

        def rank(partition: TopicPartition) -> tuple[bool, float]:
            cursor = self._cursors[partition]
            info = self._topics[cursor.kind]
            is_home = bool(key and info and home_partition(key, info.partitions) == partition.partition)
            return bool(cursor.last_turn) and not is_home, cursor.last_turn

        key = self.preferred_series.encode()
        unread = [partition for partition, cursor in self._cursors.items() if cursor.oldest > cursor.start]
        return min(unread, key=rank, default=None) if self.wants_older else None

    async def _read_older(self, fetcher: Fetcher, cluster: Cluster, partition: TopicPartition) -> None:
        """Reads the block before the oldest that has been read. If a fetch fails, the block waits for its next turn."""
        cursor = self._cursors[partition]
        if cursor.began_at is None:
            cursor.last_turn = time.monotonic()
            return
        first = max(cursor.start, cursor.oldest - cursor.block_offsets)
        offset = first
        fetches = []
        size_bytes = 0
        cursor.last_turn = time.monotonic()
        while offset < cursor.oldest:
            result = (await fetcher.fetch({partition: offset})).get(partition)
            if result and result.out_of_range:
                cursor.start, _ = cluster.offset_range(*partition)
            if not result or result.end == offset:
                return
            messages = result.messages
            if not messages.oversized:
                count = int(messages.spans[:, OFFSET].searchsorted(cursor.oldest))
                fetches.append(messages._replace(spans=messages.spans[:count]))
                size_bytes += len(messages.data) * count // max(len(messages.spans), 1)
            if size_bytes > 2 * _BLOCK_BYTES and cursor.block_offsets > 1:  # these records are larger than the last
                cursor.block_offsets = max((offset - first) // 2, 1)
                return
            offset = result.end
        self._deliver(Block(cursor.kind, partition.partition, first, fetches, is_new=False))
        fitting = (cursor.oldest - first) * _BLOCK_BYTES // max(size_bytes, 1)
        cursor.block_offsets = max(min(_BLOCK_GROWTH * cursor.block_offsets, fitting, _MAX_BLOCK_OFFSETS), 1)
        cursor.oldest = first
