"""The library gate, and the list of new patterns and themes."""

from datetime import datetime

import numpy as np
import polars as pl
import synthetic
from mined import later, records, variant_of, wave_library

from tercet.miner import mine
from tercet.miner.compare import compare, describe_novelty
from tercet.miner.runner import read_history_for
from tercet.models.decisions.refit import as_tested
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


def test_the_networks_in_use_have_learnt_from_the_holdout_and_gain_nothing_by_it_at_the_gate():
    refitted = wave_library()
    tested = variant_of(refitted, model=as_tested(refitted.model))
    in_holdout = [
        [
            record["probabilities"]["up"]
            for record in records(synthetic.wave(), library)
            if datetime.fromisoformat(record["time"]).timestamp() * 1e6 >= refitted.validation.check_from_us
        ]
        for library in (refitted, tested)
    ]
    rose = np.diff(synthetic.wave()["value"].to_numpy()[1::2])[1 - len(in_holdout[0]) :] > 0
    refitted_loss, tested_loss = np.square(np.array(in_holdout)[:, :-1] - rose).mean(axis=1)
    assert refitted_loss < tested_loss < 0.2

    mined = history_of(synthetic.wave())
    assert compare(refitted, tested, mined) == compare(tested, tested, mined)
    assert "Brier score" in compare(refitted, tested, mined).reason


def test_only_patterns_and_themes_that_the_old_library_lacks_are_listed():
    assert describe_novelty(wave_library(), wave_library()) == "New patterns: none. New themes: none."
    zigzag = mine(synthetic.frame([0.0, 3, 1, 7, 2, 2, 5] * 200), layers=synthetic.LAYERS, rule="unanimous")
    assert "none" not in describe_novelty(zigzag, wave_library())
