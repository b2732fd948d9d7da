"""What the bars topic makes possible: other layers, backfills, exports and explanations."""

import polars as pl
import synthetic
from mined import calls, later, records, run, wave_library, without_recalibration
from streams.scenario import by_series

from tercet.miner import mine
from tercet.models.bars.windows import WindowStore
from tercet.readers import read_bars
from tercet.schemas.settings import Columns, Layout
from tercet.streams.bars_topic import BarArchive, BarLimit, encode_bars
from tercet.streams.registry import publish

TICKS = later(synthetic.waves(3, 700, seed=20))


def feed(app, capsys, ticks, *flags):
    ticks.write_csv("ticks.csv")
    status, _, err = run(capsys, "feed", "ticks.csv", *flags, *app.flags)
    assert status == 0, err
    app.catch_up()
    return err


def assert_ends_like_replay(app, library, count, series=("s0", "s1", "s2")):
    found = by_series(app.read("decisions"))
    expected = by_series(records(TICKS, library, app=app.kafka.app))
    for name in series:
        assert found[name][-count:] == expected[name][-count:]
        assert calls(found[name][-count:])
        assert len({record["id"] for record in found[name]}) == len(found[name])


def test_other_layers_take_over_with_no_new_warm_up(app, capsys):
    publish(app.kafka, wave_library())
    worker = app.worker("--evict-after", "1ms")
    feed(app, capsys, TICKS[:1500], "--keep-open")
    coarser = without_recalibration(mine(synthetic.wave(4000), layers="8m,4m,2m", episodes=256))
    coarser.save("coarser")
    assert run(capsys, "library", "publish", "coarser", *app.flags)[0] == 0
    feed(app, capsys, TICKS[1500:1800], "--keep-open")
    worker.kill()
    worker.start()
    feed(app, capsys, TICKS[1800:])
    assert_ends_like_replay(app, coarser, 51)
    assert {bar["step"] for bar in app.read("bars")} == {"1m"}
    assert {each["id"] for each in calls(app.read("decisions")) if each["step"] == "2m"} <= {
        each["id"] for each in app.read("outcomes")
    }

    mine(synthetic.wave(), layers="4m,2m,30s", rule="unanimous", out="finer")
    assert "cannot be made from this app's bars of 1m" in run(capsys, "library", "publish", "finer", *app.flags)[2]


def test_a_backfill_warms_live_and_new_series_and_decides_nothing(app, capsys):
    general = without_recalibration(wave_library())
    special = without_recalibration(wave_library(horizon=3, serves="s1"))
    publish(app.kafka, general)
    publish(app.kafka, special)
    app.worker()
    feed(app, capsys, TICKS[1500:1530].filter(pl.col("series") != "s2"), "--keep-open")
    assert "Warm-up   4 of 32 B bars" in run(capsys, "status", "s0", *app.flags)[1]

    history = TICKS[:1530]
    assert "Backfilled 1,510 bars" in feed(app, capsys, history, "--backfill")
    assert "Backfilled 0 bars" in feed(app, capsys, history, "--backfill")
    feed(app, capsys, pl.concat([history[-1:], TICKS[1530:]]))
    assert_ends_like_replay(app, general, 95, ["s0", "s2"])
    assert_ends_like_replay(app, special, 95, ["s1"])
    assert min(record["time"] for record in app.read("decisions")) == "2021-01-01T08:22:00Z"
    assert [reject["reason"] for reject in app.read("rejects")] == ["late"]  # the tick that was sent both ways

    TICKS.write_csv("all.csv")
    assert run(capsys, "bars", *app.flags)[1] == run(capsys, "bars", "all.csv", "--step", "1m")[1]
    assert run(capsys, "bars", "--step", "1h", *app.flags)[1].count("\n") == 1 + 3 * 12
    call = calls(by_series(app.read("decisions"))["s1"])[-1]
    special.save("special")
    from_file = run(capsys, "explain", call["id"], "--file", "all.csv", "--library", "special", *app.flags)[1]
    assert run(capsys, "explain", call["id"], *app.flags)[1] == from_file != ""
    status = run(capsys, "status", *app.flags)[1]
    assert all(word in status for word in ("Lag       0 ", general.id, special.id, "Series    3,", "calls scored"))


def test_the_bars_kept_for_a_rebuild_give_the_windows_that_all_would():
    """The target ticks a quarter of the time, one covariate all the time, and the other once."""
    layout = Layout(layers="8m,4m,2m", channels="busy,slow")
    minute = pl.int_range(pl.len())
    ticks = synthetic.wave(4000).with_columns(
        value=pl.when(minute % 40 < 10).then("value"), busy="value", slow=pl.when(minute == 3).then(7.0)
    )
    bars = read_bars([ticks], Columns(), layout).bars.without_marks()
    archive = BarArchive(layout, BarLimit(250))
    archive.add(reversed(encode_bars(bars, ["a"], layout)))

    def last_close(given):
        windows = WindowStore(layout)
        windows.state.reset(0)
        return list(windows.push(given))[-1].points[-1]

    assert len(archive.bars()) < len(bars) / 1.5
    assert (last_close(archive.bars()) == last_close(bars)).all()
