"""Fits the seasonal autoregression for least absolute error, with as few terms as validation allows."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ...schemas.library.forecasts import FEATURES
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

_FEWEST_ROWS = 10
_MOST_ROWS = 10_000
_FOLDS = 5
_REWEIGHTINGS = 4
_PENALTIES = (1e-4, 1e-2, 1e-1)
_WORTH_A_TERM = 0.5  # of one row's loss: the validated loss is itself noisy, and many sets are tried


def _term_sets() -> np.ndarray:
    """(sets, features), from none up."""
    recent: tuple[Sequence[int], ...] = (
        [],
        [FIRST_SURPRISE],
        [*range(FIRST_SURPRISE, FIRST_SURPRISE + 3), FIRST_RATIO],
        range(FIRST_SURPRISE, FIRST_LAGGED),
    )
    seasonal = ((), [SEASON_MOVE, PROFILE_MOVE], [SEASON_MOVE, PROFILE_MOVE, *range(FIRST_LAGGED, FEATURES)])
    pulls = ((), [DRIFT], [FROM_RECENT], [DRIFT, FROM_LEVEL, FROM_RECENT])
    return np.array([np.isin(range(FEATURES), [*a, *b, *c]) for a, b, c in product(recent, seasonal, pulls)])


_SETS = np.repeat(_term_sets(), len(_PENALTIES), axis=0)
_RIDGES = np.resize(_PENALTIES, len(_SETS))


def fit_autoregression(features: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and the errors that they leave."""
    if len(moves) < _FEWEST_ROWS or not moves.any():
        return np.zeros(FEATURES), moves
    rows = np.column_stack([features, moves])[-_MOST_ROWS:]
    sizes = np.sqrt(np.square(rows).mean(axis=0))
    sizes[sizes < 1e-9 * sizes[-1]] = np.inf  # rounding error alone, as of a season that is not there
    rows, weights = rows / sizes, np.ones(len(rows))
    for _ in range(_REWEIGHTINGS):  # weighing each row by its error's inverse turns squares into magnitudes
        solved = _solve(_moments(rows, weights), _SETS[-1:], np.array([_PENALTIES[0] + FEATURES / len(rows)]))[0]
        errors = np.abs(rows @ np.r_[solved, -1])
        weights = 1 / np.maximum(errors, max(errors.mean() / 2, 1e-9))

    folds = [_moments(rows[part], weights[part]) for part in np.array_split(np.arange(len(rows)), _FOLDS)]
    whole = np.sum(folds, axis=0)
    losses = np.zeros(len(_SETS))
    for fold in folds:
        tried = np.column_stack([_solve(whole - fold, _SETS, _RIDGES), -np.ones(len(_SETS))])
        losses += (tried @ fold * tried).sum(axis=1)
    terms = (_SETS & np.isfinite(sizes[:-1])).sum(axis=1)
    best = [np.argmin(losses * (1 + _WORTH_A_TERM * terms / len(rows)))]
    coefficients = _solve(whole, _SETS[best], _RIDGES[best])[0] * sizes[-1] / sizes[:-1]
    return coefficients, moves - features @ coefficients


def _moments(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (rows * weights[:, None]).T @ rows


def _solve(moments: np.ndarray, sets: np.ndarray, ridges: np.ndarray) -> np.ndarray:
    """Ridge regression for each set of terms. The last row and column of the moments are the moves'."""
    gram = moments[:-1, :-1] * sets[:, None] * sets[:, :, None]
    diagonal = np.arange(FEATURES)
    gram[:, diagonal, diagonal] += ridges[:, None] * moments.diagonal()[:-1] + 1e-12
    return np.linalg.solve(gram, (moments[:-1, -1] * sets)[:, :, None])[:, :, 0]
