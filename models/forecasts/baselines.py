"""The baselines that backtests report: ARIMA, and the wavelet transform behind wavelet ARIMA.

ARIMA is ours, and not statsforecast's, because a backtest needs a forecast from every bar of every series. A fitted
AutoARIMA takes 586 to 6,463 µs for each (`benchmarks/forecasts.py`). Here one linear filter serves all origins.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

_AUTOREGRESSIVE_ORDERS = (0, 1, 2, 3, 6, 12, 24)
_MOVING_AVERAGE_ORDERS = (0, 1, 2)
_LONG_ORDER = 30  # of the first fit, whose residuals stand in for the shocks
_MAX_FITTED_BARS = 20_000


def _lags(values: np.ndarray, count: int) -> np.ndarray:
    """Row t holds values t - 1, t - 2 and so on, with zeros before the start."""
    return sliding_window_view(np.r_[np.zeros(count), values], count)[: len(values), ::-1]


def _solve(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Solves the normal equations. A tiny ridge handles collinear terms."""
    return np.linalg.solve(gram + np.diag(1e-10 * gram.diagonal() + 1e-300), moments)


@dataclass(frozen=True)
class Arima:
    """ARIMA(p, d, q) by two least-squares fits (Hannan and Rissanen, 1982), with p and q chosen by AIC.

    >>> ramp = np.arange(20.0)
    >>> [step.tolist() for step in Arima.fit(ramp).forecasts(ramp, origins=[19], horizon=2)]
    [[20.0], [21.0]]
    """

    differenced: bool
    mean: float
    autoregressive: np.ndarray
    moving_average: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, differenced: bool = True) -> Self:
        steps = (np.diff(values) if differenced else values)[-_MAX_FITTED_BARS:]
        mean = float(steps.mean()) if len(steps) else 0.0
        steps = steps - mean
        long_order = min(_LONG_ORDER, len(steps) // 8)
        best = cls(differenced, mean, np.empty(0), np.empty(0))
        best_criterion = np.inf
        if not long_order:
            return best
        past = np.array(_lags(steps, long_order))
        shocks = steps - past @ _solve(
            past[long_order:].T @ past[long_order:], past[long_order:].T @ steps[long_order:]
        )
        terms = np.hstack([past, _lags(shocks, max(_MOVING_AVERAGE_ORDERS))])[long_order:]
        gram = terms.T @ terms
        moments = terms.T @ steps[long_order:]
        for p, q in product(_AUTOREGRESSIVE_ORDERS, _MOVING_AVERAGE_ORDERS):
            if p + q > long_order:
                continue
            used = np.r_[:p, long_order : long_order + q]
            solution = _solve(gram[used][:, used], moments[used])
            model = cls(differenced, mean, solution[:p], solution[p:])
            if (np.abs(np.roots([1, *model.moving_average])) < 0.999).all():  # invertible
                errors = model._shocks(steps)[long_order:]
                criterion = len(errors) * np.log(np.square(errors).mean() + 1e-300) + 2 * (p + q)
                if criterion < best_criterion:
                    best = model
                    best_criterion = criterion
        return best

    def _shocks(self, steps: np.ndarray) -> np.ndarray:
        return lfilter([1, *-self.autoregressive], [1, *self.moving_average], steps)

    def forecasts(self, values: np.ndarray, origins: Sequence[int] | np.ndarray, horizon: int) -> Iterator[np.ndarray]:
        """Yields, for each step ahead, the forecast from every origin. None uses a value after its origin."""
        steps = (np.diff(values, prepend=values[:1]) if self.differenced else values) - self.mean
        targets = np.add(origins, 1)
        past = _lags(np.r_[steps, 0], len(self.autoregressive))[targets]
        shocks = _lags(np.r_[self._shocks(steps), 0], len(self.moving_average))[targets]
        level = values[origins]
        for _ in range(horizon):
            step = past @ self.autoregressive + shocks @ self.moving_average
            past = np.column_stack([step, past])[:, :-1]
            shocks = np.column_stack([np.zeros(len(step)), shocks])[:, :-1]
            level = level * self.differenced + step + self.mean
            yield level


def haar_decompose(values: np.ndarray, levels: int = 3) -> list[np.ndarray]:
    """The à trous Haar wavelet transform (Zheng, Starck, Campbell and Murtagh, 1999), which never looks ahead.

    Returns the details from fine to coarse, then the smooth remainder. They add up to the values.
    """
    parts = []
    smooth = values
    for level in range(levels):
        smoother = (smooth + smooth[np.maximum(np.arange(len(values)) - 2**level, 0)]) / 2
        parts.append(smooth - smoother)
        smooth = smoother
    return [*parts, smooth]
