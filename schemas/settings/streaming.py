"""Settings for the commands that use Kafka: the connection, the worker, the relay and logging.

Secrets are not settings, so no flag, file of settings or repr can hold one. They are read when a client is opened.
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

_SASL_SETTINGS = ("sasl_username", "sasl_mechanism", "sasl_password_file")
_TLS_SETTINGS = ("tls_ca", "tls_cert", "tls_key")


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


Protocol = Annotated[Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"], BeforeValidator(_upper)]
Mechanism = Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], BeforeValidator(_upper)]


class Security(SettingsGroup):
    """How to authenticate to Kafka, and how to verify it."""

    security_protocol: Protocol | None = None
    """PLAINTEXT, SSL, SASL_SSL or SASL_PLAINTEXT. By default, SASL_SSL with a SASL setting, and SSL with a TLS one."""
    sasl_mechanism: Mechanism | None = None
    """PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."""
    sasl_username: str | None = Field(None, min_length=1)
    """The user to log in as."""
    sasl_password_file: Path | None = Field(None, repr=False)  # a slip could put the password itself here
    """A file that holds the password. Or set TERCET_SASL_PASSWORD."""
    tls_ca: Path | None = None
    """The certificate authorities to trust, as PEM. By default, the system's."""
    tls_cert: Path | None = None
    """The client's certificate and its chain, as PEM, for mutual TLS."""
    tls_key: Path | None = None
    """Its private key, as PEM. If that is encrypted, set TERCET_TLS_KEY_PASSWORD."""

    @property
    def protocol(self) -> str:
        """`security_protocol`, or the one that the other settings imply."""
        if self.security_protocol:
            return self.security_protocol
        if self._given(_SASL_SETTINGS):
            return "SASL_SSL"
        return "SSL" if self._given(_TLS_SETTINGS) else "PLAINTEXT"

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    def _given(self, names: tuple[str, ...]) -> list[str]:
        """Returns the flags of those of these settings that are set."""
        return [flag(name) for name in names if getattr(self, name)]

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        for names, is_used, fitting in (
            (_SASL_SETTINGS, self.uses_sasl, "SASL_SSL"),
            (_TLS_SETTINGS, self.uses_tls, "SSL or SASL_SSL"),
        ):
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


def _addresses(text: str) -> str:
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        match = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?", address)
        if not match or not 0 < int(match[1] or 9092) < 1 << 16:
            raise ValueError("write each server as HOST:PORT, as in 127.0.0.1:9092")  # not echoed: it may hold a secret
    return ",".join(addresses)


class _Cluster(SettingsGroup):
    """The cluster, and the app on it."""

    broker: Annotated[str, AfterValidator(_addresses)] = "127.0.0.1:9092"
    """Bootstrap servers, as HOST:PORT[,...]."""
    app: str = Field("tercet", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The prefix of the topics, and the name of the consumer group."""
    partitions: int | None = Field(None, ge=1, le=1024)
    """How many partitions new topics get, and so how many workers can share the load. By default, 4."""


class Kafka(Security, _Cluster):  # this order puts --broker and --app first in the help
    """The cluster and the app, and how to log in."""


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
