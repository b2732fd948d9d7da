"""A zone that a file states is used or, if it is ambiguous, needs `--timezone`."""

import io
import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

NOON = [("2024-07-15T12:00:00Z", 1)]
NOON_S = 1_721_044_800


@pytest.mark.parametrize(
    "content",
    [
        '"Date Time, GMT-07:00",value\n2024-07-15 05:00,1',
        "time (UTC+5:30),value\n2024-07-15 17:30,1",
        "Time [Europe/Lisbon],value\n2024-07-15 13:00,1",
        "date,time (+02:00),value\n2024-07-15,14:00,1",
        "time,value\nUTC+1,mm\n2024-07-15 13:00,1",
        "# Time zone: Asia/Tokyo\ntime,value\n2024-07-15 21:00,1",
        "Pond level (UTC-2)\ntime,value\n2024-07-15 10:00,1",
        "WEST WING\ntime,value\n2024-07-15 12:00,1",
        "All times are in GMT+3\n\ntime,value\n2024-07-15 15:00,1",
        "lat,utc_offset_seconds,timezone\n1.5,7200,Europe/Rome\n\ntime,value\n2024-07-15T14:00,1",
        '{"timezone": "Europe/Rome", "hourly": {"time": ["2024-07-15T14:00"], "value": [1]}}',
        "time,utc_offset,value\n2024-07-15 07:00,-5,1",
        "time,utc_offset,value\n2024-07-15 17:30,5.5,1",
        "time,UTC offset (min),value\n2024-07-15 07:00,-300,1",
        "time,gmtoffset,value\n2024-07-15 14:00,7200,1",
        "time,utc_offset,value\n2024-07-15 07:00,-0500,1",
        "UTC offset,-5\n\ntime,value\n2024-07-15 07:00,1",
        "time (Etc/GMT+5),value\n2024-07-15 07:00,1",
        "time (GMT+5.5),value\n2024-07-15 17:30,1",
        "time (GMT+5.30),value\n2024-07-15 17:30,1",
        "time (-0500),value\n2024-07-15 07:00,1",
        "time,tz,value\n2024-07-15 08:00,America/Toronto,1",
        "time,UTC offset,value\n2024-07-15 08:00,-04:00,1",
        "time_utc,timezone,value\n2024-07-15 12:00,Asia/Tokyo,1",
        "time,timezone,value\n2024-07-15 12:00Z,Asia/Tokyo,1",
        "time,value\n2024-07-15 09:00:00 America/Argentina/Buenos_Aires,1",
        "time,value\n2024-07-15T14:00:00[Europe/Paris],1",
        "time,value\n2024-07-15 14:00:00+02:00 Europe/Paris,1",
        "time,value\n15/07/2024 12:00 Coordinated Universal Time,1",
        "time,value\nMon Jul 15 2024 14:00:00 GMT+0200 (Central European Summer Time),1",
        "START TIME,zone,value\n2024-07-15 12:00,WEST,1",
        "Exported 2024-08-01 09:00 GMT+2\ntime,value\n2024-07-15 12:00,1",
    ],
)
def test_an_exact_zone_is_used(bars, content):
    assert bars(content).closes == NOON


@pytest.mark.parametrize(
    "content",
    [
        "Time (CST),value\n2024-07-15 07:00,1",
        "time_cdt,value\n2024-07-15 07:00,1",
        "Time (Central Standard Time),value\n2024-07-15 07:00,1",
        "time,tz_cd,value\n2024-07-15 07:00,CDT,1",
        "time,value\n2024-07-15 07:00 Central Daylight Time,1",
        "Time zone: CT\ntime,value\n2024-07-15 07:00,1",
    ],
)
def test_an_abbreviation_or_a_common_name_needs_the_flag(bars, content):
    assert "--timezone" in bars(content).error
    assert bars(content, "--timezone", "America/Chicago").closes == NOON


def test_a_setting_that_contradicts_the_header_is_refused(bars):
    assert "'CET'" in bars("Time (CET),value\n2024-07-15 14:00,1", "--timezone", "Asia/Tokyo").error


def test_each_row_may_have_its_own_zone_and_repeated_hour(bars):
    rows = [("01:30", "America/Denver", "a"), ("01:30", "America/Denver", "a"), ("01:30", "Asia/Dubai", "b")]
    content = "time,series,value\n" + "".join(f"2024-11-03 {clock} {zone},{name},1\n" for clock, zone, name in rows)
    assert [time for time, _ in bars(content).closes] == [
        "2024-11-03T07:30:00Z",
        "2024-11-03T08:30:00Z",
        "2024-11-02T21:30:00Z",
    ]


def test_a_zone_that_is_not_understood_gets_a_warning(bars):
    assert "'timezoneOffset' is not used" in bars("time,timezoneOffset,value\n2024-07-15 07:00,-300,1").err


def test_overruling_a_zone_above_the_table_gives_a_warning(bars):
    content = "# Time zone: UTC-5\ntime,value\n2024-01-15 07:00,1"
    assert "state UTC-5, but it is read in Europe/Paris" in bars(content, "--timezone", "Europe/Paris").err
    assert "top rows state" not in bars(content, "--timezone", "America/New_York").err


def parquet_of(times, **write_options):
    stored = io.BytesIO()
    pq.write_table(pa.table({"at": times, "value": [1]}), stored, **write_options)
    return stored.getvalue()


@pytest.mark.parametrize("zone", ["+05:30", "-0330", "+02:00", "+02"])
def test_a_parquet_offset_is_read_and_leaves_the_environment_alone(bars, zone):
    assert bars(parquet_of(pa.array([NOON_S * 1000], pa.timestamp("ms", zone)))).closes == NOON
    assert "POLARS_IGNORE_TIMEZONE_PARSE_ERROR" not in os.environ


def test_a_nested_int96_time_is_an_instant(bars):
    times = pa.StructArray.from_arrays([pa.array([NOON_S], pa.timestamp("s", "UTC"))], ["ts"])
    stored = parquet_of(times, use_deprecated_int96_timestamps=True, store_schema=False)
    assert bars(stored, "--timezone", "Asia/Tokyo").closes == NOON


def test_a_stated_zone_does_not_shift_a_date_without_a_time(bars):
    assert bars("Date (GMT+9),value\n2024-07-15,1", step="1d").closes == [("2024-07-15T00:00:00Z", 1)]


@pytest.mark.parametrize(
    ("time", "write_options"),
    [
        ("2024-07-15 12:00Z", {"use_deprecated_int96_timestamps": True, "store_schema": False}),
        ("2024-07-15 21:00", {"use_deprecated_int96_timestamps": True}),
        ("2024-07-15 21:00", {"store_schema": False}),
        ("2024-07-15 08:30-03:30", {}),
    ],
)
def test_parquet_instants_are_not_local_times(bars, time, write_options):
    stored = io.BytesIO()
    pd.DataFrame({"time": [pd.Timestamp(time).as_unit("ns")], "value": 1}).to_parquet(stored, **write_options)
    assert bars(stored.getvalue(), "--timezone", "Asia/Tokyo").closes == NOON
