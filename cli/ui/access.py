"""Who may see the site: the check of the Host header, and the token."""

import os
import socket
from base64 import b64decode
from contextlib import suppress
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from ...schemas.errors import TercetError

TOKEN_VARIABLE = "TERCET_UI_TOKEN"
_MIN_TOKEN_LENGTH = 16


class Access:
    """The rules of a site that listens on `host`, and that people reach at `url` if that is given.

    Raises TercetError if other machines could reach it, and the environment holds no token.

    >>> access = Access("127.0.0.1")
    >>> access.knows_host("localhost:8050"), access.knows_host("example.com:8050")
    (True, False)
    """

    def __init__(self, host: str, url: str | None = None) -> None:
        self._is_local = _is_loopback(host)
        self._names = {host.lower()} if self._is_local else {host.lower(), socket.gethostname().lower()}
        if url:
            if not (url.startswith(("http://", "https://")) and (name := _host_name(url))):
                raise TercetError("--url: write the address that people open, as in https://tercet.example.com")
            self._names.add(name)
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip().encode()
        is_shared = not all(map(_is_loopback, self._names))
        if (is_shared or self._token) and len(self._token) < _MIN_TOKEN_LENGTH:
            why = "other machines can reach this address, so " if is_shared else ""
            raise TercetError(
                f"{why}{TOKEN_VARIABLE} must hold a token of at least {_MIN_TOKEN_LENGTH} characters. "
                "`openssl rand -hex 16` makes one"
            )

    def knows_host(self, header: str) -> bool:
        """Whether a Host header is the site's. Another site could point its own name at this address, and read it."""
        name = _host_name(f"//{header}")
        return name in self._names or _is_loopback(name) or (not self._is_local and _is_address(name))

    def admits(self, authorization: str) -> bool:
        """Whether an Authorization header has the token: as a bearer's, or as the password of any user."""
        scheme, _, credentials = authorization.partition(" ")
        given = b""
        with suppress(ValueError):
            if scheme.lower() == "bearer":
                given = credentials.encode()
            elif scheme.lower() == "basic":
                _, _, given = b64decode(credentials).partition(b":")
        return not self._token or compare_digest(given, self._token)


def _host_name(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return ip_address(name) is not None
    return False


def _is_loopback(name: str) -> bool:
    return name == "localhost" or (_is_address(name) and ip_address(name).is_loopback)
