"""Wrong clocks, split files and backfills, through the commands, a real worker and a real broker."""

import time
from datetime import timedelta

import polars as pl
import pytest
import synthetic
from mined import run
from streams.producers import DAY, MINUTE, SECOND, WRONG, YEAR, assert_bars, ending, message
from streams.rig import wait_for
from streams.scenario import by_series, replayed

from tercet.cli.services.explain import find_record
from tercet.schemas.time import iso, to_us
from tercet.streams.kafka.consume import TopicReader
from tercet.streams.kafka.produce import produce


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ticks_of(series):
    """A wave that follows the library's history, with three ticks to a C bar."""
    frame = synthetic.wave(400, 77, series).with_columns(pl.col("time") + timedelta(days=30))
    return pl.concat(frame.with_columns(pl.col("time") + timedelta(seconds=20 * n)) for n in range(3)).sort("time")


def with_a_mistyped_year(frame):
    wrong = frame[300].with_columns(pl.col("time").dt.offset_by("3y"), value=pl.lit(WRONG))
    return pl.concat([frame[:300], wrong, frame[300:]])


def test_no_right_tick_is_lost_and_later_records_match_replay(app, library, capsys):
    worker = app.worker()
    worker.wait_for(worker.is_ready)
    frames = {name: ticks_of(name) for name in ("split", "backfilled", "mistyped", "2099", "rewound")}

    def feed(frame, *flags):
        frame.write_csv("ticks.csv")
        status, _, stderr = run(capsys, "feed", "ticks.csv", *flags, *app.flags)
        assert status == 0, stderr

    feed(with_a_mistyped_year(frames["backfilled"][:901]), "--backfill")
    feed(frames["backfilled"][899:])  # two ticks overlap
    feed(frames["split"][:901])
    feed(frames["split"][901:])
    feed(with_a_mistyped_year(frames["mistyped"][:901]))
    feed(frames["mistyped"][901:])
    for name, jump_us, count in ("2099", 79 * YEAR, 2), ("rewound", DAY, 30):
        right = [message(name, to_us(at), value) for at, value, _ in frames[name].iter_rows()]
        at_us = to_us(frames[name]["time"][901]) + jump_us
        wrong = [message(name, at_us + 20 * SECOND * number, WRONG) for number in range(count)]
        app.send([*right[:901], *wrong, right[901], right[902]])
        app.catch_up()
        if name == "rewound":  # with two right ticks held
            worker.kill()
            worker.start()
        app.send([*right[903:], ending(name)])
    app.catch_up()

    bars = app.read("bars")
    decisions = by_series(app.read("decisions"))
    for name, frame in frames.items():
        assert_bars(bars, name, [(to_us(at), [value]) for at, value, _ in frame.iter_rows()], MINUTE)
        expected = replayed(frame, library, app.kafka.app)[0]
        assert decisions[name][-49:] == expected[-49:]
        assert any(record["kind"] != "abstain" for record in expected[-49:])
    assert [record["time"] for record in decisions["split"] if "closed_by_heartbeat" in record] == [
        decisions["split"][place]["time"] for place in (-50, -1)
    ]
    assert len(decisions["backfilled"]) == 50
    rejected = {(reject["key"], reject["reason"]) for reject in app.read("rejects")}
    assert rejected == {("backfilled", "late"), ("2099", "far_ahead"), ("rewound", "far_ahead")}
    status, exported, _ = run(capsys, "bars", "--series", "rewound", *app.flags)
    assert (status, len(exported.splitlines())) == (0, 1 + 400)


def test_status_and_the_metrics_show_a_series_whose_ticks_are_rejected(empty_app, capsys):
    app = empty_app
    now_us = time.time_ns() // 1000
    worker = app.worker("--layers", "2m,1m,10s")
    app.send(
        [message("healthy", now_us, 1.0), *(message("ahead", now_us + 9 * 3600 * SECOND + n, 1.0) for n in range(3))]
    )
    worker.wait_for(worker.is_ready)
    app.catch_up()
    worker.wait_for(lambda: worker.metric("tercet_series_rejected_ticks_in_a_row", series="ahead") == 3)
    assert worker.metric("tercet_series_rejected_ticks", series="ahead", reason="far_ahead") == 3
    assert worker.metric("tercet_rejected_series") == 1
    _, printed, _ = run(capsys, "status", *app.flags)
    assert "'ahead': 3, the latest as far_ahead" in printed
    assert "No tick has been counted" in printed

    app.send([message("ahead", now_us, 1.0)])
    app.catch_up()
    wait_for(lambda: worker.metric("tercet_series_rejected_ticks_in_a_row", series="ahead") == 0)
    assert "No tick has been counted" not in run(capsys, "status", "ahead", *app.flags)[1]
    assert "Rejects" not in run(capsys, "status", "healthy", *app.flags)[1]


def test_feed_fails_if_its_ticks_lie_in_the_future(empty_app, capsys):
    times = [iso(time.time_ns() // 1000 + hours * 60 * MINUTE) for hours in range(-3, 3)]
    pl.DataFrame({"time": times, "value": 1.0}).write_csv("ticks.csv")
    status, _, stderr = run(capsys, "feed", "ticks.csv", *empty_app.flags)
    assert status == 1
    assert "2 of them are dated in the future" in stderr
    assert run(capsys, "feed", "ticks.csv", "--max-ahead", "1d", *empty_app.flags)[0] == 0


def test_explain_takes_the_decision_that_replaced_one_made_under_a_wrong_clock(empty_app):
    records = [(0, b"a", b'{"id": "same", "reference": %d}' % number) for number in (1, 2)]
    produce(empty_app.kafka, empty_app.topics.decisions, records)
    assert find_record(TopicReader(empty_app.kafka, "decisions"), "same")["reference"] == 2
