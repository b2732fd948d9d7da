"""Covariates that are directions."""

import cmath
import math

import numpy as np
import pytest

from tercet.cli.main import main
from tercet.models.bars import Resampler, Ticks
from tercet.models.bars.aggregate import coarsen, unwrap_degrees
from tercet.models.bars.normalise import NormalisedWindows
from tercet.models.bars.tables import FIRST_COVARIATE
from tercet.models.bars.windows import WindowBatch, WindowStore
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Layout, Scenes
from tercet.schemas.time import MINUTE_US

LAYOUT = Layout(layers="4m,2m,1m", channels="wind:angle", trail=6)


def naive_mean(degrees):
    return math.degrees(cmath.phase(sum(cmath.rect(1, math.radians(each)) for each in degrees)))


def degrees_apart(one, other):
    return np.abs((np.subtract(one, other) + 180) % 360 - 180)


def bars_of(directions):
    """One-minute bars, from a row of directions for each minute."""
    directions = np.array([*directions, *[np.zeros(len(directions[0]))] * 2], float)  # two more close the last bar
    time_us = np.arange(directions.size) * (MINUTE_US // directions.shape[1])
    values = np.column_stack([np.sin(time_us / 3e8), directions.ravel()])
    resampler = Resampler(LAYOUT, 0)
    resampler.state.reset(0)
    bars, _ = resampler.resample(Ticks(np.zeros(len(time_us), np.int64), time_us, values))
    return bars.without_marks()[: len(directions) - 2]


def test_a_bar_has_the_circular_mean():
    directions = [[350, 10], [-20, 700], [12.3, 12.3], [360, 360], [90, np.nan], [0, 180], [np.nan, np.nan]]
    np.testing.assert_array_equal(bars_of(directions).values[:, FIRST_COVARIATE], [0, 340, 12.3, 0, 90, np.nan, np.nan])


def test_the_circular_mean_equals_the_naive_one_in_any_order():
    directions = np.random.default_rng(0).uniform(-360, 720, (200, 12))
    means = bars_of(directions).values[:, FIRST_COVARIATE]
    assert degrees_apart(means, list(map(naive_mean, directions))).max() < 1e-5
    assert 0 <= means.min() <= means.max() < 360
    assert means.tolist() == bars_of(directions[:, ::-1]).values[:, FIRST_COVARIATE].tolist()


def test_coarser_bars_have_the_circular_mean():
    bars = bars_of([[350], [10], [np.nan], [300], [np.nan], [np.nan]])
    merged = coarsen(bars, Layout(layers="4m,2m,2m", channels="wind:angle"))
    np.testing.assert_allclose(merged.values[:, FIRST_COVARIATE], [0, 300, np.nan], atol=1e-5)


def windows_of(directions):
    store = WindowStore(LAYOUT)
    store.state.reset(0)
    return WindowBatch.join(list(store.push(bars_of(directions[:, None] % 360), lookback=6)))


def test_windows_have_the_same_shape_wherever_north_is():
    turning = np.random.default_rng(0).normal(0, 12, 300).cumsum()
    turning[50:53] = np.nan
    across_north = windows_of(turning)
    elsewhere = windows_of(turning + 137)
    shapes = [NormalisedWindows.of(batch, LAYOUT).points for batch in (across_north, elsewhere)]
    steps = [np.diff(batch.lookback_values, axis=1) for batch in (across_north, elsewhere)]
    np.testing.assert_allclose(*shapes, atol=1e-6)
    np.testing.assert_allclose(*steps, atol=1e-6)
    newest = across_north.points[-1, :, -1, 1]
    assert degrees_apart(newest, [naive_mean(turning[-minutes:]) for minutes in (4, 2, 1)]).max() < 0.1


def test_unwrapping_passes_over_gaps_and_keeps_the_last_direction():
    degrees = np.array([np.nan, 340, np.nan, 355, 10, np.nan])
    np.testing.assert_array_equal(unwrap_degrees(degrees), [np.nan, -20, np.nan, -5, 10, np.nan])


def test_the_bars_command_takes_the_circular_mean(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mast.csv").write_text("time,value,wind\n2021-06-01 08:05,4,340\n2021-06-01 08:35,6,30\n")
    assert main(["bars", "mast.csv", "--step", "1h", "--channels", "wind:angle"]) == 0
    assert float(capsys.readouterr().out.split()[-1].split(",")[-1]) == 5


def test_scenes_refuse_a_direction():
    with pytest.raises(TercetError, match="'wind' is an angle"):
        Scenes().chain(LAYOUT)
