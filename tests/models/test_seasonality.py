from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError

from tercet.models.seasonality import _slot_means, _sum_multiples, find_season, fit_season, seasonal_factors
from tercet.schemas.errors import TercetError
from tercet.schemas.library.forecasts import Season
from tercet.schemas.time import Span


def period(values, step="1h", numbers=None, longest=2016):
    season = find_season(values, np.arange(len(values)) if numbers is None else numbers, Span.parse(step), longest)
    return season and season.bars


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count)


def wave(count, bars):
    return np.sin(2 * np.pi * np.arange(count) / bars)


def commuting(weeks):
    hours = np.arange(168 * weeks)
    return 50 + np.where(hours % 168 < 120, 30, 15) * wave(len(hours), 24) ** 3 + 3 * noise(len(hours))


@pytest.mark.parametrize(("step", "bars"), [("1h", 24), ("5m", 288), ("1d", 7), ("1mo", 12), ("3mo", 4)])
def test_calendar_periods(step, bars):
    assert period(10 + 3 * wave(20 * bars, bars) + noise(20 * bars), step) == bars


@pytest.mark.parametrize("bars", [2, 7, 11, 25, 50, 365])
@pytest.mark.parametrize("size", [0, 0.3])
def test_periods_that_only_the_data_shows(bars, size):
    shape = np.resize(np.cos(2 * np.pi * np.arange(bars) / bars), 8000)
    assert period(5 + shape + size * noise(8000), "1s") == bars


def test_a_cycle_whose_phase_drifts_is_mostly_found():
    phases = [np.cumsum(2 * np.pi / 11 + 0.1 * noise(300, seed)) for seed in range(1, 41)]
    assert [period(50 + 40 * np.sin(each) + 8 * noise(300), "1y") for each in phases].count(11) >= 30


def test_a_week_needs_data_and_a_difference():
    assert [period(commuting(weeks)) for weeks in (1, 12)] == [24, 168]
    assert period(50 + 30 * wave(2016, 24) + 3 * noise(2016)) == 24
    assert period(commuting(12), longest=100) == 24
    assert period(commuting(12), longest=1) is None


def test_gaps_trends_outliers_and_units_hide_no_season():
    values = commuting(12)
    kept = np.flatnonzero(noise(len(values), 1) < 1)
    assert period(values[kept], numbers=kept - 5000) == 168
    assert period(values + 2 * np.arange(len(values))) == 168
    assert period(np.where(np.arange(len(values)) == 700, 1e6, values)) == 168
    assert period(values * 1e-9) == period(values * 1e15) == 168


def test_a_signed_series_has_a_period_but_no_profile():
    season = find_season(3 * wave(500, 24) + noise(500), np.arange(500), Span.parse("1h"), 2016)
    assert (season.bars, season.profile) == (24, None)
    assert seasonal_factors(season, np.arange(3)).tolist() == [1, 1, 1]


SEASONLESS = {
    "white noise": lambda random, count: random.standard_normal(count),
    "walk": lambda random, count: random.standard_normal(count).cumsum(),
    "heavy-tailed walk": lambda random, count: random.standard_t(2, count).cumsum(),
    "noisy walk": lambda random, count: random.standard_normal(count).cumsum() + random.normal(0, 3, count),
    "summed walk": lambda random, count: random.standard_normal(count).cumsum().cumsum(),
    "trend": lambda random, count: random.normal(np.arange(count) / 10),
    "growth": lambda random, count: random.lognormal(np.linspace(0, 4, count), 0.02),
    "sparse counts": lambda random, count: random.poisson(0.05, count),
}


@pytest.mark.parametrize("repeats", [3, pytest.param(100, marks=pytest.mark.soak)])
def test_series_with_no_season_seldom_get_one(repeats):
    random = np.random.default_rng(7)
    found = Counter(
        name if period(make(random, count), step) else None
        for name, make in SEASONLESS.items()
        for count in (30, 100, 500, 3000)
        for step in ("1h", "1d", "1mo") * repeats
    )
    assert found[None] >= 0.99 * found.total()


@pytest.mark.parametrize("count", [0, 1, 12, 1000])
def test_simple_curves_have_no_season(count):
    bars = np.arange(count, dtype=float)
    for values in (0 * bars, 0 * bars - 3, bars / 10, bars**2, 1.0 * (bars > 400), 1.0 * (bars == 333)):
        assert period(values) is None


def test_the_profile_is_each_slots_mean_over_the_overall_mean():
    season = fit_season(np.array([2.0, 4, 6, 2, 4, 6]), np.array([-3, -2, -1, 1, 2, 3]), 4)
    assert season.profile.tolist() == [1, 0.5, 1, 1.5]  # slot 0 was never seen
    assert seasonal_factors(season, np.array([[-1, 5], [6, 8]])).tolist() == [[1.5, 0.5], [1, 1]]
    assert seasonal_factors(None, np.zeros((2, 3), int)).tolist() == [[1] * 3] * 2
    assert Season.model_validate_json(season.model_dump_json()).profile.tolist() == season.profile.tolist()


def test_growth_is_not_taken_for_shape():
    assert fit_season(10.0 + np.arange(48), np.arange(48), 12).profile == pytest.approx(np.ones(12))


@pytest.mark.parametrize("values", [[], [0, 0, 0, 0], [5, 0, 7, 0], [5, -1, 7, -2], [-5, -1, -7, -2]])
def test_a_slot_whose_mean_is_not_positive_disables_the_profile(values):
    assert fit_season(np.array(values, float), np.arange(len(values)), 2).profile is None


def test_bad_seasons_are_refused():
    for bars in (0, 10**12):
        with pytest.raises(TercetError, match="a season must last"):
            fit_season(np.ones(5), np.arange(5), bars)
    for profile in (np.ones(2), np.array([1.0, 0, 2])):
        with pytest.raises(ValidationError, match="profile"):
            Season(bars=3, profile=profile)


def test_the_kernels_are_their_slow_twins():
    values = noise(60)
    slots = np.random.default_rng(0).integers(0, 4, 60)
    earlier = [values[:index][slots[:index] == slot] for index, slot in enumerate(slots)]
    assert _slot_means(values, slots, 4, 0.0) == pytest.approx([np.mean([0, *each]) for each in earlier])
    halved = [(each[::-1] / 2 ** np.arange(1, len(each) + 1)).sum() for each in earlier]
    assert _slot_means(values, slots, 4, 0.5) == pytest.approx(halved)
    sums = np.zeros(18)
    _sum_multiples(values, np.arange(2, 20), sums)
    assert sums == pytest.approx([values[bars::bars].sum() for bars in range(2, 20)])
