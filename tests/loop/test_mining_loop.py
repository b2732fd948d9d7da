"""The mining loop and the gate for new libraries, on a real broker."""

import json
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import psutil
import pytest
import synthetic
from mined import calls, later, records, run, wave_library
from streams.rig import TERCET, wait_for
from streams.scenario import by_series

from tercet.cli.services import publish as gate
from tercet.miner import mine
from tercet.miner.compare import GateResult, compare
from tercet.miner.runner import engine_for, read_history_for
from tercet.models.task_set import LibraryRouter, TaskSet
from tercet.schemas.control import LIBRARIES_KEPT
from tercet.schemas.library import Library
from tercet.schemas.settings import Options
from tercet.schemas.time import iso, to_us
from tercet.streams.bars_topic import encode_bars
from tercet.streams.kafka.produce import produce
from tercet.streams.registry import hold, publish, read_registry, select_libraries

QUICK_FORECASTS = ["--gep-generations", 2, "--gep-runs", 1]


def send(app, ticks):
    app.send((name.encode(), {"time": iso(to_us(at)), "value": value}) for at, value, name in ticks.iter_rows())


def test_from_an_empty_broker_to_a_refresh_a_refusal_and_a_rollback_under_load(app, capsys, tmp_path):
    ticks = synthetic.waves(3, 10_000)
    sent = 0

    def feed(minutes):
        nonlocal sent
        send(app, ticks[sent : sent + 3 * minutes])
        sent += 3 * minutes

    def under_load():
        """A fixed number of ticks, however long the steps beside them take."""
        return pool.submit(lambda: [feed(10) for _ in range(30)])

    def tercet(*argv):
        return run(capsys, *argv, *app.flags)

    def active():
        listed = map(json.loads, tercet("library", "list", "--json")[1].splitlines())
        return next((entry["id"] for entry in listed if entry["active"]), None)

    def is_deciding_with(library_id):
        return worker.metric("tercet_library_info", id=library_id) == 1

    def wait_for_miner(pattern, times=1):
        wait_for(lambda: miner.poll() is not None or len(re.findall(pattern, log.read_text())) >= times, log.read_text)
        assert miner.poll() is None, log.read_text()

    # A worker collects bars, and the miner waits until they are enough.
    worker = app.worker("--layers", synthetic.LAYERS, "--log-format", "json")
    log = tmp_path / "miner.log"
    argv = ["mine", "--layers", synthetic.LAYERS, "--every", "1s", "--publish", "--ranks", "2", "--episodes", "256"]
    with log.open("w") as file:
        miner = subprocess.Popen([*TERCET, *argv, "--log-format", "json", *app.flags], stderr=file)
    app.callback(lambda: (miner.terminate(), miner.wait()))
    feed(100)
    wait_for_miner("Waiting for bars")
    assert active() is None
    feed(900)
    wait_for_miner("Published")
    first = re.search(r"Published (\w+)", log.read_text())[1]

    # More bars bring a refresh. One may be no better, so each round is given more.
    pool = app.enter_context(ThreadPoolExecutor(1))
    gate_result = "Published|The active library stays"
    while "New patterns" not in (logged := log.read_text()):
        feed(300)
        wait_for_miner(gate_result, len(re.findall(gate_result, logged)) + 1)
    worker.wait_for(lambda: worker.metric("tercet_miner_last_success_timestamp_seconds"))
    assert worker.metric("tercet_miner_last_success_timestamp_seconds") == pytest.approx(time.time(), abs=600)
    ranks = psutil.Process(miner.pid).children(recursive=True)
    miner.send_signal(signal.SIGTERM)
    miner.wait()
    assert not psutil.wait_procs(ranks, timeout=60)[1]
    refreshed = active()
    assert refreshed != first
    worker.wait_for(lambda: is_deciding_with(refreshed))
    feed(100)
    worker.wait_for(lambda: worker.metric("tercet_outcomes_total", result="hit"))

    # A worse library is refused. Forced, it is rolled back, across a crash, and the rollback holds.
    worse = mine(synthetic.walk(1000), layers=synthetic.LAYERS, episodes=256, out="worse")
    status, _, err = tercet("library", "publish", "worse")
    assert (status, active()) == (1, refreshed)
    assert "Brier score" in err
    load = under_load()
    assert tercet("library", "publish", "worse", "--force")[0] == 0
    worker.wait_for(lambda: is_deciding_with(worse.id))
    load.result()
    load = under_load()
    assert tercet("library", "activate", first)[0] == 0
    worker.kill()
    worker.start()
    assert "is held" in tercet("library", "publish", "worse", "--force")[2]
    publish(app.kafka, worse)  # as a miner would that had looked just before the rollback
    assert active() == first
    load.result()
    feed(50)
    app.catch_up()
    assert is_deciding_with(first)
    assert tercet("library", "release")[0] == 0
    assert active() == first

    assert_records_match_the_engine(app, ticks[:sent])
    assert app.read("decisions")[-1]["library"] == first
    for line in (*worker.log.splitlines(), *log.read_text().splitlines()[:10]):
        assert {"time", "level", "message"} <= json.loads(line).keys()


