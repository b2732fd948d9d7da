"""Input unlike anything mined gets no call, and one wild value costs hardly any calls."""

from functools import cache

import numpy as np
import pytest
import synthetic
from mined import calls, later, records

from tercet.miner import mine
from tercet.models.decisions.unevenness import JUMP, SPIKE, _smooth_reversals, measure_window

LAYERS = "12m,2m,1m"
FAULT = 600
"""The tick at which input goes wrong. The windows hold 288 ticks."""
VALUES = synthetic.wave(1200, seed=3)["value"].to_numpy()
HELPER = 20 + np.random.default_rng(0).standard_normal(3000)


@cache
def library_of(version):
    ticks = synthetic.wave(3000).with_columns(helper=HELPER)
    library = mine(ticks, layers=LAYERS, channels="helper", episodes=512)
    return library if version == 3 else library.model_copy(update={"input_limits": None})


def decided(values=VALUES, helper=HELPER[:1200], version=3, name=None):
    """The records from the close that holds the fault on."""
    return records(later(synthetic.frame(values, name, helper=helper)), library_of(version))[FAULT // 2 :]


def reasons(found):
    return {record.get("reason") for record in found}


def changed(values, scale, offset):
    return np.r_[values[:FAULT], values[FAULT:] * scale + offset]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (0.001, 0), (1, 5000), (-30, 0)])
def test_a_sudden_change_of_scale_or_offset_gets_no_call(scale, offset, version):
    found = decided(changed(VALUES, scale, offset), version=version)
    # A library without ranges cannot tell a fall to nearly zero from a large move, until the series stays there.
    first = 6 if version == 2 and scale < 1 else 0
    assert reasons(found[first:96]) == {"unfamiliar_input"}


def test_a_change_that_stays_near_the_mined_range_gets_calls_again_once_the_windows_are_past_it():
    found = decided(changed(VALUES, 1, 150))
    assert reasons(found[:96]) == {"unfamiliar_input"}
    assert [each.get("outcome") for each in found[150:]] == [each.get("outcome") for each in decided()[150:]]


@pytest.mark.parametrize("scale", [1000, 0.001])
def test_a_mined_series_gets_no_call_for_as_long_as_it_is_far_from_its_range(scale):
    assert reasons(decided(VALUES * scale)) == {"unfamiliar_input"}
    assert len(calls(decided(VALUES * scale, name="another"))) == len(calls(decided()))


@pytest.mark.parametrize(("version", "jitter"), [(2, 0), (3, 0), (3, 0.01)])
def test_a_stuck_sensor_gets_no_call_even_once_it_fills_the_windows(version, jitter):
    stuck = VALUES[FAULT - 1] + jitter * np.random.default_rng(0).standard_normal(len(VALUES) - FAULT)
    assert reasons(decided(np.r_[VALUES[:FAULT], stuck], version=version)[6:]) == {"unfamiliar_input"}


def test_a_level_that_sinks_through_zero_over_a_season_keeps_its_calls():
    assert "unfamiliar_input" not in reasons(decided(VALUES - np.linspace(0, 110, len(VALUES))))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (1, 273.15)])
def test_a_covariate_in_another_unit_gets_no_call(scale, offset, version):
    assert reasons(decided(helper=changed(HELPER[:1200], scale, offset), version=version)) == {"unfamiliar_input"}


@pytest.mark.parametrize("version", [2, 3])
def test_growth_and_new_records_lose_hardly_any_calls(version):
    grown = VALUES * np.geomspace(1, 3, len(VALUES))
    assert "unfamiliar_input" not in reasons(decided(version=version))
    assert np.mean([each.get("reason") == "unfamiliar_input" for each in decided(grown, version=version)]) < 0.02


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("wild", [1e5, -9876, 1e30])
@pytest.mark.parametrize("channel", ["values", "helper"])
def test_one_wild_value_costs_only_its_own_close(channel, wild, version):
    corrupted = {"values": VALUES, "helper": HELPER[:1200]}[channel].copy()
    corrupted[FAULT + 1] = wild
    clean = decided(version=version)[:144]
    found = decided(**{channel: corrupted}, version=version)[:144]
    assert found[0]["reason"] == "unfamiliar_input"
    assert "unfamiliar_input" not in reasons(found[1:])
    same = [ours.get("outcome") == theirs.get("outcome") for ours, theirs in zip(found, clean, strict=True)]
    assert len(calls(found)) >= 0.96 * len(calls(clean))
    assert np.mean(same) > 0.9


