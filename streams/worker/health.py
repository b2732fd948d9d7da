"""Ends the process on any failure or stall. Whatever was not committed is then done again by the next owner."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from aiokafka.errors import IllegalOperation, KafkaError, ProducerFenced
from kafka.errors import KafkaError as AdminError

from ...schemas.errors import TercetError
from ..kafka.admin import Cluster, TopicInfo, check_partition_count
from ..kafka.client import throttling

log = logging.getLogger(__name__)


def end_process(problem: str | None = None) -> NoReturn:
    """At once: an orderly exit would wait for the broker."""
    if problem:
        log.critical(f"tercet: {problem}")
    os._exit(1 if problem else 0)


@contextmanager
def fatal_errors() -> Iterator[None]:
    """Left to itself, Faust restarts a failed agent at the next batch, on state that the failure has half changed."""
    try:
        yield
    except TercetError as error:
        end_process(str(error))
    except ProducerFenced:
        end_process(
            "another worker has taken over a partition of this one, which was too slow or cut off"
            + throttling.explanation()
        )
    except IllegalOperation:  # how aiokafka answers a send once the transaction has failed behind it
        end_process(
            "Kafka ended this worker's transaction, as it does when another worker takes a partition over"
            + throttling.explanation()
        )
    except (KafkaError, AdminError) as error:
        end_process(f"Kafka failed: {error.__cause__ or error!r}{throttling.explanation()}")
    except Exception as error:
        log.exception("the worker failed")
        end_process(f"the worker failed: {error!r}")


class Watchdog:
    """Holds deadlines on a thread of its own, so it depends on neither the broker nor the event loop."""

    def __init__(self, patience_s: float) -> None:
        self.patience_s = patience_s
        self.hint = ""
        """The likely cause, for the last words."""
        self._started: dict[str, tuple[float, float]] = {}
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def expect(self, task: str, within_s: float | None = None) -> None:
        """Starts the task's time, or starts it again."""
        self._started[task] = time.monotonic(), within_s or self.patience_s

    def done(self, task: str) -> None:
        self._started.pop(task, None)

    @contextmanager
    def watching(self, task: str) -> Iterator[Callable[[], None]]:
        """Yields a function that starts the task's time again."""
        self.expect(task)
        try:
            yield lambda: self.expect(task)
        finally:
            self.done(task)

    def _watch(self) -> None:
        while True:
            time.sleep(0.25)
            for task, (started, limit_s) in self._started.copy().items():
                if time.monotonic() - started > limit_s:
                    hint = self.hint and f": {self.hint}"
                    end_process(f"no progress in {task} for {limit_s:g} s{hint}{throttling.explanation()}")


# MERGED streams/worker/survey.py: Looks over the whole app once a second: are its topics still the same, and how far have all workers come?

_INTERVAL_S = 1.0
_AWAY_S = 3.0  # a look that takes so long has waited for the broker


class TopicMonitor:
    def __init__(self, cluster: Cluster, facts: dict[str, TopicInfo]) -> None:
        self._cluster = cluster
        self._facts = facts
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
            except AdminError:
                was_away = True
            if was_away:
                self._reachable_since_us = time.time_ns() // 1000
            await asyncio.sleep(_INTERVAL_S)

    def take_silent_since_us(self, idle_us: int) -> int | None:
        """`idle_us` before a moment by which every tick then written has been read, by whichever worker. Given once.

        Producers that could not reach the broker were not silent, so nothing is given for `idle_us` after an outage.
        """
        moment_us = self._caught_up_us
        self._caught_up_us = None
        return moment_us - idle_us if moment_us and moment_us - idle_us >= self._reachable_since_us else None

    def _look(self) -> None:
        cluster = self._cluster
        topics = self._cluster.topics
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
            self._caught_up_us = self._last_goal_us
            self._last_goal_us = set_at_us
        self._goal = time.time_ns() // 1000, cluster.end_offsets(topics.ticks, self._partitions)
