"""What an app needs of a Kafka cluster: its topics, their settings, and a plan for its administrator."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, Self

from .tasks import OPTIONAL_TASKS, STANDALONE_TASKS

DEFAULT_PARTITIONS = 4
MAX_REPLICAS = 3

POSITIONS = "relays"
"""The kind of topic in which relays keep their positions."""

CHANGES = "changes"
"""The kind of topic that holds the notices that delete or reset series. A miner may not write to it."""

UNPARTITIONED = ("libraries", CHANGES, POSITIONS)
"""The kinds of topic that have one partition, to keep them in order."""

_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1"}
_COMPACTED = {"cleanup.policy": "compact"}
# The open segment is never compacted. Keep it short, so that reading takes time by key and not by uptime.
# 50 MiB is the least that Confluent Cloud allows.
# Leave delete.retention.ms alone: a replica that is away for longer misses the markers that end transactions.
_CHANGELOG = _COMPACTED | {"segment.bytes": str(50 << 20), "segment.ms": "600000"}

TOPIC_SETTINGS: dict[str, dict[str, str]] = {
    "ticks": {},
    "bars": _FOR_EVER,
    "decisions": {},
    "outcomes": {},
    **{name: {} for name in OPTIONAL_TASKS | STANDALONE_TASKS},
    "rejects": {},
    "libraries": _COMPACTED,
    CHANGES: _COMPACTED,
    "state": _CHANGELOG,
    POSITIONS: _CHANGELOG,
}


def settings_of(kind: str, replicas: int) -> dict[str, str]:
    """Returns all the settings of a new topic. Nothing that could lose records is left to the broker's defaults."""
    return {
        "cleanup.policy": "delete",  # records are keyed by series, so compaction would leave one of each
        "min.insync.replicas": str(max(1, replicas - 1)),  # writing goes on with one copy away
        "unclean.leader.election.enable": "false",
        **TOPIC_SETTINGS[kind],
    }


TUNING = ("segment.bytes", "segment.ms")
"""Settings that change only how long a restore takes."""

OPTIONAL = (*TUNING, "min.insync.replicas", "unclean.leader.election.enable")
"""Settings that a managed cluster may refuse, as long as its own values are as safe as ours."""


def is_as_safe(setting: str, found: str, wanted: str) -> bool:
    """Returns whether a topic's own value of an optional setting risks no more than the wanted one."""
    if setting == "min.insync.replicas":
        return int(found) >= int(wanted)
    return found == wanted or setting in TUNING


class Topics(NamedTuple):
    """The names of the topics that every app has."""

    ticks: str
    bars: str
    decisions: str
    outcomes: str
    rejects: str
    libraries: str
    state: str

    @classmethod
    def of(cls, app: str) -> Self:
        return cls(*(f"{app}.{kind}" for kind in cls._fields))


def topics_of(app: str, tasks: Iterable[str] = ()) -> dict[str, str]:
    """Returns an app's topics by kind, ticks first, with those of the optional tasks that are on."""
    return {kind: f"{app}.{kind}" for kind in (*Topics._fields, *tasks)}


class Acl(NamedTuple):
    """Permission for one operation on one resource. Read and Write each imply Describe.

    Names are literal, because a prefix such as `tercet-` would also match the app `tercet-test`.
    """

    operation: Literal["Read", "Write", "Describe", "DescribeConfigs"]
    resource: Literal["topic", "group", "transactional-id"]
    name: str

    def __str__(self) -> str:
        return f"{self.operation} on the {self.resource} {self.name}"


class PlannedTopic(NamedTuple):
    """A topic as it should be created."""

    name: str
    partitions: int
    replicas: int
    settings: dict[str, str]


def planned_topics(app: str, partitions: int, replicas: int, tasks: Iterable[str] = ()) -> list[PlannedTopic]:
    """Returns all of an app's topics."""
    return [
        PlannedTopic(name, 1 if kind in UNPARTITIONED else partitions, replicas, settings_of(kind, replicas))
        for kind, name in topics_of(app, tasks).items()
    ]


class ClusterPlan(NamedTuple):
    """An app's topics and ACLs, for an administrator to create."""

    topics: list[PlannedTopic]
    acls: dict[str, list[Acl]]
    """By principal."""

    def as_json(self) -> dict[str, Any]:
        return {
            "topics": [topic._asdict() for topic in self.topics],
            "acls": [
                {"principal": principal, "pattern": "literal", **acl._asdict()}
                for principal, acls in self.acls.items()
                for acl in acls
            ],
        }

    def as_script(self, broker: str, command_config: str | None) -> Iterator[str]:
        """Yields the lines of a shell script that uses Kafka's own tools. Running it twice does no harm."""
        connection = ["--bootstrap-server", broker, *(["--command-config", command_config] if command_config else [])]
        yield "set -e"
        for name, partitions, replicas, settings in self.topics:
            yield f"\n# The topic {name}"
            yield _command(
                ["kafka-topics.sh", *connection, "--create", "--if-not-exists"],
                ["--topic", name, "--partitions", str(partitions), "--replication-factor", str(replicas)],
                *(["--config", f"{setting}={value}"] for setting, value in settings.items()),
            )
        names = defaultdict(list)
        for principal, acls in self.acls.items():
            for acl in acls:
                names[principal, acl.operation, acl.resource].append(acl.name)
        for (principal, operation, resource), resource_names in names.items():
            yield f"\n# {operation} on each {resource}, for {principal!r}"
            yield _command(
                ["kafka-acls.sh", *connection, "--add"],
                ["--allow-principal", principal, "--operation", operation],
                *([f"--{resource}", name] for name in resource_names),
            )


def _command(*lines: list[str]) -> str:
    return " \\\n  ".join(map(shlex.join, lines))
