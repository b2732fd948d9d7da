"""Settings for how a relay's source is encoded: its format, its schema file, or its schema registry."""

import re
import warnings
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from .base import SettingsGroup, flag

REGISTRY_PASSWORD_VARIABLE = "TERCET_REGISTRY_PASSWORD"
REGISTRY_TOKEN_VARIABLE = "TERCET_REGISTRY_TOKEN"
REGISTRY_PASSPHRASE_VARIABLE = "TERCET_REGISTRY_KEY_PASSWORD"

_TLS_SETTINGS = ("registry_ca", "registry_cert", "registry_key")

# It is only a deprecated method of pydantic's.
warnings.filterwarnings("ignore", 'Field name "schema" in "Encoding" shadows', UserWarning)


def _split_urls(text: str) -> list[str]:
    return re.split(r"\s*,\s*(?=https?://)", text.strip())


def _check_urls(text: str) -> str:
    for url in _split_urls(text):
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            is_valid = is_valid and not re.search(r"[?#]|[^!-~]", url) and "@" not in parts.path
        except ValueError:
            is_valid = False
        if not is_valid:  # it is not echoed, as it may hold a password
            raise ValueError("write it as https://HOST:PORT, with any password in it percent-encoded")
    return text


class Encoding(SettingsGroup):
    """How the messages of a relay's source are encoded. By default, as JSON."""

    format: Literal["json", "avro", "protobuf", "influx", "otlp", "number"] | None = None
    """influx for line protocol, otlp for OpenTelemetry's metrics, or number for one number a message."""
    schema: Path | None = None  # type: ignore[assignment]
    """The schema of messages that have no registry: an .avsc or .proto file, or protoc's set of descriptors."""
    message_type: str | None = None
    """The type of the messages, if the Protobuf file of `--schema` has several."""
    registry: Annotated[str, AfterValidator(_check_urls)] | None = Field(None, repr=False)
    """The URL of a Confluent-compatible schema registry, or several with commas. For Avro, Protobuf and JSON Schema."""
    registry_username: str | None = Field(None, min_length=1)
    """The user, or the API key, to log in to the registry as."""
    registry_password_file: Path | None = Field(None, repr=False)  # a slip could put the password itself here
    """A file that holds the password. Or set TERCET_REGISTRY_PASSWORD."""
    registry_token_file: Path | None = Field(None, repr=False)
    """A file that holds a bearer token for the registry. Or set TERCET_REGISTRY_TOKEN."""
    registry_ca: Path | None = None
    """The certificate authorities to trust for the registry, as PEM. By default, the system's."""
    registry_cert: Path | None = None
    """The client's certificate and its chain, as PEM, for mutual TLS with the registry."""
    registry_key: Path | None = Field(None, repr=False)
    """Its private key, as PEM. If that is encrypted, set TERCET_REGISTRY_KEY_PASSWORD."""

    @property
    def registry_urls(self) -> list[str]:
        """They may hold a password."""
        return _split_urls(self.registry) if self.registry else []

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.format in ("avro", "protobuf") and not (self.registry or self.schema):
            raise ValueError(f"--format {self.format} needs --registry URL or --schema FILE")
        if self.format in ("influx", "otlp", "number") and self.schema:
            raise ValueError(f"--format {self.format} takes no --schema")
        if self.message_type and not self.schema:
            raise ValueError("--message-type needs --schema")
        given = [name for name, value in self if value and name.startswith("registry_")]
        if given and not self.registry:
            raise ValueError(f"{flag(given[0])} needs --registry")
        tls_given = [name for name in given if name in _TLS_SETTINGS]
        if tls_given and not all(url.startswith("https") for url in self.registry_urls):
            raise ValueError(f"{flag(tls_given[0])} needs a --registry that starts with https://")
        if bool(self.registry_cert) != bool(self.registry_key):
            raise ValueError("mutual TLS needs both --registry-cert and --registry-key. They may name one file")
        return self
