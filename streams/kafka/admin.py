"""Describes, creates and checks an app's topics, and looks up offsets, through kafka-python. Every call blocks."""

import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from kafka import IsolationLevel, KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.errors import AuthorizationError, IncompatibleBrokerVersion, KafkaError, UnknownBrokerIdError

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.settings.connection import SourceKafka
from ...schemas.topics import CHANGES, DEFAULT_PARTITIONS, POSITIONS, UNPARTITIONED, Acl, Topics, settings_of, topics_of
from .client import client_settings
from .security import TopicMetadata, access_denied, check_login, is_known_writable, is_unauthorized, missing_acls
from .topic_creation import create_topic, default_replicas

_OLDEST_KAFKA = "2.8"
_CONNECT_TIMEOUT_MS = 5000
_RETRY_TIMEOUT_S = 30
_RETRY_INTERVAL_S = 0.2
_NEW_TOPIC_POLLS = 500
_NEW_TOPIC_POLL_INTERVAL_S = 0.02

_Result = TypeVar("_Result")


class TopicInfo(NamedTuple):
    """The identity and size of a topic that exists."""

    id: str
    """Changes when a topic is deleted and created again."""
    partitions: int


class GroupMember(NamedTuple):
    """A member of a consumer group."""

    id: str
    host: str
    partitions: dict[str, list[int]]
    """What it is assigned, by topic. Nothing while the group rebalances."""


class _VisibleTopics(dict[str, TopicInfo]):
    """The topics that a login may see, by name. Looking up one that it may not raises NotAllowed."""

    def __init__(self, kafka: Kafka, metadata: Sequence[TopicMetadata]) -> None:
        super().__init__({topic["name"]: _topic_info(topic) for topic in metadata if topic["partitions"]})
        self._kafka = kafka
        self.hidden = sorted(topic["name"] for topic in metadata if is_unauthorized(topic))

    def __missing__(self, name: str) -> TopicInfo:
        raise access_denied(self._kafka, f"to see {name}") if name in self.hidden else KeyError(name)


def _topic_info(topic: TopicMetadata) -> TopicInfo:
    return TopicInfo(str(topic.get("topic_id") or ""), len(topic["partitions"]))


@contextmanager
def connect(kafka: Kafka, tasks: Sequence[str] = ()) -> Iterator["Cluster"]:
    """Yields a connected `Cluster`. In the block, kafka-python's errors become TercetError.

    `tasks` names the optional tasks whose topics the app needs too.
    """
    with closing(open_cluster(kafka, tasks)) as cluster, translated_errors(kafka):
        yield cluster


def open_cluster(kafka: Kafka, tasks: Sequence[str] = ()) -> "Cluster":
    """Returns a connected `Cluster`, for the caller to close. Raises TercetError with the cause if it cannot log in."""
    if kafka.protocol != "PLAINTEXT":
        check_login(kafka)
    try:
        return Cluster(kafka, tasks)
    except KafkaError:
        check_login(kafka)  # a secured port hangs up on a plain client
        advice = "start one with `tercet broker`, or give --broker"
        if isinstance(kafka, SourceKafka):
            advice = f"check {kafka.flag('broker')}"
        raise TercetError(f"no Kafka broker answers at {kafka.broker}: {advice}") from None


@contextmanager
def translated_errors(kafka: Kafka) -> Iterator[None]:
    """Turns kafka-python's errors into TercetError that names this cluster."""
    try:
        yield
    except IncompatibleBrokerVersion:
        raise _too_old(kafka) from None
    except AuthorizationError as error:
        raise access_denied(kafka, f"what this command needs ({error})") from None
    except KafkaError as error:
        raise TercetError(f"Kafka at {kafka.broker} failed: {error}") from None


