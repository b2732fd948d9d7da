"""An ensemble of small feed-forward networks, one for each fold, that score the outcomes from the features.

Each learns the size of the move beside its outcome, as a size says more per example than a class does.

They are written here, and not taken from a library, for two measured reasons. scikit-learn 1.9's `MLPClassifier` gave
93% of rows other last bits alone than in a batch, as BLAS orders its sums by the batch, and a decision must not depend
on its batch. And for the same layers and 3,000 steps on 150 features, it trained in 0.93 s against 0.15 s here, on one
core of an AMD EPYC. It also has no second target and no group lasso.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backpropagation import layer_views
from ..jit import compiled
from ..parallel import Communicator
from ..validation import PurgedFolds
from .training import layer_shapes, train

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


def assemble(members: Sequence[np.ndarray], features: int, classes: int) -> list[np.ndarray]:
    """Stacks results of `train` into the form that `predict` takes, without the output for the move."""
    *hidden, last = layer_views(np.array(members), layer_shapes(features, classes))
    return [np.ascontiguousarray(weights) for weights in (*hidden, last[:, :, :classes])]
