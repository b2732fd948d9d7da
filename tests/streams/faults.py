"""`tercet`, with faults planted where chance would seldom put them.      saboteur.py FAULT[,FAULT] worker ..."""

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
from tercet.streams.kafka import fetch as reader
from tercet.streams.kafka.admin import client_settings
from tercet.streams.worker import checkpoint, process, store, topic_monitor
from tercet.streams.worker import partition_manager as holdings
from tercet.streams.worker.partition import Partition


def crash(*_):
    os._exit(1)


def no_transactions():
    class Plain(AIOKafkaProducer):
        async def begin_transaction(self, *_):
            pass

        commit_transaction = send_offsets_to_transaction = begin_transaction

    holdings.transactional_producer = lambda kafka, *_: Plain(**client_settings(kafka))


def crash_before_the_state():
    send_batch = AIOKafkaProducer.send_batch

    async def send_or_crash(producer, batch, topic, partition):
        if topic.endswith(".state"):
            crash(await producer.flush())
        return await send_batch(producer, batch, topic, partition=partition)

    AIOKafkaProducer.send_batch = send_or_crash


def crash_before_the_commit():
    AIOKafkaProducer.commit_transaction = crash


def crash_before_rocksdb():
    Partition.note_committed = crash


def crash_within_rocksdb():
    note_committed = Partition.note_committed
    write = store.StateStore._write

    def write_one_record(partition, end):
        store._BYTES_A_WRITE = 1
        store.StateStore._write = lambda *arguments: crash(write(*arguments))
        note_committed(partition, end)

    Partition.note_committed = write_one_record


def freeze_before_the_commit():
    commit = AIOKafkaProducer.commit_transaction

    async def frozen(producer):
        AIOKafkaProducer.commit_transaction = commit
        print("frozen", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        await commit(producer)

    AIOKafkaProducer.commit_transaction = frozen


def engine_error():
    Engine.run_live = lambda *_: 1 / 0


def engine_hang():
    def hang(*_):
        watchdog.time = SimpleNamespace(sleep=time.sleep, monotonic=lambda: time.monotonic() + 100)  # spares the wait
        time.sleep(1000)

    Engine.run_live = hang


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def small_fetches():
    reader._PARTITION_BYTES = 1


def frequent_renewals():
    checkpoint._RENEW_S = 0.2


def quick_surveys():
    look = topic_monitor.TopicMonitor._poll
    topic_monitor._POLL_INTERVAL_S = 0.05
    topic_monitor.TopicMonitor._poll = lambda self: look(self) or print("looked", flush=True)


def report_kernels():
    """Every new signature passes through here, whether it is compiled or comes from the cache."""
    add_overload = Dispatcher.add_overload

    def reported(dispatcher, compiled):
        print(f"late kernel: {dispatcher.py_func.__module__}.{dispatcher.py_func.__name__}", flush=True)
        add_overload(dispatcher, compiled)

    Dispatcher.add_overload = reported


if __name__ == "__main__":
    rehearse = process.warm_up_kernels

    def rehearse_and_plant(*arguments):
        """The rehearsal is a worker's last step before it joins its group."""
        rehearse(*arguments)
        for fault in sys.argv[1].split(","):
            globals()[fault]()

    process.warm_up_kernels = rehearse_and_plant
    sys.exit(main(sys.argv[2:]))
