"""The security settings as our clients take them. Files are read each time, so a new client gets a renewed secret."""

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


# MERGED streams/security/login.py: One connection, tried once. The clients retry a refused login until they time out, and then do not say why.

_TIMEOUT_MS = 5000


def check_login(kafka: Kafka) -> None:
    """Raises TercetError if a broker turns us away and none lets us in. Silence is for the caller to report."""
    _answers(kafka, [])


def ask_any_broker(kafka: Kafka, requests: Sequence[Any]) -> list[Any]:
    """The responses to aiokafka's requests. Blocks, and raises TercetError if no broker answers or lets us in."""
    if (answers := _answers(kafka, requests)) is None:
        raise TercetError(f"no Kafka broker answers at {kafka.broker}")
    return answers


def _answers(kafka: Kafka, requests: Sequence[Any]) -> list[Any] | None:
    with ThreadPoolExecutor(1) as thread:  # the caller may have an event loop of its own
        return thread.submit(asyncio.run, _ask_all(kafka, credentials(kafka), requests)).result()


async def _ask_all(kafka: Kafka, given: dict[str, Any], requests: Sequence[Any]) -> list[Any] | None:
    """All at once, so that a silent broker delays nothing."""

    async def ask(host: str, port: int) -> list[Any] | str | None:
        try:
            connection = await create_conn(host, port, client_id=kafka.app, request_timeout_ms=_TIMEOUT_MS, **given)
            try:
                await connection.send(MetadataRequest([]))  # a listener that wants a login hangs up only here
                return [await connection.send(request) for request in requests]
            finally:
                connection.close()
        except (OSError, KafkaError) as error:
            return (cause := _cause(kafka, error)) and f"Kafka at {host}:{port} {cause}"

    refusal = None
    for attempt in asyncio.as_completed([ask(host, port) for host, port, _ in collect_hosts(kafka.broker.split(","))]):
        if isinstance(answer := await attempt, list):
            return answer
        refusal = refusal or answer
    if refusal:
        raise TercetError(refusal)
    return None


def _cause(kafka: Kafka, error: Exception) -> str | None:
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
            # The alert that would tell these apart is often lost as the broker closes the connection.
            wanted = "another --tls-cert" if kafka.tls_cert else "a client certificate (--tls-cert and --tls-key)"
            return (
                f"hung up on a {kafka.protocol} connection: its port wants another --security-protocol"
                + f", or {wanted}" * kafka.uses_tls
            )
    return None


# MERGED streams/security/access.py: Which rights we lack. Brokers are asked in ways that change nothing and need no right to read the ACLs.

SEE_PLAN = "`tercet topics plan` prints the topics and ACLs to ask for"

_OPERATIONS = {"Read": "READ", "Write": "WRITE", "DescribeConfigs": "DESCRIBE_CONFIGS"}
_NOBODY = -1  # no member or producer has this number, so a request that is allowed is then turned down


class NotAllowed(TercetError):
    """Only the cluster's administrator can mend it, so trying again is of no use."""


def access_denied(kafka: Kafka, what: object) -> NotAllowed:
    who = f"the user {kafka.sasl_username!r}" if kafka.uses_sasl else "this client"
    return NotAllowed(f"Kafka does not allow {who} {what}. {SEE_PLAN}")


def is_hidden(topic: dict[str, Any]) -> bool:
    """Of a topic that kafka-python has described. Kafka does not reveal whether a hidden one exists."""
    return topic["error_code"] == TopicAuthorizationFailedError.errno


def refuse_hidden(kafka: Kafka, described: Iterable[dict[str, Any]]) -> None:
    if hidden := [topic["name"] for topic in described if is_hidden(topic)]:
        raise access_denied(kafka, f"to see {', '.join(sorted(hidden))}")


def missing_acls(kafka: Kafka, described: Iterable[dict[str, Any]], rights: Sequence[Acl]) -> list[Acl]:
    """`described` has the topics that the rights name. A topic that does not exist shows no missing right."""
    topics = {topic["name"]: topic for topic in described}
    others = [right for right in rights if right.resource != "topic"]
    answers = ask_any_broker(kafka, [_trial(right) for right in others])
    codes = {right: answer.error_code for right, answer in zip(others, answers, strict=True)}

    def is_missing(right: Acl) -> bool:
        if right.resource == "group":
            return codes[right] == GroupAuthorizationFailedError.errno
        if right.resource == "transactional-id":
            return codes[right] == TransactionalIdAuthorizationFailedError.errno
        topic = topics[right.name]
        allowed = topic.get("authorized_operations")  # not every service that speaks Kafka reports them
        return is_hidden(topic) or bool(topic["partitions"] and allowed and _OPERATIONS[right.operation] not in allowed)

    return list(filter(is_missing, rights))


def _trial(right: Acl) -> Any:
    """Any broker checks the right first, whether or not it is the coordinator."""
    if right.resource == "group":
        return HeartbeatRequest(right.name, _NOBODY, "nobody")
    return AddOffsetsToTxnRequest(right.name, _NOBODY, _NOBODY, right.name)
