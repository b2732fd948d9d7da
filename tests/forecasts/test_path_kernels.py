"""The path model's kernels and stages, each against an obvious version or a known answer."""

import numpy as np
import pytest
from forecasts import naive_paths as naive
from scipy.stats import norm

from tercet.models.bars.grid import bar_numbers, make_grid
from tercet.models.bars.windows import BarSeries
from tercet.models.forecasts.multistep import _move_first_step
from tercet.models.forecasts.paths import columns
from tercet.models.forecasts.paths.bands import bands_of, by_step
from tercet.models.forecasts.paths.calibration import calibrate
from tercet.models.forecasts.paths.clocks import find_clock, on_clock
from tercet.models.forecasts.paths.components import FOLDS, fit_components
from tercet.models.forecasts.paths.features import PathInputs, extract_features
from tercet.models.forecasts.paths.forecaster import _interpolation, _shape_path
from tercet.models.forecasts.paths.network import PathExamples, _shrink_corrections
from tercet.models.forecasts.paths.regression import apply_regression
from tercet.models.forecasts.paths.residuals import component_table
from tercet.models.forecasts.paths.simd import apply_networks
from tercet.models.forecasts.paths.state import PathState, keep_pending, learn_together
from tercet.models.forecasts.paths.transform import choose_compression
from tercet.models.forecasts.paths.window import clip_spikes, find_ages
from tercet.schemas.library.paths import LEVELS, SeriesComponents, linear_feature_count
from tercet.schemas.time import DAY_US, HOUR_US, YEAR_US, Span


def test_the_networks_equal_plain_matrix_products_and_ignore_the_batch():
    rng = np.random.default_rng(0)
    layers = [rng.standard_normal(shape).astype(np.float32) for shape in ((3, 12, 32), (3, 33, 16), (3, 17, 16))]
    features = rng.standard_normal((203, 11)).astype(np.float32)
    outputs = apply_networks(layers, features)
    assert outputs == pytest.approx(naive.networks(layers, features), abs=1e-3)
    assert (outputs[101:102] == apply_networks(layers, features[101:102])).all()


@pytest.mark.parametrize("spikes", [[], [0], [0, 1], [0, 1, 2], [7, 30], [3, 4, 5, 6]])
def test_spikes_are_clipped_unless_they_may_be_a_new_level(spikes):
    values = np.random.default_rng(0).standard_normal(50)
    values[spikes] += 100
    expected = naive.clip_spikes(values, 0.5)
    clip_spikes(values, 0.5, np.empty((2, 4)))
    assert values == pytest.approx(expected)


def test_ages_follow_the_local_clock_through_gaps_and_its_changes():
    grid = make_grid(Span.parse("1h"), "Europe/Berlin")
    ends_us = 50 * YEAR_US // HOUR_US * HOUR_US + HOUR_US * np.flatnonzero(np.random.default_rng(0).random(9000) < 0.99)
    ages = np.empty(len(ends_us), np.int64)
    numbers = bar_numbers(grid, ends_us - 1)
    assert find_ages(grid, ends_us, len(ends_us) - 1, ages) == numbers[-1]
    assert (ages == numbers[-1] - numbers[::-1]).all()


