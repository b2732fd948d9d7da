"""The topics of an app, and the settings that each is created with."""

from collections.abc import Iterable
from typing import NamedTuple, Self

DEFAULT_PARTITIONS = 4
MOST_REPLICAS = 3

_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1"}
_COMPACTED = {"cleanup.policy": "compact"}

TOPIC_SETTINGS: dict[str, dict[str, str]] = {
    "ticks": {},
    "bars": _FOR_EVER,
    "decisions": {},
    "outcomes": {},
    "forecasts": {},
    "regimes": {},
    "scenes": {},
    "rejects": {},
    "libraries": _COMPACTED,
    # The open segment is never compacted, and commit markers stay as long as deletions do. Keep both short, so that
    # a restore takes time by the number of series and not by uptime. The state has no deletions for a reader to miss.
    "state": _COMPACTED | {"segment.bytes": str(32 << 20), "segment.ms": "600000", "delete.retention.ms": "600000"},
}


def replication_settings(replicas: int) -> dict[str, str]:
    """Writing goes on with one copy away."""
    return {"min.insync.replicas": str(max(1, replicas - 1))}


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
