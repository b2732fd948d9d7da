"""Libraries that are mined on many series, and which series they then serve."""

import polars as pl
import pytest
import synthetic
from mined import calls, later, records
from synthetic import LAYERS

from tercet.miner import backtest, mine
from tercet.schemas.errors import TercetError

UNSEEN = later(synthetic.wave(300, seed=9, name="stranger")).with_columns(pl.col("value") * 1e6)


def reasons(library, ticks):
    return {record.get("reason") for record in records(ticks, library)} - {"warming_up"}


def test_a_new_series_is_served_once_unseen_series_have_validated():
    library = mine(synthetic.waves(4, 1500), layers=LAYERS)
    assert library.validation.unseen_series.hit_rate > 0.8
    assert calls(records(UNSEEN, library))


def test_a_library_of_one_named_series_serves_no_other():
    library = mine(synthetic.wave(name="only"), layers=LAYERS, serves="o*")
    assert reasons(library, UNSEEN) == {"unknown_series"}
    assert None in reasons(library, later(synthetic.wave(300, seed=9, name="only")))


def test_a_library_serves_only_its_glob():
    library = mine(synthetic.wave(), layers=LAYERS, serves="str*")
    assert None in reasons(library, UNSEEN)
    assert reasons(library, UNSEEN.with_columns(series=pl.lit("other"))) == {"unknown_series"}


def test_a_series_that_stopped_being_like_the_rest_is_muted():
    changed = pl.concat([synthetic.wave(2500, 7, "odd")[:1900], synthetic.walk(2500, 0, "odd")[1900:]])
    library = mine(pl.concat([synthetic.waves(3, 2500), changed]), layers=LAYERS)
    assert library.policy.muted == ("odd",)
    assert reasons(library, later(changed)) == {"no_proven_skill"}
    assert None in reasons(library, later(synthetic.waves(1, 300)))


def test_a_series_that_is_absent_from_the_holdout_is_not_served():
    early = synthetic.walk(600, name="early")
    late = synthetic.walk(3000, name="late")[2500:]
    ticks = pl.concat([synthetic.wave(3000, name="whole"), early, late])
    library = mine(ticks, layers=LAYERS, until=late["time"][0])
    assert list(library.series) == ["early", "whole"]
    assert reasons(library, later(pl.concat([early, late]))) == {"unknown_series"}


def test_many_series_that_are_all_short_are_too_little_history():
    short = [synthetic.wave(240, seed, f"s{seed}")[-68:] for seed in range(200)]
    with pytest.raises(TercetError, match="too little history"):
        mine(pl.concat([synthetic.wave(240, name="long"), *short]), layers=LAYERS)


def test_a_backtest_scores_only_the_series_that_are_served():
    assert set(backtest(synthetic.waves(2, 1200), layers=LAYERS, serves="s1", refits=1).frame()["series"]) == {"s1"}
