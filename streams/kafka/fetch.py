"""Fetches from given offsets. It keeps no position and no buffer, so there is no seek to race a fetch."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from aiokafka import TopicPartition
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import CorruptRecordException, KafkaError, OffsetOutOfRangeError, for_code
from aiokafka.protocol.offset import OffsetRequest

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from .admin import client_settings
from .batches import END, OFFSET, START, Messages, unpack_batches
from .client import LeaderFetchRequest, obey_throttling, throttling

_PARTITION_BYTES = 2 << 20
_REQUEST_BYTES = 16 << 20
_ENOUGH_BYTES = 256 << 10  # the broker answers early once it has this much
_READ_COMMITTED = 1
_RETRY_S = 0.1
_CONSUMER = -1  # in place of a replica's id
_LATEST = -1  # in place of a time
_TIERED_WAIT_MS = 8000
_RECENT_S = 10  # records so young are still on the broker's own disk


class FetchResult(NamedTuple):
    """The committed messages of one partition between two offsets."""

    start: int
    end: int
    messages: Messages
    last_stable_offset: int
    """Where the partition ended, short of any open transaction."""
    out_of_range: bool = False
    """The log does not hold `start`."""


FetchResults = dict[TopicPartition, FetchResult]


class _End(NamedTuple):
    """Where a partition's readable records ended, and when by `time.monotonic`."""

    offset: int
    seen_at: float


class Fetcher:
    """A broker answers one connection's requests in order, so readers that must not wait for each other need two."""

    def __init__(self, kafka: Kafka, trim: Callable[[FetchResults], FetchResults] = dict) -> None:
        """`trim` may shorten what each fetch has brought."""
        self._client = AIOKafkaClient(**client_settings(kafka), request_timeout_ms=10_000)
        obey_throttling(self._client)
        self._trim = trim
        self._ends: dict[TopicPartition, _End] = {}
        self.problem = ""
        """Why the last fetch left a partition out, if it did."""

    async def start(self) -> None:
        await self._client.bootstrap()

    async def stop(self) -> None:
        await self._client.close()

    async def fetch(self, offsets: Mapping[TopicPartition, int], wait_ms: int = 0) -> FetchResults:
        """Leaves out the partitions that cannot be read just now. Ask again."""
        by_leader = defaultdict(list)
        for partition in random.sample(list(offsets), len(offsets)):  # only the first may exceed its quota
            await self._client.add_topic(partition.topic)
            by_leader[self._client.cluster.leader_for_partition(partition)].append(partition)
        self.problem = ""
        runs = {}
        for answer in await asyncio.gather(
            *(self._fetch_from(leader, {tp: offsets[tp] for tp in led}, wait_ms) for leader, led in by_leader.items())
        ):
            runs.update(answer)
        if len(runs) < len(offsets):
            self._client.force_metadata_update()
            await asyncio.sleep(_RETRY_S)
        return self._trim(runs)

    async def read(self, partition: TopicPartition, start: int, end: int | None = None) -> AsyncIterator[FetchResult]:
        """Yields runs until `end`, or until nothing more is readable. Waits for as long as the broker is away."""
        while end is None or start < end:
            run = (await self.fetch({partition: start})).get(partition)
            if run is None:
                continue
            if run.out_of_range:
                raise TercetError(f"{partition.topic} has lost records: offset {start} is no longer in it")
            if run.messages.oversized:
                raise TercetError(
                    f"{partition.topic} holds a batch, after offset {start}, that is too large to inflate"
                )
            if run.end > start:
                yield run
            elif end is not None:  # a transaction is still open
                await asyncio.sleep(_RETRY_S)
            start = run.end
            if end is None and start >= run.last_stable_offset:
                return

    async def _fetch_from(self, leader: int | None, offsets: dict[TopicPartition, int], wait_ms: int) -> FetchResults:
        """Lets a fetch wait long whenever records are there, as they may be in tiered storage. It ends with the first.

        Kafka 3.6 and 3.7 abandon a remote read when the fetch's wait is over. That can also break the broker's cached
        index of the segment for every later fetch, so trying a short wait first will not do.
        """
        if leader is None or self._client.cluster.broker_metadata(leader) is None:
            self.problem = f"a partition of {', '.join(sorted({each.topic for each in offsets}))} has no leader"
            return {}
        try:
            if unknown := [partition for partition, at in offsets.items() if not self._knows_end(partition, at)]:
                await self._ask_for_ends(leader, unknown)
            offsets = {partition: at for partition, at in offsets.items() if self._knows_end(partition, at)}
            behind = [partition for partition, at in offsets.items() if at < self._ends[partition].offset]
            if not behind:
                return await self._ask(leader, offsets, wait_ms, _ENOUGH_BYTES) if offsets else {}
            runs = await self._ask(leader, offsets, _TIERED_WAIT_MS, enough_bytes=1)
        except CorruptRecordException:
            raise
        except KafkaError as error:
            self.problem = f"broker {leader} does not answer ({type(error).__name__})"
            return {}
        if all(partition in runs and _is_withheld(runs[partition]) for partition in behind):
            self.problem = f"broker {leader} is too slow to serve old records of {behind[0].topic}"
            return {partition: run for partition, run in runs.items() if partition not in behind}
        return runs

    def _knows_end(self, partition: TopicPartition, offset: int) -> bool:
        """Whether we know that there are records from this offset on, or that any there are must be recent."""
        end = self._ends.get(partition)
        return end is not None and (offset < end.offset or time.monotonic() - end.seen_at < _RECENT_S)

    async def _ask_for_ends(self, leader: int, partitions: list[TopicPartition]) -> None:
        wanted = defaultdict(list)
        for partition in partitions:
            wanted[partition.topic].append((partition.partition, _LATEST))
        response = await self._client.send(leader, OffsetRequest(_CONSUMER, _READ_COMMITTED, list(wanted.items())))
        for topic, answers in response.topics:
            for number, code, _, end, *_ in answers:
                if code:
                    self.problem = f"{topic}: {for_code(code).__name__}"
                else:
                    self._ends[TopicPartition(topic, number)] = _End(end, time.monotonic())

    async def _ask(
        self, leader: int, offsets: dict[TopicPartition, int], wait_ms: int, enough_bytes: int
    ) -> FetchResults:
        wanted = defaultdict(list)
        for partition, offset in offsets.items():
            wanted[partition.topic].append((partition.partition, offset, _PARTITION_BYTES))
        request = LeaderFetchRequest(wait_ms, enough_bytes, _REQUEST_BYTES, _READ_COMMITTED, list(wanted.items()))
        response = await self._client.send(leader, request)
        if response.throttle_time_ms and not response.topics:
            self.problem = f"broker {leader} is throttling this client"
        runs = {}
        for topic, answers in response.topics:
            for number, code, _, readable_end, *rest in answers:
                partition = TopicPartition(topic, number)
                problem = for_code(code)
                start = offsets[partition]
                out_of_range = problem is OffsetOutOfRangeError
                if code and not out_of_range:
                    self.problem = f"{topic}: {problem.__name__}"
                else:
                    messages, end = unpack_batches(rest[-1] or b"", start, rest[1] or ())
                    runs[partition] = FetchResult(start, end, messages, readable_end, out_of_range)
                if not code:
                    self._ends[partition] = _End(readable_end, time.monotonic())
        return runs


