"""The parts of the ensemble, each against a plain twin or a known truth."""

from collections import defaultdict

import numpy as np
import pytest
from forecasts.naive_ensemble import Ensemble, forecast_once
from models.naive_dtw import cheapest_path

from tercet.models.bars.grid import make_grid
from tercet.models.bars.windows import BarSeries
from tercet.models.forecasts.autoregression import fit_autoregression
from tercet.models.forecasts.closures import find_skips
from tercet.models.forecasts.ensemble import CLOSE, initial_params
from tercet.models.forecasts.features import FIRST_SURPRISE, ForecastInputBuilder
from tercet.models.forecasts.neighbours import NeighbourForecaster
from tercet.models.forecasts.series_params import fit_series_params
from tercet.models.forecasts.state import ForecastState, step_ensembles
from tercet.schemas.library.forecasts import Smoothing
from tercet.schemas.records import MEMBERS
from tercet.schemas.time import HOUR_US, Span

HOUR = Span(HOUR_US)


def test_the_inputs_equal_those_of_a_slow_twin():
    rng = np.random.default_rng(0)
    numbers = np.flatnonzero(rng.random(1500) < 0.9) - 700  # either side of 1970
    values = 50 + 9 * np.sin(numbers * 2 * np.pi / 24) + rng.standard_normal(len(numbers))
    bars = BarSeries((numbers + 1) * HOUR_US, values, np.arange(len(values)) % 900)
    grid = make_grid(HOUR)
    params = fit_series_params(bars, grid, HOUR, 200, 168).model_copy(update={"coefficients": rng.random(27).tolist()})
    assert params.lags == (168, 24)
    found = ForecastInputBuilder(grid, [params]).build(bars, np.arange(len(bars)), np.zeros(len(bars), int))
    profile = params.season.profile.astype(float)
    offsets = params.offsets.astype(float) * params.unit

    for close in range(0, len(bars), 7):
        known = slice(close - bars.bars_before[close], close + 1)
        target = numbers[close] + 1
        seen = values[known]
        when = numbers[known]
        ratios = seen / profile[when % 168] * profile[target % 168]
        surprises = np.diff(seen - offsets[when % 168])
        now = offsets[when[-1] % 168]
        expected = [offsets[target % 168] - now, ratios[-1] - seen[-1], params.level + now - seen[-1]]
        expected += [ratios[-16:].mean() - ratios[-1], params.unit, *padded(surprises, 12), *padded(np.diff(ratios), 4)]
        ago = [when.tolist().index(target - lag) if target - lag in when else None for lag in params.lags]
        expected += [value for at in ago for value in padded(surprises[: at or 0], 3)]
        assert found.features[close] == pytest.approx(expected, abs=1e-9)
        assert found.members[close, 2] == pytest.approx(seen[-1] + np.dot(expected, params.coefficients))
        np.testing.assert_equal(found.members[close, 1], next((seen[at] for at in ago if at is not None), np.nan))
        np.testing.assert_equal(found.windows[close], np.r_[np.full(16, np.nan), seen][-16:] / params.unit)
        assert found.clocks[close].tolist() == [target - 1, target, target * HOUR_US, target * HOUR_US]


@pytest.mark.parametrize("period", [0, 7])
@pytest.mark.parametrize("in_logs", [False, True])
def test_smoothing_equals_a_slow_twin(period, in_logs):
    rng = np.random.default_rng(7)
    numbers = np.flatnonzero(rng.random(300) < 0.9) - 100
    values = np.where(numbers == -60, -1, 20 + numbers % 7 + rng.random(len(numbers)))
    bars = BarSeries((numbers + 1) * HOUR_US, values, np.arange(len(values)))
    grid = make_grid(HOUR)
    smoothing = Smoothing(period=period, season_gain=0.3, trend_gain=0.1, taken_back=0.6, in_logs=in_logs)
    params = fit_series_params(bars, grid, HOUR, 200, 0).model_copy(update={"smoothing": smoothing})
    found = (
        ForecastInputBuilder(grid, [params]).build(bars, np.arange(len(bars)), np.zeros(len(bars), int)).members[:, 3]
    )

    for close in range(0, len(bars), 11):
        seen = values[: close + 1][-160:]
        when = numbers[: close + 1][-160:]
        uses_logs = in_logs and seen.min() > 0
        forth = np.log if uses_logs else np.array
        back = np.exp if uses_logs else float
        usual = defaultdict(float)
        counts = defaultdict(int)
        trend = 0
        error = 0
        for move, slot in zip(np.diff(forth(seen)), when[1:] % (period or 1), strict=True):
            counts[slot] += 1
            surprise = move - usual[slot]
            first = period and counts[slot] == 1
            error = 0 if first else surprise - trend + 0.6 * error
            usual[slot] += max(0.3, 1 / counts[slot]) * surprise if period else 0
            trend += 0 if first else max(0.1, 0 if period else 1 / (counts[slot] + 3)) * (surprise - trend)
        expected = forth(seen[-1]) + usual[(when[-1] + 1) % (period or 1)] + trend - 0.6 * error
        assert found[close] == pytest.approx(back(expected))


