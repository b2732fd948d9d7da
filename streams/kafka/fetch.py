"""Fetches committed messages from given offsets, and limits how much of them one transaction takes on.

aiokafka's consumer is not used, because it would unpack each record in Python: see `batches`. The requests are
aiokafka's, sent through its low-level client.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from aiokafka import TopicPartition
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import CorruptRecordException, KafkaError, OffsetOutOfRangeError, for_code
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from .batches import END, OFFSET, START, Messages, unpack_batches
from .client import client_settings, obey_throttling, throttling

_MAX_PARTITION_BYTES = 2 << 20
_MAX_RESPONSE_BYTES = 16 << 20
_MIN_RESPONSE_BYTES = 256 << 10  # the broker answers early once it has this much
_RETRY_INTERVAL_S = 0.1
_TIERED_STORAGE_WAIT_MS = 8000
_RECENT_S = 10  # records so young are still on the broker's own disk
_FOLLOWER_LEASE_S = 30  # after this the leader is asked again, in case the follower has fallen behind

# Values that Kafka's protocol defines.
_READ_COMMITTED = 1
_CONSUMER_REPLICA_ID = -1
_LATEST_TIMESTAMP = -1
_LAST_LEADER_ONLY_FETCH_VERSION = 10

_INITIAL_BUDGET_BYTES = 64 << 10
_MIN_BUDGET_BYTES = 1 << 10
# The share of its time limit that a commit should take. A throttled one gets less: it would not survive a
# sudden rise in the output for each byte of input, as when windows have filled and decisions begin.
_COMMIT_SHARE = 1 / 4
_THROTTLED_COMMIT_SHARE = 1 / 12


class FetchResult(NamedTuple):
    """The committed messages of one partition, from offset `start` up to `end`."""

    start: int
    end: int
    messages: Messages
    last_stable_offset: int
    """Where the partition ended at the time, short of any open transaction."""
    out_of_range: bool = False
    """Whether the partition does not hold `start`."""

    def until(self, offset: int) -> "FetchResult":
        """Returns the part before an offset, which must lie after `start`."""
        if offset >= self.end:
            return self
        spans = self.messages.spans
        count = int(np.searchsorted(spans[:, OFFSET], offset))
        oversized = self.messages.oversized if count else 0
        return self._replace(end=offset, messages=self.messages._replace(spans=spans[:count], oversized=oversized))


FetchResults = dict[TopicPartition, FetchResult]


class _KnownEnd(NamedTuple):
    """A partition's last stable offset, and when it was seen, by `time.monotonic`."""

    offset: int
    seen_at: float


class _Follower(NamedTuple):
    """The broker that a partition's leader has sent us to, and until when, by `time.monotonic`."""

    node: int
    until: float


class _LeaderFetchRequest(FetchRequest):
    """A fetch that only a partition's leader answers.

    From version 11 a follower answers too, so a reader would never learn that the leader has moved, and would see
    each record only once the follower knew it to be committed.
    """

    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        oldest, newest = versions[self.API_KEY]
        return super().prepare({self.API_KEY: (oldest, min(newest, _LAST_LEADER_ONLY_FETCH_VERSION))})


