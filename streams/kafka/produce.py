"""Writing in transactions, as the worker and the relay do."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from aiokafka import AIOKafkaProducer

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.time import MINUTE_US, Span
from .admin import client_settings
from .client import BROKER_TIMEOUT_S, Producer, event_loop, throttling

ProducerRecord = tuple[bytes | None, bytes, Sequence[tuple[str, bytes]]]
"""A key, a value and headers."""


def transactional_producer(kafka: Kafka, owner: int | str, patience: Span | None = None) -> Producer:
    """Its id is that of a partition or a relay, so starting it aborts what the last one left open, and shuts it out.

    Kafka aborts a transaction that outlasts the `patience`, which is brought within a minute and Kafka's usual limit.
    """
    return Producer(
        **client_settings(kafka),
        transactional_id=f"{kafka.app}-{owner}",
        transaction_timeout_ms=min(max(patience.us if patience else 0, MINUTE_US), 15 * MINUTE_US) // 1000,
        max_batch_size=480 << 10,  # two fit in a request
        request_timeout_ms=30_000,
        retry_backoff_ms=10,  # the broker turns a transaction away until the last one's markers are written
    )


async def send_batches(
    producer: AIOKafkaProducer, topic: str, number: int, records: Iterable[ProducerRecord]
) -> tuple[list[asyncio.Future], int]:
    """A receipt for each batch, and how many records the last one has."""
    # Once aiokafka has had to ask after one topic, it forgets the leaders of all that it was not told to follow.
    await producer.client.add_topic(topic)
    now_ms = time.time_ns() // 1_000_000  # not the event time, by which old history would expire at once
    receipts = []
    batch = producer.create_batch()
    for key, value, headers in records:
        while batch.append(timestamp=now_ms, key=key, value=value, headers=headers or None) is None:
            receipts.append(await producer.send_batch(batch, topic, partition=number))
            batch = producer.create_batch()
    return [*receipts, await producer.send_batch(batch, topic, partition=number)], batch.record_count()


# MERGED streams/producing.py: Writing to a topic from a command.

Write = Callable[[Mapping[int, Iterable[ProducerRecord]]], None]
"""Writes each partition's records in order. Raises TercetError unless every one is stored."""

_BYTES_A_WRITE = 4 << 20
_BATCH_BYTES = 240 << 10  # four fit in a request
_RECORD_OVERHEAD_BYTES = 20


@contextmanager
def topic_writer(kafka: Kafka, topic: str) -> Iterator[Write]:
    """The producer is idempotent, and has one batch of a partition under way at a time, so retries change nothing."""

    async def make_producer() -> Producer:
        return Producer(**client_settings(kafka), max_batch_size=_BATCH_BYTES, request_timeout_ms=30_000)

    async def send(number: int, records: Iterable[ProducerRecord]) -> None:
        await asyncio.gather(*(await send_batches(producer, topic, number, records))[0])

    async def write(by_partition: Mapping[int, Iterable[ProducerRecord]]) -> None:
        """An idempotent aiokafka producer has no time limit. This one counts from the last batch that went out."""
        sending = asyncio.gather(*map(send, by_partition, by_partition.values()))
        while not sending.done():
            sent = producer.batches_sent
            await asyncio.wait([sending], timeout=BROKER_TIMEOUT_S)
            if producer.batches_sent == sent:
                await asyncio.wait_for(sending, 0)
        await sending

    async def stop() -> None:
        with suppress(TimeoutError):  # it would flush for ever what has already been given up
            await asyncio.wait_for(producer.stop(), 0.5)
        await producer.client.close()

    with event_loop(kafka) as loop:
        producer = loop.run(make_producer())
        try:
            loop.run(asyncio.wait_for(producer.start(), BROKER_TIMEOUT_S))
            yield lambda by_partition: loop.run(write(by_partition))
        except TimeoutError:
            raise TercetError(
                f"Kafka at {kafka.broker} confirmed no write to {topic} for {BROKER_TIMEOUT_S} s. Some records may be stored"
                + throttling.explanation()
            ) from None
        finally:
            loop.run(stop())


def produce(kafka: Kafka, topic: str, records: Iterable[tuple[int, bytes | None, bytes | None]]) -> None:
    """Writes (partition, key, value) in order, however many. Raises TercetError unless every one is stored."""
    waiting = defaultdict[int, list](list)
    size = 0
    with topic_writer(kafka, topic) as write:
        for partition, key, value in records:
            waiting[partition].append((key, value, ()))
            size += len(value or b"") + _RECORD_OVERHEAD_BYTES
            if size >= _BYTES_A_WRITE:
                write(waiting)
                waiting = defaultdict(list)
                size = 0
        write(waiting)