def test_closed_hours_are_found_in_spite_of_strays_and_not_in_random_holes():
    rng = np.random.default_rng(8)
    hours = np.arange(168 * 30)
    skips = find_skips(hours[(hours % 24 < 8) | (rng.random(len(hours)) < 0.005)], 24, 168)
    assert skips[:8].tolist() == [0] * 7 + [16]
    holed = [hours[:length][rng.random(length) < share] for length in (60, 400, 5000) for share in (0.3, 0.6, 0.9) * 20]
    assert np.mean([len(find_skips(each, 24, 168)) > 0 for each in holed]) < 0.03


def padded(values, count):
    return [*values[::-1], *[0] * count][:count]


def test_the_neighbours_moves_equal_those_of_a_slow_twin():
    rng = np.random.default_rng(1)
    past = rng.standard_normal(120).cumsum().astype(np.float32)
    windows = rng.standard_normal((4, 16)).cumsum(axis=1)
    origins = np.arange(15, 119)

    def shape(window):
        return ((window - 0.7 * window[-1]) * np.geomspace(0.25, 1, 16))[:, None]

    for window, found in zip(
        windows, NeighbourForecaster(past, origins).moves(windows + 3, np.full(4, 3.0)), strict=True
    ):
        near = sorted(origins, key=lambda at: cheapest_path(shape(window), shape(past[at - 15 : at + 1]), 1))[:5]
        assert found == pytest.approx(np.mean(sorted(past[at + 1] - past[at] for at in near)[1:4]), abs=1e-5)


def test_the_regression_finds_a_true_term_through_outliers_and_none_in_noise():
    rng = np.random.default_rng(2)
    features = rng.standard_normal((3000, 27))
    noise = rng.standard_t(1.5, 3000)
    coefficients, _ = fit_autoregression(features, 0.8 * features[:, FIRST_SURPRISE] + noise)
    assert coefficients == pytest.approx(0.8 * (np.arange(27) == FIRST_SURPRISE), abs=0.1)
    assert np.abs(fit_autoregression(features, noise)[0]).sum() < 0.1


def run_ensemble(actuals, members, coverage=0.9):
    """Each forecast's error and whether its range held, with the state stored and read back along the way."""
    state = ForecastState.begin("", coverage, initial_params(1, coverage))
    closes = np.zeros(len(actuals), CLOSE)
    closes["number"] = np.arange(len(actuals))
    closes["actual"][1:] = actuals[:-1]
    closes["usual_move"] = 1
    forecasts = closes["forecast"]
    forecasts["target_number"] = closes["number"] + 1
    forecasts["members"] = np.c_[members, np.full(len(members), np.nan)]
    forecasts["spread"] = 1
    for first in range(0, len(closes), 50):
        step_ensembles([state], closes[first : first + 50], defaultdict(float))
        state = ForecastState.read(bytes(state))
    return np.abs(forecasts["value"] - actuals), (forecasts["lower"] <= actuals) & (actuals <= forecasts["upper"])


