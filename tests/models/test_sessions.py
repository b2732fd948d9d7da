"""Bars in a market's sessions, against the calendar library's own index of them."""

from functools import cache

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from tercet.models.bars import MARKET_CLOSED, Resampler, Ticks
from tercet.models.bars.grid import bar_around, bar_numbers, bar_starts, grid_of, next_ends
from tercet.models.bars.sessions import TradingHours
from tercet.models.bars.windows import WindowStore
from tercet.schemas.holidays import holiday_dates
from tercet.schemas.settings import Layout
from tercet.schemas.time import END_OF_DATA_US, HOUR_US, MINUTE_US, iso, parse_time


def us(text, zone="America/New_York"):
    return parse_time(text, zone)


def layout_of(step, market="XNYS", **settings):
    return Layout(layers=f"{step},{step},{step}", holidays=market, **settings)


@cache
def listed_bars(market, period):
    """The starts and ends of the bars of 2024, as exchange_calendars lists them."""
    calendar = exchange_calendars.get_calendar(market, "2024-01-01", "2024-12-31")
    index = calendar.trading_index(calendar.first_session, calendar.last_session, period, force=True)
    return index.left.as_unit("us").asi8, index.right.as_unit("us").asi8


@pytest.mark.parametrize("market", ["XNYS", "XSHG"])  # early closes and daylight saving; a lunch break
@pytest.mark.parametrize(("step", "period"), [("25m", "25min"), ("1h", "1h"), ("8h", "8h")])
def test_bars_are_those_that_the_library_lists(market, step, period):
    starts_us, ends_us = listed_bars(market, period)
    grid = grid_of(layout_of(step, market))
    assert (bar_starts(grid, ends_us - 1) == starts_us).all()
    assert (bar_starts(grid, ends_us[:-1]) == starts_us[1:]).all()
    assert (next_ends(grid, ends_us[:-3], 3) == np.column_stack([ends_us[1:-2], ends_us[2:-1], ends_us[3:]])).all()
    numbers = bar_numbers(grid, starts_us.copy())
    assert (np.diff(numbers) > 0).all()
    assert (numbers == bar_numbers(grid, ends_us - 1)).all()


def test_the_opening_bar_keeps_its_place_in_the_day_across_daylight_saving():
    opens_us = np.array([us("2024-03-08T09:30"), us("2024-03-11T09:30"), us("2024-11-04T09:30")])
    assert set(bar_numbers(grid_of(layout_of("1h")), opens_us) % 24) == {9}


@pytest.mark.parametrize(
    ("layout", "time", "start", "end"),
    [
        ({"step": "1d"}, "2024-11-27T16:00", "2024-11-29T09:30", "2024-11-29T13:00"),
        ({"step": "1w"}, "2024-03-27T12:00", "2024-03-25T09:30", "2024-03-28T16:00"),  # Good Friday
        ({"step": "1mo"}, "2024-09-01T00:00", "2024-09-03T09:30", "2024-09-30T16:00"),
        ({"step": "1h", "session_start": "09:00"}, "2024-07-01T09:45", "2024-07-01T09:30", "2024-07-01T10:00"),
        ({"step": "1d", "market": "24/5", "timezone": "America/New_York"}, "2024-07-06", "2024-07-08", "2024-07-09"),
        ({"step": "1h"}, "2051-01-01T03:10", "2051-01-01T03:00", "2051-01-01T04:00"),  # beyond the schedule
        ({"step": "1h"}, "1960-01-01T03:10", "1960-01-01T03:00", "1960-01-01T04:00"),
    ],
)
def test_other_bars(layout, time, start, end):
    assert list(map(iso, bar_around(grid_of(layout_of(**layout)), us(time)))) == [iso(us(start)), iso(us(end))]


def test_a_calendar_whose_holidays_have_run_out_keeps_its_hours_and_says_so(caplog):
    layout = layout_of("1d", "XSHG")
    year = TradingHours(layout).schedule.last_known.year + 2
    monday = np.busday_offset(f"{year}-06-01", 0, "forward", weekmask="Mon")
    times_us = np.array([us(f"{monday}T{hour}", "Asia/Shanghai") for hour in ("10:00", "12:00", "14:00", "16:00")])
    resampler = Resampler(layout, 0)
    resampler.state.reset(0)
    _, verdicts = resampler.resample(Ticks(np.zeros(4, int), times_us, np.ones((4, 1))))
    assert (verdicts == MARKET_CLOSED).tolist() == [False, True, False, True]
    assert f"covers 1990 to {year - 2}" in caplog.text


