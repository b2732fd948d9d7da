"""Which messages are ticks, and what their times and values mean."""

import json

import pytest
from pydantic import ValidationError

from tercet.schemas.settings import Feed
from tercet.schemas.ticks import Tick, tick_model

NOON_US = 1_393_675_200_000_000  # 2014-03-01T12:00:00Z


def read(**fields):
    return tick_model(Feed(channels="temp,rain:sum")).model_validate_json(json.dumps(fields))


@pytest.mark.parametrize(
    "time",
    [
        "2014-03-01T12:00:00Z",
        "2014-03-01 13:00:00+01:00",
        "2014-03-01T07:00",
        1_393_675_200,
        1_393_675_200.0,
        "1393675200",
        1_393_675_200_000,
        1_393_675_200_000_000,
        1_393_675_200_000_000_999,
    ],
)
def test_every_time_format_gives_the_same_instant(time):
    assert read(time=time, value=1).time_us("America/New_York") == NOON_US


def test_a_negative_epoch_time_is_before_1970():
    assert read(time=-1.5, value=1).time_us("UTC") == read(time="1969-12-31T23:59:58.5", value=1).time_us("UTC")


@pytest.mark.parametrize(
    "time", ["", "yesterday", "0999-12-31", "9999-01-01", 1e308, -(10**40), "1e999", -(10**11) + 1]
)
def test_an_impossible_time_is_refused(time):
    with pytest.raises(ValueError, match=r"ISO 8601|between the years"):
        read(time=time, value=1).time_us("UTC")


def test_values_come_in_the_order_of_the_channels():
    assert read(time=0, rain="0.5", value=3, other=[1]).values == [3, None, 0.5]
    assert read(time=0, temp=-2).values == [None, -2, None]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"value": None},
        {"value": True},
        {"value": "NaN"},
        {"value": "1_0"},
        {"value": float("inf")},
        {"value": 1e101},
        {"temp": "warm"},
        {"value": 1, "heartbeat": True},
        {"value": 1, "event": "opec"},
        {"event": ""},
    ],
    ids=str,
)
def test_an_invalid_tick_is_refused(fields):
    with pytest.raises(ValidationError):
        read(time=0, **fields)


def test_the_json_schema_allows_numeric_strings():
    assert '"string"' in json.dumps(Tick.model_json_schema()["properties"]["value"])