def eventful_closes(rng, count, series):
    """Closes with missing members, gaps, outliers, sharp seasonal moves and changes of scale."""
    closes = np.zeros(count, CLOSE)
    closes["series"] = rng.integers(series, size=count)
    sizes = np.repeat([1, 300, 1, 0, 1], count // 5)
    for own in range(series):
        is_own = closes["series"] == own
        closes["number"][is_own] = rng.choice([1, 2], is_own.sum(), p=[0.95, 0.05]).cumsum()
    closes["actual"] = 2 + sizes * rng.standard_normal(count)
    closes["is_outlier"], closes["is_rival"] = rng.random((2, count)) < 0.05
    closes["usual_move"] = 1.5
    closes["season_move"] = 500 * (rng.random(count) < 0.03)
    members = 2 + sizes[:, None] * rng.standard_normal((count, 8)) * rng.random(8) / 2
    members[:, 1] += closes["season_move"]
    members[:, 1:][rng.random((count, 7)) < 0.1] = np.nan
    members[: count // 10, -1] = np.inf
    forecasts = closes["forecast"]
    forecasts["target_number"] = closes["number"] + 1
    forecasts["members"] = members
    forecasts["spread"] = rng.uniform(0.5, 2, count)
    forecasts["never_negative"] = closes["series"] > 0
    return closes


def test_the_ensembles_equal_a_slow_twin_however_their_closes_are_batched():
    rng = np.random.default_rng(10)
    closes = eventful_closes(rng, 1500, series=3)
    twins = [Ensemble(initial_params(1, 0.8), 0.8) for _ in range(3)]
    expected = [twins[close["series"]].step(close) for close in closes]
    results = []
    for size in (1, 7, 1500):
        states = [ForecastState.begin("", 0.8, initial_params(1, 0.8)) for _ in range(3)]
        own = closes.copy()
        for first in range(0, len(own), size):
            step_ensembles(states, own[first : first + size], defaultdict(float))
            states = [ForecastState.read(bytes(state)) for state in states]
        results.append((own["forecast"][["lower", "value", "upper"]].tolist(), list(map(bytes, states))))
    assert results[0] == results[1] == results[2]
    np.testing.assert_allclose(results[0][0], expected, rtol=1e-6, atol=1e-6)


def test_it_follows_the_best_member_when_that_changes_and_ignores_a_wild_one():
    rng = np.random.default_rng(3)
    noise = rng.standard_normal(3000)
    members = 5 * rng.standard_normal((3000, 7))
    members[:1500, 2] = 0
    members[1500:, 4] = 0
    members[:, 1] = 1e12
    members[::3, 3] = np.nan
    errors, _ = run_ensemble(noise, members)
    for settled in slice(100, 1500), slice(2200, None):
        assert errors[settled].mean() < 1.03 * np.abs(noise[settled]).mean()


def test_a_member_that_was_bad_for_long_soon_leads_once_it_is_good():
    rng = np.random.default_rng(9)
    members = np.full((1300, 7), 100.0)
    members[:, 0] = 3 * rng.standard_normal(1300)
    members[1000:, 2] = 0
    errors, _ = run_ensemble(rng.standard_normal(1300), members)
    assert errors[1050:].mean() < 1


def test_it_beats_members_whose_errors_offset_each_other():
    rng = np.random.default_rng(4)
    shared = rng.standard_normal((2000, 1))
    errors, _ = run_ensemble(0.1 * rng.standard_normal(2000), shared * [1, 2, 2, 3, 3, 3, 3])
    assert errors[1000:].mean() < 0.3 * np.abs(shared).mean()


@pytest.mark.parametrize("coverage", [0.6, 0.9, 0.98])
@pytest.mark.parametrize("kind", ["heavy tails", "jumps in scale", "growth", "skew"])
def test_the_range_keeps_its_coverage(kind, coverage):
    rng = np.random.default_rng(5)
    actuals = {
        "heavy tails": rng.standard_t(1.5, 3000),
        "jumps in scale": rng.standard_normal(3000) * np.repeat([1, 100, 0.01, 1, 1e4, 1], 500),
        "growth": rng.standard_normal(3000) * 1.01 ** np.arange(3000),
        "skew": rng.lognormal(0, 1, 3000),
    }[kind]
    _, inside = run_ensemble(actuals, np.zeros((3000, 7)), coverage)
    assert inside.mean() == pytest.approx(coverage, abs=0.025)


def test_the_range_recovers_after_a_long_constant_stretch():
    rng = np.random.default_rng(6)
    actuals = np.r_[np.zeros(2000), rng.standard_normal(600)]
    errors, inside = run_ensemble(actuals, np.zeros((2600, 7)))
    assert not errors[:2000].any()
    assert inside[2050:].mean() == pytest.approx(0.9, abs=0.04)


def test_an_outlier_adds_a_bounded_amount_to_the_error_metrics():
    state = ForecastState.begin("", 0.9, initial_params(1, 0.9))
    measures = defaultdict(float)
    forecast_once(state, 0, [0.0] * len(MEMBERS))
    forecast_once(state, 1, [0.0] * len(MEMBERS), actual=1e100, measures=measures)
    assert measures["ensemble"] == measures["grey"] == 1000
