"""Faults at chosen points. Each test ends in the audit of every output topic."""

import asyncio
import shutil
import signal
from itertools import cycle

import msgspec
import pytest
from aiokafka import AIOKafkaProducer
from streams.rig import App, crc32_partition, parts, wait_for

from tercet.streams import tail
from tercet.streams.registry import publish


def test_exactly_once_across_a_kill_a_stop_and_a_wiped_disk(app, scenario):
    first, second, third, fourth = parts(scenario.messages, 4)
    app.send(first)
    worker = app.worker()
    app.catch_up()
    app.send(second)
    worker.kill()
    worker.start()
    app.catch_up()
    app.send(third)
    worker.stop()
    shutil.rmtree(worker.data_dir)
    worker.start()
    app.send(fourth)
    app.catch_up()
    scenario.audit(app)


def test_exactly_once_across_a_crash_at_each_step_of_a_checkpoint(app, scenario):
    steps = ["crash_before_the_state", "crash_before_the_commit", "crash_before_rocksdb", "crash_within_rocksdb"]
    *early, last = parts(scenario.messages, len(steps) + 1)
    for step, messages in zip(steps, early, strict=True):
        app.send(messages, crc32_partition)
        app.worker("--data-dir", app.folder / "shared", faults=[step]).wait_for_failure()
    app.send(last, crc32_partition)
    app.worker("--data-dir", app.folder / "shared")
    app.catch_up()
    scenario.audit(app)


def test_the_audit_fails_without_transactions(app, scenario):
    app.send(scenario.messages)
    app.worker(faults=["no_transactions", "crash_before_the_state"]).wait_for_failure()
    app.worker()
    app.catch_up()
    with pytest.raises(AssertionError, match=r"decisions of .* records, not"):
        scenario.audit(app)


def test_a_zombie_cannot_commit(app, scenario):
    first, second = parts(scenario.messages, 2)
    app.send(first)
    zombie = app.worker(faults=["freeze_before_the_commit"])
    zombie.wait_for(lambda: "frozen" in zombie.log)
    app.worker()
    app.catch_up()
    zombie.process.send_signal(signal.SIGCONT)
    assert zombie.wait_for_failure().startswith("tercet: ")
    app.send(second)
    app.catch_up()
    scenario.audit(app)


def test_failures_end_the_process_and_lose_nothing(app, scenario):
    app.send(scenario.messages)
    assert "ZeroDivisionError" in app.worker(faults=["engine_error"]).wait_for_failure()
    assert "for 92 s" in app.worker("--stall-timeout", "90s", faults=["engine_hang"]).wait_for_failure()
    app.configure(app.topics.bars, {"max.message.bytes": "100"})
    assert "MessageSizeTooLarge" in app.worker().wait_for_failure()
    app.configure(app.topics.bars, {"max.message.bytes": "1048588"})
    assert "cannot write to --data-dir" in app.worker(faults=["full_disk"]).wait_for_failure()
    app.worker()
    app.catch_up()
    scenario.audit(app)


@pytest.mark.parametrize("standbys", [0, pytest.param(1, marks=pytest.mark.soak)])
def test_exactly_once_when_partitions_are_handed_away_and_back(app, scenario, standbys):
    first, second, third, fourth = parts(scenario.messages, 4)
    flags = "--standbys", standbys, "--session-timeout", "10s"
    app.send(first)
    one = app.worker(*flags)
    app.catch_up()
    other = app.worker(*flags)
    other.wait_for(lambda: "is ready" in other.log)
    app.send(second)
    app.catch_up()
    other.wait_for(lambda: other.metric("tercet_ticks_total"))
    assert ("standing by" in one.log) == bool(standbys)
    app.send(third)
    other.stop()
    app.send(fourth)
    app.catch_up()
    scenario.audit(app)


@pytest.mark.parametrize("partitions", [1, 8])
def test_partitions_batches_and_eviction_change_nothing(broker, tmp_path, scenario, partitions):
    with App(broker.address, tmp_path, partitions) as app:
        publish(app.kafka, scenario.library)
        worker = app.worker("--evict-after", "0", faults=["small_fetches"])
        for messages in parts(scenario.messages, 12):
            app.send(messages, crc32_partition)
            app.catch_up()
        worker.wait_for(lambda: worker.metric("tercet_series_in_memory") == 0)
        assert (worker.metric("tercet_forwarded_ticks_total") > 0) == (partitions > 1)
        scenario.audit(app)


def test_compressed_ticks_count_once_and_aborted_ones_not_at_all(app, scenario):
    async def produce():
        for codec, messages in zip(cycle(["gzip", "snappy", "lz4", "zstd"]), parts(scenario.messages, 4)):
            settings = {"bootstrap_servers": app.kafka.broker, "compression_type": codec, "retry_backoff_ms": 10}
            async with AIOKafkaProducer(**settings, transactional_id=f"{app.kafka.app}-source") as producer:
                for part in parts(messages, 2):
                    for end in (producer.abort_transaction, producer.commit_transaction):
                        await producer.begin_transaction()
                        for key, tick in part:
                            text = tick if isinstance(tick, bytes) else msgspec.json.encode(tick)
                            await producer.send(app.topics.ticks, text, key)
                        await producer.flush()
                        await end()

    asyncio.run(produce())
    app.worker()
    app.catch_up()
    scenario.audit(app)


def test_a_restore_from_a_compacted_changelog_with_an_aborted_checkpoint_in_it(app, scenario):
    app.configure(app.topics.state, {"segment.ms": "1", "min.cleanable.dirty.ratio": "0.0"})  # a segment each
    first, *middle, last = parts(scenario.messages, 8)
    app.send(first)
    app.worker(faults=["crash_before_the_commit"]).wait_for_failure()
    worker = app.worker()
    for messages in middle:
        app.send(messages)
        app.catch_up()
    worker.stop()

    def is_compacted():
        keys = [message.key for message in tail.read_messages(app.kafka, "state", lambda: True)]
        return keys.count(b"progress") <= 2 * app.partitions

    wait_for(is_compacted)
    app.send(last)
    app.worker()
    app.catch_up()
    scenario.audit(app)
