"""A checkpoint: one partition's records, changed state and offset, in one Kafka transaction."""

import asyncio
import time
from collections.abc import Mapping

from aiokafka import AIOKafkaProducer, TopicPartition

from ...schemas.topics import Topics
from ..kafka.admin import TopicInfo
from ..kafka.produce import send_batches
from .partition import Partition

_URGENT_S = 0.04
_OUTPUT_S = 0.25
_QUIET_S = 1.0
_BACKLOG_S = (1.0, 10.0)
_BACKLOG_WORK_RATIO = 8
_MOST_OUTBOX_BYTES = 32 << 20
_RENEW_S = 3600  # brokers forget a transactional id that goes unused, by default after a week


async def commit(partition: Partition, producer: AIOKafkaProducer, facts: Mapping[str, TopicInfo]) -> None:
    """The partition must not change meanwhile. After an error it is unusable, and the process must end."""
    app = partition.job.app
    topics = Topics.of(app)
    await producer.begin_transaction()
    # 1. The records. An output topic may have fewer partitions than the ticks.
    receipts = []
    for (topic, number), records in partition.outbox.records.items():
        receipts += (await send_batches(producer, topic, number % facts[topic].partitions, records))[0]
    # 2. The state, which ends with the offset that it stands at.
    changes = ((key, value, ()) for key, value in partition.changes())
    state_receipts, in_last_batch = await send_batches(producer, topics.state, partition.number, changes)
    # 3. The group's offset. Workers go by the state's, but this one shows lag to each other and to every Kafka tool.
    offsets = {TopicPartition(topics.ticks, partition.number): partition.progress.offset}
    await producer.send_offsets_to_transaction(offsets, app)
    # 4. aiokafka would commit a transaction in which a send has failed, so look at each first.
    *_, last_batch = await asyncio.gather(*receipts, *state_receipts)
    await producer.commit_transaction()
    # 5. Only now RocksDB, so that it never holds what may be aborted.
    partition.note_committed(last_batch.offset + in_last_batch)


class CheckpointSchedule:
    """Checkpoints come soon when a reader waits, and seldom in a backlog, where each would save much the same state."""

    def __init__(self) -> None:
        self._ended = 0.0
        self._took_s = 0.0
        self._live_picked = 0.0
        self._renewed = time.monotonic()

    def pick(self, partitions: list[Partition]) -> list[Partition]:
        """Those that have changed, and now and then all."""
        if time.monotonic() - self._renewed < _RENEW_S:
            return [partition for partition in partitions if partition.has_changed]
        self._renewed = time.monotonic()
        return partitions

    def pick_live(self, caught_up: list[Partition]) -> list[Partition]:
        """Those whose readers should not wait for the next checkpoint of another partition's backlog."""
        if time.monotonic() - max(self._ended, self._live_picked) < _OUTPUT_S:
            return []
        self._live_picked = time.monotonic()
        return [partition for partition in caught_up if partition.outbox.is_urgent]

    def note_checkpoint(self, began: float) -> None:
        self._ended = time.monotonic()
        self._took_s = self._ended - began

    def is_due(self, partitions: list[Partition], in_backlog: bool) -> bool:
        outboxes = [partition.outbox for partition in partitions]
        if sum(outbox.size for outbox in outboxes) > _MOST_OUTBOX_BYTES:
            return True
        if in_backlog:
            interval_s = min(max(_BACKLOG_S[0], _BACKLOG_WORK_RATIO * self._took_s), _BACKLOG_S[1])
        elif any(outbox.is_urgent for outbox in outboxes):
            interval_s = _URGENT_S
        else:
            interval_s = _OUTPUT_S if any(outbox.records for outbox in outboxes) else _QUIET_S
        return time.monotonic() - self._ended >= interval_s
