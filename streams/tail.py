"""Follows one of an app's topics, as any reader should: committed records only."""

import json
from collections.abc import Callable, Generator
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from ..schemas.control import MANIFEST_PREFIX
from ..schemas.errors import TercetError
from ..schemas.settings import Kafka
from ..schemas.settings.companions import COMPANION_KINDS
from .cluster import client_settings, connect

FOLLOWED = ("decisions", "outcomes", *COMPANION_KINDS, "bars", "rejects", "ticks", "libraries")


def follow(
    kafka: Kafka, topic: str = "decisions", until: Callable[[], bool] = lambda: False, from_start: bool = True
) -> Generator[dict[str, Any], None, None]:
    """Yields records in the order of each partition.

    `until` is asked between polls. Once it is true, what the topic then holds is read to its end, and no more.
    """
    kind = topic.removeprefix(f"{kafka.app}.")
    if kind not in FOLLOWED:
        raise TercetError(f"cannot follow {topic!r}: choose one of {', '.join(FOLLOWED)}")
    for message in messages(kafka, kind, until, from_start):
        if kind == "rejects":
            headers = {name: _text(value) for name, value in message.headers}
            yield headers | {"key": _text(message.key), "tick": _text(message.value)}
        elif kind == "ticks":  # producers may have written anything
            yield {"key": _text(message.key), "tick": _text(message.value)}
        elif message.value and (kind != "libraries" or (message.key or b"").startswith(MANIFEST_PREFIX)):
            try:
                yield json.loads(message.value)
            except ValueError:
                raise TercetError(f"offset {message.offset} of {message.topic} is not JSON") from None


def messages(
    kafka: Kafka, kind: str, until: Callable[[], bool], from_start: bool = True, only_partition: int | None = None
) -> Generator[ConsumerRecord, None, None]:
    with connect(kafka, [kind]) as cluster:
        topic = cluster.needed[kind]
        count = cluster.ensure_topics()[topic].partitions
        partitions = [TopicPartition(topic, number) for number in range(count) if only_partition in (None, number)]
        consumer = KafkaConsumer(
            **client_settings(kafka),
            isolation_level="read_committed",
            auto_offset_reset="earliest" if from_start else "latest",
            enable_auto_commit=False,
            fetch_max_wait_ms=100,
            max_poll_records=10_000,
            reconnect_backoff_max_ms=1000,
        )
        try:
            consumer.assign(partitions)
            ends: dict[TopicPartition, int] = {}
            while not ends or any(consumer.position(partition) < end for partition, end in ends.items()):
                if not ends and until():
                    offsets = cluster.end_offsets(topic, count)
                    ends = {partition: offsets[partition.partition] for partition in partitions}
                for records in consumer.poll(timeout_ms=200).values():
                    yield from records
        finally:
            consumer.close()


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")
