"""Secured clusters: credentials for our clients, why a login failed, and which ACLs are missing."""

import asyncio
import os
import ssl
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.group import HeartbeatRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import AddOffsetsToTxnRequest
from kafka.errors import (
    GroupAuthorizationFailedError,
    TopicAuthorizationFailedError,
    TransactionalIdAuthorizationFailedError,
)

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.settings.connection import SourceKafka
from ...schemas.topics import Acl
from .secrets import load_client_certificate, read_secret, tls_context
from .tokens import AsyncTokenProvider, BlockingTokenProvider, aws_region, token_source

SEE_PLAN = "`tercet topics plan` prints the topics and ACLs to ask for"

TopicMetadata = dict[str, Any]
"""One topic, as kafka-python's `describe_topics` returns it."""

_REQUEST_TIMEOUT_MS = 5000
_OPERATION_NAMES = {"Read": "READ", "Write": "WRITE", "Describe": "DESCRIBE", "DescribeConfigs": "DESCRIBE_CONFIGS"}
_INVALID_ID = -1  # no generation, producer or epoch has this number
_GROUP_COORDINATOR = 0


class NotAllowed(TercetError):
    """Kafka has refused something that only the cluster's administrator can allow. Retrying is of no use."""


def access_denied(kafka: Kafka, what: object) -> NotAllowed:
    """Returns the error that says who is not allowed `what`."""
    who = f"the user {kafka.login_name!r}" if kafka.login_name else "this client"
    if isinstance(kafka, SourceKafka):
        return NotAllowed(f"Kafka at {kafka.broker} does not allow {who} {what}")
    return NotAllowed(f"Kafka does not allow {who} {what}. {SEE_PLAN}")


# Credentials


def credentials(kafka: Kafka, *, blocking: bool = False) -> dict[str, Any]:
    """Returns the security arguments of aiokafka or, if `blocking`, of kafka-python. Never log them.

    Files are read on each call, so a new client gets a renewed secret.
    """
    _refuse_unused_secrets(kafka)
    arguments: dict[str, Any] = {"security_protocol": kafka.protocol}
    if kafka.uses_tls:
        arguments["ssl_context"] = _tls_context(kafka)
    if kafka.uses_token:
        arguments["sasl_mechanism"] = "OAUTHBEARER"  # which is how MSK takes a signed token too
        arguments["sasl_oauth_token_provider"] = BlockingTokenProvider(kafka) if blocking else AsyncTokenProvider(kafka)
    elif kafka.uses_password:
        arguments["sasl_mechanism"] = kafka.sasl_mechanism
        arguments["sasl_plain_username"] = kafka.sasl_username
        arguments["sasl_plain_password"] = read_secret(
            "SASL needs a password",
            kafka.variable("sasl_password"),
            kafka.sasl_password_file,
            kafka.flag("sasl_password_file"),
        )
    return arguments


def faust_credentials(kafka: Kafka) -> Any:
    """Returns the same credentials as Faust's `broker_credentials` setting takes them."""
    from faust.auth import OAuthCredentials, SASLCredentials, SSLCredentials  # slow, and only the worker needs it

    arguments = credentials(kafka)
    context = arguments.get("ssl_context")  # without it in the credentials, Faust logs in unencrypted
    if kafka.uses_token:
        return OAuthCredentials(oauth_cb=arguments["sasl_oauth_token_provider"], ssl_context=context)
    if kafka.uses_password:
        return SASLCredentials(
            username=kafka.sasl_username,
            password=arguments["sasl_plain_password"],
            mechanism=kafka.sasl_mechanism,
            ssl_context=context,
        )
    return SSLCredentials(context) if context else None


