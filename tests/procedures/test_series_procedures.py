"""The procedures that correct, reset and delete series."""

import json
import signal
import time
from contextlib import suppress
from itertools import chain
from threading import Timer

import polars as pl
import synthetic
from mined import later, run, wave_library, without_recalibration
from procedures.harness import Procedure, Producer, assert_like_replay
from streams.rig import App, crc32_partition, wait_for

from tercet.miner import mine
from tercet.schemas.time import iso, to_us
from tercet.streams.kafka.produce import home_partition
from tercet.streams.registry import publish, read_registry
from tercet.streams.tail import read_messages

TICKS = later(synthetic.waves(3, 900, seed=30))
INDEXES = (".index", ".timeindex")
MINUTE = (pl.col("time") - TICKS["time"][0]).dt.total_minutes()


def at(minute):
    return iso(to_us(TICKS["time"][0]) + minute * 60_000_000)


def of(*series):
    return pl.col("series").is_in(series)


def library_of_all_series():
    """Its evidence names each of them."""
    return without_recalibration(mine(synthetic.waves(3, 700), layers=synthetic.LAYERS, episodes=256))


def without_episodes_of(name):
    def edit(record):
        if evidence := record.get("evidence"):
            evidence["episodes"] = [each for each in evidence["episodes"] if each["series"] != name]
        return record

    return edit


def write_settings(app):
    (app.folder / "tercet.toml").write_text(f'layers = "{synthetic.LAYERS}"\nepisodes = 256\n')


def test_a_bad_day(app, capsys):
    library = without_recalibration(wave_library())
    publish(app.kafka, library)
    write_settings(app)
    app.worker()
    is_bad = of("s1") & MINUTE.is_between(280, 299)
    TICKS.filter(is_bad).write_csv("corrected.csv")
    producer = Producer(app, TICKS.with_columns(value=pl.when(is_bad).then(pl.col("value") * 1000).otherwise("value")))
    producer.send(until=302)
    app.catch_up()
    with Procedure("A bad day", app) as procedure:
        with producer.running(until=320):
            printed = procedure.step(SERIES="s1", START=at(280), END=at(300))
        assert f"s1: replace 20 bars, from {at(280)} to {at(300)}" in printed
        producer.finish(["s0", "s1", "s2"])
        assert_like_replay([app], TICKS.filter(~of("s1")), library)
        assert_like_replay(
            [app], TICKS.filter(of("s1")), library, since=at(322)
        )  # the bad bars are still in its windows
        TICKS.write_csv("all.csv")
        assert run(capsys, "bars", *app.flags)[1] == run(capsys, "bars", "all.csv", "--step", "1m")[1]

        assert "Published" in procedure.step()
        assert "Published" in procedure.step()
    excluding, whole, _ = map(read_registry(app.kafka).get, read_registry(app.kafka).newest_first())
    assert whole.input_limits.ranges["s1"][0][1] < 1000
    assert excluding.validation.fitted_occasions < whole.validation.fitted_occasions


def test_a_dead_sensor(app, capsys):
    library = library_of_all_series()
    publish(app.kafka, library)
    app.worker()
    producer = Producer(app, TICKS.filter(of("s0") | (MINUTE < 200) | (of("s1") & (MINUTE >= 400)), MINUTE < 600))
    producer.send(until=200)
    app.catch_up()
    earlier = [each for each in app.read("decisions") if each["series"] == "s0" and '"s2"' in json.dumps(each)]
    time.sleep(1)  # the silence that the first step asks for
    with Procedure("A dead sensor", app) as procedure, producer.running(until=400):
        listed = procedure.step(SILENCE="1s")
        assert "Reset s1." in procedure.step(SERIES="s1")
        assert "Deleted s2." in procedure.step(SERIES="s2")
    assert ("s1 " in listed, "s2 " in listed) == (True, True)
    producer.finish(["s0", "s1"])

    assert_like_replay([app], TICKS.filter(of("s0"), MINUTE < 600), library, edit=without_episodes_of("s2"))
    assert_like_replay(
        [app], TICKS.filter(of("s1"), MINUTE.is_between(400, 599)), library, at(400), without_episodes_of("s2")
    )
    commands = (
        "series list",
        "status --json",
        "bars",
        "tail --exit",
        "tail bars --exit",
        f"explain {earlier[-1]['id']}",
    )
    for command in commands:
        _, out, err = run(capsys, *command.split(), *app.flags)
        assert ("s0" in out, "s2" in out + err) == (True, False), command
    written = [
        each.value
        for each in read_messages(app.kafka, "decisions", lambda: True)
        if at(400).encode()[:13] in each.value
    ]
    assert written
    assert not any(b'"s2"' in value for value in written[-5:])


