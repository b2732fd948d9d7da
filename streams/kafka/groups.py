"""Reads a consumer group's offsets as of the end of any transaction that is committing them. Every call blocks."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from kafka import KafkaConsumer, TopicPartition

from .admin import Cluster
from .client import BROKER_TIMEOUT_S, client_settings


@contextmanager
def settled_offsets(cluster: Cluster, group: str, topic: str, partitions: int) -> Iterator[Callable[[], list[int]]]:
    """Yields a function that returns the group's offsets in a topic, all of which the group must commit together.

    A transaction's records may be readable a moment before its offsets are. Only a `read_committed` consumer waits
    for those, and the admin client does not. This consumer never joins the group.
    """
    consumer = KafkaConsumer(
        **client_settings(cluster.kafka, blocking=True),
        group_id=group,
        enable_auto_commit=False,
        isolation_level="read_committed",
        retry_backoff_ms=5,
    )

    def read() -> list[int]:
        consumer.committed(TopicPartition(topic, 0), timeout_ms=2000 * BROKER_TIMEOUT_S)
        offsets = cluster.group_offsets(group, topic, partitions)
        return [offsets.get(number, 0) for number in range(partitions)]

    with closing(consumer):
        yield read
