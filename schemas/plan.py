"""What an app asks of a cluster, for whoever administers it."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .rights import Right
from .topics import settings_of, topics_of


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


class Plan(NamedTuple):
    topics: list[PlannedTopic]
    principal: str
    rights: list[Right]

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
