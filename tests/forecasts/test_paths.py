"""The path model: its accuracy, its ranges, and what it makes of awkward series."""

from functools import partial

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from tercet.models.bars.grid import make_grid
from tercet.models.bars.windows import BarSeries
from tercet.models.forecasts.paths.features import PathInputs
from tercet.models.forecasts.paths.fit import PathHistory, fit_paths
from tercet.models.forecasts.paths.forecaster import PathForecaster
from tercet.models.forecasts.paths.state import PathState
from tercet.models.parallel import SingleProcess
from tercet.schemas.library.paths import PathModel
from tercet.schemas.time import HOUR_US, Span

STEP = Span.parse("1h")
GRID = make_grid(STEP)
STEPS = 6
LOOKBACK = 200
FITTED = 1500
BARS = 2500
QUANTILES = (0.001, 0.1, 0.5, 0.9, 0.999)
HOURS = np.arange(BARS)
NOISE_MEMORY = 0.7


def targets(times_us, steps=STEPS):
    return times_us[:, None] + HOUR_US * np.arange(1, steps + 1)


def line_of(values):
    """Hourly bars, without those that are NaN."""
    places = np.flatnonzero(~np.isnan(values))
    return BarSeries((places + 1) * HOUR_US, values[places], np.arange(len(places)))


def fit(series, steps=STEPS, known=1, comm=None):
    histories = {
        name: PathHistory(line_of(values), inputs[~np.isnan(values)], partial(targets, steps=steps))
        for name, (values, inputs) in series.items()
    }
    with threadpool_limits(1):
        return fit_paths(histories, GRID, STEP, steps, known, LOOKBACK, 0, comm or SingleProcess())


def inputs_of(values, inputs, closes, steps=STEPS, known=1):
    line = line_of(values)
    places = np.searchsorted(line.ends_us, (closes + 1) * HOUR_US)
    ahead = inputs[np.minimum(closes[:, None] + np.arange(1, steps + 1), len(inputs) - 1), :known]
    return PathInputs(line, inputs[~np.isnan(values)], places, targets(line.ends_us[places], steps), ahead)


def follow(model, name, values, inputs, first=FITTED, hides_known=False):
    """The paths from `first` on, and what came true."""
    closes = first + np.flatnonzero(~np.isnan(values[first : -model.steps]))
    given = inputs_of(values, inputs, closes, model.steps, model.known)
    if hides_known:
        given.known_ahead[:] = np.nan
    paths = PathForecaster(model, GRID, QUANTILES).predict(given, [name] * len(closes), [PathState()] * len(closes))
    return paths, values[closes[:, None] + np.arange(1, model.steps + 1)]


def coverage(paths, actual):
    """The share of each step's bars that the 80% range held."""
    held = (paths.quantiles[:, 1] <= actual) & (actual <= paths.quantiles[:, 3])
    return held.sum(axis=0) / (~np.isnan(actual)).sum(axis=0)


def error(paths, actual):
    return np.nanmean(np.abs(paths.quantiles[:, 2] - actual))


def load(seed, size=1.0):
    """A daily shape, a V-shaped effect of a known input, the delayed effect of a covariate, and red noise."""
    rng = np.random.default_rng(seed)
    weather, covariate, noise = (
        lfilter([1], [1, -memory], rng.standard_normal(BARS)) for memory in (0.8, 0.0, NOISE_MEMORY)
    )
    values = 50 + 10 * np.sin(2 * np.pi * HOURS / 24) + 4 * np.abs(weather) + 2 * np.roll(covariate, 1) + noise
    return size * values, np.column_stack([weather, covariate])


RATES = 0.05 + 0.6 * (HOURS % 24 >= 16)


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(0)
    unrelated = load(9)[1]
    gappy, gappy_inputs = load(2)
    gappy[rng.random(BARS) < 0.2] = np.nan
    gappy[700:900] = np.nan
    short, short_inputs = load(3)
    short[: FITTED - 100] = np.nan
    rain = np.maximum(lfilter([1], [1, -0.8], rng.standard_normal(BARS)) - 1, 0)
    return {
        "load": load(0),
        "large": load(1, 1e9),
        "gappy": (gappy, gappy_inputs),
        "short": (short, short_inputs),
        "counts": (rng.poisson(RATES).astype(float), unrelated),
        "rain": (rain, unrelated),
    }


