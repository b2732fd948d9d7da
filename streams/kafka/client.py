"""Where aiokafka departs from what brokers expect, and every use of its insides to mend that.

`tests/streams/test_clients.py` fails if an upgrade moves one.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.fetch import FetchRequest

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from .security import access_denied

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 1_000_000
"""Event Hubs closes the connection on a request of over 1,046,528 bytes. The rest is room for the request's header."""

_BATCH_FRAMING_BYTES = 300  # the topic's name, the partition and the lengths
_SEQUENCE_NUMBERS = 1 << 31
_LAST_LEADER_ONLY_FETCH = 10
_THROTTLING_MEMORY_S = 120
_WARN_EVERY_S = 60


class Throttling:
    """When Kafka last held this process back. A quota belongs to a user or client id, so all connections share it."""

    def __init__(self) -> None:
        self.until = -float("inf")
        """The end of the latest pause, by `time.monotonic`."""
        self._warned_at = -float("inf")

    def note(self, pause_s: float) -> None:
        now = time.monotonic()
        self.until = max(self.until, now + pause_s)
        if now - self._warned_at >= _WARN_EVERY_S:
            self._warned_at = now
            log.warning(f"Kafka is throttling this client, now for {pause_s:.1f} s: it has exceeded a quota.")

    def explanation(self) -> str:
        """A sentence to add to the message of a timeout. Empty unless there has been throttling lately."""
        if time.monotonic() - self.until > _THROTTLING_MEMORY_S:
            return ""
        return ". Kafka has been throttling this client: raise its quota"


throttling = Throttling()


def obey_throttling(client: AIOKafkaClient) -> None:
    """Makes the client wait out the pause that a broker asks for.

    The broker reads nothing from the connection meanwhile. aiokafka would send at once, time out, and send the same
    bytes again on a new connection, where they count against the quota a second time.
    """
    send = client.send
    paused_until: dict[tuple[int, ConnectionGroup], float] = {}

    async def send_after_pause(node: int, request: Any, *, group: ConnectionGroup = ConnectionGroup.DEFAULT) -> Any:
        if (left_s := paused_until.get((node, group), 0.0) - time.monotonic()) > 0:
            await asyncio.sleep(left_s)
        response = await send(node, request, group=group)
        if pause_s := getattr(response, "throttle_time_ms", 0) / 1000:
            paused_until[node, group] = time.monotonic() + pause_s
            throttling.note(pause_s)
        return response

    client.send = send_after_pause


class LeaderFetchRequest(FetchRequest):
    """A fetch that only a partition's leader answers.

    From version 11 a follower answers too, so a reader would never learn that the leader has moved, and would see
    each record only once the follower knew it to be committed.
    """

    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        oldest, newest = versions[self.API_KEY]
        return super().prepare({self.API_KEY: (oldest, min(newest, _LAST_LEADER_ONLY_FETCH))})


class Producer(AIOKafkaProducer):
    """An idempotent producer that obeys throttling, keeps its requests small, and numbers records as Kafka does."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(enable_idempotence=True, **settings)
        obey_throttling(self.client)
        self._txn_manager.increment_sequence_number = self._advance_sequence
        self._unconfirmed: dict[TopicPartition, tuple[asyncio.Future, int]] = {}
        self.batches_sent = 0

    async def send_batch(self, batch: BatchBuilder, topic: str, *, partition: int) -> asyncio.Future:
        """Waits, with no time limit, until the partition's last batch is confirmed and one request can hold this too.

        aiokafka puts a batch of every partition into one request, whatever its `max_request_size`.
        """
        target = TopicPartition(topic, partition)
        size = batch.size() + _BATCH_FRAMING_BYTES
        while not self._has_room(target, size):
            await asyncio.wait([done for done, _ in self._unconfirmed.values()], return_when=asyncio.FIRST_COMPLETED)
        done = asyncio.get_running_loop().create_future()
        self._unconfirmed[target] = done, size

        def release(*_: object) -> None:
            del self._unconfirmed[target]
            done.set_result(None)

        try:
            receipt = await super().send_batch(batch, topic, partition=partition)
        except BaseException:
            release()
            raise
        receipt.add_done_callback(release)
        self.batches_sent += 1
        return receipt

    def _has_room(self, target: TopicPartition, size: int) -> bool:
        taken = sum(each for _, each in self._unconfirmed.values())
        return not taken or (target not in self._unconfirmed and taken + size <= MAX_REQUEST_BYTES)

    def _advance_sequence(self, target: TopicPartition, records: int) -> None:
        """After the largest number Kafka expects 0, where aiokafka goes on with a negative one."""
        numbers = self._txn_manager._sequence_numbers
        numbers[target] = (numbers[target] + records) % _SEQUENCE_NUMBERS


# MERGED streams/blocking.py: Lets commands call aiokafka, whose record batches are compiled code, as if it blocked.

BROKER_TIMEOUT_S = 60
"""How long a command waits for a broker that has gone away."""

ProgressCallback = Callable[[int, int], None]
"""Is told how much of some work is done, and how much there is."""


@contextmanager
def event_loop(kafka: Kafka) -> Iterator[asyncio.Runner]:
    """Within the block, an error of aiokafka becomes a TercetError."""
    try:
        # With a factory, the loop does not become the thread's own, so one reading may lie inside another.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            yield runner
    except TopicAuthorizationFailedError as error:
        raise access_denied(kafka, f"what this command needs ({error})") from None
    except KafkaError as error:
        raise TercetError(f"Kafka at {kafka.broker} failed: {error.__cause__ or error}") from None