def test_a_delete_with_no_worker_waits_for_one_unless_unread_ticks_could_undo_it(app, capsys):
    def command(*words):
        return run(capsys, *words, *app.flags)

    strays = [name for name in (b"a", b"b", b"c", b"d", b"e") if crc32_partition(name, 2) != home_partition(name, 2)]
    gone, kept = strays[:2]
    ticks = [(name, {"time": at(minute), "value": minute}) for minute in range(20) for name in (gone, kept)]
    worker = app.worker("--layers", synthetic.LAYERS)
    app.send(ticks[:20], crc32_partition)
    app.catch_up()
    worker.stop()
    app.send(ticks[20:], crc32_partition)
    status, _, err = command("series", "delete", gone.decode(), "--yes")
    assert (status, "nothing was changed" in err) == (1, True)

    worker.start()
    app.catch_up()
    worker.stop()
    assert "No worker is running" in command("series", "delete", gone.decode(), "--yes")[2]
    worker.start()
    worker.wait_for(lambda: "has applied a delete" in worker.log)
    assert json.loads(command("series", "list", "--json")[1])["series"] == kept.decode()
    assert {bar["series"] for bar in app.read("bars")} == {kept.decode()}


def test_a_delete_finds_a_series_whose_ticks_are_unread(app, capsys):
    worker = app.worker("--layers", synthetic.LAYERS, "--session-timeout", "30s")
    app.send([(b"order-1", {"time": at(0), "value": 1})])
    app.catch_up()
    worker.process.send_signal(signal.SIGSTOP)
    app.send([(b"order-2", {"time": at(0), "value": 1})])
    Timer(2, worker.process.send_signal, [signal.SIGCONT]).start()
    assert "order-2" in run(capsys, "series", "delete", "order-*", "--yes", *app.flags)[2]
    assert "order" not in run(capsys, "series", "list", *app.flags)[1]


def test_an_erasure_request(app, broker, capsys):
    secret = "patient-4711"
    ticks = TICKS.with_columns(pl.col("series").replace("s2", secret))
    mined = synthetic.waves(3, 700).with_columns(pl.col("series").replace("s2", secret))
    library = without_recalibration(mine(mined, layers=synthetic.LAYERS, episodes=256))
    publish(app.kafka, library)
    write_settings(app)
    worker = app.worker()
    producer = Producer(app, ticks.filter(~of(secret) | (MINUTE < 700)))
    app.send([(secret.encode(), each) for each in ({"time": at(5), "event": "visit"}, b"junk")])
    producer.send(until=700)
    app.catch_up()
    with Procedure("An erasure request", app) as procedure, App(broker.address, app.folder, app.partitions) as new:
        with producer.running(until=720):
            procedure.step(SERIES=secret, NEW=new.kafka.app, DATA_DIR=worker.data_dir / "workers")
        app.catch_up()
        assert_like_replay(
            [app], ticks.filter(~of(secret), MINUTE < 720), library, edit=without_episodes_of(secret), until=at(718)
        )
        procedure.step()
        library.save("old.tercet")
        assert "deleted from this app" in run(capsys, "library", "publish", "old.tercet", "--force", *app.flags)[2]
        procedure.step()
        producer.app = new
        with producer.running(until=760):
            procedure.step()
            worker.stop()
            procedure.step()
            new.worker()
            procedure.step()
        producer.finish(["s0", "s1"])

        (mined_again,) = map(read_registry(new.kafka).get, read_registry(new.kafka).newest_first())
        assert_like_replay([new], ticks.filter(~of(secret)), mined_again, since=at(722))

    def holders():
        files = chain(
            broker.directory.glob("*/app-*/*"), app.folder.glob("*/tercet-data/**/*"), app.folder.glob("moved/**/*")
        )
        with suppress(FileNotFoundError):  # the broker is removing them
            return [
                path
                for path in files
                if path.is_file() and path.suffix not in INDEXES and secret.encode() in path.read_bytes()
            ]
        return [None]

    assert list(broker.directory.glob(f"*/{new.kafka.app}.bars-0/*.log"))
    wait_for(lambda: not holders(), holders)
