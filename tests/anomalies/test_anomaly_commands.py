"""Anomalies from the command line, from Python and from a worker that has no library."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import run
from streams.harness import CONFIG, PartitionHarness
from streams.rig import App

from tercet.miner import explain_anomaly, find_anomalies, stream_anomalies
from tercet.models.standalone import TaskSetup, build_standalone
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Layout
from tercet.schemas.time import END_OF_DATA_US, MINUTE_US, iso, to_us
from tercet.streams.worker.state_format import PAGE_SEPARATOR, decode_pages, encode_pages

LAYERS = "16m,4m,1m"
LAYOUT = Layout(layers=LAYERS)
START_US = to_us(synthetic.START)
VALUES = np.sin(np.arange(1600) / 8) + 0.05 * np.random.default_rng(0).standard_normal(1600)
VALUES[[499, 999, 1599]] = 5, -9, 30
FRAME = synthetic.frame(VALUES, "pump")
TIMES = [iso(START_US + minute * MINUTE_US) for minute in range(1601)]
TICKS = [(b"pump", {"time": time, "value": value}) for time, value in zip(TIMES, VALUES.tolist(), strict=False)]
END = (b"pump", {"time": iso(END_OF_DATA_US), "heartbeat": True})


def offline(app="app"):
    records = []
    stream_anomalies(FRAME, records.extend, app=app)
    return records


@pytest.fixture
def harness(tmp_path):
    standalone = {"anomalies": build_standalone("anomalies", TaskSetup(LAYOUT))}
    return PartitionHarness(tmp_path, replace(CONFIG, layout=LAYOUT, lateness_us=0), standalone=standalone)


def test_a_file_needs_no_flags_and_its_anomalies_are_explained(tmp_path, capsys):
    path = tmp_path / "pump.csv"
    dirty = FRAME.select("time", flow="value", volts=pl.col("value") + 230).drop_nulls()
    pl.concat([dirty, dirty[:50]]).sample(fraction=1, shuffle=True, seed=0).write_csv(path, separator=";")
    status, printed, notes = run(capsys, "anomalies", path)
    records = [json.loads(line) for line in printed.splitlines()]
    assert status == 0
    assert [record["time"] for record in records] == [TIMES[500], TIMES[1000], TIMES[1600]]
    assert "'flow'" in notes
    assert f"--layers {LAYERS}" in notes
    assert run(capsys, "anomalies", path, "--from", TIMES[1000])[1].splitlines() == printed.splitlines()[1:]

    explained = run(capsys, "explain", records[0]["id"], "--file", path, "--picture", tmp_path / "why.svg")[1]
    assert "5 is outside the range so far" in explained
    assert records[0]["nearest"]["end"] in explained
    assert "usual range" in (tmp_path / "why.svg").read_text()


def test_python_returns_a_frame_of_the_sources_kind():
    found = find_anomalies(FRAME.to_pandas(), layers=LAYERS)
    assert found["id"].tolist() == [record["id"] for record in offline("tercet")]
    assert found["closed_by_heartbeat"].tolist() == [False, False, True]
    assert explain_anomaly(found["id"][1], FRAME).record["values"][-1] == -9
    assert find_anomalies(FRAME[:400]).columns == list(found.columns)
    with pytest.raises(TercetError, match="no anomaly has the id"):
        explain_anomaly("f00d", FRAME)


def test_a_short_file_is_said_to_be_too_short():
    assert "Nothing was judged" in str(stream_anomalies(FRAME[:100], list))


def test_a_checkpoint_writes_only_the_pages_that_changed(harness):
    harness.take(*TICKS[:1200])
    harness.restart()
    written = []
    apply = harness.store.apply
    harness.store.apply = lambda records, offset: (written.extend(records), apply(written, offset))
    harness.take(TICKS[1200])
    assert 0 < sum(len(value) for key, value in written if key.startswith(b"anomalies/")) <= 1536


def test_a_bar_that_a_heartbeat_closes_is_reported_at_once_and_only_once(harness):
    harness.take(*TICKS[:500], (b"pump", {"time": TIMES[500], "heartbeat": True}))
    assert harness.records("anomalies") == [offline()[0] | {"closed_by_heartbeat": True}]
    harness.restart()
    harness.take(*TICKS[500:], END)
    assert harness.records("anomalies")[1:] == offline()[1:]


def test_it_learns_from_a_backfill_and_reports_nothing_of_it(harness, tmp_path):
    earlier = PartitionHarness(tmp_path / "earlier", harness.config)
    earlier.take(*TICKS[:951])
    harness.rebuild(LAYOUT, *(value for _, _, value, _ in earlier.topics["bars"]))
    harness.take(*TICKS[950:1200])
    harness.rebuild(LAYOUT)  # it has seen all of these bars
    harness.take(*TICKS[1200:], END)
    assert harness.records("anomalies") == offline()[1:]


def test_a_worker_with_no_library_equals_the_file_across_a_kill(broker, tmp_path, capsys):
    with App(broker.address, tmp_path) as app:
        app.send(TICKS[:700])
        worker = app.worker("--anomalies", "--layers", LAYERS)
        app.catch_up()
        app.send(TICKS[700:1100])
        worker.kill()
        worker.start()
        app.send([*TICKS[1100:], END])
        app.catch_up()
        records = app.read("anomalies")
        assert records == offline(app.kafka.app)
        worker.wait_for(lambda: worker.metric("tercet_anomalies_total", kind="level"))
        explained = run(capsys, "explain", records[1]["id"], "--broker", broker.address, "--app", app.kafka.app)[1]
        assert "-9 is outside the range so far" in explained


def test_pages_give_back_any_values_after_any_others():
    rng = np.random.default_rng(0)
    store = {}
    stored = dict.fromkeys([b"a", b"b", b"c", b"d"], b"")
    for turn in range(100):
        sizes = rng.integers(0, 100, 4) * (600 if turn % 50 == 48 else 1)  # large ones are compared in several chunks
        values = [(rng.integers(1, 256, size) * (rng.random(size) < 0.1)).astype(np.uint8).tobytes() for size in sizes]
        store.update(encode_pages(zip(stored, values, stored.values(), strict=True), page_bytes=16))
        store = {key: value for key, value in store.items() if value}
        for name in stored:
            prefix = name + PAGE_SEPARATOR
            pages = [(key.removeprefix(prefix), page) for key, page in store.items() if key.startswith(prefix)]
            stored[name] = decode_pages(store[name], pages) if name in store else b""
        assert list(stored.values()) == values
