"""Where a relay keeps its position: always on the app's cluster, so that one transaction holds it and the ticks."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition

from ...schemas.errors import TercetError
from ...schemas.roles import position_acls
from ...schemas.topics import POSITIONS
from ..kafka.admin import Cluster, connect, require_acls
from ..kafka.produce import send_batches
from ..kafka.security import NotAllowed
from ..stored_positions import POSITIONS_PARTITION, StoredPosition, read_stored_positions
from .source import SourceTopic

log = logging.getLogger(__name__)


class Position(NamedTuple):
    """How far a relay has got."""

    offsets: dict[int, int]
    """By partition, the next to read. Empty if the relay has never committed."""
    from_us: int | None = None
    """The `--from` of its first run."""


class CommitMetadata(msgspec.Struct, omit_defaults=True):
    """What a relay commits beside each offset of its group, as JSON."""

    at_ms: int
    """When it committed. It does so every few seconds, so this says whether it is alive."""
    end: int
    """Where the source's partition ended when it was last fetched."""
    from_us: int | None = None
    """The `--from` of its first run."""


class PositionStore:
    """Keeps one relay's position in the app's topic of positions, where it never expires.

    If the source is on the app's cluster, the offsets also go to a consumer group that nothing joins. Kafka's tools can
    show and move those, so they come first for as long as the brokers keep them.
    """

    def __init__(self, cluster: Cluster, source: SourceTopic) -> None:
        """Creates the topic if it is missing. `cluster` is the app's."""
        self._cluster = cluster
        self._source = source
        self._topic = f"{cluster.kafka.app}.{POSITIONS}"
        self._has_topic = self._open_topic()

    def load(self) -> Position:
        """Blocks. The answer is final only once the relay's producer has started, and so fenced the last one."""
        source = self._source
        stored = self._load_record()
        # A relay may be given --source-broker only so that it reads the same topic under another login.
        is_local = source.is_on(self._cluster)
        if not stored:
            return self._load_group() if is_local else Position({})
        if stored.in_group and is_local:
            in_group = self._load_group()
            if stored.topic_id != source.topic_id:
                return in_group
            return Position(dict(enumerate(stored.offsets)) | in_group.offsets, stored.from_us)
        has_other_id = stored.topic_id and source.topic_id and stored.topic_id != source.topic_id
        if stored.topic != source.topic or has_other_id or len(stored.offsets) > source.count_partitions():
            raise TercetError(
                f"the relay {source.name!r} has read {stored.topic} at {stored.broker}, and {source.topic} at "
                f"{source.kafka.broker} is another topic, or has been created again. Its offsets mean nothing there: "
                "give a new --relay, with --from or --new if some of its messages have been relayed"
            )
        return Position(dict(enumerate(stored.offsets)), stored.from_us)

    async def send(self, producer: AIOKafkaProducer, position: Position, ends: list[int]) -> list[asyncio.Future]:
        """Adds the position and the source's ends to the open transaction. Returns the acknowledgements to await."""
        source = self._source
        stored = StoredPosition(
            topic=source.topic,
            topic_id=source.topic_id,
            broker=source.kafka.broker,
            offsets=list(position.offsets.values()),
            ends=ends,
            time_us=time.time_ns() // 1000,
            from_us=position.from_us,
            in_group=not source.is_remote,
        )
        acks: list[asyncio.Future] = []
        if self._has_topic:
            acks, _ = await send_batches(producer, self._topic, POSITIONS_PARTITION, [stored.to_record(source.name)])
        if stored.in_group:
            await producer.send_offsets_to_transaction(group_commits(stored), source.group)
        return acks

    def _open_topic(self) -> bool:
        """Returns whether the topic may be used. The ACLs that release 0.2.0 planned do not cover it."""
        kafka = self._cluster.kafka
        try:
            with connect(kafka, [POSITIONS]) as cluster:
                cluster.ensure_topics()[self._topic]  # raises if we may not see it
                require_acls(cluster, position_acls(kafka.app))
        except NotAllowed as error:
            if self._source.is_remote:
                raise
            log.warning(f"Kafka will forget this relay's position if it is stopped for about a week, as {error}")
            return False
        return True

    def _load_record(self) -> StoredPosition | None:
        if not self._has_topic:
            return None
        # Another relay's open transaction may come before our last commit, so the stable offset will not do.
        (end,) = self._cluster.end_offsets(self._topic, 1)
        return read_stored_positions(self._cluster, end, only=self._source.name).get(self._source.name)

    def _load_group(self) -> Position:
        source = self._source
        commits = self._cluster.group_commits(source.group, source.topic, source.count_partitions())
        offsets = {number: commit.offset for number, commit in commits.items()}
        for commit in commits.values():
            with suppress(msgspec.DecodeError):  # an earlier release or another tool has set the offset
                return Position(offsets, msgspec.json.decode(commit.metadata or "", type=CommitMetadata).from_us)
        return Position(offsets)


def group_commits(position: StoredPosition) -> dict[TopicPartition, tuple[int, str]]:
    """Returns a position as its group's offsets, each with its metadata."""
    commits = {}
    for number, (offset, end) in enumerate(zip(position.offsets, position.ends, strict=True)):
        metadata = CommitMetadata(position.time_us // 1000, end, position.from_us)
        commits[TopicPartition(position.topic, number)] = (offset, msgspec.json.encode(metadata).decode())
    return commits