@pytest.mark.parametrize("wild", [0, 200])
def test_a_wild_value_that_is_small_beside_a_slow_swing_costs_only_its_own_close(wild):
    minutes = np.arange(4000)
    values = 100 + 40 * np.sin(minutes / 15) + np.random.default_rng(0).standard_normal(len(minutes))
    library = mine(synthetic.frame(values[:3000]), layers=LAYERS, episodes=256)
    values[3500] = wild
    assert [each.get("reason") for each in records(synthetic.frame(values), library)].count("unfamiliar_input") <= 1


def test_a_mild_outlier_in_a_smooth_series_does_not_distort_the_warnings_after_it():
    """It is no spike beside A's steps. Left in, it inflates the unit of the windows, so the level seems nearer."""
    swings = np.convolve(np.random.default_rng(0).standard_normal(5040), np.hanning(41), "valid")
    values = 100 + 10 * swings / swings.std()
    library = mine(synthetic.frame(values[:3000]), layers=LAYERS, outcome="rises_above:110", horizon=3, episodes=256)
    corrupted = values.copy()
    corrupted[3001::50] -= 25

    def probabilities(values, library):
        found = records(synthetic.frame(values), library)[1501:]
        past_outlier = (each for index, each in enumerate(found, 1) if index % 25)
        return np.array([each.get("probabilities", {}).get("crosses", np.nan) for each in past_outlier])

    clean = probabilities(values, library)
    unscreened = library.model_copy(update={"input_limits": library.input_limits.model_copy(update={"reversal": []})})
    error, raw_error = (np.nanmean(np.abs(probabilities(corrupted, each) - clean)) for each in (library, unscreened))
    assert error < raw_error / 3
    np.testing.assert_array_equal(clean, probabilities(values, unscreened))


def test_a_series_that_always_had_bursts_keeps_its_calls():
    rng = np.random.default_rng(0)
    values = 0.01 * rng.standard_normal(5000)
    for start in range(100, 4990, 70):
        values[start : start + 6] += rng.uniform(50, 100) * np.array([1, 1, 0.5, 0.5, 0.2, 0.2])
    library = mine(synthetic.frame(values[:4000]), layers=LAYERS, episodes=512)
    for each in (library, library.model_copy(update={"input_limits": None})):
        assert "unfamiliar_input" not in reasons(records(synthetic.frame(values), each))


def test_the_kernel_agrees_with_plain_numpy():
    for window in np.random.default_rng(0).standard_t(2, (200, 24)):
        steps = np.sort(np.abs(np.diff(window)))
        measures = measure_window(window)
        assert measures[SPIKE] == pytest.approx(abs(window[-1] - np.median(window[-5:])) / steps[-5])
        ranges = np.ptp(window) / np.array([np.ptp(window[:12]), np.ptp(window[:8]), np.ptp(window[-6:])])
        assert measures[JUMP:] == pytest.approx([steps[-1] / steps[-5], *ranges, 1])


def test_reversals_agree_with_plain_numpy():
    for window in np.random.default_rng(0).standard_normal((50, 24)).cumsum(axis=1):
        medians = np.median(np.lib.stride_tricks.sliding_window_view(window, 3), axis=1)
        assert _smooth_reversals(window.copy(), np.inf) == np.abs(window[1:-1] - medians).max()
        for index in (0, 1, 11, 22, 23):
            smoothed = window.copy()
            smoothed[index] += 100
            _smooth_reversals(smoothed, 50.0)
            assert np.flatnonzero(smoothed != window).tolist() in ([index], [])
            assert (smoothed[index] - window[index] > 50) == (index == 23)  # the newest may begin a lasting change
