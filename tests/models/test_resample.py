"""Ticks to C bars: aggregation, lateness, held ticks and heartbeats."""

from math import nan

import numpy as np
import pytest
from models.naive_bars import DAY, HOUR, MINUTE, SECOND, us

from models import naive_bars
from tercet.models.bars import FOREVER, Bars, Resampler, Ticks
from tercet.models.bars.admission import COUNTED, DISPROVED, HELD, LATE
from tercet.models.bars.open_bars import JUMP, STORE
from tercet.models.bars.tables import COUNT
from tercet.schemas.settings import Layout
from tercet.schemas.time import END_OF_DATA_US

AGGREGATES = ("mean", "sum", "last", "min", "max")
MINUTE_BARS = Layout(layers="20m,10m,1m")
WITH_COVARIATES = Layout(layers="20m,10m,1m", channels=[f"{aggregate}:{aggregate}" for aggregate in AGGREGATES])
LATENESS = 20 * SECOND
NOW = 20_000 * DAY


def new_resampler(layout=MINUTE_BARS, series=1, lateness=2 * SECOND):
    resampler = Resampler(layout, lateness)
    for row in range(series):
        resampler.state.reset(row)
    return resampler


def random_ticks(rng, count=1500, series=3):
    """Ticks around 1970, with repeated times, gaps, outages, and channels that come and go."""
    gaps = rng.choice([0, 1, 7, 90, 5000], count, p=[0.1, 0.5, 0.37, 0.02, 0.01]) * SECOND
    values = rng.normal(100, 30, (count, 6))
    values[:, :5][rng.random((count, 5)) < 0.3] = nan
    return Ticks(rng.integers(series, size=count), np.cumsum(gaps) - 8 * HOUR, values)


def bars_by_series(ticks, batch_starts=()):
    resampler = new_resampler(WITH_COVARIATES, 3, LATENESS)
    batches = [ticks[rows] for rows in np.split(np.arange(len(ticks)), batch_starts)]
    end_of_data = Ticks(np.arange(3), np.full(3, END_OF_DATA_US), np.full((3, 6), nan))
    results = [resampler.resample(batch) for batch in [*batches, end_of_data]]
    assert all((verdicts == COUNTED).all() for _, verdicts in results)
    bars = Bars.join([bars for bars, _ in results]).without_marks()
    return [np.column_stack([bars.start_us, bars.values])[bars.series == row] for row in range(3)]


@pytest.mark.parametrize("seed", range(20))
def test_bars_equal_the_naive_ones_whatever_the_batches_and_the_order_within_lateness(seed):
    rng = np.random.default_rng(seed)
    ticks = random_ticks(rng)
    _, same_time = np.unique(ticks.time_us, return_inverse=True)  # ticks of one time keep their order
    delay = rng.integers(LATENESS, size=len(ticks))[same_time]
    shuffled = ticks[np.argsort(ticks.time_us + delay, kind="stable")]
    assert (np.diff(shuffled.time_us) < 0).any()

    in_one_batch = bars_by_series(ticks)
    for row, found in enumerate(in_one_batch):
        own = ticks[ticks.series == row]
        pairs = list(zip(own.time_us.tolist(), own.values.tolist(), strict=True))
        np.testing.assert_allclose(found, naive_bars.bars(pairs, MINUTE, AGGREGATES), rtol=1e-15)

    one_by_one = bars_by_series(ticks, range(len(ticks)))
    out_of_order = bars_by_series(shuffled, np.sort(rng.integers(len(ticks), size=9)))
    for other in (one_by_one, out_of_order):
        for found, expected in zip(other, in_one_batch, strict=True):
            np.testing.assert_array_equal(found, expected)


