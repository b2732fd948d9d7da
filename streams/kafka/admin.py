"""Describes, creates and checks an app's topics, and looks up offsets, through kafka-python. Every call blocks."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from kafka import IsolationLevel, KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.errors import AuthorizationError, IncompatibleBrokerVersion, KafkaError, UnknownBrokerIdError

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.topics import DEFAULT_PARTITIONS, TUNING, Acl, Topics, app_acls, is_as_safe, settings_of, topics_of
from .client import client_settings
from .security import TopicMetadata, access_denied, check_login, is_unauthorized, missing_acls
from .topic_creation import create_topic, default_replicas

log = logging.getLogger(__name__)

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


@contextmanager
def connect(kafka: Kafka, tasks: Sequence[str] = ()) -> Iterator["Cluster"]:
    """Yields a connected `Cluster`. In the block, kafka-python's errors become TercetError.

    `tasks` names the optional tasks whose topics the app needs too.
    """
    if kafka.protocol != "PLAINTEXT":
        check_login(kafka)
    try:
        cluster = Cluster(kafka, tasks)
    except KafkaError:
        check_login(kafka)  # a secured port hangs up on a plain client
        raise TercetError(
            f"no Kafka broker answers at {kafka.broker}: start one with `tercet broker`, or give --broker"
        ) from None
    try:
        yield cluster
    except IncompatibleBrokerVersion:
        raise _too_old(kafka) from None
    except AuthorizationError as error:
        raise access_denied(kafka, f"what this command needs ({error})") from None
    except KafkaError as error:
        raise TercetError(f"Kafka at {kafka.broker} failed: {error}") from None
    finally:
        cluster.close()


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
        # Before Metadata 10 there is no such field. A newer broker that speaks an older protocol leaves it empty.
        if any("topic_id" not in topic or (topic["partitions"] and not topic["topic_id"]) for topic in topics):
            raise _too_old(self.kafka)
        return topics

    def describe(self) -> dict[str, TopicInfo]:
        """Returns those of the app's topics that exist, by name. Raises NotAllowed if we may not see one."""
        topics = self.metadata(self.topic_names.values())
        if unauthorized := [topic["name"] for topic in topics if is_unauthorized(topic)]:
            raise access_denied(self.kafka, f"to see {', '.join(sorted(unauthorized))}")
        return {
            topic["name"]: TopicInfo(str(topic["topic_id"]), len(topic["partitions"]))
            for topic in topics
            if topic["partitions"]
        }

    def describe_topic(self, name: str) -> TopicInfo | None:
        """Describes any one topic. Returns None if it does not exist, or we may not see it."""
        (topic,) = self.metadata([name])
        return TopicInfo(str(topic["topic_id"]), len(topic["partitions"])) if topic["partitions"] else None

    def count_tick_partitions(self) -> int:
        """Raises TercetError if there is no such app."""
        ticks = self.describe().get(self.topics.ticks)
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

        Raises TercetError if an existing topic would lose records, or would part series from their state.
        """
        topics = self.topics
        existing = self.describe()
        for kind, name in self.topic_names.items():
            if name not in existing:
                replicas = replicas or self.default_replicas()
                partitions = self._partitions_for(name, existing)
                create_topic(self.admin, name, partitions, replicas, settings_of(kind, replicas))
                existing = self._wait_for_topic(name)
        partitions = existing[topics.ticks].partitions
        check_partition_count(topics, partitions, existing[topics.state].partitions)
        if self.kafka.partitions not in (None, partitions):
            raise TercetError(f"{topics.ticks} already has {partitions} partitions: leave --partitions out")
        self._check_cleanup_policies()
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
        for partition, commit in self._with_retries(lambda: self.admin.list_group_offsets({group: None}))[
            group
        ].items():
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

    def _partitions_for(self, name: str, existing: dict[str, TopicInfo]) -> int:
        """Returns the partition count of a new topic. The ticks topic is created first, and the others follow it."""
        if name == self.topics.libraries:
            return 1
        if self.topics.ticks in existing:
            return existing[self.topics.ticks].partitions
        return self.kafka.partitions or DEFAULT_PARTITIONS

    def _wait_for_topic(self, name: str) -> dict[str, TopicInfo]:
        """Returns `describe()` once it has this topic. Brokers learn of a new topic a moment after it is created."""
        for _ in range(_NEW_TOPIC_POLLS):
            existing = self.describe()
            if name in existing:
                return existing
            time.sleep(_NEW_TOPIC_POLL_INTERVAL_S)
        raise TercetError(f"the topic {name} does not exist")

    def _check_cleanup_policies(self) -> None:
        """Checks the topics that workers read back. The plan's ACLs do not let us see the settings of the ticks."""
        compacted = (self.topics.state, self.topics.libraries)
        for name, settings in self.settings([*compacted, self.topics.ticks, self.topics.bars]).items():
            if not settings and name in compacted:
                raise access_denied(self.kafka, f"DescribeConfigs on the topic {name}")
            wanted = "compact" if name in compacted else "delete"
            if settings and settings["cleanup.policy"]["value"] not in (wanted, ""):  # with no policy, all is kept
                raise TercetError(
                    f"Kafka would delete records of {name} that are needed: set its cleanup.policy to {wanted}"
                )

    def _new_admin(self) -> KafkaAdminClient:
        return KafkaAdminClient(
            **client_settings(self.kafka),
            bootstrap_timeout_ms=_CONNECT_TIMEOUT_MS,
            request_timeout_ms=10_000,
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


# Checking a cluster against what an app needs


def check_partition_count(topics: Topics, ticks_partitions: int, state_partitions: int) -> None:
    """Raises TercetError unless the ticks topic has as many partitions as the state was made for."""
    if ticks_partitions != state_partitions:
        raise TercetError(
            f"{topics.ticks} has {ticks_partitions} partitions, but {topics.state} was made for {state_partitions}, "
            f"so series would be parted from their state. Start a new --app with --partitions {ticks_partitions}, "
            "and point the producers at it"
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


def find_problems(cluster: Cluster, relays: Sequence[tuple[str, str | None]], replicas: int | None) -> Iterator[str]:
    """Yields the lines of `tercet topics check`: each way in which the cluster differs from the app's plan.

    A relay is its source topic and its `--relay` name. The ACLs that are checked are those of the current login.
    """
    kafka = cluster.kafka
    app_topics = cluster.topic_names.values()
    metadata = cluster.metadata({*app_topics, *(source for source, _ in relays)})
    yield from sorted(
        f"the topic {topic['name']} does not exist"
        for topic in metadata
        if not (topic["partitions"] or is_unauthorized(topic))
    )

    existing = {
        topic["name"]: topic["partitions"] for topic in metadata if topic["partitions"] and topic["name"] in app_topics
    }
    partition_counts = {name: len(partitions) for name, partitions in existing.items()}
    yield from _partition_problems(cluster, partition_counts)

    replicas = replicas or cluster.default_replicas()
    for name, partitions in sorted(existing.items()):
        fewest = min(len(partition["replica_nodes"]) for partition in partitions)
        if fewest < replicas:
            yield f"{name} has a replication factor of {fewest}, not {replicas}: raise it, or give --replicas {fewest}"
    yield from _setting_problems(cluster, existing, replicas)

    ticks_partitions = partition_counts.get(cluster.topics.ticks) or kafka.partitions or DEFAULT_PARTITIONS
    for acl in missing_acls(kafka, metadata, app_acls(kafka.app, ticks_partitions, relays, cluster.tasks)):
        yield f"no right to {acl}"


def _partition_problems(cluster: Cluster, counts: dict[str, int]) -> Iterator[str]:
    topics = cluster.topics
    for name, wanted in ((topics.ticks, cluster.kafka.partitions), (topics.libraries, 1)):
        if wanted and counts.get(name, wanted) != wanted:
            yield f"{name} has {counts[name]} partitions, not {wanted}"
    if topics.ticks in counts and topics.state in counts:
        try:
            check_partition_count(topics, counts[topics.ticks], counts[topics.state])
        except TercetError as error:
            yield str(error)


def _setting_problems(cluster: Cluster, existing: Iterable[str], replicas: int) -> Iterator[str]:
    """A value that was set on the topic itself is taken as deliberate and accepted, except for the cleanup policy."""
    planned = {name: settings_of(kind, replicas) for kind, name in cluster.topic_names.items() if name in existing}
    for name, settings in sorted(cluster.settings(planned).items()):
        for setting in sorted(planned[name].keys() & settings.keys()):
            value = settings[setting]["value"]
            wanted = planned[name][setting]
            is_set_on_topic = settings[setting]["config_source"] == "DYNAMIC_TOPIC_CONFIG"
            if value == wanted or (is_set_on_topic and setting != "cleanup.policy"):
                continue
            if setting in TUNING:  # only a warning, since some clusters allow no other value
                log.warning(f"{name} has {setting}={value}: restores are quicker with {wanted}.")
            elif not is_as_safe(setting, value, wanted):
                yield f"{name} has {setting}={value}: set it to {wanted}"