def test_features_equal_those_of_the_obvious_version():
    rng = np.random.default_rng(0)
    numbers = 1000 + np.flatnonzero(rng.random(260) < 0.9)
    targets = numbers[-1] + np.arange(1, 11)
    known = rng.uniform(-1, 1, len(numbers) + len(targets))
    past = known[: len(numbers)]
    values = 8 * np.sin(numbers * np.pi / 4) + 8 * (numbers % 56 > 40) + 5 * past + rng.standard_normal(len(numbers))
    values[-20] = 500
    known[[0, 3, 100, -2]] = np.nan
    covariate = rng.standard_normal(len(numbers))
    covariate[-3] = np.nan
    components = SeriesComponents(
        compression=0.05,
        unit=2,
        level=None,
        periods=(8, 56),
        profile_period=56,
        profile=rng.standard_normal(56),
        annual=rng.standard_normal((3, 2)),
        input_centres=[0.1, 0.3],
        input_scales=[1.2, 2.0],
        effects=0.2 * rng.standard_normal((1, 2, 24, 7)),
    )
    bands = bands_of(len(targets))
    line = BarSeries((numbers + 1) * HOUR_US, values, np.arange(len(values)))
    closes = np.array([len(line) - 1])
    inputs = np.column_stack([past, covariate])
    given = PathInputs(line, inputs, closes, (targets[None] + 1) * HOUR_US, known[None, len(past) :, None])
    table = component_table([components])
    steps = np.arange(len(targets))[None]
    features = extract_features(given, make_grid(Span.parse("1h")), table, 0 * closes, closes + 1, bands, steps)

    bases, residuals, usual, ages = naive.describe(values, numbers, known, components, targets)
    assert features.base[0] == pytest.approx(bases, abs=1e-3)
    changes = [np.abs(usual[lag:] - usual[:-lag]) for lag in bands.first + (bands.size + 1) // 2]
    scales = np.array([(each.mean() + each[: len(usual) // 4].mean()) / 2 + 0.02 for each in changes])
    assert features.scale[0] == pytest.approx(by_step(bands, scales[:, None])[:, 0], rel=1e-3)
    raw = features.values[0] * features.scale[0, :, None]
    blocks = np.diff([each.mean() for each in np.split(usual, [1, *columns.BLOCK_ENDS[:-2]])])
    assert raw[3, columns.BLOCKS : columns.BLOCKS + len(blocks)] == pytest.approx(blocks, abs=1e-3)
    for season, period in enumerate(components.periods):
        now = naive.cycles(usual, ages, period, period)
        moves = [naive.cycles(usual, ages, period, (numbers[-1] - target) % period) - now for target in targets]
        first = columns.CYCLES + season * columns.CYCLE_COLUMNS
        assert raw[:, first : first + 12 : 4] == pytest.approx(np.array(moves), abs=1e-3)

    by_age = dict(zip(ages, residuals, strict=True))
    analogues = np.array([naive.analogue_moves(by_age, 8, ahead) for ahead in targets - numbers[-1]])
    assert raw[:, [columns.ANALOGUE_LEVEL, columns.ANALOGUE_MOVE]] == pytest.approx(analogues, abs=1e-3)
    medians = [naive.move_to_median(by_age, 56, ahead) for ahead in targets - numbers[-1]]
    assert raw[:, columns.SEASONAL_MEDIAN] == pytest.approx(medians, abs=1e-3)
    yearly = components.unit * naive.yearly_cycle(
        components.annual, (np.r_[numbers[-1], targets] + 1) * HOUR_US / YEAR_US
    )
    assert raw[:, columns.ANNUAL_MOVE] == pytest.approx(yearly[1:] - yearly[0], abs=1e-4)

    linear = linear_feature_count(covariates=1)
    described = features.values[0, 0, columns.COVARIATES : linear]
    assert described == pytest.approx(naive.covariate_features(covariate, 0.3, 2.0), abs=1e-5)
    others = features.values[0, :, linear:]
    angles = 2 * np.pi * (targets + 0.5) / 8
    waves = np.column_stack([wave(harmonic * angles) for harmonic in (1, 2) for wave in (np.sin, np.cos)])
    assert others[:, columns.TARGET_PHASE : columns.WEEKDAY] == pytest.approx(waves, abs=1e-5)
    assert (others[:, columns.WEEKDAY : columns.KNOWN] == np.eye(7)[targets % 56 // 8]).all()
    standard = naive.filled((known - 0.1) / 1.2, 8)
    means = naive.running_mean(standard)
    close = len(numbers) - 1
    expected = [
        [2 * standard[at], 2 * means[at], 2 * standard[close], 2 * means[close], 2 * means[at - 8], np.isnan(known[at])]
        for at in range(close + 1, len(known))
    ]
    assert others[:, columns.KNOWN :] == pytest.approx(np.array(expected), abs=1e-5)


@pytest.mark.parametrize(("is_whole", "never_negative"), [(False, False), (True, True)])
def test_a_path_equals_the_obvious_versions_quantiles(is_whole, never_negative):
    rng = np.random.default_rng(0)
    bands = bands_of(10)
    wanted = (0.01, 0.15, 0.5, 0.93)
    outputs = rng.standard_normal((10, len(LEVELS) + 1)).astype(np.float32)
    centres, scales = rng.uniform(1, 5, (2, 10))
    widths = by_step(bands, rng.uniform(0.5, 2, (len(bands.size), len(LEVELS))))
    band = np.repeat(np.arange(len(bands.size)), bands.size)
    steps = np.column_stack([bands.below, bands.above, bands.share, band, bands.first[band], bands.size[band], widths])
    state = PathState()
    state.conform(bands)
    state.table[:, :2] = rng.uniform(-0.5, 0.5, (len(bands.size), 2))
    stretches = 1.1 * by_step(bands, np.exp(state.table[:, :2]))
    result = np.empty((len(wanted) + 1, 10))
    facts = (0, 1.1, 0.2, is_whole, never_negative)
    targets_us = HOUR_US * np.arange(1, 11)
    scratch = np.empty((2, len(LEVELS)))
    _shape_path(
        outputs, centres, scales, targets_us, facts, steps, _interpolation(wanted), state.table, scratch, result
    )

    by_steps = zip(outputs[:, :-1], centres, scales, widths, stretches, strict=True)
    expected = np.array([naive.quantiles(*each, 0.2, LEVELS, wanted) for each in by_steps]).T
    assert expected.min() < 0
    assert result[:-1] == pytest.approx(expected.clip(0).round() if is_whole else expected, abs=1e-4)


@pytest.mark.parametrize(
    ("old", "wanted", "expected"),
    [
        ([1, 2, 3, 4, 5, 8, 10], [12, 20, 22], [11, 12, 16, 20, 20.5, 22, 24]),
        ([1, 4, 4, 4, 4, 4, 4], [2, 3, 5], [0, 2, 3, 3, 3, 5, 5]),
        ([-1, 4, 4, 4, 4, 4, 4], [2, 3, 5], [-3, 2, 3, 3, 3, 5, 5]),
    ],
    ids=["stretched", "no width, and a floor", "no floor"],
)
def test_the_first_steps_quantiles_and_mean_move_with_its_range(old, wanted, expected):
    quantiles = np.array([old], float)
    means = np.array([4.5])
    _move_first_step(quantiles, means, 1, 3, 5, np.array([wanted], float))
    assert quantiles.tolist() == [expected]
    assert means.tolist() == [wanted[1] + 0.5]


def test_only_the_ranges_that_are_due_move_the_stretches():
    bands = bands_of(6)
    state = PathState()
    state.conform(bands)
    due = [(0, 1.0, 2.0), (2, 0.0, 9.0), (2, 4.0, 5.0)]
    for band, lower, upper in due:
        keep_pending(state.table, band, 0, HOUR_US, lower, upper)
    keep_pending(state.table, 1, 0, 2 * HOUR_US, 7.0, 8.0)
    learn_together([state], bands, np.array([HOUR_US]), np.array([3.0]))
    assert state.table[:, :2] == pytest.approx(naive.learnt_stretches(due, 3.0, len(bands.size)))


@pytest.mark.parametrize(("worth", "kept"), [(1.0, 1.0), (0.4, 0.4), (0.0, 0.1)])
def test_the_networks_correction_is_kept_as_far_as_held_out_errors_bear_it_out(worth, kept):
    rng = np.random.default_rng(0)
    corrections, noise = rng.standard_normal((2, 5000))
    hidden = np.column_stack([corrections, np.ones(len(noise))])
    layer = np.array([np.ones(len(LEVELS) + 1), 3 + np.r_[norm.ppf(LEVELS), 0]], np.float32)
    held_out = hidden @ layer
    _shrink_corrections(layer[None], held_out, 3 + worth * corrections + noise)
    assert layer[0] == pytest.approx(kept)
    assert np.allclose(held_out, hidden @ layer, atol=1e-5)
    assert np.median(held_out[:, LEVELS.index(0.5)]) == pytest.approx(3, abs=0.05)


def test_only_a_series_whose_moves_grow_with_its_level_is_compressed():
    level = 10 + 8 * np.sin(np.arange(2000) * 2 * np.pi / 200)
    noise = 0.1 * np.random.default_rng(0).standard_normal(len(level))
    assert choose_compression(level * np.exp(noise), 200) > 0
    assert choose_compression(level + noise, 200) == 0
    assert choose_compression(level * np.exp(noise) - 5, 200) == 0


@pytest.mark.parametrize(
    ("lived", "found"),
    [
        ("UTC", None),
        ("America/Denver", "America/New_York"),
        ("Europe/London", "Europe/Berlin"),
        ("Australia/Melbourne", "Australia/Sydney"),
    ],
)
def test_a_series_in_utc_that_follows_daylight_saving_gets_that_clock(lived, found):
    step = Span.parse("30m")
    grid = make_grid(step)
    ends_us = (54 * 365 * 48 + np.arange(150 * 48)) * step.us
    local = bar_numbers(make_grid(step, lived), ends_us - 1)
    values = (local % 48 > 16) * (local % 48 < 36) + 0.2 * np.random.default_rng(0).standard_normal(len(local))
    line = BarSeries(ends_us, values, np.arange(len(values)))
    assert find_clock([line], grid) == found
    assert find_clock([line], make_grid(step, "Asia/Tokyo")) is None
    assert find_clock([line[:3]], grid) is None
    offsets = bar_numbers(on_clock(grid, found), ends_us - 1) - local
    assert np.mean(offsets == offsets[0]) > 0.999


def test_the_regression_is_interpolated_between_bands():
    rng = np.random.default_rng(0)
    bands = bands_of(24)
    features = rng.standard_normal((2, 24, 9)).astype(np.float32)
    coefficients = rng.standard_normal((1, len(bands.size), 5)).astype(np.float32)
    expected = (features[..., :5] * by_step(bands, coefficients[0])).sum(axis=2)
    starts = np.empty((2, 24))
    apply_regression(features, coefficients, np.zeros(2, np.int64), bands, np.tile(np.arange(24), (2, 1)), starts)
    assert starts == pytest.approx(expected, abs=1e-5)


def daily_components(values):
    days = np.arange(len(values))
    folds = days * FOLDS // len(days)
    no_inputs = np.empty((len(days), 0))
    return fit_components(values, days * DAY_US, days, no_inputs, folds, 0, Span.parse("1d"), 0, 400)[-1]


def test_a_week_a_year_and_a_level_are_found_where_they_are():
    days = np.arange(1100)
    week = np.array([1, 1, 1, 1, 1, -2, -3])
    noise = np.random.default_rng(0).standard_normal(len(days))
    found = daily_components(20 + week[days % 7] + 5 * np.sin(2 * np.pi * days / 365.25) + noise)
    assert found.unit * found.profile == pytest.approx(week, abs=0.25)
    assert found.unit * found.annual[0] == pytest.approx([5, 0], abs=0.3)
    assert found.level == pytest.approx(20, abs=0.3)


def test_a_random_walk_gets_no_level_and_next_to_no_profile():
    found = daily_components(np.random.default_rng(0).standard_normal(3000).cumsum())
    assert found.level is None
    assert not found.annual.any()
    assert np.abs(found.unit * found.profile).max() < 0.1


def test_held_out_errors_widen_the_band_and_the_series_that_need_it():
    rng = np.random.default_rng(0)
    bands, series = rng.integers(2, size=(2, 40_000))
    errors = rng.standard_normal(len(bands)) * (1 + bands) * (1 + 0.5 * series)
    examples = PathExamples(np.empty((len(bands), 0)), np.column_stack([errors, errors]), 0 * bands, bands, series)
    widths, stretches = calibrate(examples, np.tile([*norm.ppf(LEVELS), 0], (len(bands), 1)), bands=2, series=2)
    upper = widths[:, LEVELS.index(0.9), None] * stretches[:2]
    assert upper == pytest.approx(np.array([[1, 1.5], [2, 3]]), rel=0.04)
