"""Where each of an app's relays has got to in its source. It asks Kafka, so it answers for a dead relay too."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from kafka.errors import AuthorizationError

from ..schemas.time import MILLISECOND_US, SECOND_US
from .ingest.positions import CommitMetadata
from .kafka.admin import Cluster
from .stored_positions import StoredPosition, read_stored_positions

_SILENCE_LIMIT_US = 30 * SECOND_US  # several of a running relay's commits


class RelayPosition(NamedTuple):
    """One relay's committed offsets in its source."""

    name: str
    topic: str
    topic_id: str
    """Empty if the source cannot be seen."""
    offsets: list[int]
    """By partition, the next to read."""
    lag: int | None
    seen_us: int | None
    """When it last committed. None for a relay of release 0.2.0."""
    silence_limit_us: int
    from_us: int | None
    """The `--from` of its first run."""
    source_broker: str | None = None
    """Where its source is, if no group has its offsets. Any lag is then what it last saw itself."""

    def is_alive(self, now_us: int) -> bool | None:
        """Whether it has committed as lately as a running relay would have. None if it does not say."""
        return None if self.seen_us is None else now_us - self.seen_us < self.silence_limit_us


def read_relay_positions(cluster: Cluster) -> list[RelayPosition]:
    """Returns the position of each relay that has committed, and that this login may see, by name. Blocks."""
    prefix = f"{cluster.kafka.app}-ingest-"
    positions: list[RelayPosition] = []
    for group in cluster.groups(prefix):
        with suppress(AuthorizationError):
            positions += _positions_of(cluster, group, group.removeprefix(prefix))
    stored = read_stored_positions(cluster)
    positions = [each for each in positions if each.name not in stored or stored[each.name].in_group]
    for name in stored.keys() - {each.name for each in positions}:
        positions.append(_from_record(name, stored[name]))
    return sorted(positions)


def _from_record(name: str, stored: StoredPosition) -> RelayPosition:
    return RelayPosition(
        name=name,
        topic=stored.topic,
        topic_id=stored.topic_id,
        offsets=stored.offsets,
        lag=None if stored.in_group else stored.lag,  # deleting its group is the way to retire such a relay
        seen_us=stored.time_us,
        silence_limit_us=_SILENCE_LIMIT_US,
        from_us=stored.from_us,
        source_broker=stored.broker,
    )


def _positions_of(cluster: Cluster, group: str, name: str) -> Iterator[RelayPosition]:
    """Yields one for each topic that the relay's name has been used for, but for those that it has since left."""
    by_topic = cluster.all_group_commits(group)
    notes = {topic: [_read_note(commit.metadata) for commit in own.values()] for topic, own in by_topic.items()}
    seen_ms = {topic: max((note.at_ms for note in own if note), default=0) for topic, own in notes.items()}
    for topic, commits in by_topic.items():
        if seen_ms[topic] < max(seen_ms.values()):
            continue
        info = cluster.describe_topic(topic)
        partitions = info.partitions if info else max(commits) + 1
        offsets = [commits[number].offset if number in commits else 0 for number in range(partitions)]
        lag = None
        if info:
            # What retention has deleted, and what an open transaction holds back, cannot be relayed.
            firsts = map(max, offsets, cluster.start_offsets(topic, partitions))
            ends = cluster.stable_offsets(topic, partitions)
            lag = sum(max(0, end - first) for first, end in zip(firsts, ends, strict=True))
        elif seen_ms[topic]:
            pairs = zip(notes[topic], commits.values(), strict=True)
            lag = sum(max(0, note.end - commit.offset) for note, commit in pairs if note)
        seen_us = seen_ms[topic] * MILLISECOND_US or None
        from_us = next((note.from_us for note in notes[topic] if note), None)
        yield RelayPosition(name, topic, info.id if info else "", offsets, lag, seen_us, _SILENCE_LIMIT_US, from_us)


def _read_note(metadata: str | None) -> CommitMetadata | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(metadata or "", type=CommitMetadata)
    return None
