import polars as pl
import synthetic
from mined import calls, later, records
from synthetic import LAYERS

from tercet.miner import mine

STRANGER = later(synthetic.wave(300, seed=9, name="stranger")).with_columns(pl.col("value") * 1e6)


def reasons(library, ticks):
    return {record.get("reason") for record in records(ticks, library)} - {"warming_up"}


def test_a_new_series_is_served_once_unseen_series_have_validated():
    library = mine(synthetic.waves(4, 1500), layers=LAYERS)
    assert library.validation.unseen_series.hit_rate > 0.8
    assert calls(records(STRANGER, library))


def test_one_named_series_says_nothing_about_another():
    library = mine(synthetic.wave(name="only"), layers=LAYERS, serves="o*")
    assert reasons(library, STRANGER) == {"unknown_series"}
    assert None in reasons(library, STRANGER.with_columns(series=pl.lit("only")))


def test_a_library_serves_only_its_glob():
    library = mine(synthetic.wave(), layers=LAYERS, serves="str*")
    assert None in reasons(library, STRANGER)
    assert reasons(library, STRANGER.with_columns(series=pl.lit("other"))) == {"unknown_series"}


def test_a_series_that_stopped_being_like_the_rest_is_muted():
    changed = pl.concat([synthetic.wave(2500, 7, "odd")[:1900], synthetic.walk(2500, 0, "odd")[1900:]])
    library = mine(pl.concat([synthetic.waves(3, 2500), changed]), layers=LAYERS)
    assert library.policy.muted == ("odd",)
    assert reasons(library, later(changed)) == {"no_proven_skill"}
    assert None in reasons(library, later(synthetic.waves(1, 300)))
