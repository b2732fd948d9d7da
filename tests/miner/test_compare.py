"""The library gate, and the list of new patterns and themes."""

import polars as pl
import synthetic
from mined import later, wave_library

from tercet.miner import mine
from tercet.miner.compare import compare, describe_novelty
from tercet.miner.runner import read_history_for
from tercet.schemas.settings import Options


def history_of(ticks):
    return read_history_for(wave_library(), [ticks], Options({}))


def test_which_library_is_worse_depends_on_the_recent_data():
    waves = wave_library()
    noise = mine(synthetic.walk(2000), layers=synthetic.LAYERS)
    walk = synthetic.walk(1000, 5).with_columns(pl.col("value") - 900)  # at the level of the waves
    as_before = history_of(later(synthetic.wave(1000, 5)))
    changed = history_of(later(walk))
    assert not compare(noise, waves, as_before).is_no_worse
    assert compare(waves, noise, as_before).is_no_worse
    assert compare(noise, waves, changed).is_no_worse
    assert not compare(waves, noise, changed).is_no_worse

    nothing = history_of(later(synthetic.wave(10)))
    assert "too few recent bars" in compare(noise, waves, nothing).reason
    assert not compare(noise, waves, nothing).is_no_worse
    assert compare(waves, noise, nothing).is_no_worse


def test_only_patterns_and_themes_that_the_old_library_lacks_are_listed():
    assert describe_novelty(wave_library(), wave_library()) == "New patterns: none. New themes: none."
    zigzag = mine(synthetic.frame([0.0, 3, 1, 7, 2, 2, 5] * 200), layers=synthetic.LAYERS, rule="unanimous")
    assert "none" not in describe_novelty(zigzag, wave_library())
