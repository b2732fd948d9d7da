"""The procedures that export and import an app lose no tick, and leave the records that `replay` gives."""

import json
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import msgspec
import polars as pl
import pytest
import synthetic
from mined import later, run, wave_library, without_recalibration
from procedures.harness import Procedure, Producer, assert_like_replay
from streams.rig import App, crc32_partition, wait_for

from tercet.schemas.library import Library
from tercet.schemas.time import iso, to_us
from tercet.streams.broker import LocalBroker
from tercet.streams.kafka.produce import produce
from tercet.streams.registry import publish, read_registry
from tercet.streams.worker.state_format import StateHeader

pytestmark = pytest.mark.soak

TICKS = later(synthetic.waves(5, 1500, seed=11))
NAMES = TICKS["series"].unique().to_list()


def without_id(record):
    return {name: value for name, value in record.items() if name != "id"}


def assert_each_call_has_its_outcome(apps):
    """The ids must match across the apps, though they differ from those of a replay."""
    calls = {each["id"]: each["time"] for app in apps for each in app.read("decisions")}
    assert all(calls[each["id"]] == each["time"] for app in apps for each in app.read("outcomes"))
    assert not [each for app in apps for each in app.read("rejects")]


@contextmanager
def switching(app, procedure, frame, new_app, series=5, **variables):
    """Takes the steps that the moves share, and yields the producer and the new app, whose worker has caught up."""
    publish(app.kafka, wave_library())
    worker = app.worker()
    producer = Producer(app, frame)
    producer.send(150)
    with producer.running(250):
        procedure.step(**variables)
    with new_app() as new:
        producer.app = new
        with producer.running(700):
            procedure.step()
            worker.stop()
            assert f"Imported {series} series" in procedure.step()
            new.worker()
            procedure.step()
        yield producer, new


def test_more_partitions(app, tmp_path):
    name = f"new-{uuid4().hex[:8]}"
    with (
        Procedure("More partitions", app) as procedure,
        switching(app, procedure, TICKS, lambda: App(app.kafka.broker, tmp_path, 8, name), NEW=name) as (producer, new),
    ):
        producer.finish(NAMES)
        assert_like_replay([app, new], TICKS, wave_library(), edit=without_id)
        assert_each_call_has_its_outcome([app, new])


def test_a_new_channel(app, tmp_path):
    name = f"new-{uuid4().hex[:8]}"
    frame = TICKS.with_columns(temperature=pl.col("value").shift(-10).forward_fill())
    with (
        Procedure("A new channel", app) as procedure,
        switching(app, procedure, frame, lambda: App(app.kafka.broker, tmp_path, 4, name), NEW=name) as (producer, new),
    ):
        # The old library goes on without the channel.
        producer.send(1100)
        new.catch_up()
        times = TICKS["time"].unique().sort()
        before = iso(to_us(times[1090]))

        assert_like_replay([app, new], TICKS, wave_library(), edit=without_id, until=before)

        # One that uses it takes over with no warm-up.
        procedure.step(LAYERS=synthetic.LAYERS, TERCET_EPISODES=256)
        registry = read_registry(new.kafka)
        library = registry.get(registry.newest_first()[0])
        assert [channel.name for channel in library.layout.channels] == ["temperature"]
        new.workers[0].wait_for(lambda: new.workers[0].metric("tercet_library_info", id=library.id))
        producer.finish(NAMES)
        own = [each for each in new.read("decisions") if each["library"] == library.id]
        assert len(own) >= len(NAMES) * 200
        assert "warming_up" not in {each.get("reason") for each in own}
        assert sum(each["kind"] != "abstain" for each in own) > 100
        assert_each_call_has_its_outcome([app, new])


def test_a_new_cluster(app, tmp_path, capsys):
    """One series comes through a relay, whose source stays on the old cluster."""
    source = f"{app.kafka.app}-source"
    app.admin.create_topics({source: {"num_partitions": 1, "replication_factor": 1}})
    wait_for(lambda: app.cluster.describe_topic(source))
    relayed = later(synthetic.wave(1500, 3, "relayed"))
    rows = relayed.with_columns(pl.col("time").dt.epoch("s")).iter_rows(named=True)
    messages = [(0, None, json.dumps(row).encode()) for row in rows]
    produce(app.kafka, source, messages[:201])
    assert run(capsys, "ingest", source, "--exit", *app.flags)[0] == 0
    produce(app.kafka, source, messages[201:])

    with LocalBroker(tmp_path / "second") as second:

        def new_app():
            (tmp_path / "new").mkdir()
            return App(second.address, tmp_path / "new", 4, app.kafka.app)

        with (
            Procedure("A new cluster", app) as procedure,
            switching(app, procedure, TICKS, new_app, series=6, NEW_BROKER=second.address) as (producer, new),
        ):
            status, _, err = run(capsys, "ingest", source, "--exit", "--source-broker", app.kafka.broker, *new.flags)
            assert status == 0, err
            producer.finish([*NAMES, "relayed"])
            assert_like_replay([app, new], pl.concat([TICKS, relayed]), wave_library())
            assert_each_call_has_its_outcome([app, new])
        second.stop(grace_s=0)


