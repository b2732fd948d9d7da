"""What users rely on: no calls on noise, calibrated calls on signal, no look-ahead, and invariance to scale."""

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import calls, later, records, wave_library
from synthetic import LAYERS

from tercet.miner import backtest, mine
from tercet.models.bars import Ticks
from tercet.models.engine import Engine
from tercet.models.task_set import LibraryRouter, TaskSet
from tercet.schemas.records import Decision
from tercet.schemas.time import END_OF_DATA_US

RULES = ["weighted", "unanimous"]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", ["gaussian", "heavy_tailed", "clustered"])
def test_noise_gets_no_call_even_when_little_confidence_is_asked(kind, rule):
    library = mine(synthetic.walk(1500, kind=kind), layers=LAYERS, rule=rule, horizon=2, min_confidence=0.52)
    found = records(later(synthetic.walk(400, seed=1, kind=kind)), library)
    assert {record["reason"] for record in found} == {"warming_up", "no_proven_skill"}


@pytest.mark.parametrize(
    "question",
    [
        {},
        {"rule": "unanimous"},
        {"outcome": "bands:-3%,3%", "min_confidence": 0.6},
        {"outcome": "below:92", "horizon": 2},
        {"outcome": "above:111", "min_confidence": "0.9,above=0.4"},
        {"min_move": "2", "entry": "next", "horizon": 2},
        {"layers": "8m+4m,2m+4m,1m+2m"},
    ],
    ids=str,
)
def test_a_stated_confidence_comes_true(question):
    ticks = synthetic.wave(9000)
    result = backtest(ticks, split=ticks["time"][4000], refits=1, **{"layers": LAYERS} | question)
    made = result.findings.calls
    assert made.p_value < 1e-6
    assert all(own.hit_rate > own.stated - 0.07 for own in result.findings.by_outcome.values() if own.calls > 100)
    assert made.calls > 300
    assert made.hit_rate > made.stated - 0.03
    assert made.hit_rate < made.stated + 0.03 or question.get("rule")
    assert result.findings.by_outcome[result.run.job.question.outcome.classes[0]].calls > 20


def test_a_holdout_that_falls_short_lowers_the_confidences():
    clean = synthetic.wave(4000, noise=0.1)
    noisy = synthetic.wave(4000, noise=0.5)
    library = mine(pl.concat([clean[:3200], noisy[3200:]]), layers=LAYERS)
    holdout_score = library.validation.check
    assert holdout_score.stated - holdout_score.hit_rate > 0.08
    stated = np.mean([call["confidence"] for call in calls(records(later(noisy), library))])
    assert stated == pytest.approx(holdout_score.hit_rate, abs=0.06)


@pytest.mark.parametrize("rule", RULES)
def test_changing_later_data_changes_no_earlier_record_and_no_library(rule):
    ticks = synthetic.wave(3000)
    changed = pl.concat([ticks[:2501], synthetic.walk(3000)[2501:]])
    first, second = (mine(each, layers=LAYERS, rule=rule, until=ticks["time"][2000]) for each in (ticks, changed))
    assert first.to_bytes() == second.to_bytes()
    before = records(ticks, first)
    after = records(changed, first)
    assert calls(before[:1250])
    assert before[:1250] == after[:1250]
    assert before[1250] != after[1250]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (37.1, -1e5)])
def test_rescaling_changes_no_decision(rule, scale, shift):
    def decided(ticks):
        found = records(ticks, mine(ticks, layers=LAYERS, rule=rule, until=ticks["time"][2000]))
        return [record | {"reference": None, "library": None} for record in found]

    ticks = synthetic.wave(2600)
    plain = decided(ticks)
    assert calls(plain)
    assert decided(ticks.with_columns(pl.col("value") * scale + shift)) == plain


