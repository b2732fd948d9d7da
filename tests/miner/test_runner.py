"""The offline runner: outcomes, the drift rule and several libraries, in replays and backtests."""

from collections import deque

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import later, records, wave_library
from naive_monitor import NaiveDrift

from tercet.miner import backtest, walk_forward
from tercet.miner.dataset import Dataset
from tercet.miner.runner import Runner, read_history_for, replay_sources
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
    outputs = [batch["decisions"] for batch in replay_sources([ticks], library, Options({}))]
    made = [record for output in outputs for record in output.records]
    outcome_records = [record for output in outputs for record in output.outcomes]
    outcomes = {Outcome.model_validate(record).id: record for record in outcome_records}
    assert len(outcomes) == len(outcome_records) >= len(made) - library.question.horizon

    labelled = Dataset(read_history_for(library, [ticks], Options({})), library.layout, library.question, 16).outcomes
    row_by_time = {iso(time_us): row for row, time_us in enumerate(labelled.time_us.tolist())}
    for call in made[: -library.question.horizon]:
        outcome = outcomes[call["id"]]
        actual = labelled.actual[row_by_time[call["time"]]]
        move = labelled.move[row_by_time[call["time"]]]
        name = None if actual == VOID else library.question.outcome.classes[actual]
        assert (outcome["called"], outcome["void"], outcome["actual"]) == (call["outcome"], actual == VOID, name)
        assert outcome["void"] or (outcome["hit"], outcome["move"]) == (name == call["outcome"], move)
    assert any(outcome["void"] for outcome in outcomes.values())


def test_a_series_that_changes_is_withheld_as_drifted_until_it_changes_back():
    found = records(CHANGING, wave_library())
    drifted = np.flatnonzero([record.get("reason") == "drifted" for record in found])
    assert 1500 < drifted[0] < 1650
    assert 2250 < drifted[-1] < 2450
    assert all(record["kind"] == "abstain" for record in found[1650:2250])
    assert "probabilities" in found[drifted[0]]
    assert records(CHANGING, wave_library(), abstentions=False) == [each for each in found if "reason" not in each]

    since = replay_sources([CHANGING], wave_library(), Options({}), found[2000]["time"], abstentions=True)
    assert [record for batch in since for record in batch["decisions"].records] == found[2000:]
    tested = backtest(CHANGING, layers=synthetic.LAYERS, split=CHANGING["time"][2000], refits=1)
    replayed = [record.get("reason") for record in records(CHANGING, tested.run.libraries[0])[1000:-1]]
    assert tested.frame()["reason"].to_list() == replayed
    assert "drifted" in replayed


def naive_drifted(run):
    """Whether the drift rule withholds each close's call, worked out from the labelled outcomes of one series."""
    outcomes = run.examples.outcomes
    libraries_in_force = np.searchsorted([library.mined_until_us for library in run.libraries], outcomes.time_us) - 1
    detector = NaiveDrift()
    open_rows = deque()
    drifted = np.zeros(len(outcomes), bool)
    for row in np.flatnonzero(np.isin(run.reasons, ["", "drifted"])):
        while open_rows and outcomes.until_us[open_rows[0]] <= outcomes.time_us[row]:
            ended = open_rows.popleft()
            called = run.decisions.outcome[ended]
            base_rate = run.libraries[libraries_in_force[ended]].model.base_rates[called]
            hit = called == outcomes.actual[ended]
            detector.update(called, hit, run.decisions.confidence[ended], base_rate, run.job.question.horizon)
        open_rows.append(row)
        drifted[row] = detector.has_drifted(run.decisions.outcome[row])
    return drifted


@pytest.mark.parametrize("max_tested", [100_000, 1200], ids=["whole", "in stretches"])
def test_a_backtest_follows_its_calls_across_libraries_and_sampled_stretches(max_tested, monkeypatch):
    monkeypatch.setattr(walk_forward, "_MAX_TESTED_CLOSES", max_tested)
    ticks = CHANGING.filter(pl.int_range(pl.len()) % 211 > 6)
    run = backtest(ticks, layers=synthetic.LAYERS, split=ticks["time"][2000], horizon=3, refits=2, episodes=256).run
    assert "drifted" in run.reasons
    np.testing.assert_equal(run.reasons == "drifted", naive_drifted(run))


@pytest.mark.parametrize(
    ("series", "glob"), [("btc", "btc"), ("btc-usd", "*-usd"), ("btcx", "btc*"), ("bond", "b*"), ("oil", "*")]
)
def test_the_most_specific_glob_wins(series, glob):
    assert most_specific(["*", "b*", "btc*", "btc", "*-usd"], series) == glob


def test_the_router_gives_each_series_its_own_librarys_records():
    general = wave_library()
    special = wave_library(horizon=3, serves="s1")
    ticks = later(synthetic.waves(3, 300))
    history = read_history_for(general, [ticks], Options({}))
    runner = Runner(history, TaskSet.of(general.layout, general), TaskSet.of(special.layout, special))
    found = [record for batch in runner.replay(abstentions=True) for record in batch["decisions"].records]
    expected = [each for each in records(ticks, general) if each["series"] != "s1"]
    expected += [each for each in records(ticks, special) if each["series"] == "s1"]
    assert sorted(found, key=lambda each: each["id"]) == sorted(expected, key=lambda each: each["id"])
