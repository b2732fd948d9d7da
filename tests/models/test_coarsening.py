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
def bars():
    rng = np.random.default_rng(0)
    ticks = synthetic.waves(2, 900).with_columns(pl.Series(name, rng.random(1800)) for name in "abcde")
    ticks = ticks.sample(fraction=0.6, seed=0)
    return [read_bars([ticks], Columns(), layout).bars for layout in (FINE, COARSE)]


def test_merged_bars_equal_those_made_from_the_ticks(bars):
    merged, direct = (coarsen(each.without_marks(), COARSE) for each in bars)
    assert len(merged) == len(bars[1].without_marks())
    assert (merged.end_us == direct.end_us).all()
    assert merged.values == pytest.approx(direct.values)


def test_windows_from_finer_bars_equal_those_from_their_own(bars):
    def closes(given):
        windows = WindowStore(COARSE)
        windows.state.reset(0)
        return WindowBatch.join(list(windows.push(given.without_marks()[given.without_marks().series == 0])))[:70]

    for fine, own in zip(*(vars(closes(each)).values() for each in bars), strict=True):
        np.testing.assert_allclose(fine, own, rtol=1e-12)
