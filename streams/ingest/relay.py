"""The relay's loop: fetch, translate, merge, and commit the ticks together with the offsets that they came from."""

import asyncio
import gc
import logging
import signal
import time
from contextlib import closing, suppress
from itertools import repeat
from math import inf

import numpy as np
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, ProducerFenced

from ...schemas.errors import TercetError
from ...schemas.roles import RelaySource, relay_acls
from ...schemas.settings import Encoding, Kafka, Options, Relay, Running, Source
from ...schemas.ticks import DEFAULT_SERIES, reject_record
from ...schemas.topics import POSITIONS
from ..endpoints import serve
from ..kafka.admin import Cluster, connect, require_acls
from ..kafka.batches import KEY_END, KEY_START, Messages, unpack_batches
from ..kafka.fetch import Fetcher, FetchResult, TransactionBudget
from ..kafka.produce import send_batches, transactional_producer
from ..watchdog import Watchdog
from .decoders import RegistryUnavailable
from .extract import FORWARDED, TicksPartition
from .formats import KEY
from .merge import MergedBatch, PartitionBuffer, PartitionMerger
from .metrics import RelayMetrics
from .positions import Position, PositionStore
from .progress import RelayProgress
from .source import SourceTopic, Start
from .translate import NO_TICKS, MessageTranslator, RejectedMessage, RelayedTicks

log = logging.getLogger(__name__)

_IDLE_WAIT_MS = 100
_PARTITION_CHECK_INTERVAL_S = 5
_RECOMMIT_INTERVAL_S = 10  # so that `status` sees an idle relay is alive
_OPEN_TRANSACTION_S = 90  # Kafka aborts what a killed relay left open after a minute, and looks every 10 s
_REGISTRY_RETRY_INTERVAL_S = 1
_ACTIVITY = "relaying"  # for the watchdog's message


def ingest(options: Options, topic: str, start: Start, until_end: bool = False) -> None:
    """Relays a topic until SIGTERM or SIGINT or, if `until_end`, until all that it held at the start is relayed.

    A relay that has committed goes on from there, and not from `start`. Raises TercetError on any failure.
    """
    relay = options.get(Relay)
    running = options.get(Running)
    kafka = options.get(Kafka)
    source_kafka = options.get(Source).kafka(kafka)
    is_remote = source_kafka is not kafka
    translator = MessageTranslator.of(options)
    metrics = RelayMetrics(relay.relay or topic)
    if running.metrics_port:
        serve(running.metrics_host, running.metrics_port, lambda: metrics.is_ready)
    with (
        connect(kafka, [POSITIONS] if is_remote else []) as cluster,
        closing(SourceTopic(source_kafka, topic, relay.relay)) as source,
    ):
        require_acls(cluster, relay_acls(kafka.app, RelaySource(topic, relay.relay, is_remote)))
        source.check(cluster)  # so that a mistyped topic is reported before any is created
        _warm_up_kernels()
        try:
            asyncio.run(_RelayLoop(options, cluster, source, translator, metrics).run(start, until_end))
        except ProducerFenced:
            raise TercetError(
                f"another relay of {topic} has taken over from this one. To run both, give each its own --relay"
            ) from None
        except KafkaError as error:
            raise TercetError(f"Kafka failed: {error.__cause__ or error!r}") from None


def _warm_up_kernels() -> None:
    """Has numba compile or load the kernels, on a made-up tick. The watchdog must not see that as a stall."""
    unpack_batches(b"", 0)
    tick = b'{"time": 0, "value": 1}'
    ticks, _ = MessageTranslator.of(Options({})).translate(Messages(tick, np.array([(0, -1, -1, 0, len(tick))])))
    merger = PartitionMerger([0])
    merger.buffers[0].add(ticks, [], 1, is_at_end=True)
    merger.take(1)


