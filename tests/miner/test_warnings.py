"""Warnings: their levels, their threshold, their alarms, and the episodes that a backtest counts."""

from datetime import timedelta
from functools import cache
from itertools import groupby

import noise
import numpy as np
import polars as pl
import pytest
import synthetic
from mined import WARNING, calls, later, records, warning_library

from tercet.miner import backtest, mine
from tercet.miner.compare import compare
from tercet.miner.holdout import _are_warnings_proven
from tercet.miner.job import MiningJob
from tercet.miner.runner import read_history_for, replay_sources
from tercet.reports.library import summarise_library
from tercet.schemas.backtest import Findings
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library, Score
from tercet.schemas.settings import Options
from tercet.schemas.time import MINUTE_US, MONTH_US

MINUTES_A_MONTH = MONTH_US / MINUTE_US
SPLIT = synthetic.START + timedelta(minutes=1500)
TICKS = synthetic.wave(2400, noise=0.3)


def runs_of_warnings(decisions):
    """The unbroken runs of calls of `crosses`, among one series' records of every close."""
    runs = groupby(decisions, key=lambda record: record.get("outcome") == "crosses")
    return [list(run) for is_warning, run in runs if is_warning]


def replayed(ticks, library):
    batches = list(replay_sources([ticks], library, Options({}), abstentions=True))
    decisions = [record for batch in batches for record in batch["decisions"].records]
    return decisions, {outcome["id"]: outcome for batch in batches for outcome in batch["decisions"].outcomes}


def false_alarms(decisions, outcomes):
    scored = [run for run in runs_of_warnings(decisions) if run[-1]["id"] in outcomes]
    return sum(not any(outcomes[call["id"]]["hit"] for call in run) for run in scored)


@cache
def dips():
    return backtest(TICKS, **WARNING | {"outcome": "falls_below:p5"}, split=SPLIT, refits=1)


def test_a_warning_is_asked_only_on_the_near_side_of_the_level_and_scored_against_it():
    library = Library.from_bytes(warning_library().to_bytes())
    level = library.model.context.levels["default"]
    assert level == np.percentile(synthetic.wave()["value"], 90, method="nearest")
    decisions, outcomes = replayed(later(synthetic.wave(600, seed=1)), library)
    for record in decisions[40:]:
        assert (record.get("reason") == "already_there") == (record["reference"] > level)
        assert record["asked"] == f"rises_above:{level} within 2 bars of 2m"
    assert {call["outcome"] for call in calls(decisions)} == {"crosses", "stays"}
    for call in calls(decisions)[:-2]:
        outcome = outcomes[call["id"]]
        assert outcome["actual"] == ("crosses" if call["reference"] + outcome["move"] > level else "stays")
        assert outcome["asked"] == call["asked"]


def test_an_alarm_is_the_id_of_the_first_call_in_its_run():
    decisions = records(later(synthetic.wave(600, seed=1)), warning_library())
    runs = runs_of_warnings(decisions)
    assert max(map(len, runs)) > 1
    assert all(call["alarm"] == run[0]["id"] for run in runs for call in run)
    assert sum("alarm" in record for record in decisions) == sum(map(len, runs))


def test_a_warning_after_a_gap_longer_than_the_horizon_begins_a_new_alarm():
    ticks = later(synthetic.wave(600, seed=1))
    first, second, *_ = next(run for run in runs_of_warnings(records(ticks, warning_library())) if len(run) > 1)
    after = pl.col("time") >= pl.lit(first["time"]).str.to_datetime(time_zone="UTC")
    eager = warning_library().model_copy(
        update={"policy": warning_library().policy.model_copy(update={"thresholds": [0.01, 0.999]})}
    )
    delayed = ticks.with_columns(time=pl.when(after).then(pl.col("time") + timedelta(minutes=4)).otherwise("time"))
    decisions = records(delayed, eager)
    index = [record["id"] for record in decisions].index(first["id"])
    assert decisions[index]["outcome"] == decisions[index + 1]["outcome"] == "crosses"
    assert decisions[index + 1]["reference"] == second["reference"]
    assert decisions[index + 1]["alarm"] == decisions[index + 1]["id"]


