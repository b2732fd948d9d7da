"""Merging finer bars into a layout's own."""

import numpy as np
import polars as pl
import pytest
import synthetic

from tercet.models.bars.aggregate import coarsen
from tercet.models.bars.windows import WindowBatch, WindowStore
from tercet.readers import read_bars
from tercet.schemas.settings import Columns, Layout

CHANNELS = "a,b:sum,c:last,d:min,e:max"
FINE = Layout(layers="4m,2m,2m", channels=CHANNELS)
COARSE = Layout(layers="24m,12m,6m", channels=CHANNELS)


@pytest.fixture(scope="module")
def ticks():
    rng = np.random.default_rng(0)
    every_tick = synthetic.waves(2, 900).with_columns(pl.Series(name, rng.random(1800)) for name in "abcde")
    return every_tick.sample(fraction=0.6, seed=0)


def bars_of(ticks, layout):
    return read_bars([ticks], Columns(), layout).bars.without_marks()


def coarse_windows(bars):
    """The first series' first 70 closes."""
    store = WindowStore(COARSE)
    store.state.reset(0)
    return WindowBatch.join(list(store.push(bars[bars.series == 0])))[:70]


def test_merged_bars_equal_those_made_from_the_ticks(ticks):
    coarse_bars = bars_of(ticks, COARSE)
    merged = coarsen(bars_of(ticks, FINE), COARSE)
    direct = coarsen(coarse_bars, COARSE)
    assert len(merged) == len(coarse_bars)
    assert (merged.end_us == direct.end_us).all()
    assert merged.values == pytest.approx(direct.values)


def test_windows_from_finer_bars_equal_those_from_their_own(ticks):
    from_fine = coarse_windows(bars_of(ticks, FINE))
    from_coarse = coarse_windows(bars_of(ticks, COARSE))
    for name, column in vars(from_fine).items():
        np.testing.assert_allclose(column, vars(from_coarse)[name], rtol=1e-12, err_msg=name)
