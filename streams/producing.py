"""Writing to a topic from a command."""

from collections.abc import Iterable

from kafka import KafkaProducer
from kafka.producer.future import FutureRecordMetadata

from ..schemas.settings import Kafka
from .cluster import client_settings

_RECORDS_A_FLUSH = 20_000  # the producer's own queue has no bound
_BYTES_A_FLUSH = 8 << 20


def produce(kafka: Kafka, topic: str, records: Iterable[tuple[int, bytes, bytes | None]]) -> int:
    """Writes (partition, key, value) in order, and returns how many. Raises KafkaError unless every one is stored."""
    producer = KafkaProducer(
        **client_settings(kafka),
        batch_size=256 << 10,
        linger_ms=100,
        request_timeout_ms=15_000,
        delivery_timeout_ms=30_000,
        max_in_flight_requests_per_connection=1,  # a first batch that is retried could otherwise be overtaken
    )
    unconfirmed: list[FutureRecordMetadata] = []
    size = count = 0

    def confirm() -> None:
        producer.flush()
        for sent in unconfirmed:
            if sent.failed():
                raise sent.exception
        unconfirmed.clear()

    try:
        for partition, key, value in records:
            unconfirmed.append(producer.send(topic, value, key, partition=partition))
            count, size = count + 1, size + len(value or b"")
            if len(unconfirmed) >= _RECORDS_A_FLUSH or size >= _BYTES_A_FLUSH:
                confirm()
                size = 0
        confirm()
    finally:
        producer.close(timeout=0)
    return count
