"""The grey member and MIC, against known values and slow twins."""

import math

import numpy as np
import pytest
from forecasts import naive_grey
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import ValidationError

from tercet.models.forecasts.grey import GreyForecaster, fit_grey, fit_window, length_probabilities
from tercet.models.forecasts.grey.exponential import exp, exprel
from tercet.models.forecasts.grey.forecaster import average, reward
from tercet.models.forecasts.grey.mic import mic
from tercet.schemas.errors import TercetError
from tercet.schemas.library.forecasts import GreyModel

ROWS = 3


def wavy(count, seed=0):
    return 20 + 10 * np.sin(np.arange(count) / 4) + np.random.default_rng(seed).standard_normal(count)


def hours_of(values):
    return np.arange(len(values)) % ROWS


def windows_of(values):
    return sliding_window_view(np.r_[np.full(12, np.nan), values], 13)


def run(model, values):
    scores = model.scores[None].copy()
    hours = hours_of(values)
    return GreyForecaster(model).step(scores, 0 * hours, windows_of(values), hours, (hours + 1) % ROWS), scores[0]


def fitted(values, **options):
    return fit_grey(values, hours_of(values), rows=ROWS, **options)


@pytest.fixture(scope="module")
def model():
    return fitted(wavy(120))


def test_known_fits():
    assert fit_window([10, 12, 15, 17, 22]) == pytest.approx((-0.197383178, 8.802056075, 26.236672409), abs=1e-9)
    assert fit_window([500, 12, 15, 17, 22]).forecast == pytest.approx(26.236672409, abs=1e-9)
    assert fit_window([10, 12, 15, 17, 22], [1, 2, 3, 4]).forecast == pytest.approx(26.363606959, abs=1e-9)
    assert fit_window([1, 2, 4, 8]) == pytest.approx((-2 / 3, 2 / 3, 14.005719992), abs=1e-9)
    assert fit_window([0.7] * 5) == (0, 0.7, 0.7)


def test_a_fit_with_no_solution_gives_the_last_value():
    assert fit_window([0, 0, 0, 0]).forecast == 0
    assert fit_window([1, -1, 1, -1]).forecast == -1
    assert fit_window([1, 2, 4, 9], [0, 1, 0]).forecast == 9


@pytest.mark.parametrize("arguments", [([1, 2],), ([1, 2, np.nan],), ([1, 2, 3], [1]), ([1, 2, 3], [1, -1])])
def test_a_bad_window_is_refused(arguments):
    with pytest.raises(TercetError, match="a grey fit"):
        fit_window(*arguments)


def test_known_mics():
    i = np.arange(100)
    found = [mic(i, y) for y in ((i - 49.5) ** 2, i**2 % 101, 37 * i % 101, 0 * i)]
    assert found == pytest.approx([1, 0.335355884, 0.1, 0], abs=1e-9)
    assert mic([], []) == mic([1], [2]) == 0
    with pytest.raises(TercetError, match="equally long"):
        mic([1, 2], [1])


