"""Bar borders on local clocks, against a naive walk along the clock."""

from itertools import pairwise

import numpy as np
import pytest
from models.naive_bars import DAY, HOUR, MINUTE, borders, us

from tercet.models.bars.grid import bar_around, ends_after, make_grid
from tercet.schemas.time import Span

CLOCK_CHANGES = [
    ("UTC", "1970-01-01"),
    ("America/New_York", "2021-03-14"),
    ("America/New_York", "2021-11-07"),
    ("America/New_York", "1955-10-30"),
    ("America/Sao_Paulo", "2018-02-18"),  # at midnight
    ("America/Sao_Paulo", "2018-11-04"),
    ("Australia/Lord_Howe", "2021-04-04"),  # by half an hour
    ("Asia/Kathmandu", "1986-01-01"),  # by a quarter
    ("Pacific/Apia", "2011-12-30"),  # by a whole day
]


def assert_same_bars(step, zone, session, first, last):
    grid = make_grid(step, zone, session)
    expected = borders(first, last, step, zone, session)
    assert len(expected) > 2
    for start, end in pairwise(expected):
        for time in (start, (start + end) // 2, end - 1):
            assert bar_around(grid, time) == (start, end)
    assert ends_after(grid, np.array(expected[:-2]), 2).tolist() == expected[2:]


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
@pytest.mark.parametrize("step", ["15m", "30m", "1h", "2h", "6h", "1d"])
@pytest.mark.parametrize("session", [0, 17 * HOUR, 90 * MINUTE])
def test_bars_follow_the_local_clock(zone, day, step, session):
    middle = us(f"{day}T00:00Z")
    assert_same_bars(Span.parse(step), zone, session, middle - 3 * DAY, middle + 3 * DAY)


@pytest.mark.parametrize("step", ["1w", "2w", "1mo", "3mo"])
@pytest.mark.parametrize(("zone", "first"), [("UTC", "1969-07-01"), ("Europe/Paris", "2020-01-01")])
def test_weeks_and_months_follow_the_calendar(step, zone, first):
    assert_same_bars(Span.parse(step), zone, 0, us(f"{first}T00:00Z"), us(f"{first}T00:00Z") + 370 * DAY)


@pytest.mark.parametrize(
    ("step", "zone", "time", "start", "end"),
    [
        ("1d", "America/New_York", "2021-03-14T12:00Z", "2021-03-14T05:00Z", "2021-03-15T04:00Z"),
        ("1d", "America/New_York", "2021-11-07T12:00Z", "2021-11-07T04:00Z", "2021-11-08T05:00Z"),
        ("1w", "UTC", "1969-12-31T12:00Z", "1969-12-29T00:00Z", "1970-01-05T00:00Z"),
        ("1y", "UTC", "1066-10-14T09:00Z", "1066-01-01T00:00Z", "1067-01-01T00:00Z"),
        ("1mo", "UTC", "8999-12-31T23:59Z", "8999-12-01T00:00Z", "9000-01-01T00:00Z"),
    ],
)
def test_a_bar_has_its_known_borders(step, zone, time, start, end):
    assert bar_around(make_grid(Span.parse(step), zone), us(time)) == (us(start), us(end))
