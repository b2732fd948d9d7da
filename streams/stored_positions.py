"""The topic `<app>.relays`: how far each relay has got.

Kafka keeps a group's offsets only for topics of its own cluster, and by default only for a week. So a relay writes its
offsets as a record, in the transaction that holds its ticks. Kafka Connect's sources do the same (KIP-618).
"""

import msgspec

from ..schemas.errors import TercetError
from ..schemas.topics import POSITIONS
from .kafka.admin import Cluster
from .kafka.consume import read_ranges
from .kafka.produce import ProducerRecord

POSITIONS_PARTITION = 0


class StoredPosition(msgspec.Struct, omit_defaults=True):
    """One relay's place in its source. The record's key is the relay's name."""

    topic: str
    topic_id: str
    """Empty if the source's cluster has no topic ids, or the id is not to be checked."""
    broker: str
    offsets: list[int]
    """By partition, the next to read."""
    ends: list[int]
    """Where each partition ended when it was last fetched."""
    time_us: int
    """When this was written. A running relay writes every few seconds."""
    from_us: int | None = None
    """The `--from` of its first run."""
    in_group: bool = False
    """The same transaction gave its consumer group these offsets, as the source is on the app's cluster."""

    @property
    def lag(self) -> int:
        """How many offsets it had yet to relay when this was written."""
        return sum(max(0, end - offset) for offset, end in zip(self.offsets, self.ends, strict=False))

    def to_record(self, name: str) -> ProducerRecord:
        """Returns the record, for POSITIONS_PARTITION, from which the relay of this name will go on."""
        return name.encode(), msgspec.json.encode(self), ()


def read_stored_positions(
    cluster: Cluster, end: int | None = None, only: str | None = None
) -> dict[str, StoredPosition]:
    """Returns the position of each relay by its name, or of `only` one. Blocks.

    It reads up to the offset `end`, and waits for the transactions before that. By default it stops at the first that
    is open. There are no positions if this login may not see the topic.
    """
    topic = f"{cluster.kafka.app}.{POSITIONS}"
    if end is None:
        if not cluster.describe_topic(topic):
            return {}
        (end,) = cluster.stable_offsets(topic, 1)
    (start,) = cluster.start_offsets(topic, 1)
    latest: dict[bytes, bytes] = {}
    for _, messages in read_ranges(cluster.kafka, topic, {POSITIONS_PARTITION: range(start, end)}):
        latest.update(messages.items())
    positions = {}
    for key, value in latest.items():
        name = key.decode(errors="replace")
        if value and only in (None, name):
            try:
                positions[name] = msgspec.json.decode(value, type=StoredPosition)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise TercetError(f"the record {name!r} of {topic} is not a relay's position") from None
    return positions