@pytest.mark.parametrize("rule", RULES)
def test_batching_changes_nothing(rule):
    library = wave_library() if rule == "weighted" else wave_library(rule=rule)
    frame = later(synthetic.waves(3, 400, seed=5)).sample(fraction=0.9, seed=0).sort("time")
    whole = sorted(records(frame, library), key=lambda record: record["id"])
    assert calls(whole)
    ticks = Ticks(
        np.r_[frame["series"].str.slice(1).cast(int), 0, 1, 2],
        np.r_[frame["time"].dt.epoch("us"), [END_OF_DATA_US] * 3],
        np.r_[frame["value"], [np.nan] * 3][:, None],
    )
    for seed, batch_count in enumerate([2, 9, 70, len(ticks)]):
        engine = Engine(library.layout)
        router = LibraryRouter(TaskSet.of(library.layout, library))
        found = []
        for name in ("s0", "s1", "s2"):
            engine.add_series(name)
        for rows in np.split(
            np.arange(len(ticks)), np.sort(np.random.default_rng(seed).choice(len(ticks), batch_count))
        ):
            written_us = ticks[rows].time_us + 10**6
            bars, uses, verdicts, _ = engine.resampler.resample_live(ticks[rows], written_us, END_OF_DATA_US)
            assert not verdicts.any()
            for outputs in engine.run_live(bars, uses, router, abstentions=True):
                found += outputs["decisions"].records
        assert sorted(found, key=lambda record: record["id"]) == whole


def test_records_fit_their_schema_and_give_their_reasons():
    library = wave_library()
    ticks = synthetic.wave(2400)
    found = records(ticks, library)
    for record in found:
        assert Decision.model_validate(record).model_dump(exclude_unset=True).keys() == record.keys()
        assert ("probabilities" in record) == (record.get("reason") != "warming_up")
        assert (record["kind"] == "abstain") == ("reason" in record) != ("confidence" in record)
        assert record["library"] == library.id
    reasons = [record.get("reason") for record in found]
    assert reasons[:1000] == ["warming_up"] * 31 + ["mined_period"] * 969
    assert set(reasons[1000:]) == {None, "below_confidence"}
    assert min(call["confidence"] for call in calls(found)) >= 0.7
    assert records(ticks, library, abstentions=False) == calls(found)
    assert len({record["id"] for record in found + records(ticks, library, app="other")}) == 2 * len(found)
    unanimous = records(later(ticks), wave_library(rule="unanimous"))
    assert {"no_match", "layers_disagree"} <= {record.get("reason") for record in unanimous}
    assert {call["kind"] for call in calls(unanimous)} == {"theme", "joint"}
    for call in calls(unanimous):
        votes = {layer["vote"] for layer in call["evidence"]["layers"].values()}
        assert call["kind"] == "theme" or votes == {call["outcome"]}


@pytest.mark.parametrize("values", [np.full(900, 5.0), np.arange(900.0), np.r_[np.zeros(899), 1e90]])
def test_constant_and_linear_series_can_be_mined_and_get_no_call(values):
    library = mine(synthetic.frame(values), layers=LAYERS)
    assert not calls(records(later(synthetic.frame(values)), library))


def test_a_long_gap_starts_the_windows_afresh():
    ticks = synthetic.wave(400)
    found = records(pl.concat([ticks[:200], later(ticks[200:])]), wave_library())
    assert [record.get("reason") == "warming_up" for record in found] == ([True] * 31 + [False] * 69) * 2


def test_a_rare_outcome_that_weakens_is_not_hidden_by_the_common_one():
    rng = np.random.default_rng(0)
    values = 0.3 * rng.standard_normal(14_000)
    sure = np.arange(14_000) < 7900
    for at in range(99, 13_990, 50):
        values[at] = -3
        values[at + 1] += 5 * (rng.random() < (0.97 if sure[at] else 0.4))
    ticks = synthetic.frame(values)
    asked = {"layers": LAYERS, "outcome": "above:3", "episodes": 512, "refits": 1}
    weakens_in_the_holdout = backtest(ticks, split=ticks["time"][10_000], **asked)
    assert weakens_in_the_holdout.run.libraries[0].policy.trust[0] < 0.8
    assert weakens_in_the_holdout.findings.by_outcome["above"].calls < 10
    weakens_after_it = backtest(ticks, split=ticks["time"][7900], **asked).findings
    assert weakens_after_it.finding in ("overconfident", "failed")
    assert "Calls of above stated" in weakens_after_it.verdict


def test_a_tick_with_a_wrong_year_does_not_stretch_the_mined_period():
    library = mine(pl.concat([synthetic.wave(), later(synthetic.wave(1))]), layers=LAYERS)
    assert library.id == wave_library().id
