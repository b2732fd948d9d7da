"""What the worker assumes of the insides of Faust and aiokafka. A failure here means that an upgrade moved one."""

import asyncio
import inspect

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.protocol.fetch import FetchRequest, FetchResponse_v5, FetchResponse_v11
from faust import App
from faust.stores.rocksdb import Store
from faust.tables import TableManager
from faust.tables.recovery import Recovery
from faust.transport.consumer import Consumer
from faust.types import Message

from tercet.streams.worker import faust_internals


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    "ours",
    [
        faust_internals.BatchConsumer,
        faust_internals.PassThroughSchema,
        faust_internals._NoRecovery,
        faust_internals.TablesWithoutRecovery,
        faust_internals.LazyRocksDBStore,
    ],
)
def test_every_override_still_overrides(ours):
    for name, method in vars(ours).items():
        if inspect.isfunction(method):
            theirs = getattr(ours.__base__, name)
            kept = [name for name in parameters(method) if name != "_"]
            assert parameters(theirs)[: len(kept)] == kept


@pytest.mark.parametrize(
    ("caller", "uses"),
    [
        (Consumer._drain_messages, "self.getmany"),
        (Consumer._drain_messages, "offset >= r_offset"),  # so events may all have offset 0
        (Consumer.resume_flow, "self.can_resume_flow.set()"),
        (Recovery._resume_streams, "consumer.resume_flow()"),
        (TableManager.on_start, "self._update_channels()"),
        (TableManager.recovery.fget, "self._recovery"),
        (Store.assign_partitions, "_open_db_for_partition"),
        (Store.on_rebalance, "self.assign_partitions("),
        (Store._open_for_partition, "self.partition_path(partition)"),
        (App.__init__, "self._init_fixups()"),
        (Store._db_for_partition, "self._dbs[partition]"),
        (GroupCoordinator._push_error_to_user, "self._pending_exception = exc"),
    ],
)
def test_faust_still_calls_the_parts_that_we_replace(caller, uses):
    assert uses in inspect.getsource(caller)


def test_the_fields_of_a_message():
    assert {"topic", "partition", "offset", "value", "tp"} <= set(parameters(Message))
    assert "generation_id" in Message.__slots__


def test_the_order_of_the_fields_of_a_fetch():
    expected = ["max_wait_time", "min_bytes", "max_bytes", "isolation_level", "topics"]
    assert parameters(FetchRequest.__init__)[1:6] == expected
    for response in FetchResponse_v5, FetchResponse_v11:
        names = response.SCHEMA.fields[-1].array_of.fields[-1].array_of.names
        assert (names[3], names[5], names[-1]) == ("last_stable_offset", "aborted_transactions", "message_set")


def test_the_consumers_thread_stops_while_a_fetch_is_waiting_to_retry(app):
    async def stop():
        consumer = AIOKafkaConsumer(bootstrap_servers=app.kafka.broker)
        await consumer.start()
        consumer._fetcher._pending_tasks.add(asyncio.create_task(asyncio.sleep(60)))
        thread = faust_internals.BatchApp("app", broker=f"{faust_internals.URL_SCHEME}://unused").consumer._thread
        thread._consumer = consumer
        await thread.on_thread_stop()
        return consumer._client._sync_task

    assert asyncio.run(stop()) is None
