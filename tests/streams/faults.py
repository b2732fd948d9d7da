"""Runs `tercet` with faults injected where chance would seldom put them.

Usage: faults.py FAULT[,FAULT] worker ...

Each fault is a function of this module. Some only change a setting or log what a test needs to see.
"""

import os
import resource
import signal
import sys
import time
from types import SimpleNamespace

from aiokafka import AIOKafkaProducer
from numba.core.dispatcher import Dispatcher

from tercet.cli.main import main
from tercet.models.engine import Engine
from tercet.streams import watchdog
from tercet.streams.kafka import fetch
from tercet.streams.kafka.client import client_settings
from tercet.streams.worker import checkpoint, partition_manager, process, store, topic_monitor
from tercet.streams.worker.partition import Partition


def crash(*_, **__):
    os._exit(1)


def no_transactions():
    class PlainProducer(AIOKafkaProducer):
        async def begin_transaction(self, *_):
            pass

        commit_transaction = begin_transaction
        send_offsets_to_transaction = begin_transaction

    partition_manager.transactional_producer = lambda kafka, *_: PlainProducer(**client_settings(kafka))


def crash_before_the_state():
    send_batch = AIOKafkaProducer.send_batch

    async def send_or_crash(producer, batch, topic, partition):
        if topic.endswith(".state"):
            await producer.flush()
            crash()
        return await send_batch(producer, batch, topic, partition=partition)

    AIOKafkaProducer.send_batch = send_or_crash


def crash_before_the_commit():
    AIOKafkaProducer.commit_transaction = crash


def crash_before_rocksdb():
    Partition.mark_committed = crash


def crash_within_rocksdb():
    mark_committed = Partition.mark_committed
    write = store.StateStore._write

    def write_and_crash(state_store, batch):
        write(state_store, batch)
        crash()

    def commit_one_record(partition, changelog_end):
        store._MAX_WRITE_BYTES = 1
        store.StateStore._write = write_and_crash
        mark_committed(partition, changelog_end)

    Partition.mark_committed = commit_one_record


def freeze_before_the_commit():
    commit = AIOKafkaProducer.commit_transaction

    async def freeze_once(producer):
        AIOKafkaProducer.commit_transaction = commit
        print("frozen", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        await commit(producer)

    AIOKafkaProducer.commit_transaction = freeze_once


def engine_error():
    Engine.run_live = lambda *_: 1 / 0


def engine_hang():
    def hang(*_):
        # The watchdog's clock jumps, so that the test need not wait for its timeout.
        watchdog.time = SimpleNamespace(sleep=time.sleep, monotonic=lambda: time.monotonic() + 100)
        time.sleep(1000)

    Engine.run_live = hang


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def small_fetches():
    override(fetch, "_MAX_PARTITION_BYTES", 1)


def frequent_renewals():
    override(checkpoint, "_KEEPALIVE_INTERVAL_S", 0.2)


def frequent_polls():
    poll = topic_monitor.TopicMonitor._poll

    def poll_and_log(monitor):
        poll(monitor)
        print("polled", flush=True)

    override(topic_monitor, "_POLL_INTERVAL_S", 0.05)
    topic_monitor.TopicMonitor._poll = poll_and_log


def report_kernels():
    """Logs each kernel that is compiled, or loaded from the cache, from now on."""
    add_overload = Dispatcher.add_overload

    def log_and_add(dispatcher, compiled):
        print(f"late kernel: {dispatcher.py_func.__module__}.{dispatcher.py_func.__name__}", flush=True)
        add_overload(dispatcher, compiled)

    Dispatcher.add_overload = log_and_add


def override(module, constant, value):
    """Fails if the constant has been renamed, since the fault would then do nothing."""
    assert hasattr(module, constant), f"{module.__name__} has no {constant}"
    setattr(module, constant, value)


if __name__ == "__main__":
    warm_up_kernels = process.warm_up_kernels

    def warm_up_and_inject(config):
        """The warm-up is a worker's last step before it joins its group."""
        warm_up_kernels(config)
        for fault in sys.argv[1].split(","):
            globals()[fault]()

    process.warm_up_kernels = warm_up_and_inject
    sys.exit(main(sys.argv[2:]))
