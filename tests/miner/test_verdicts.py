"""A backtest's verdict, and its sample of a large history."""

import re
from functools import cache

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import records
from synthetic import LAYERS

from tercet.miner import backtest, dataset, mine, walk_forward
from tercet.models.statistics import score_calls, z_score
from tercet.reports.library import describe_policy, summarise_library
from tercet.reports.verdict import VerdictInputs, reach_verdict
from tercet.schemas.backtest import Recall
from tercet.schemas.settings.mining import OutcomeSpec
from tercet.schemas.time import DAY_US


@cache
def crossing():
    return backtest(synthetic.wave(4000), layers=LAYERS, outcome="above:110", horizon=2, refits=1, episodes=512)


def test_a_crossings_verdict_leads_with_the_crossing_and_gives_its_recall():
    found = crossing().findings
    frame = crossing().frame()
    happened = frame.filter(actual="above")
    recall = found.recall["above"]
    assert (recall.happened, recall.called) == (len(happened), len(happened.filter(outcome="above")))
    own = found.by_outcome["above"]
    leading = found.verdict.split("not_above")[0]
    assert "calls of above" in leading.split(". ")[0]
    assert f"Calls of above stated {own.stated:.1%}, and came true {own.hit_rate:.1%}" in leading
    assert f"recall was {recall.called / recall.happened:.0%}" in leading
    assert f"{found.calls.hit_rate:.1%}" not in crossing().html().split("</header>")[0]


def test_a_librarys_summary_gives_the_crossings_own_holdout_score():
    library = crossing().run.libraries[0]
    assert f"above: {library.validation.by_outcome[0].calls} calls" in " ".join(summarise_library(library))
    unproven = library.model_copy(update={"policy": library.policy.model_copy(update={"proven": [False, True]})})
    assert "It never calls above" in " ".join(summarise_library(unproven))


def test_base_rates_are_those_of_the_test_and_add_up():
    found = crossing().findings
    assert found.by_outcome["above"].base_rate == pytest.approx((crossing().frame()["actual"] == "above").mean())
    assert sum(own.base_rate for own in found.by_outcome.values()) == pytest.approx(1)
    assert re.search(r"(?m)^commonest outcome", repr(crossing()))


def scored(calls, hits, stated, base):
    times = np.arange(calls)
    rates = np.full(calls, base)
    is_hit = times * hits // max(calls, 1) < (times + 1) * hits // max(calls, 1)
    return score_calls(5000, is_hit, np.full(calls, stated), rates, rates, times, times + 1)


@pytest.mark.parametrize(
    ("calls", "hits", "finding", "words"),
    [
        (43, 35, "works", "kept its word"),
        (43, 31, "works", "may promise too much"),
        (430, 310, "overconfident", "promised more"),
        (0, 0, "no_skill", "never have called above"),
    ],
)
def test_easy_calls_of_the_opposite_do_not_decide_a_finding(calls, hits, finding, words):
    inputs = VerdictInputs(
        outcome=OutcomeSpec.parse("above:5"),
        calls=scored(4000 + calls, 3980 + hits, 0.99, 0.9),
        by_outcome={"above": scored(calls, hits, 0.81, 0.1), "not_above": scored(4000, 3980, 0.995, 0.9)},
        recall={"above": Recall(happened=500, called=hits, rate=hits / 500)},
        unproven=scored(0, 0, 0, 0),
        random_walk_p_value=0,
        noise_kind="random_walk",
        baselines=[],
        by_entry={},
        drifted=0,
        unfamiliar=0,
        horizons=5000,
        history_us=DAY_US,
        history_needed_us=None,
    )
    found, verdict = reach_verdict(inputs)
    assert found == finding
    assert words in verdict.split(". ")[0]


def test_skill_that_is_not_proven_yet_is_proven_by_the_history_that_the_verdict_asks_for():
    asked = {"layers": LAYERS, "horizon": 5, "episodes": 256}
    ticks = synthetic.wave(6000)
    result = backtest(ticks[:520], refits=1, **asked)
    found = result.findings
    assert found.finding == "not_proven"
    assert "more than there is" in found.verdict
    assert describe_policy(result.run.libraries[0])[0].startswith("Skill is not proven yet")
    assert any(mine(ticks[: 520 + round(found.more_history_days * 1440)], **asked).policy.proven)