def assert_records_match_the_engine(app, ticks):
    """Each series' records equal the engine's, when it is given the library that each record names."""
    registry = read_registry(app.kafka)
    found = by_series(app.read("decisions"))
    outcomes = by_series(app.read("outcomes"))
    layout = wave_library().layout
    assert len(app.read("bars")) == len(ticks) - 2 * len(found)
    for name, decisions in found.items():
        history = read_history_for(wave_library(), [ticks.filter(series=name)], Options({}))
        engine = engine_for(history, layout, app.kafka.app)
        bars = history.bars
        outputs = []
        first = 0
        assert len(decisions) == len(bars) // 2 - 1
        for library_id, stretch in groupby(record["library"] for record in decisions):
            stop = first + 2 * len(list(stretch))
            router = LibraryRouter(TaskSet.of(layout, registry.get(library_id) if library_id else None))
            outputs += engine.run(bars[first:stop], router, abstentions=True)
            first = stop
        assert decisions == [record for part in outputs for record in part["decisions"].records]
        assert outcomes[name] == [record for part in outputs for record in part["decisions"].outcomes] != []


def test_old_libraries_are_pruned_but_not_a_held_one(app, capsys):
    body = wave_library(rule="unanimous").model_dump()
    libraries = [Library.model_validate(body | {"mined_from_us": number}) for number in range(LIBRARIES_KEPT + 2)]
    produce(app.kafka, app.topics.libraries, [(0, b"chunk/unfinished/0", b"x")])
    publish(app.kafka, libraries[0])
    assert run(capsys, "library", "activate", libraries[0].id, *app.flags)[0] == 0
    for library in libraries[1:]:
        publish(app.kafka, library)
    kept = {library.id.encode() for library in (libraries[0], *libraries[3:])}
    assert {key.split(b"/")[1] for key in read_registry(app.kafka).records} == kept

    assert run(capsys, "library", "get", libraries[0].id, "--out", "fetched", *app.flags)[0] == 0
    assert Library.load("fetched").id == libraries[0].id
    assert "no library" in run(capsys, "library", "activate", libraries[1].id, *app.flags)[2]
    assert f"{libraries[0].id}  held" in run(capsys, "library", "list", *app.flags)[1]


def test_other_series_globs_or_times_do_not_bypass_the_gate(app, capsys):
    def tercet(*argv):
        return run(capsys, *argv, *app.flags)

    def active():
        return {library.id for library in select_libraries(read_registry(app.kafka), None).active.values()}

    good = wave_library()
    publish(app.kafka, good)
    live = read_history_for(good, [later(synthetic.wave(600, 5, "live"))], Options({})).bars.without_marks()
    produce(app.kafka, app.topics.bars, [(0, b"live", bar) for bar in encode_bars(live, ["live"], good.layout)])
    mining = ["--layers", synthetic.LAYERS, "--rule", "unanimous", "--publish"]

    synthetic.wave(name="other").write_csv("other.csv")
    assert "as it is worse" in tercet("mine", "other.csv", *mining)[2]
    synthetic.walk(1000, name="live").write_csv("noise.csv")
    assert "as it is worse" in tercet("mine", "noise.csv", *mining, "--serves", "l*")[2]
    synthetic.frame(synthetic.wave()["value"], start=synthetic.START.replace(year=2999)).write_csv("future.csv")
    assert "would abstain until then" in tercet("mine", "future.csv", *mining)[2]
    assert active() == {good.id}

    forced = tercet("mine", "noise.csv", *mining, "--serves", "l*", "--force")[1].strip()
    assert active() == {good.id, forced}
    assert tercet("library", "retire", "l*")[0] == 0
    assert tercet("library", "retire", "*")[0] == 1
    tercet("library", "activate", good.id)
    assert (
        "Workers refuse" in tercet("mine", "noise.csv", *mining, "--serves", "l*", "--force", "--layers", "6m,2m,1m")[2]
    )
    assert active() == {good.id}


