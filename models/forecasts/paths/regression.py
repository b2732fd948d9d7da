"""Each series' ridge regression, one for each band of steps. Its forecast is the start that the networks correct.

The penalty draws it towards the regression of all the series together, so a short series borrows from the rest.
"""

from typing import NamedTuple

import numpy as np

from .bands import Bands
from .columns import START, prior_beliefs
from .components import FOLDS, without_each_fold
from .window import summing_kernel

_PENALTIES = (0.2, 1.0, 5.0, 40.0)
_WILD_FEATURES = 5.0
_HUBER = 1.0  # in mean absolute errors
_SQUASH = np.float32(6)


class Prior(NamedTuple):
    """What is believed of the coefficients before a series' own bars are seen."""

    means: np.ndarray
    """(folds + 1, bands, linear features), as `fit_regression` returns."""
    precisions: np.ndarray
    """(bands, linear features, linear features)."""


def default_prior(bands: Bands, bars: int, linear: int) -> Prior:
    """The prior for a history of so many bars."""
    steps = bands.first + (bands.size + 1) / 2
    means, covariances = map(np.array, zip(*(prior_beliefs(step, bars, linear) for step in steps), strict=True))
    # The errors of neighbouring closes overlap more the further ahead they are, so each says less.
    return Prior(np.tile(means, (FOLDS + 1, 1, 1)), np.linalg.inv(covariances) * np.sqrt(steps)[:, None, None])


def fit_regression(
    features: np.ndarray, targets: np.ndarray, folds: np.ndarray, weights: np.ndarray, prior: Prior
) -> np.ndarray:
    """Fits features of (closes, bands, linear features) under Huber's loss, with a penalty chosen by validation.

    Returns (folds + 1, bands, linear features): the coefficients without each fold, and last those of all the closes.
    """
    order = np.argsort(folds, kind="stable")
    rows = np.concatenate([features, targets[..., None]], axis=2, dtype=np.float32)[order].transpose(1, 0, 2)
    # After a flat stretch the scale is tiny, and one such close would outweigh all the rest.
    sizes = np.einsum("bij,bij->bi", rows[..., :-1], rows[..., :-1]) / features.shape[2]
    weights = weights[order].T / np.maximum(sizes / _WILD_FEATURES**2, 1)

    def extended(coefficients: np.ndarray) -> np.ndarray:
        """As a column whose product with a row is that row's error."""
        return np.concatenate([coefficients, np.full((*coefficients.shape[:-1], 1), -1.0)], axis=-1)[..., None]

    def sum_products(coefficients: np.ndarray, limit: float) -> np.ndarray:
        """Each fold's Gram matrices, in which rows that these coefficients miss by far weigh less."""
        errors = np.abs(rows @ extended(coefficients).astype(np.float32))[..., 0]
        usual = np.minimum(errors, 10).mean(axis=1, keepdims=True) + 1e-6
        weighted = rows * np.sqrt(weights / np.maximum(errors / (limit * usual), 1), dtype=np.float32)[..., None]
        parts = np.split(weighted, np.searchsorted(folds[order], range(1, FOLDS)), axis=1)
        return np.array([part.mT @ part for part in parts], float)

    def solve(grams: np.ndarray, penalty: float, means: np.ndarray) -> np.ndarray:
        variances = grams[..., -1:, -1:] / len(folds) + 1e-3
        precisions = penalty * variances * prior.precisions
        moments = grams[..., :-1, -1:] + precisions @ means[..., None]
        return np.linalg.solve(grams[..., :-1, :-1] + precisions, moments)[..., 0]

    rough = solve(sum_products(prior.means[-1], 3 * _HUBER).sum(axis=0), 1, prior.means[-1])
    by_fold = sum_products(rough, _HUBER)
    grams = without_each_fold(by_fold)
    trials = np.array([solve(grams, penalty, prior.means) for penalty in _PENALTIES])
    columns = extended(trials[:, :-1])
    losses = np.maximum((by_fold @ columns * columns).sum(axis=(1, 3, 4)), 1e-9)
    # Few folds cannot tell close rivals apart, so those are averaged.
    losses = (losses / losses.min(axis=0)).mean(axis=1)
    odds = np.exp((losses.min() - losses) * 100)
    return np.tensordot(odds / odds.sum(), trials, 1)


@summing_kernel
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