def test_a_table_gives_levels_by_series_and_a_series_without_one_gets_no_call():
    settings = WARNING | {"outcome": "rises_above", "levels": {"s0": 108, "s1": "p80", "typo": 3}}
    library = mine(synthetic.waves(3, 900), **settings)
    own = np.percentile(synthetic.waves(3, 900).filter(series="s1")["value"], 80, method="nearest")
    assert library.model.context.levels == {"s0": 108, "s1": own, "typo": 3}
    assert "but not in the history: typo" in " ".join(summarise_library(library))
    decisions = records(later(synthetic.waves(3, 300, seed=4)), library)
    warned = {(call["series"], call["asked"].split()[0]) for call in decisions if "alarm" in call}
    assert warned == {("s0", "rises_above:108"), ("s1", f"rises_above:{own}")}
    assert {record["reason"] for record in decisions if record["series"] == "s2"} == {"unknown_series"}


@pytest.mark.parametrize("examples", [60_000, 800], ids=["whole", "sampled"])
def test_new_data_gives_about_the_false_alarms_that_were_accepted(examples):
    library = mine(synthetic.wave(5000), **WARNING, false_alarms="1/3h", examples=examples)
    assert 0.7 < library.policy.false_alarms_per_month / (MINUTES_A_MONTH / 180) <= 1
    decisions, outcomes = replayed(later(synthetic.wave(6000, seed=1)), library)
    assert false_alarms(decisions, outcomes) == pytest.approx(6000 / 180, rel=0.5)
    warnings = [outcome for outcome in outcomes.values() if outcome["called"] == "crosses"]
    stated = np.mean([outcome["confidence"] for outcome in warnings])
    assert np.mean([outcome["hit"] for outcome in warnings]) == pytest.approx(stated, abs=0.1)


