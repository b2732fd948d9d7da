"""A client of a schema registry that speaks Confluent's API. It only reads, and every call blocks.

It tells a schema that does not exist from one that cannot be had just now: only the first makes a message a reject.
"""

import os
import ssl
import time
from base64 import b64encode
from collections.abc import Collection
from http import HTTPStatus
from http.client import HTTPException
from typing import NamedTuple, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request
from uuid import UUID

import msgspec

from ....schemas.errors import TercetError
from ....schemas.settings.encoding import (
    REGISTRY_PASSPHRASE_VARIABLE,
    REGISTRY_PASSWORD_VARIABLE,
    REGISTRY_TOKEN_VARIABLE,
    Encoding,
)
from ...kafka.secrets import http_opener, load_client_certificate, read_secret, tls_context

SchemaId = int | UUID

_TIMEOUT_S = 10
_SECOND_LOOK_AFTER_S = 2  # a replica of the registry may not yet have a schema that was registered a moment ago
_MAX_RESPONSE_BYTES = 32 << 20
_MAX_IMPORTS = 500
_MAX_MISSING_IDS = 10_000
_SCHEMA_NOT_FOUND = 40403
_NOT_FOUND_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_ACCEPT = "application/vnd.schemaregistry.v1+json, application/vnd.schemaregistry+json, application/json"

_Body = TypeVar("_Body")


class RegistryUnavailable(TercetError):
    """The registry cannot give a schema now, and may later."""


class _LoginRefused(TercetError):
    """The registry does not let us read something."""


class _NotFound(RegistryUnavailable):
    """The answer was 404, or the like. That may come from a proxy, in front of a registry that is away."""

    def __init__(self, text: str, error_code: int) -> None:
        super().__init__(text)
        self.error_code = error_code


class RegisteredSchema(NamedTuple):
    """A schema, with all that it refers to."""

    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    imports: dict[str, str]
    """The text of each reference by its name, after those that it refers to itself."""


class _Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int | str


