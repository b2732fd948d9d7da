"""The foreign topic: its partitions, and how far a relay has come in each. Every call blocks."""

import asyncio
import gc
import logging
import signal
import time
from collections import Counter
from contextlib import closing
from itertools import repeat

import kafka as kafka_python
import numpy as np
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, ProducerFenced

from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed, Kafka, Options, Relay, Running
from ...schemas.ticks import reject_record
from ...schemas.topics import Topics, relay_acls
from ..kafka.admin import Cluster, TopicInfo, connect, require_acls
from ..kafka.batches import KEY_END, KEY_START
from ..kafka.fetch import Fetcher, FetchResult, TransactionBudget
from ..kafka.produce import send_batches, transactional_producer
from ..watchdog import Watchdog
from .extract import FORWARDED, VALUELESS, MessageTranslator, RejectedMessage, TickExtractor, TicksPartition
from .formats import KEY
from .merge import MergedBatch, PartitionBuffer, PartitionMerger, compile_kernels


class SourceTopic(Cluster):
    def __init__(self, kafka: Kafka, topic: str, relay: str | None) -> None:
        super().__init__(kafka)
        self.topic = topic
        self.name = f"ingest-{relay or topic}"
        self.group = f"{kafka.app}-{self.name}"
        """Holds the offsets. Nothing joins it."""
        self._id: str | None = None

    def close(self) -> None:
        self.admin.close()

    def partitions(self) -> int:
        """Raises TercetError if the topic is not there, or is no longer the one that was."""
        facts = self._describe_source()
        self._id = self._id or facts.id
        if facts.id != self._id:
            raise TercetError(f"{self.topic} was deleted and created again: start again to relay the new one")
        return facts.partitions

    def committed(self) -> dict[int, int]:
        """Empty if this relay has never run."""
        wanted = [kafka_python.TopicPartition(self.topic, number) for number in range(self.partitions())]
        found = self._with_retries(lambda: self.admin.list_group_offsets({self.group: wanted}))[self.group]
        return {partition.partition: at.offset for partition, at in found.items() if at.offset >= 0}

    def starts(self) -> list[int]:
        return self.start_offsets(self.topic, self.partitions())

    def ends(self) -> list[int]:
        return self.end_offsets(self.topic, self.partitions())

    def is_ticks_topic(self) -> bool:
        """Whether it belongs to another Tercet app, which shows in the state topic beside it."""
        theirs = Topics.of(self.topic.rpartition(".")[0])
        if self.topic != theirs.ticks:
            return False
        (state,) = self._with_retries(lambda: self.admin.describe_topics([theirs.state]))
        return bool(state["partitions"])

    def _describe_source(self) -> TopicInfo:
        if self.topic in self.topics:
            raise TercetError(f"{self.topic} is one of the app's own topics: name one that it should read")
        (topic,) = self._with_retries(lambda: self.admin.describe_topics([self.topic]))
        if not topic["partitions"]:
            raise TercetError(f"there is no topic {self.topic!r} at {self.kafka.broker}, or it may not be read")
        return TopicInfo(str(topic["topic_id"]), len(topic["partitions"]))


# MERGED streams/ingest/tally.py: What a relay has done, and what it tells its user.

log = logging.getLogger(__name__)

_PROGRESS_EVERY_S = 10
MOST_MISSES = 10_000
"""A new relay gives up if so many messages pass its filter, and none has a tick."""


