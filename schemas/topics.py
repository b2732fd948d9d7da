"""The topics of an app, and the settings that each is created with."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

from .tasks import OPTIONAL_TASKS

DEFAULT_PARTITIONS = 4
MOST_REPLICAS = 3

_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1"}
_COMPACTED = {"cleanup.policy": "compact"}

TOPIC_SETTINGS: dict[str, dict[str, str]] = {
    "ticks": {},
    "bars": _FOR_EVER,
    "decisions": {},
    "outcomes": {},
    **{name: {} for name in OPTIONAL_TASKS},
    "rejects": {},
    "libraries": _COMPACTED,
    # The open segment is never compacted. Keep it short, so that a restore takes time by series and not by uptime.
    # 50 MiB is the least that Confluent Cloud allows.
    # Leave delete.retention.ms alone: a replica that is away for longer misses the markers that end transactions.
    "state": _COMPACTED | {"segment.bytes": str(50 << 20), "segment.ms": "600000"},
}


def settings_of(kind: str, replicas: int) -> dict[str, str]:
    """All that a new topic is given. Nothing that could lose records is left to the broker's defaults."""
    return {
        "cleanup.policy": "delete",  # records are keyed by series, so compaction would leave one of each
        "min.insync.replicas": str(max(1, replicas - 1)),  # writing goes on with one copy away
        "unclean.leader.election.enable": "false",
        **TOPIC_SETTINGS[kind],
    }


TUNING = ("segment.bytes", "segment.ms")
"""Settings that change only how long a restore takes."""

OPTIONAL = (*TUNING, "min.insync.replicas", "unclean.leader.election.enable")
"""Settings that a cluster may keep to itself, as long as its own values are as safe as ours."""


def is_as_safe(setting: str, found: str, wanted: str) -> bool:
    if setting == "min.insync.replicas":
        return int(found) >= int(wanted)
    return found == wanted or setting in TUNING


class Topics(NamedTuple):
    """Those that every app has."""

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


def topics_of(app: str, companions: Iterable[str] = ()) -> dict[str, str]:
    """By kind, ticks first. A companion method's topic is needed only once it is switched on."""
    return {kind: f"{app}.{kind}" for kind in (*Topics._fields, *companions)}


# MERGED schemas/rights.py: The least that Kafka must allow an app. Read and Write each imply Describe, so that is never listed.


class Acl(NamedTuple):
    """Names are literal: a prefix such as `tercet-` would also reach the app `tercet-test`."""

    operation: Literal["Read", "Write", "DescribeConfigs"]
    resource: Literal["topic", "group", "transactional-id"]
    name: str

    def __str__(self) -> str:
        return f"{self.operation} on the {self.resource} {self.name}"


def worker_acls(app: str, partitions: int, companions: Sequence[str] = ()) -> list[Acl]:
    topics = Topics.of(app)
    return [
        *(Acl("Read", "topic", name) for name in (topics.ticks, topics.bars, topics.libraries, topics.state)),
        *(Acl("Write", "topic", name) for name in topics_of(app, companions).values() if name != topics.libraries),
        Acl("Read", "group", app),
        *(Acl("Write", "transactional-id", f"{app}-{number}") for number in range(partitions)),
    ]


def relay_acls(app: str, topic: str, relay: str | None) -> list[Acl]:
    topics = Topics.of(app)
    name = f"{app}-ingest-{relay or topic}"
    return [
        Acl("Read", "topic", topic),
        Acl("Write", "topic", topics.ticks),
        Acl("Write", "topic", topics.rejects),
        Acl("Read", "group", name),
        Acl("Write", "transactional-id", name),
    ]


def app_acls(
    app: str, partitions: int, relays: Iterable[tuple[str, str | None]] = (), companions: Sequence[str] = ()
) -> list[Acl]:
    """For every command but `topics create`. A relay is its source topic and its `--relay` name."""
    topics = topics_of(app, companions)
    rights = [
        *(Acl("Read", "topic", name) for name in topics.values()),
        *(Acl("Write", "topic", name) for name in topics.values()),
        *(Acl("DescribeConfigs", "topic", name) for kind, name in topics.items() if TOPIC_SETTINGS[kind]),
        *worker_acls(app, partitions),
        *(right for relay in relays for right in relay_acls(app, *relay)),
    ]
    return list(dict.fromkeys(rights))


# MERGED schemas/plan.py: What an app asks of a cluster, for whoever administers it.


class PlannedTopic(NamedTuple):
    name: str
    partitions: int
    replicas: int
    settings: dict[str, str]


def planned_topics(app: str, partitions: int, replicas: int, companions: Iterable[str] = ()) -> list[PlannedTopic]:
    return [
        PlannedTopic(name, 1 if kind == "libraries" else partitions, replicas, settings_of(kind, replicas))
        for kind, name in topics_of(app, companions).items()
    ]


class ClusterPlan(NamedTuple):
    topics: list[PlannedTopic]
    principal: str
    rights: list[Acl]

    def as_json(self) -> dict[str, Any]:
        return {
            "topics": [topic._asdict() for topic in self.topics],
            "acls": [{"principal": self.principal, "pattern": "literal", **right._asdict()} for right in self.rights],
        }

    def as_script(self, broker: str, command_config: str | None) -> Iterator[str]:
        """The lines of a shell script that uses Kafka's own tools. Running it twice does no harm."""
        reach = ["--bootstrap-server", broker, *(["--command-config", command_config] if command_config else [])]
        yield "set -e"
        for name, partitions, replicas, settings in self.topics:
            yield f"\n# The topic {name}"
            yield _command(
                ["kafka-topics.sh", *reach, "--create", "--if-not-exists"],
                ["--topic", name, "--partitions", str(partitions), "--replication-factor", str(replicas)],
                *(["--config", f"{setting}={value}"] for setting, value in settings.items()),
            )
        names = defaultdict(list)
        for right in self.rights:
            names[right.operation, right.resource].append(right.name)
        for (operation, resource), alike in names.items():
            yield f"\n# {operation} on each {resource}"
            yield _command(
                ["kafka-acls.sh", *reach, "--add"],
                ["--allow-principal", self.principal, "--operation", operation],
                *([f"--{resource}", name] for name in alike),
            )


def _command(*lines: list[str]) -> str:
    return " \\\n  ".join(map(shlex.join, lines))