def test_new_forecasts_are_published_with_better_old_decisions_and_are_never_dropped(app, capsys, monkeypatch):
    def tercet(*argv):
        return run(capsys, *argv, *app.flags)

    def active():
        return select_libraries(read_registry(app.kafka), None).active["default", "*"]

    plain = wave_library()
    publish(app.kafka, plain)
    published = read_registry(app.kafka).manifest(plain.id).published
    synthetic.wave().write_csv("same.csv")
    mining = ["--layers", synthetic.LAYERS, "--rule", "unanimous", "--publish"]
    reasons = []

    def always_worse(*arguments):
        reasons.append(compare(*arguments).reason)
        return GateResult(False, "")

    monkeypatch.setattr(gate, "compare", always_worse)
    assert "It has the forecasts of" in tercet("mine", "same.csv", *mining, "--forecasts", *QUICK_FORECASTS)[2]
    assert "Brier score" in reasons[0], "a longer lookback made them incomparable"
    combined = active()
    mined = Library.load("library.tercet")
    live = later(synthetic.wave(300, 5))
    assert combined.companions.forecasts.model_dump_json() == mined.companions.forecasts.model_dump_json()
    assert (
        calls(records(live, combined))
        == [each | {"library": combined.id} for each in calls(records(live, plain))]
        != []
    )
    assert read_registry(app.kafka).manifest(combined.id).published == published
    assert "; with forecasts" in tercet("status")[1]
    listed = map(json.loads, tercet("library", "list", "--json")[1].splitlines())
    assert [entry["companions"] for entry in listed] == [["forecasts"], []]

    # A file is published whole or not at all, and forecasts of other series or earlier times replace none.
    assert "as it is worse" in tercet("library", "publish", "library.tercet")[2]
    for other in ({"series": {"other": []}}, {"mined_until_us": mined.mined_until_us - 1}):
        assert gate.with_forecasts_of(mined.model_copy(update=other), plain) is None

    # Worse forecasts are left out, and the new decisions are published with the active ones.
    monkeypatch.setattr(gate, "compare", lambda *_: GateResult(True, ""))
    monkeypatch.setattr(gate, "describe_worse_forecasts", lambda *_: "They err more.")
    refresh = ("mine", "same.csv", *mining, "--forecasts", *QUICK_FORECASTS, "--seed", 1)
    assert f"the better forecasts of {combined.id}" in tercet(*refresh)[2]
    combined = active()
    assert combined.companions.forecasts.model_dump_json() == mined.companions.forecasts.model_dump_json()
    assert combined.model.model_dump_json() == Library.load("library.tercet").model.model_dump_json()
    assert "They err more." in tercet("library", "publish", "library.tercet")[2]

    plain.save("plain")
    for argv in (("library", "publish", "plain"), ("mine", *mining)):  # the topic is empty: it must not get so far
        status, _, err = tercet(*argv)
        assert (status, active().id) == (1, combined.id)
        assert f"the forecasts of library {combined.id} would stop" in err
    assert tercet("library", "publish", "plain", "--force")[0] == 0
    assert active().id == plain.id


def test_a_rollback_during_the_comparison_is_not_overridden(app, capsys, monkeypatch):
    def roll_back(*_):
        hold(read_registry(app.kafka), wave_library().id)
        return GateResult(True, "")

    publish(app.kafka, wave_library())
    wave_library(rule="unanimous").save("newer")
    monkeypatch.setattr(gate, "compare", roll_back)
    assert "is held" in run(capsys, "library", "publish", "newer", *app.flags)[2]
