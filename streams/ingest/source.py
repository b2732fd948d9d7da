"""The topic that a relay reads, and where in it the relay starts."""

import time
from typing import NamedTuple

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.settings.connection import SourceKafka
from ...schemas.time import SECOND_US, iso
from ...schemas.topics import Acl, Topics
from ..kafka.admin import Cluster, open_cluster, require_acls, translated_errors


class Start(NamedTuple):
    """Where a relay starts if it has never committed. By default, at the topic's beginning."""

    is_at_end: bool = False
    from_us: int | None = None
    """At the first record of each partition whose Kafka timestamp is not before this."""

    def __str__(self) -> str:
        if self.from_us is not None:
            return iso(self.from_us)
        return "its end" if self.is_at_end else "its beginning"


class SourceTopic:
    """The topic that is relayed, on the cluster that `kafka` names. Every call blocks, and may raise TercetError."""

    def __init__(self, kafka: Kafka, topic: str, relay: str | None) -> None:
        self._cluster = open_cluster(kafka)
        self.kafka = kafka
        self.topic = topic
        self.topic_id = ""
        """Known once its partitions have been counted, if its cluster has topic ids."""
        self.is_remote = isinstance(kafka, SourceKafka)
        self.name = relay or topic
        self.relay_id = f"ingest-{self.name}"
        self.group = f"{kafka.app}-{self.relay_id}"

    def close(self) -> None:
        self._cluster.close()

    def check(self, app_cluster: Cluster) -> None:
        """Raises TercetError unless the topic exists, may be read, and is not the app's own."""
        if self.is_remote:
            self.check_readable()
        if self.topic in app_cluster.topic_names.values() and (not self.is_remote or self.is_on(app_cluster)):
            raise TercetError(f"{self.topic} is one of the app's own topics: name one that it should read")
        self.count_partitions()

    def check_readable(self) -> None:
        """Raises TercetError unless the topic exists and may be read."""
        with translated_errors(self.kafka):
            require_acls(self._cluster, [Acl("Read", "topic", self.topic)])
        self.count_partitions()

    def is_on(self, cluster: Cluster) -> bool:
        """Whether that cluster has this very topic, and not only one of its name."""
        info = cluster.describe_topic(self.topic)
        return info is not None and info.id == self.topic_id

    def count_partitions(self) -> int:
        """Raises TercetError if the topic is missing, or has been created again."""
        with translated_errors(self.kafka):
            info = self._cluster.describe_topic(self.topic)
        if info is None:
            raise TercetError(f"there is no topic {self.topic!r} at {self.kafka.broker}, or it may not be read")
        self.topic_id = self.topic_id or info.id
        if info.id != self.topic_id:
            advice = "give a new --relay" if self.is_remote else "start again"
            raise TercetError(f"{self.topic} was deleted and created again: {advice} to relay the new one")
        return info.partitions

    def offsets_of(self, start: Start) -> list[int]:
        """Returns the offset at which a new relay starts in each partition."""
        if start.from_us is None:
            return self.end_offsets() if start.is_at_end else self.start_offsets()
        ends = self.end_offsets()
        with translated_errors(self.kafka):
            offsets = self._cluster.offsets_at(self.topic, len(ends), -(-start.from_us // 1000))
        if offsets == ends and start.from_us > time.time() * SECOND_US:
            raise TercetError(f"--from {start} is in the future: to skip all that {self.topic} holds, give --new")
        return offsets

    def start_offsets(self) -> list[int]:
        with translated_errors(self.kafka):
            return self._cluster.start_offsets(self.topic, self.count_partitions())

    def end_offsets(self) -> list[int]:
        with translated_errors(self.kafka):
            return self._cluster.end_offsets(self.topic, self.count_partitions())

    def is_ticks_topic(self) -> bool:
        """Whether it is the ticks topic of another Tercet app, which shows in the state topic beside it."""
        app, _, _ = self.topic.rpartition(".")
        topics = Topics.of(app)
        with translated_errors(self.kafka):
            return self.topic == topics.ticks and self._cluster.describe_topic(topics.state) is not None
