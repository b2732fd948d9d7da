"""A dataset has the same closes and outcomes, however it is chunked or thinned."""

import numpy as np
import polars as pl
import pytest
import synthetic

from tercet.miner import dataset
from tercet.miner.dataset import Dataset
from tercet.miner.history import read_history
from tercet.models.bars import windows
from tercet.models.bars.windows import WindowBatch
from tercet.schemas.settings import Columns, Extras, Layout, Question

LAYOUT = Layout(layers=synthetic.LAYERS, max_gap="5m")


@pytest.mark.parametrize("question", [Question(horizon=7), Question(horizon=3, outcome="below:95")])
def test_a_long_history_is_labelled_in_chunks_and_thinned_evenly(question, monkeypatch):
    frame = synthetic.waves(3, 3000).filter(pl.Series(np.arange(9000) % 1000 > 30))
    history = read_history([frame], LAYOUT, Columns(), Extras())
    whole = Dataset(history, LAYOUT, question, 16)
    monkeypatch.setattr(windows, "_BARS_PER_PASS", 50)
    monkeypatch.setattr(dataset, "_CLOSES_PER_CHUNK", 100)
    monkeypatch.setattr(dataset, "_MIN_SAMPLE_SIZE", 1)
    thinned = Dataset(history, LAYOUT, question, 16, sample_size=100)

    rows = thinned.closes.number
    assert 800 <= len(rows) <= 1600 < thinned.total_closes == len(whole.closes)
    assert np.ptp(np.bincount(thinned.closes.series)) < 30
    assert np.diff(rows).max() < 10
    np.testing.assert_equal(vars(thinned.closes), vars(whole.closes[rows]))
    np.testing.assert_equal(thinned.outcomes.actual, whole.outcomes.actual[rows])
    usable = thinned.usable_rows()[::-1]
    np.testing.assert_equal(vars(thinned.outcomes[usable]), vars(whole.outcomes[rows[usable]]))
    every = WindowBatch.join(list(history.closes(LAYOUT)))
    np.testing.assert_equal(thinned.examples(usable).windows.points, every.points[rows[usable]])