@pytest.fixture(scope="module")
def model(series):
    fitted = fit({name: (values[:FITTED], inputs[:FITTED]) for name, (values, inputs) in series.items()})
    return PathModel.model_validate_json(fitted.model_dump_json())


@pytest.mark.parametrize(("name", "size"), [("load", 1), ("large", 1e9), ("gappy", 1)])
def test_it_comes_near_the_true_model_and_each_steps_range_holds(model, series, name, size):
    paths, actual = follow(model, name, *series[name])
    variances = np.cumsum(NOISE_MEMORY ** (2 * np.arange(STEPS))) + 4 * (np.arange(STEPS) > 0)
    assert error(paths, actual) / size < 1.2 * np.sqrt(2 / np.pi * variances).mean()
    assert coverage(paths, actual) == pytest.approx(0.8, abs=0.05)
    assert (np.diff(paths.quantiles, axis=1) > 0).all()


def test_a_covariate_sharpens_the_step_that_it_foretells(model, series):
    paths, actual = follow(model, "load", *series["load"])
    first, second = np.abs(paths.quantiles[:, 2] - actual).mean(axis=0)[:2]
    assert first < 0.75 * second


def test_a_missing_known_input_gives_a_wider_range_that_still_holds(model, series):
    told, actual = follow(model, "load", *series["load"])
    untold, _ = follow(model, "load", *series["load"], hides_known=True)
    first_widths = [(each.quantiles[:24, 3] - each.quantiles[:24, 1]).mean() for each in (told, untold)]
    assert first_widths[1] > 1.4 * first_widths[0]
    assert coverage(untold, actual) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("name", ["short", "unseen"])
def test_a_short_or_unseen_series_beats_the_seasonal_naive_forecast(model, series, name):
    values, inputs = series["short"]
    paths, actual = follow(model, name, values, inputs)
    assert error(paths, actual) < 0.7 * np.nanmean(np.abs(values[24:] - values[:-24]))
    assert coverage(paths, actual) == pytest.approx(0.8, abs=0.06)


def test_counts_get_whole_quantiles_and_a_mean_near_their_rate(model, series):
    paths, _ = follow(model, "counts", *series["counts"])
    rates = RATES[np.arange(FITTED, BARS - STEPS)[:, None] + np.arange(1, STEPS + 1)]
    assert (paths.quantiles == np.abs(paths.quantiles.round())).all()
    assert paths.quantiles[:, 2][rates < 0.1].mean() < 0.01
    for rate in np.unique(rates):
        assert paths.mean[rates == rate].mean() == pytest.approx(rate, abs=0.07)


def test_a_series_that_has_never_been_negative_gets_no_negative_quantile_until_it_is(model, series):
    values, inputs = series["rain"]
    paths, actual = follow(model, "rain", values, inputs)
    assert paths.quantiles.min() == 0
    assert paths.mean.min() >= 0
    assert (actual < paths.quantiles[:, 1]).mean() < 0.12
    once_negative = np.where(HOURS == FITTED + 10, -0.1, values)
    assert follow(model, "rain", once_negative, inputs)[0].quantiles[-1].min() < 0


def test_ranges_adapt_to_errors_that_the_lookback_cannot_show(model, series):
    values, inputs = series["load"]
    closes = np.arange(FITTED, BARS - STEPS)
    given = inputs_of(values, inputs, closes)
    given.known_ahead[:] += 0.8 * np.random.default_rng(0).standard_normal(given.known_ahead.shape)
    actual = values[closes[:, None] + np.arange(1, STEPS + 1)]
    forecaster = PathForecaster(model, GRID, QUANTILES)
    names = ["load"] * len(closes)
    frozen = forecaster.predict(given, names, [PathState() for _ in closes])
    adapted = forecaster.predict(given, names, [PathState()] * len(closes))
    assert coverage(frozen, actual).max() < 0.7
    assert coverage(adapted._replace(quantiles=adapted.quantiles[400:]), actual[400:]) == pytest.approx(0.8, abs=0.05)


def test_a_spike_does_not_spoil_the_paths_after_it(model, series):
    values, inputs = series["load"]
    plain, actual = follow(model, "load", values[: FITTED + 100], inputs[: FITTED + 100])
    spiked = np.where(HOURS == FITTED - 5, 99_999, values)
    assert error(follow(model, "load", spiked[: FITTED + 100], inputs[: FITTED + 100])[0], actual) < 1.3 * error(
        plain, actual
    )