class LiveSeries:
    """One series of one-minute bars, with times in seconds. Its ticks lie long before the wall clock."""

    def __init__(self, *seconds):
        self.resampler = new_resampler()
        self.closed = []
        """The start and the tick count of each bar or mark that came out."""
        self.held = []
        self.tick(*seconds)

    def tick(self, *seconds, value=1.0):
        """Sends ticks. Returns the verdicts on those that were held, and then on these."""
        given = np.array([*self.held, *((second, value) for second in seconds)]).reshape(-1, 2)
        ticks = Ticks(np.zeros(len(given), int), given[:, 0].astype(int) * SECOND, given[:, 1:])
        bars, flags, verdicts, _ = self.resampler.resample_live(ticks, np.full(len(ticks), NOW), NOW)
        is_closing_mark = (bars.start_us == bars.end_us) & (flags != JUMP)
        bars = bars[(flags & STORE > 0) | is_closing_mark]
        self.closed += zip((bars.start_us // SECOND).tolist(), bars.values[:, COUNT].tolist(), strict=True)
        self.held = given[verdicts == HELD].tolist()
        return verdicts.tolist()

    def heartbeat(self, second):
        self.tick(second, value=nan)

    def next_heartbeat(self, arrived):
        """When it falls due and the time that it carries, or None."""
        due_us, time_us = self.resampler.next_heartbeats(np.array([0]), np.array([arrived * SECOND]))
        return None if due_us[0] == FOREVER else (due_us[0] / SECOND, time_us[0] / SECOND)


def test_a_bar_closes_at_its_end_plus_the_lateness():
    series = LiveSeries(0, 61, 59)
    assert series.closed == []
    assert series.tick(62, 59) == [COUNTED, LATE]
    assert series.closed == [(0, 2)]


def test_a_bar_that_had_no_ticks_closes_too():
    assert LiveSeries(0, 1, 200).tick(100, 181) == [LATE, COUNTED]


def test_one_series_does_not_make_another_late():
    ticks = Ticks(np.array([0, 0, 1, 1]), np.array([DAY, DAY + MINUTE, 0, SECOND]), np.ones((4, 1)))
    _, verdicts = new_resampler(series=2).resample(ticks)
    assert verdicts.tolist() == [COUNTED] * 4


@pytest.mark.parametrize("before", [(), (0,), (0, 1, 2), (-(10**5), -(10**5) + 1, *range(8))], ids=str)
def test_a_wrong_time_far_ahead_makes_nothing_late(before):
    series = LiveSeries(*before)
    assert series.tick(10**5)[-1] == HELD
    assert series.tick(10**5) == [HELD, HELD]  # sent twice
    assert series.tick(10, 11, 70) == [DISPROVED, DISPROVED, COUNTED, COUNTED, COUNTED]
    assert series.closed[-1] == (0, 2 + sum(second >= 0 for second in before))


def test_a_series_carries_on_after_an_outage():
    series = LiveSeries(0, 1)
    assert series.tick(*range(6000, 6007), 6062) == [COUNTED] * 8
    assert series.closed == [(0, 2), (600, 0), (6000, 7)]  # with the mark that closes the first B bar


def test_a_series_that_is_always_sparse_is_not_held_for_long():
    assert LiveSeries(*range(0, 60_000, 6000)).tick(60_000, 66_000) == [COUNTED, COUNTED]


def test_a_heartbeat_writes_the_open_bars_and_a_newer_tick_amends_them():
    series = LiveSeries(0, 1)
    series.heartbeat(59)
    assert series.closed == []
    series.heartbeat(60)
    assert series.closed == [(0, 2)]
    assert series.tick(1, 30, 70) == [LATE, COUNTED, COUNTED]
    series.heartbeat(10**9)
    series.heartbeat(10**9)
    assert series.closed == [(0, 2), (0, 3), (60, 1), (600, 0)]
    assert series.tick(300) == [COUNTED]
    assert len(series.closed) == 4  # a bar that has not changed is not written again


def test_heartbeats_fall_due_by_the_series_own_clock():
    series = LiveSeries(0, 10)
    wait = 2 + 3  # the lateness, and a twentieth of a C bar
    assert series.next_heartbeat(arrived=5000) == (5000 + 50 + wait, 60)
    series.heartbeat(60)
    assert series.next_heartbeat(arrived=5000) == (5000 + 590 + wait, 600)
    series.heartbeat(600)
    assert series.next_heartbeat(arrived=5000) is None


def test_a_heartbeat_confirms_a_held_tick_only_if_it_is_not_in_the_future():
    series = LiveSeries(0, 10, 6000)
    assert series.next_heartbeat(arrived=6000) == (6065, 6060)
    assert series.next_heartbeat(arrived=20) == (75, 60)
    series.heartbeat(60)
    assert series.tick(70) == [DISPROVED, COUNTED]


@pytest.mark.parametrize(("day", "hours"), [("2021-03-14T05:00Z", 23), ("2021-11-07T04:00Z", 25)])
def test_the_day_of_a_clock_change_is_shorter_or_longer(day, hours):
    resampler = new_resampler(Layout(layers="2w,1w,1d", timezone="America/New_York"))
    bars, _ = resampler.resample(Ticks(np.zeros(30, int), us(day) + np.arange(30) * HOUR, np.ones((30, 1))))
    assert bars.end_us[0] - bars.start_us[0] == hours * HOUR
    assert bars.values[0, COUNT] == hours


def test_a_batch_may_close_more_bars_than_one_buffer_holds():
    count = 200_000
    ticks = Ticks(np.zeros(count, int), np.arange(count) * 10 * MINUTE, np.ones((count, 1)))
    bars, _ = new_resampler().resample(ticks)
    assert len(bars.without_marks()) == count - 1


def test_rows_and_channels_are_checked_before_they_reach_the_kernel():
    resampler = new_resampler()
    with pytest.raises(IndexError):
        resampler.resample(Ticks(np.array([99]), np.array([0]), np.ones((1, 1))))
    with pytest.raises(ValueError, match="channels"):
        resampler.resample(Ticks(np.array([0]), np.array([0]), np.ones((1, 2))))
