"""Settings for the commands that run a live app: the worker, the relay and logging."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator

from ..text import TextValue
from ..time import HOUR_US, MINUTE_US, SECOND_US, Span
from .base import CommaSeparated, SettingsGroup


class Running(SettingsGroup):
    """How a worker runs. None of this changes the records that a series' ticks lead to."""

    data_dir: Path = Path("tercet-data/workers")
    """Where RocksDB keeps its copy of the state. Workers may share it, and losing it loses nothing."""
    metrics_port: int | None = Field(None, ge=1, le=65535)
    """Serve /metrics, /healthz and /readyz on this port."""
    metrics_host: str = "127.0.0.1"
    """The address to serve metrics on: 0.0.0.0 for all of IPv4, or :: for IPv6."""
    session_timeout: Span = Span(10 * SECOND_US)
    """How long the group waits for a vanished worker before others take its partitions."""
    stall_timeout: Span = Span(MINUTE_US)
    """A worker that makes no progress for this long, beyond the session timeout, exits."""
    standbys: int = Field(0, ge=0, le=8)
    """How many other workers keep a warm copy of each partition's state."""
    idle: Span = Span(30 * SECOND_US)
    """How long a heartbeat waits for a silent series, beyond the lateness and the series' usual delay."""
    evict_after: Span = Span(10 * MINUTE_US)
    """A series that is idle for this long is evicted from memory, until its next tick."""
    series_memory_mb: int = Field(1024, ge=1)
    """Above this much state in memory, the series that have been idle longest are evicted early."""
    max_series: int = Field(250_000, ge=1)
    """Ticks of a new series are rejected while its partition has this many that have ticked within a week."""

    @field_validator("session_timeout", "stall_timeout")
    @classmethod
    def _check_timeout(cls, span: Span) -> Span:
        if not SECOND_US <= span.us <= HOUR_US:
            raise ValueError("must be between 1s and 1h")
        return span


@dataclass(frozen=True)
class Condition(TextValue):
    """A filter on one field of a message, as in `type=match` or `op!=u`."""

    field: str
    text: str
    negated: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([^=]+?)\s*(!?)==?\s*(.*)", text)
        if not match:
            raise ValueError(f"{text!r} is not FIELD=VALUE or FIELD!=VALUE")
        return cls(match[1], match[3], bool(match[2]))

    def __str__(self) -> str:
        return f"{self.field}{'!' * self.negated}={self.text}"


@dataclass(frozen=True)
class ChannelField(TextValue):
    """The field of a message that holds a channel, as in `volume=data.q`."""

    channel: str
    field: str

    @classmethod
    def parse(cls, text: str) -> Self:
        channel, _, field = map(str.strip, text.partition("="))
        if not (channel and field):
            raise ValueError(f"{text!r} is not CHANNEL=FIELD")
        return cls(channel, field)

    def __str__(self) -> str:
        return f"{self.channel}={self.field}"


def _one_or_many(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class Relay(SettingsGroup):
    """What `ingest` takes from someone else's topic."""

    where: Annotated[tuple[Condition, ...], BeforeValidator(_one_or_many)] = ()
    """Relay only what has FIELD=VALUE, or FIELD!=VALUE. Repeat it: every field must fit, by any of its values."""
    channel_fields: Annotated[tuple[ChannelField, ...], CommaSeparated] = ()
    """The fields that hold channels or known inputs, if their names differ, as in `volume=q`."""
    merge: Annotated[tuple[str, ...], CommaSeparated] = ()
    """Tags in which the metrics of one series may differ, as in `cpu`. Without it, two sources stop the relay."""
    time_unit: Literal["d", "s", "ms", "us", "ns"] | None = None
    """The unit of a numeric time since 1970: d, s, ms, us or ns. By default it is inferred from the size."""
    relay: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]{1,249}$")
    """The name under which progress is kept. By default, the topic's. Two relays of one topic need two."""


class Logging(SettingsGroup):
    """How commands log."""

    log_format: Literal["text", "json"] = "text"
    """With `json`, each message on standard error is one JSON object."""
