"""An app's topics and offsets. Every call blocks."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.errors import AuthorizationError, IncompatibleBrokerVersion, KafkaError, UnknownBrokerIdError

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.topics import DEFAULT_PARTITIONS, TUNING, Acl, Topics, app_acls, is_as_safe, settings_of, topics_of
from .security import access_denied, check_login, credentials, is_hidden, missing_acls, refuse_hidden
from .topic_creation import create_topic, suitable_replicas

MAX_IDLE_MS = 180_000
"""Azure drops a connection that has been idle for 240 s without telling either end, so we close ours sooner."""

_OLDEST_KAFKA = "2.8"
_CONNECT_TIMEOUT_MS = 5000
_RETRY_FOR_S = 30

Answer = TypeVar("Answer")


class TopicInfo(NamedTuple):
    id: str
    """Changes when a topic is deleted and created again."""
    partitions: int


def client_settings(kafka: Kafka) -> dict[str, Any]:
    """For every client that we open, whether of kafka-python or of aiokafka."""
    return {
        "bootstrap_servers": kafka.broker.split(","),
        "client_id": kafka.app,
        "connections_max_idle_ms": MAX_IDLE_MS,
        **credentials(kafka),
    }


@contextmanager
def connect(kafka: Kafka, companions: Sequence[str] = ()) -> Iterator["Cluster"]:
    """Within the block, an error of kafka-python becomes a TercetError."""
    if kafka.protocol != "PLAINTEXT":
        check_login(kafka)
    try:
        cluster = Cluster(kafka, companions)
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
        cluster.admin.close()


def _too_old(kafka: Kafka) -> TercetError:
    return TercetError(
        f"Kafka at {kafka.broker} is too old: it gives no topic ids, by which Tercet notices a topic that was created "
        f"again. It needs Kafka {_OLDEST_KAFKA} or later, with an inter.broker.protocol.version that is no older"
    )


class Cluster:
    def __init__(self, kafka: Kafka, companions: Sequence[str] = ()) -> None:
        self.kafka = kafka
        self.topics = Topics.of(kafka.app)
        self.companions = companions
        self.needed = topics_of(kafka.app, companions)
        self.admin = self._new_admin()
        self._one_at_a_time = threading.Lock()

    def metadata(self, names: Iterable[str]) -> list[dict[str, Any]]:
        described = self._retried(lambda: self.admin.describe_topics(list(names)))
        # Before Metadata 10 there is no such field. A newer broker that speaks an older protocol leaves it empty.
        if any("topic_id" not in topic or (topic["partitions"] and not topic["topic_id"]) for topic in described):
            raise _too_old(self.kafka)
        return described

    def suitable_replicas(self) -> int:
        return self._retried(lambda: suitable_replicas(self.admin, self.kafka))

    def describe(self) -> dict[str, TopicInfo]:
        """Those of the app's topics that exist."""
        described = self.metadata(self.needed.values())
        refuse_hidden(self.kafka, described)
        return {
            topic["name"]: TopicInfo(str(topic["topic_id"]), len(topic["partitions"]))
            for topic in described
            if topic["partitions"]
        }

    def ensure_topics(self, replicas: int | None = None) -> dict[str, TopicInfo]:
        """Creates the topics that are missing. Raises TercetError if one that exists would lose or split state."""
        topics = self.topics
        facts = self.describe()
        for kind, name in self.needed.items():  # ticks come first, and the others follow their count
            if name not in facts:
                count = facts[topics.ticks].partitions if topics.ticks in facts else self.kafka.partitions
                count = 1 if name == topics.libraries else count or DEFAULT_PARTITIONS
                replicas = replicas or self.suitable_replicas()
                create_topic(self.admin, name, count, replicas, settings_of(kind, replicas))
                facts = self._once_described(name)
        count = facts[topics.ticks].partitions
        check_partition_count(topics, count, facts[topics.state].partitions)
        if self.kafka.partitions not in (None, count):
            raise TercetError(f"{topics.ticks} already has {count} partitions: leave --partitions out")
        self._check_cleanup_policies()
        return facts

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        """By topic and name. One whose settings we may not see has none, as kafka-python drops that error."""
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
        if not resources:
            return {}
        return self._retried(lambda: self.admin.describe_configs(resources, config_filter="all"))["topic"]

    def end_offsets(self, topic: str, partitions: int) -> list[int]:
        """Transactions that are still open are included."""
        return self._offsets(topic, range(partitions), OffsetSpec.LATEST)

    def start_offsets(self, topic: str, partitions: int) -> list[int]:
        return self._offsets(topic, range(partitions), OffsetSpec.EARLIEST)

    def extent(self, topic: str, number: int) -> tuple[int, int]:
        """Where one partition starts and ends. It waits for no other partition's leader."""
        (start,), (end,) = (self._offsets(topic, [number], at) for at in (OffsetSpec.EARLIEST, OffsetSpec.LATEST))
        return start, end

    def committed_offsets(self, partitions: int) -> list[int]:
        """How far the workers have committed in each partition of the ticks."""
        wanted = [TopicPartition(self.topics.ticks, number) for number in range(partitions)]
        found = self._retried(lambda: self.admin.list_group_offsets({self.kafka.app: wanted}))[self.kafka.app]
        return [max(found[partition].offset, 0) if partition in found else 0 for partition in wanted]

    def lag(self) -> int:
        """How many offsets of the ticks topic the workers have yet to commit. At 0, all their records are written."""
        count = self._once_described(self.topics.ticks)[self.topics.ticks].partitions
        committed = self.committed_offsets(count)  # first, so that the ends include what those commits forwarded
        return sum(self.end_offsets(self.topics.ticks, count)) - sum(committed)

    def _offsets(self, topic: str, numbers: Iterable[int], which: OffsetSpec) -> list[int]:
        wanted = [TopicPartition(topic, number) for number in numbers]
        found = self._retried(lambda: self.admin.list_partition_offsets(dict.fromkeys(wanted, which)))
        return [found[partition].offset for partition in wanted]

    def _new_admin(self) -> KafkaAdminClient:
        return KafkaAdminClient(
            **client_settings(self.kafka),
            bootstrap_timeout_ms=_CONNECT_TIMEOUT_MS,
            request_timeout_ms=10_000,
            reconnect_backoff_max_ms=1000,
        )

    def _retried(self, ask: Callable[[], Answer]) -> Answer:
        """kafka-python's admin calls give up while a leader moves, and it never forgets a coordinator that has died."""
        deadline = time.monotonic() + _RETRY_FOR_S
        with self._one_at_a_time:
            while True:
                try:
                    return ask()
                except KafkaError as error:
                    if not (error.retriable or isinstance(error, UnknownBrokerIdError)) or time.monotonic() > deadline:
                        raise
                time.sleep(0.2)
                with suppress(KafkaError):
                    stale = self.admin
                    self.admin = self._new_admin()
                    stale.close()

    def _once_described(self, name: str) -> dict[str, TopicInfo]:
        """Brokers learn of a new topic a moment after it is created."""
        for _ in range(500):
            if name in (facts := self.describe()):
                return facts
            time.sleep(0.02)
        raise TercetError(f"the topic {name} does not exist")

    def _check_cleanup_policies(self) -> None:
        """Of the topics that workers read back. The plan gives no right to see the settings of the ticks."""
        compacted = self.topics.state, self.topics.libraries
        for name, settings in self.settings([*compacted, self.topics.ticks, self.topics.bars]).items():
            if not settings and name in compacted:
                raise access_denied(self.kafka, f"DescribeConfigs on the topic {name}")
            wanted = "compact" if name in compacted else "delete"
            if settings and settings["cleanup.policy"]["value"] not in (wanted, ""):  # with none, all is kept
                raise TercetError(
                    f"Kafka would delete records of {name} that are needed: set its cleanup.policy to {wanted}"
                )


