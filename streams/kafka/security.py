"""Secured clusters: credentials for our clients, why a login failed, and which ACLs are missing."""

import asyncio
import os
import ssl
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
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
from ...schemas.settings.streaming import PASSPHRASE_VARIABLE, PASSWORD_VARIABLE, Security
from ...schemas.topics import Acl

SEE_PLAN = "`tercet topics plan` prints the topics and ACLs to ask for"

TopicMetadata = dict[str, Any]
"""One topic, as kafka-python's `describe_topics` returns it."""

_REQUEST_TIMEOUT_MS = 5000
_OPERATION_NAMES = {"Read": "READ", "Write": "WRITE", "DescribeConfigs": "DESCRIBE_CONFIGS"}
_INVALID_ID = -1  # no generation, producer or epoch has this number


class NotAllowed(TercetError):
    """Kafka has refused something that only the cluster's administrator can allow. Retrying is of no use."""


def access_denied(kafka: Kafka, what: object) -> NotAllowed:
    """Returns the error that says who is not allowed `what`."""
    who = f"the user {kafka.sasl_username!r}" if kafka.uses_sasl else "this client"
    return NotAllowed(f"Kafka does not allow {who} {what}. {SEE_PLAN}")


# Credentials


def credentials(security: Security) -> dict[str, Any]:
    """Returns the security arguments that kafka-python and aiokafka share. They hold the password: never log them.

    Files are read on each call, so a new client gets a renewed secret.
    """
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
        arguments["sasl_plain_password"] = _read_password(security.sasl_password_file)
    return arguments


def faust_credentials(security: Security) -> Any:
    """Returns the same credentials as Faust's `broker_credentials` setting takes them."""
    import faust  # slow, and only the worker needs it

    arguments = credentials(security)
    if not security.uses_sasl:
        return arguments.get("ssl_context")
    return faust.SASLCredentials(
        username=security.sasl_username,
        password=arguments["sasl_plain_password"],
        mechanism=security.sasl_mechanism,
        ssl_context=arguments.get("ssl_context"),  # without it here, Faust logs in unencrypted, whatever the app has
    )


def _read_password(file: Path | None) -> str:
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if password and file:
        raise TercetError(f"both {PASSWORD_VARIABLE} and --sasl-password-file are given: keep one")
    if not (password or file):
        raise TercetError(f"SASL needs a password: set {PASSWORD_VARIABLE}, or give --sasl-password-file")
    try:
        if file:
            password = file.read_text(encoding="utf-8-sig").rstrip("\r\n")
        password.encode()  # fails on a variable that was not UTF-8
    except OSError as error:  # the path is not echoed: it may be the password itself
        raise TercetError(f"cannot read the file that --sasl-password-file names: {error.strerror}") from None
    except UnicodeError:
        raise TercetError("the SASL password is not UTF-8 text") from None
    if not password:
        raise TercetError("the file that --sasl-password-file names is empty")
    return password


def _tls_context(security: Security) -> ssl.SSLContext:
    """Returns a context that verifies certificates and host names. No setting turns that off."""
    try:
        context = ssl.create_default_context(cafile=security.tls_ca)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise TercetError(f"cannot use --tls-ca {security.tls_ca}: {reason}") from None
    if security.tls_cert:
        try:
            context.load_cert_chain(security.tls_cert, security.tls_key, _read_passphrase)
        except OSError as error:  # the key's path is not echoed: it may be the key itself
            mismatch = f"they must be a matching pair in PEM, and {PASSPHRASE_VARIABLE} must open an encrypted key"
            reason = mismatch if isinstance(error, ssl.SSLError) else error.strerror
            raise TercetError(f"cannot use --tls-cert {security.tls_cert} with --tls-key: {reason}") from None
    return context


def _read_passphrase() -> bytes:
    """OpenSSL calls this for an encrypted key. Without it, it would wait for an answer on the terminal."""
    passphrase = os.environ.get(PASSPHRASE_VARIABLE)
    if not passphrase:
        raise TercetError(f"--tls-key is encrypted: set {PASSPHRASE_VARIABLE}")
    return os.fsencode(passphrase)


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
    with ThreadPoolExecutor(1) as thread:  # the caller may be running an event loop of its own
        return thread.submit(asyncio.run, _send_to_all(kafka, credentials(kafka), requests)).result()


async def _send_to_all(kafka: Kafka, login: dict[str, Any], requests: Sequence[Any]) -> list[Any] | None:
    """Tries all bootstrap brokers at once, so that a silent one delays nothing. Returns None if all are silent."""

    async def send(host: str, port: int) -> list[Any] | str | None:
        """Returns the responses, or why the login failed, or None."""
        try:
            connection = await create_conn(
                host, port, client_id=kafka.app, request_timeout_ms=_REQUEST_TIMEOUT_MS, **login
            )
            try:
                await connection.send(MetadataRequest([]))  # a listener that wants a login hangs up only here
                return [await connection.send(request) for request in requests]
            finally:
                connection.close()
        except (OSError, KafkaError) as error:
            cause = _explain_login_failure(kafka, error)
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
    match error:
        case ssl.SSLCertVerificationError():
            return (
                f"has a certificate that cannot be trusted ({error.verify_message.rstrip('.')}): --tls-ca must hold "
                "the authority that signed it, and --broker must be a name that is in it"
            )
        case SaslAuthenticationFailed():
            return f"refused the password of {kafka.sasl_username!r} for {kafka.sasl_mechanism}: check all three"
        case UnsupportedSaslMechanismError():
            return f"does not offer {kafka.sasl_mechanism}: choose another --sasl-mechanism"
        case IllegalSaslStateError():
            return "does not use SASL on this port: leave the SASL settings out, or give another --broker"
        case ssl.SSLError() | ConnectionResetError() | BrokenPipeError() | KafkaConnectionError():
            # The TLS alert that would tell the causes apart is often lost as the broker closes the connection.
            cause = f"hung up on a {kafka.protocol} connection: its port wants another --security-protocol"
            if not kafka.uses_tls:
                return cause
            certificate = "another --tls-cert" if kafka.tls_cert else "a client certificate (--tls-cert and --tls-key)"
            return f"{cause}, or {certificate}"
    return None


# ACLs


def is_unauthorized(topic: TopicMetadata) -> bool:
    """Whether we may not describe this topic. Kafka then does not reveal whether it exists."""
    return topic["error_code"] == TopicAuthorizationFailedError.errno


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
    """Returns a request that always fails, and whose error shows whether we hold this ACL.

    Any broker checks the ACL first, whether or not it is the coordinator.
    """
    if acl.resource == "group":
        return HeartbeatRequest(acl.name, _INVALID_ID, "nobody")
    return AddOffsetsToTxnRequest(acl.name, _INVALID_ID, _INVALID_ID, acl.name)
