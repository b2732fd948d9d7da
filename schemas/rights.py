"""The least that Kafka must allow an app. Read and Write each imply Describe, so that is never listed."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from .topics import TOPIC_SETTINGS, Topics, topics_of


class Right(NamedTuple):
    """Names are literal: a prefix such as `tercet-` would also reach the app `tercet-test`."""

    operation: Literal["Read", "Write", "DescribeConfigs"]
    resource: Literal["topic", "group", "transactional-id"]
    name: str

    def __str__(self) -> str:
        return f"{self.operation} on the {self.resource} {self.name}"


def worker_rights(app: str, partitions: int, companions: Sequence[str] = ()) -> list[Right]:
    topics = Topics.of(app)
    return [
        *(Right("Read", "topic", name) for name in (topics.ticks, topics.bars, topics.libraries, topics.state)),
        *(Right("Write", "topic", name) for name in topics_of(app, companions).values() if name != topics.libraries),
        Right("Read", "group", app),
        *(Right("Write", "transactional-id", f"{app}-{number}") for number in range(partitions)),
    ]


def relay_rights(app: str, topic: str, relay: str | None) -> list[Right]:
    topics, name = Topics.of(app), f"{app}-ingest-{relay or topic}"
    return [
        Right("Read", "topic", topic),
        Right("Write", "topic", topics.ticks),
        Right("Write", "topic", topics.rejects),
        Right("Read", "group", name),
        Right("Write", "transactional-id", name),
    ]


def app_rights(
    app: str, partitions: int, relays: Iterable[tuple[str, str | None]] = (), companions: Sequence[str] = ()
) -> list[Right]:
    """For every command but `topics create`. A relay is its source topic and its `--relay` name."""
    topics = topics_of(app, companions)
    rights = [
        *(Right("Read", "topic", name) for name in topics.values()),
        *(Right("Write", "topic", name) for name in topics.values()),
        *(Right("DescribeConfigs", "topic", name) for kind, name in topics.items() if TOPIC_SETTINGS[kind]),
        *worker_rights(app, partitions),
        *(right for relay in relays for right in relay_rights(app, *relay)),
    ]
    return list(dict.fromkeys(rights))
