"""Reads one of an app's topics with blocking calls, for the commands."""

import asyncio
import logging
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager

from aiokafka import TopicPartition

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.time import MILLISECOND_US
from ...schemas.topics import Acl
from .admin import Cluster, connect, require_acls
from .batches import OFFSET, Messages
from .client import BROKER_TIMEOUT_S, event_loop
from .fetch import Fetcher, FetchResult

log = logging.getLogger(__name__)

ProgressCallback = Callable[[int, int], None]
"""Is called with the number of offsets read so far, and the number to read."""

_POLL_MS = 100
_WARN_AFTER_S = 5


class TopicReader:
    """Reads the committed records of the topic `<app>.<kind>`, each partition in order, and in no consumer group.

    Each call goes on from where the last one stopped. It creates no topic: one that is missing reads as empty.
    `on_reset` is called before reading from the start: at first, and whenever the topic has been created again or has
    lost its oldest records.
    """

    def __init__(self, kafka: Kafka, kind: str, on_reset: Callable[[], object] = lambda: None) -> None:
        self.kafka = kafka
        self.topic = f"{kafka.app}.{kind}"
        self._kind = kind
        self._on_reset = on_reset
        self._origin: tuple[str, list[int]] | None = None
        """The topic's id and its partitions' start offsets, as of the last call."""
        self._offsets: dict[int, int] = {}

    def read(
        self,
        until: Callable[[], bool] = lambda: True,
        from_start: bool = True,
        only_partition: int | None = None,
        advance: ProgressCallback | None = None,
        skip_to: Sequence[int] = (),
    ) -> Generator[tuple[int, Messages], None, None]:
        """Yields partition numbers with their messages, which count as read once the next are asked for.

        `until` is called between fetches. Once it returns true, what the topic then holds is read to its end.
        `skip_to` has an offset for each partition to begin at.
        """
        with connect(self.kafka, [self._kind]) as cluster:
            self._reset_if_changed(cluster)
            offsets = self._offsets
            partitions = len(offsets)
            if not partitions:
                return
            require_acls(cluster, [Acl("Read", "topic", self.topic)])
            if not from_start:
                offsets.update(enumerate(cluster.end_offsets(self.topic, partitions)))
            offsets.update(enumerate(skip_to))
            numbers = [number for number in range(partitions) if only_partition in (None, number)]
            read_before = sum(offsets.values())
            ends = None
            with _blocking_fetcher(self.kafka, self.topic) as fetcher:
                while True:
                    if ends is None and until():
                        ends = cluster.end_offsets(self.topic, partitions)
                    unread = {
                        number: offsets[number] for number in numbers if not ends or offsets[number] < ends[number]
                    }
                    if not unread:
                        return
                    for number, result in fetcher.fetch(unread, may_time_out=ends is not None).items():
                        if result.out_of_range:
                            offsets[number] = cluster.start_offsets(self.topic, partitions)[number]
                            if ends:  # it may be a new, shorter topic
                                ends = cluster.end_offsets(self.topic, partitions)
                            log.warning(f"{self.topic}/{number} has lost records: going on from its first.")
                            continue
                        if result.messages.oversized:
                            log.warning(f"Skipping a batch of {self.topic}/{number} that is too large to inflate.")
                        elif len(result.messages.spans):
                            yield number, result.messages
                        offsets[number] = result.end
                    if advance and ends and sum(ends) > read_before:
                        advance(min(sum(offsets.values()), sum(ends)) - read_before, sum(ends) - read_before)

    def items(self, advance: ProgressCallback | None = None) -> Iterator[tuple[bytes, bytes]]:
        """Yields the keys and values up to the topic's present end."""
        for _, messages in self.read(advance=advance):
            yield from messages.items()

    def _reset_if_changed(self, cluster: Cluster) -> None:
        info = cluster.describe([self.topic]).get(self.topic)
        topic_id = info.id if info else ""
        starts = cluster.start_offsets(self.topic, info.partitions) if info else []
        if (topic_id, starts) != self._origin:
            self._on_reset()
            self._origin = (topic_id, starts)
            self._offsets = dict(enumerate(starts))


