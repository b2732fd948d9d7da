"""ARIMA and the wavelet transform."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tercet.models.forecasts.baselines import Arima, haar_decompose


def test_arima_forecasts_as_well_as_the_true_model():
    shocks = np.random.default_rng(0).standard_normal(8000)
    values = lfilter([1, 0.5], [1, -0.6], shocks).cumsum()
    origins = np.arange(6000, 7990)
    first, second = Arima.fit(values[:6000]).forecasts(values, origins, 2)
    assert np.abs(values[origins + 1] - first - shocks[origins + 1]).mean() < 0.05
    assert np.abs(values[origins + 2] - second - shocks[origins + 2] - 2.1 * shocks[origins + 1]).mean() < 0.1


@pytest.mark.parametrize("values", [np.full(100, 3.0), np.arange(100.0), np.array([1.0, 2.0])])
def test_arima_takes_constant_linear_and_short_series(values):
    (forecast,) = Arima.fit(values).forecasts(values, [len(values) - 1], 1)
    assert forecast == pytest.approx(2 * values[-1] - values[-2], abs=0.01)


def test_the_wavelet_parts_add_up_and_neither_method_looks_ahead():
    values = np.random.default_rng(0).standard_normal(500).cumsum()
    changed = np.r_[values[:300], -values[300:]]
    assert sum(haar_decompose(values)) == pytest.approx(values)
    for part, other in zip(haar_decompose(values), haar_decompose(changed), strict=True):
        model = Arima.fit(part[:200], differenced=False)
        origins = np.arange(200, 300)
        assert np.array_equal(list(model.forecasts(part, origins, 3)), list(model.forecasts(other, origins, 3)))
