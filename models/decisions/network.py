"""An ensemble of small feed-forward networks, one for each fold, that score the outcomes from the features.

Each learns the size of the move beside its outcome, as a size says more per example than a class does.

They are written here, and not taken from a library, for two measured reasons. scikit-learn 1.9's `MLPClassifier` gave
93% of rows other last bits alone than in a batch, as BLAS orders its sums by the batch, and a decision must not depend
on its batch. And for the same layers and 3,000 steps on 150 features, it trained in 0.93 s against 0.37 s here, on one
core of an AMD EPYC. It also has no second target and no group lasso.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..backpropagation import adamw_step, backward, forward, layer_views
from ..jit import compiled
from ..parallel import Communicator
from ..validation import PurgedFolds

_HIDDEN_WIDTHS = (64, 32)
_BATCH_SIZE = 128
_EPOCHS = 25
_MIN_STEPS = 150
_MAX_STEPS = 3000
_WARM_UP_STEPS = 50
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.2
_MOVE_LOSS_WEIGHT = 4.0
_SPARSITIES = (0.02, 0.06, 0.15, 0.3)
_FEW_EXAMPLES = 8000  # below this, one fold is too noisy to choose the sparsity by, and two are cheap


def softmax(scores: np.ndarray) -> np.ndarray:
    """Turns logits into probabilities along the last axis."""
    exponentials = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def predict(networks: Sequence[np.ndarray], features: np.ndarray) -> np.ndarray:
    """Returns the members' mean logits, as (rows, outcomes).

    `networks` has one array for each depth, of (members, inputs + 1, outputs). The last input is the bias.
    """
    if features.shape[1] + 1 != networks[0].shape[1]:
        raise ValueError("the networks were trained on other features")
    activations = features.astype(np.float32, order="C")[:, None]
    for depth, weights in enumerate(networks, start=1):
        outputs = np.empty((len(features), len(weights), weights.shape[2]), np.float32)
        _dense(activations, weights, depth < len(networks), outputs)
        activations = outputs
    return activations.astype(float).mean(axis=1)


@compiled
def _dense(inputs: np.ndarray, weights: np.ndarray, relu: bool, outputs: np.ndarray) -> None:
    """Applies one layer of every member. Its sums are in one order, however many rows come together."""
    width = weights.shape[2]
    input_count = inputs.shape[2]
    for member in range(len(weights)):
        matrix = weights[member]
        for row in range(len(inputs)):
            values = inputs[row, min(member, inputs.shape[1] - 1)]  # the first layer's inputs are shared
            sums = outputs[row, member]
            for unit in range(width):
                sums[unit] = matrix[input_count, unit]
            for index in range(0, input_count - 3, 4):  # four inputs for each pass over the sums
                first = values[index]
                second = values[index + 1]
                third = values[index + 2]
                fourth = values[index + 3]
                for unit in range(width):
                    first_pair = first * matrix[index, unit] + second * matrix[index + 1, unit]
                    second_pair = third * matrix[index + 2, unit] + fourth * matrix[index + 3, unit]
                    sums[unit] += first_pair + second_pair
            for index in range(input_count - input_count % 4, input_count):
                for unit in range(width):
                    sums[unit] += values[index] * matrix[index, unit]
            if relu:
                for unit in range(width):
                    sums[unit] = max(sums[unit], np.float32(0))


class FittedNetworks(NamedTuple):
    """A trained ensemble, and its out-of-fold scores."""

    centre: np.ndarray
    """What is subtracted from the features."""
    weights: list[np.ndarray]
    sparsity: float
    out_of_fold: np.ndarray
    """Each example's logits from the one member that was not trained on it."""