def _is_withheld(run: FetchResult) -> bool:
    return run.start == run.end < run.last_stable_offset and not run.out_of_range


# MERGED streams/log/budget.py: Limits how much is read for one transaction, so that what it writes fits through a quota or a slow link in time.

_FIRST_BYTES = 64 << 10
_FEWEST_BYTES = 1 << 10
# The share of its time limit that a commit should take. A throttled one gets less: it would not survive a
# sudden rise in the output for each byte of input, as when windows have filled and decisions begin.
_SHARE = 1 / 4
_THROTTLED_SHARE = 1 / 12


class TransactionBudget:
    """The bytes of input that one transaction may cover. It doubles while commits are quick, and shrinks when not.

    It starts small, because a quota shows only once it is exceeded. A process that began each life with a
    transaction too large for the quota would time out each time, and never commit.
    """

    def __init__(self, time_limit_s: float) -> None:
        self._time_limit_s = time_limit_s
        self.allowed_bytes = _FIRST_BYTES
        self._used_bytes = 0
        self.is_spent = False
        """Whether input has been left for the next transaction."""

    def trim(self, runs: dict[TopicPartition, FetchResult]) -> dict[TopicPartition, FetchResult]:
        """Cuts the runs to what is left of the budget. Each keeps at least one message, so that none is starved."""
        trimmed = dict(runs)
        smallest_first = sorted(runs, key=lambda partition: _size(runs[partition]))
        for done, partition in enumerate(smallest_first):
            share = (self.allowed_bytes - self._used_bytes) // (len(runs) - done)
            if _size(runs[partition]) > max(share, 0):
                trimmed[partition] = _cut(runs[partition], share)
                self.is_spent = True
            self._used_bytes += _size(trimmed[partition])
        return trimmed

    def spend(self, size: int) -> None:
        """In place of `trim`, for a caller that keeps within `allowed_bytes` by itself."""
        self._used_bytes += size
        self.is_spent |= 2 * self._used_bytes >= self.allowed_bytes

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Put it around the commit of all that has been read. The next budget follows from the time that it takes."""
        began = time.monotonic()
        yield
        took_s = max(time.monotonic(), throttling.until) - began  # a pause that is still owed counts too
        target_s = self._time_limit_s * (_THROTTLED_SHARE if throttling.until > began else _SHARE)
        if took_s > target_s and self._used_bytes:
            in_time = int(self.allowed_bytes * target_s / took_s)
            self.allowed_bytes = max(_FEWEST_BYTES, min(in_time, self._used_bytes))
        elif self.is_spent and 2 * took_s < target_s:
            self.allowed_bytes *= 2
        self._used_bytes = 0
        self.is_spent = False


def _size(run: FetchResult) -> int:
    spans = run.messages.spans
    return int(spans[-1, END] - spans[0, START]) if len(spans) else 0


def _cut(run: FetchResult, size: int) -> FetchResult:
    spans = run.messages.spans
    count = max(1, int(np.searchsorted(spans[:, END], spans[0, START] + size, side="right")))
    if count == len(spans):
        return run
    return run._replace(end=int(spans[count, OFFSET]), messages=run.messages._replace(spans=spans[:count]))
