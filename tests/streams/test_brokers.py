"""Tercet on brokers of other releases, and with other defaults."""

import asyncio

import pytest
from aiokafka import TopicPartition
from streams.harness import PartitionHarness
from streams.rig import App, crc32_partition, parts, wait_for

from tercet.schemas.settings import Layout
from tercet.schemas.settings.layout import MAX_LOOKBACK
from tercet.schemas.ticks import MAX_MESSAGE_BYTES, MAX_NAME_BYTES
from tercet.streams import broker as brokers
from tercet.streams.kafka.fetch import Fetcher
from tercet.streams.kafka.produce import send_batches, transactional_producer
from tercet.streams.registry import publish
from tercet.streams.worker.partition import PartitionConfig
from tercet.streams.worker.state_format import unpack

UNUSUAL_DEFAULTS = {
    "auto.create.topics.enable": "true",
    "compression.type": "zstd",
    "log.cleanup.policy": "compact",
    "log.message.timestamp.type": "LogAppendTime",
    "unclean.leader.election.enable": "true",
}
QUICK_EXPIRY = {
    "transactional.id.expiration.ms": 4000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
    "producer.id.expiration.ms": 1000,
    "producer.id.expiration.check.interval.ms": 200,
}


def largest_layout(settings_of, channels, **more):
    """Returns the largest layout that is allowed, by bisecting the size that `settings_of` takes."""
    names = ",".join(f"c{number}" for number in range(channels))
    low = 1
    high = MAX_LOOKBACK
    while low < high:
        middle = (low + high + 1) // 2
        try:
            Layout(**settings_of(middle), channels=names, **more)
            low = middle
        except ValueError:
            high = middle - 1
    return Layout(**settings_of(low), channels=names, **more)


def test_the_largest_records_fit_a_broker_with_default_limits(empty_app, tmp_path):
    name = b"x" * MAX_NAME_BYTES
    records = []
    layouts = [
        largest_layout(lambda size: {"layers": f"{size}m,1m,1m"}, channels=1, trail=1),  # a lookback adds a column
        largest_layout(lambda size: {"layers": f"{size}m,{size}m,1m"}, channels=1, trail=1),
        largest_layout(lambda size: {"layers": "1m,1m,1m", "trail": size}, channels=9),
        largest_layout(lambda size: {"layers": "1m,1m,1m", "trail": size}, channels=32),
    ]
    for number, layout in enumerate(layouts):
        harness = PartitionHarness(tmp_path / str(number), PartitionConfig("app", layout, 0, 1, 9, abstentions=False))
        held = b'{"time":9e8,"value":1}'.ljust(MAX_MESSAGE_BYTES)
        harness.take((name, {"time": 0, "value": 1}), (name, {"time": 60, "value": 1}), (name, held))
        records += [(key, unpack(value)) for key, value in harness.store.scan(b"")]  # as an older series has them
    records.append((name, held))  # as it is when forwarded
    assert sum(len(value) > 500_000 for _, value in records) >= 8

    async def write_and_read(kafka, topic):
        async with transactional_producer(kafka, 0) as producer, producer.transaction():
            acks, _ = await send_batches(producer, topic, 0, [(key, value, ()) for key, value in records])
            await asyncio.gather(*acks)
        fetcher = Fetcher(kafka)
        await fetcher.start()
        results = [result async for result in fetcher.read(TopicPartition(topic, 0), 0, len(records))]
        await fetcher.stop()
        return [item for result in results for item in result.messages.items()]

    assert asyncio.run(write_and_read(empty_app.kafka, empty_app.topics.state)) == records


@pytest.mark.soak
@pytest.mark.parametrize("version", ["3.3.2", "3.9.1", brokers.KAFKA_VERSION])
def test_other_versions_with_unusual_defaults(monkeypatch, tmp_path, scenario, version):
    monkeypatch.setattr(brokers, "KAFKA_VERSION", version)
    with (
        brokers.LocalBroker(tmp_path / "broker", settings=UNUSUAL_DEFAULTS) as broker,
        App(broker.address, tmp_path) as app,
    ):
        settings = app.cluster.settings([app.topics.ticks])[app.topics.ticks]
        assert settings["cleanup.policy"]["value"] == "delete"
        assert settings["unclean.leader.election.enable"]["value"] == "false"
        publish(app.kafka, scenario.library)
        first, second, third = parts(scenario.messages, 3)
        app.send(first, crc32_partition)
        app.worker(faults=["crash_before_the_commit"]).wait_for_failure()
        worker = app.worker()
        app.send(second, crc32_partition)
        app.catch_up()
        worker.kill()
        app.send(third, crc32_partition)
        worker = app.worker()
        app.catch_up()
        scenario.audit(app)

        app.admin.delete_topics([app.topics.ticks])  # and the broker makes another as soon as a client asks for it
        assert app.topics.ticks in worker.wait_for_failure()


@pytest.mark.soak
def test_a_worker_survives_the_expiry_of_idle_transactional_ids(tmp_path):
    with (
        brokers.LocalBroker(tmp_path / "broker", settings=QUICK_EXPIRY) as broker,
        App(broker.address, tmp_path, 1) as app,
    ):
        worker = app.worker("--layers", "4m,2m,1m", faults=["frequent_renewals"])
        app.send([(b"a", {"time": 60 * minute, "value": 1}) for minute in range(5)])
        app.catch_up()

        async def use_once(owner):
            async with transactional_producer(app.kafka, owner):
                pass

        def is_known(owner):
            return f"{app.kafka.app}-{owner}" in str(app.admin.list_transactions())

        asyncio.run(use_once("idle"))
        assert is_known("idle")
        wait_for(lambda: not is_known("idle"))
        app.send([(b"a", {"time": 60 * minute, "value": 1}) for minute in range(5, 10)])
        app.catch_up()
        assert worker.is_running
        assert len(app.read("bars")) == 8
