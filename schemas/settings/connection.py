"""Settings for reaching Kafka: the cluster, the login, and a relay's source on another cluster.

Secrets are not settings, so no flag, file of settings or repr can hold one. They are read when a client is opened.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from ..errors import TercetError, first_error
from ..text import TextValue
from .base import CommaSeparated, SettingsGroup, flag

_PASSWORD_SETTINGS = ("sasl_username", "sasl_password_file")
_OAUTH_SETTINGS = (
    "oauth_token_url",
    "oauth_client_id",
    "oauth_client_secret_file",
    "oauth_scope",
    "oauth_audience",
    "oauth_extensions",
    "oauth_ca",
)
_AWS_SETTINGS = ("aws_region", "aws_profile")
_SASL_SETTINGS = (*_PASSWORD_SETTINGS, "sasl_mechanism", *_OAUTH_SETTINGS, *_AWS_SETTINGS)
_TLS_SETTINGS = ("tls_ca", "tls_cert", "tls_key")

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

_TEXT_CLIENT_SETTINGS = {
    "client.id": ("[A-Za-z0-9._-]{1,249}", "letters, digits, dots, dashes and underscores"),
    "client.rack": ("[ -~]{1,249}", "the name of a rack"),
    "compression.type": ("none|gzip|snappy|lz4|zstd", "none, gzip, snappy, lz4 or zstd"),
}
"""By name: the pattern of its values, and the same in words."""
_LEAST_MILLISECONDS = {
    "connections.max.idle.ms": 10_000,
    "metadata.max.age.ms": 1000,
    "request.timeout.ms": 10_000,  # a fetch from tiered storage may wait for 8 s
    "retry.backoff.ms": 1,
}
_MOST_MILLISECONDS = 3_600_000


@dataclass(frozen=True)
class Assignment(TextValue):
    """A name and its value, as in `client.rack=eu-1a`."""

    name: str
    value: str

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, value = map(str.strip, text.partition("="))
        if not (value and re.fullmatch(r"[\w.-]+", name)):
            raise ValueError("write each as NAME=VALUE")  # not echoed: it may hold a secret
        return cls(name, value)

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


def _flatten(given: Any, prefix: str = "") -> Any:
    """Turns a table of `tercet.toml` into NAME=VALUE. TOML reads `client.id` as a table within a table."""
    if not isinstance(given, dict):
        return [f"{prefix.rstrip('.')}={given}"] if prefix else given
    return [item for name, value in given.items() for item in _flatten(value, f"{prefix}{name}.")]


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


Assignments = Annotated[tuple[Assignment, ...], CommaSeparated, BeforeValidator(_flatten)]
Protocol = Annotated[Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"], BeforeValidator(_upper)]
Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"], BeforeValidator(_upper)
]


class Security(SettingsGroup):
    """How to authenticate to Kafka, and how to verify it."""

    prefix: ClassVar[str] = ""
    """What comes before these settings' names where a user gives them."""

    security_protocol: Protocol | None = None
    """PLAINTEXT, SSL, SASL_SSL or SASL_PLAINTEXT. By default, SASL_SSL with a SASL setting, and SSL with a TLS one."""
    sasl_mechanism: Mechanism | None = None
    """PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM."""
    sasl_username: str | None = Field(None, min_length=1)
    """The user to log in as."""
    sasl_password_file: Path | None = Field(None, repr=False)  # a slip could put the password itself here
    """A file that holds the password. Or set TERCET_SASL_PASSWORD."""
    oauth_token_url: str | None = None
    """For OAUTHBEARER, the endpoint that gives tokens for client credentials."""
    oauth_client_id: str | None = Field(None, min_length=1)
    """The client to ask for tokens as."""
    oauth_client_secret_file: Path | None = Field(None, repr=False)
    """A file that holds its secret. Or set TERCET_OAUTH_CLIENT_SECRET."""
    oauth_scope: str | None = None
    """The scope to ask for."""
    oauth_audience: str | None = None
    """The audience to ask for, where the endpoint wants one."""
    oauth_extensions: Assignments = ()
    """SASL extensions to send with the token, as in `logicalCluster=lkc-1,identityPoolId=pool-2`."""
    oauth_ca: Path | None = None
    """The certificate authorities to trust for the endpoint, as PEM. By default, the system's."""
    aws_region: str | None = Field(None, pattern=r"^[a-z0-9-]+$")
    """For AWS_MSK_IAM, the cluster's region. By default, the one in the broker's name, or else AWS_REGION."""
    aws_profile: str | None = None
    """The AWS profile to sign with. By default, AWS's usual chain of credentials."""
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

    @property
    def uses_token(self) -> bool:
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @property
    def uses_password(self) -> bool:
        return self.uses_sasl and not self.uses_token

    @property
    def login_name(self) -> str | None:
        """The user or the OAuth client, if the settings name one."""
        return self.sasl_username or self.oauth_client_id

    def flag(self, setting: str) -> str:
        """Returns the flag by which the user gives one of these settings, for a message."""
        return flag(self.prefix + setting)

    def variable(self, name: str) -> str:
        """Returns the environment variable of one of these settings, or of a secret."""
        return f"TERCET_{self.prefix}{name}".upper()

    def _given(self, names: tuple[str, ...]) -> list[str]:
        """Returns the flags of those of these settings that are set."""
        return [self.flag(name) for name in names if getattr(self, name)]

    @field_validator("oauth_extensions")
    @classmethod
    def _check_extensions(cls, extensions: tuple[Assignment, ...]) -> tuple[Assignment, ...]:
        for each in extensions:  # RFC 7628, section 3.1
            if each.name == "auth" or not re.fullmatch("[A-Za-z]+=[ -~]+", str(each)):
                raise ValueError("a name must be letters and not `auth`, and a value printable ASCII")
        return extensions

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        for names, is_used, fitting in (
            (_SASL_SETTINGS, self.uses_sasl, "SASL_SSL"),
            (_TLS_SETTINGS, self.uses_tls, "SSL or SASL_SSL"),
        ):
            self._refuse_ignored(names, is_used, f"{self.flag('security_protocol')} {self.protocol}", fitting)
        if self.uses_sasl:
            self._check_mechanism()
        if bool(self.tls_cert) != bool(self.tls_key):
            pair = f"{self.flag('tls_cert')} and {self.flag('tls_key')}"
            raise ValueError(f"mutual TLS needs both {pair}. They may name one file")
        return self

    def _check_mechanism(self) -> None:
        mechanism = self.sasl_mechanism
        if self.uses_password and not (self.sasl_username or self._given(_OAUTH_SETTINGS + _AWS_SETTINGS)):
            raise ValueError(f"{self.protocol} needs {self.flag('sasl_username')}")
        if not mechanism:
            choices = Security.model_fields["sasl_mechanism"].description or "."
            raise ValueError(f"{self.protocol} needs {self.flag('sasl_mechanism')}: {choices.removesuffix('.')}")
        for names, is_used, fitting in (
            (_PASSWORD_SETTINGS, self.uses_password, "PLAIN or SCRAM"),
            (_OAUTH_SETTINGS, mechanism == "OAUTHBEARER", "OAUTHBEARER"),
            (_AWS_SETTINGS, mechanism == "AWS_MSK_IAM", "AWS_MSK_IAM"),
        ):
            self._refuse_ignored(names, is_used, f"{self.flag('sasl_mechanism')} {mechanism}", fitting)
        if mechanism == "OAUTHBEARER":
            self._check_token_endpoint()

    def _refuse_ignored(self, names: tuple[str, ...], is_used: bool, choice: str, fitting: str) -> None:
        if (given := self._given(names)) and not is_used:
            raise ValueError(f"{choice} would ignore {given[0]}: leave that out, or choose {fitting}")

    def _check_token_endpoint(self) -> None:
        url_flag = self.flag("oauth_token_url")
        if not (self.oauth_token_url and self.oauth_client_id):
            raise ValueError(f"OAUTHBEARER needs {url_flag} and {self.flag('oauth_client_id')}")
        # It is not echoed, as it may hold a secret.
        if not re.fullmatch(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?([/?][!-~]*)?", self.oauth_token_url):
            raise ValueError(f"write {url_flag} as https://HOST/PATH, with no login in it")
        url = urlsplit(self.oauth_token_url)
        if url.scheme == "http" and self.uses_tls and url.hostname not in _LOOPBACK_HOSTS:
            raise ValueError(f"{url_flag} must be https, or the client's secret would travel unencrypted")


def _addresses(text: str) -> str:
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        match = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?", address)
        if not match or not 0 < int(match[1] or 9092) < 1 << 16:
            raise ValueError("write each server as HOST:PORT, as in 127.0.0.1:9092")  # not echoed: it may hold a secret
    return ",".join(addresses)


def _check_client_settings(settings: tuple[Assignment, ...]) -> tuple[Assignment, ...]:
    for each in settings:
        if each.name in _TEXT_CLIENT_SETTINGS:
            pattern, in_words = _TEXT_CLIENT_SETTINGS[each.name]
            if not re.fullmatch(pattern, each.value):
                raise ValueError(f"{each.name} must be {in_words}")
        elif least := _LEAST_MILLISECONDS.get(each.name):
            if not (each.value.isdecimal() and least <= int(each.value) <= _MOST_MILLISECONDS):
                raise ValueError(f"{each.name} must be a whole number from {least} to {_MOST_MILLISECONDS}")
        else:
            raise ValueError(
                f"{each.name} cannot be passed on. Logins have flags of their own, and Tercet sets all that delivery "
                f"depends on. It takes {', '.join([*_TEXT_CLIENT_SETTINGS, *_LEAST_MILLISECONDS])}"
            )
    return settings


class _Cluster(SettingsGroup):
    """The cluster, and the app on it."""

    broker: Annotated[str, AfterValidator(_addresses)] = "127.0.0.1:9092"
    """Bootstrap servers, as HOST:PORT[,...]."""
    app: str = Field("tercet", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The prefix of the topics, and the name of the consumer group."""
    partitions: int | None = Field(None, ge=1, le=1024)
    """How many partitions new topics get, and so how many workers can share the load. By default, 4."""
    client_settings: Annotated[Assignments, AfterValidator(_check_client_settings)] = ()
    """Settings for Kafka's clients, as in `client.id=alerts,client.rack=eu-1a`."""

    @property
    def client_id(self) -> str:
        """The name by which brokers know our clients, in their quotas and logs."""
        return self.client_setting("client.id") or self.app

    def client_setting(self, name: str) -> str | None:
        """Returns the value that was given last for one of the clients' settings."""
        return {each.name: each.value for each in self.client_settings}.get(name)


class Kafka(Security, _Cluster):  # this order puts --broker and --app first in the help
    """The cluster and the app, and how to log in."""


class SourceKafka(Kafka):
    """The cluster that a relay reads, if that is not the app's. Its messages name the flags of `Source`."""

    prefix: ClassVar[str] = "source_"


class _Source(SettingsGroup):
    source_broker: Annotated[str, AfterValidator(_addresses)] | None = None
    """The bootstrap servers of the topic to relay, if it is on another cluster. The app's login is never sent there."""

    def kafka(self, app: Kafka) -> Kafka:
        """Returns the settings with which to read the source: those of the app, unless it has a broker of its own.

        >>> Source(source_broker="far:9092").kafka(Kafka(app="load", tls_ca="ours.pem")).protocol
        'PLAINTEXT'
        """
        given = {name.removeprefix(SourceKafka.prefix): getattr(self, name) for name in self.model_fields_set}
        if not given:
            return app
        if not self.source_broker:
            raise TercetError(f"{flag(min(self.model_fields_set))} needs --source-broker")
        try:
            return SourceKafka(app=app.app, **given)
        except ValidationError as error:
            setting = "".join(flag(f"{SourceKafka.prefix}{name}") for name in error.errors()[0]["loc"][:1])
            raise TercetError(first_error(error, setting)) from None


def _source_field(name: str) -> Any:
    """Returns the field that does for a relay's source what this one of `Kafka` does for the app."""
    field = Kafka.model_fields[name]
    annotation = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return annotation, Field(field.default, description=f"As `{flag(name)}`, for the source.", repr=field.repr)


if TYPE_CHECKING:
    Source = _Source
else:
    Source = create_model(
        "Source",
        __base__=_Source,
        __doc__="A relay's source on another cluster. Its secrets' variables begin with `TERCET_SOURCE_` too.",
        **{SourceKafka.prefix + name: _source_field(name) for name in ("client_settings", *Security.model_fields)},
    )
