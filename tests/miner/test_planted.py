"""Structure that is planted in noise is found."""

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import calls, later, records
from synthetic import LAYERS

from tercet.miner import mine
from tercet.schemas.errors import TercetError

QUICK = {"layers": LAYERS, "episodes": 1024}


def at_the_shapes_ends(library, needs, tmp_path):
    ticks, events, ends = map(later, synthetic.planted(30, seed=50, needs=needs))
    events.write_csv(tmp_path / "later.csv")
    by_time = {record["time"]: record for record in records(ticks, library, events=tmp_path / "later.csv")}
    return [(by_time[f"{time:%Y-%m-%dT%H:%M:%SZ}"], outcome) for time, outcome in ends.rows()]


@pytest.mark.parametrize("needs", [None, "covariate", "event"])
def test_a_planted_theme_is_found(needs, tmp_path, caplog):
    ticks, events, _ = synthetic.planted(100, needs=needs)
    events.write_csv(tmp_path / "events.csv")
    given = {None: {}, "covariate": {"channels": "helper"}, "event": {"events": tmp_path / "events.csv"}}[needs]
    library = mine(ticks, layers=LAYERS, **given)  # a rare shape needs more episodes than QUICK allows
    found = at_the_shapes_ends(library, needs, tmp_path)
    assert sum(record.get("outcome") == outcome for record, outcome in found) >= 27
    themes = [record["evidence"]["theme"] for record, outcome in found if record["kind"] == "theme" and outcome == "up"]
    assert len(themes) >= 5
    assert needs != "event" or any(theme.endswith("+signal") for theme in themes)
    records(ticks[:100], library)
    assert ("expects the events signal" in caplog.text) == (needs == "event")
    if needs:
        without_the_input = at_the_shapes_ends(mine(ticks, **QUICK), needs, tmp_path)
        assert sum(record.get("outcome") == outcome for record, outcome in without_the_input) <= 20


def test_an_experts_themes_are_tested_like_any_other(tmp_path):
    ticks, events, _ = synthetic.planted(100, needs="event")
    noise = ticks["time"].sample(200, seed=0).to_frame().with_columns(event=pl.lit("full moon"))
    pl.concat([events, noise]).write_csv(tmp_path / "events.csv")
    themes = {"sound": {"events": ["signal"], "C": [9, 8, 3, 1, 6, 10, 3, 2, 5]}, "lunar": {"events": ["full moon"]}}
    given = {"rule": "unanimous", "events": tmp_path / "events.csv", "event_window": "2m", **QUICK}
    library = mine(ticks, themes=themes | {"any shape": {"events": ["signal"]}}, **given)
    assert "lunar" in library.validation.refused_themes
    assert next(theme for theme in library.model.themes if theme.name == "any shape").rate == 1
    with pytest.raises(TercetError, match=r"no pattern A99. Layer A has A1, "):
        mine(ticks, themes={"typo": {"A": "A99"}}, **given)


def test_a_sketch_names_the_pattern_like_it():
    zigzag = synthetic.frame(np.abs(np.arange(3000) % 80 - 40) + np.random.default_rng(0).normal(0, 0.1, 3000))
    library = mine(zigzag, rule="unanimous", themes={"climb": {"C": [0, 1]}}, **QUICK)
    (theme,) = (theme for theme in library.model.themes if theme.name == "climb")
    assert np.corrcoef(library.model.layers[2].shapes[theme.patterns[2], :, 0], np.arange(16))[0, 1] > 0.95


def test_a_slow_covariate_holds_its_value_between_its_ticks():
    def regimes(seed):
        rng = np.random.default_rng(seed)
        regime = np.tile([-1.0, 1.0], 10).repeat(200)
        index = pl.Series(np.where(np.arange(4000) % 200 == 0, regime, np.nan)).fill_nan(None)
        return synthetic.frame((0.7 * regime + rng.standard_normal(4000)).cumsum(), index=index), regime

    library = mine(regimes(0)[0], channels="index:last", without="recent,patterns,seasons,calendar", **QUICK)
    ticks, regime = regimes(1)
    called = np.array(
        [{"up": 1, "down": -1}.get(record.get("outcome"), 0) for record in records(later(ticks), library)]
    )
    assert (called == regime[1::2]).mean() > 0.95


def test_attributes_tell_pooled_series_apart():
    def drifting(name, kind, seed):
        steps = np.random.default_rng(seed).standard_normal(900) + (0.7 if kind == "rising" else -0.7)
        return synthetic.frame(steps.cumsum(), name).with_columns(kind=pl.lit(kind))

    ticks = pl.concat(drifting(f"s{n}", ["rising", "falling"][n % 2], n) for n in range(4))
    library = mine(ticks, attributes="kind", without="recent,patterns,seasons", **QUICK)
    assert library.series["s1"] == ["kind=falling"]
    called = {(call["series"], call["outcome"]) for call in calls(records(later(ticks), library))}
    assert called == {("s0", "up"), ("s1", "down"), ("s2", "up"), ("s3", "down")}
    assert not library.policy.serves_unseen


def test_a_library_keeps_more_episodes_only_where_they_help():
    assert len(mine(synthetic.wave(6000), layers=LAYERS).model.episodes.series) == 512

    # Each of many shapes goes on in its own way, and the networks are kept from seeing them.
    rng = np.random.default_rng(0)
    shapes = rng.standard_normal((40, 24))
    ticks = synthetic.frame(shapes[rng.integers(0, len(shapes), 500)].ravel())
    blind = {"layers": LAYERS, "without": "recent,seasons,calendar"}
    assert len(mine(ticks, **blind).model.episodes.series) > 512
    assert len(mine(ticks, **blind, episodes=700).model.episodes.series) <= 700
