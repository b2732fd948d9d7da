"""Noise gets no calls, however it was recorded and whatever is asked of it."""

from collections import Counter
from itertools import product

import noise
import numpy as np
import polars as pl
import pytest
import synthetic
from mined import calls, later, records
from scipy.signal import lfilter

from tercet.miner import backtest, mine
from tercet.miner.dataset import Dataset
from tercet.miner.job import MiningJob
from tercet.miner.random_walk import compare_with_random_walk
from tercet.reports.library import describe_policy
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library
from tercet.schemas.settings import Options

SMALL = {"episodes": 256, "layers": noise.LAYERS}


@pytest.mark.parametrize(
    ("kind", "outcome", "seed", "explained_by"),
    [
        ("bounce", "direction", 0, "bounce"),
        ("plain", "above", 0, "random_walk"),
        ("ties", "below", 1, "random_walk"),
    ],
)
def test_calls_that_come_true_on_a_random_walk_prove_nothing(kind, outcome, seed, explained_by):
    ticks = noise.walk(kind, 6000, seed)
    library = mine(ticks, **SMALL, **noise.question(outcome, ticks, 0.8))
    assert library.validation.check.p_value < 0.01
    assert Library.from_bytes(library.to_bytes()).policy.explained_by == explained_by
    assert ("bid and ask" in " ".join(describe_policy(library))) == (explained_by == "bounce")
    assert not calls(records(later(ticks[:1000]), library))


def test_bounce_proves_nothing_where_buys_follow_buys():
    rng = np.random.default_rng(0)
    sides = np.where(rng.random(30_000) < 0.7, 1, -1).cumprod()
    ticks = synthetic.frame(1000 + rng.standard_normal(len(sides)).cumsum() + 5 * sides)
    assert mine(ticks, layers="1h,10m,2m", episodes=256).policy.explained_by == "bounce"


@pytest.mark.parametrize(("decay", "sensor_noise"), [(0.9, 0), (0.95, 1.5)])
def test_a_return_to_the_mean_that_takes_many_ticks_is_skill(decay, sensor_noise):
    shocks, errors = np.random.default_rng(0).standard_normal((2, 30_000))
    values = lfilter([1], [1, -decay], shocks) + sensor_noise * errors
    assert any(mine(synthetic.frame(values), layers="1h,10m,2m", episodes=256).policy.proven)


def test_a_lean_that_is_always_wrong_is_no_skill():
    job = MiningJob.of(Options({"layers": synthetic.LAYERS}))
    dataset = Dataset(job.read([synthetic.wave(2000)]), job.layout, job.question, job.window)
    examples = dataset.examples(dataset.usable_rows())
    lean = np.sign(examples.moves.from_next)
    assert compare_with_random_walk(lean, examples, job.question).p_value < 0.01
    assert compare_with_random_walk(-lean, examples, job.question).p_value > 0.5


def test_a_sessions_first_bar_of_one_tick_is_not_scored_as_flat():
    result = backtest(noise.walk("sessions", 4000), entry="next", refits=1, **SMALL)
    assert result.findings.finding == "no_skill"
    assert "flat" not in result.frame()["actual"]


def test_the_next_entry_is_refused_where_every_bar_has_one_tick():
    with pytest.raises(TercetError, match="one tick in each B bar"):
        mine(synthetic.wave(), layers="4m,1m,1m", entry="next")


def test_real_skill_that_lasts_one_tick_is_kept():
    weekend = np.arange(900) % 7 > 4
    values = 100 - 30 * weekend + np.random.default_rng(0).normal(0, 4, 900)
    assert mine(synthetic.frame(values), layers="7m,1m,1m").policy.proven == [True, True, False]


@pytest.mark.parametrize("cycle", [np.arange(24) < 8, np.arange(30)], ids=["on and off", "fills and is emptied"])
def test_a_sharp_cycle_is_not_taken_for_bounce(cycle):
    library = mine(synthetic.frame(np.resize(cycle, 4000).astype(float)), layers="6m,1m,1m", episodes=256)
    assert library.policy.proven[1]


def test_a_crossing_is_proven_by_the_trends_of_the_whole_history_if_its_holdout_has_few():
    rng = np.random.default_rng(0)
    values = 100 + 4 * rng.standard_normal(6000)
    for start in [*range(100, 4600, 150), 5000, 5500]:
        values[start : start + 100] -= 60 * np.hanning(100)
    assert mine(synthetic.frame(values), outcome="below:70", **SMALL).policy.proven[0]


def test_a_bouncing_series_is_muted_in_a_pool_that_has_skill():
    ticks = pl.concat([synthetic.wave(3000, name="wave"), noise.walk("bounce", 3000, 1, name="trades")])
    policy = mine(ticks, layers=synthetic.LAYERS, episodes=256).policy
    assert any(policy.proven)
    assert policy.muted == ("trades",)


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("options", [{}, {"rule": "unanimous"}, {"min_confidence": 0.51}], ids=str)
def test_at_most_5_of_100_random_walks_yield_a_library_that_can_call(options):
    calling = 0
    for seed in range(100):
        kind = ("gaussian", "heavy_tailed", "clustered")[seed % 3]
        ticks = (600, 2000, 6000, 12_000)[seed % 4]
        library = mine(synthetic.walk(ticks, seed, kind=kind), layers=synthetic.LAYERS, horizon=1 + seed % 5, **options)
        calling += any(library.policy.proven)
    print(f"{calling} of 100 random walks can call with {options}")
    assert calling <= 5


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_at_most_5_in_100_walks_get_a_call_under_every_recording_outcome_and_entry():
    findings = Counter()
    calling = []
    cases = list(product(noise.KINDS, ("last", "next"), (1, 3), noise.OUTCOMES))
    for seed, (kind, entry, horizon, outcome) in enumerate(cases):
        ticks = noise.walk(kind, (2500, 4000, 6000)[seed % 3], seed)
        asked = noise.question(outcome, ticks, 0.56) | {"entry": entry, "horizon": horizon}
        result = backtest(ticks, refits=1, **SMALL, **asked)
        findings[result.findings.finding] += 1
        if any(result.run.libraries[0].policy.proven) or result.findings.finding == "works":
            calling.append((kind, outcome, entry, seed))
    print(f"{len(calling)} of {len(cases)} walks can call: {calling}. Findings: {dict(findings)}")
    assert len(calling) <= 0.05 * len(cases)
