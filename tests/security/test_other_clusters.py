"""Clusters that need brokers of their own: one with racks, and a relay's source that is too old for an app."""

import asyncio
import json

import pytest
from aiokafka import TopicPartition
from mined import run
from streams.rig import App

from streams import managed
from tercet.schemas.settings import Kafka
from tercet.streams import broker as brokers
from tercet.streams.kafka.fetch import Fetcher
from tercet.streams.kafka.produce import produce

pytestmark = pytest.mark.soak


def test_a_fetcher_reads_in_its_rack_until_that_broker_dies_and_restores_from_the_leader(tmp_path, monkeypatch):
    def broker_in_rack(folder):
        selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
        return brokers.LocalBroker(folder, settings={"broker.rack": folder.name, "replica.selector.class": selector})

    def write(first):
        produce(app.kafka, "near", ((0, None, b"%d" % number) for number in range(first, first + 10)))

    async def read_all():
        fetcher = Fetcher(Kafka(broker=first.address, client_settings="client.rack=second"))
        request_records = fetcher._request_records
        values = []
        served_by = []

        async def recording(node, *arguments, **keywords):
            results = await request_records(node, *arguments, **keywords)
            served_by.extend(node for result in results.values() if result.end > result.start)
            return results

        async def fetch_up_to(end):
            served_by.clear()
            while len(values) < end:
                for result in (await fetcher.fetch({partition: len(values)}, wait_ms=100)).values():
                    assert not result.out_of_range
                    values.extend(int(value) for _, value in result.messages.items())
            return served_by[-1]

        fetcher._request_records = recording
        await fetcher.start()
        await fetch_up_to(10)
        await asyncio.to_thread(write, 10)
        assert await fetch_up_to(20) == 2
        assert [result.end async for result in fetcher.read(partition, 0)][-1] == 20
        assert served_by[-1] == 1
        await fetcher.fetch({partition: 20})
        assert partition in fetcher._followers
        await asyncio.to_thread(second.stop, 0)
        await asyncio.to_thread(write, 20)
        assert await fetch_up_to(30) == 1
        await fetcher.stop()
        return values

    monkeypatch.setattr(managed, "LocalBroker", broker_in_rack)
    partition = TopicPartition("near", 0)
    with managed.two_brokers(tmp_path) as (first, second), App(first.address, tmp_path, partitions=1) as app:
        app.admin.create_topics({"near": {"num_partitions": -1, "replication_factor": -1, "assignments": {0: [1, 2]}}})
        write(0)
        assert asyncio.run(read_all()) == list(range(30))


def test_a_source_needs_no_topic_ids(broker, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(brokers, "KAFKA_VERSION", "2.7.2")
    settings = {"auto.create.topics.enable": "true"}
    with managed.zookeeper_broker(tmp_path / "old", settings) as old, App(broker.address, tmp_path, 1) as app:
        for number in range(2):
            produce(Kafka(broker=old.address), "readings", [(0, None, b'{"time": %d, "value": 1}' % number)])
            status, _, err = run(capsys, "ingest", "readings", "--source-broker", old.address, "--exit", *app.flags)
            assert status == 0, err
        assert len({json.loads(message["tick"])["time"] for message in app.read("ticks")}) == 2
        assert len(app.read("ticks")) == 2
