"""Every use of Faust's private parts. `tests/streams/test_faust_internals.py` fails if an upgrade moves one.

Faust keeps the worker in its consumer group, assigns active and standby partitions, runs the agent, and opens a
RocksDB database for each partition. Three of its usual jobs are taken from it here:

- Fetching, because it wraps each tick in several objects.
- Committing, because it commits the offsets of work that has failed.
- Recovery, because it hangs on a changelog that ends in a transaction marker.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import faust
from faust import stores
from faust.app import base
from faust.stores import rocksdb
from faust.tables import TableManager
from faust.tables.recovery import Recovery
from faust.transport import drivers
from faust.transport.drivers import aiokafka as aiokafka_driver
from faust.types import TP, Message, TableT
from rocksdict import Rdict

URL_SCHEME = "batched"
"""In the URLs of the broker and the store, it makes Faust use `BatchTransport` and `LazyRocksDBStore`."""

drivers.TRANSPORTS.aliases[URL_SCHEME] = f"{__name__}:BatchTransport"
stores.STORES.aliases[URL_SCHEME] = f"{__name__}:LazyRocksDBStore"

EventSource = Callable[[], Awaitable[tuple[TP, Any] | None]]
"""Returns one of the assigned partitions, for Faust to route the next event by, and that event's value."""


class BatchApp(faust.App):
    """A Faust app whose events come from `event_source`, and which has no producer."""

    event_source: EventSource

    class BootStrategy(base.BootStrategy):
        enable_kafka_producer = False  # each partition has a transactional one

    def _init_fixups(self) -> list:
        """Faust would load the Django project that DJANGO_SETTINGS_MODULE names."""
        return []


class ConsumerThread(aiokafka_driver.AIOKafkaConsumerThread):
    """The thread that keeps the worker in its group. It stops cleanly while a broker is away too."""

    async def on_thread_stop(self) -> None:
        try:
            await super().on_thread_stop()
        except asyncio.CancelledError:  # aiokafka cancels a fetch that is waiting to retry, and lets that escape
            if self._consumer is not None:
                await self._consumer._client.close()


class BatchConsumer(aiokafka_driver.Consumer):
    """A consumer that joins the group as usual, but takes its events from the app's `event_source`."""

    app: BatchApp

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        """Yields at most one event, whose value is a whole batch."""
        if not self.flow_active:
            await self.can_resume_flow.wait()
        event = await self.app.event_source()
        if event and self.flow_active:
            tp, value = event
            message = Message(
                topic=tp.topic,
                partition=tp.partition,
                offset=0,
                timestamp=0,
                timestamp_type=0,
                headers=None,
                key=None,
                value=value,
                checksum=None,
                serialized_key_size=0,
                serialized_value_size=0,
                tp=tp,
            )
            message.generation_id = self.app.consumer_generation_id
            yield tp, message

    async def perform_seek(self) -> None:
        """Does nothing: the source keeps its own offsets."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Does nothing: Faust would log errors about a consumer that never fetches or commits."""


class BatchTransport(aiokafka_driver.Transport):
    """Faust's aiokafka transport, with `BatchConsumer`."""

    Consumer = BatchConsumer


class PassThroughSchema(faust.Schema):
    """Hands the agent each event's value as it is, with no decoding."""

    def loads_key(self, app: Any, message: Message, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Message, **_: Any) -> Any:
        return message.value


class _NoRecovery(Recovery):
    """Resumes the stream straight after a rebalance. `recovery.py` reads the changelog instead."""

    async def on_rebalance(self, assigned: Any, revoked: Any, newly_assigned: Any, generation_id: int = 0) -> None:
        await self._resume_streams(generation_id)


class TablesWithoutRecovery(TableManager):
    """A table manager that subscribes to the changelog, so that standbys are assigned, but never reads it."""

    async def on_start(self) -> None:
        self._recovery = _NoRecovery(self.app, self, beacon=self.beacon, loop=self.loop)
        await self._update_channels()
        await self._recovery.start()


class LazyRocksDBStore(rocksdb.Store):
    """Opens a partition's database only when it is asked for, since Faust ends the app if one does not open."""

    async def assign_partitions(self, table: Any, tps: Any, generation_id: int = 0) -> None:
        """Does nothing: see `open_database`."""


def open_database(table: TableT, partition: int) -> Rdict:
    """Returns the RocksDB database of one partition of a table, opening it if need be."""
    return table.data._db_for_partition(partition)  # type: ignore[attr-defined]


def delete_database(table: TableT, partition: int) -> None:
    """Closes a partition's database and deletes whatever is at its path."""
    store: Any = table.data
    database = store._dbs.pop(partition, None)
    if database is not None:
        _close(database)
    path = store.partition_path(partition)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def close_databases(table: TableT) -> None:
    """Closes all of a table's databases.

    Faust leaves this to the garbage collector, so one stray reference would keep a partition locked.
    """
    databases = table.data._dbs  # type: ignore[attr-defined]
    while databases:
        _, database = databases.popitem()
        _close(database)


def group_error(app: faust.App) -> Exception | None:
    """Returns the error that keeps the app out of its group, if any.

    aiokafka would raise it at the next poll, which never comes.
    """
    consumer = app.consumer._thread._consumer  # type: ignore[attr-defined]
    return consumer and consumer._coordinator and consumer._coordinator._pending_exception


def _close(database: Rdict) -> None:
    with suppress(Exception):  # a damaged one closes, but reports that it could not flush
        database.close()
