"""Reads passwords, keys and certificates. No message holds a secret, or a path that a slip could have made one."""

import os
import ssl
from pathlib import Path
from typing import Any
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, ProxyHandler, build_opener, getproxies

from ...schemas.errors import TercetError


def read_secret(what: str, variable: str, file: Path | None, file_flag: str) -> str:
    """Returns the secret that a variable or a file holds. `what` starts the message if neither does."""
    secret = os.environ.get(variable, "")
    if secret and file:
        raise TercetError(f"both {variable} and {file_flag} are given: keep one")
    if not (secret or file):
        raise TercetError(f"{what}: set {variable}, or give {file_flag}")
    try:
        if file:
            secret = file.read_text(encoding="utf-8-sig").rstrip("\r\n")
        secret.encode()  # fails on a variable that was not UTF-8
    except OSError as error:
        raise TercetError(f"cannot read the file that {file_flag} names: {error.strerror}") from None
    except UnicodeError:
        raise TercetError(f"the secret of {file_flag if file else variable} is not UTF-8 text") from None
    if not secret:
        raise TercetError(f"the file that {file_flag} names is empty")
    return secret


def tls_context(ca: Path | None, ca_flag: str) -> ssl.SSLContext:
    """Returns a context that verifies certificates and host names. No setting turns that off."""
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise TercetError(f"cannot use {ca_flag} {ca}: {reason}") from None


def load_client_certificate(
    context: ssl.SSLContext, cert: Path, key: Path | None, cert_flag: str, key_flag: str, passphrase_variable: str
) -> None:
    """Gives the context a certificate for mutual TLS."""

    def read_passphrase() -> bytes:
        """OpenSSL calls this for an encrypted key. Without it, it would wait for an answer on the terminal."""
        passphrase = os.environ.get(passphrase_variable)
        if not passphrase:
            raise TercetError(f"{key_flag} is encrypted: set {passphrase_variable}")
        return os.fsencode(passphrase)

    try:
        context.load_cert_chain(cert, key, read_passphrase)
    except OSError as error:
        mismatch = f"they must be a matching pair in PEM, and {passphrase_variable} must open an encrypted key"
        reason = mismatch if isinstance(error, ssl.SSLError) else error.strerror
        raise TercetError(f"cannot use {cert_flag} {cert} with {key_flag}: {reason}") from None


def http_opener(context: ssl.SSLContext) -> OpenerDirector:
    """Returns an HTTP client for requests that carry a secret. It sends them nowhere but to their URL."""
    proxies = {scheme: url for scheme, url in getproxies().items() if scheme != "http"}  # which could read the secret
    return build_opener(HTTPSHandler(context=context), ProxyHandler(proxies), _NoRedirects)


class _NoRedirects(HTTPRedirectHandler):
    """urllib would send the secret on to wherever a redirect points."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None
