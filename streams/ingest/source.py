"""The topic that a relay reads, and where in it the relay starts."""

import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.time import SECOND_US, iso
from ...schemas.topics import Topics
from ..kafka.admin import Cluster


class Start(NamedTuple):
    """Where a relay starts if it has never committed. By default, at the topic's beginning."""

    is_at_end: bool = False
    from_us: int | None = None
    """At the first record of each partition whose Kafka timestamp is not before this."""

    def __str__(self) -> str:
        if self.from_us is not None:
            return iso(self.from_us)
        return "its end" if self.is_at_end else "its beginning"


class CommitMetadata(msgspec.Struct, omit_defaults=True):
    """What a relay commits beside each offset, as JSON."""

    at_ms: int
    """When it committed. It does so every few seconds, so this says whether it is alive."""
    end: int
    """Where the source's partition ended when it was last fetched."""
    from_us: int | None = None
    """The `--from` of its first run."""


class SourceTopic:
    """The topic that is relayed: its partitions, and the relay's offsets in them. Every call blocks."""

    def __init__(self, kafka: Kafka, topic: str, relay: str | None) -> None:
        self._cluster = Cluster(kafka)
        self._topic_id: str | None = None
        self.topic = topic
        self.relay_id = f"ingest-{relay or topic}"
        self.group = f"{kafka.app}-{self.relay_id}"
        """The consumer group that holds the offsets. Nothing joins it."""

    def close(self) -> None:
        self._cluster.close()

    def count_partitions(self) -> int:
        """Raises TercetError if the topic is the app's own, is missing, or has been created again."""
        if self.topic in self._cluster.topics:
            raise TercetError(f"{self.topic} is one of the app's own topics: name one that it should read")
        info = self._cluster.describe_topic(self.topic)
        if info is None:
            raise TercetError(
                f"there is no topic {self.topic!r} at {self._cluster.kafka.broker}, or it may not be read"
            )
        self._topic_id = self._topic_id or info.id
        if info.id != self._topic_id:
            raise TercetError(f"{self.topic} was deleted and created again: start again to relay the new one")
        return info.partitions

    def committed_offsets(self) -> dict[int, int]:
        """Empty if this relay has never committed."""
        return self._cluster.group_offsets(self.group, self.topic, self.count_partitions())

    def committed_from_us(self) -> int | None:
        """Returns the `--from` with which this relay first started, if it had one."""
        for commit in self._cluster.group_commits(self.group, self.topic, self.count_partitions()).values():
            with suppress(msgspec.DecodeError):  # an earlier release or another tool has set the offset
                return msgspec.json.decode(commit.metadata or "", type=CommitMetadata).from_us
        return None

    def offsets_of(self, start: Start) -> list[int]:
        """Returns the offset at which a new relay starts in each partition."""
        if start.from_us is None:
            return self.end_offsets() if start.is_at_end else self.start_offsets()
        ends = self.end_offsets()
        offsets = self._cluster.offsets_at(self.topic, len(ends), -(-start.from_us // 1000))
        if offsets == ends and start.from_us > time.time() * SECOND_US:
            raise TercetError(f"--from {start} is in the future: to skip all that {self.topic} holds, give --new")
        return offsets

    def start_offsets(self) -> list[int]:
        return self._cluster.start_offsets(self.topic, self.count_partitions())

    def end_offsets(self) -> list[int]:
        return self._cluster.end_offsets(self.topic, self.count_partitions())

    def is_ticks_topic(self) -> bool:
        """Whether it is the ticks topic of another Tercet app, which shows in the state topic beside it."""
        app, _, _ = self.topic.rpartition(".")
        topics = Topics.of(app)
        return self.topic == topics.ticks and self._cluster.describe_topic(topics.state) is not None
