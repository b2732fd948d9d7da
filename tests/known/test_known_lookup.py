"""What a task sees of known inputs and holidays, and what a live log keeps."""

from datetime import UTC, datetime
from statistics import fmean

import numpy as np
import pytest

from tercet.models.known.log import ALWAYS, KnownLog, LiveWindow
from tercet.models.known.lookup import KnownLookup
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Layout, Options
from tercet.schemas.ticks import MAX_KNOWN_VALUES
from tercet.schemas.time import DAY_US, HOUR_US, MINUTE_US, to_us

AGGREGATES = {"mean": fmean, "sum": sum, "last": lambda values: values[-1], "min": min, "max": max}


def naive_value(rows, aggregate, origin_us, end_us):
    """One input's value in an hour's bar, from rows of time, time of issue and value, in order of arrival."""
    by_time = {
        time_us: value for time_us, issued_us, value in sorted(rows, key=lambda row: row[:2]) if issued_us <= origin_us
    }
    within = [value for time_us, value in by_time.items() if end_us - HOUR_US <= time_us < end_us and value == value]
    if within:
        return AGGREGATES[aggregate](within)
    earlier_us = [time_us for time_us in by_time if time_us < end_us - HOUR_US][-3:]
    if len(earlier_us) > 1 and end_us - earlier_us[-1] <= min(np.diff(earlier_us)) * 9 / 8:
        return by_time[earlier_us[-1]]
    return np.nan


def random_rows(rng, spacing_us):
    times_us = rng.integers(40 * HOUR_US // spacing_us, size=60) * spacing_us
    issued_us = np.where(rng.random(60) < 0.3, ALWAYS, rng.integers(40, size=60) * HOUR_US)
    values = np.where(rng.random(60) < 0.1, np.nan, rng.normal(size=60))
    return list(zip(times_us.tolist(), issued_us.tolist(), values.tolist(), strict=True))


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("spacing_us", [20 * MINUTE_US, 4 * HOUR_US])
def test_values_equal_the_obvious_search(aggregate, spacing_us):
    rng = np.random.default_rng(0)
    rows = {"own": random_rows(rng, spacing_us), "*": random_rows(rng, spacing_us), "other": []}
    log = KnownLog()
    for series in "own", "*":
        times_us, issued_us, values = map(np.array, zip(*rows[series], strict=True))
        log.add_many(series, "x", times_us, values, issued_us)
    series = rng.choice(["own", "other"], 20).tolist()
    origins_us = rng.integers(40, size=20) * HOUR_US
    ends_us = np.hstack([rng.integers(45, size=(20, 5)), np.tile(np.arange(10, 20), (20, 1))]) * HOUR_US

    found = KnownLookup(Layout(layers="4h,1h,1h", known=f"x:{aggregate}")).values(log, series, origins_us, ends_us)

    for row, bar in np.ndindex(ends_us.shape):
        own, shared = (
            naive_value(rows[name], aggregate, origins_us[row], ends_us[row, bar]) for name in (series[row], "*")
        )
        assert found[row, bar, 0] == pytest.approx(shared if np.isnan(own) else own, nan_ok=True)
    assert 0.3 < np.isfinite(found).mean() < 1


def test_what_a_live_series_drops_was_out_of_reach():
    layout = Layout(layers="4d,1d,1d", known="x")
    lookup = KnownLookup(layout)
    whole = KnownLog()
    live = KnownLog()
    for day in range(400):
        now_us = day * DAY_US
        for ahead in range(5):
            whole.add("a", "x", now_us + ahead * DAY_US, day, now_us)
            live.add_within_limits(
                "a", now_us + ahead * DAY_US, {"x": day}, now_us, LiveWindow(now_us - DAY_US, lookup.past_us)
            )
        live.load("a", live.save("a"))
        asked = "a", np.array([now_us]), now_us + np.arange(-100, 8)[None] * DAY_US
        np.testing.assert_array_equal(lookup.values(live, *asked), lookup.values(whole, *asked))
    assert len(live) < 200 < len(whole)


def test_a_full_log_refuses_the_future_and_gives_up_its_past():
    log = KnownLog()
    log.add_many("a", "x", np.arange(MAX_KNOWN_VALUES), np.zeros(MAX_KNOWN_VALUES))
    assert len(log.save("a")) < 900_000
    assert log.add_within_limits("a", 10**6, {"x": 1}, ALWAYS, LiveWindow(0, DAY_US)) is None
    assert log.add_within_limits("a", 5, {"x": 1}, ALWAYS, LiveWindow(0, DAY_US)) == {"x": 1}
    assert log.add_within_limits("a", 10**6, {"x": 1}, ALWAYS, LiveWindow(100, DAY_US)) == {"x": 1}
    assert log.columns("a", "x").times_us[0] == 100


def holiday_shares(ends, **settings):
    ends_us = np.array([to_us(datetime.fromisoformat(end).replace(tzinfo=UTC)) for end in ends])
    return KnownLookup(Layout(**settings)).holidays(ends_us).tolist()


def test_holidays_follow_the_local_clock_and_the_region():
    around_epiphany = ["2023-01-05T23:00", "2023-01-06T00:00", "2023-01-06T23:00", "2023-01-07T00:00"]
    hourly = {"layers": "4h,1h,1h", "timezone": "Europe/Berlin"}
    assert holiday_shares(around_epiphany, holidays="de-by", **hourly) == [0, 1, 1, 0]
    assert holiday_shares(around_epiphany, holidays="DE-HH", **hourly) == [0, 0, 0, 0]
    assert holiday_shares(["2024-12-02", "2024-12-09", "8000-01-03"], layers="4w,1w,1w", holidays="US") == [1 / 7, 0, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"holidays": "Bavaria"}, "--holidays: 'Bavaria' is not a calendar"),
        ({"holidays": "DE-XX"}, "DE has no region 'XX'. Its regions are BB, BE"),
        ({"known": "wind:angle"}, "--known: a known input cannot be an angle"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(TercetError, match=message):
        Options({"layers": "4h,1h,1h"} | settings).get(Layout)


def test_rows_that_are_alike_get_what_each_would_alone():
    log = KnownLog()
    times_us = np.arange(6) * HOUR_US
    log.add_many("*", "wind", times_us, np.arange(6.0), times_us - 2 * HOUR_US)
    log.add_many("own", "wind", times_us[2:3], np.array([9.0]))
    lookup = KnownLookup(Layout(layers="4h,1h,1h", known="wind"))
    names = ["a", "b", "own", "c", "d", "e", "f"]
    origins_us = np.array([1, 1, 1, 1, 2, 2, 2]) * HOUR_US
    ends_us = (np.array([2, 2, 2, 2, 2, 3, 3])[:, None] + np.arange(4)) * HOUR_US
    alone = [lookup.values(log, name, origins_us[[row]], ends_us[[row]])[0] for row, name in enumerate(names)]
    np.testing.assert_array_equal(lookup.values(log, names, origins_us, ends_us), alone)
    assert [each[1, 0] for each in alone] == [2, 2, 9, 2, 2, 3, 3]