class Fetcher:
    """Fetches committed messages. It keeps no position and no buffer, so there is no seek to race with a fetch.

    A broker answers one connection's requests in order, so callers that must not wait for each other need one each.
    `trim` may shorten the results of each fetch, as `TransactionBudget.trim` does.

    With the client setting `client.rack`, `fetch` reads from the replica that the leader names for that rack (KIP-392).
    """

    def __init__(self, kafka: Kafka, trim: Callable[[FetchResults], FetchResults] = dict) -> None:
        self._client = AIOKafkaClient(**client_settings(kafka, request_timeout_ms=10_000))
        obey_throttling(self._client)
        self._trim = trim
        self._ends: dict[TopicPartition, _KnownEnd] = {}
        self._rack = kafka.client_setting("client.rack")
        self._followers: dict[TopicPartition, _Follower] = {}
        self.problem = ""
        """Why the last fetch left a partition out, if it did."""

    async def start(self) -> None:
        await self._client.bootstrap()

    async def stop(self) -> None:
        await self._client.close()

    async def fetch(self, offsets: Mapping[TopicPartition, int], wait_ms: int = 0) -> FetchResults:
        """Fetches each partition from its offset, waiting up to `wait_ms` if there is nothing new.

        A partition that cannot be read just now is left out, and `problem` says why. Ask for it again.
        """
        return await self._fetch(offsets, wait_ms, self._rack)

    async def _fetch(self, offsets: Mapping[TopicPartition, int], wait_ms: int, rack: str | None) -> FetchResults:
        by_node = defaultdict[int | None, dict[TopicPartition, int]](dict)
        # Shuffled, because only a request's first partition may return a batch that is over the size limit.
        for partition in random.sample(list(offsets), len(offsets)):
            await self._client.add_topic(partition.topic)
            by_node[self._choose_node(partition, offsets[partition], rack)][partition] = offsets[partition]

        self.problem = ""
        results = {}
        fetches = [self._fetch_from(node, its_offsets, wait_ms, rack) for node, its_offsets in by_node.items()]
        for node_results in await asyncio.gather(*fetches):
            results.update(node_results)
        if len(results) < len(offsets):
            for partition in offsets.keys() - results.keys():
                self._followers.pop(partition, None)
            self._client.force_metadata_update()
            await asyncio.sleep(_RETRY_INTERVAL_S)
        return self._trim(results)

    def _choose_node(self, partition: TopicPartition, offset: int, rack: str | None) -> int | None:
        """Returns the follower to read from, or else the leader, which alone says where a partition ends."""
        follower = self._followers.get(partition)
        if rack and follower and time.monotonic() < follower.until and self._knows_end(partition, offset):
            return follower.node
        self._followers.pop(partition, None)
        return self._client.cluster.leader_for_partition(partition)

    async def read(self, partition: TopicPartition, start: int, end: int | None = None) -> AsyncIterator[FetchResult]:
        """Yields one partition's messages up to `end`, or else up to its last stable offset.

        It asks only the leader, as a follower may not have the latest, and waits for as long as that is away. Raises
        TercetError if records are lost or cannot be decompressed.
        """
        while end is None or start < end:
            result = (await self._fetch({partition: start}, 0, rack=None)).get(partition)
            if result is None:
                continue
            if result.out_of_range:
                raise TercetError(f"{partition.topic} has lost records: offset {start} is no longer in it")
            if result.messages.oversized:
                raise TercetError(
                    f"{partition.topic} holds a batch, after offset {start}, that is too large to inflate"
                )
            if result.end > start:
                yield result
            elif end is not None:  # a transaction is still open
                await asyncio.sleep(_RETRY_INTERVAL_S)
            start = result.end
            if end is None and start >= result.last_stable_offset:
                return

    async def _fetch_from(
        self, node: int | None, offsets: dict[TopicPartition, int], wait_ms: int, rack: str | None
    ) -> FetchResults:
        """If records are known to exist, allows a long wait that ends with the first: they may be in tiered storage.

        Kafka 3.6 and 3.7 abandon a remote read when the fetch's wait is over. That can also break the broker's cached
        index of the segment for every later fetch, so trying a short wait first will not do.
        """
        if node is None or self._client.cluster.broker_metadata(node) is None:
            topics = sorted({partition.topic for partition in offsets})
            self.problem = f"a partition of {', '.join(topics)} has no leader"
            return {}
        try:
            unknown = [partition for partition, offset in offsets.items() if not self._knows_end(partition, offset)]
            if unknown:
                await self._request_ends(node, unknown)
            offsets = {partition: offset for partition, offset in offsets.items() if self._knows_end(partition, offset)}
            if not offsets:
                return {}
            behind = [partition for partition, offset in offsets.items() if offset < self._ends[partition].offset]
            if not behind:
                return await self._request_records(node, offsets, wait_ms, _MIN_RESPONSE_BYTES, rack)
            results = await self._request_records(node, offsets, _TIERED_STORAGE_WAIT_MS, min_bytes=1, rack=rack)
        except CorruptRecordException:
            raise
        except KafkaError as error:
            self.problem = f"broker {node} does not answer ({type(error).__name__})"
            return {}
        is_redirected = any(self._followers[partition].node != node for partition in self._followers.keys() & behind)
        if not is_redirected and all(partition in results and _is_stalled(results[partition]) for partition in behind):
            self.problem = f"broker {node} is too slow to serve old records of {behind[0].topic}"
            return {partition: result for partition, result in results.items() if partition not in behind}
        return results

    def _knows_end(self, partition: TopicPartition, offset: int) -> bool:
        """Whether we know that there are records from this offset on, or that any there are must be recent."""
        end = self._ends.get(partition)
        return end is not None and (offset < end.offset or time.monotonic() - end.seen_at < _RECENT_S)

    async def _request_ends(self, leader: int, partitions: list[TopicPartition]) -> None:
        by_topic = defaultdict(list)
        for partition in partitions:
            by_topic[partition.topic].append((partition.partition, _LATEST_TIMESTAMP))
        request = OffsetRequest(_CONSUMER_REPLICA_ID, _READ_COMMITTED, list(by_topic.items()))
        response = await self._client.send(leader, request)
        for topic, entries in response.topics:
            for number, error_code, _timestamp, offset, *_ in entries:
                if error_code:
                    self.problem = f"{topic}: {for_code(error_code).__name__}"
                else:
                    self._ends[TopicPartition(topic, number)] = _KnownEnd(offset, time.monotonic())

    async def _request_records(
        self, node: int, offsets: dict[TopicPartition, int], wait_ms: int, min_bytes: int, rack: str | None
    ) -> FetchResults:
        by_topic = defaultdict(list)
        for partition, offset in offsets.items():
            by_topic[partition.topic].append((partition.partition, offset, _MAX_PARTITION_BYTES))
        arguments = (wait_ms, min_bytes, _MAX_RESPONSE_BYTES, _READ_COMMITTED, list(by_topic.items()))
        request = FetchRequest(*arguments, rack_id=rack) if rack else _LeaderFetchRequest(*arguments)
        response = await self._client.send(node, request)
        if response.throttle_time_ms and not response.topics:
            self.problem = f"broker {node} is throttling this client"

        results = {}
        for topic, entries in response.topics:
            for number, error_code, _high_watermark, last_stable_offset, _start, aborted, *replica, records in entries:
                partition = TopicPartition(topic, number)
                is_from_follower = partition in self._followers
                error = for_code(error_code)
                out_of_range = error is OffsetOutOfRangeError and not is_from_follower  # which may only be behind
                if error_code and not out_of_range:
                    self.problem = f"{topic}: {error.__name__}"
                    continue
                if is_from_follower:
                    last_stable_offset = max(last_stable_offset, self._ends[partition].offset)
                elif replica and replica[0] >= 0:
                    self._followers[partition] = _Follower(replica[0], time.monotonic() + _FOLLOWER_LEASE_S)
                start = offsets[partition]
                messages, end = unpack_batches(records or b"", start, aborted or ())
                results[partition] = FetchResult(start, end, messages, last_stable_offset, out_of_range)
                if not out_of_range:
                    self._ends[partition] = _KnownEnd(last_stable_offset, time.monotonic())
        return results


