"""What `feed` puts in the ticks topic, and how a write fails."""

import json
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import synthetic
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.produce import ProduceRequest
from mined import run

from tercet.cli import console
from tercet.models.bars import Ticks
from tercet.models.times import iso_times
from tercet.readers import ticks as sorting
from tercet.schemas.errors import TercetError
from tercet.schemas.time import EARLIEST_US, END_OF_DATA_US, iso, to_us
from tercet.streams import feed
from tercet.streams.kafka import produce as producing
from tercet.streams.kafka.produce import home_partition, produce
from tercet.streams.tail import read_messages


def stored(app):
    found = defaultdict(list)
    for message in read_messages(app.kafka, "ticks", lambda: True):
        found[message.partition].append((message.key.decode(), json.loads(message.value)))
    return found


def test_each_partition_gets_its_ticks_and_events_by_time_whatever_the_batch_size(app, capsys, monkeypatch):
    monkeypatch.setattr(feed, "_VALUES_PER_WRITE", 250)
    monkeypatch.setattr(sorting, "SLICE_TICKS", 256)
    monkeypatch.setattr(console, "_PROGRESS_DELAY_S", 0)
    rng = np.random.default_rng(0)
    names = ["a", "b", "é", "d", "e"]
    times_us = to_us(synthetic.START) + 250_000 * rng.integers(0, 400, 900)
    rows = [
        (int(at), str(rng.choice(names)), None if n % 7 == 0 else float(n), None if n % 7 == 1 else n / 3)
        for n, at in enumerate(times_us)
    ]
    event_times_us = [0, *rng.choice(times_us, 12, replace=False).tolist(), int(times_us.max()) + 10**6]
    events = [(at, str(rng.choice(["*", *names])), f"event{n}") for n, at in enumerate(sorted(set(event_times_us)))]
    for file, table, schema in (
        ("ticks.csv", rows, ["time", "series", "value", "wind"]),
        ("events.csv", events, ["time", "series", "event"]),
    ):
        pl.DataFrame([(iso(at), *rest) for at, *rest in table], schema, orient="row").write_csv(file)
    status, _, err = run(capsys, "feed", "ticks.csv", "--events", "events.csv", "--channels", "wind", *app.flags)
    assert status == 0, err
    assert "feeding 900 ticks" in err

    timeline = [(at, name, {"event": event} | ({"copied": True} if name == "*" else {})) for at, name, event in events]
    for at, name, value, wind in rows:
        timeline.append((at, name, {key: x for key, x in (("value", value), ("wind", wind)) if x is not None}))
    timeline += [(END_OF_DATA_US, name, {"heartbeat": True}) for name in sorted(names)]
    expected = defaultdict(list)
    for at, name, fields in sorted(timeline, key=lambda line: line[0]):
        for partition in range(app.partitions) if name == "*" else [home_partition(name.encode(), app.partitions)]:
            expected[partition].append((name, {"time": iso(at), **fields}))
    assert stored(app) == expected


def test_an_array_of_times_is_formatted_like_single_times():
    times_us = [EARLIEST_US, END_OF_DATA_US, -1, 0, 1, 1000, 500_000, 0, -(10**15), 1_700_000_000_000_000]
    assert iso_times(np.array(times_us)) == list(map(iso, times_us))


def test_paced_ticks_leave_when_due_and_close_ones_together(monkeypatch):
    slept = [0.0]
    monkeypatch.setattr(feed, "time", SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))
    times_us = np.r_[0:1_000_000:1000, 60_000_000]
    ticks = Ticks(np.zeros_like(times_us), times_us, np.zeros((len(times_us), 1)))
    sent = [(sum(slept), part.time_us) for part in feed._paced([ticks[:600], ticks[600:]], speed=2)]
    assert np.concatenate([part for _, part in sent]).tolist() == times_us.tolist()
    assert all(part[-1] / 2e6 <= at <= part[0] / 2e6 + 0.021 for at, part in sent)
    assert len(sent) < 30


def test_a_write_whose_response_is_lost_is_stored_once(app, monkeypatch):
    send = AIOKafkaClient.send
    responses = []

    async def lose_the_first_response(client, node, request, **options):
        response = await send(client, node, request, **options)
        if isinstance(request, ProduceRequest):
            responses.append(response)
            if len(responses) == 1:
                raise KafkaConnectionError
        return response

    monkeypatch.setattr(AIOKafkaClient, "send", lose_the_first_response)
    produce(app.kafka, app.topics.ticks, [(0, b"a" * 200, b"%d" % number) for number in range(3000)])
    assert len(responses) > 2
    assert [value for _, value in stored(app)[0]] == list(range(3000))


def test_a_write_that_is_refused_or_never_confirmed_is_one_error(app, monkeypatch, caplog):
    with pytest.raises(TercetError, match="TooLarge"):
        produce(app.kafka, app.topics.ticks, [(number, b"a", bytes(2 << 20)) for number in (0, 0, 1)])
    send = AIOKafkaClient.send

    async def lose_all(client, node, request, **options):
        if isinstance(request, ProduceRequest):
            raise KafkaConnectionError
        return await send(client, node, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", lose_all)
    monkeypatch.setattr(producing, "BROKER_TIMEOUT_S", 0.2)
    with pytest.raises(TercetError, match="confirmed no write"):
        produce(app.kafka, app.topics.ticks, [(0, b"a", b"1")])
    assert not [record for record in caplog.records if record.name == "asyncio"]
