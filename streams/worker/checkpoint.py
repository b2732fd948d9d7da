"""Checkpoints: how one partition's records, state and offset are committed together, and when."""

import asyncio
import time
from collections.abc import Mapping

from aiokafka import AIOKafkaProducer, TopicPartition

from ...schemas.topics import Topics
from ..kafka.admin import TopicInfo
from ..kafka.produce import send_batches
from .partition import Partition

# The time between checkpoints, by what is waiting to be committed.
_URGENT_INTERVAL_S = 0.02
_RECORDS_INTERVAL_S = 0.25
_QUIET_INTERVAL_S = 1.0

# In a backlog, it is a multiple of the time that the last checkpoint took, within limits.
_BACKLOG_WORK_RATIO = 8
_MIN_BACKLOG_INTERVAL_S = 1.0
_MAX_BACKLOG_INTERVAL_S = 10.0

_LARGE_CLOSE_BYTES = 128 << 10  # about a hundred decisions, with their outcomes and bars
_MAX_OUTBOX_BYTES = 32 << 20
_KEEPALIVE_INTERVAL_S = 3600  # brokers forget a transactional id that goes unused, by default after a week


async def commit(partition: Partition, producer: AIOKafkaProducer, topic_info: Mapping[str, TopicInfo]) -> int:
    """Writes a partition's records, changed state and offset in one Kafka transaction. Returns the changelog's end.

    The partition must not change until it is marked as committed. After an error the process must end.
    """
    app = partition.config.app
    topics = Topics.of(app)
    await producer.begin_transaction()
    # 1. The records. An output topic may have fewer partitions than the ticks.
    record_sends = []
    for (topic, number), records in partition.outbox.records.items():
        sends, _ = await send_batches(producer, topic, number % topic_info[topic].partitions, records)
        record_sends += sends
    # 2. The state, whose last record holds the offset of the next tick. Compaction removes a key only after a null.
    changes = ((key, value or None, ()) for key, value in partition.changes())
    state_sends, last_batch_size = await send_batches(producer, topics.state, partition.number, changes)
    # 3. The group's offset. Workers resume from the state's, but this one shows lag to each other and to Kafka's tools.
    offsets = {TopicPartition(topics.ticks, partition.number): partition.progress.offset}
    await producer.send_offsets_to_transaction(offsets, app)
    # 4. aiokafka would commit a transaction in which a send has failed, so look at each first.
    *_, last_batch = await asyncio.gather(*record_sends, *state_sends)
    await producer.commit_transaction()
    return last_batch.offset + last_batch_size


class CheckpointSchedule:
    """Decides when to checkpoint, and which partitions.

    Checkpoints come soon when a reader is waiting, and seldom in a backlog, where each would save much the same state.
    All times are on the monotonic clock.
    """

    def __init__(self) -> None:
        self._last_checkpoint = 0.0
        self._last_duration_s = 0.0
        self._next_urgent = 0.0
        self._waiting_bytes = 0
        self._has_waited = False
        self._last_urgent_selection = 0.0
        self._last_keepalive = time.monotonic()

    def is_due(self, partitions: list[Partition], in_backlog: bool) -> bool:
        """Whether it is time for a checkpoint of all partitions."""
        outboxes = [partition.outbox for partition in partitions]
        waiting_bytes = sum(outbox.size_bytes for outbox in outboxes)
        new_bytes = waiting_bytes - self._waiting_bytes
        self._waiting_bytes = waiting_bytes
        if waiting_bytes > _MAX_OUTBOX_BYTES:
            return True
        if in_backlog:
            interval_s = max(_MIN_BACKLOG_INTERVAL_S, _BACKLOG_WORK_RATIO * self._last_duration_s)
            interval_s = min(interval_s, _MAX_BACKLOG_INTERVAL_S)
        elif any(outbox.is_urgent for outbox in outboxes):
            # If many series have just closed, but not in every partition, the next fetch is likely to bring the rest.
            is_partial = new_bytes > _LARGE_CLOSE_BYTES and not all(outbox.is_urgent for outbox in outboxes)
            if is_partial and not self._has_waited:
                self._has_waited = True
                return False
            return time.monotonic() >= self._next_urgent
        elif any(outbox.records for outbox in outboxes):
            # Series close their bars together. Just after they have, a checkpoint is not in the way of a decision.
            interval_s = _RECORDS_INTERVAL_S if new_bytes > 0 else 2 * _RECORDS_INTERVAL_S
        else:
            interval_s = _QUIET_INTERVAL_S
        return time.monotonic() - self._last_checkpoint >= interval_s

    def select(self, partitions: list[Partition]) -> list[Partition]:
        """Returns the partitions to commit at a checkpoint: those that have changed, and once an hour all."""
        if time.monotonic() - self._last_keepalive < _KEEPALIVE_INTERVAL_S:
            return [partition for partition in partitions if partition.has_changed]
        self._last_keepalive = time.monotonic()
        return partitions

    def select_urgent(self, caught_up: list[Partition]) -> list[Partition]:
        """Returns the partitions to commit between checkpoints, so that another's backlog does not delay them."""
        if time.monotonic() - max(self._last_checkpoint, self._last_urgent_selection) < _RECORDS_INTERVAL_S:
            return []
        self._last_urgent_selection = time.monotonic()
        return [partition for partition in caught_up if partition.outbox.is_urgent]

    def record_checkpoint(self, started: float, was_urgent: bool) -> None:
        """Notes that a checkpoint, which began at `started`, has just ended."""
        self._last_checkpoint = time.monotonic()
        self._last_duration_s = self._last_checkpoint - started
        self._waiting_bytes = 0
        self._has_waited = False
        if was_urgent:
            # After a lull, the next may follow at once: the ticks of one close often come in two fetches.
            was_allowed_at = max(self._next_urgent, started - _URGENT_INTERVAL_S)
            self._next_urgent = min(was_allowed_at, started) + self._last_duration_s + _URGENT_INTERVAL_S
