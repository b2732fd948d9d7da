from math import nan

import numpy as np
import pytest
from models.naive_bars import HOUR, MINUTE, SECOND

from models import naive_bars
from tercet.models.bars import Ticks
from tercet.models.bars.windows import WindowBatch, WindowStore
from tercet.models.engine import Engine
from tercet.schemas.settings import Layout
from tercet.schemas.time import END_OF_DATA_US

AGGREGATES = ("mean", "sum", "last", "min", "max")
LAYOUT = Layout(layers="9m,3m,1m", points=8, max_gap="1h", channels=[f"{how}:{how}" for how in AGGREGATES])


def random_bars(seed, count=3000):
    """Two series around 1970, with empty bars, bars of covariates alone, and holes on either side of the limit."""
    random = np.random.default_rng(seed)
    gaps = random.choice([9, 150, 3000, 5000], count, p=[0.96, 0.036, 0.002, 0.002]) * SECOND
    values = random.normal(100, 30, (count, 6))
    values[2:, :5][random.random((count - 2, 5)) < 0.5] = nan
    series = np.concatenate([[0, 1], random.integers(2, size=count - 2)])
    ticks = Ticks(series, np.cumsum(gaps) - 5 * HOUR, values)
    engine = Engine(LAYOUT)
    engine.add_series("a"), engine.add_series("b")
    ends = Ticks(np.arange(2), np.full(2, END_OF_DATA_US), np.full((2, 6), nan))
    return engine.resampler.resample(Ticks.join([ticks, ends]))[0]


def fresh_windows(layout=LAYOUT):
    windows = WindowStore(layout)
    windows.state.reset(0), windows.state.reset(1)
    return windows


def assert_same(found, expected):
    for name, column in vars(expected).items():
        np.testing.assert_array_equal(vars(found)[name], column, err_msg=name)


@pytest.mark.parametrize("seed", range(6))
def test_windows_equal_the_twins(seed):
    bars = random_bars(seed)
    occasions = WindowBatch.join(list(fresh_windows().push(bars)))
    assert (occasions.age == 1).sum() > 2, "no hole was long enough to start the windows afresh"
    assert not np.isnan(occasions.points).any(axis=(1, 2, 3)).all(), "the windows never filled"
    for row in range(2):
        own = bars[bars.series == row].without_marks()
        found = occasions[occasions.series == row]
        rows = np.column_stack([own.start_us, own.values]).tolist()
        times, ages, windows, b_bars = zip(
            *naive_bars.occasions(rows, MINUTE, 3 * MINUTE, 3, 8, HOUR, AGGREGATES), strict=True
        )
        assert (found.time_us.tolist(), found.age.tolist()) == (list(times), list(ages))
        np.testing.assert_allclose(found.points, windows, rtol=1e-12)
        np.testing.assert_allclose(found.bar, b_bars, rtol=1e-12)
        assert (
            found.depth.clip(0, 8).tolist() == (~np.isnan(np.array(windows)[..., 0])).sum(axis=2).min(axis=1).tolist()
        )


@pytest.mark.parametrize("seed", range(6))
def test_batching_saving_and_loading_change_nothing(seed):
    bars = random_bars(seed)
    rows = np.arange(2)
    windows = fresh_windows()
    found = []
    older = {}
    saved_ends = {}
    for part in np.split(np.arange(len(bars)), np.sort(np.random.default_rng(seed).integers(len(bars), size=300))):
        found += windows.push(bars[part])
        loaded = fresh_windows()
        for row, end, recent in zip(rows, windows.newest_b_ends(rows), windows.save_recent(rows), strict=True):
            if saved_ends.get(row) != end:
                older[row] = windows.save_older(rows)[row].tobytes()
                saved_ends[row] = end
            loaded.load(row, older[row], recent.tobytes())
        windows = loaded
    assert_same(WindowBatch.join(found), WindowBatch.join(list(fresh_windows().push(bars))))


def test_bytes_of_another_layout_are_refused():
    other = fresh_windows(Layout(layers="9m,3m,1m"))
    rows = np.arange(1)
    with pytest.raises(ValueError, match="bytes"):
        fresh_windows().load(0, other.save_older(rows).tobytes(), other.save_recent(rows).tobytes())


def test_the_value_of_some_time_ago_is_recalled_unless_it_fell_in_a_hole():
    engine = Engine(Layout(layers="2h,1h,1h"))
    hours = np.array([0, 1, 2, 5, 6, 7, 8])
    bars, _ = engine.resampler.resample(Ticks(np.full(7, engine.add_series("a")), hours * HOUR, hours[:, None] * 1.0))
    (occasions,) = engine.windows.push(bars, np.array([HOUR, 4 * HOUR]))
    np.testing.assert_array_equal(occasions.lagged.T, [[nan, 0, 1, nan, 5, 6], [nan, nan, nan, 1, 2, nan]])


@pytest.mark.parametrize("seed", range(3))
def test_a_trail_holds_the_latest_b_bars_and_shows_which_covariates_were_silent(seed):
    layout = LAYOUT.model_copy(update={"trail": 400})
    bars = random_bars(seed)
    length = 5
    bars = bars[bars.series == 0]
    bars.values[np.random.default_rng(seed).random(len(bars)) < 0.7, 6] = nan
    found = WindowBatch.join(list(fresh_windows(layout).push(bars, lookback=length)))
    plain = WindowBatch.join(list(fresh_windows().push(bars)))
    np.testing.assert_array_equal(found.points, plain.points)
    real = bars.without_marks()
    since_us = -(2**62)
    kept = []
    for row, (time_us, age) in enumerate(zip(plain.time_us, plain.age, strict=True)):
        heard = ~np.isnan(real.values[(real.end_us > since_us) & (real.end_us <= time_us), 6:]).all(axis=0)
        heard[AGGREGATES.index("sum")] = True  # no ticks add up to nothing
        channels = np.where([True, *heard], plain.points[row, 1, -1], nan)
        kept = [*kept, [time_us, plain.bar[row, 0], plain.reference[row], *channels]][-min(age, length) :]
        since_us = time_us
        expected = np.array([[0] + [nan] * 8] * (length - len(kept)) + kept)
        assert found.lookbacks.ends_us[row].tolist() == expected[:, 0].tolist()
        np.testing.assert_allclose(found.lookbacks.values[row], expected[:, 1:], rtol=1e-12)
    assert 0.1 < np.isnan(found.lookbacks.values[:, -1, 3]).mean() < 0.9


def test_a_trail_changes_nothing_that_a_decision_sees():
    bars = random_bars(0)
    lags_us = np.arange(1, 12) * 30 * MINUTE
    plain, trailing = (
        WindowBatch.join(list(fresh_windows(layout).push(bars, lags_us)))
        for layout in (LAYOUT, LAYOUT.model_copy(update={"trail": 200}))
    )
    assert not np.isnan(plain.lagged).all()
    assert_same(trailing, plain)
