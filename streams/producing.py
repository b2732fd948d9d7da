"""Writing to a topic from a command."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from aiokafka import AIOKafkaProducer

from ..schemas.errors import TercetError
from ..schemas.settings import Kafka
from .blocking import PATIENCE_S, event_loop
from .cluster import client_settings
from .transactions import Record, send_batches

Write = Callable[[Mapping[int, Iterable[Record]]], None]
"""Writes each partition's records in order. Raises TercetError unless every one is stored."""

_BYTES_A_WRITE = 4 << 20
_RECORD_OVERHEAD_BYTES = 20


@contextmanager
def writing(kafka: Kafka, topic: str) -> Iterator[Write]:
    """The producer is idempotent, and has one batch of a partition under way at a time, so retries change nothing."""

    async def make_producer() -> AIOKafkaProducer:
        return AIOKafkaProducer(
            **client_settings(kafka), enable_idempotence=True, max_batch_size=256 << 10, request_timeout_ms=30_000
        )

    async def send(number: int, records: Iterable[Record]) -> None:
        await asyncio.gather(*(await send_batches(producer, topic, number, records))[0])

    async def write(by_partition: Mapping[int, Iterable[Record]]) -> None:
        await asyncio.gather(*map(send, by_partition, by_partition.values()))

    async def stop() -> None:
        with suppress(TimeoutError):  # it would flush for ever what has already been given up
            await asyncio.wait_for(producer.stop(), 0.5)
        await producer.client.close()

    with event_loop(kafka) as loop:
        producer = loop.run(make_producer())
        try:
            loop.run(asyncio.wait_for(producer.start(), PATIENCE_S))
            # An idempotent aiokafka producer has no time limit of its own.
            yield lambda by_partition: loop.run(asyncio.wait_for(write(by_partition), PATIENCE_S))
        except TimeoutError:
            raise TercetError(
                f"Kafka at {kafka.broker} confirmed no write to {topic} for {PATIENCE_S} s. Some records may be stored"
            ) from None
        finally:
            loop.run(stop())


def produce(kafka: Kafka, topic: str, records: Iterable[tuple[int, bytes | None, bytes | None]]) -> None:
    """Writes (partition, key, value) in order, however many. Raises TercetError unless every one is stored."""
    waiting, size = defaultdict[int, list](list), 0
    with writing(kafka, topic) as write:
        for partition, key, value in records:
            waiting[partition].append((key, value, ()))
            size += len(value or b"") + _RECORD_OVERHEAD_BYTES
            if size >= _BYTES_A_WRITE:
                write(waiting)
                waiting, size = defaultdict(list), 0
        write(waiting)
