"""Checks once a second that the app's topics are unchanged, and how far all of its workers have read."""

import asyncio
import time
from typing import NamedTuple

from kafka.errors import KafkaError

from ...schemas.errors import TercetError
from ..kafka.admin import Cluster, TopicInfo, check_partition_count

_POLL_INTERVAL_S = 1.0
_OUTAGE_S = 3.0  # a poll that takes this long has waited for the broker


class _EndOffsets(NamedTuple):
    """Where each partition of the ticks ended at one moment."""

    time_us: int
    offsets: list[int]


class TopicMonitor:
    """Polls the brokers for changed topics, and for the time up to which the whole group has read every tick.

    A busy topic is never read to its end. So the monitor notes the end offsets, and waits for the group's committed
    offsets to pass them.
    """

    def __init__(self, cluster: Cluster, topic_info: dict[str, TopicInfo]) -> None:
        self._cluster = cluster
        self._topic_info = topic_info
        self._partitions = topic_info[cluster.topics.ticks].partitions
        self._target: _EndOffsets | None = None
        self._previous_target_us: int | None = None
        self._caught_up_us: int | None = None
        self._reachable_since_us = time.time_ns() // 1000

    async def run(self) -> None:
        """Polls for ever. Raises TercetError if a topic is recreated, or the ticks' partition count changes."""
        while True:
            started = time.monotonic()
            try:
                await asyncio.to_thread(self._poll)
                had_outage = time.monotonic() - started > _OUTAGE_S
            except KafkaError:
                had_outage = True
            if had_outage:
                self._reachable_since_us = time.time_ns() // 1000
            await asyncio.sleep(_POLL_INTERVAL_S)

    def take_heartbeat_cutoff_us(self, idle_us: int) -> int | None:
        """Returns the time by which a heartbeat must have fallen due to be sent now. Each time is returned once.

        It lies `idle_us` before a moment by which the group has read every tick then written. There is none for
        `idle_us` after an outage, since producers that could not reach the broker were not silent.
        """
        caught_up_us = self._caught_up_us
        self._caught_up_us = None
        if caught_up_us and caught_up_us - idle_us >= self._reachable_since_us:
            return caught_up_us - idle_us
        return None

    def _poll(self) -> None:
        self._check_topics()
        self._track_progress()

    def _check_topics(self) -> None:
        topics = self._cluster.topics
        current = self._cluster.describe()
        for name in (topics.ticks, topics.state, topics.libraries):
            if name in current and current[name].id != self._topic_info[name].id:
                raise TercetError(f"{name} was deleted and created again while this worker ran")
        if topics.ticks in current:
            check_partition_count(topics, current[topics.ticks].partitions, self._partitions)

    def _track_progress(self) -> None:
        cluster = self._cluster
        if self._target:
            committed = cluster.committed_offsets(self._partitions)
            if any(offset < end for offset, end in zip(committed, self._target.offsets, strict=True)):
                return
            # Ticks before the previous target may have been forwarded, and only this target covers their copies.
            self._caught_up_us = self._previous_target_us
            self._previous_target_us = self._target.time_us
        self._target = _EndOffsets(time.time_ns() // 1000, cluster.end_offsets(cluster.topics.ticks, self._partitions))
