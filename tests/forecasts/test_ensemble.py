"""The parts of the ensemble, each against a plain twin or a known truth."""

from collections import defaultdict

import numpy as np
import pytest
from models.naive_dtw import cheapest_path

from tercet.models.bars.grid import make_grid
from tercet.models.forecasts.autoregression import regress
from tercet.models.forecasts.continuations import Continuations
from tercet.models.forecasts.ensemble import untaught
from tercet.models.forecasts.habits import learn_habits
from tercet.models.forecasts.outlook import Outlook
from tercet.models.forecasts.reading import FIRST_SURPRISE, Reader
from tercet.models.windows.lines import Line
from tercet.schemas.spans import HOUR_US, Span

HOUR = Span(HOUR_US)


def test_readings_equal_the_twins():
    rng = np.random.default_rng(0)
    numbers = np.flatnonzero(rng.random(1500) < 0.9) - 700  # either side of 1970
    values = 50 + 9 * np.sin(numbers * 2 * np.pi / 24) + rng.standard_normal(len(numbers))
    line, grid = Line((numbers + 1) * HOUR_US, values, np.arange(len(values)) % 900), make_grid(HOUR)
    habits = learn_habits(line, grid, HOUR, 200, 168).model_copy(update={"coefficients": rng.random(27).tolist()})
    assert habits.lags == (168, 24)
    found = Reader(grid, [habits]).read(line, np.arange(len(line)), np.zeros(len(line), int))
    profile, offsets = habits.season.profile.astype(float), habits.offsets.astype(float) * habits.unit

    for close in range(0, len(line), 7):
        known, target = slice(close - line.reach[close], close + 1), numbers[close] + 1
        seen, when = values[known], numbers[known]
        ratios, surprises = seen / profile[when % 168] * profile[target % 168], np.diff(seen - offsets[when % 168])
        now = offsets[when[-1] % 168]
        expected = [offsets[target % 168] - now, ratios[-1] - seen[-1], habits.level + now - seen[-1]]
        expected += [ratios[-16:].mean() - ratios[-1], habits.unit, *padded(surprises, 12), *padded(np.diff(ratios), 4)]
        ago = [when.tolist().index(target - lag) if target - lag in when else None for lag in habits.lags]
        expected += [value for at in ago for value in padded(surprises[: at or 0], 3)]
        assert found.features[close] == pytest.approx(expected, abs=1e-9)
        assert found.regressed[close] == pytest.approx(seen[-1] + np.dot(expected, habits.coefficients))
        np.testing.assert_equal(found.season_ago[close], next((seen[at] for at in ago if at is not None), np.nan))
        np.testing.assert_equal(found.windows[close], np.r_[np.full(16, np.nan), seen][-16:])
        assert found.times_us[close].tolist() == [target * HOUR_US] * 2


def padded(values, count):
    return [*values[::-1], *[0] * count][:count]


def test_continuations_equal_the_twins():
    rng = np.random.default_rng(1)
    past, asked = rng.standard_normal(120).cumsum().astype(np.float32), rng.standard_normal((4, 16)).cumsum(axis=1)
    origins = np.arange(15, 119)

    def shape(window):
        return ((window - 0.7 * window[-1]) * np.geomspace(0.25, 1, 16))[:, None]

    for window, found in zip(asked, Continuations(past, origins).moves(asked), strict=True):
        near = sorted(origins, key=lambda at: cheapest_path(shape(window), shape(past[at - 15 : at + 1]), 1))[:5]
        assert found == pytest.approx(np.mean(sorted(past[at + 1] - past[at] for at in near)[1:4]), abs=1e-5)


def test_the_regression_finds_a_true_term_through_outliers_and_none_in_noise():
    rng = np.random.default_rng(2)
    features, noise = rng.standard_normal((3000, 27)), rng.standard_t(1.5, 3000)
    coefficients, _ = regress(features, 0.8 * features[:, FIRST_SURPRISE] + noise)
    assert coefficients == pytest.approx(0.8 * (np.arange(27) == FIRST_SURPRISE), abs=0.1)
    assert np.abs(regress(features, noise)[0]).sum() < 0.1


def followed(actuals, members, coverage=0.9):
    """Each forecast's error and whether its range held, with the state stored and read back along the way."""
    outlook, results = Outlook.begin("", coverage, untaught(1, coverage)), []
    for number, (actual, said) in enumerate(zip(actuals.tolist(), members.tolist(), strict=True)):
        made = outlook.forecast(number, said, 1, never_negative=False)
        outlook = Outlook.read(bytes(outlook)) if number % 50 == 0 else outlook
        outlook.learn(number, actual, 1, defaultdict(float))
        results.append((abs(made.value - actual), made.lower <= actual <= made.upper))
    return np.array(results).T


def test_it_follows_the_best_member_when_that_changes_and_ignores_a_wild_one():
    rng = np.random.default_rng(3)
    noise = rng.standard_normal(3000)
    members = 5 * rng.standard_normal((3000, 6))
    members[:1500, 2] = members[1500:, 4] = 0
    members[:, 1], members[::3, 3] = 1e12, np.nan
    errors, _ = followed(noise, members)
    for settled in slice(100, 1500), slice(2200, None):
        assert errors[settled].mean() < 1.03 * np.abs(noise[settled]).mean()


def test_it_beats_members_whose_errors_offset_each_other():
    rng = np.random.default_rng(4)
    shared = rng.standard_normal((2000, 1))
    errors, _ = followed(0.1 * rng.standard_normal(2000), shared * [1, 2, 2, 3, 3, 3])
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
    _, inside = followed(actuals, np.zeros((3000, 6)), coverage)
    assert inside.mean() == pytest.approx(coverage, abs=0.025)


def test_a_series_that_stands_still_for_ever_so_long_recovers():
    rng = np.random.default_rng(6)
    actuals = np.r_[np.zeros(2000), rng.standard_normal(600)]
    errors, inside = followed(actuals, np.zeros((2600, 6)))
    assert not errors[:2000].any()
    assert inside[2050:].mean() == pytest.approx(0.9, abs=0.04)