@pytest.mark.parametrize("lost", [["state"], ["state", "bars", "libraries"]])
def test_a_restore(app, lost, capsys):
    """Some ticks are on the wrong partition, and must not be forwarded a second time."""
    publish(app.kafka, wave_library())
    worker = app.worker()
    producer = Producer(app, TICKS)
    producer.send(150)
    app.catch_up()
    strays = [later(synthetic.wave(300, number, f"stray{number}")) for number in range(4)]
    messages = [
        (series.encode(), {"time": iso(to_us(time)), "value": value})
        for time, value, series in pl.concat(strays).sort("time", maintain_order=True).iter_rows()
    ]
    with Procedure("A restore", app) as procedure:
        with producer.running(400):
            app.send(messages[:400], crc32_partition)
            procedure.step(DAY="monday")
        app.send(messages[400:800], crc32_partition)
        app.catch_up()
        with producer.running(900):
            app.admin.delete_topics([f"{app.kafka.app}.{kind}" for kind in lost])
            worker.kill()
            app.send(messages[800:], crc32_partition)
            wait_for(lambda: not app.cluster.group_members(app.kafka.app))
            assert "repeat no record" in procedure.step()
            app.worker()
            procedure.step()
    producer.finish([*NAMES, *(f"stray{number}" for number in range(4))])
    whole = pl.concat([TICKS, *strays])
    assert_like_replay([app], whole, wave_library())
    assert_each_call_has_its_outcome([app])
    bars = [(each["series"], each["time"], each["count"]) for each in app.read("bars")]
    assert sorted(bars) == sorted((series, iso(to_us(time)), 1) for time, _, series in whole.iter_rows())


def test_a_restore_of_series_that_were_backfilled_before_and_since(app, capsys):
    """The bars topic has survived, so it has bars that lie in the restored state's future."""
    library = without_recalibration(wave_library())
    publish(app.kafka, library)
    worker = app.worker()
    worker.wait_for(worker.is_ready)
    times = TICKS["time"].unique().sort()

    def backfill(frame):
        frame.write_csv("history.csv")
        status, _, err = run(capsys, "feed", "history.csv", "--backfill", *app.flags)
        assert status == 0, err

    backfill(TICKS.filter(pl.col("time") < times[200]))
    producer = Producer(app, TICKS.filter(pl.col("time") >= times[200]))
    producer.send(100)
    app.catch_up()
    with Procedure("A restore", app) as procedure:
        procedure.step(DAY="monday")
        producer.send(400)
        backfill(later(synthetic.wave(100, name="new")))
        app.catch_up()
        worker.stop()
        app.admin.delete_topics([app.topics.state])
        procedure.step()
        app.worker()
        procedure.step()
    producer.finish(NAMES)
    assert_like_replay([app], TICKS, library, since=iso(to_us(times[202])))
    assert "new" in run(capsys, "series", "list", *app.flags)[1]


def test_an_upgrade(broker, tmp_path):
    """The app is as an earlier release left it: its library, and the state of one series after 150 ticks."""
    folder = Path(__file__).parents[1] / "formats" / "version-1"
    library = Library.load(folder / "library.tercet")
    ticks = pl.read_ndjson(folder / "ticks.jsonl")
    frame = ticks.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"), series=pl.lit("a"))
    state = dict(msgspec.msgpack.decode((folder / "state.msgpack").read_bytes()))
    with App(broker.address, tmp_path, 1, "app") as app:
        ticks_id = app.cluster.describe()[app.topics.ticks].id
        header = StateHeader(version=1, layout=library.layout, partitions=1, ticks_topic_id=ticks_id)
        produce(app.kafka, app.topics.state, [(0, *record) for record in (header.to_record(), *state.items())])
        publish(app.kafka, library)
        producer = Producer(app, frame)
        producer.send(150)
        with Procedure("An upgrade", app) as procedure, producer.running(len(frame)):
            assert "Exported 1 series" in procedure.step()
            app.worker()
            procedure.step()
        producer.finish(["a"])
        assert_like_replay([app], frame, library, since=iso(to_us(frame["time"][150])))