class Cluster:
    """An admin client for one app's topics and offsets. It retries while leaders move, and threads may share it."""

    def __init__(self, kafka: Kafka, tasks: Sequence[str] = ()) -> None:
        self.kafka = kafka
        self.topics = Topics.of(kafka.app)
        self.tasks = tasks
        self.topic_names = topics_of(kafka.app, tasks)
        """The name of each topic that the app needs, by its kind."""
        self.admin = self._new_admin()
        self._lock = threading.Lock()

    def close(self) -> None:
        self.admin.close()

    def metadata(self, names: Iterable[str]) -> list[TopicMetadata]:
        """Describes these topics. One that does not exist, or that we may not see, has no partitions."""
        topics = self._with_retries(lambda: self.admin.describe_topics(list(names)))
        if isinstance(self.kafka, SourceKafka):  # no state depends on the ids of a relay's source
            return topics
        # Before Metadata 10 there is no such field. A newer broker that speaks an older protocol leaves it empty.
        if any("topic_id" not in topic or (topic["partitions"] and not topic["topic_id"]) for topic in topics):
            raise _too_old(self.kafka)
        return topics

    def describe(self, names: Iterable[str] | None = None) -> dict[str, TopicInfo]:
        """Returns those of these topics, or of the app's, that exist. Raises NotAllowed if we may not see one."""
        existing = self._visible_topics(names)
        if existing.hidden:
            raise access_denied(self.kafka, f"to see {', '.join(existing.hidden)}")
        return existing

    def describe_topic(self, name: str) -> TopicInfo | None:
        """Describes any one topic. Returns None if it does not exist, or we may not see it."""
        (topic,) = self.metadata([name])
        return _topic_info(topic) if topic["partitions"] else None

    def count_tick_partitions(self) -> int:
        """Raises TercetError if there is no such app."""
        ticks = self.describe([self.topics.ticks]).get(self.topics.ticks)
        if not ticks:
            raise TercetError(
                f"there is no app {self.kafka.app!r} at {self.kafka.broker}: check --app, or see `tercet topics plan`"
            )
        return ticks.partitions

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Returns each topic's settings. A topic has none if we may not see them, as kafka-python drops that error."""
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
        if not resources:
            return {}
        return self._with_retries(lambda: self.admin.describe_configs(resources, config_filter="all"))["topic"]

    def default_replicas(self) -> int:
        """Returns the replication factor that new topics get unless the user gives one."""
        return self._with_retries(lambda: default_replicas(self.admin, self.kafka))

    def ensure_topics(self, replicas: int | None = None) -> dict[str, TopicInfo]:
        """Creates the app's missing topics, and describes all of them.

        A role may see only some. The others are passed over, and looking one up in the result raises NotAllowed.
        Raises TercetError if an existing topic would lose records, or would part series from their state.
        """
        topics = self.topics
        existing = self._visible_topics()
        for kind, name in self.topic_names.items():
            if name not in existing and name not in existing.hidden:
                replicas = replicas or self.default_replicas()
                partitions = self._partitions_for(kind, existing)
                create_topic(self.admin, name, partitions, replicas, settings_of(kind, replicas))
                existing = self._wait_for_topic(name)
        if ticks := existing.get(topics.ticks):
            check_partition_count(topics, ticks.partitions, existing.get(topics.state, ticks).partitions)
            if self.kafka.partitions not in (None, ticks.partitions):
                raise TercetError(f"{topics.ticks} already has {ticks.partitions} partitions: leave --partitions out")
        self._check_cleanup_policies(existing)
        return existing

    def start_offsets(self, topic: str, partitions: int) -> list[int]:
        """Returns the first offset of each partition."""
        return self._list_offsets(topic, range(partitions), OffsetSpec.EARLIEST)

    def end_offsets(self, topic: str, partitions: int) -> list[int]:
        """Returns the high watermark of each partition, which includes transactions that are still open."""
        return self._list_offsets(topic, range(partitions), OffsetSpec.LATEST)

    def stable_offsets(self, topic: str, partitions: int) -> list[int]:
        """Returns where each partition ends, short of any open transaction."""
        return self._list_offsets(topic, range(partitions), OffsetSpec.LATEST, IsolationLevel.READ_COMMITTED)

    def offsets_at(self, topic: str, partitions: int, time_ms: int) -> list[int]:
        """Returns each partition's first offset whose timestamp is not before this time, or else its end."""
        ends = self.end_offsets(topic, partitions)  # first, so that what is written meanwhile is not skipped
        found = self._list_offsets(topic, range(partitions), max(time_ms, 0))  # negative times have other meanings
        return [offset if offset >= 0 else end for offset, end in zip(found, ends, strict=True)]

    def offset_range(self, topic: str, number: int) -> tuple[int, int]:
        """Returns the start and end offsets of one partition, without waiting for any other partition's leader."""
        (start,) = self._list_offsets(topic, [number], OffsetSpec.EARLIEST)
        (end,) = self._list_offsets(topic, [number], OffsetSpec.LATEST)
        return start, end

    def group_offsets(self, group: str, topic: str, partitions: int) -> dict[int, int]:
        """Returns a consumer group's committed offsets, for those partitions in which it has one."""
        return {number: commit.offset for number, commit in self.group_commits(group, topic, partitions).items()}

    def group_commits(self, group: str, topic: str, partitions: int) -> dict[int, OffsetAndMetadata]:
        """Returns the same offsets, each with the metadata that was committed with it."""
        wanted = [TopicPartition(topic, number) for number in range(partitions)]
        found = self._with_retries(lambda: self.admin.list_group_offsets({group: wanted}))[group]
        return {partition.partition: commit for partition, commit in found.items() if commit.offset >= 0}

    def all_group_commits(self, group: str) -> dict[str, dict[int, OffsetAndMetadata]]:
        """Returns a group's offsets in every topic that we may see, by topic and partition."""
        by_topic: dict[str, dict[int, OffsetAndMetadata]] = {}
        found = self._with_retries(lambda: self.admin.list_group_offsets({group: None}))[group]
        for partition, commit in found.items():
            if commit.offset >= 0:
                by_topic.setdefault(partition.topic, {})[partition.partition] = commit
        return by_topic

    def groups(self, prefix: str) -> list[str]:
        """Returns the consumer groups that we may see whose names start so."""
        groups = self._with_retries(lambda: self.admin.list_groups())
        return sorted({group["group_id"] for group in groups if group["group_id"].startswith(prefix)})

    def group_members(self, group: str) -> list[GroupMember] | None:
        """Returns the members of a consumer group, or None if we may not see it."""
        try:
            described = self._with_retries(lambda: self.admin.describe_groups([group]))[group]
        except AuthorizationError:
            return None
        if "Authorization" in (described["error"] or ""):  # kafka-python gives this error only as text
            return None
        return sorted(map(_group_member, described["members"]))

    def committed_offsets(self, partitions: int) -> list[int]:
        """Returns how far the workers have committed in each partition of the ticks topic."""
        offsets = self.group_offsets(self.kafka.app, self.topics.ticks, partitions)
        return [offsets.get(number, 0) for number in range(partitions)]

    def lag(self) -> int:
        """Returns how many offsets of the ticks topic the workers have yet to commit. At 0, all output is written."""
        ticks = self.topics.ticks
        partitions = self._wait_for_topic(ticks)[ticks].partitions
        committed = self.committed_offsets(partitions)  # first, so that the ends include what those commits forwarded
        return sum(self.end_offsets(ticks, partitions)) - sum(committed)

    def _list_offsets(
        self,
        topic: str,
        numbers: Iterable[int],
        spec: OffsetSpec | int,
        isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
    ) -> list[int]:
        wanted = [TopicPartition(topic, number) for number in numbers]
        found = self._with_retries(lambda: self.admin.list_partition_offsets(dict.fromkeys(wanted, spec), isolation))
        return [found[partition].offset for partition in wanted]

    def _partitions_for(self, kind: str, existing: dict[str, TopicInfo]) -> int:
        """Returns the partition count of a new topic. The ticks topic is created first, and the others follow it."""
        if kind in UNPARTITIONED:
            return 1
        if self.topics.ticks in existing:
            return existing[self.topics.ticks].partitions
        return self.kafka.partitions or DEFAULT_PARTITIONS

    def _visible_topics(self, names: Iterable[str] | None = None) -> _VisibleTopics:
        return _VisibleTopics(self.kafka, self.metadata(names or self.topic_names.values()))

    def _wait_for_topic(self, name: str) -> _VisibleTopics:
        """Describes the app's topics once this one is there. Brokers learn of a new topic a moment after it is made."""
        for _ in range(_NEW_TOPIC_POLLS):
            existing = self._visible_topics()
            if name in existing or name in existing.hidden:
                return existing
            time.sleep(_NEW_TOPIC_POLL_INTERVAL_S)
        raise TercetError(f"the topic {name} does not exist")

    def _check_cleanup_policies(self, existing: Container[str]) -> None:
        """Checks the topics that are read back, where we may. Whoever can write to a compacted one must be able to."""
        compacted = [f"{self.kafka.app}.{kind}" for kind in ("state", "libraries", CHANGES, POSITIONS)]
        names = [name for name in (*compacted, self.topics.ticks, self.topics.bars) if name in existing]
        for name, settings in self.settings(names).items():
            if not settings and name in compacted and is_known_writable(*self.metadata([name])):
                raise access_denied(self.kafka, f"DescribeConfigs on the topic {name}")
            wanted = "compact" if name in compacted else "delete"
            if settings and settings["cleanup.policy"]["value"] not in (wanted, ""):  # with no policy, all is kept
                raise TercetError(
                    f"Kafka would delete records of {name} that are needed: set its cleanup.policy to {wanted}"
                )

    def _new_admin(self) -> KafkaAdminClient:
        return KafkaAdminClient(
            **client_settings(self.kafka, blocking=True, request_timeout_ms=10_000),
            bootstrap_timeout_ms=_CONNECT_TIMEOUT_MS,
            reconnect_backoff_max_ms=1000,
        )

    def _with_retries(self, call: Callable[[], _Result]) -> _Result:
        """Retries a call on a new client each time.

        kafka-python's admin calls give up while a leader moves, and it never forgets a coordinator that has died.
        """
        deadline = time.monotonic() + _RETRY_TIMEOUT_S
        with self._lock:
            while True:
                try:
                    return call()
                except KafkaError as error:
                    is_retriable = error.retriable or isinstance(error, UnknownBrokerIdError)
                    if not is_retriable or time.monotonic() > deadline:
                        raise
                time.sleep(_RETRY_INTERVAL_S)
                with suppress(KafkaError):
                    stale = self.admin
                    self.admin = self._new_admin()
                    stale.close()