def check_partition_count(topics: Topics, now: int, before: int) -> None:
    if now != before:
        raise TercetError(
            f"{topics.ticks} has {now} partitions, but {topics.state} was made for {before}, so series would be parted "
            f"from their state. Start a new --app with --partitions {now}, and point the producers at it"
        )


# MERGED streams/provisioning.py: Holds a real cluster against what an app needs. Every call blocks.

log = logging.getLogger(__name__)


def require_acls(cluster: Cluster, rights: Sequence[Acl]) -> None:
    """For commands that run for long, which would otherwise stall on a missing right, perhaps hours later."""
    if cluster.kafka.protocol != "PLAINTEXT":
        names = {right.name for right in rights if right.resource == "topic"}
        if missing := missing_acls(cluster.kafka, cluster.metadata(names), rights):
            raise access_denied(cluster.kafka, ", ".join(map(str, missing)))


def find_problems(cluster: Cluster, relays: Sequence[tuple[str, str | None]], replicas: int | None) -> Iterator[str]:
    """Rights are those of whoever asks."""
    kafka = cluster.kafka
    topics = cluster.needed.values()
    described = cluster.metadata({*topics, *(source for source, _ in relays)})
    yield from sorted(
        f"the topic {topic['name']} does not exist"
        for topic in described
        if not (topic["partitions"] or is_hidden(topic))
    )
    found = {
        topic["name"]: topic["partitions"] for topic in described if topic["partitions"] and topic["name"] in topics
    }
    yield from _partition_faults(cluster, {name: len(partitions) for name, partitions in found.items()})
    wanted = replicas or cluster.suitable_replicas()
    for name, partitions in sorted(found.items()):
        if (fewest := min(len(partition["replica_nodes"]) for partition in partitions)) < wanted:
            yield f"{name} has a replication factor of {fewest}, not {wanted}: raise it, or give --replicas {fewest}"
    yield from _setting_faults(cluster, found, wanted)
    count = len(found.get(cluster.topics.ticks, ())) or kafka.partitions or DEFAULT_PARTITIONS
    for right in missing_acls(kafka, described, app_acls(kafka.app, count, relays, cluster.companions)):
        yield f"no right to {right}"