def _refuse_unused_secrets(kafka: Kafka) -> None:
    """A secret that would be ignored means that the settings are not what the user thinks."""
    without_password = f"{kafka.sasl_mechanism} takes no password" if kafka.uses_token else "SASL is not"
    for secret, is_used, reason, settings in (
        ("sasl_password", kafka.uses_password, without_password, ("sasl_username", "sasl_mechanism")),
        ("oauth_client_secret", kafka.oauth_client_id, "OAuth is not", ("oauth_token_url", "oauth_client_id")),
        ("tls_key_password", kafka.tls_key, "there is no key", ("tls_cert", "tls_key")),
    ):
        variable = kafka.variable(secret)
        if os.environ.get(variable) and not is_used:
            flags = " and ".join(map(kafka.flag, settings))
            raise TercetError(f"{variable} is set, but {reason}: unset it, or give {flags}")


def _tls_context(kafka: Kafka) -> ssl.SSLContext:
    context = tls_context(kafka.tls_ca, kafka.flag("tls_ca"))
    if kafka.tls_cert:
        load_client_certificate(
            context,
            kafka.tls_cert,
            kafka.tls_key,
            kafka.flag("tls_cert"),
            kafka.flag("tls_key"),
            kafka.variable("tls_key_password"),
        )
    return context


# Logging in


def check_login(kafka: Kafka) -> None:
    """Raises TercetError, with the cause, if a broker refuses our login and none accepts it.

    It tries each broker once. The clients would retry until they time out, and then not say why. If no broker answers
    at all, it returns, and leaves that for the caller to report.
    """
    _send_blocking(kafka, [])


def ask_any_broker(kafka: Kafka, requests: Sequence[Any]) -> list[Any]:
    """Sends requests of `aiokafka.protocol` to whichever broker answers first, and returns its responses.

    Blocks. Raises TercetError if no broker answers, or none accepts our login.
    """
    responses = _send_blocking(kafka, requests)
    if responses is None:
        raise TercetError(f"no Kafka broker answers at {kafka.broker}")
    return responses


def _send_blocking(kafka: Kafka, requests: Sequence[Any]) -> list[Any] | None:
    login = credentials(kafka)
    if kafka.uses_token:
        token_source(kafka).get()  # here a failure names its cause, which the clients would hide
    with ThreadPoolExecutor(1) as thread:  # the caller may be running an event loop of its own
        return thread.submit(asyncio.run, _send_to_all(kafka, login, requests)).result()


async def _send_to_all(kafka: Kafka, login: dict[str, Any], requests: Sequence[Any]) -> list[Any] | None:
    """Tries all bootstrap brokers at once, so that a silent one delays nothing. Returns None if all are silent."""

    async def send(host: str, port: int) -> list[Any] | str | None:
        """Returns the responses, or why the login failed, or None."""
        connection = None
        try:
            connection = await create_conn(
                host, port, client_id=kafka.client_id, request_timeout_ms=_REQUEST_TIMEOUT_MS, **login
            )
            try:
                # A listener that wants a login hangs up only here.
                metadata = await connection.send(MetadataRequest([]))
                if kafka.uses_token and not metadata.brokers:
                    raise SaslAuthenticationFailed
                return [await connection.send(request) for request in requests]
            finally:
                connection.close()
        except (OSError, KafkaError) as error:
            # aiokafka overlooks the refusal of a token, so it shows only as an empty answer, or a hang-up.
            is_token_refused = kafka.uses_token and connection is not None and not isinstance(error, TimeoutError)
            cause = _explain_login_failure(kafka, SaslAuthenticationFailed() if is_token_refused else error)
            return f"Kafka at {host}:{port} {cause}" if cause else None

    first_failure = None
    attempts = [send(host, port) for host, port, _ in collect_hosts(kafka.broker.split(","))]
    for attempt in asyncio.as_completed(attempts):
        result = await attempt
        if isinstance(result, list):
            return result
        first_failure = first_failure or result
    if first_failure:
        raise TercetError(first_failure)
    return None


