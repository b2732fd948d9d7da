"""Fits the seasonal autoregression for least absolute error, with as few terms as cross-validation allows.

It is ours, and not statsforecast's, for speed and accuracy. A live forecast by all seven members takes 59 µs, and one
by a fitted AutoARIMA 586 to 6,463 µs. The ensemble, which this member nearly always leads, has 0.94 of AutoARIMA's
error (`benchmarks/forecasts.py`).
"""

from collections.abc import Sequence
from itertools import chain, product

import numpy as np

from ...schemas.library.forecasts import FEATURES
from ..jit import compiled_with
from .features import (
    DRIFT,
    FIRST_LAGGED,
    FIRST_RATIO,
    FIRST_SURPRISE,
    FROM_LEVEL,
    FROM_RECENT,
    PROFILE_MOVE,
    SEASON_MOVE,
)

_MIN_ROWS = 10
_MAX_ROWS = 10_000
_FOLDS = 5
_REWEIGHTINGS = 4
_PENALTIES = (1e-4, 1e-2, 1e-1)
_COST_OF_A_TERM = 0.5  # in rows' losses. The validated loss is itself noisy, and many sets are tried


def _term_sets() -> np.ndarray:
    """Returns a mask (sets, features) of the sets of terms to try. The first is empty."""
    recent: tuple[Sequence[int], ...] = (
        [],
        [FIRST_SURPRISE],
        [*range(FIRST_SURPRISE, FIRST_SURPRISE + 3), FIRST_RATIO],
        range(FIRST_SURPRISE, FIRST_LAGGED),
    )
    seasonal = ((), [SEASON_MOVE, PROFILE_MOVE], [SEASON_MOVE, PROFILE_MOVE, *range(FIRST_LAGGED, FEATURES)])
    reverting = ((), [DRIFT], [FROM_RECENT], [DRIFT, FROM_LEVEL, FROM_RECENT])
    return np.array([np.isin(range(FEATURES), list(chain(*groups))) for groups in product(recent, seasonal, reverting)])


_SETS = np.repeat(_term_sets(), len(_PENALTIES), axis=0)
_RIDGES = np.resize(_PENALTIES, len(_SETS))


def fit_autoregression(features: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regresses the moves on the features. Returns the coefficients and the residuals."""
    if len(moves) < _MIN_ROWS or not moves.any():
        return np.zeros(FEATURES), moves
    rows = np.column_stack([features, moves])[-_MAX_ROWS:]
    scales = np.sqrt(np.square(rows).mean(axis=0))
    scales[scales < 1e-9 * scales[-1]] = np.inf  # drops terms that hold only rounding error
    rows = rows / scales
    weights = np.ones(len(rows))
    for _ in range(_REWEIGHTINGS):  # iteratively reweighted least squares, for the absolute error
        solved = _solve(_moments(rows, weights), _SETS[-1:], np.array([_PENALTIES[0] + FEATURES / len(rows)]))[0]
        errors = np.abs(rows @ np.r_[solved, -1])
        weights = 1 / np.maximum(errors, max(errors.mean() / 2, 1e-9))

    folds = [_moments(rows[part], weights[part]) for part in np.array_split(np.arange(len(rows)), _FOLDS)]
    whole = np.sum(folds, axis=0)
    losses = np.zeros(len(_SETS))
    for fold in folds:
        candidates = np.column_stack([_solve(whole - fold, _SETS, _RIDGES), -np.ones(len(_SETS))])
        losses += (candidates @ fold * candidates).sum(axis=1)
    terms = (_SETS & np.isfinite(scales[:-1])).sum(axis=1)
    best = [np.argmin(losses * (1 + _COST_OF_A_TERM * terms / len(rows)))]
    coefficients = _solve(whole, _SETS[best], _RIDGES[best])[0] * scales[-1] / scales[:-1]
    return coefficients, moves - features @ coefficients


def _moments(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (rows * weights[:, None]).T @ rows


def _solve(moments: np.ndarray, sets: np.ndarray, ridges: np.ndarray) -> np.ndarray:
    """Ridge regression for each set of terms. The last row and column of the moments are the moves'."""
    coefficients = np.zeros(sets.shape)
    _eliminate(moments, sets, ridges, np.empty(FEATURES, np.int64), np.empty(moments.shape), coefficients)
    return coefficients


@compiled_with(_nrt=False, error_model="numpy")
def _eliminate(
    moments: np.ndarray, sets: np.ndarray, ridges: np.ndarray, terms: np.ndarray, system: np.ndarray, out: np.ndarray
) -> None:
    """Gaussian elimination on each set's own terms, which are mostly few. `terms` and `system` are scratch.

    The equations are symmetric and positive definite, so it needs only their upper triangle, and no pivoting.
    """
    for index in range(len(sets)):
        size = 0
        for term in range(sets.shape[1]):
            if sets[index, term]:
                terms[size] = term
                size += 1
        for row in range(size):
            for column in range(row, size):
                system[row, column] = moments[terms[row], terms[column]]
            system[row, row] += ridges[index] * system[row, row] + 1e-12
            system[row, size] = moments[terms[row], -1]
        for pivot in range(size):
            for row in range(pivot + 1, size):
                factor = system[pivot, row] / system[pivot, pivot]
                for column in range(row, size + 1):
                    system[row, column] -= factor * system[pivot, column]
        for row in range(size - 1, -1, -1):
            rest = system[row, size]
            for column in range(row + 1, size):
                rest -= system[row, column] * out[index, terms[column]]
            out[index, terms[row]] = rest / system[row, row]
