"""Outcomes and the drift rule, through the engine."""

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import later, records, wave_library

from tercet.miner import backtest
from tercet.miner.dataset import Dataset
from tercet.miner.runner import Runner, read_history_for, replay_sources
from tercet.models.decisions.monitor import DriftDetector
from tercet.models.decisions.outcomes import VOID
from tercet.models.task_set import TaskSet, most_specific
from tercet.schemas.records import Outcome
from tercet.schemas.settings import Options
from tercet.schemas.time import iso

# The walk starts at the waves' level: on another level it would be unfamiliar input, and not drift.
WALK = synthetic.walk(6000)[3000:4500].with_columns(pl.col("value") - pl.col("value").first() + 100)
CHANGING = pl.concat([synthetic.wave(6000)[:3000], WALK, synthetic.wave(6000)[4500:]])


@pytest.mark.parametrize(
    "question", [{}, {"entry": "next"}, {"horizon": 3, "entry": "next"}, {"horizon": 2, "outcome": "below:92"}], ids=str
)
def test_each_call_gets_the_outcome_that_the_miner_would_give_it(question):
    library = wave_library(**question)
    ticks = later(synthetic.wave(1200, seed=4))
    ticks = ticks.filter(pl.int_range(pl.len()) % 97 > 6)
    ticks = pl.concat([ticks[:600], later(ticks[600:])])
    decided = list(replay_sources([ticks], library, Options({})))
    made = [record for part in decided for record in part["decisions"].records]
    outcomes = {Outcome.model_validate(each).id: each for part in decided for each in part["decisions"].outcomes}
    assert (
        len(outcomes)
        == sum(len(part["decisions"].outcomes) for part in decided)
        >= len(made) - library.question.horizon
    )

    settled = Dataset(read_history_for(library, [ticks], Options({})), library.layout, library.question, 16).outcomes
    truth = dict(zip(map(iso, settled.time_us.tolist()), zip(settled.actual, settled.move, strict=True), strict=True))
    for call in made[: -library.question.horizon]:
        outcome = outcomes[call["id"]]
        (actual, move) = truth[call["time"]]
        name = None if actual == VOID else library.question.outcome.classes[actual]
        assert (outcome["called"], outcome["void"], outcome["actual"]) == (call["outcome"], actual == VOID, name)
        assert outcome["void"] or (outcome["hit"], outcome["move"]) == (name == call["outcome"], move)
    assert any(outcome["void"] for outcome in outcomes.values())


def test_a_series_that_changes_falls_silent_and_speaks_again():
    found = records(CHANGING, wave_library())
    drifted = np.flatnonzero([record.get("reason") == "drifted" for record in found])
    assert 1500 < drifted[0] < 1650
    assert 2250 < drifted[-1] < 2450
    assert all(record["kind"] == "abstain" for record in found[1650:2250])
    assert "probabilities" in found[drifted[0]]
    assert records(CHANGING, wave_library(), abstentions=False) == [each for each in found if "reason" not in each]

    since = replay_sources([CHANGING], wave_library(), Options({}), found[2000]["time"], abstentions=True)
    assert [record for part in since for record in part["decisions"].records] == found[2000:]
    tested = backtest(CHANGING, layers=synthetic.LAYERS, split=CHANGING["time"][2000], refits=1)
    replayed = [record.get("reason") for record in records(CHANGING, tested.run.libraries[0])[1000:-1]]
    assert tested.frame()["reason"].to_list() == replayed
    assert "drifted" in replayed


@pytest.mark.parametrize("horizon", [1, 5])
def test_a_kept_promise_raises_few_alarms_even_when_calls_overlap(horizon):
    rng = np.random.default_rng(0)
    drift = DriftDetector()
    alarms = 0
    stated = rng.uniform(0.7, 0.99, 20_000)
    for hit, confidence in zip(
        *(each.repeat(horizon).tolist() for each in (rng.random(20_000) < stated, stated)), strict=True
    ):
        before = drift.has_drifted(0)
        drift.update(0, hit, confidence, 0.5, horizon)
        alarms += drift.has_drifted(0) > before
    assert alarms <= 1


def test_a_common_outcomes_hits_do_not_hide_a_rare_ones_misses():
    drift = DriftDetector()
    for _ in range(10):
        drift.update(0, False, 0.9, 0.03, 1)
        for _ in range(200):
            drift.update(1, True, 0.999, 0.97, 1)
    assert drift.has_drifted(0)
    assert not drift.has_drifted(1)


@pytest.mark.parametrize(
    ("series", "glob"), [("btc", "btc"), ("btc-usd", "*-usd"), ("btcx", "btc*"), ("bond", "b*"), ("oil", "*")]
)
def test_the_most_specific_glob_wins(series, glob):
    assert most_specific(["*", "b*", "btc*", "btc", "*-usd"], series) == glob


def test_a_panel_gives_each_series_its_own_librarys_records():
    general = wave_library()
    special = wave_library(horizon=3, serves="s1")
    ticks = later(synthetic.waves(3, 300))
    options = Options({})
    history = read_history_for(general, [ticks], options)
    runner = Runner(history, TaskSet.of(general.layout, general), TaskSet.of(special.layout, special))
    parts = runner.replay(abstentions=True)
    found = [each for part in parts for each in part["decisions"].records]
    expected = [each for each in records(ticks, general) if each["series"] != "s1"]
    expected += [each for each in records(ticks, special) if each["series"] == "s1"]
    assert sorted(found, key=lambda each: each["id"]) == sorted(expected, key=lambda each: each["id"])
