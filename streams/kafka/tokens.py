"""Bearer tokens for SASL OAUTHBEARER: from an OAuth endpoint for client credentials, or from AWS's signer for MSK.

A broker may close a connection once its token has expired. kafka-python logs in again before that. aiokafka cannot
(KIP-368), so it connects again, and repeats the request that the broker left unread.
"""

import asyncio
import base64
import logging
import os
import re
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from http.client import HTTPException
from typing import Annotated, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request

import aiokafka.abc
import aiokafka.errors
import kafka.errors
import kafka.net.sasl.oauth
import msgspec

from ...schemas.errors import TercetError, needs_extra
from ...schemas.settings import Kafka
from .secrets import http_opener, read_secret, tls_context

log = logging.getLogger(__name__)

_ENDPOINT_TIMEOUT_S = 10
_MAX_RESPONSE_BYTES = 1 << 20
_ASSUMED_LIFETIME_S = 60.0  # for an endpoint that states none
_RETRY_INTERVAL_S = 1.0
_OAUTH_ERRORS = (  # RFC 6749, section 5.2. Nothing else of a refusal is shown, as it may repeat the secret.
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
)


class _Token(NamedTuple):
    text: str
    lifetime_s: float


class TokenSource:
    """Keeps one login's token, and gets another once half of its life is over. Threads may share it."""

    def __init__(self, fetch: Callable[[], _Token], clock: Callable[[], float] = time.time) -> None:
        self._fetch = fetch
        self._clock = clock
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = -float("inf")
        self._expires_at = -float("inf")
        self._problem = ""

    def get(self) -> str:
        """Returns a token that has not expired. Blocks, and raises TercetError if there is none to be had."""
        with self._lock:
            if self._clock() >= self._renew_at:
                self._renew()
            if self._problem and self._clock() >= self._expires_at:
                raise TercetError(self._problem)
            return self._token

    def _renew(self) -> None:
        asked_at = self._clock()
        try:
            token = self._fetch()
        except TercetError as error:
            if self._token and str(error) != self._problem:  # a first failure is raised, and ends the command
                log.warning(f"The token for Kafka cannot be renewed: {error}. Trying again.")
            self._problem = str(error)
            self._renew_at = self._clock() + _RETRY_INTERVAL_S
        else:
            self._token = token.text
            self._problem = ""
            self._renew_at = asked_at + token.lifetime_s / 2
            self._expires_at = asked_at + token.lifetime_s


@cache
def token_source(settings: Kafka) -> TokenSource:
    """Returns the source that all of this process's clients share for these settings."""
    return TokenSource(partial(_sign_for_msk if settings.sasl_mechanism == "AWS_MSK_IAM" else _ask_endpoint, settings))


class _Provider:
    def __init__(self, settings: Kafka) -> None:
        self._settings = settings

    def extensions(self) -> dict[str, str]:
        return {each.name: each.value for each in self._settings.oauth_extensions}

    def _get_token(self, connection_error: type[Exception]) -> str:
        """A failure is raised as the client's own `connection_error`, so it retries as for a broker that is away."""
        try:
            return token_source(self._settings).get()
        except TercetError as error:
            raise connection_error(str(error)) from None


class BlockingTokenProvider(_Provider, kafka.net.sasl.oauth.AbstractTokenProvider):
    """Gives kafka-python a token for each login."""

    def token(self) -> str:
        return self._get_token(kafka.errors.KafkaConnectionError)


class AsyncTokenProvider(_Provider, aiokafka.abc.AbstractTokenProvider):
    """Gives aiokafka, and so Faust, a token for each login."""

    async def token(self) -> str:
        return await asyncio.to_thread(self._get_token, aiokafka.errors.KafkaConnectionError)


# OAuth 2.0 client credentials: RFC 6749, section 4.4


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0)] | None = None


