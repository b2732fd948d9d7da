"""An app that is exported while it runs carries on elsewhere as if nothing had happened."""

import json
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import polars as pl
import pytest
import synthetic
from mined import later, run, wave_library
from streams.rig import TERCET, App, crc32_partition, wait_for
from streams.scenario import assert_same, by_series, replayed

from tercet.cli.services.transfer import importing
from tercet.schemas.time import END_OF_DATA_US, iso, to_us
from tercet.streams.kafka.produce import home_partition, produce, topic_writer
from tercet.streams.registry import publish
from tercet.streams.tail import read_messages
from tercet.streams.transfer import history, target

TICKS = later(synthetic.waves(4, 400, seed=7)).with_columns(heat=pl.int_range(pl.len()) % 9)
NAMES = ["s0", "s1", "s2", "s3"]
HOLIDAY = {"time": "2021-01-01T00:30:00Z", "event": "holiday"}
PRICE = {"time": "2021-01-02T00:00:00Z", "known": {"price": 3.5}}


class Interrupted(Exception):
    """Stands for a kill."""


def without_id(record):
    return {name: value for name, value in record.items() if name != "id"}


def interrupt(monkeypatch, module, name, after):
    """Makes a function raise, once it has been called so often."""
    original = getattr(module, name)
    calls = count()

    def fail(*arguments, **keywords):
        if next(calls) == after:
            raise Interrupted
        return original(*arguments, **keywords)

    monkeypatch.setattr(module, name, fail)


