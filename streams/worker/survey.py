"""Looks over the whole app once a second: are its topics still the same, and how far have all workers come?"""

import asyncio
import time

from kafka.errors import KafkaError

from ...schemas.errors import TercetError
from ..cluster import Cluster, TopicFacts, check_partition_count

_INTERVAL_S = 1.0
_AWAY_S = 3.0  # a look that takes so long has waited for the broker


class Survey:
    def __init__(self, cluster: Cluster, facts: dict[str, TopicFacts]) -> None:
        self._cluster, self._facts = cluster, facts
        self._partitions = facts[cluster.topics.ticks].partitions
        self._goal: tuple[int, list[int]] | None = None
        self._last_goal_us: int | None = None
        self._reachable_since_us = time.time_ns() // 1000
        self._caught_up_us: int | None = None

    async def run(self) -> None:
        """Raises TercetError when a topic is deleted, or the ticks change their partition count."""
        while True:
            began = time.monotonic()
            try:
                await asyncio.to_thread(self._look)
                was_away = time.monotonic() - began > _AWAY_S
            except KafkaError:
                was_away = True
            if was_away:
                self._reachable_since_us = time.time_ns() // 1000
            await asyncio.sleep(_INTERVAL_S)

    def take_silent_since_us(self, idle_us: int) -> int | None:
        """`idle_us` before a moment by which every tick then written has been read, by whichever worker. Given once.

        Producers that could not reach the broker were not silent, so nothing is given for `idle_us` after an outage.
        """
        moment_us, self._caught_up_us = self._caught_up_us, None
        return moment_us - idle_us if moment_us and moment_us - idle_us >= self._reachable_since_us else None

    def _look(self) -> None:
        cluster, topics = self._cluster, self._cluster.topics
        now = cluster.describe()
        for name in (topics.ticks, topics.state, topics.libraries):
            if name in now and now[name].id != self._facts[name].id:
                raise TercetError(f"{name} was deleted and created again while this worker ran")
        if topics.ticks in now:
            check_partition_count(topics, now[topics.ticks].partitions, self._partitions)
        # A busy topic is never read to its end, so take the ends as a goal, and see when the commits pass them.
        if self._goal:
            set_at_us, ends = self._goal
            if any(done < end for done, end in zip(cluster.committed_offsets(self._partitions), ends, strict=True)):
                return
            # The ticks of the goal before may have been forwarded, and only this goal took in their copies.
            self._caught_up_us, self._last_goal_us = self._last_goal_us, set_at_us
        self._goal = time.time_ns() // 1000, cluster.end_offsets(topics.ticks, self._partitions)