def test_a_few_sure_calls_on_a_random_walk_are_no_skill_rather_than_not_proven():
    minutes = np.arange(12_000)
    steps = np.random.default_rng(0).standard_normal(len(minutes))
    is_lull = minutes % 240 < 2
    ticks = synthetic.frame(1000 + np.where(is_lull, 0, steps).cumsum(), lull=np.roll(is_lull, -2) * 1.0)
    found = backtest(ticks, layers=LAYERS, min_move="0.3", channels="lull", refits=1, episodes=256).findings
    assert 0 < found.withheld.independent_calls < 50
    assert found.withheld.p_value < 0.01
    assert found.finding == "no_skill"


def test_a_level_that_is_always_passed_is_no_lack_of_skill():
    found = backtest(synthetic.wave(1500), layers=LAYERS, outcome="above:1", refits=1, episodes=256).findings
    assert found.finding == "unclear"
    assert "always happened" in found.verdict


def test_the_report_gives_a_theme_its_rate_on_later_data():
    library = crossing().run.libraries[0]
    theme = library.model.themes[0]
    actual = {f"{time:%Y-%m-%dT%H:%M:%SZ}": name for time, name in crossing().frame().select("time", "actual").rows()}
    hits = [
        actual[record["time"]] == library.question.outcome.classes[theme.outcome]
        for record in records(synthetic.wave(4000), library)
        if record["time"] in actual
        and set(theme.name.split("-")) <= {layer["pattern"] for layer in record["evidence"]["layers"].values()}
    ]
    row = crossing().html().split(f"<td>{theme.name}</td>")[1].split("</tr>")[0]
    assert f">{len(hits)}</td>" in row
    assert f"<b>{np.mean(hits):.1%}</b>" in row


@pytest.mark.parametrize("min_sample_size", [60_000, 200], ids=["whole dataset", "thinned dataset"])
def test_a_sample_of_series_gets_the_drift_rule_of_a_replay(min_sample_size, monkeypatch):
    steady = synthetic.waves(8, 1400)
    changed = pl.concat([synthetic.walk(1400, seed, f"s{seed}")[900:] for seed in range(8)])
    ticks = pl.concat([steady.filter(pl.col("time") < changed["time"][0]), changed])
    monkeypatch.setattr(walk_forward, "_MAX_TESTED_CLOSES", 1900)
    monkeypatch.setattr(dataset, "_MIN_SAMPLE_SIZE", min_sample_size)
    result = backtest(ticks, layers=LAYERS, split=steady["time"][8 * 800], refits=1, episodes=256, examples=1000)
    tested = result.frame()
    assert result.findings.sample == "6 series, chosen at random and tested whole"
    replayed = records(ticks, result.run.libraries[0])
    for (name,), own in tested.group_by("series"):
        assert own["reason"].to_list() == [each.get("reason") for each in replayed if each["series"] == name][400:-1]
    assert "drifted" in tested["reason"]


def test_a_long_series_is_sampled_in_unbroken_stretches(monkeypatch):
    monkeypatch.setattr(walk_forward, "_MAX_TESTED_CLOSES", 120)
    result = backtest(synthetic.wave(2000), layers=LAYERS, refits=1, episodes=256)
    steps = result.frame()["time"].diff().dt.total_minutes()
    assert (len(steps), (steps > 2).sum()) == (120, 5)
    assert "6 unbroken stretches" in repr(result)


def test_a_z_score_equals_its_naive_twin():
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(0, 60, 200))
    untils = times + rng.integers(1, 5, 200)
    terms = rng.standard_normal(65)[times] + 0.3
    overlap = (times[:, None] < untils) & (times < untils[:, None])
    assert z_score(terms, times, untils) == pytest.approx(terms.sum() / np.sqrt(terms @ overlap @ terms))
