"""Asks the workers to delete, reset or rebuild series, and waits for them. Calls block."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Literal
from uuid import uuid4

from ..schemas.control import SeriesChange, series_hash
from ..schemas.errors import TercetError
from .kafka.admin import Cluster, connect
from .kafka.consume import TopicReader
from .registry import KafkaRegistry, announce_backfill, write_changes
from .relay_positions import read_relay_positions
from .waiting import PATIENCE, wait_until_caught_up
from .worker.state_format import CHANGE_PREFIX, change_key

log = logging.getLogger(__name__)

_SERIES_PER_NOTICE = 20_000  # under half of what a message may hold
_CHECK_INTERVAL_S = 1.0


def change_series(registry: KafkaRegistry, action: Literal["delete", "reset"], names: Sequence[str]) -> bool:
    """Deletes or resets series. Returns False if no worker is running: the first to start will then do it."""
    kafka = registry.kafka
    with connect(kafka) as cluster:
        wait_for_earlier_ticks(cluster)
        ticks = cluster.ensure_topics()[cluster.topics.ticks]
        state_ends = cluster.end_offsets(cluster.topics.state, ticks.partitions)
        notice = SeriesChange(
            version=1,
            id="0",
            action=action,
            series=[],
            ticks_topic_id=ticks.id,
            offsets=cluster.end_offsets(cluster.topics.ticks, ticks.partitions),
            time=datetime.now(UTC),
        )
        hashes = [series_hash(name.encode()) for name in names]
        parts = (hashes[first : first + _SERIES_PER_NOTICE] for first in range(0, len(hashes), _SERIES_PER_NOTICE))
        changes = [notice.model_copy(update={"id": uuid4().hex, "series": part}) for part in parts]
        _write_changes(registry, changes)
        if not _wait_for_partitions(cluster, state_ends, lambda: [change_key(changes[-1].id)]):
            return False
    _write_changes(registry, [change.model_copy(update={"applied": datetime.now(UTC)}) for change in changes])
    return True


def unapplied_changes(registry: KafkaRegistry, names: Collection[str]) -> list[SeriesChange]:
    """Returns the changes to any of these series that some partition has yet to apply."""
    hashes = {series_hash(name.encode()) for name in names}
    changes = [each for each in registry.series_changes() if not each.applied and hashes.intersection(each.series)]
    if not changes:
        return []
    with connect(registry.kafka) as cluster:
        ticks = cluster.ensure_topics()[cluster.topics.ticks]
    applied = {
        (number, key)
        for number, messages in TopicReader(registry.kafka, "state").read()
        for key, _ in messages.items()
        if key.startswith(CHANGE_PREFIX)
    }
    return [
        change
        for change in changes
        if change.is_for(*ticks) and any((n, change_key(change.id)) not in applied for n in range(ticks.partitions))
    ]


def rebuild_backfilled(registry: KafkaRegistry) -> bool:
    """Has the workers rebuild the series that backfills have written to. Returns False if none is running."""
    with connect(registry.kafka) as cluster:
        state_ends = cluster.end_offsets(cluster.topics.state, cluster.count_tick_partitions())
        tokens = {announce_backfill(registry.kafka, marked=True)}

        def markers() -> list[bytes]:
            tokens.add(registry.catch_up().backfill_token)  # a later backfill's rebuild includes this one's
            return [token.encode() for token in tokens if token]

        return _wait_for_partitions(cluster, state_ends, markers)


def wait_for_earlier_ticks(cluster: Cluster) -> None:
    """A tick that is still with a relay, or in another series' partition, would be counted after the change.

    Any other unread tick would give a deleted series records that are newer than its deletion, and so are shown.
    """
    cluster.count_tick_partitions()  # raises if there is no such app
    if cluster.group_members(cluster.kafka.app):
        if not wait_until_caught_up(cluster.kafka, None, lambda *_: None):
            raise TercetError(f"nothing was changed, as the workers have made no progress for {PATIENCE}")
    elif cluster.lag():
        raise TercetError("nothing was changed, as unread ticks must come first and no worker is running: start one")


def warn_of_stopped_relays(cluster: Cluster) -> None:
    """Names each relay that could still bring earlier ticks. Call it while the user can decline the change."""
    now_us = time.time_ns() // 1000
    for relay in read_relay_positions(cluster):
        if relay.lag and not relay.is_alive(now_us):
            log.warning(
                f"The relay {relay.name} has stopped, with {relay.lag:,} messages unread. Any ticks of these series "
                "among them will count as new ones."
            )


def _write_changes(registry: KafkaRegistry, changes: list[SeriesChange]) -> None:
    records = [(change.key, change.model_dump_json().encode()) for change in changes]
    write_changes(registry.kafka, records)
    registry.write(records)


def _wait_for_partitions(cluster: Cluster, state_ends: list[int], find_markers: Callable[[], list[bytes]]) -> bool:
    """Follows the state topic from these offsets until every partition has written one of the markers.

    Returns False once no worker is running, and raises TercetError if they are running and do not get it done.
    """
    kafka = cluster.kafka
    waiting = set(range(len(state_ends)))
    markers: list[bytes] = []
    deadline = time.monotonic() + PATIENCE.seconds
    next_check = 0.0

    def has_no_worker() -> bool:
        nonlocal next_check
        if time.monotonic() < next_check:
            return False
        if time.monotonic() > deadline:
            raise TercetError(
                f"the workers have not done this within {PATIENCE}, but will if they can. See `tercet status`, and "
                "check that they are of this release"
            )
        markers[:] = find_markers()
        next_check = time.monotonic() + _CHECK_INTERVAL_S
        return not cluster.group_members(kafka.app)

    with closing(TopicReader(kafka, "state").read(has_no_worker, skip_to=state_ends)) as fetches:
        for number, messages in fetches:
            if number in waiting and any(marker in messages.data for marker in markers):
                waiting.remove(number)
                deadline = time.monotonic() + PATIENCE.seconds
            if not waiting:
                return True
    return False
