"""The ticks that an app's workers had yet to read at a snapshot, each exactly once.

A tick on another partition than its series' is copied there by a worker, and only the copy counts. So the original is
taken only if no worker can have copied it, which is so in a partition that has been idle since its checkpoint.
Otherwise its copy is taken, or it belongs to the time after the snapshot.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...models.events import EVERY_SERIES
from ...schemas.ticks import MAX_NAME_BYTES
from ..decode import DecodedTicks, TickDecoder
from ..kafka.admin import Cluster
from ..kafka.batches import KEY_END, KEY_START, OFFSET
from ..kafka.consume import read_ranges
from ..kafka.produce import ProducerRecord, home_partition
from .snapshot import Snapshot

log = logging.getLogger(__name__)


class UnreadTick(NamedTuple):
    """One tick, event, heartbeat or set of known values."""

    key: bytes
    """Its series. One that is to be rejected keeps its own key, which may be empty."""
    text: bytes
    kind: str
    """`heartbeat`, `copy` for a worker's copy of a message to every series, or else `tick`."""


def next_offsets(cluster: Cluster, snapshot: Snapshot) -> list[int]:
    """Returns the offset of the first unread tick in each partition of the ticks."""
    ticks = cluster.topics.ticks
    offsets = cluster.start_offsets(ticks, len(snapshot.tick_ends))
    if snapshot.header.ticks_topic_id == snapshot.topics[ticks].id:  # or else all of the topic is new
        for number, progress in enumerate(snapshot.progress[: len(offsets)]):
            if progress and progress.offset < offsets[number]:
                log.warning(f"{ticks}/{number} has lost {offsets[number] - progress.offset:,} messages unread.")
            offsets[number] = max(offsets[number], progress.offset if progress else 0)
    return offsets


def read_unread(cluster: Cluster, snapshot: Snapshot, offsets: list[int]) -> Iterator[list[UnreadTick]]:
    """Yields the unread ticks from these offsets on, each series' in the order in which a worker would count them."""
    partitions = snapshot.header.partitions
    decoder = TickDecoder(snapshot.header.layout)
    ranges = dict(enumerate(map(range, offsets, snapshot.tick_ends)))
    copied_until = {number: progress.published for number, progress in enumerate(snapshot.progress) if progress}
    # A copy is written after all that its partition holds, so the ticks that are at home come first.
    for wants_home, numbers in (True, ranges.keys()), (False, snapshot.idle):
        for number, messages in read_ranges(cluster.kafka, cluster.topics.ticks, {n: ranges[n] for n in numbers}):
            decoded = decoder.decode(messages)
            is_rejected = _will_be_rejected(decoded, partitions)
            is_home = is_rejected | (decoded.hashes[decoded.series] % partitions == number)
            is_copy = np.zeros(len(is_home), bool)
            is_copy[[index for index, each in (decoded.events | decoded.known).items() if each.copied]] = True
            is_stray = ~is_home & ~is_copy & (decoded.raw.spans[:, OFFSET] >= copied_until.get(number, 0))
            yield _ticks_of(decoded, is_home if wants_home else is_stray, is_rejected, is_copy)


def route_unread(ticks: list[UnreadTick], partitions: int) -> Mapping[int, list[ProducerRecord]]:
    """Returns the records that put ticks into a ticks topic of so many partitions."""
    homes = {key: [home_partition(key, partitions)] for key in {tick.key for tick in ticks}}
    by_partition: dict[int, list[ProducerRecord]] = {}
    for key, text, kind in ticks:
        for number in range(partitions) if kind == "copy" and key == EVERY_SERIES.encode() else homes[key]:
            by_partition.setdefault(number, []).append((key or None, text, ()))
    return by_partition


def _will_be_rejected(decoded: DecodedTicks, partitions: int) -> np.ndarray:
    """Marks the ticks that a worker rejects wherever it finds them."""
    is_rejected = np.array([not 0 < len(name) <= MAX_NAME_BYTES for name in decoded.names], bool)[decoded.series]
    if partitions > 1:
        is_unkeyed = decoded.raw.spans[:, KEY_END] == decoded.raw.spans[:, KEY_START]
        is_unkeyed[[*decoded.events, *decoded.known]] = False
        is_rejected |= is_unkeyed
    is_rejected[list(decoded.rejected)] = True
    return is_rejected


def _ticks_of(
    decoded: DecodedTicks, is_wanted: np.ndarray, is_rejected: np.ndarray, is_copy: np.ndarray
) -> list[UnreadTick]:
    is_heartbeat = np.isnan(decoded.values).all(axis=1) & ~is_rejected
    is_heartbeat[[*decoded.events, *decoded.known]] = False
    kinds = np.select([is_copy, is_heartbeat], ["copy", "heartbeat"], "tick")
    raw = decoded.raw._replace(spans=decoded.raw.spans[is_wanted])
    columns = (column[is_wanted].tolist() for column in (decoded.series, is_rejected, kinds))
    return [
        UnreadTick(key if rejected else decoded.names[series], text, kind)
        for (key, text), series, rejected, kind in zip(raw.items(), *columns, strict=True)
    ]
