"""The ACLs of each role in an app, so that each process can have a login that allows its job and no more."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from .topics import CHANGES, POSITIONS, TOPIC_SETTINGS, Acl, Topics, topics_of


class RelaySource(NamedTuple):
    """What a relay's ACLs depend on."""

    topic: str
    relay: str | None = None
    """Its `--relay`, if it has one."""
    is_remote: bool = False
    """Whether it has a `--source-broker`."""

    def id_in(self, app: str) -> str:
        """Returns its transactional id, which is also its group's name."""
        return f"{app}-ingest-{self.relay or self.topic}"


class AppShape(NamedTuple):
    """What an app's ACLs depend on."""

    app: str
    partitions: int
    tasks: Sequence[str] = ()
    """The optional tasks that are on."""
    relays: Sequence[RelaySource] = ()

    @property
    def optional_topics(self) -> list[str]:
        """The kinds of topic that it has beyond those that every app has from its start."""
        return [*self.tasks, CHANGES, *([POSITIONS] if self.relays else [])]

    @property
    def changes_topic(self) -> str:
        return f"{self.app}.{CHANGES}"

    @property
    def positions_topics(self) -> list[str]:
        """The name of the topic of relays' positions, if it has one."""
        return [f"{self.app}.{kind}" for kind in self.optional_topics if kind == POSITIONS]


def _on_topics(operation: Literal["Read", "Write", "Describe", "DescribeConfigs"], *names: str) -> list[Acl]:
    return [Acl(operation, "topic", name) for name in names]


def worker_acls(app: str, partitions: int, tasks: Sequence[str] = ()) -> list[Acl]:
    """Returns the ACLs that a worker checks as it starts."""
    topics = Topics.of(app)
    return [
        *_on_topics("Read", topics.ticks, topics.bars, topics.libraries, topics.state),
        *_on_topics("Write", *(name for name in topics_of(app, tasks).values() if name != topics.libraries)),
        Acl("Read", "group", app),
        *(Acl("Write", "transactional-id", f"{app}-{number}") for number in range(partitions)),
    ]


def relay_acls(app: str, source: RelaySource) -> list[Acl]:
    """Returns the ACLs on the app's cluster without which a relay does not start. On another, it needs only Read."""
    topics = Topics.of(app)
    name = source.id_in(app)
    if source.is_remote:
        reading = position_acls(app)
    else:
        reading = [Acl("Read", "topic", source.topic), Acl("Read", "group", name)]
    return [*reading, *_on_topics("Write", topics.ticks, topics.rejects), Acl("Write", "transactional-id", name)]


def position_acls(app: str) -> list[Acl]:
    """Returns a relay's ACLs on the topic of positions."""
    return [Acl(operation, "topic", f"{app}.{POSITIONS}") for operation in ("Read", "Write", "DescribeConfigs")]


def _worker(shape: AppShape) -> list[Acl]:
    topics = Topics.of(shape.app)
    checked = _on_topics("DescribeConfigs", topics.bars, topics.libraries, topics.state)
    return worker_acls(shape.app, shape.partitions, shape.tasks) + _on_topics("Read", shape.changes_topic) + checked


def _miner(shape: AppShape) -> list[Acl]:
    topics = Topics.of(shape.app)
    return [
        *_on_topics("Read", topics.bars, topics.libraries, shape.changes_topic, topics.state),
        *_on_topics("Write", topics.libraries),
        *_on_topics("DescribeConfigs", topics.libraries),
    ]


def _relay(shape: AppShape) -> list[Acl]:
    return [acl for source in shape.relays for acl in relay_acls(shape.app, source) + position_acls(shape.app)]


def _feeder(shape: AppShape) -> list[Acl]:
    topics = Topics.of(shape.app)
    return _on_topics("Read", topics.libraries, shape.changes_topic, topics.state) + _on_topics("Write", topics.ticks)


def _reader(shape: AppShape) -> list[Acl]:
    topics = topics_of(shape.app, [*shape.tasks, CHANGES])
    return _on_topics("Read", *topics.values()) + _on_positions(shape, "Describe")


def _operator(shape: AppShape) -> list[Acl]:
    """Before it deletes a series, it waits for the relays and the workers to catch up."""
    topics = Topics.of(shape.app)
    waiting = _on_topics("Describe", topics.ticks) + _on_positions(shape, "Describe")
    writing = _on_topics("Write", topics.bars, shape.changes_topic) + _on_topics("DescribeConfigs", shape.changes_topic)
    return _miner(shape) + writing + waiting


def _importer(shape: AppShape) -> list[Acl]:
    topics = Topics.of(shape.app)
    compacted = (topics.libraries, shape.changes_topic, topics.state, *shape.positions_topics)
    written = (topics.ticks, topics.bars, *compacted)
    return [
        *_on_topics("Read", *written),
        *_on_topics("Write", *written),
        *_on_topics("DescribeConfigs", *compacted),
        *_on_positions(shape, "Read"),
        Acl("Write", "transactional-id", f"{shape.app}-import"),
    ]


def _on_positions(shape: AppShape, operation: Literal["Describe", "Read"]) -> list[Acl]:
    """Returns the ACLs on how far the workers and relays have got. Describe shows offsets, and Read commits them."""
    local = [source for source in shape.relays if not source.is_remote]
    return [
        *(Acl(operation, "group", name) for name in (shape.app, *(source.id_in(shape.app) for source in local))),
        *_on_topics(operation, *(source.topic for source in local)),
        *_on_topics("Read", *shape.positions_topics),
    ]


ROLES: dict[str, Callable[[AppShape], list[Acl]]] = {
    "worker": _worker,
    "miner": _miner,
    "relay": _relay,
    "feeder": _feeder,
    "reader": _reader,
    "operator": _operator,
    "importer": _importer,
}
"""docs/security.md says which commands each may run."""


def role_acls(shape: AppShape, role: str | None) -> list[Acl]:
    """Returns the ACLs of a role or, with none, those of one login for every command but `topics create`.

    >>> shape = AppShape("load", partitions=1, relays=[RelaySource("meters")])
    >>> [acl.name for acl in role_acls(shape, "relay") if acl.operation == "Write"]
    ['load.ticks', 'load.rejects', 'load-ingest-meters', 'load.relays']
    """
    if role:
        return _without_repeats(ROLES[role](shape))
    topics = topics_of(shape.app, shape.optional_topics)
    return _without_repeats(
        [
            *_on_topics("Read", *topics.values()),
            *_on_topics("Write", *topics.values()),
            *_on_topics("DescribeConfigs", *(name for kind, name in topics.items() if TOPIC_SETTINGS[kind])),
            *(acl for acls_of in ROLES.values() for acl in acls_of(shape)),
        ]
    )


def _without_repeats(acls: Iterable[Acl]) -> list[Acl]:
    """Also leaves out each Describe that a Read or a Write implies."""
    unique = dict.fromkeys(acls)
    implied = {acl._replace(operation="Describe") for acl in unique if acl.operation in ("Read", "Write")}
    return [acl for acl in unique if acl not in implied]
