"""Writes to Kafka: in transactions for the worker and the relay, and with blocking calls for the commands."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.producer.message_accumulator import BatchBuilder
from kafka.partitioner import murmur2

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.time import MINUTE_US, Span
from .client import BROKER_TIMEOUT_S, client_settings, event_loop, obey_throttling, throttling

Headers = Sequence[tuple[str, bytes]]
ProducerRecord = tuple[bytes | None, bytes | None, Headers]
"""A key, a value and headers."""

TopicWriter = Callable[[Mapping[int, Iterable[ProducerRecord]]], None]
"""Writes each partition's records in order, and returns once all are stored."""

# Event Hubs closes the connection on a request of over 1,046,528 bytes. The rest is room for the request's header.
_MAX_REQUEST_BYTES = 1_000_000
_TRANSACTIONAL_BATCH_BYTES = 480 << 10  # two fit in a request
_COMMAND_BATCH_BYTES = 240 << 10  # four fit in a request
_BATCH_FRAMING_BYTES = 300  # the topic's name, the partition and the lengths
_RECORD_OVERHEAD_BYTES = 20
_BUFFER_BYTES = 4 << 20
_REQUEST_TIMEOUT_MS = 30_000
_MIN_TRANSACTION_TIMEOUT_US = MINUTE_US
_MAX_TRANSACTION_TIMEOUT_US = 15 * MINUTE_US  # a broker's default `transaction.max.timeout.ms`
_SEQUENCE_MODULUS = 1 << 31


def home_partition(series: bytes, partitions: int) -> int:
    """Returns the partition that a series lives on, which is where Java's default partitioner puts that key.

    >>> home_partition(b"north", 4)
    2
    """
    return (murmur2(series) & 0x7FFFFFFF) % partitions


class Producer(AIOKafkaProducer):
    """An idempotent producer that obeys throttling, keeps its requests small, and numbers records as Kafka does.

    It relies on aiokafka's private `_txn_manager`. `tests/streams/test_clients.py` fails if an upgrade changes that.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(enable_idempotence=True, **settings)
        obey_throttling(self.client)
        self._txn_manager.increment_sequence_number = self._advance_sequence
        self._in_flight: dict[TopicPartition, tuple[asyncio.Future, int]] = {}
        """For each partition with an unacknowledged batch: a future that ends with the batch, and its size."""
        self.batches_sent = 0

    async def send_batch(self, batch: BatchBuilder, topic: str, *, partition: int) -> asyncio.Future:
        """Sends a batch once the partition's last one is acknowledged, and one request can hold all that are in flight.

        The wait has no time limit. It is needed because aiokafka puts a batch of every partition into one request,
        whatever its `max_request_size`.
        """
        target = TopicPartition(topic, partition)
        size = batch.size() + _BATCH_FRAMING_BYTES
        while not self._has_room(target, size):
            await asyncio.wait([done for done, _ in self._in_flight.values()], return_when=asyncio.FIRST_COMPLETED)
        done = asyncio.get_running_loop().create_future()
        self._in_flight[target] = (done, size)

        def release(*_: object) -> None:
            del self._in_flight[target]
            done.set_result(None)

        try:
            ack = await super().send_batch(batch, topic, partition=partition)
        except BaseException:
            release()
            raise
        ack.add_done_callback(release)
        self.batches_sent += 1
        return ack

    def _has_room(self, target: TopicPartition, size: int) -> bool:
        if not self._in_flight:
            return True
        in_flight_bytes = sum(batch_bytes for _, batch_bytes in self._in_flight.values())
        return target not in self._in_flight and in_flight_bytes + size <= _MAX_REQUEST_BYTES

    def _advance_sequence(self, target: TopicPartition, records: int) -> None:
        """Wraps to 0 after the largest sequence number, as Kafka expects. aiokafka would go on with a negative one."""
        sequences = self._txn_manager._sequence_numbers
        sequences[target] = (sequences[target] + records) % _SEQUENCE_MODULUS


def transactional_producer(kafka: Kafka, owner: int | str, timeout: Span | None = None) -> Producer:
    """Returns a producer, not yet started, whose transactional id is that of a partition or a relay.

    Starting it aborts what the id's last producer left open, and fences that producer. Kafka aborts a transaction that
    outlasts `timeout`, which is clipped to between 1 and 15 minutes.
    """
    timeout_us = timeout.us if timeout else 0
    timeout_us = min(max(timeout_us, _MIN_TRANSACTION_TIMEOUT_US), _MAX_TRANSACTION_TIMEOUT_US)
    return Producer(
        # The broker turns a transaction away until the last one's markers are written, so retries are quick.
        **_producer_settings(kafka, retry_backoff_ms=10),
        transactional_id=f"{kafka.app}-{owner}",
        transaction_timeout_ms=timeout_us // 1000,
        max_batch_size=_TRANSACTIONAL_BATCH_BYTES,
    )


def _producer_settings(kafka: Kafka, **defaults: Any) -> dict[str, Any]:
    compression = kafka.client_setting("compression.type")
    settings = client_settings(kafka, request_timeout_ms=_REQUEST_TIMEOUT_MS, **defaults)
    return settings | {"compression_type": None if compression == "none" else compression}


async def send_batches(
    producer: AIOKafkaProducer, topic: str, partition: int, records: Iterable[ProducerRecord]
) -> tuple[list[asyncio.Future], int]:
    """Sends records to one partition. Returns each batch's acknowledgement, and how many records the last batch has."""
    # Once aiokafka has had to look one topic up, it forgets the leaders of all that it was not told to follow.
    await producer.client.add_topic(topic)
    now_ms = time.time_ns() // 1_000_000  # not the event time, by which old history would expire at once
    acks: list[asyncio.Future] = []
    records = iter(records)
    left_over: list[ProducerRecord] = []
    while left_over or not acks:
        batch = producer.create_batch()
        left_over = _fill(batch, now_ms, chain(left_over, records))
        acks.append(await producer.send_batch(batch, topic, partition=partition))
    return acks, batch.record_count()