def _explain_login_failure(kafka: Kafka, error: Exception) -> str | None:
    """Returns what the broker did and which setting to change, or None if the error is not about security."""
    flag = kafka.flag
    match error:
        case ssl.SSLCertVerificationError():
            return (
                f"has a certificate that cannot be trusted ({error.verify_message.rstrip('.')}): {flag('tls_ca')} must "
                f"hold the authority that signed it, and {flag('broker')} must be a name that is in it"
            )
        case SaslAuthenticationFailed() if kafka.sasl_mechanism == "AWS_MSK_IAM":
            return (
                f"refused the token that was signed for {aws_region(kafka)}: check {flag('aws_region')}, and that "
                "the role is allowed kafka-cluster:Connect"
            )
        case SaslAuthenticationFailed() if kafka.uses_token:
            return (
                f"refused the token of {kafka.login_name!r}: the broker must trust its issuer. Check "
                f"{flag('oauth_scope')}, {flag('oauth_audience')} and {flag('oauth_extensions')}"
            )
        case SaslAuthenticationFailed():
            return f"refused the password of {kafka.sasl_username!r} for {kafka.sasl_mechanism}: check all three"
        case UnsupportedSaslMechanismError():
            return f"does not offer {kafka.sasl_mechanism}: choose another {flag('sasl_mechanism')}"
        case IllegalSaslStateError():
            return f"does not use SASL on this port: leave the SASL settings out, or give another {flag('broker')}"
        case ssl.SSLError() | ConnectionResetError() | BrokenPipeError() | KafkaConnectionError():
            # The TLS alert that would tell the causes apart is often lost as the broker closes the connection.
            cause = f"hung up on a {kafka.protocol} connection: its port wants another {flag('security_protocol')}"
            if not kafka.uses_tls:
                return cause
            if kafka.tls_cert:
                return f"{cause}, or another {flag('tls_cert')}"
            return f"{cause}, or a client certificate ({flag('tls_cert')} and {flag('tls_key')})"
    return None


# ACLs


def is_unauthorized(topic: TopicMetadata) -> bool:
    """Whether we may not describe this topic. Kafka then does not reveal whether it exists."""
    return topic["error_code"] == TopicAuthorizationFailedError.errno


def is_known_writable(topic: TopicMetadata) -> bool:
    """Whether Kafka says that we may write to this topic."""
    return _OPERATION_NAMES["Write"] in (topic.get("authorized_operations") or ())


def missing_acls(kafka: Kafka, metadata: Iterable[TopicMetadata], acls: Sequence[Acl]) -> list[Acl]:
    """Returns those of the ACLs that we lack. It changes nothing, and needs no permission to list ACLs.

    `metadata` must describe every topic that the ACLs name. A topic that does not exist shows no missing ACL.
    """
    topics = {topic["name"]: topic for topic in metadata}
    probed = [acl for acl in acls if acl.resource != "topic"]
    responses = ask_any_broker(kafka, [_probe_request(acl) for acl in probed])
    error_codes = {acl: response.error_code for acl, response in zip(probed, responses, strict=True)}

    def is_missing(acl: Acl) -> bool:
        if acl.resource == "group":
            return error_codes[acl] == GroupAuthorizationFailedError.errno
        if acl.resource == "transactional-id":
            return error_codes[acl] == TransactionalIdAuthorizationFailedError.errno
        topic = topics[acl.name]
        if is_unauthorized(topic):
            return True
        allowed = topic.get("authorized_operations")  # not every service that speaks Kafka reports them
        return bool(topic["partitions"] and allowed and _OPERATION_NAMES[acl.operation] not in allowed)

    return list(filter(is_missing, acls))


def _probe_request(acl: Acl) -> Any:
    """Returns a request that changes nothing, and whose error shows whether we hold this ACL.

    Any broker checks the ACL first, whether or not it is the coordinator.
    """
    if acl.operation == "Describe":
        return FindCoordinatorRequest(acl.name, _GROUP_COORDINATOR)
    if acl.resource == "group":
        return HeartbeatRequest(acl.name, _INVALID_ID, "nobody")
    return AddOffsetsToTxnRequest(acl.name, _INVALID_ID, _INVALID_ID, acl.name)