def _ask_endpoint(settings: Kafka) -> _Token:
    request = _token_request(settings)
    opener = http_opener(tls_context(settings.oauth_ca, settings.flag("oauth_ca")))
    endpoint = f"the token endpoint at {request.host}"
    try:
        with opener.open(request, timeout=_ENDPOINT_TIMEOUT_S) as response:
            body = response.read(_MAX_RESPONSE_BYTES)
        answer = msgspec.json.decode(body, type=_TokenResponse, strict=False)  # some give `expires_in` as text
    except HTTPError as error:
        raise TercetError(f"{endpoint} {_explain_refusal(settings, error)}") from None
    except (OSError, HTTPException) as error:
        cause = error.reason if isinstance(error, URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = f"{settings.flag('oauth_ca')} must hold the authority that signed it"
            raise TercetError(f"{endpoint} has a certificate that cannot be trusted: {advice}") from None
        reason = getattr(cause, "strerror", None) or type(cause).__name__
        raise TercetError(f"{endpoint} does not answer ({reason})") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise TercetError(f"{endpoint} answered with no token: check {settings.flag('oauth_token_url')}") from None
    return _Token(answer.access_token, answer.expires_in or _ASSUMED_LIFETIME_S)


def _token_request(settings: Kafka) -> Request:
    """The secret is read for each token, so a file that is rotated needs no restart."""
    secret = read_secret(
        "OAUTHBEARER needs the client's secret",
        settings.variable("oauth_client_secret"),
        settings.oauth_client_secret_file,
        settings.flag("oauth_client_secret_file"),
    )
    login = f"{quote_plus(str(settings.oauth_client_id))}:{quote_plus(secret)}"
    form = {"grant_type": "client_credentials", "scope": settings.oauth_scope, "audience": settings.oauth_audience}
    return Request(
        str(settings.oauth_token_url),
        data=urlencode({name: value for name, value in form.items() if value}).encode(),
        headers={"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}", "Accept": "application/json"},
    )


def _explain_refusal(settings: Kafka, error: HTTPError) -> str:
    body = b""
    with error, suppress(OSError, HTTPException):
        body = error.read(_MAX_RESPONSE_BYTES)
    reason = next((name for name in _OAUTH_ERRORS if f'"{name}"'.encode() in body), f"HTTP {error.code}")
    if error.code in (400, 401, 403):
        wanted = f"its id and secret, {settings.flag('oauth_scope')} and {settings.flag('oauth_audience')}"
        return f"refused the client {settings.oauth_client_id!r} ({reason}): check {wanted}"
    if error.code == 429 or error.code >= 500:
        return f"is failing ({reason})"
    return f"answered with {reason}: check {settings.flag('oauth_token_url')}"


# Amazon MSK with IAM


def aws_region(settings: Kafka) -> str:
    """Returns the region to sign for. The broker's name comes before the variables, which give the client's region.

    >>> aws_region(Kafka(broker="b-1.load.a1b2c3.c4.kafka.eu-west-1.amazonaws.com:9098"))
    'eu-west-1'
    """
    named = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", settings.broker)
    variable = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = settings.aws_region or (named[1] if named else variable)
    if not region:
        raise TercetError(f"AWS_MSK_IAM needs the cluster's region: give {settings.flag('aws_region')}")
    return region


def _sign_for_msk(settings: Kafka) -> _Token:
    region = aws_region(settings)
    with needs_extra("aws", "AWS_MSK_IAM"):
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer
        from botocore.exceptions import BotoCoreError, ClientError
    logging.getLogger("botocore").setLevel(logging.WARNING)  # at debug level it logs the signature
    try:
        if settings.aws_profile:
            text, expires_ms = signer.generate_auth_token_from_profile(region, settings.aws_profile)
        else:
            text, expires_ms = signer.generate_auth_token(region)
    except (AttributeError, ValueError):  # how the signer fails when the chain has found nothing
        raise TercetError(
            f"AWS_MSK_IAM finds no AWS credentials: give this machine or pod a role, or give "
            f"{settings.flag('aws_profile')}"
        ) from None
    except (BotoCoreError, ClientError) as error:
        raise TercetError(f"AWS_MSK_IAM cannot load AWS credentials: {error}") from None
    return _Token(text, expires_ms / 1000 - time.time())
