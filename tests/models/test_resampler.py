from math import nan

import numpy as np
import pytest
from models.naive_bars import DAY, HOUR, MINUTE, SECOND, us

from models import naive_bars
from tercet.models.bars import FOREVER, LATE, Bars, Ticks
from tercet.models.bars.admission import DISPROVED, HELD
from tercet.models.bars.open_bars import JUMP, STORE
from tercet.models.engine import Engine
from tercet.schemas.settings import Layout
from tercet.schemas.time import END_OF_DATA_US

AGGREGATES = ("mean", "sum", "last", "min", "max")
WIDE = Layout(layers="20m,10m,1m", channels=[f"{how}:{how}" for how in AGGREGATES])
LATENESS = 20 * SECOND
NOW = 20_000 * DAY


def engine_of(layout, series=1, lateness=2 * SECOND):
    engine = Engine(layout, lateness)
    for number in range(series):
        engine.add_series(str(number))
    return engine


def random_ticks(random, count=1500, series=3):
    """Around 1970, with repeated times, holes, outages, and channels that come and go."""
    gaps = random.choice([0, 1, 7, 90, 5000], count, p=[0.1, 0.5, 0.37, 0.02, 0.01]) * SECOND
    values = random.normal(100, 30, (count, 6))
    values[:, :5][random.random((count, 5)) < 0.3] = nan
    return Ticks(random.integers(series, size=count), np.cumsum(gaps) - 8 * HOUR, values)


def all_bars(ticks, cuts=()):
    ends = Ticks(np.arange(3), np.full(3, END_OF_DATA_US), np.full((3, 6), nan))
    engine = engine_of(WIDE, 3, LATENESS)
    results = [
        engine.resampler.resample(part)
        for part in [*(ticks[rows] for rows in np.split(np.arange(len(ticks)), cuts)), ends]
    ]
    assert not any(verdicts.any() for _, verdicts in results)
    bars = Bars.join([bars for bars, _ in results]).without_marks()
    return [np.column_stack([bars.start_us, bars.values])[bars.series == row] for row in range(3)]


@pytest.mark.parametrize("seed", range(20))
def test_bars_equal_the_twins_whatever_the_batches_and_the_order_within_lateness(seed):
    random = np.random.default_rng(seed)
    ticks = random_ticks(random)
    _, same_time = np.unique(ticks.time_us, return_inverse=True)  # ticks of one time keep their order
    delay = random.integers(LATENESS, size=len(ticks))[same_time]
    shuffled = ticks[np.argsort(ticks.time_us + delay, kind="stable")]
    assert (np.diff(shuffled.time_us) < 0).any()

    whole = all_bars(ticks)
    for row, found in enumerate(whole):
        own = ticks[ticks.series == row]
        expected = naive_bars.bars(
            list(zip(own.time_us.tolist(), own.values.tolist(), strict=True)), MINUTE, AGGREGATES
        )
        np.testing.assert_allclose(found, expected, rtol=1e-15)
    for other in all_bars(ticks, range(len(ticks))), all_bars(shuffled, np.sort(random.integers(len(ticks), size=9))):
        for found, expected in zip(other, whole, strict=True):
            np.testing.assert_array_equal(found, expected)


