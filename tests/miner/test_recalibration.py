"""Each series' confidence is corrected by its own outcomes."""

import numpy as np
import pytest
import synthetic
from mined import calls, later, records, wave_library, without_recalibration
from scipy.optimize import minimize
from scipy.special import expit, logit

from tercet.miner import explain
from tercet.models.decisions.recalibration import (
    MAX_OVERLAP,
    NEUTRAL,
    NEW_SCALER,
    PlattScaling,
    is_sampled,
    learn_in_order,
    rescale,
)
from tercet.schemas.time import HOUR_US


def overconfidence(ticks, library):
    """Stated confidence less the hit rate, among the calls under 90%, once 500 outcomes are known."""
    closes = ticks["value"].to_numpy()[1::2]
    found = records(ticks, library)[500:-1]
    moves = np.diff(closes)[500:]
    excesses = [
        record["confidence"] - (record["outcome"] == ("up" if move > 0 else "down"))
        for record, move in zip(found, moves, strict=True)
        if record["kind"] != "abstain" and record["confidence"] < 0.9
    ]
    assert len(excesses) > 400
    return np.mean(excesses)


@pytest.mark.parametrize("noise", [0.1, 0.5], ids=["easier", "harder"])
def test_a_series_unlike_the_mined_one_gets_confidence_that_comes_true(noise):
    ticks = later(synthetic.wave(8000, seed=3, noise=noise))
    assert abs(overconfidence(ticks, without_recalibration(wave_library()))) > 0.05
    assert abs(overconfidence(ticks, wave_library())) < 0.035


def test_an_explanation_shows_the_probabilities_before_recalibration_too():
    ticks = later(synthetic.wave(2000, seed=3, noise=0.42))
    call = calls(records(ticks, wave_library()))[-1]
    recalibrated = explain(call["id"], ticks, wave_library())
    plain = str(explain(call["id"], ticks, without_recalibration(wave_library())))
    assert recalibrated.record == call
    assert "recalibration" not in plain
    assert plain.splitlines()[1].replace("Probabilities", "this series' own outcomes") in str(recalibrated)


def test_a_series_like_the_mined_one_is_changed_little():
    ticks = later(synthetic.wave(4000, seed=3))
    plain = {record["id"]: record for record in calls(records(ticks, without_recalibration(wave_library())))}
    found = calls(records(ticks, wave_library()))
    changes = [record["confidence"] - plain[record["id"]]["confidence"] for record in found if record["id"] in plain]
    assert len(changes) > 0.95 * len(plain)
    assert np.mean(np.abs(changes)) < 0.02  # so small a library is itself two or three points off


def learnt(probabilities, happened):
    """One series' own slope and bias after these outcomes, and those that were applied after each."""
    scalers = np.array([NEW_SCALER])
    rows = np.arange(len(happened))
    applied = np.empty((len(rows), 2))
    learn_in_order(scalers, 0 * rows, rows, happened, probabilities, probabilities, 1, applied)  # no skill, so no drift
    return scalers[0, :2], applied


def test_probabilities_that_come_true_are_mostly_left_as_they_are():
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.55, 0.95, 20_000)
    _, applied = learnt(probabilities, rng.random(20_000) < probabilities)
    assert PlattScaling(applied).is_neutral.mean() > 0.7


@pytest.mark.parametrize(("slope", "bias", "centre"), [(0.6, 0, 1.5), (1.5, 0.2, 1), (1, -0.7, -2)])
def test_the_online_steps_come_near_a_batch_logistic_regression(slope, bias, centre):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(centre, 1, 3000)
    happened = rng.random(3000) < expit(slope * log_odds + bias)
    (online_slope, online_bias), _ = learnt(expit(log_odds), happened)

    weights = (1 - 1 / 500) ** np.arange(3000)[::-1]
    signs = np.where(happened, 1, -1)

    def loss(both):
        prior = np.square(both - NEUTRAL).sum() / (2 * 0.25**2)
        return weights @ np.logaddexp(0, -signs * (both[0] * log_odds + both[1])) + prior

    fitted = minimize(loss, NEUTRAL).x
    online = expit(online_slope * log_odds + online_bias)
    assert np.abs(online - expit(fitted[0] * log_odds + fitted[1])).mean() < 0.015


def test_the_other_outcomes_share_what_is_left():
    probabilities = np.array([[0.1, 0.6, 0.3]])
    likeliest = expit(0.5 * logit(0.6) + 0.3)
    scaled = rescale(probabilities, PlattScaling(np.array([[0.5, 0.3]])))
    assert scaled[0] == pytest.approx([(1 - likeliest) / 4, likeliest, (1 - likeliest) * 3 / 4])
    rare = rescale(np.array([[0.2, 0.8]]), PlattScaling(np.array([[1, 1]]), is_crossing=True))
    assert rare[0, 0] == pytest.approx(expit(logit(0.2) + 1))


def test_a_long_horizon_is_sampled_at_every_time_of_day():
    hours = np.arange(24 * 1000)
    sampled = is_sampled(hours * HOUR_US, np.full(len(hours), 0.8), horizon=24)
    assert np.bincount(hours[sampled] % 24) / 1000 == pytest.approx(MAX_OVERLAP / 24, abs=0.04)
