"""What brokers expect of a client: small requests, pauses, sequence numbers, and fetches that can be served."""

import asyncio
import os
import tomllib
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest
from packaging.requirements import Requirement
from streams.managed import set_quota
from streams.rig import wait_for

from tercet.schemas.settings import Running
from tercet.streams.kafka import client, fetch
from tercet.streams.kafka.batches import END, OFFSET, SPAN_COLUMNS, START, Messages
from tercet.streams.kafka.client import client_settings
from tercet.streams.kafka.fetch import Fetcher, FetchResult, TransactionBudget
from tercet.streams.kafka.produce import Producer, produce, send_batches, transactional_producer
from tercet.streams.worker.app import build_app

EVENT_HUBS_REQUEST_BYTES = 1_046_528
AZURE_IDLE_MS = 240_000


@pytest.fixture
def requests(monkeypatch):
    """Collects aiokafka's produce and fetch requests, as they go over the wire."""
    sent = []
    send = AIOKafkaConnection.send

    def record_and_send(connection, request, **options):
        if isinstance(request, ProduceRequest | FetchRequest):
            sent.append(request.prepare(connection._versions))
        return send(connection, request, **options)

    monkeypatch.setattr(AIOKafkaConnection, "send", record_and_send)
    return sent


async def fetch_once(kafka, offsets):
    fetcher = Fetcher(kafka)
    await fetcher.start()
    try:
        return await fetcher.fetch(offsets)
    finally:
        await fetcher.stop()


def test_no_request_is_larger_than_event_hubs_takes(empty_app, requests):
    app = empty_app

    async def write():
        async with transactional_producer(app.kafka, 0) as producer, producer.transaction():
            records = [(b"a", b"1" * 1000, ())] * 1000 + [(b"a", b"1" * 960_000, ())]
            sends = [send_batches(producer, app.topics.bars, number, records) for number in range(3)]
            for acks, _ in await asyncio.gather(*sends):
                await asyncio.gather(*acks)

    asyncio.run(write())
    produce(app.kafka, app.topics.ticks, [(number, b"a", b"1" * 600_000) for number in range(3)])
    assert 960_000 < max(len(request.encode()) for request in requests) < EVENT_HUBS_REQUEST_BYTES - 1000
    assert app.cluster.end_offsets(app.topics.ticks, 3) == [1, 1, 1]
    assert min(app.cluster.end_offsets(app.topics.bars, 3)) >= 1001


@pytest.mark.parametrize("short_of_the_end", [2, 3])
def test_sequence_numbers_wrap_as_kafkas_do(empty_app, short_of_the_end):
    topic = empty_app.topics.bars

    async def write():
        async with Producer(**client_settings(empty_app.kafka)) as producer:
            producer._txn_manager._sequence_numbers[TopicPartition(topic, 0)] = 2**31 - short_of_the_end
            for _ in range(3):
                acks, _ = await send_batches(producer, topic, 0, [(b"a", b"1", ())] * 3)
                await asyncio.gather(*acks)

    asyncio.run(write())
    assert empty_app.read("bars") == [1] * 9


def test_fetches_are_of_a_version_that_no_follower_answers(empty_app, requests):
    asyncio.run(fetch_once(empty_app.kafka, {TopicPartition(empty_app.topics.bars, 0): 0}))
    assert [request.API_VERSION for request in requests] == [10]


def test_a_fetch_may_wait_long_exactly_when_there_are_records(empty_app, requests):
    """They may be in tiered storage, which some brokers read only for as long as the fetch waits."""
    app = empty_app
    produce(app.kafka, app.topics.bars, [(0, b"a", b"old")])
    for offset in 0, 1:
        results = asyncio.run(
            fetch_once(app.kafka, {TopicPartition(app.topics.bars, 0): offset, TopicPartition(app.topics.bars, 1): 0})
        )
        assert {partition.partition: result.end for partition, result in results.items()} == {0: 1, 1: 0}
    behind, at_the_end = requests[-2:]
    assert behind.max_wait_time >= 5000
    assert behind.min_bytes == 1
    assert at_the_end.max_wait_time == 0