def read_ranges(
    kafka: Kafka, topic: str, ranges: Mapping[int, range], advance: ProgressCallback | None = None
) -> Generator[tuple[int, Messages], None, None]:
    """Yields partition numbers with their committed messages, in exactly these ranges of offsets.

    Raises TercetError if one of the messages has been deleted, or cannot be decompressed.
    """
    unread = {number: offsets.start for number, offsets in ranges.items() if offsets}
    if not unread:
        return
    with _blocking_fetcher(kafka, topic) as fetcher:
        while unread:
            for number, result in fetcher.fetch(unread, may_time_out=True).items():
                messages = result.messages
                if result.out_of_range or messages.oversized:
                    cause = "has been deleted" if result.out_of_range else "is too large to inflate"
                    raise TercetError(f"cannot read {topic}/{number}: the batch at offset {result.start} {cause}")
                end = ranges[number].stop
                count = int(messages.spans[:, OFFSET].searchsorted(end))
                if count and messages.timestamps_ms is not None:
                    yield number, Messages(messages.data, messages.spans[:count], 0, messages.timestamps_ms[:count])
                unread[number] = result.end
                if result.end >= end:
                    del unread[number]
            if advance:
                total = sum(map(len, ranges.values()))
                advance(total - sum(ranges[number].stop - offset for number, offset in unread.items()), total)


def first_written_us(kafka: Kafka, topic: str, offsets: Mapping[int, int]) -> dict[int, int]:
    """Returns the timestamp of the message at each partition's offset, or of the next, if one can be read just now."""
    written_us = {}
    if offsets:
        with _blocking_fetcher(kafka, topic) as fetcher:
            for number, offset in offsets.items():  # one response has room for only a few partitions' backlogs
                result = fetcher.fetch({number: offset}, may_time_out=True).get(number)
                if result and result.messages.timestamps_ms is not None and len(result.messages.spans):
                    written_us[number] = int(result.messages.timestamps_ms[0]) * MILLISECOND_US
    return written_us


class _BlockingFetcher:
    """Runs a `Fetcher` on a private event loop, and reports when it makes no progress."""

    def __init__(self, loop: asyncio.Runner, fetcher: Fetcher, topic: str) -> None:
        self._loop = loop
        self._fetcher = fetcher
        self._topic = topic
        self._wait_ms = 0
        # Only time inside `fetch` counts, so that a slow caller does not look like a slow broker.
        self._stalled_s = 0.0
        self._failing_s = 0.0

    def fetch(self, offsets: dict[int, int], may_time_out: bool) -> dict[int, FetchResult]:
        """Fetches by partition number. A read that has an end may time out. One that follows the topic waits."""
        has_warned = self._stalled_s > _WARN_AFTER_S
        began = time.monotonic()
        partitions = {TopicPartition(self._topic, number): offset for number, offset in offsets.items()}
        results = self._loop.run(self._fetcher.fetch(partitions, self._wait_ms))
        elapsed_s = time.monotonic() - began

        problem = self._fetcher.problem
        is_idle = not any(result.end > result.start for result in results.values())
        self._wait_ms = _POLL_MS if is_idle else 0
        self._stalled_s = self._stalled_s + elapsed_s if is_idle and (may_time_out or problem) else 0.0
        self._failing_s = self._failing_s + elapsed_s if is_idle and problem else 0.0
        if may_time_out and self._failing_s > BROKER_TIMEOUT_S:
            raise TercetError(f"cannot read {self._topic}: {problem}")
        if self._stalled_s > _WARN_AFTER_S and not has_warned:
            log.warning(f"Waiting to read {self._topic}: {problem or 'a writer has left a transaction open'}.")
        return {partition.partition: result for partition, result in results.items()}


@contextmanager
def _blocking_fetcher(kafka: Kafka, topic: str) -> Iterator[_BlockingFetcher]:
    async def make_fetcher() -> Fetcher:
        return Fetcher(kafka)

    with event_loop(kafka) as loop:
        fetcher = loop.run(make_fetcher())  # aiokafka binds a client to the loop that is running
        try:
            loop.run(fetcher.start())
            yield _BlockingFetcher(loop, fetcher, topic)
        finally:
            loop.run(fetcher.stop())
