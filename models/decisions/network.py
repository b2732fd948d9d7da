"""An ensemble of small feed-forward networks, one for each fold, that score the outcomes from the features.

Each learns the size of the move beside its outcome, as a size says more per example than a class does.

They are written here, and not taken from a library, for two measured reasons. scikit-learn 1.9's `MLPClassifier` gave
93% of rows other last bits alone than in a batch, as BLAS orders its sums by the batch, and a decision must not depend
on its batch. And for the same layers and 3,000 steps on 150 features, it trained in 0.93 s against 0.15 s here, on one
core of an AMD EPYC. It also has no second target and no group lasso.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..backpropagation import layer_views
from ..dtw.simd import address, broadcast, intrinsic
from ..jit import kernel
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
    widths = [features.shape[1], *(weights.shape[2] for weights in networks[:-1])]
    if [weights.shape[:2] for weights in networks] != [(len(networks[0]), width + 1) for width in widths]:
        raise ValueError("the networks were trained on other features")
    activations = features.astype(np.float32, order="C")[:, None]
    for depth, weights in enumerate(networks, start=1):
        is_hidden = depth < len(networks)
        outputs = np.empty((len(features), len(weights), weights.shape[2]), np.float32)
        _dense(activations, np.ascontiguousarray(weights, np.float32), is_hidden, outputs, (0,) * weights.shape[2])
        activations = outputs
    return activations.astype(float).mean(axis=1)


@kernel
def _dense(inputs: np.ndarray, weights: np.ndarray, relu: bool, outputs: np.ndarray, width: tuple[int, ...]) -> None:
    """Applies one layer of every member. The length of `width` is the number of units, which is thus compiled in."""
    rows, sources, input_count = inputs.shape
    members, _, units = weights.shape
    for member in range(members):
        matrix = address(weights, member * (input_count + 1) * units)
        source = min(member, sources - 1)  # the first layer's inputs are shared
        for row in range(rows):
            values = address(inputs, (row * sources + source) * input_count)
            _dense_row(values, input_count, matrix, relu, address(outputs, (row * members + member) * units), width)


@intrinsic
def _dense_row(typing_context: Any, values: Any, count: Any, matrix: Any, relu: Any, out: Any, width: Any) -> Any:
    """Multiplies `count` values by a matrix whose last row is the bias. The three arrays are given by their addresses.

    Each unit's sum stays in a SIMD lane, which is three times as fast as what numba makes of the loops. The terms are
    added in one order on every processor, however many rows come together.
    """
    units = ir.VectorType(ir.FloatType(), len(width))

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        values, count, matrix, relu, out, _ = arguments
        values = builder.inttoptr(values, ir.FloatType().as_pointer())
        matrix = builder.inttoptr(matrix, ir.FloatType().as_pointer())
        index = cgutils.intp_t

        def weights_of(row: ir.Value) -> ir.Value:
            first = builder.gep(matrix, [builder.mul(row, index(len(width)))])
            return builder.load(builder.bitcast(first, units.as_pointer()), align=4)

        def term(row: ir.Value) -> ir.Value:
            value = builder.load(builder.gep(values, [row]))
            return builder.fmul(broadcast(builder, value, len(width)), weights_of(row))

        sums = cgutils.alloca_once_value(builder, weights_of(count))
        in_fours = builder.and_(count, index(-4))
        with cgutils.for_range_slice(builder, index(0), in_fours, index(4)) as (row, _):
            first, second, third, fourth = (term(builder.add(row, index(offset))) for offset in range(4))
            terms = builder.fadd(builder.fadd(first, second), builder.fadd(third, fourth))
            builder.store(builder.fadd(builder.load(sums), terms), sums)
        with cgutils.for_range(builder, count, start=in_fours) as loop:
            builder.store(builder.fadd(builder.load(sums), term(loop.index)), sums)
        result = builder.load(sums)
        rectified = builder.select(builder.fcmp_ordered("<", result, units(None)), units(None), result)
        builder.store(builder.select(relu, rectified, result), builder.inttoptr(out, units.as_pointer()), align=4)

    return types.void(values, count, matrix, relu, out, width), emit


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