class Series:
    """One series of one-minute bars, told in seconds. Its ticks are long past."""

    def __init__(self, *seconds):
        self.engine = engine_of(Layout(layers="20m,10m,1m"))
        self.closed = []
        self.held = []
        self.tick(*seconds)

    def tick(self, *seconds, value=1.0):
        """The verdicts on the ticks that were held, and then on these."""
        given = np.array([*self.held, *((second, value) for second in seconds)]).reshape(-1, 2)
        ticks = Ticks(np.zeros(len(given), int), given[:, 0].astype(int) * SECOND, given[:, 1:])
        bars, uses, verdicts, _ = self.engine.resampler.resample_live(ticks, np.full(len(ticks), NOW), NOW)
        bars = bars[(uses & STORE > 0) | ((bars.start_us == bars.end_us) & (uses != JUMP))]
        self.closed += zip((bars.start_us // SECOND).tolist(), bars.values[:, 0].tolist(), strict=True)
        self.held = given[verdicts == HELD].tolist()
        return verdicts.tolist()

    def heartbeat(self, second):
        self.tick(second, value=nan)

    def next_heartbeat(self, heard):
        due, time = self.engine.resampler.next_heartbeats(np.array([0]), np.array([heard * SECOND]))
        return None if due[0] == FOREVER else (due[0] / SECOND, time[0] / SECOND)


def test_a_bar_closes_at_its_end_plus_the_lateness():
    series = Series(0, 61, 59)
    assert series.closed == []
    assert series.tick(62, 59) == [0, LATE]
    assert series.closed == [(0, 2)]


def test_a_bar_that_had_no_ticks_closes_too():
    assert Series(0, 1, 200).tick(100, 181) == [LATE, 0]


def test_one_series_does_not_make_another_late():
    ticks = Ticks(np.array([0, 0, 1, 1]), np.array([DAY, DAY + MINUTE, 0, SECOND]), np.ones((4, 1)))
    assert not (engine_of(Layout(layers="20m,10m,1m"), 2).resampler.resample(ticks)[1] & LATE).any()


@pytest.mark.parametrize("before", [(), (0,), (0, 1, 2), (-(10**5), -(10**5) + 1, *range(8))], ids=str)
def test_a_wrong_time_far_ahead_makes_nothing_late(before):
    series = Series(*before)
    assert series.tick(10**5)[-1] == HELD
    assert series.tick(10**5) == [HELD, HELD]  # sent twice
    assert series.tick(10, 11, 70) == [DISPROVED, DISPROVED, 0, 0, 0]
    assert series.closed[-1] == (0, 2 + sum(second >= 0 for second in before))


def test_a_series_carries_on_after_an_outage():
    series = Series(0, 1)
    assert series.tick(*range(6000, 6007), 6062) == [0] * 8
    assert series.closed == [(0, 2), (600, 0), (6000, 7)]  # with the mark that closes the first B bar


def test_a_series_that_is_always_sparse_is_not_held_for_long():
    assert Series(*range(0, 60_000, 6000)).tick(60_000, 66_000) == [0, 0]


def test_a_heartbeat_writes_the_open_bars_and_a_newer_tick_amends_them():
    series = Series(0, 1)
    series.heartbeat(59)
    assert series.closed == []
    series.heartbeat(60)
    assert series.closed == [(0, 2)]
    assert series.tick(1, 30, 70) == [LATE, 0, 0]
    series.heartbeat(10**9)
    series.heartbeat(10**9)
    assert series.closed == [(0, 2), (0, 3), (60, 1), (600, 0)]
    assert series.tick(300) == [0]
    assert len(series.closed) == 4  # a bar that has not changed is not written again


def test_heartbeats_fall_due_by_the_series_own_clock():
    series = Series(0, 10)
    assert series.next_heartbeat(heard=5000) == (5000 + 50 + 2 + 3, 60)
    series.heartbeat(60)
    assert series.next_heartbeat(heard=5000) == (5000 + 590 + 2 + 3, 600)
    series.heartbeat(600)
    assert series.next_heartbeat(heard=5000) is None


def test_a_heartbeat_confirms_a_held_tick_only_if_it_is_not_in_the_future():
    series = Series(0, 10, 6000)
    assert series.next_heartbeat(heard=6000) == (6065, 6060)
    assert series.next_heartbeat(heard=20) == (75, 60)
    series.heartbeat(60)
    assert series.tick(70) == [DISPROVED, 0]


@pytest.mark.parametrize(("day", "hours"), [("2021-03-14T05:00Z", 23), ("2021-11-07T04:00Z", 25)])
def test_the_day_of_a_clock_change(day, hours):
    engine = engine_of(Layout(layers="2w,1w,1d", timezone="America/New_York"))
    bars, _ = engine.resampler.resample(Ticks(np.zeros(30, int), us(day) + np.arange(30) * HOUR, np.ones((30, 1))))
    assert (bars.end_us[0] - bars.start_us[0], bars.values[0, 0]) == (hours * HOUR, hours)


def test_more_bars_than_one_pass_has_room_for():
    count = 200_000
    ticks = Ticks(np.zeros(count, int), np.arange(count) * 10 * MINUTE, np.ones((count, 1)))
    assert len(engine_of(Layout(layers="20m,10m,1m")).resampler.resample(ticks)[0].without_marks()) == count - 1


def test_rows_and_channels_are_checked_because_kernels_do_not():
    engine = engine_of(Layout(layers="20m,10m,1m"))
    with pytest.raises(IndexError):
        engine.resampler.resample(Ticks(np.array([99]), np.array([0]), np.ones((1, 1))))
    with pytest.raises(ValueError, match="channels"):
        engine.resampler.resample(Ticks(np.array([0]), np.array([0]), np.ones((1, 2))))