def test_throttling_is_logged_and_explained(empty_app, monkeypatch, caplog):
    monkeypatch.setattr(client, "throttling", client.Throttling())
    assert client.throttling.explanation() == ""
    set_quota(empty_app, producer_byte_rate=10_000)
    wait_for(lambda: produce(empty_app.kafka, empty_app.topics.bars, [(0, b"a", bytes(200_000))]) or caplog.text)
    assert "Kafka is throttling this client" in caplog.text
    assert "raise its quota" in client.throttling.explanation()


def result_of(count, start=0):
    """Returns a fetch of messages of 100 bytes, at every other offset."""
    spans = np.zeros((count, SPAN_COLUMNS), np.int64)
    spans[:, OFFSET] = start + 2 * np.arange(count)
    spans[:, START] = 100 * np.arange(count)
    spans[:, END] = spans[:, START] + 100
    return FetchResult(start, start + 2 * count, Messages(b"", spans), start + 2 * count)


def test_a_budget_cuts_results_between_messages_and_starves_none():
    budget = TransactionBudget(60)
    results = {"long": result_of(5000, start=10), "short": result_of(3), "empty": result_of(0)}
    trimmed = budget.trim(results)
    count = (budget.allowed_bytes - 300) // 100
    assert [(len(result.messages.spans), result.end) for result in trimmed.values()] == [
        (count, 10 + 2 * count),
        (3, 6),
        (0, 0),
    ]
    assert budget.is_spent
    assert [len(result.messages.spans) for result in budget.trim(results).values()] == [1, 1, 0]


@pytest.mark.parametrize("bytes_a_second", [5_000, 256_000, 10**9])
def test_a_budget_settles_on_what_can_be_written_in_time(monkeypatch, bytes_a_second):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(fetch, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(fetch, "throttling", client.Throttling())
    budget = TransactionBudget(60)
    backlog = result_of(100_000)
    times_s = []
    for _ in range(20):
        (result,) = budget.trim({0: backlog}).values()
        times_s.append(3 * 100 * len(result.messages.spans) / bytes_a_second)  # it writes three times what it reads
        with budget.committing():
            clock.now += times_s[-1]
    assert max(times_s) < 60
    assert result.end == backlog.end or 7 < times_s[-1] <= 15


def test_every_client_closes_idle_connections_before_azure_does(empty_app, tmp_path):
    async def limits_ms():
        producer = transactional_producer(empty_app.kafka, 0)
        await producer.stop()
        agent = SimpleNamespace(fetch=None, run=lambda _: None)
        return [
            producer.client._connections_max_idle_ms,
            Fetcher(empty_app.kafka)._client._connections_max_idle_ms,
            empty_app.admin.config["connections_max_idle_ms"],
            build_app(empty_app.kafka, Running(), tmp_path, agent).conf.consumer_connections_max_idle_ms,
        ]

    assert max(asyncio.run(limits_ms())) < AZURE_IDLE_MS


def test_variables_of_other_programs_do_not_reach_faust(empty_app, monkeypatch):
    from faust.types.settings import Settings

    foreign = {setting.env_name: "1.4.2" for setting in Settings.SETTINGS.values() if setting.env_name}
    del foreign[Settings.SETTINGS["env_prefix"].env_name]
    foreign |= {"FAUST_WEB_PORT": "tcp://127.0.0.1:1", "F_LOOP": "none", "DJANGO_SETTINGS_MODULE": "site.settings"}
    assert {"APP_VERSION", "BROKER_URL"} < foreign.keys()
    for name in foreign.keys() - os.environ.keys():
        monkeypatch.setenv(name, foreign[name])
    worker = empty_app.worker("--layers", "4m,2m,1m")
    empty_app.send([(b"a", {"time": 60 * minute, "value": 1}) for minute in range(5)])
    empty_app.catch_up()
    assert len(empty_app.read("bars")) == 3
    assert "Django" not in worker.log


@pytest.mark.parametrize("package", ["numba", "aiokafka", "faust-streaming", "mode-streaming"])
def test_no_untried_release_is_allowed_of_a_package_whose_private_parts_we_use(package):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"])
    (allowed,) = (requirement.specifier for requirement in requirements if requirement.name == package)
    assert version(package) in allowed
    assert any(bound.operator in ("<", "==") for bound in allowed)
