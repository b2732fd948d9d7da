"""Each series' ridge regression, one for each band of steps. Its forecast is the start that the networks correct.

The penalty draws it towards the regression of all the series together, so a short series borrows from the rest.
"""

import numpy as np

from ...jit import compiled_with
from .bands import Bands
from .components import FOLDS, without_each_fold
from .features import START

_PENALTIES = np.array([3.0, 30.0, 300.0, 3000.0, 30000.0])
_HUBER = 1.0  # in mean absolute errors
_SQUASH = np.float32(6)


def fit_regression(
    features: np.ndarray, targets: np.ndarray, folds: np.ndarray, weights: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Fits features of (closes, bands, linear features) under Huber's loss, with a penalty chosen by validation.

    Returns (folds + 1, bands, linear features): the coefficients without each fold, and last those of all the closes.
    `prior` has that shape too.
    """
    features = features.transpose(1, 0, 2)
    away = targets.T - (features @ prior[-1, :, :, None].astype(np.float32))[..., 0]
    # After a flat stretch the scale is tiny, and one such close would outweigh all the rest.
    weights = weights / np.maximum(np.einsum("bij,bij->bi", features, features) / (25 * features.shape[2]), 1)
    joined = np.concatenate([features, targets.T[..., None]], axis=2, dtype=np.float32)
    rows_by_fold = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
    identity = np.eye(features.shape[2])

    def solve(grams: np.ndarray, penalty: float, prior: np.ndarray) -> np.ndarray:
        moments = grams[..., :-1, -1] + penalty * prior
        return np.linalg.solve(grams[..., :-1, :-1] + penalty * identity, moments[..., None])[..., 0]

    def weigh(errors: np.ndarray, limit: float) -> np.ndarray:
        sizes = np.abs(errors)
        usual = np.minimum(sizes, 10).mean(axis=1, keepdims=True) + 1e-6
        return joined * np.sqrt(weights / np.maximum(sizes / (limit * usual), 1), dtype=np.float32)[..., None]

    weighted = weigh(away, 3 * _HUBER)
    first = solve((weighted.mT @ weighted).astype(float), _PENALTIES[1], prior[-1])
    weighted = weigh(targets.T - (features @ first[..., None].astype(np.float32))[..., 0], _HUBER)
    by_fold = np.array([(part := weighted[:, rows]).mT @ part for rows in rows_by_fold], float)
    grams = without_each_fold(by_fold)

    trials = np.array([solve(grams, penalty, prior) for penalty in _PENALTIES])
    extended = np.concatenate([trials[:, :-1], np.full((*trials[:, :-1].shape[:-1], 1), -1.0)], axis=-1)
    losses = ((by_fold @ extended[..., None])[..., 0] * extended).sum(axis=(1, 3))
    losses /= losses.min(axis=0) + 1e-30
    # One band's losses are too noisy to choose by, so its neighbours have a say, and close rivals are averaged.
    padded = np.pad(losses, ((0, 0), (1, 1)), "edge")
    losses = (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / 3
    odds = np.exp((losses.min(axis=0) - losses) * 100)
    return np.einsum("pfbc,pb->fbc", trials, odds / odds.sum(axis=0))


@compiled_with(_nrt=False, error_model="numpy", fastmath={"reassoc"})
def apply_regression(
    features: np.ndarray,
    coefficients: np.ndarray,
    seats: np.ndarray,
    bands: Bands,
    chosen: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Fills in each step's start. Adds it to the features too, and squashes those, ready for the networks."""
    linear = coefficients.shape[2]
    for index in range(len(features)):
        for choice in range(features.shape[1]):
            step = chosen[index, choice]
            row = features[index, choice]
            below = coefficients[seats[index], bands.below[step]]
            above = coefficients[seats[index], bands.above[step]]
            share = np.float32(bands.share[step])
            start = np.float32(0)
            for column in range(linear):
                start += row[column] * (below[column] + share * (above[column] - below[column]))
            starts[index, choice] = start
            row[linear + START] = start
            for column in range(len(row)):
                row[column] *= _SQUASH / (_SQUASH + abs(row[column]))
