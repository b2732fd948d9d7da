"""Trains the networks that turn a regression's forecast into quantiles, under the pinball loss.

That is quantile regression (Koenker and Bassett, 1978).
Each member leaves out one fold, which says when it should stop, and gives the errors that the ranges are sized by.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....schemas.library.paths import LEVELS
from ...backpropagation import adamw_step, backward, forward, layer_views
from ...parallel import Communicator
from .components import FOLDS

_HIDDEN_WIDTHS = (32, 16)
_BATCH_SIZE = 256
_LEARNING_RATE = 3e-3
_WARM_UP_STEPS = 30
_CHECKS = (40, 100, 200, 400, 700, 1100, 1700, 2500, 3500, 5000)
_ROWS_A_STEP = 30  # bounds the steps, as more passes over a short history gain nothing
_FEWEST_STEPS = 400
_PATIENCE = 2
_WORTHWHILE = 0.999
_DROPOUT = (0.05, 0.4)
_DROPOUT_ROWS = 12_000
_MASKS = 16
_CHECKED_ROWS = 12_000
_MEAN_WEIGHT = 0.3
_WILD = 30.0
_WEIGHT_DECAY = 0.2
_SHRINKAGES = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
_SHRINKAGE_ROWS = 40_000

_LEVELS = np.array(LEVELS, np.float32)
_MEDIAN = LEVELS.index(0.5)


class PathExamples(NamedTuple):
    """What the networks learn from, with a row for each close and step."""

    features: np.ndarray
    errors: np.ndarray
    """(rows, 2): the regression's errors. The first is for the quantiles, and has its ties broken."""
    folds: np.ndarray
    bands: np.ndarray
    series: np.ndarray
    """-1 for a series that was read as if it were new."""


def fit_networks(
    examples: PathExamples, linear: int, seed: int, comm: Communicator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the layers, and each example's outputs from the member that was not trained on it.

    The first `linear` features are the regression's.
    """
    sizes = (examples.features.shape[1], *_HIDDEN_WIDTHS, len(LEVELS) + 1)
    shapes = [(inputs + 1, width) for inputs, width in pairwise(sizes)]

    def train_without(fold: int) -> tuple[np.ndarray, np.ndarray]:
        weights = _train(examples, linear, fold, shapes, np.random.default_rng([seed, fold]))
        return weights, forward(layer_views(weights, shapes), examples.features[examples.folds == fold])[-1]

    members = comm.parallel_map(train_without, FOLDS)
    held_out = np.empty((len(examples.folds), sizes[-1]), np.float32)
    for fold, (_, outputs) in enumerate(members):
        held_out[examples.folds == fold] = outputs
    layers = layer_views(np.array([weights for weights, _ in members]), shapes)
    _shrink_corrections(layers[-1], held_out, examples.errors[:, 0])
    return [np.ascontiguousarray(layer) for layer in layers], held_out


def _shrink_corrections(last_layers: np.ndarray, held_out: np.ndarray, errors: np.ndarray) -> None:
    """Keeps only as much of the networks' correction of the median as the held-out errors bear out.

    They go on learning the ranges after they have begun to learn the noise of a short history.
    """
    if not len(errors):
        return
    usual = held_out[:, _MEDIAN].mean()
    corrections = held_out[:, _MEDIAN, None] - usual
    rows = slice(None, None, -(-len(errors) // _SHRINKAGE_ROWS))
    losses = [_pinball_loss(errors[rows], held_out[rows] - share * corrections[rows]) for share in _SHRINKAGES]
    share = np.float32(_SHRINKAGES[int(np.argmin(losses))])
    held_out -= share * corrections
    last_layers -= share * last_layers[..., _MEDIAN, None]
    last_layers[:, -1] += share * usual


def _pinball_loss(errors: np.ndarray, outputs: np.ndarray) -> float:
    misses = errors[:, None] - outputs[:, :-1]
    return float(np.maximum(_LEVELS * misses, (_LEVELS - 1) * misses).sum(dtype=float))


def _train(
    examples: PathExamples, linear: int, fold: int, shapes: list[tuple[int, int]], rng: np.random.Generator
) -> np.ndarray:
    """Trains one member, and returns its best running mean of weights (Polyak and Juditsky, 1992)."""
    size = sum(inputs * outputs for inputs, outputs in shapes)
    flat, flat_gradient, first_moment, second_moment = np.zeros((4, size), np.float32)
    weights = layer_views(flat, shapes)
    gradients = layer_views(flat_gradient, shapes)
    for layer in weights[:-1]:
        layer[:-1] = rng.standard_normal(layer[:-1].shape) * np.sqrt(0.7 / len(layer))
    # Laplace errors as large as the scale, until the data say otherwise.
    weights[-1][-1, :-1] = -np.sign(_LEVELS - 0.5) * np.log(1 - 2 * np.abs(_LEVELS - 0.5))
    rows = np.flatnonzero(examples.folds != fold)
    checked = rng.permutation(np.flatnonzero(examples.folds == fold))[:_CHECKED_ROWS]
    if not len(rows) or not len(checked):
        return flat
    weights[-1][-1] *= np.minimum(np.abs(examples.errors[rows, 0]), 5).mean()
    checked_features = examples.features[checked]

    def held_out_loss(candidate: np.ndarray) -> float:
        return _pinball_loss(examples.errors[checked, 0], forward(layer_views(candidate, shapes), checked_features)[-1])

    masks = _dropout_masks(len(rows), examples.features.shape[1], linear, rng)
    average = flat.copy()
    best = flat.copy()
    least = held_out_loss(best)
    setbacks = 0
    for done, check in pairwise((0, *_CHECKS)):
        for step, batch in enumerate(rng.choice(rows, (check - done, _BATCH_SIZE)), start=done + 1):
            features = examples.features[batch]
            features *= masks[step % len(masks)]
            _backpropagate(weights, features, examples.errors[batch], gradients)
            rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1)
            adamw_step(flat, flat_gradient, first_moment, second_moment, step, rate, _WEIGHT_DECAY)
            average += np.float32(5 / (step + 4)) * (flat - average)
        loss = held_out_loss(average)
        setbacks = 0 if loss < _WORTHWHILE * least else setbacks + 1
        if loss < least:
            least = loss
            best = average.copy()
        if setbacks == _PATIENCE or check >= max(len(rows) / _ROWS_A_STEP, _FEWEST_STEPS):
            break
    return best


def _dropout_masks(rows: int, width: int, linear: int, rng: np.random.Generator) -> np.ndarray:
    """Factors for some mini-batches, which hide the regression's features at random (Srivastava et al., 2014).

    The fewer the rows, the more are hidden. A short history then teaches the ranges before its noise is learnt.
    """
    share = np.clip(_DROPOUT_ROWS / rows, *_DROPOUT)
    masks = np.ones((_MASKS, _BATCH_SIZE, width), np.float32)
    masks[..., :linear] = (rng.random((_MASKS, _BATCH_SIZE, linear), np.float32) > share) / (1 - share)
    return masks


def _backpropagate(
    weights: list[np.ndarray], features: np.ndarray, errors: np.ndarray, gradients: list[np.ndarray]
) -> None:
    """Fills `gradients` for one mini-batch. The mean's loss is squared, but for wild errors."""
    *activations, outputs = forward(weights, features)
    slopes = np.empty_like(outputs)
    slopes[:, :-1] = (outputs[:, :-1] > errors[:, :1]) - _LEVELS
    slopes[:, -1] = _MEAN_WEIGHT * (outputs[:, -1] - errors[:, 1]).clip(-_WILD, _WILD)
    backward(weights, activations, slopes, gradients)
