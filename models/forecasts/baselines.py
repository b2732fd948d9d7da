"""ARIMA(p, d, q) by two least-squares fits (Hannan and Rissanen, 1982), with p and q chosen by AIC."""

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
_LATEST = 20_000


def _lags(values: np.ndarray, count: int) -> np.ndarray:
    """Row t holds values t - 1, t - 2 and so on, with zeros before the start."""
    return sliding_window_view(np.r_[np.zeros(count), values], count)[: len(values), ::-1]


def _solve(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """A trace of ridge settles terms that repeat each other."""
    return np.linalg.solve(gram + np.diag(1e-10 * gram.diagonal() + 1e-300), moments)


@dataclass(frozen=True)
class Arima:
    differenced: bool
    mean: float
    autoregressive: np.ndarray
    moving_average: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, differenced: bool = True) -> Self:
        steps = (np.diff(values) if differenced else values)[-_LATEST:]
        mean = float(steps.mean()) if len(steps) else 0.0
        steps, longest = steps - mean, min(_LONG_ORDER, len(steps) // 8)
        best = cls(differenced, mean, np.empty(0), np.empty(0))
        least = np.inf
        if not longest:
            return best
        past = np.array(_lags(steps, longest))
        shocks = steps - past @ _solve(past[longest:].T @ past[longest:], past[longest:].T @ steps[longest:])
        terms = np.hstack([past, _lags(shocks, max(_MOVING_AVERAGE_ORDERS))])[longest:]
        gram = terms.T @ terms
        moments = terms.T @ steps[longest:]
        for p, q in product(_AUTOREGRESSIVE_ORDERS, _MOVING_AVERAGE_ORDERS):
            if p + q > longest:
                continue
            used = np.r_[:p, longest : longest + q]
            found = _solve(gram[used][:, used], moments[used])
            model = cls(differenced, mean, found[:p], found[p:])
            if (np.abs(np.roots([1, *model.moving_average])) < 0.999).all():  # else its shocks would grow for ever
                errors = model._shocks(steps)[longest:]
                criterion = len(errors) * np.log(np.square(errors).mean() + 1e-300) + 2 * (p + q)
                if criterion < least:
                    best = model
                    least = criterion
        return best

    def _shocks(self, steps: np.ndarray) -> np.ndarray:
        return lfilter([1, *-self.autoregressive], [1, *self.moving_average], steps)

    def forecasts(self, values: np.ndarray, origins: Sequence[int] | np.ndarray, horizon: int) -> Iterator[np.ndarray]:
        """For each step ahead, the forecast from every origin. Each uses the values up to its origin and none after."""
        steps = (np.diff(values, prepend=values[:1]) if self.differenced else values) - self.mean
        past, shocks = (
            _lags(np.r_[line, 0], len(weights))[np.add(origins, 1)]
            for line, weights in ((steps, self.autoregressive), (self._shocks(steps), self.moving_average))
        )
        level = values[origins]
        for _ in range(horizon):
            step = past @ self.autoregressive + shocks @ self.moving_average
            past = np.column_stack([step, past])[:, :-1]
            shocks = np.column_stack([np.zeros(len(step)), shocks])[:, :-1]
            level = level * self.differenced + step + self.mean
            yield level


# MERGED models/baselines/wavelet.py: The à trous Haar wavelet transform (Zheng, Starck, Campbell and Murtagh, 1999), which never looks ahead.


def haar_decompose(values: np.ndarray, levels: int = 3) -> list[np.ndarray]:
    """The details from fine to coarse, then the smooth remainder. They add up to the values."""
    parts = []
    smooth = values
    for level in range(levels):
        smoother = (smooth + smooth[np.maximum(np.arange(len(values)) - 2**level, 0)]) / 2
        parts.append(smooth - smoother)
        smooth = smoother
    return [*parts, smooth]
