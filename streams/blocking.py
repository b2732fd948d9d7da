"""Lets commands call aiokafka, whose record batches are compiled code, as if it blocked."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from ..schemas.errors import TercetError
from ..schemas.settings import Kafka
from .security.access import denied

PATIENCE_S = 60
"""How long a command waits for a broker that has gone away."""

Advance = Callable[[int, int], None]
"""Is told how much of some work is done, and how much there is."""


@contextmanager
def event_loop(kafka: Kafka) -> Iterator[asyncio.Runner]:
    """Within the block, an error of aiokafka becomes a TercetError."""
    try:
        # With a factory, the loop does not become the thread's own, so one reading may lie inside another.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            yield runner
    except TopicAuthorizationFailedError as error:
        raise denied(kafka, f"what this command needs ({error})") from None
    except KafkaError as error:
        raise TercetError(f"Kafka at {kafka.broker} failed: {error.__cause__ or error}") from None