@pytest.mark.parametrize(
    ("count", "modulus", "expected"),
    [
        (8, 11, 0.5487949406953986),
        (60, 7, 0.3017298221552867),
        (200, 53, 0.8947146760708705),
        (500, 499, 0.9944066525627795),
        (500, 13, 0.41440119881482906),
    ],
)
def test_mic_is_that_of_minepy_1_2_6(count, modulus, expected):
    i = np.arange(count)
    x = i**2 % modulus
    assert mic(x, (i**3 % 97 + 5 * x) // 3) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("seed", range(12))
def test_mic_is_the_best_of_all_cuts(seed):
    random = np.random.default_rng(seed)
    x, y = random.integers(0, random.integers(3, 40, (2, 1)), (2, 6 + 2 * seed)).tolist()
    assert mic(x, y) == pytest.approx(naive_grey.mic(x, y), abs=1e-12)


def test_the_exponentials_equal_those_of_the_standard_library():
    sizes = np.geomspace(1e-20, 700, 2000)
    for power in [*sizes.tolist(), *(-sizes).tolist()]:
        assert exp(power) == pytest.approx(math.exp(power), rel=5e-16, abs=0)
        assert exprel(power) == pytest.approx(math.expm1(power) / power, rel=2e-15, abs=0)
    assert [exp(power) for power in (-math.inf, -1e300, -800.0, 0.0)] == [0, 0, 0, 1]
    assert exp(800.0) == exp(1e300) == exp(math.inf) == math.inf
    assert exprel(0.0) == 1
    assert math.isnan(exp(math.nan))
    assert math.isnan(exprel(math.nan))


def test_one_hit_among_three_equals():
    scores = np.zeros(3, np.float32)
    reward(scores, np.array([10.0, 14, 6]), 10.0)
    assert [average(scores, only, np.empty(3)) for only in np.eye(3)] == pytest.approx([3 / 7, 2 / 7, 2 / 7])


def test_the_step_is_its_slow_twin(model):
    values = np.r_[wavy(25, 1), np.nan, wavy(20, 2) - 22, np.maximum(wavy(25, 3) - 14, 0)]
    expected, expected_scores = naive_grey.stream(model, model.scores, values, np.arange(len(values) + 1) % ROWS)
    forecasts, scores = run(model, values)
    assert np.flatnonzero(np.isnan(forecasts)).tolist() == [*range(11), *range(25, 37)]
    np.testing.assert_allclose(forecasts, expected, rtol=1e-5)
    np.testing.assert_allclose(scores, expected_scores, atol=1e-5)


def test_the_orders_are_those_of_the_slow_twin():
    values = wavy(16)
    orders = fitted(values).orders
    for length, expected in naive_grey.kept_orders(values).items():
        assert orders[length - 4, :, :length].tolist() == np.array(expected).tolist()


def test_weights_are_the_mic_of_each_residual_with_the_next_error(model):
    stretches = windows_of(wavy(120))[12:]
    for length in (4, 12):
        missed = [row[-length:] - naive_grey.curve(row[-length - 1 : -1], np.ones(length - 1)) for row in stretches]
        *residuals, errors = np.transpose(missed)
        assert model.weights[length - 4, : length - 1] == pytest.approx([mic(each, errors) for each in residuals])


def test_scores_begin_at_a_poisson_prior_and_are_warmed_by_the_training_bars(model):
    prior = fitted(wavy(12))
    odds = np.cumprod(6 / np.arange(4, 13))
    assert length_probabilities(prior.scores[0]) == pytest.approx(odds / odds.sum())
    cold = model.model_copy(update={"scores": prior.scores})
    np.testing.assert_array_equal(run(cold, wavy(120))[1], model.scores)


@pytest.mark.parametrize("seed", range(4))
def test_batching_changes_no_bit(model, seed):
    random = np.random.default_rng(seed)
    series = [wavy(80, 1), wavy(80, 1), np.where(np.arange(80) == 30, np.nan, wavy(80, 2).round() // 8)]
    owners = random.permutation(np.repeat([0, 1, 2], 80))
    windows = np.empty((240, 13))
    hours = np.empty(240, int)
    for owner, values in enumerate(series):
        windows[owners == owner] = windows_of(values)
        hours[owners == owner] = hours_of(values)
    scores = np.stack([model.scores] * 3)
    grey = GreyForecaster(model)
    batches = np.split(np.arange(240), np.sort(random.integers(0, 240, 100 * seed)))
    forecasts = np.concatenate(
        [grey.step(scores, owners[b], windows[b], hours[b], (hours[b] + 1) % 3) for b in batches]
    )
    for owner, values in enumerate(series):
        expected, expected_scores = run(model, values)
        np.testing.assert_array_equal(forecasts[owners == owner], expected)
        np.testing.assert_array_equal(scores[owner], expected_scores)


def test_the_order_of_the_work_does_not_matter(model):
    def backwards(task, count):
        return [task(number) for number in reversed(range(count))][::-1]

    assert fitted(wavy(120), parallel_map=backwards).model_dump_json() == model.model_dump_json()


AWKWARD = {
    "plain": wavy(90),
    "signed": wavy(90) - 20,
    "negative": -wavy(90),
    "sparse counts": np.random.default_rng(0).poisson(0.4, 90).astype(float),
    "steps": np.repeat([3.0, 7, 0, -2, 5, 5], 15),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_the_unit_does_not_matter(name):
    values = AWKWARD[name]
    expected = run(fitted(values), values)[0][11:]
    assert np.isfinite(expected).all()
    for unit in (1e-9, 1e15, 1e200):
        np.testing.assert_allclose(run(fitted(values * unit), values * unit)[0][11:] / unit, expected, 1e-6, 1e-9)


@pytest.mark.parametrize("value", [0, 0.1, -3.7, 1e-9, 1e15])
def test_a_constant_forecasts_itself(model, value):
    values = np.full(70, value, float)
    for each in (model, fitted(values)):
        assert (run(each, values)[0][11:] == value).all()


@pytest.mark.parametrize("count", [0, 1, 12, 13, 14, 40])
def test_a_short_history_gives_a_model_that_works(count):
    values = wavy(60, 1)
    assert np.abs(run(fitted(wavy(count)), values)[0][11:-1] - values[12:]).mean() < 5


def test_it_learns_to_follow_growth():
    values = 1.03 ** np.arange(400) * (1 + 0.005 * np.random.default_rng(0).standard_normal(400))
    forecasts = run(fitted(values[:300]), values[300:])[0][11:-1]
    assert np.abs(forecasts / values[312:] - 1).mean() < 0.01  # the last value is 3% out


def test_the_step_checks_its_arguments(model):
    good = {"scores": model.scores[None].copy(), "windows": np.ones((1, 13))}
    good |= {name: np.zeros(1, int) for name in ("series", "hours", "next_hours")}
    for name, bad in (("series", np.array([1])), ("next_hours", np.array([ROWS])), ("windows", np.ones((1, 12)))):
        with pytest.raises(ValueError, match=name):
            GreyForecaster(model).step(**good | {name: bad})


def test_a_stored_model_forecasts_the_same_and_a_damaged_one_is_refused(model):
    stored = GreyModel.model_validate_json(model.model_dump_json())
    np.testing.assert_array_equal(run(stored, wavy(40, 1))[0], run(model, wavy(40, 1))[0])
    for name, bad in (
        ("orders", model.orders + 1),
        ("orders", model.orders[1:]),
        ("weights", -model.weights),
        ("scores", model.scores[:, 1:]),
    ):
        with pytest.raises(ValidationError, match=name[:-1]):
            GreyModel(**dict(model) | {name: bad})