def _is_stalled(result: FetchResult) -> bool:
    """Whether the broker returned nothing although there are records to return."""
    return result.start == result.end < result.last_stable_offset and not result.out_of_range


class TransactionBudget:
    """Limits the bytes of input that one transaction covers, so that its output gets through a quota in time.

    The limit doubles while commits are quick, and shrinks when they are not. It starts small, because a quota shows
    only once it is exceeded. A process whose first transaction was too large for the quota would time out after every
    restart, and never commit.
    """

    def __init__(self, time_limit_s: float) -> None:
        self._time_limit_s = time_limit_s
        self.allowed_bytes = _INITIAL_BUDGET_BYTES
        self._used_bytes = 0
        self.is_spent = False
        """Whether input has been left for the next transaction."""

    def trim(self, results: FetchResults) -> FetchResults:
        """Cuts the results to what is left of the budget. Each keeps at least one message, so none is starved."""
        trimmed = dict(results)
        smallest_first = sorted(results, key=lambda partition: _size_bytes(results[partition]))
        for done, partition in enumerate(smallest_first):
            share_bytes = (self.allowed_bytes - self._used_bytes) // (len(results) - done)
            if _size_bytes(results[partition]) > max(share_bytes, 0):
                trimmed[partition] = _truncate(results[partition], share_bytes)
                self.is_spent = True
            self._used_bytes += _size_bytes(trimmed[partition])
        return trimmed

    def spend(self, size_bytes: int) -> None:
        """Counts input against the budget, for a caller that keeps within `allowed_bytes` without `trim`."""
        self._used_bytes += size_bytes
        self.is_spent |= 2 * self._used_bytes >= self.allowed_bytes

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Times the commit of all that has been read, and sets the next transaction's budget from that."""
        began = time.monotonic()
        yield
        elapsed_s = max(time.monotonic(), throttling.until) - began  # a pause that is still to come counts too
        was_throttled = throttling.until > began
        target_s = self._time_limit_s * (_THROTTLED_COMMIT_SHARE if was_throttled else _COMMIT_SHARE)
        if elapsed_s > target_s and self._used_bytes:
            scaled_bytes = int(self.allowed_bytes * target_s / elapsed_s)
            self.allowed_bytes = max(_MIN_BUDGET_BYTES, min(scaled_bytes, self._used_bytes))
        elif self.is_spent and 2 * elapsed_s < target_s:
            self.allowed_bytes *= 2
        self._used_bytes = 0
        self.is_spent = False


def _size_bytes(result: FetchResult) -> int:
    spans = result.messages.spans
    return int(spans[-1, END] - spans[0, START]) if len(spans) else 0


def _truncate(result: FetchResult, size_bytes: int) -> FetchResult:
    """Keeps the first messages that fit in this size, and at least one."""
    spans = result.messages.spans
    count = max(1, int(np.searchsorted(spans[:, END], spans[0, START] + size_bytes, side="right")))
    return result if count == len(spans) else result.until(int(spans[count, OFFSET]))