def _fill(batch: BatchBuilder, timestamp_ms: int, records: Iterable[ProducerRecord]) -> list[ProducerRecord]:
    """Fills an empty batch, and returns the record that did not fit, if any.

    It calls aiokafka's private compiled builder, as the public wrapper takes twice as long as the work.
    """
    append = batch._builder.append
    no_headers: Headers = []
    count = 0
    left_over = []
    for key, value, headers in records:
        if append(count, timestamp_ms, key, value, headers or no_headers) is None:
            left_over.append((key, value, headers))
            break
        count += 1
    batch._relative_offset = count
    return left_over


@contextmanager
def topic_writer(kafka: Kafka, topic: str) -> Iterator[TopicWriter]:
    """Yields a blocking function that writes to the topic. The block raises TercetError unless every record is stored.

    The producer is idempotent, and has one batch of a partition in flight at a time, so retries change nothing.
    """

    async def make_producer() -> Producer:
        return Producer(**_producer_settings(kafka), max_batch_size=_COMMAND_BATCH_BYTES)

    with event_loop(kafka) as loop:
        producer = loop.run(make_producer())  # aiokafka binds a client to the loop that is running
        try:
            loop.run(asyncio.wait_for(producer.start(), BROKER_TIMEOUT_S))
            yield lambda by_partition: loop.run(_write(producer, topic, by_partition))
        except TimeoutError:
            raise TercetError(
                f"Kafka at {kafka.broker} confirmed no write to {topic} for {BROKER_TIMEOUT_S} s. "
                f"Some records may be stored{throttling.explanation()}"
            ) from None
        finally:
            loop.run(stop_producer(producer))


def produce(kafka: Kafka, topic: str, records: Iterable[tuple[int, bytes | None, bytes | None]]) -> None:
    """Writes any number of (partition, key, value) in order. Blocks, and raises TercetError unless all are stored."""
    buffered = defaultdict[int, list](list)
    buffered_bytes = 0
    with topic_writer(kafka, topic) as write:
        for partition, key, value in records:
            buffered[partition].append((key, value, ()))
            buffered_bytes += len(value or b"") + _RECORD_OVERHEAD_BYTES
            if buffered_bytes >= _BUFFER_BYTES:
                write(buffered)
                buffered = defaultdict(list)
                buffered_bytes = 0
        write(buffered)


async def _write(producer: Producer, topic: str, by_partition: Mapping[int, Iterable[ProducerRecord]]) -> None:
    """Raises TimeoutError if no batch goes out for BROKER_TIMEOUT_S. aiokafka's idempotent producer never times out."""

    async def send(partition: int, records: Iterable[ProducerRecord]) -> None:
        acks, _ = await send_batches(producer, topic, partition, records)
        await asyncio.gather(*acks)

    sending = asyncio.gather(*(send(partition, records) for partition, records in by_partition.items()))
    while not sending.done():
        sent_before = producer.batches_sent
        await asyncio.wait([sending], timeout=BROKER_TIMEOUT_S)
        if producer.batches_sent == sent_before:
            await asyncio.wait_for(sending, 0)  # cancels it and raises, unless it has just finished
    await sending


async def stop_producer(producer: Producer) -> None:
    """Stops a producer within a moment, whatever it has yet to send."""
    with suppress(TimeoutError):  # after a failed write, `stop` would try to flush for ever
        await asyncio.wait_for(producer.stop(), 0.5)
    await producer.client.close()