def test_a_running_app_carries_on_with_more_partitions_and_a_new_channel(app, capsys, monkeypatch, tmp_path):
    library = wave_library()
    publish(app.kafka, library)
    old_worker = app.worker()
    source = f"{app.kafka.app}-source"
    app.admin.create_topics({source: {"num_partitions": 1, "replication_factor": 1}})
    wait_for(lambda: app.cluster.describe_topic(source))
    rows = TICKS.with_columns(pl.col("time").dt.epoch("s")).iter_rows(named=True)
    messages = [(None, json.dumps(row).encode(), ()) for row in rows]
    app.send([(b"*", HOLIDAY), (b"*", PRICE), (b"s1", PRICE)])
    relay = subprocess.Popen([*TERCET, "ingest", source, *app.flags], stderr=subprocess.DEVNULL)
    app.callback(relay.wait)
    app.callback(relay.kill)

    # The export is taken while a producer, the relay and the worker are all writing.
    stop = Event()

    def write_source():
        with topic_writer(app.kafka, source) as write:
            write({0: messages[:600]})
            old_worker.wait_for(lambda: len(app.read("bars")) >= 590)
            is_writing.set()
            for first in range(600, len(messages), 3):
                write({0: messages[first : first + 3]})
                stop.wait(0.03)

    is_writing = Event()
    monkeypatch.setattr(history, "_RECORDS_PER_PART", 200)
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write_source)
        wait_for(lambda: is_writing.is_set() or writing.done())
        status, _, err = run(capsys, "export", "out", *app.flags)
        stop.set()
        writing.result()
    assert status == 0, err
    assert "not an empty folder" in run(capsys, "export", "out", *app.flags)[2]
    exported = pl.read_parquet("out/bars/*.parquet")
    assert 590 <= len(exported) < len(TICKS) - 4
    assert exported["close"].equals(exported.join(TICKS, on=["series", "time"], maintain_order="left")["value"])

    # The import is interrupted twice, and a worker that is started too soon waits for it.
    new = app.enter_context(App(app.kafka.broker, tmp_path, partitions=5))
    command = ["import", "out", "--channels", "heat", *new.flags]
    monkeypatch.setattr(importing, "_BARS_PER_BATCH", 50)
    for module, name, after in (importing, "encode_bars", 5), (target.ImportTarget, "_hand_over", 0):
        with monkeypatch.context() as patch:
            interrupt(patch, module, name, after)
            with pytest.raises(Interrupted):
                run(capsys, *command)
    worker = new.worker()
    worker.wait_for(lambda: "waiting for an import" in worker.log)
    assert "has not finished" in run(capsys, "status", *new.flags)[1]
    assert "with other channels" in run(capsys, "import", "out", *new.flags)[2]
    status, _, err = run(capsys, *command)
    assert status == 0, err
    assert f"The relay {source} will go on" in err
    assert "already been imported" in run(capsys, *command)[2]
    assert "already has state" in run(capsys, "import", "out", *app.flags)[2]

    new.cluster.admin.delete_groups([f"{new.kafka.app}-ingest-{source}"])  # as if a week had passed
    assert run(capsys, "ingest", source, "--channels", "heat", "--exit", *new.flags)[0] == 0
    new.send([(name.encode(), {"time": iso(END_OF_DATA_US), "heartbeat": True}) for name in NAMES])
    new.catch_up()

    # Each series goes on from its last exported bar, and its calls that were open get their outcomes.
    decisions, outcomes = replayed(TICKS.drop("heat"), library, new.kafka.app)
    ends = {name: iso(to_us(end)) for name, end in exported.group_by("series").agg(pl.max("end")).iter_rows()}
    expected = [each for each in decisions if each["time"] > ends[each["series"]]]
    assert_same("decisions", by_series(new.read("decisions")), by_series(expected))
    found = by_series(new.read("outcomes"))
    for name, own in by_series(outcomes).items():
        assert list(map(without_id, found[name])) == [without_id(each) for each in own[-len(found[name]) :]]
    old_calls = {each["id"] for each in app.read("decisions")}
    carried = [each for own in found.values() for each in own if each["time"] <= ends[each["series"]]]
    assert carried
    assert {each["id"] for each in carried} <= old_calls
    status = json.loads(run(capsys, "status", "--json", *new.flags)[1])
    assert status["questions"][0]["record"]["calls"] == sum(not each["void"] for each in outcomes)
    stored = new.read("bars")
    bars = [each for each in stored if "end" in each]
    assert Counter(Counter((bar["series"], bar["time"]) for bar in bars).values()) == {1: len(TICKS)}
    assert {bars[0]["channels"]["heat"], by_series(bars)["s3"][-1]["channels"]["heat"]} == {None, TICKS["heat"][-1]}
    assert Counter((each["series"], each.get("event")) for each in stored if "end" not in each) == {
        ("*", "holiday"): 5,
        ("*", None): 5 * len({each.get("received") for each in stored if each["series"] == "*" and "known" in each}),
        ("s1", None): 1,
    }
    assert not new.read("rejects")

    # With no worker, every unread tick is carried once, in its series' order, wherever its producer had put it.
    assert run(capsys, "status", "--wait", *app.flags)[0] == 0
    relay.kill()
    old_worker.stop()
    unread = [(name.encode(), {"time": 1_700_000_000 + n, "value": n}) for n in range(3) for name in "abcdef"]
    app.send(unread[:6])
    app.send([*unread[6:], (b"*", HOLIDAY), (b"junk", b"{")], crc32_partition)
    assert run(capsys, "ingest", source, "--exit", *app.flags)[0] == 0  # ends any transaction that the kill left open
    app.cluster.admin.delete_groups([f"{app.kafka.app}-ingest-{source}"])
    assert "20 unread ticks" in run(capsys, "export", "stopped", *app.flags)[2]
    third = app.enter_context(App(app.kafka.broker, tmp_path, partitions=2))
    produce(third.kafka, third.topics.ticks, [(0, b"a", b"{}")])
    assert "must come before" in run(capsys, "import", "stopped", *third.flags)[2]
    third.recreate(third.topics.ticks)
    assert run(capsys, "import", "stopped", *third.flags)[0] == 0
    assert "from where it stopped.\nRelayed 0 ticks" in run(capsys, "ingest", source, "--exit", *third.flags)[2]
    carried = list(read_messages(third.kafka, "ticks", lambda: True))
    assert len(carried) == 20
    for name in "abcdef":
        own = [(each.partition, json.loads(each.value)["value"]) for each in carried if each.key == name.encode()]
        assert own == [(home_partition(name.encode(), 2), n) for n in range(3)]
