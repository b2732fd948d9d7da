"""Every use of Faust's insides. `tests/streams/test_faust_parts.py` fails if an upgrade moves one.

Faust runs the group, the agent and the RocksDB table. It does not fetch, commit or recover: it would wrap each tick in
objects, commit offsets for work that failed, and hang on a changelog that ends in a transaction marker.
"""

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
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message, TableT
from rocksdict import Rdict

Source = Callable[[], Awaitable[tuple[TP, Any] | None]]
"""Gives the next event's value, and one of the assigned partitions for Faust to route it by."""


class App(faust.App):
    source: Source

    class BootStrategy(base.BootStrategy):
        enable_kafka_producer = False  # each partition has a transactional one

    def _init_fixups(self) -> list:
        """Faust would load the Django project that DJANGO_SETTINGS_MODULE names."""
        return []


class Consumer(driver.Consumer):
    """Joins the group as usual, but takes its events from the app's source, and so has nothing to seek or commit."""

    app: App

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        if not self.flow_active:
            await self.can_resume_flow.wait()
        if (found := await self.app.source()) and self.flow_active:
            tp, value = found
            message = Message(tp.topic, tp.partition, 0, 0, 0, None, None, value, None, 0, 0, tp)
            message.generation_id = self.app.consumer_generation_id
            yield tp, message

    async def perform_seek(self) -> None:
        pass

    def verify_event_path(self, now: float, tp: TP) -> None:
        pass


class Transport(driver.Transport):
    Consumer = Consumer


class Untouched(faust.Schema):
    def loads_key(self, app: Any, message: Message, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Message, **_: Any) -> Any:
        return message.value


class _NoRecovery(Recovery):
    async def on_rebalance(self, assigned: Any, revoked: Any, newly_assigned: Any, generation_id: int = 0) -> None:
        await self._resume_streams(generation_id)


class Tables(TableManager):
    async def on_start(self) -> None:
        self._recovery = _NoRecovery(self.app, self, beacon=self.beacon, loop=self.loop)
        await self._update_channels()
        await self._recovery.start()


class Databases(rocksdb.Store):
    """Opens a partition's database only when it is asked for, since Faust ends the app if one does not open."""

    async def assign_partitions(self, table: Any, tps: Any, generation_id: int = 0) -> None:
        pass


def database(table: TableT, partition: int) -> Rdict:
    return table.data._db_for_partition(partition)  # type: ignore[attr-defined]


def delete_database(table: TableT, partition: int) -> None:
    databases: Any = table.data
    if (opened := databases._dbs.pop(partition, None)) is not None:
        _close(opened)
    path = databases.partition_path(partition)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def close_databases(table: TableT) -> None:
    """Faust leaves this to the garbage collector, so one stray reference would keep a partition locked."""
    databases = table.data._dbs  # type: ignore[attr-defined]
    while databases:
        _close(databases.popitem()[1])


def _close(opened: Rdict) -> None:
    with suppress(Exception):  # a damaged one closes, but reports that it could not flush
        opened.close()


def group_error(app: faust.App) -> Exception | None:
    """aiokafka keeps it for the next poll, which never comes."""
    consumer = app.consumer._thread._consumer  # type: ignore[attr-defined]
    return consumer and consumer._coordinator and consumer._coordinator._pending_exception


SCHEME = "batched"
drivers.TRANSPORTS.aliases[SCHEME] = f"{__name__}:Transport"
stores.STORES.aliases[SCHEME] = f"{__name__}:Databases"