class _RelayLoop:
    """One run of a relay. An error ends it, since its buffers are then ahead of what it has committed."""

    def __init__(
        self,
        options: Options,
        cluster: Cluster,
        source: SourceTopic,
        translator: MessageTranslator,
        metrics: RelayMetrics,
    ) -> None:
        stall_timeout_s = options.get(Running).stall_timeout.seconds
        self._cluster = cluster
        self._source = source
        self._translator = translator
        self._metrics = metrics
        self._topic_info = cluster.ensure_topics()
        self._positions = PositionStore(cluster, source)
        self._watchdog = Watchdog(stall_timeout_s)
        self._budget = TransactionBudget(stall_timeout_s)
        self._progress = RelayProgress(source.topic, translator)
        self._has_registry = bool(options.get(Encoding).registry)
        self._stop = asyncio.Event()
        self._gives_up_on_registry = False
        self._is_ticks_topic = source.is_ticks_topic()
        self._merger = PartitionMerger([])
        self._committed: dict[int, int] = {}
        self._committed_at = -inf
        self._ends: dict[int, int] = {}
        """Each partition's last stable offset, as of its last fetch."""
        self._first_offsets: list[int] = []
        self._from_us: int | None = None
        self._partitions_checked_at = time.monotonic()

    async def run(self, start: Start, until_end: bool) -> None:
        self._gives_up_on_registry = until_end
        self._fetcher = Fetcher(self._source.kafka)
        self._producer = transactional_producer(self._cluster.kafka, self._source.relay_id)
        with self._watchdog.watching(_ACTIVITY):
            try:
                # Starting the producer settles what the last relay left open. Only then are its offsets final.
                await asyncio.gather(self._fetcher.start(), self._producer.start())
                self._watchdog.expect(_ACTIVITY, self._watchdog.timeout_s + _OPEN_TRANSACTION_S)
                position = self._seek(start, await asyncio.to_thread(self._positions.load))
                for signal_number in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(signal_number, self._stop.set)
                log.info(f"Relaying {self._source.topic} into {self._cluster.topics.ticks}, from {position}.")
                gc.freeze()  # later collections then skip all that start-up has allocated
                await self._relay(self._source.end_offsets() if until_end else None)
                log.info(self._progress.summary("Relayed", self._progress.ticks_relayed))
            finally:
                await asyncio.gather(self._producer.stop(), self._fetcher.stop(), return_exceptions=True)

    def _seek(self, start: Start, position: Position) -> str:
        """Sets the offset to fetch from in each partition. Returns where that is, in words."""
        source = self._source
        self._committed = position.offsets
        self._progress.has_committed = bool(self._committed)
        self._from_us = position.from_us if self._committed else start.from_us
        # A supervisor restarts a relay with the flags of its first run. Another time would repeat or skip ticks.
        if start.from_us not in (None, self._from_us):
            raise TercetError(
                f"the relay {source.group} has run before, so it cannot start from {start}. Leave --from out to go on "
                "where it stopped, or give a new --relay name to relay from that time, whatever was relayed before"
            )
        defaults = source.offsets_of(Start() if self._committed else start)
        self._merger = PartitionMerger([self._committed.get(number, offset) for number, offset in enumerate(defaults)])
        self._first_offsets = defaults
        return "where it stopped" if self._committed else str(start)

    async def _relay(self, end_offsets: list[int] | None) -> None:
        buffers = self._merger.buffers
        while not self._stop.is_set():
            await self._fetch()
            is_caught_up = all(buffer.is_at_end for buffer in buffers)
            if self._may_commit:
                batch = self._merger.take(self._budget.allowed_bytes)
                with self._budget.committing():
                    self._budget.spend(batch.size_bytes)
                    await self._commit(batch)
            else:
                self._progress.report_no_ticks(is_caught_up, is_last_chance=is_caught_up and end_offsets is not None)
            self._metrics.set_waiting_for_ticks(self._progress.is_waiting_for_ticks)
            if end_offsets is not None and (is_caught_up or self._committed):
                pairs = zip(buffers, end_offsets, strict=False)  # partitions may have been added since
                if all(buffer.commit_offset >= end for buffer, end in pairs):
                    return

    @property
    def _may_commit(self) -> bool:
        """A new relay commits nothing until it has found a tick, so that a mistyped field does not use up the topic."""
        return bool(self._committed or self._progress.ticks_found)

    async def _fetch(self) -> None:
        """Fetches once from each partition whose buffer has room."""
        self._add_new_partitions()
        buffers = self._merger.buffers
        offsets = {
            TopicPartition(self._source.topic, number): buffer.fetch_offset
            for number, buffer in enumerate(buffers)
            if self._merger.has_room(buffer) or not self._may_commit
        }
        has_backlog = self._may_commit and any(buffer.commit_offset != buffer.fetch_offset for buffer in buffers)
        is_idle = not has_backlog and all(buffer.is_at_end for buffer in buffers)
        results = await self._fetcher.fetch(offsets, _IDLE_WAIT_MS if is_idle else 0)
        self._watchdog.hint = self._fetcher.problem
        self._metrics.can_fetch = not self._fetcher.problem
        if len(results) == len(offsets):
            self._watchdog.expect(_ACTIVITY)
        for buffer in buffers:
            buffer.is_at_end = False
        for partition, result in results.items():
            if result.out_of_range:
                self._skip_lost_messages(partition.partition, result.start)
            elif translated := await self._translate(partition.partition, result.messages):
                self._buffer(partition.partition, result, *translated)
            else:
                break
        self._update_lag()

    def _update_lag(self) -> None:
        done = dict(enumerate(self._first_offsets)) | self._committed
        self._metrics.set_lag(sum(max(end - done.get(number, 0), 0) for number, end in self._ends.items()))

    def _add_new_partitions(self) -> None:
        now = time.monotonic()
        if now - self._partitions_checked_at > _PARTITION_CHECK_INTERVAL_S and not self._fetcher.problem:
            self._partitions_checked_at = now
            added = self._source.count_partitions() - len(self._merger.buffers)
            self._merger.buffers.extend(PartitionBuffer(fetch_offset=0) for _ in range(added))

    def _skip_lost_messages(self, number: int, offset: int) -> None:
        name = f"{self._source.topic}/{number}"
        start = self._source.start_offsets()[number]
        if start <= offset:
            raise TercetError(f"{name} ends before offset {offset}: give a new --relay to start afresh")
        log.warning(f"{name} lost {start - offset:,} messages before they were relayed.")
        self._metrics.count_lost(start - offset)
        self._merger.buffers[number].fetch_offset = start

    async def _translate(self, number: int, messages: Messages) -> tuple[RelayedTicks, list[RejectedMessage]] | None:
        """Translates one partition's messages. It waits for a registry that is away, and gives None if told to stop."""
        origin = TicksPartition(number, len(self._merger.buffers)) if self._is_ticks_topic else None
        if not self._has_registry:
            return self._translator.translate(messages, origin)
        began = time.monotonic()
        while not self._stop.is_set():
            self._watchdog.done(_ACTIVITY)  # each request has its own time limit, and a fetch may need many
            try:
                translated = self._translator.translate(messages, origin)
            except RegistryUnavailable as error:
                if self._gives_up_on_registry and time.monotonic() - began > self._watchdog.timeout_s:
                    raise
                self._watchdog.expect(_ACTIVITY)
                await self._wait_for_registry(str(error))
            else:
                self._watchdog.expect(_ACTIVITY)
                self._progress.record_registry_problem(None)
                self._metrics.set_waiting_for_registry(False)
                return translated
        return None

    async def _wait_for_registry(self, problem: str) -> None:
        """Pauses, and shows that the relay is alive and how far behind. No tick leaves, as earlier ones may be held."""
        self._progress.record_registry_problem(problem)
        self._metrics.set_waiting_for_registry(True)
        self._ends |= enumerate(self._source.end_offsets()[: len(self._merger.buffers)])
        self._update_lag()
        if self._committed:
            await self._commit(MergedBatch(NO_TICKS, [], 0))
        self._watchdog.done(_ACTIVITY)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), _REGISTRY_RETRY_INTERVAL_S)

    def _buffer(self, number: int, result: FetchResult, ticks: RelayedTicks, rejects: list[RejectedMessage]) -> None:
        """Adds the outcome of one partition's fetch to its buffer."""
        self._ends[number] = result.last_stable_offset
        unread = result.last_stable_offset - result.end
        self._merger.buffers[number].add(ticks, rejects, result.end, is_at_end=unread <= 0)
        self._progress.record_fetch(number, len(ticks), rejects, unread)

        extractor = self._translator.extractor
        if extractor.skipped[FORWARDED]:
            self._progress.warn_once(
                FORWARDED,
                f"{self._source.topic} is a Tercet app's, whose workers copy each tick that is on the wrong partition. "
                "Only the copies are relayed, so those workers must have read it.",
            )
        if extractor.is_unnamed and DEFAULT_SERIES.encode() in ticks.keys[:1]:
            first_span = result.messages.spans[0]
            if first_span[KEY_END] > first_span[KEY_START]:
                self._progress.warn_once(
                    KEY, f"All ticks go to the series {DEFAULT_SERIES!r}. If keys name series, give --series {KEY}."
                )

    async def _commit(self, batch: MergedBatch) -> None:
        """Writes a batch and the source's offsets in one transaction."""
        offsets = {number: buffer.commit_offset for number, buffer in enumerate(self._merger.buffers)}
        if offsets == self._committed and time.monotonic() - self._committed_at < _RECOMMIT_INTERVAL_S:
            return
        await self._producer.begin_transaction()
        acks = await self._send_ticks(batch.ticks)
        acks += await self._send_rejects(batch.rejects)
        ends = [max(offset, self._ends.get(number, 0)) for number, offset in offsets.items()]
        acks += await self._positions.send(self._producer, Position(offsets, self._from_us), ends)
        await asyncio.gather(*acks)  # aiokafka would commit a transaction in which a send has failed
        await self._producer.commit_transaction()
        self._committed = offsets
        self._committed_at = time.monotonic()
        self._progress.ticks_relayed += len(batch.ticks)
        self._metrics.count_commit(batch, self._translator.extractor.skipped, self._translator.covariate_only_ticks)
        self._update_lag()

    async def _send_ticks(self, ticks: RelayedTicks) -> list[asyncio.Future]:
        """Sends each tick to its series' partition, so that no worker has to forward it.

        Records are stamped with the time of writing, which a worker takes as the bound on the ticks' own times.
        """
        topic = self._cluster.topics.ticks
        partitions = ticks.home_partitions(self._topic_info[topic].partitions)
        acks = []
        for partition in np.unique(partitions).tolist():
            is_here = partitions == partition
            records = zip(ticks.keys[is_here].tolist(), ticks.texts[is_here].tolist(), repeat(()))
            partition_acks, _ = await send_batches(self._producer, topic, partition, records)
            acks += partition_acks
        return acks

    async def _send_rejects(self, by_partition: list[list[RejectedMessage]]) -> list[asyncio.Future]:
        topic = self._cluster.topics.rejects
        acks = []
        for number, rejects in enumerate(by_partition):
            records = [
                reject_record(key, message, reason, detail, f"{self._source.topic}/{number}/{offset}")
                for offset, key, message, reason, detail in rejects
            ]
            if records:
                partition = number % self._topic_info[topic].partitions
                partition_acks, _ = await send_batches(self._producer, topic, partition, records)
                acks += partition_acks
        return acks