class _SchemaBody(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _ErrorBody(msgspec.Struct):
    error_code: int


class SchemaRegistry:
    """Looks schemas up by id, at the first of the registry's URLs that answers. No error of it holds a secret."""

    def __init__(self, settings: Encoding) -> None:
        self._settings = settings
        urls = [urlsplit(url) for url in settings.registry_urls]
        self._urls = [url._replace(netloc=url.netloc.rpartition("@")[2]).geturl().rstrip("/") for url in urls]
        self._url_login = next(((url.username or "", url.password or "") for url in urls if "@" in url.netloc), None)
        self._authorization()  # so that a missing secret is reported at the start
        context = tls_context(settings.registry_ca, "--registry-ca")
        if settings.registry_cert:
            flags = ("--registry-cert", "--registry-key", REGISTRY_PASSPHRASE_VARIABLE)
            load_client_certificate(context, settings.registry_cert, settings.registry_key, *flags)
        self._opener = http_opener(context)
        self._referenced: dict[_Reference, _SchemaBody] = {}
        self._missed: set[SchemaId] = set()
        self._last_found: SchemaId | None = None

    def fetch(self, ids: Collection[SchemaId]) -> dict[SchemaId, RegisteredSchema]:
        """Returns these schemas, without those that a working registry says it does not have.

        Raises RegistryUnavailable if it is worth trying again, and TercetError if our login or its certificate is bad.
        """
        found = self._fetch_existing(ids)
        missing = [each for each in ids if each not in found]
        if missing and not self._has_schemas(has_denied_one=int in map(type, missing)):
            raise RegistryUnavailable(
                f"the registry at {self._urls[0]} is empty, and a message has schema {missing[0]}"
            )
        if newly_missing := [each for each in missing if each not in self._missed]:
            time.sleep(_SECOND_LOOK_AFTER_S)
            found |= self._fetch_existing(newly_missing)
            if len(self._missed) > _MAX_MISSING_IDS:
                self._missed.clear()
            self._missed.update(newly_missing)
        return found

    def _fetch_existing(self, ids: Collection[SchemaId]) -> dict[SchemaId, RegisteredSchema]:
        found = {}
        for schema_id in ids:
            try:
                body = self._get(_path_of(schema_id), _SchemaBody)
            except _NotFound as error:
                if error.error_code == _SCHEMA_NOT_FOUND or isinstance(schema_id, UUID):  # older ones have no GUIDs
                    continue
                raise
            self._last_found = schema_id
            kind = body.schema_type or "AVRO"
            imports: dict[str, str] = {}
            if kind != "JSON":  # which can be read without its schema
                self._add_imports(body, imports, set())
            found[schema_id] = RegisteredSchema(kind, body.schema, imports)
        return found

    def _add_imports(self, body: _SchemaBody, imports: dict[str, str], seen: set[str]) -> None:
        for reference in body.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > _MAX_IMPORTS:
                raise TercetError(f"a schema of the registry refers to more than {_MAX_IMPORTS} others")
            if reference not in self._referenced:
                subject = quote(reference.subject, safe="")
                version = quote(str(reference.version), safe="")
                path = f"/subjects/{subject}/versions/{version}?deleted=true"
                self._referenced[reference] = self._get(path, _SchemaBody)
            referenced = self._referenced[reference]
            self._add_imports(referenced, imports, seen)
            imports[reference.name] = referenced.schema

    def _has_schemas(self, has_denied_one: bool) -> bool:
        """Whether the registry has any schema. One that has restarted without its store must not cause rejects."""
        if self._last_found is not None and self._fetch_existing([self._last_found]):
            return True
        try:
            return bool(self._get("/subjects?deleted=true", list[str]))
        except (_LoginRefused, _NotFound):  # we may be allowed to read schemas, and not to list them
            if has_denied_one:
                return self._last_found is None
            raise

    def _get(self, path: str, body_type: type[_Body]) -> _Body:
        for _ in self._urls[1:]:
            try:
                return self._get_from(self._urls[0], path, body_type)
            except RegistryUnavailable as error:
                if isinstance(error, _NotFound) and error.error_code == _SCHEMA_NOT_FOUND:
                    raise
                self._urls.append(self._urls.pop(0))
        return self._get_from(self._urls[0], path, body_type)

    def _get_from(self, url: str, path: str, body_type: type[_Body]) -> _Body:
        registry = f"the registry at {url}"
        request = Request(url + path, headers={"Accept": _ACCEPT} | self._authorization())
        try:
            with self._opener.open(request, timeout=_TIMEOUT_S) as response:
                return msgspec.json.decode(response.read(_MAX_RESPONSE_BYTES), type=body_type)
        except HTTPError as error:
            with error:
                raise _refusal(registry, path, error, has_login=request.has_header("Authorization")) from None
        except (msgspec.DecodeError, RecursionError):
            raise RegistryUnavailable(f"{registry} does not answer {path} as a schema registry would") from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise TercetError(
                    f"{registry} has a certificate that cannot be trusted ({cause.verify_message.rstrip('.')}): "
                    "--registry-ca must hold the authority that signed it, and --registry must be a name that is in it"
                ) from None
            # Of a server's own words nothing is shown, as they may repeat the secret.
            reason = getattr(cause, "strerror", None) or type(cause).__name__
            raise RegistryUnavailable(f"{registry} does not answer ({reason})") from None

    def _authorization(self) -> dict[str, str]:
        """Returns the header of our login, if any. Files are read on each call, so a secret can be renewed."""
        settings = self._settings
        has_token = bool(settings.registry_token_file or os.environ.get(REGISTRY_TOKEN_VARIABLE))
        has_password = bool(settings.registry_password_file or os.environ.get(REGISTRY_PASSWORD_VARIABLE))
        if has_token + bool(self._url_login) + bool(settings.registry_username) > 1:
            raise TercetError("give the registry one login: --registry-username, a token, or a user in its URL")
        if has_password and not settings.registry_username:
            raise TercetError("the registry's password needs --registry-username")
        if has_token:
            file = settings.registry_token_file
            token = read_secret("the registry needs a token", REGISTRY_TOKEN_VARIABLE, file, "--registry-token-file")
            if not (token.isascii() and token.isprintable()):
                raise TercetError("the registry's token must be one line of ASCII")
            return {"Authorization": f"Bearer {token}"}
        if settings.registry_username:
            file = settings.registry_password_file
            needs = "--registry-username needs a password"
            password = read_secret(needs, REGISTRY_PASSWORD_VARIABLE, file, "--registry-password-file")
            login = f"{settings.registry_username}:{password}"
        elif self._url_login:
            login = ":".join(map(unquote, self._url_login))
        else:
            return {}
        return {"Authorization": f"Basic {b64encode(login.encode()).decode()}"}


def _path_of(schema_id: SchemaId) -> str:
    return f"/schemas/{'guids' if isinstance(schema_id, UUID) else 'ids'}/{schema_id}"


def _refusal(registry: str, path: str, error: HTTPError, has_login: bool) -> TercetError:
    answer = f"{registry} answers {error.code} to {path}"
    if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        advice = "check the login and its rights" if has_login else "give --registry-username or --registry-token-file"
        return _LoginRefused(f"{answer}: {advice}")
    if error.code not in _NOT_FOUND_STATUSES:
        return RegistryUnavailable(answer)
    try:
        return _NotFound(answer, msgspec.json.decode(error.read(_MAX_RESPONSE_BYTES), type=_ErrorBody).error_code)
    except (msgspec.DecodeError, RecursionError, OSError, HTTPException):
        return _NotFound(answer, 0)
