"""`broker`, `worker`, `feed` and `tail`, as a user meets them."""

import json
import socket
import subprocess
from contextlib import suppress
from datetime import timedelta
from urllib.error import HTTPError

import polars as pl
import pytest
import synthetic
from mined import run
from streams.rig import TERCET, tercet, wait_for
from streams.scenario import by_series

from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library
from tercet.schemas.settings import Kafka, Layout
from tercet.streams.broker import LocalBroker, free_port
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.produce import produce
from tercet.streams.registry import publish
from tercet.streams.state_topic import app_layout
from tercet.streams.worker.state_format import StateHeader


def json_lines(result):
    status, out, stderr = result
    assert status == 0, stderr
    return [json.loads(line) for line in out.splitlines()]


def assert_one_message(result, expected):
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert message.startswith("tercet: ")
    assert expected in message


def test_feed_worker_and_tail_give_what_replay_gives(empty_app, tmp_path, capsys, monkeypatch):
    """With a covariate and events, and with a worker that is up before there is any library."""
    monkeypatch.chdir(tmp_path)
    app = empty_app
    worker = empty_app.worker()
    ticks, events, _ = synthetic.planted(60, needs="event")
    ticks = ticks.with_columns(helper=pl.col("value").diff().abs())
    ticks.write_csv(tmp_path / "history.csv")
    later = pl.col("time") + timedelta(days=30)
    pl.concat([events, events.with_columns(later)]).write_csv(tmp_path / "events.csv")
    live = [ticks[:701].with_columns(later, series=pl.lit(name)) for name in ("a", "b", "c", "d")]
    pl.concat(live).write_csv(tmp_path / "live.csv")
    input_flags = ["--events", "events.csv", "--channels", "helper:sum"]

    worker.wait_for(lambda: "waiting for a library" in worker.log)
    with pytest.raises(HTTPError, match="503"):
        worker.get("/readyz")
    mining = ["--layers", synthetic.LAYERS, "--episodes", 256, "--publish", *app.flags]
    assert run(capsys, "mine", "history.csv", *input_flags, *mining)[0] == 0
    assert "2,804 ticks" in run(capsys, "feed", "live.csv", *input_flags[:2], *app.flags)[2]
    app.catch_up()

    replaying = ["--library", "library.tercet", "--all", "--app", app.kafka.app, *input_flags[:2]]
    replayed = json_lines(run(capsys, "replay", "live.csv", *replaying))
    assert by_series(json_lines(run(capsys, "tail", "--exit", *app.flags))) == by_series(replayed)
    for step in synthetic.LAYERS.split(",")[1:]:  # the four series are equal, so their order breaks every tie
        search = ["search", "--like", "1,5,2,7,3", "--step", step]
        assert json_lines(run(capsys, *search, *app.flags)) == json_lines(run(capsys, *search, "live.csv"))
    without_events = json_lines(run(capsys, "replay", "live.csv", *replaying[:-2]))
    assert without_events != replayed, "the events make no difference, so this shows nothing about them"
    assert sum("event" in record for record in app.read("bars")) == 2 * len(events)

    calls = sum(record["kind"] != "abstain" for record in replayed)
    assert worker.metric("tercet_ticks_total") == 2804
    assert worker.metric("tercet_decisions_total") == worker.metric("tercet_decision_latency_seconds_count") == calls
    assert worker.metric("tercet_abstentions_total") == len(replayed) - calls
    assert worker.metric("tercet_library_info", id=Library.load(tmp_path / "library.tercet").id) == 1
    assert worker.get("/healthz") == "OK"
    worker.stop()
    assert "Traceback" not in worker.log


def test_the_layout_for_feed_is_the_states_or_else_the_librarys(empty_app, library):
    assert app_layout(empty_app.kafka) is None
    publish(empty_app.kafka, library)
    assert app_layout(empty_app.kafka) == library.layout
    header = StateHeader(layout=Layout(layers="6d,1d,2h", timezone="Asia/Tokyo"), partitions=3, ticks_topic_id="")
    produce(empty_app.kafka, empty_app.topics.state, [(0, b"charter/0", header.model_dump_json().encode())])
    assert app_layout(empty_app.kafka) == header.layout


def test_the_broker_command_says_when_java_is_missing(tmp_path):
    assert_one_message(tercet("broker", "--port", free_port(), env={"PATH": str(tmp_path)}, cwd=tmp_path), "Java 17")


def test_a_port_or_a_folder_that_is_taken_is_named(broker, tmp_path):
    with pytest.raises(TercetError, match="choose another --port"):
        LocalBroker(tmp_path, broker.port).prepare()
    with pytest.raises(TercetError, match="choose another --dir"):
        LocalBroker(broker.directory).prepare()


def test_a_session_timeout_that_the_broker_does_not_allow_is_named(empty_app):
    worker = empty_app.worker("--layers", "4m,2m,1m", "--session-timeout", "1h")
    assert "InvalidSessionTimeout" in worker.wait_for_failure()


def test_each_command_says_when_no_broker_answers(tmp_path):
    synthetic.wave(10).write_csv(tmp_path / "ticks.csv")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        flags = ["--broker", f"127.0.0.1:{reserved.getsockname()[1]}"]
        commands = [[*TERCET, *command, *flags] for command in (["worker"], ["tail"], ["feed", "ticks.csv"])]
        for process in [
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) for command in commands
        ]:
            message = process.communicate()[1]
            assert_one_message(subprocess.CompletedProcess([], process.returncode, "", message), "no Kafka broker")


def test_the_broker_command_serves_until_it_is_told_to_stop(tmp_path):
    port = free_port()
    process = subprocess.Popen([*TERCET, "broker", "--port", str(port), "--dir", tmp_path / "my données"])

    def has_topics():
        assert process.poll() is None
        with suppress(TercetError), connect(Kafka(broker=f"127.0.0.1:{port}")) as cluster:
            return cluster.ensure_topics()

    try:
        assert wait_for(has_topics)["tercet.ticks"].partitions == 4
        with pytest.raises(TercetError, match="another broker"):
            LocalBroker(tmp_path / "my données").prepare()
    finally:
        process.terminate()
        process.wait()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
