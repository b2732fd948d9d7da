"""C bars to windows, lagged values and lookbacks."""

from math import nan

import numpy as np
import pytest
from models.naive_bars import HOUR, MINUTE, SECOND

from models import naive_bars
from tercet.models.bars import NEVER, Resampler, Ticks
from tercet.models.bars.tables import COUNT, FIRST_CHANNEL, FIRST_COVARIATE
from tercet.models.bars.windows import WindowBatch, WindowStore, b_scale
from tercet.schemas.settings import Layout
from tercet.schemas.time import END_OF_DATA_US

AGGREGATES = ("mean", "sum", "last", "min", "max")
CHANNELS = [f"{aggregate}:{aggregate}" for aggregate in AGGREGATES]
LAYOUT = Layout(layers="9m,3m,1m", points=8, max_gap="1h", channels=CHANNELS)
ROWS = np.arange(2)


def resample(ticks, layout):
    resampler = Resampler(layout, lateness_us=0)
    for row in ROWS:
        resampler.state.reset(row)
    bars, _ = resampler.resample(ticks)
    return bars


def random_bars(seed, count=3000):
    """Two series around 1970, with empty bars, bars of covariates alone, and gaps on either side of the limit."""
    rng = np.random.default_rng(seed)
    gaps = rng.choice([9, 150, 3000, 5000], count, p=[0.96, 0.036, 0.002, 0.002]) * SECOND
    values = rng.normal(100, 30, (count, 6))
    values[2:, :5][rng.random((count - 2, 5)) < 0.5] = nan
    series = np.concatenate([ROWS, rng.integers(2, size=count - 2)])
    ticks = Ticks(series, np.cumsum(gaps) - 5 * HOUR, values)
    end_of_data = Ticks(ROWS, np.full(2, END_OF_DATA_US), np.full((2, 6), nan))
    return resample(Ticks.join([ticks, end_of_data]), LAYOUT)


def new_store(layout=LAYOUT):
    store = WindowStore(layout)
    for row in ROWS:
        store.state.reset(row)
    return store


def all_closes(bars, layout=LAYOUT, **options):
    return WindowBatch.join(list(new_store(layout).push(bars, **options)))


def assert_same(found, expected):
    for name, column in vars(expected).items():
        np.testing.assert_array_equal(vars(found)[name], column, err_msg=name)


@pytest.mark.parametrize("seed", range(6))
def test_windows_equal_the_naive_ones(seed):
    bars = random_bars(seed)
    batch = all_closes(bars)
    assert (batch.age == 1).sum() > 2, "no gap was long enough to restart the windows"
    assert not np.isnan(batch.points).any(axis=(1, 2, 3)).all(), "the windows never filled"
    for row in ROWS:
        own = bars[bars.series == row].without_marks()
        rows = np.column_stack([own.start_us, own.values]).tolist()
        expected = naive_bars.closes(rows, MINUTE, 3 * MINUTE, a_bars=3, points=8, max_gap=HOUR, aggregates=AGGREGATES)
        times, ages, windows, b_bars = zip(*expected, strict=True)
        known_points = (~np.isnan(np.array(windows)[..., 0])).sum(axis=2)

        found = batch[batch.series == row]
        assert found.time_us.tolist() == list(times)
        assert found.age.tolist() == list(ages)
        np.testing.assert_allclose(found.points, windows, rtol=1e-12)
        np.testing.assert_allclose(found.bar, b_bars, rtol=1e-12)
        assert found.depth.clip(0, 8).tolist() == known_points.min(axis=1).tolist()


@pytest.mark.parametrize("seed", range(6))
def test_batching_saving_and_loading_change_nothing(seed):
    bars = random_bars(seed)
    batch_starts = np.sort(np.random.default_rng(seed).integers(len(bars), size=300))
    store = new_store()
    batches = []
    older = {}
    saved_ends = {}
    for part in np.split(np.arange(len(bars)), batch_starts):
        batches += store.push(bars[part])
        loaded = new_store()
        for row, end, recent in zip(ROWS, store.newest_b_ends(ROWS), store.save_recent(ROWS), strict=True):
            if saved_ends.get(row) != end:
                older[row] = store.save_older(ROWS)[row].tobytes()
                saved_ends[row] = end
            loaded.load(row, older[row], recent.tobytes())
        store = loaded
    assert_same(WindowBatch.join(batches), all_closes(bars))


def test_bytes_of_another_layout_are_refused():
    other = new_store(Layout(layers="9m,3m,1m"))
    rows = np.arange(1)
    with pytest.raises(ValueError, match="bytes"):
        new_store().load(0, other.save_older(rows).tobytes(), other.save_recent(rows).tobytes())


def test_a_lagged_value_is_found_unless_it_fell_in_a_gap():
    layout = Layout(layers="2h,1h,1h")
    hours = np.array([0, 1, 2, 5, 6, 7, 8])
    bars = resample(Ticks(np.zeros(7, int), hours * HOUR, hours[:, None] * 1.0), layout)
    (batch,) = new_store(layout).push(bars, lags_us=np.array([HOUR, 4 * HOUR]))
    np.testing.assert_array_equal(batch.lagged.T, [[nan, 0, 1, nan, 5, 6], [nan, nan, nan, 1, 2, nan]])


@pytest.mark.parametrize("seed", range(3))
def test_a_lookback_has_the_latest_b_bars_and_nan_for_a_covariate_without_ticks(seed):
    length = 5
    bars = random_bars(seed)
    bars = bars[bars.series == 0]
    bars.values[np.random.default_rng(seed).random(len(bars)) < 0.7, FIRST_COVARIATE] = nan
    found = all_closes(bars, LAYOUT.model_copy(update={"trail": 400}), lookback=length)
    plain = all_closes(bars)
    np.testing.assert_array_equal(found.points, plain.points)

    c_bars = bars.without_marks()
    previous_us = NEVER
    latest = []
    for row, (time_us, age) in enumerate(zip(plain.time_us, plain.age, strict=True)):
        inside = c_bars[(c_bars.end_us > previous_us) & (c_bars.end_us <= time_us)]
        has_value = ~np.isnan(inside.values[:, FIRST_COVARIATE:]).all(axis=0)
        has_value[AGGREGATES.index("sum")] = True  # the sum of no ticks is 0
        channels = np.where([True, *has_value], plain.points[row, b_scale(LAYOUT), -1], nan)
        latest.append([time_us, plain.bar[row, COUNT], plain.reference[row], *channels])
        latest = latest[-min(age, length) :]
        previous_us = time_us
        expected = np.array([[0] + [nan] * 8] * (length - len(latest)) + latest)
        assert found.lookbacks.ends_us[row].tolist() == expected[:, 0].tolist()
        np.testing.assert_allclose(found.lookbacks.values[row], expected[:, 1:], rtol=1e-12)
    assert 0.1 < np.isnan(found.lookbacks.values[:, -1, FIRST_CHANNEL + 1]).mean() < 0.9


def test_a_lookback_changes_nothing_that_a_decision_sees():
    bars = random_bars(0)
    lags_us = np.arange(1, 12) * 30 * MINUTE
    plain = all_closes(bars, lags_us=lags_us)
    with_lookback = all_closes(bars, LAYOUT.model_copy(update={"trail": 200}), lags_us=lags_us)
    assert not np.isnan(plain.lagged).all()
    assert_same(with_lookback, plain)
