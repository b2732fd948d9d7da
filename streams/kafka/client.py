"""What all of our clients share: their settings, their handling of quotas, and an event loop for blocking callers."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.errors import ClusterAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from .security import access_denied, credentials

log = logging.getLogger(__name__)

BROKER_TIMEOUT_S = 60
"""How long a command waits for a broker that has gone away."""

_MAX_IDLE_MS = 180_000
"""Azure drops a connection that has been idle for 240 s without telling either end, so we close ours sooner."""

_RECENTLY_THROTTLED_S = 120
_WARNING_INTERVAL_S = 60


def client_settings(kafka: Kafka, *, blocking: bool = False, **defaults: Any) -> dict[str, Any]:
    """Returns the keyword arguments for a client of aiokafka or, if `blocking`, of kafka-python. Never log them.

    The user's `--client-settings` take the place of any `defaults`.
    """
    return {
        "bootstrap_servers": kafka.broker.split(","),
        "client_id": kafka.client_id,
        **defaults | timing_settings(kafka),
        **credentials(kafka, blocking=blocking),
    }


def timing_settings(kafka: Kafka) -> dict[str, int]:
    """Returns the user's client settings that are in milliseconds, under the names that both libraries use."""
    given = [each for each in kafka.client_settings if each.name.endswith(".ms")]
    return {"connections_max_idle_ms": _MAX_IDLE_MS} | {each.name.replace(".", "_"): int(each.value) for each in given}


@contextmanager
def event_loop(kafka: Kafka) -> Iterator[asyncio.Runner]:
    """Yields a loop on which blocking code can call aiokafka. In the block, aiokafka's errors become TercetError."""
    try:
        # With a factory, the loop does not become the thread's own, so these blocks can be nested.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            yield runner
    except TopicAuthorizationFailedError as error:
        raise access_denied(kafka, f"what this command needs ({error})") from None
    except ClusterAuthorizationFailedError:  # how a producer is turned away that has Write on no topic at all
        raise access_denied(kafka, "to write to any topic") from None
    except KafkaError as error:
        raise TercetError(f"Kafka at {kafka.broker} failed: {error.__cause__ or error}") from None


class Throttling:
    """Records when Kafka last throttled this process for exceeding a quota.

    A quota belongs to a user or a client id, so all connections share the one instance, `throttling`.
    """

    def __init__(self) -> None:
        self.until = -float("inf")
        """The end of the latest pause, by `time.monotonic`."""
        self._warned_at = -float("inf")

    def record(self, pause_s: float) -> None:
        """Records a pause that a broker has asked for, and logs a warning at most once a minute."""
        now = time.monotonic()
        self.until = max(self.until, now + pause_s)
        if now - self._warned_at >= _WARNING_INTERVAL_S:
            self._warned_at = now
            log.warning(f"Kafka is throttling this client, now for {pause_s:.1f} s: it has exceeded a quota.")

    def explanation(self) -> str:
        """Returns a sentence to add to the message of a timeout, or "" if there has been no throttling lately."""
        if time.monotonic() - self.until > _RECENTLY_THROTTLED_S:
            return ""
        return ". Kafka has been throttling this client: raise its quota"


throttling = Throttling()


def obey_throttling(client: AIOKafkaClient) -> None:
    """Replaces the client's `send` with one that waits out any pause that a broker has asked for.

    The broker reads nothing from the connection meanwhile. aiokafka would send at once, time out, and send the same
    bytes again on a new connection, where they count against the quota a second time.
    """
    send = client.send
    paused_until: dict[tuple[int, ConnectionGroup], float] = {}

    async def send_after_pause(node: int, request: Any, *, group: ConnectionGroup = ConnectionGroup.DEFAULT) -> Any:
        remaining_s = paused_until.get((node, group), 0.0) - time.monotonic()
        if remaining_s > 0:
            await asyncio.sleep(remaining_s)
        response = await send(node, request, group=group)
        if pause_s := getattr(response, "throttle_time_ms", 0) / 1000:
            paused_until[node, group] = time.monotonic() + pause_s
            throttling.record(pause_s)
        return response

    client.send = send_after_pause
