"""A market's calendar from end to end: files, a library, replay and a partition."""

from dataclasses import replace

import exchange_calendars
import polars as pl
import pytest
import synthetic
from mined import calls
from polars.testing import assert_frame_equal
from streams.harness import CONFIG, PartitionHarness
from streams.scenario import replayed

from tercet.miner import bars, forecast, mine
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Layout
from tercet.schemas.time import END_OF_DATA_US, iso, to_us
from tercet.streams.registry import check_layout_fits

LAYERS = "2h,1h,30m"


def ticks(first, last):
    """A wave with a tick every half hour of the NYSE's sessions."""
    calendar = exchange_calendars.get_calendar("XNYS", first, last)
    times = calendar.trading_index(calendar.first_session, calendar.last_session, "30min", intervals=False)
    return synthetic.wave(len(times), name="IBM").with_columns(time=pl.Series(times.as_unit("us")))


@pytest.fixture(scope="module")
def library():
    return mine(ticks("2024-03-01", "2024-10-15"), layers=LAYERS, horizon=2, holidays="NYSE", max_gap="3h")


def test_a_partition_equals_replay_and_every_target_time_comes(library, tmp_path):
    regular = ticks("2024-10-16", "2024-12-03")  # the end of daylight saving, a holiday and an early close
    closes = regular.group_by(pl.col("time").dt.date().alias("day")).last().drop("day")
    after_hours = closes.with_columns(pl.col("time").dt.offset_by("2h"), value=pl.lit(-1.0))
    frame = pl.concat([regular, after_hours]).sort("time")
    decisions, outcomes = replayed(frame, library)
    assert (decisions, outcomes) == replayed(regular, library)
    assert len(calls(decisions)) > 100
    assert [each["target_time"] for each in decisions[:-2]] == [each["time"] for each in decisions[2:]]
    targets = {each["time"]: each["target_time"] for each in decisions}
    assert targets["2024-11-27T21:00:00Z"] == "2024-11-29T16:30:00Z"
    assert targets["2024-11-29T18:00:00Z"] == "2024-12-02T16:30:00Z"

    harness = PartitionHarness(tmp_path, replace(CONFIG, layout=library.layout), library)
    for _, day in frame.group_by(pl.col("time").dt.date(), maintain_order=True):
        messages = [(b"IBM", {"time": iso(to_us(time)), "value": value}) for time, value, _ in day.rows()]
        harness.take(*messages, now_us=END_OF_DATA_US // 2)
        harness.restart()
    harness.take((b"IBM", {"time": iso(END_OF_DATA_US), "heartbeat": True}), now_us=END_OF_DATA_US // 2)
    assert harness.records("decisions") == decisions
    assert harness.records("outcomes") == outcomes
    assert [reason for reason, _ in harness.rejects()] == ["market_closed"] * len(after_hours)


def test_a_forecast_at_the_close_is_of_the_next_open():
    made = forecast(ticks("2024-10-01", "2024-11-27"), step="1h", holidays="XNYS", steps=5)
    assert iso(to_us(made["target_time"][-1])) == "2024-11-29T14:30:00Z"
    starts = [f"{time:%d %H:%M}" for time in made["path"][-1]["target_time"]]
    assert starts == ["29 14:30", "29 15:30", "29 16:30", "29 17:30", "02 14:30"]


def test_local_times_that_were_read_as_utc_are_refused(caplog):
    zoned = ticks("2024-06-03", "2024-06-28")
    local = zoned.with_columns(pl.col("time").dt.convert_time_zone("America/New_York").dt.replace_time_zone(None))
    with pytest.raises(TercetError, match=r"4 h later.*America/New_York"):
        bars(local, step="1h", holidays="XNYS")
    expected = bars(zoned, step="1h", holidays="XNYS")
    assert bars(local, step="1h", holidays="XNYS", timezone="America/New_York").equals(expected)

    extended = pl.concat([zoned.with_columns(pl.col("time").dt.offset_by(by)) for by in ("-390m", "0m", "391m")])
    assert bars(extended.sort("time"), step="1h", holidays="XNYS").equals(expected)
    assert f"{2 * len(zoned)} of {len(extended)} rows lie outside" in caplog.text
    assert_frame_equal(bars(expected, step="1d", holidays="XNYS"), bars(zoned, step="1d", holidays="XNYS"))


def test_an_app_cannot_take_up_a_market_later(library):
    check_layout_fits(Layout(layers=LAYERS, holidays="US"), Layout(layers=LAYERS))
    with pytest.raises(TercetError, match="sessions of XNYS, and this app's follow the clock"):
        check_layout_fits(library.layout, Layout(layers=LAYERS))