@pytest.mark.parametrize("code", [-999.0, 1e30])
def test_a_sensors_code_in_an_input_counts_as_missing(code):
    values, inputs = load(0)
    is_lost = np.random.default_rng(0).random(inputs.shape) < 0.03
    results = []
    for mark in (np.nan, code):
        marked = np.where(is_lost, mark, inputs)
        fitted = fit({"load": (values[:600], marked[:600])})
        results.append(follow(fitted, "load", values[:800], marked[:800], first=600)[0].quantiles)
    np.testing.assert_array_equal(*results)


def test_batches_saved_states_and_bars_beyond_the_lookback_change_nothing(model, series):
    values, inputs = series["gappy"]
    values = values[: FITTED + 400]
    inputs = inputs[: FITTED + 400]
    together, _ = follow(model, "gappy", values, inputs)
    whole = inputs_of(values, inputs, FITTED + np.flatnonzero(~np.isnan(values[FITTED:-STEPS])))
    forecaster = PathForecaster(model, GRID, QUANTILES)
    saved = b""
    for index, close in enumerate(whole.closes):
        bars = slice(close - LOOKBACK + 1, close + 1)
        ahead = whole.targets_us[[index]], whole.known_ahead[[index]]
        state = PathState(saved)
        given = PathInputs(whole.line[bars], whole.inputs[bars], np.array([LOOKBACK - 1]), *ahead)
        alone = forecaster.predict(given, ["gappy"], [state])
        saved = bytes(state)
        assert (alone.quantiles[0] == together.quantiles[index]).all()
        assert (alone.mean[0] == together.mean[index]).all()
    assert len(saved) < 1000


class Backwards(SingleProcess):
    """Does the work in another order, as ranks do."""

    def parallel_map(self, function, count):
        return [function(number) for number in reversed(range(count))][::-1]


def test_the_order_of_the_work_changes_no_byte(series):
    some = {name: (series[name][0][:120], series[name][1][:120]) for name in ("load", "counts")}
    assert fit(some).model_dump_json() == fit(some, comm=Backwards()).model_dump_json()


@pytest.mark.parametrize(
    "values",
    [
        np.full(60, 3.5),
        np.zeros(60),
        np.arange(60.0),
        np.array([2.5]),
        np.array([2.5, 3.5, 1.5]),
        1e200 * np.sin(HOURS[:60]),
    ],
    ids=["constant", "zeros", "line", "one bar", "three bars", "huge"],
)
@pytest.mark.parametrize("steps", [1, 168])
def test_odd_histories_give_finite_ordered_paths(values, steps):
    inputs = np.full((len(values), 2), np.nan)
    model = fit({"odd": (values, inputs)}, steps)
    given = inputs_of(values, inputs, np.arange(len(values)), steps)
    paths = PathForecaster(model, GRID, QUANTILES).predict(given, ["odd"] * len(values), [PathState()] * len(values))
    assert np.isfinite(paths.quantiles).all()
    assert (np.diff(paths.quantiles, axis=1) >= 0).all()
    assert paths.quantiles[-1, 2, 0] == pytest.approx(values[-1], abs=np.ptp(values) + 1e-2)


def test_a_state_starts_afresh_when_the_steps_change(model, series):
    values, inputs = series["load"]
    other = fit({"load": (values[:30], inputs[:30])}, steps=5)
    state = PathState()
    closes = np.arange(FITTED, FITTED + 50)
    PathForecaster(other, GRID, QUANTILES).predict(inputs_of(values, inputs, closes, 5), ["load"] * 50, [state] * 50)
    predict = partial(
        PathForecaster(model, GRID, QUANTILES).predict, inputs_of(values, inputs, closes + 50), ["load"] * 50
    )
    assert (predict([state] * 50).quantiles == predict([PathState()] * 50).quantiles).all()


@pytest.mark.parametrize("change", [{"steps": 24}, {"known": 0}, {"covariates": 2}])
def test_a_model_whose_arrays_do_not_fit_is_refused(model, change):
    with pytest.raises(ValidationError, match="shaped"):
        PathModel.model_validate(dict(model) | change)
