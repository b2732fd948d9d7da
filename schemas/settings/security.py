"""How to prove who we are to Kafka, and to check who it is.

Secrets are not settings, so no flag, file of settings or repr can hold one. They are read as a client is opened.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .group import Group
from .options import flag

PASSWORD_VARIABLE = "TERCET_SASL_PASSWORD"
PASSPHRASE_VARIABLE = "TERCET_TLS_KEY_PASSWORD"

_SASL = ("sasl_username", "sasl_mechanism", "sasl_password_file")
_TLS = ("tls_ca", "tls_cert", "tls_key")


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


Protocol = Annotated[Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"], BeforeValidator(_upper)]
Mechanism = Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], BeforeValidator(_upper)]


class Security(Group):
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
