"""Clusters with a broker down, a policy, a quota, tiered storage or an old release."""

import asyncio
import os
import shutil
import subprocess
from functools import partial
from uuid import uuid4

import pytest
from aiokafka import TopicPartition
from kafka import KafkaAdminClient
from kafka import TopicPartition as AdminPartition
from mined import run
from streams.managed import set_quota, two_brokers, zookeeper_broker
from streams.rig import App, wait_for

from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Kafka
from tercet.schemas.topics import settings_of
from tercet.streams import broker as brokers
from tercet.streams.kafka import client
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.fetch import Fetcher
from tercet.streams.kafka.produce import produce
from tercet.streams.kafka.security import NotAllowed
from tercet.streams.kafka.topic_creation import create_topic
from tercet.streams.registry import publish

soak = pytest.mark.soak

POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;

public class Managed implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void configure(Map<String, ?> configs) {}
    public void close() {}
    public void validate(RequestMetadata request) {
        Map<String, String> configs = request.configs();
        if (Long.parseLong(configs.getOrDefault("segment.bytes", "1073741824")) < 52428800)
            throw new PolicyViolationException("segment.bytes is under 52428800");
        for (String name : new String[] {"min.insync.replicas", "unclean.leader.election.enable", "segment.ms"})
            if (configs.containsKey(name)) throw new PolicyViolationException(name + " is protected");
        if (request.numPartitions() > 8) throw new PolicyViolationException("at most 8 partitions");
    }
}
"""


def test_a_refused_setting_is_left_out_if_it_is_optional_and_the_reason_is_given(empty_app, caplog):
    app = empty_app
    name = uuid4().hex
    assert int(settings_of("state", 3)["segment.bytes"]) >= 50 << 20
    create_topic(app.admin, name, 1, 1, settings_of("state", 1) | {"segment.bytes": "1"})
    assert "the cluster's own segment.bytes, as" in caplog.text
    assert "must be at least" in caplog.text
    found = wait_for(lambda: app.cluster.settings([name]).get(name))
    assert (found["cleanup.policy"]["value"], found["segment.ms"]["value"]) == ("compact", "600000")
    with pytest.raises(NotAllowed, match=r"Invalid value -7 for configuration retention\.ms"):
        create_topic(app.admin, uuid4().hex, 1, 1, settings_of("bars", 1) | {"retention.ms": "-7"})
    with pytest.raises(NotAllowed, match=r"its own unclean\.leader\.election\.enable=false could lose"):
        create_topic(app.admin, uuid4().hex, 1, 1, {"unclean.leader.election.enable": "something else"})


def test_a_broker_without_topic_ids_is_refused_with_a_clear_message(broker, monkeypatch):
    monkeypatch.setattr("tercet.streams.kafka.admin.KafkaAdminClient", partial(KafkaAdminClient, api_version=(2, 7)))
    with pytest.raises(TercetError, match=r"needs Kafka 2\.8"), connect(Kafka(broker=broker.address)) as old:
        old.ensure_topics()


@soak
@pytest.mark.skipif(not shutil.which("javac"), reason="the policy is a Java class")
def test_a_cluster_that_protects_settings(tmp_path, monkeypatch, capsys):
    jars = brokers.fetch_jars()
    (tmp_path / "Managed.java").write_text(POLICY)
    subprocess.run(["javac", "-cp", jars, tmp_path / "Managed.java"], check=True)
    monkeypatch.setattr(brokers, "fetch_jars", lambda: f"{jars}{os.pathsep}{tmp_path}")
    with brokers.LocalBroker(tmp_path / "broker", settings={"create.topic.policy.class.name": "Managed"}) as broker:
        flags = "--broker", broker.address
        assert run(capsys, "topics", "create", *flags)[0] == 0
        assert run(capsys, "topics", "check", *flags)[0] == 0
        status, _, stderr = run(capsys, "topics", "create", *flags, "--app", "wide", "--partitions", 9)
        assert status == 1
        assert "at most 8 partitions" in stderr


@soak
@pytest.mark.parametrize("version", ["3.3.2", brokers.KAFKA_VERSION])
def test_a_broker_that_is_down_still_counts(tmp_path, monkeypatch, capsys, version):
    monkeypatch.setattr(brokers, "KAFKA_VERSION", version)
    with two_brokers(tmp_path) as (first, second), connect(Kafka(broker=first.address)) as cluster:
        second.stop()
        cluster.ensure_topics()
        described = cluster.metadata(cluster.topics)
        assert {len(partition["replica_nodes"]) for topic in described for partition in topic["partitions"]} == {2}
        flags = "--broker", first.address, "--app", "thin"
        assert run(capsys, "topics", "create", *flags, "--replicas", 1)[0] == 0
        status, out, _ = run(capsys, "topics", "check", *flags)
        assert status == 1
        assert "replication factor of 1, not 2" in out


@soak
def test_a_fetcher_follows_a_leader_that_moves(tmp_path):
    with two_brokers(tmp_path) as (first, _), App(first.address, tmp_path, partitions=1) as app:
        partition = TopicPartition(app.topics.bars, 0)

        def leader():
            return app.cluster.metadata([partition.topic])[0]["partitions"][0]["leader_id"]

        def move_leader(old):
            moved = AdminPartition(*partition)
            app.admin.alter_partition_reassignments({moved: [3 - old, old]})
            wait_for(lambda: app.admin.elect_leaders(0, {moved.topic: [0]}, raise_errors=False) and leader() != old)

        async def read_across_the_move():
            fetcher = Fetcher(app.kafka)
            await fetcher.start()
            while not await fetcher.fetch({partition: 0}):
                pass
            old = leader()
            await asyncio.to_thread(move_leader, old)
            for _ in range(30):
                await fetcher.fetch({partition: 0}, wait_ms=50)
            await fetcher.stop()
            assert fetcher._client.cluster.leader_for_partition(partition) == 3 - old

        asyncio.run(read_across_the_move())


@soak
@pytest.mark.timeout(900)
def test_a_backlog_drains_under_a_produce_quota(empty_app):
    app = empty_app
    series = 100
    minutes = 500
    app.send((b"s%d" % number, {"time": 60 * at, "value": at}) for at in range(minutes) for number in range(series))
    set_quota(app, producer_byte_rate=256_000)
    worker = app.worker("--layers", "4m,2m,1m", "--stall-timeout", "30s")
    while before := app.cluster.lag():
        worker.wait_for(lambda before=before: app.cluster.lag() < before)
    assert "Kafka is throttling this client" in worker.log
    bars = [(bar["series"], bar["time"]) for bar in app.read("bars")]
    assert len(bars) == len(set(bars)) == series * (minutes - 2)


@soak
@pytest.mark.parametrize(("version", "settings"), [("2.7.2", {}), ("2.8.2", {"inter.broker.protocol.version": "2.7"})])
def test_an_older_broker_is_refused(tmp_path, monkeypatch, capsys, version, settings):
    monkeypatch.setattr(brokers, "KAFKA_VERSION", version)
    with zookeeper_broker(tmp_path / "broker", settings) as broker:
        status, _, stderr = run(capsys, "topics", "create", "--broker", broker.address)
    assert status == 1
    assert "needs Kafka 2.8 or later" in stderr


@soak
def test_the_oldest_broker(tmp_path, monkeypatch, scenario):
    monkeypatch.setattr(brokers, "KAFKA_VERSION", "2.8.2")
    with zookeeper_broker(tmp_path / "broker") as broker, App(broker.address, tmp_path) as app:
        publish(app.kafka, scenario.library)
        app.send(scenario.messages)
        app.worker(faults=["crash_before_the_commit"]).wait_for_failure()
        app.worker()
        app.catch_up()
        scenario.audit(app)


@soak
def test_records_in_the_tiered_storage_of_kafka_3_7(tmp_path, monkeypatch):
    monkeypatch.setattr(brokers, "KAFKA_VERSION", "3.7.2")
    jars = os.pathsep.join([brokers.fetch_jars(), brokers.fetch_jars("kafka-storage:jar:test")])
    monkeypatch.setattr(brokers, "fetch_jars", lambda: jars)
    tiered = {
        "remote.log.storage.system.enable": "true",
        "remote.log.storage.manager.class.name": "org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
        "remote.log.metadata.manager.listener.name": "PLAINTEXT",
        "remote.log.manager.task.interval.ms": 500,
        "rlmm.config.remote.log.metadata.topic.replication.factor": 1,
        "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
        "rsm.config.dir": tmp_path,
        "log.retention.check.interval.ms": 500,
    }
    with brokers.LocalBroker(tmp_path / "broker", settings=tiered) as broker, App(broker.address, tmp_path, 2) as app:
        topic = app.topics.bars
        app.configure(topic, {"remote.storage.enable": "true", "local.retention.ms": "100", "segment.bytes": "1024"})
        for value in range(4):
            produce(app.kafka, topic, [(number, bytes(600), b"%d" % value) for number in range(2)])
        wait_for(lambda: not list(broker.directory.glob(f"log/{topic}-*/{0:020}.log")))

        async def read_without_waiting():
            fetcher = Fetcher(app.kafka)
            await fetcher.start()
            offsets = {TopicPartition(topic, number): 0 for number in range(2)}
            values = []
            for _ in range(300):
                for partition, found in (await fetcher.fetch(offsets, wait_ms=0)).items():
                    values += [int(value) for _, value in found.messages.items()]
                    offsets[partition] = found.end
                if len(values) == 8:
                    break
            await fetcher.stop()
            return values

        assert sorted(asyncio.run(read_without_waiting())) == [0, 0, 1, 1, 2, 2, 3, 3]


@soak
@pytest.mark.timeout(900)
def test_commands_write_and_read_under_quotas(empty_app, monkeypatch, caplog):
    app = empty_app
    monkeypatch.setattr(client, "throttling", client.Throttling())
    monkeypatch.setattr("tercet.streams.kafka.produce.BROKER_TIMEOUT_S", 20)  # less than the whole write takes
    set_quota(app, producer_byte_rate=100_000, consumer_byte_rate=100_000)
    produce(app.kafka, app.topics.bars, [(number % 3, bytes(1000), b"%d" % number) for number in range(4000)])
    assert sorted(app.read("bars")) == list(range(4000))
    assert "Kafka is throttling this client" in caplog.text
