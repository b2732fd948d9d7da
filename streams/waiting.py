"""`tercet status --wait`: waits until an app has processed all that was written before the call."""

import time
from collections.abc import Callable
from functools import partial

from ..schemas.settings import Kafka
from ..schemas.time import MINUTE_US, Span
from .kafka.admin import Cluster, connect
from .kafka.consume import ProgressCallback
from .relay_positions import read_relay_positions

PATIENCE = Span(10 * MINUTE_US)
"""With no timeout, how long it waits for any progress. A new worker may first compile its kernels for minutes."""

_POLL_INTERVAL_S = 0.2


def wait_until_caught_up(kafka: Kafka, timeout: Span | None, advance: ProgressCallback) -> bool:
    """Blocks until relays that are alive, and then the workers, have committed what is waiting. False if it gives up.

    Later ticks are not waited for, so it also ends under load.
    """
    deadline = time.monotonic() + (timeout or PATIENCE).seconds
    with connect(kafka) as cluster:
        # The workers are waited for twice, because a tick that they forward is written to the topic again.
        for stage in (_relay_backlog, _worker_backlog, _worker_backlog):
            count_left = stage(cluster)
            left = count_left()
            total = left
            while left:
                if time.monotonic() > deadline:
                    return False
                advance(total - left, total)
                time.sleep(_POLL_INTERVAL_S)
                before = left
                left = count_left()
                if left < before and not timeout:
                    deadline = time.monotonic() + PATIENCE.seconds
    return True


def _relay_backlog(cluster: Cluster) -> Callable[[], int]:
    """Returns a function that counts what is left of the relays' present backlog."""
    targets = {each.name: sum(each.offsets) + each.lag for each in read_relay_positions(cluster) if each.lag}

    def count_left() -> int:
        now_us = time.time_ns() // 1000
        alive = (each for each in read_relay_positions(cluster) if each.name in targets and each.is_alive(now_us))
        return sum(max(0, targets[each.name] - sum(each.offsets)) for each in alive)

    return count_left if targets else lambda: 0


def _worker_backlog(cluster: Cluster) -> Callable[[], int]:
    """Returns a function that counts what is left of the workers' present backlog."""
    return partial(_uncommitted, cluster, cluster.end_offsets(cluster.topics.ticks, cluster.count_tick_partitions()))


def _uncommitted(cluster: Cluster, ends: list[int]) -> int:
    return sum(max(0, end - offset) for offset, end in zip(cluster.committed_offsets(len(ends)), ends, strict=True))
