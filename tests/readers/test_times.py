"""Times in any usual format are parsed, and ambiguous ones are refused."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.readers import read_events
from tercet.readers.date_kernel import parse_times
from tercet.schemas.errors import TercetError
from tercet.schemas.time import iso, to_us


def table(*times):
    return "time\tvalue\n" + "".join(f"{time}\t{number}\n" for number, time in enumerate(times))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-01-13T09:30:05.123456789Z", "2024-01-13T09:30:05.123Z"),
        ("2024-01-13 04:30:00-05:00", "2024-01-13T09:30:00Z"),
        ("2024-01-13T15:00:00+0530", "2024-01-13T09:30:00Z"),
        ("2024-01-13 10:30:00+01", "2024-01-13T09:30:00Z"),
        ("2024-01-13 09:30:00 UTC", "2024-01-13T09:30:00Z"),
        ("Sat, 13 Jan 2024 09:30:00 GMT", "2024-01-13T09:30:00Z"),
        ("January 13, 2024 12:05\u202fAM", "2024-01-13T00:05:00Z"),
        ("1/13/2024 12:05 pm", "2024-01-13T12:05:00Z"),
        ("2024-01-13 24:00", "2024-01-14T00:00:00Z"),
        ("20240113T093000Z", "2024-01-13T09:30:00Z"),
        ("2024011309", "2024-01-13T09:00:00Z"),
        ("2024年1月13日", "2024-01-13T00:00:00Z"),
        ("1749-02", "1749-02-01T00:00:00Z"),
        ("2024M02", "2024-02-01T00:00:00Z"),
        ("202402", "2024-02-01T00:00:00Z"),
        ("Feb-55", "1955-02-01T00:00:00Z"),
        ("2024-Q3", "2024-07-01T00:00:00Z"),
        ("1700", "1700-01-01T00:00:00Z"),
        ("1705138200.25", "2024-01-13T09:30:00.250Z"),
        ("1705138200250", "2024-01-13T09:30:00.250Z"),
        ("1705138200250000", "2024-01-13T09:30:00.250Z"),
        ("1705138200249999999", "2024-01-13T09:30:00.249Z"),
    ],
)
def test_a_time_format_is_parsed(bars, text, expected):
    assert bars(table(text)).closes == [(expected, 0)]


@settings(deadline=None, max_examples=50)
@given(st.lists(st.datetimes(datetime(1000, 1, 1), datetime(8999, 1, 1)), min_size=1))  # noqa: DTZ001
def test_the_kernel_agrees_with_the_calendar(moments):
    cells = pl.Series([moment.isoformat() for moment in moments])
    assert parse_times(cells, "UTC", str).us.to_list() == list(map(to_us, moments))


@pytest.mark.parametrize("wrong", ["2023-02-29 10:00", "2024-00-10 10:00", "2024-01-10 24:01", "2024-01-10 10:60"])
def test_times_that_do_not_exist_are_refused(bars, wrong):
    assert repr(wrong) in bars(table("2023-01-01 10:00", wrong)).error


def test_an_ambiguous_date_order_needs_the_flag(bars):
    content = table("01/02/2024", "02/02/2024")
    assert "'01/02/2024' fit day/month/year and month/day/year" in bars(content).error
    assert "--date-order dmy or --date-order mdy" in bars(content).error
    assert bars(content, "--date-order", "dmy").closes[0][0] == "2024-02-01T00:00:00Z"
    assert bars(content, "--date-order", "mdy").closes[0][0] == "2024-01-02T00:00:00Z"


@pytest.mark.parametrize(("last", "first_day"), [("13/02/2024", "2024-02-01"), ("02/13/2024", "2024-01-02")])
def test_the_last_row_can_decide_the_date_order(bars, small_chunks, last, first_day):
    content = table(*(f"01/02/2024 10:{minute:02}" for minute in range(60)), f"{last} 10:00")
    assert bars(content).closes[0][0].startswith(first_day)


def test_a_file_that_mixes_the_orders_is_refused(bars):
    assert "'01/15/2024'" in bars(table("13/01/2024", "14/01/2024", "01/15/2024")).error


def test_short_years_are_last_unless_first_fits_better(bars):
    assert bars(table("13/01/24", "14/01/24")).closes[0][0] == "2024-01-13T00:00:00Z"
    assert "--date-order ymd" in bars(table("24/01/13", "24/01/14")).error


def test_numbers_that_may_be_days_or_seconds_need_the_flag(bars):
    assert "--time-format" in bars(table(45304.25)).error
    assert bars(table(45304.416666666), "--time-format", "serial").closes[0][0] == "2024-01-13T10:00:00Z"
    assert bars(table(45304), "--time-format", "s").closes[0][0] == "1970-01-01T12:35:04Z"


def test_an_epoch_time_in_another_unit_is_refused(bars):
    assert "'1705138202'" in bars(table(1705138200000, 1705138201000, 1705138202)).error


def test_a_strftime_pattern_parses_an_unusual_format(bars):
    assert bars(table("13_2024_01"), "--time-format", "%d_%Y_%m").closes[0][0] == "2024-01-13T00:00:00Z"


def test_an_abbreviation_needs_a_timezone_that_has_it(bars):
    content = table("2024-01-13 03:30 CST")
    assert "--timezone" in bars(content).error
    assert bars(content, "--timezone", "America/Chicago").closes[0][0] == "2024-01-13T09:30:00Z"


def test_the_zone_applies_only_to_times_without_one(bars):
    result = bars(table("2024-01-13 10:30", "2024-01-13 10:30Z"), "--timezone", "Europe/Paris")
    assert result.closes == [("2024-01-13T09:30:00Z", 0), ("2024-01-13T10:30:00Z", 1)]
    result = bars("Gmt time,value\n2024-01-13 10:30,0\n", "--timezone", "Europe/Paris")
    assert result.closes == [("2024-01-13T10:30:00Z", 0)]


@pytest.mark.parametrize("minutes", [60, 5])
@pytest.mark.parametrize("order", [1, -1])
def test_the_repeated_hour_follows_the_order_of_the_rows(bars, small_chunks, minutes, order):
    instants = [datetime(2024, 10, 26, 20, tzinfo=UTC) + timedelta(minutes=m) for m in range(0, 600, minutes)]
    clocks = pl.Series(instants).dt.convert_time_zone("Europe/Paris").dt.to_string("%F %R")
    rows = [f"{clock},{name},{number}\n" for number, clock in enumerate(clocks) for name in "ab"]
    result = bars("time,series,value\n" + "".join(rows[::order]), "--timezone", "Europe/Paris")
    assert result.closes == [(iso(to_us(instant)), number) for number, instant in enumerate(instants)] * 2


def test_a_time_in_the_skipped_hour_gets_a_warning(bars):
    result = bars(table("2024-03-31 02:30"), "--timezone", "Europe/Paris")
    assert result.closes == [("2024-03-31T01:30:00Z", 0)]
    assert "Is --timezone right?" in result.err


def test_events_are_read_like_ticks(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("Holidays\nDate;Event;Series\n14.01.2024;fair;a\n;;\n13.01.2024;strike;\n")
    assert [(series, name, iso(time_us)) for series, name, time_us in read_events(path, "Europe/Paris")] == [
        ("*", "strike", "2024-01-12T23:00:00Z"),
        ("a", "fair", "2024-01-13T23:00:00Z"),
    ]
    path.write_text("time\n2024-01-13 10:00\n2024-01-14 10:00\n")
    assert [event.name for event in read_events(path, "UTC")] == ["event", "event"]
    path.write_text("time,event\n2024-01-13,a\nsoon,b\n")
    with pytest.raises(TercetError, match="line 3: 'soon'"):
        read_events(path, "UTC")


@pytest.mark.parametrize(
    ("name", "number", "day"), [("Quarter", "2", "04-01"), ("Week", "2", "01-09"), ("period", "M02", "02-01")]
)
def test_a_year_is_joined_with_its_quarter_week_or_period(bars, name, number, day):
    assert bars(f"Year,{name},value\n2023,{number},1\n").closes == [(f"2023-{day}T00:00:00Z", 1)]


def test_a_date_column_named_without_its_time_of_day_gets_a_warning(bars):
    content = "Date,Time,value\n2024-01-13,09:30,1\n"
    assert "'Time' looks like a time of day" in bars(content, "--time", "Date").err
    assert bars(content, "--time", "Time").closes == [("2024-01-13T09:30:00Z", 1)]
