"""How to prove who we are to Kafka, and to check who it is.

Secrets are not settings, so no flag, file of settings or repr can hold one. They are read as a client is opened.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from ..text import TextValue
from ..time import HOUR_US, MINUTE_US, SECOND_US, Span
from .base import CommaSeparated, SettingsGroup, flag

PASSWORD_VARIABLE = "TERCET_SASL_PASSWORD"
PASSPHRASE_VARIABLE = "TERCET_TLS_KEY_PASSWORD"

_SASL = ("sasl_username", "sasl_mechanism", "sasl_password_file")
_TLS = ("tls_ca", "tls_cert", "tls_key")


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


Protocol = Annotated[Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"], BeforeValidator(_upper)]
Mechanism = Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], BeforeValidator(_upper)]


class Security(SettingsGroup):
    security_protocol: Protocol | None = None
    """PLAINTEXT, SSL, SASL_SSL or SASL_PLAINTEXT. By default, SASL_SSL with a SASL setting, and SSL with a TLS one."""
    sasl_mechanism: Mechanism | None = None
    """PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."""
    sasl_username: str | None = Field(None, min_length=1)
    """Who to log in as."""
    sasl_password_file: Path | None = Field(None, repr=False)  # a slip could put the password itself here
    """A file that holds the password. Or set TERCET_SASL_PASSWORD."""
    tls_ca: Path | None = None
    """The authorities to trust, as PEM. By default, the system's."""
    tls_cert: Path | None = None
    """Our certificate and its chain, as PEM, for mutual TLS."""
    tls_key: Path | None = None
    """Its private key, as PEM. If that is encrypted, set TERCET_TLS_KEY_PASSWORD."""

    @property
    def protocol(self) -> str:
        implied = "SASL_SSL" if self._given(_SASL) else "SSL" if self._given(_TLS) else "PLAINTEXT"
        return self.security_protocol or implied

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    def _given(self, names: tuple[str, ...]) -> list[str]:
        return [flag(name) for name in names if getattr(self, name)]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for names, is_used, fitting in ((_SASL, self.uses_sasl, "SASL_SSL"), (_TLS, self.uses_tls, "SSL or SASL_SSL")):
            if (given := self._given(names)) and not is_used:
                raise ValueError(
                    f"--security-protocol {self.protocol} would ignore {given[0]}: leave that out, or choose {fitting}"
                )
        if self.uses_sasl and not self.sasl_username:
            raise ValueError(f"{self.protocol} needs --sasl-username")
        if self.uses_sasl and not self.sasl_mechanism:
            raise ValueError(f"{self.protocol} needs --sasl-mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("mutual TLS needs both --tls-cert and --tls-key. They may name one file")
        return self


# MERGED schemas/settings/kafka.py: How to reach Kafka.


def _addresses(text: str) -> str:
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        found = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?", address)
        if not found or not 0 < int(found[1] or 9092) < 1 << 16:
            raise ValueError("write each server as HOST:PORT, as in 127.0.0.1:9092")  # not echoed: it may hold a secret
    return ",".join(addresses)


class _Place(SettingsGroup):
    broker: Annotated[str, AfterValidator(_addresses)] = "127.0.0.1:9092"
    """Bootstrap servers, as HOST:PORT[,...]."""
    app: str = Field("tercet", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The prefix of the topics, and the name of the consumer group."""
    partitions: int | None = Field(None, ge=1, le=1024)
    """How many partitions new topics get, and so how many workers can share the load. By default, 4."""


class Kafka(Security, _Place):  # this order puts --broker and --app first in the help
    """Where an app lives, and how to log in there."""


# MERGED schemas/settings/worker.py: How a worker runs. None of it changes what a series' ticks add up to.


class Running(SettingsGroup):
    data_dir: Path = Path("tercet-data/workers")
    """Where RocksDB keeps its copy of the state. Workers may share it, and losing it loses nothing."""
    metrics_port: int | None = Field(None, ge=1, le=65535)
    """Serve /metrics, /healthz and /readyz on this port."""
    metrics_host: str = "127.0.0.1"
    """The address to serve them on: 0.0.0.0 for all of IPv4, or :: for IPv6."""
    session_timeout: Span = Span(10 * SECOND_US)
    """How long the group waits for a vanished worker before others take its partitions."""
    stall_timeout: Span = Span(MINUTE_US)
    """A worker that makes no progress for this long, beyond the session timeout, exits."""
    standbys: int = Field(0, ge=0, le=8)
    """How many other workers keep a warm copy of each partition's state."""
    idle: Span = Span(30 * SECOND_US)
    """How long a heartbeat waits for a silent series, beyond the lateness and the series' usual delay."""
    evict_after: Span = Span(10 * MINUTE_US)
    """A series that is silent for this long leaves memory, until its next tick."""
    series_memory_mb: int = Field(1024, ge=1)
    """Above this much state in memory, the series that have been silent longest leave it early."""
    max_series: int = Field(250_000, ge=1)
    """Ticks of a new series are rejected while its partition has this many that have ticked within a week."""

    @field_validator("session_timeout", "stall_timeout")
    @classmethod
    def _is_workable(cls, span: Span) -> Span:
        if not SECOND_US <= span.us <= HOUR_US:
            raise ValueError("must be between 1s and 1h")
        return span


# MERGED schemas/settings/relay.py: What `ingest` takes from someone else's topic.


@dataclass(frozen=True)
class Condition(TextValue):
    """`type=match` or `op!=u`."""

    field: str
    text: str
    negated: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"([^=]+?)\s*(!?)==?\s*(.*)", text)
        if not found:
            raise ValueError(f"{text!r} is not FIELD=VALUE or FIELD!=VALUE")
        return cls(found[1], found[3], bool(found[2]))

    def __str__(self) -> str:
        return f"{self.field}{'!' * self.negated}={self.text}"


@dataclass(frozen=True)
class ChannelField(TextValue):
    """`volume=data.q`."""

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
    where: Annotated[tuple[Condition, ...], BeforeValidator(_one_or_many)] = ()
    """Relay only what has FIELD=VALUE, or FIELD!=VALUE. Repeat it: every field must fit, by any of its values."""
    channel_fields: Annotated[tuple[ChannelField, ...], CommaSeparated] = ()
    """Where channels are, if not in fields of their own names, as in `volume=q`."""
    merge: Annotated[tuple[str, ...], CommaSeparated] = ()
    """Tags in which the metrics of one series may differ, as in `cpu`. Without it, two sources stop the relay."""
    time_unit: Literal["d", "s", "ms", "us", "ns"] | None = None
    """What a numeric time counts since 1970: d, s, ms, us or ns. By default its size tells."""
    relay: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]{1,249}$")
    """The name under which progress is kept. By default, the topic's. Two relays of one topic need two."""


# MERGED schemas/settings/logs.py: How commands report what they do.


class Logging(SettingsGroup):
    log_format: Literal["text", "json"] = "text"
    """With `json`, each message on standard error is one JSON object."""