def test_a_least_confidence_that_the_user_gives_is_kept():
    assert mine(synthetic.wave(600), **WARNING, min_confidence=0.6).policy.thresholds == [0.6, 0.6]
    assert warning_library().policy.thresholds[0] < 0.5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"outcome": "rises_above"}, "needs a level"),
        ({"outcome": "rises_above:p100"}, "between p0 and p100"),
        ({"outcome": "falls_below:1,2"}, "not an outcome"),
        ({"levels": {"a": "high"}}, "not a number or a percentile"),
        ({"false_alarms": "0/month"}, "not a rate above 0"),
        ({"false_alarms": "2/fortnight"}, "not a rate above 0"),
        ({"false_alarms": 2, "min_confidence": "crosses=0.3"}, "give only one"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(TercetError, match=cause):
        MiningJob.of(Options(WARNING | settings))


def test_a_level_that_the_series_is_always_beyond_is_refused():
    with pytest.raises(TercetError, match="already beyond it"):
        mine(synthetic.wave(), **WARNING | {"outcome": "rises_above:0"})


def test_a_backtest_counts_the_episodes_and_the_alarms_of_a_replay():
    found = Findings.model_validate_json(dips().findings.model_dump_json()).warnings
    level = np.percentile(TICKS["value"][:1500], 5, method="nearest")
    assert found.levels == {"default": level}
    decisions, outcomes = replayed(TICKS, dips().run.libraries[0])
    made = found.made.tercet
    assert made.false_alarms == false_alarms(decisions, outcomes) > 0
    assert made.false_alarms_per_month == pytest.approx(made.false_alarms * MINUTES_A_MONTH / 900, rel=0.01)

    beyond = np.flatnonzero(TICKS["value"] < level).tolist()
    onsets = [minute for minute in beyond if minute >= 1502 and not set(range(minute - 4, minute)) & set(beyond)]
    warnings = [2 * (number + 1) for number, record in enumerate(decisions) if "alarm" in record]
    leads = [[onset - minute for minute in warnings if 0 <= onset - minute < 4] for onset in onsets]
    assert (found.episodes, made.warned) == (len(onsets), sum(map(bool, leads)))
    assert made.mean_lead_seconds == pytest.approx(60 * np.mean([max(each) for each in leads if each]))
    missed = {TICKS["time"][onset] for onset, each in zip(onsets, leads, strict=True) if not each}
    assert {episode.time for episode in found.missed} == missed
    assert dips().findings.abstentions["already_there"] > 0


def test_the_plain_threshold_gets_no_more_false_alarms_than_the_warnings():
    found = dips().findings.warnings
    for score in (found.made, *found.by_threshold):
        assert score.plain.false_alarms <= score.tercet.false_alarms
    warned = [score.tercet.warned for score in found.by_threshold]
    assert warned == sorted(warned)
    assert found.made.plain_value >= found.levels["default"]


def test_the_text_and_the_report_give_the_episodes():
    found = dips().findings.warnings
    assert f"It warned of {found.made.tercet.warned} of {found.episodes} episodes" in dips().findings.verdict
    assert "as made" in repr(dips())
    page = dips().html()
    assert f"<dd>{found.made.tercet.warned} of {found.episodes}</dd>" in page
    assert "Choosing a threshold" in page


def test_a_level_that_is_never_reached_gives_a_report_with_no_episode():
    result = backtest(TICKS[:800], **WARNING | {"outcome": "rises_above:500"}, refits=1)
    assert (result.findings.finding, result.findings.warnings.episodes) == ("unclear", 0)
    assert "<dd>0 of 0</dd>" in result.html()


def test_the_gate_scores_both_libraries_at_the_new_level_and_keeps_one_that_can_warn():
    active = warning_library()
    history = read_history_for(active, [later(synthetic.wave(1000, 5))], Options({}))
    context = active.model.context.model_copy(update={"levels": {"default": 104.0}})
    moved = active.model_copy(update={"model": active.model.model_copy(update={"context": context})})
    assert compare(moved, active, history).is_no_worse
    assert compare(active, moved, history).is_no_worse
    silent = active.model_copy(update={"policy": active.policy.model_copy(update={"proven": [False, True]})})
    assert "not proven" in compare(silent, active, history).reason
    assert not compare(silent, active, history).is_no_worse


@pytest.mark.parametrize("values", [synthetic.walk(2500)["value"], np.random.default_rng(0).normal(size=2500)])
def test_noise_gets_no_warning_however_many_false_alarms_are_accepted(values):
    assert not any(mine(synthetic.frame(values), **WARNING, false_alarms="1/hour").policy.proven)


@pytest.mark.parametrize(
    ("warnings", "hits", "earlier_p_value", "is_proven"),
    [
        (3, 1, 0.001, True),  # a quiet holdout
        (3, 1, 0.2, False),
        (15, 0, 0.001, False),  # few, but clearly short of the stated confidence
        (40, 20, 0.001, False),  # enough to judge, and no better than the holdout's base rate
        (40, 32, 0.001, True),
    ],
)
def test_earlier_warnings_stand_in_only_for_a_holdout_that_does_not_speak_against_them(
    warnings, hits, earlier_p_value, is_proven
):
    counts = {"occasions": 1000, "calls": warnings, "independent_calls": warnings, "hit_interval": None}
    in_holdout = Score(**counts, stated=0.6, hit_rate=hits / warnings, base_rate=0.45, p_value=0.3)
    assert _are_warnings_proven(in_holdout, in_holdout.model_copy(update={"p_value": earlier_p_value})) == is_proven


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_at_most_5_in_100_random_walks_yield_a_library_that_can_warn():
    warning = []
    for seed in range(60):
        outcome = ("rises_above:p90", "falls_below:p30", "rises_above:p60", "falls_below:p2")[seed % 4]
        ticks = noise.walk(noise.KINDS[seed // 4 % 6], (2500, 4000, 6000)[seed % 3], seed)
        library = mine(ticks, layers=noise.LAYERS, episodes=256, outcome=outcome, horizon=1 + seed % 5)
        warning += [seed] * library.has_proven_skill
    print(f"{len(warning)} of 60 random walks can warn: {warning}")
    assert len(warning) <= 3