def _group_member(member: dict[str, Any]) -> GroupMember:
    assignment = member["member_assignment"]
    assigned = assignment["assigned_partitions"] if isinstance(assignment, dict) else []
    partitions = {each["topic"]: sorted(each["partitions"]) for each in assigned}
    return GroupMember(member["member_id"], member["client_host"].removeprefix("/"), partitions)


def _too_old(kafka: Kafka) -> TercetError:
    return TercetError(
        f"Kafka at {kafka.broker} is too old: it gives no topic ids, by which Tercet notices a topic that was created "
        f"again. It needs Kafka {_OLDEST_KAFKA} or later, with an inter.broker.protocol.version that is no older"
    )


def check_partition_count(topics: Topics, ticks_partitions: int, state_partitions: int) -> None:
    """Raises TercetError unless the ticks topic has as many partitions as the state was made for."""
    if ticks_partitions != state_partitions:
        raise TercetError(
            f"{topics.ticks} has {ticks_partitions} partitions, but {topics.state} was made for {state_partitions}, "
            f"so series would be parted from their state. Run `tercet export`, and `tercet import` into another --app "
            f"with --partitions {ticks_partitions}: see docs/procedures.md"
        )


def require_acls(cluster: Cluster, acls: Sequence[Acl]) -> None:
    """Raises NotAllowed, naming each of the ACLs that we lack on a secured cluster.

    Long-running commands call it as they start. They would otherwise stall on a missing ACL, perhaps hours later.
    """
    if cluster.kafka.protocol == "PLAINTEXT":
        return
    topics = {acl.name for acl in acls if acl.resource == "topic"}
    if missing := missing_acls(cluster.kafka, cluster.metadata(topics), acls):
        raise access_denied(cluster.kafka, ", ".join(map(str, missing)))
