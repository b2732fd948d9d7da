"""Where a relay keeps its position: always on the app's cluster, so that one transaction holds it and the ticks."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple, Protocol

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition

from ...schemas.errors import TercetError
from ...schemas.topics import POSITIONS
from ..kafka.admin import Cluster
from ..kafka.produce import send_batches
from ..remote_positions import POSITIONS_PARTITION, RemotePosition, read_remote_positions
from .source import SourceTopic


class Position(NamedTuple):
    """How far a relay has got."""

    offsets: dict[int, int]
    """By partition, the next to read. Empty if the relay has never committed."""
    from_us: int | None = None
    """The `--from` of its first run."""


class PositionStore(Protocol):
    """Keeps one relay's position."""

    def load(self) -> Position:
        """Blocks. The answer is final only once the relay's producer has started, and so fenced the last one."""

    async def send(self, producer: AIOKafkaProducer, position: Position, ends: list[int]) -> list[asyncio.Future]:
        """Adds the position and the source's ends to the open transaction. Returns the acknowledgements to await."""


def position_store(cluster: Cluster, source: SourceTopic) -> PositionStore:
    """Returns the store for this source. `cluster` is the app's."""
    return (_TopicPositions if source.is_remote else _GroupPositions)(cluster, source)


class CommitMetadata(msgspec.Struct, omit_defaults=True):
    """What a relay commits beside each offset of its group, as JSON."""

    at_ms: int
    """When it committed. It does so every few seconds, so this says whether it is alive."""
    end: int
    """Where the source's partition ended when it was last fetched."""
    from_us: int | None = None
    """The `--from` of its first run."""


class _GroupPositions:
    """For a source on the app's cluster: the offsets of a consumer group that nothing joins."""

    def __init__(self, cluster: Cluster, source: SourceTopic) -> None:
        self._cluster = cluster
        self._source = source

    def load(self) -> Position:
        source = self._source
        commits = self._cluster.group_commits(source.group, source.topic, source.count_partitions())
        offsets = {number: commit.offset for number, commit in commits.items()}
        for commit in commits.values():
            with suppress(msgspec.DecodeError):  # an earlier release or another tool has set the offset
                return Position(offsets, msgspec.json.decode(commit.metadata or "", type=CommitMetadata).from_us)
        return Position(offsets)

    async def send(self, producer: AIOKafkaProducer, position: Position, ends: list[int]) -> list[asyncio.Future]:
        now_ms = time.time_ns() // 1_000_000
        commits = {}
        for number, offset in position.offsets.items():
            metadata = msgspec.json.encode(CommitMetadata(now_ms, ends[number], position.from_us)).decode()
            commits[TopicPartition(self._source.topic, number)] = (offset, metadata)
        await producer.send_offsets_to_transaction(commits, self._source.group)
        return []


class _TopicPositions:
    """For a source on another cluster: a record in the app's topic of positions."""

    def __init__(self, cluster: Cluster, source: SourceTopic) -> None:
        self._cluster = cluster
        self._source = source
        self._topic = cluster.topic_names[POSITIONS]

    def load(self) -> Position:
        source = self._source
        # Another relay's open transaction may come before our last commit, so the stable offset will not do.
        (end,) = self._cluster.end_offsets(self._topic, 1)
        stored = read_remote_positions(self._cluster, end, only=source.name).get(source.name)
        if stored is None:
            # A relay may be given --source-broker only so that it reads the same topic under another login.
            is_same_topic = source.is_on(self._cluster)
            return _GroupPositions(self._cluster, source).load() if is_same_topic else Position({})
        has_other_id = stored.topic_id and source.topic_id and stored.topic_id != source.topic_id
        if stored.topic != source.topic or has_other_id or len(stored.offsets) > source.count_partitions():
            raise TercetError(
                f"the relay {source.name!r} has read {stored.topic} at {stored.broker}, and {source.topic} at "
                f"{source.kafka.broker} is another topic, or has been created again. Its offsets mean nothing there: "
                "give a new --relay, with --from or --new if some of its messages have been relayed"
            )
        return Position(dict(enumerate(stored.offsets)), stored.from_us)

    async def send(self, producer: AIOKafkaProducer, position: Position, ends: list[int]) -> list[asyncio.Future]:
        source = self._source
        stored = RemotePosition(
            topic=source.topic,
            topic_id=source.topic_id,
            broker=source.kafka.broker,
            offsets=list(position.offsets.values()),
            ends=ends,
            time_us=time.time_ns() // 1000,
            from_us=position.from_us,
        )
        acks, _ = await send_batches(producer, self._topic, POSITIONS_PARTITION, [stored.to_record(source.name)])
        return acks
