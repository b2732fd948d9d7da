"""The security settings as our clients take them. Files are read each time, so a new client gets a renewed secret."""

import os
import ssl
from pathlib import Path
from typing import Any

from ...schemas.errors import TercetError
from ...schemas.settings.security import PASSPHRASE_VARIABLE, PASSWORD_VARIABLE, Security


def credentials(security: Security) -> dict[str, Any]:
    """Keyword arguments that kafka-python and aiokafka share. They hold the password: never log them."""
    if os.environ.get(PASSWORD_VARIABLE) and not security.uses_sasl:
        raise TercetError(f"{PASSWORD_VARIABLE} is set, but SASL is not: give --sasl-username and --sasl-mechanism")
    if os.environ.get(PASSPHRASE_VARIABLE) and not security.tls_key:
        raise TercetError(f"{PASSPHRASE_VARIABLE} is set, but there is no key: give --tls-cert and --tls-key")
    arguments: dict[str, Any] = {"security_protocol": security.protocol}
    if security.uses_tls:
        arguments["ssl_context"] = _tls_context(security)
    if security.uses_sasl:
        arguments["sasl_mechanism"] = security.sasl_mechanism
        arguments["sasl_plain_username"] = security.sasl_username
        arguments["sasl_plain_password"] = _password(security.sasl_password_file)
    return arguments


def faust_credentials(security: Security) -> Any:
    import faust  # slow, and only the worker needs it

    given = credentials(security)
    if not security.uses_sasl:
        return given.get("ssl_context")
    return faust.SASLCredentials(
        username=security.sasl_username,
        password=given["sasl_plain_password"],
        mechanism=security.sasl_mechanism,
        ssl_context=given.get("ssl_context"),  # without it here, Faust logs in unencrypted, whatever the app has
    )


def _password(file: Path | None) -> str:
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if password and file:
        raise TercetError(f"both {PASSWORD_VARIABLE} and --sasl-password-file are given: keep one")
    if not (password or file):
        raise TercetError(f"SASL needs a password: set {PASSWORD_VARIABLE}, or give --sasl-password-file")
    try:
        password = file.read_text(encoding="utf-8-sig").rstrip("\r\n") if file else password
        password.encode()
    except OSError as error:  # the path is not echoed: it may be the password itself
        raise TercetError(f"cannot read the file that --sasl-password-file names: {error.strerror}") from None
    except UnicodeError:
        raise TercetError("the SASL password is not UTF-8 text") from None
    if not password:
        raise TercetError("the file that --sasl-password-file names is empty")
    return password


def _tls_context(security: Security) -> ssl.SSLContext:
    """It verifies certificates and host names. No setting turns that off."""
    try:
        context = ssl.create_default_context(cafile=security.tls_ca)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise TercetError(f"cannot use --tls-ca {security.tls_ca}: {reason}") from None
    if security.tls_cert:
        try:
            context.load_cert_chain(security.tls_cert, security.tls_key, _passphrase)
        except OSError as error:  # the key's path is not echoed: it may be the key itself
            unfit = f"they must be a matching pair in PEM, and {PASSPHRASE_VARIABLE} must open an encrypted key"
            reason = unfit if isinstance(error, ssl.SSLError) else error.strerror
            raise TercetError(f"cannot use --tls-cert {security.tls_cert} with --tls-key: {reason}") from None
    return context


def _passphrase() -> bytes:
    """Called for an encrypted key only. Without it, OpenSSL would wait for an answer on the terminal."""
    if not (passphrase := os.environ.get(PASSPHRASE_VARIABLE)):
        raise TercetError(f"--tls-key is encrypted: set {PASSPHRASE_VARIABLE}")
    return os.fsencode(passphrase)
