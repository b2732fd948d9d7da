"""One connection, tried once. The clients retry a refused login until they time out, and then do not say why."""

import asyncio
import ssl
from collections.abc import Sequence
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
from aiokafka.protocol.metadata import MetadataRequest

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from .credentials import credentials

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