def closes_of(layout, times_us):
    """The B closes of one series that has a tick at each time, whose value is its place in the list."""
    resampler = Resampler(layout, 0)
    resampler.state.reset(0)
    values = np.r_[np.arange(len(times_us)), np.nan][:, None]
    bars, _ = resampler.resample(Ticks(np.zeros(len(values), int), np.r_[times_us, END_OF_DATA_US], values))
    store = WindowStore(layout)
    store.state.reset(0)
    (batch,) = store.push(bars)
    return batch


def test_the_closing_price_counts_and_extended_hours_do_not():
    times = ["09:29:59", "09:30", "15:59", "16:00", "16:00:01", "19:00"]
    closes = closes_of(Layout(layers="1d,1d,1h", holidays="XNYS"), [us(f"2024-07-01T{time}") for time in times])
    assert closes.time_us.tolist() == [us("2024-07-01T16:00")]
    assert closes.bar.tolist() == [[3, 2, 1, 3, 1, 3]]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_a_date_belongs_to_its_own_session(zone):
    dates_us = [us(f"2024-07-0{day}", zone) for day in range(2, 9)]  # with a holiday and a weekend
    closes = closes_of(layout_of("1d"), dates_us)
    assert closes.time_us.tolist() == [us(f"2024-07-0{time}") for time in ("2T16:00", "3T13:00", "5T16:00", "8T16:00")]
    assert closes.reference.tolist() == [0, 1, 3, 6]
    assert closes_of(layout_of("1mo"), [us("2024-09-01", zone)]).time_us.tolist() == [us("2024-09-30T16:00")]


@pytest.mark.parametrize(("max_gap", "allowed"), [("2h", 2), ("2d", 14)])
def test_only_trading_time_makes_a_gap(max_gap, allowed):
    starts_us = listed_bars("XNYS", "1h")[0][:100]
    for missing, age in ((allowed, 100 - allowed), (allowed + 1, 100 - 63 - allowed)):
        kept_us = np.delete(starts_us, slice(62, 62 + missing))  # from before a long weekend
        assert closes_of(layout_of("1h", max_gap=max_gap), kept_us).age[-1] == age


def test_a_heartbeat_for_the_last_bar_is_due_at_the_close():
    resampler = Resampler(layout_of("1d"), lateness_us=0)
    resampler.state.reset(0)
    times_us = us("2024-11-29T12:58") + np.array([0, MINUTE_US])
    resampler.resample_live(Ticks(np.zeros(2, int), times_us, np.ones((2, 1))), times_us, int(times_us[1]))
    due_us, carried_us = resampler.next_heartbeats(np.array([0]), times_us[1:])
    assert due_us[0] == carried_us[0] == us("2024-11-29T13:00")


def test_stored_bars_survive_a_calendar_that_has_since_closed_their_day():
    starts_us = us("2025-01-08T09:30") + np.array([0, 24, 48]) * HOUR_US  # the 9th became a day of mourning
    resampler = Resampler(Layout(layers="30m,30m,30m"), 0)
    resampler.state.reset(0)
    values = np.array([[1.0], [2.0], [3.0], [np.nan]])
    bars, _ = resampler.resample(Ticks(np.zeros(4, int), np.r_[starts_us, END_OF_DATA_US], values))
    store = WindowStore(layout_of("30m"))
    store.state.reset(0)
    (batch,) = store.push(bars)
    assert batch.time_us.tolist() == [us("2025-01-08T10:00"), us("2025-01-10T10:00")]
    assert batch.reference.tolist() == [1, 3]


def test_a_market_has_one_name_and_its_closed_days_are_its_holidays():
    assert {layout_of("1h", name).market for name in ("nyse", "XNAS", "XNYS")} == {"XNYS"}
    assert layout_of("1h", "US").market is None
    assert pd.Timestamp("2024-03-29").date() in holiday_dates("XNYS", 2024)
    assert len(holiday_dates("XNYS", 2024)) == 10
    with pytest.raises(ValueError, match="whole days"):
        layout_of("36h")