def _partition_faults(cluster: Cluster, counts: dict[str, int]) -> Iterator[str]:
    topics = cluster.topics
    for name, wanted in ((topics.ticks, cluster.kafka.partitions), (topics.libraries, 1)):
        if wanted and counts.get(name, wanted) != wanted:
            yield f"{name} has {counts[name]} partitions, not {wanted}"
    if topics.ticks in counts and topics.state in counts:
        try:
            check_partition_count(topics, counts[topics.ticks], counts[topics.state])
        except TercetError as error:
            yield str(error)


def _setting_faults(cluster: Cluster, existing: Iterable[str], replicas: int) -> Iterator[str]:
    """A value that was set on the topic itself is someone's choice, and stands. Only compaction is not a choice."""
    planned = {name: settings_of(kind, replicas) for kind, name in cluster.needed.items() if name in existing}
    for name, settings in sorted(cluster.settings(planned).items()):
        for setting in sorted(planned[name].keys() & settings.keys()):
            found = settings[setting]
            wanted = planned[name][setting]
            is_chosen = found["config_source"] == "DYNAMIC_TOPIC_CONFIG" and setting != "cleanup.policy"
            if is_chosen or found["value"] == wanted:
                continue
            if setting in TUNING:  # not a fault, since some clusters allow no other value
                log.warning(f"{name} has {setting}={found['value']}: restores are quicker with {wanted}.")
            elif not is_as_safe(setting, found["value"], wanted):
                yield f"{name} has {setting}={found['value']}: set it to {wanted}"