class RelayProgress:
    def __init__(self, topic: str, picker: TickExtractor) -> None:
        self._topic = topic
        self._picker = picker
        self.found = self.relayed = 0
        self._rejected = Counter[str]()
        self._first_reject = ""
        self._said: set[str] = set()
        self._unread: dict[int, int] = {}
        self._quiet_since = time.monotonic()

    def say_once(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            log.warning(text)

    def note_read(self, partition: int, ticks: int, rejects: list[RejectedMessage], unread: int) -> None:
        """Shows progress while there is a backlog."""
        self.found += ticks
        self._unread[partition] = max(unread, 0)
        now = time.monotonic()
        if not any(self._unread.values()):
            self._quiet_since = now
        elif now - self._quiet_since >= _PROGRESS_EVERY_S:
            self._quiet_since = now
            log.info(f"{self.relayed:,} ticks so far, with {sum(self._unread.values()):,} messages to go.")
        for reject in rejects:
            self._rejected[reject.reason] += 1
            if self._rejected[reject.reason] == 1:
                text = f"{self._topic}/{partition}/{reject.offset} is rejected as {reject.reason} ({reject.detail})"
                self._first_reject = self._first_reject or text
                self.say_once(reject.reason, f"{text}. `tercet tail rejects` shows all such messages.")

    def doubt_settings(self, is_caught_up: bool, is_last_chance: bool) -> None:
        """For a new relay that has found no tick. A mistyped field must not use up the topic."""
        misses = self._rejected.total() + self._picker.skipped[VALUELESS]
        if not (self._first_reject or self._picker.fields_seen() or misses) or not (
            is_caught_up or misses >= MOST_MISSES
        ):
            return
        problem = f"no tick in {self._topic} so far: {self._details()}. Check --time, --value, --series and --where"
        if fields := self._picker.fields_seen():
            problem += f". A message has the fields {', '.join(fields)}"
        if is_last_chance or misses >= MOST_MISSES:
            raise TercetError(problem)
        self.say_once("no tick", f"Waiting, with {problem}.")

    def summary(self) -> str:
        return f"Relayed {self.relayed:,} ticks from {self._topic}" + (f"; {d}." if (d := self._details()) else ".")

    def _details(self) -> str:
        skipped = [f"{count:,} {reason}" for reason, count in self._picker.skipped.items() if count]
        return ", ".join(skipped + [f"{count:,} rejected as {reason}" for reason, count in self._rejected.items()])


# MERGED streams/ingest/relay.py: The life of a relay: fetch, translate, merge, and commit the ticks with the offsets that they came from.

_LINGER_MS = 100
_SURVEY_S = 5
_RENEW_S = 3600  # brokers forget offsets that are not committed again, by default after a week
_RELAYING = "relaying"


def ingest(options: Options, topic: str, from_start: bool = True, until_end: bool = False) -> None:
    """Runs until SIGTERM or SIGINT or, if `until_end`, until what the topic held at the start is relayed."""
    feed = options.get(Feed)
    relay = options.get(Relay)
    translator = MessageTranslator(TickExtractor(options.get(Columns), feed, relay), feed)
    with connect(options.get(Kafka)) as cluster, closing(SourceTopic(cluster.kafka, topic, relay.relay)) as source:
        require_acls(cluster, relay_acls(cluster.kafka.app, topic, relay.relay))
        source.partitions()  # a mistyped topic is reported before any is created
        compile_kernels()
        try:
            asyncio.run(_Relay(options, cluster, source, translator).live(from_start, until_end))
        except ProducerFenced:
            raise TercetError(
                f"another relay of {topic} has taken over from this one. To run both, give each its own --relay"
            ) from None
        except KafkaError as error:
            raise TercetError(f"Kafka failed: {error.__cause__ or error!r}") from None


class _Relay:
    def __init__(self, options: Options, cluster: Cluster, source: SourceTopic, translator: MessageTranslator) -> None:
        self._cluster = cluster
        self._source = source
        self._translator = translator
        self._facts = cluster.ensure_topics()
        self._watchdog = Watchdog(options.get(Running).stall_timeout.seconds)
        self._budget = TransactionBudget(options.get(Running).stall_timeout.seconds)
        self._tally = RelayProgress(source.topic, translator.picker)
        self._is_ticks_topic = source.is_ticks_topic()
        self._merger = PartitionMerger([])
        self._committed: dict[int, int] = {}
        self._committed_at = self._surveyed_at = time.monotonic()

    async def live(self, from_start: bool, until_end: bool) -> None:
        kafka = self._cluster.kafka
        source = self._source
        stop = asyncio.Event()
        self._reader = Fetcher(kafka)
        self._producer = transactional_producer(kafka, source.name)
        with self._watchdog.watching(_RELAYING):
            try:
                # Starting the producer settles what the last relay left open. Only then are its offsets final.
                await asyncio.gather(self._reader.start(), self._producer.start())
                self._committed = source.committed()
                starts = source.starts() if from_start or self._committed else source.ends()
                self._merger = PartitionMerger(
                    [self._committed.get(number, start) for number, start in enumerate(starts)]
                )
                for number in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(number, stop.set)
                place = "where it stopped" if self._committed else "its beginning" if from_start else "its end"
                log.info(f"Relaying {source.topic} into {self._cluster.topics.ticks}, from {place}.")
                gc.freeze()
                await self._relay(stop, source.ends() if until_end else None)
                log.info(self._tally.summary())
            finally:
                await asyncio.gather(self._producer.stop(), self._reader.stop(), return_exceptions=True)

    async def _relay(self, stop: asyncio.Event, ends: list[int] | None) -> None:
        lanes = self._merger.lanes
        is_done = False
        while not (is_done or stop.is_set()):
            await self._fetch()
            is_caught_up = all(lane.is_at_end for lane in lanes)
            if self._is_under_way:
                merged = self._merger.take(self._budget.allowed_bytes)
                with self._budget.committing():
                    self._budget.spend(merged.size)
                    await self._commit(merged)
            else:
                self._tally.doubt_settings(is_caught_up, is_last_chance=is_caught_up and ends is not None)
            is_done = ends is not None and all(lane.done_to >= end for lane, end in zip(lanes, ends, strict=False))
            is_done &= is_caught_up or bool(self._committed)

    @property
    def _is_under_way(self) -> bool:
        """A new relay commits nothing until it has found a tick."""
        return bool(self._committed or self._tally.found)

    async def _fetch(self) -> None:
        source = self._source
        lanes = self._merger.lanes
        if time.monotonic() - self._surveyed_at > _SURVEY_S and not self._reader.problem:
            self._surveyed_at = time.monotonic()
            lanes += [PartitionBuffer(0) for _ in range(len(lanes), source.partitions())]
        wanted = {
            TopicPartition(source.topic, number): lane.fetched_to
            for number, lane in enumerate(lanes)
            if self._merger.wants_more(lane) or not self._is_under_way
        }
        is_idle = all(lane.is_at_end and (lane.done_to == lane.fetched_to or not self._is_under_way) for lane in lanes)
        runs = await self._reader.fetch(wanted, _LINGER_MS if is_idle else 0)
        self._watchdog.hint = self._reader.problem
        if len(runs) == len(wanted):
            self._watchdog.expect(_RELAYING)
        for lane in lanes:
            lane.is_at_end = False
        for partition, run in runs.items():
            self._take(partition.partition, run)

    def _take(self, number: int, run: FetchResult) -> None:
        lane = self._merger.lanes[number]
        topic = self._source.topic
        if run.out_of_range:
            start = self._source.starts()[number]
            if start <= run.start:
                raise TercetError(
                    f"{topic}/{number} ends before offset {run.start}: give a new --relay to start afresh"
                )
            log.warning(f"{topic}/{number} lost {start - run.start:,} messages before they were relayed.")
            lane.fetched_to = start
            return
        picker = self._translator.picker
        origin = TicksPartition(number, len(self._merger.lanes)) if self._is_ticks_topic else None
        ticks, rejects = self._translator.translate(run.messages, origin)
        lane.add(ticks, rejects, run.end, run.end >= run.last_stable_offset)
        self._tally.note_read(number, len(ticks), rejects, run.last_stable_offset - run.end)
        spans = run.messages.spans
        if picker.skipped[FORWARDED]:
            self._tally.say_once(
                FORWARDED,
                f"{topic} is a Tercet app's, whose workers copy each tick that is on the wrong partition. Only the "
                "copies are relayed, so those workers must have read it.",
            )
        if picker.is_unnamed and b"default" in ticks.keys[:1] and spans[0, KEY_END] > spans[0, KEY_START]:
            self._tally.say_once(
                KEY, f"All ticks go to the series 'default'. If keys name series, give --series {KEY}."
            )

    async def _commit(self, merged: MergedBatch) -> None:
        """One transaction. After an error the lanes are ahead of it, so the relay must end."""
        offsets = {number: lane.done_to for number, lane in enumerate(self._merger.lanes)}
        if offsets == self._committed and time.monotonic() - self._committed_at < _RENEW_S:
            return
        producer = self._producer
        topics = self._cluster.topics
        topic = self._source.topic
        await producer.begin_transaction()
        # 1. The ticks, each on its series' partition, so that no worker has to forward it.
        # They are stamped with the time of writing, which a worker takes as the bound of their own times.
        ticks = merged.ticks
        homes = ticks.homes(self._facts[topics.ticks].partitions)
        receipts = []
        for home in np.unique(homes).tolist():
            records = zip(ticks.keys[homes == home].tolist(), ticks.texts[homes == home].tolist(), repeat(()))
            receipts += (await send_batches(producer, topics.ticks, home, records))[0]
        # 2. The rejects among the same messages.
        for number, due in enumerate(merged.rejects):
            rejects = [
                reject_record(bad.key, bad.message, bad.reason, bad.detail, f"{topic}/{number}/{bad.offset}")
                for bad in due
            ]
            if rejects:
                home = number % self._facts[topics.rejects].partitions
                receipts += (await send_batches(producer, topics.rejects, home, rejects))[0]
        # 3. The offsets. aiokafka would commit although a send has failed, so look at each first.
        positions = {TopicPartition(topic, number): offset for number, offset in offsets.items()}
        await producer.send_offsets_to_transaction(positions, self._source.group)
        await asyncio.gather(*receipts)
        await producer.commit_transaction()
        self._committed = offsets
        self._committed_at = time.monotonic()
        self._tally.relayed += len(ticks)
