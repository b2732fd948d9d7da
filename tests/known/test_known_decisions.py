"""Decisions learn from known inputs, see none before it was issued, and stay honest without them."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import synthetic
from known.pushed import forecasts_of, pushed_library, pushed_walk
from mined import calls, later, records, run, wave_library

from tercet.miner import backtest, mine
from tercet.miner.runner import replay_sources
from tercet.schemas.library import Library
from tercet.schemas.settings import Options

TICKS = later(pushed_walk(2000, seed=1))
CLOSES = TICKS["value"].to_numpy()[1::2]
WENT_UP = dict(zip(TICKS["time"][2::2].dt.to_string("%FT%TZ"), np.diff(CLOSES) > 0, strict=True))


def scored(source):
    """The number of calls, their mean confidence and their hit rate."""
    made = [call for call in calls(records(source, pushed_library())) if call["time"] in WENT_UP]
    hits = [(call["outcome"] == "up") == WENT_UP[call["time"]] for call in made]
    return len(made), np.mean([call["confidence"] for call in made] or 0), np.mean(hits or 0)


@pytest.mark.parametrize("lacking", [[], ["decoy"]])
def test_a_known_input_gives_calibrated_calls_even_while_another_is_missing(lacking):
    count, stated, hit_rate = scored(TICKS.drop(lacking))
    assert count > 500
    assert hit_rate > 0.85
    assert abs(stated - hit_rate) < 0.04


@pytest.mark.parametrize(
    "ticks", [TICKS.drop("push"), TICKS.drop("push", "decoy"), TICKS.with_columns(pl.col("push") + 100)]
)
def test_without_the_input_that_matters_or_with_it_in_another_unit_there_are_no_calls(ticks):
    assert scored(ticks)[0] == 0


def test_a_library_survives_its_file_and_one_without_known_inputs_does_not_mention_them():
    assert records(TICKS[:200], Library.from_bytes(pushed_library().to_bytes())) == records(
        TICKS[:200], pushed_library()
    )
    plain = wave_library().to_bytes()
    assert not any(
        b'"%s"' % name in plain for name in (b"known", b"holidays", b"issued", b"known_scales", b"fallbacks")
    )


def test_explain_reads_the_known_inputs_from_a_second_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TICKS[:400].select("time", "value").write_csv("ticks.csv")
    TICKS[:400].drop("value").write_csv("known.csv")
    pushed_library().save("pushed.tercet")
    call = calls(records(TICKS[:400], pushed_library()))[-1]
    files = ("--file", "ticks.csv", "--file", "known.csv")
    _, out, _ = run(capsys, "explain", call["id"], *files, "--library", "pushed.tercet")
    assert f"with confidence {call['confidence']:.1%}" in out


def test_a_decision_does_not_depend_on_what_was_issued_after_it():
    ticks = TICKS[:400].select("time", "value")
    forecasts = forecasts_of(TICKS[:400])
    cut = ticks["time"][300]

    def until_cut(weather):
        batches = replay_sources([ticks, weather], pushed_library(), Options({}), abstentions=True)
        return [record for batch in batches for record in batch["decisions"].records][:150]

    whole = until_cut(forecasts)
    assert whole == until_cut(forecasts.filter(pl.col("issued") <= cut))
    assert whole[-1]["time"] == f"{cut:%FT%TZ}"
    assert whole != until_cut(forecasts.filter(pl.col("issued") < cut - timedelta(minutes=3)))


def test_a_backtest_finds_no_skill_in_values_that_were_issued_too_late(caplog):
    ticks = pushed_walk(1500)
    too_late = ticks.select("time", "push", issued="time").with_columns(pl.col("issued") + pl.duration(seconds=1))
    result = backtest(
        [ticks.select("time", "value"), too_late], layers=synthetic.LAYERS, known="push", refits=1, episodes=128
    )
    assert result.frame()["outcome"].is_null().all()
    assert "no use of the known input 'push'" in caplog.text


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 30))])
def test_noise_with_noise_as_known_inputs_gets_silence(seed):
    white, walk = np.random.default_rng(100 + seed).standard_normal((2, 2000))
    ticks = synthetic.walk(2000, seed).with_columns(white=white, walk=walk.cumsum())
    library = mine(
        ticks, layers=synthetic.LAYERS, horizon=1 + seed % 4, known="white,walk", holidays="US", episodes=128
    )
    assert not any(library.policy.proven)