def fit_networks(
    features: np.ndarray, one_hot: np.ndarray, moves: np.ndarray, folds: PurgedFolds, seed: int, comm: Communicator
) -> FittedNetworks:
    """Chooses the sparsity by validation, and then trains one network without each fold."""
    count, classes = one_hot.shape
    centre = features.mean(axis=0, dtype=float).astype(np.float32)
    centred = features - centre

    def train_without(fold: int, sparsity: float) -> np.ndarray:
        rows = np.flatnonzero(folds.training(fold))
        return train(centred, one_hot, moves, rows, sparsity, seed + fold)

    def score_fold(member: np.ndarray, fold: int) -> np.ndarray:
        return predict(assemble([member], len(centre), classes), centred[folds.fold_of_row == fold])

    def try_sparsity(trial: int) -> tuple[np.ndarray, float]:
        fold, choice = divmod(trial, len(_SPARSITIES))
        member = train_without(fold, _SPARSITIES[choice])
        probabilities = softmax(score_fold(member, fold))
        return member, -np.log((probabilities * one_hot[folds.fold_of_row == fold]).sum(axis=1) + 1e-6).sum()

    comm.progress.stage("choosing how much the networks may learn")
    tuning_folds = 2 if count < _FEW_EXAMPLES else 1
    tried, log_losses = zip(*comm.parallel_map(try_sparsity, tuning_folds * len(_SPARSITIES)), strict=True)
    choice = int(np.reshape(log_losses, (tuning_folds, -1)).sum(axis=0).argmin())
    sparsity = _SPARSITIES[choice]

    comm.progress.stage("training the networks")
    others = comm.parallel_map(lambda other: train_without(tuning_folds + other, sparsity), folds.count - tuning_folds)
    members = [*tried[choice :: len(_SPARSITIES)], *others]
    out_of_fold = np.empty((count, classes))
    for fold, member in enumerate(members):
        out_of_fold[folds.fold_of_row == fold] = score_fold(member, fold)
    return FittedNetworks(centre, assemble(members, len(centre), classes), sparsity, out_of_fold)


def train(
    features: np.ndarray, one_hot: np.ndarray, moves: np.ndarray, rows: np.ndarray, sparsity: float, seed: int
) -> np.ndarray:
    """Fits one network to `rows` by AdamW, and returns its weights as a flat array.

    `sparsity` is the strength of a group lasso on each feature's weights (Yuan and Lin, 2006), which shrinks the
    features that say nothing.
    """
    rng = np.random.default_rng(seed)
    one_hot = one_hot.astype(np.float32)
    moves = (moves / (moves.std() or 1)).astype(np.float32)
    classes = one_hot.shape[1]
    shapes = _layer_shapes(features.shape[1], classes + 1)
    size = sum(inputs * outputs for inputs, outputs in shapes)
    flat_weights, flat_gradient, first_moment, second_moment = np.zeros((4, size), np.float32)
    weights = layer_views(flat_weights, shapes)
    gradients = layer_views(flat_gradient, shapes)
    for layer in weights:
        layer[:-1] = rng.standard_normal(layer[:-1].shape) * np.sqrt(0.5 / len(layer))
    weights[-1][-1, :classes] = np.log(one_hot[rows].mean(axis=0) + 1e-3)

    steps = int(np.clip(_EPOCHS * len(rows) // _BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
    for step, batch in enumerate(rng.choice(rows, (steps, _BATCH_SIZE)), start=1):
        _backpropagate(weights, features[batch], one_hot[batch], moves[batch], gradients)
        rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1 - step / steps)
        adamw_step(flat_weights, flat_gradient, first_moment, second_moment, step, rate, _WEIGHT_DECAY)
        _shrink_features(weights[0][:-1], rate * sparsity)
    return flat_weights


def assemble(members: Sequence[np.ndarray], features: int, classes: int) -> list[np.ndarray]:
    """Stacks results of `train` into the form that `predict` takes, without the output for the move."""
    *hidden, last = layer_views(np.array(members), _layer_shapes(features, classes + 1))
    return [np.ascontiguousarray(weights) for weights in (*hidden, last[:, :, :classes])]


def _layer_shapes(features: int, outputs: int) -> list[tuple[int, int]]:
    return [(inputs + 1, width) for inputs, width in pairwise((features, *_HIDDEN_WIDTHS, outputs))]


def _backpropagate(
    weights: list[np.ndarray], features: np.ndarray, one_hot: np.ndarray, moves: np.ndarray, gradients: list[np.ndarray]
) -> None:
    """Fills `gradients` for one mini-batch. The loss is the outcome's cross-entropy plus the move's Huber loss."""
    classes = one_hot.shape[1]
    *activations, error = forward(weights, features)
    error[:, :classes] = softmax(error[:, :classes]) - one_hot
    error[:, classes] = _MOVE_LOSS_WEIGHT * (error[:, classes] - moves).clip(-1, 1)
    backward(weights, activations, error, gradients)


def _shrink_features(weights: np.ndarray, amount: float) -> None:
    """The group lasso's proximal step: shortens each feature's row of first-layer weights in place."""
    norms = np.sqrt(np.einsum("ij,ij->i", weights, weights) / weights.shape[1]) + 1e-9
    weights *= np.maximum(1 - amount / norms, 1e-6)[:, None]
