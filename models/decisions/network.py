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
from ..dtw.simd import address, broadcast, has_avx512, intrinsic
from ..jit import inlined, kernel
from ..parallel import Communicator
from ..validation import PurgedFolds
from .training import layer_shapes, train

_ROWS_TOGETHER = 4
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
        for first in range(0, rows, _ROWS_TOGETHER):
            # Beyond the last row, that row is done again.
            own = (first, min(first + 1, rows - 1), min(first + 2, rows - 1), min(first + 3, rows - 1))
            values = _addresses(inputs, own, sources, source)
            _dense_rows(values, input_count, matrix, relu, _addresses(outputs, own, members, member), width)


@inlined
def _addresses(array: np.ndarray, rows: tuple[int, int, int, int], members: int, member: int) -> tuple[int, ...]:
    """Where each of these rows of (rows, members, units) begins, for one member."""
    units = array.shape[2]
    return (
        address(array, (rows[0] * members + member) * units),
        address(array, (rows[1] * members + member) * units),
        address(array, (rows[2] * members + member) * units),
        address(array, (rows[3] * members + member) * units),
    )


@intrinsic
def _dense_rows(typing_context: Any, rows: Any, count: Any, matrix: Any, relu: Any, outs: Any, width: Any) -> Any:
    """Multiplies several rows of `count` values by a matrix whose last row is the bias. Arrays are given by address.

    Each unit's sum stays in a SIMD lane, and the rows share each load of the weights. The terms are added in one order
    on every processor, however many rows come together.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        rows, count, matrix, relu, outs, _ = arguments
        floats = ir.FloatType().as_pointer()
        rows, outs = (
            [builder.inttoptr(each, floats) for each in cgutils.unpack_tuple(builder, addresses)]
            for addresses in (rows, outs)
        )
        matrix = builder.inttoptr(matrix, floats)
        index = cgutils.intp_t

        def emit_units(first: int, lanes: int) -> None:
            units = ir.VectorType(ir.FloatType(), lanes)

            def at_first(array: ir.Value, offset: ir.Value) -> ir.Value:
                return builder.bitcast(builder.gep(array, [builder.add(offset, index(first))]), units.as_pointer())

            def weights_of(column: ir.Value) -> ir.Value:
                return builder.load(at_first(matrix, builder.mul(column, index(len(width)))), align=4)

            def add_terms(columns: list[ir.Value]) -> None:
                weights = list(map(weights_of, columns))
                for row, total in zip(rows, sums, strict=True):
                    values = (broadcast(builder, builder.load(builder.gep(row, [each])), lanes) for each in columns)
                    terms = list(map(builder.fmul, values, weights))
                    while terms[1:]:
                        terms = list(map(builder.fadd, terms[::2], terms[1::2]))
                    builder.store(builder.fadd(builder.load(total), terms[0]), total)

            sums = [cgutils.alloca_once_value(builder, weights_of(count)) for _ in rows]
            in_fours = builder.and_(count, index(-4))
            with cgutils.for_range_slice(builder, index(0), in_fours, index(4)) as (column, _):
                add_terms([builder.add(column, index(offset)) for offset in range(4)])
            with cgutils.for_range(builder, count, start=in_fours) as loop:
                add_terms([loop.index])
            for total, out in zip(sums, outs, strict=True):
                result = builder.load(total)
                rectified = builder.select(builder.fcmp_ordered("<", result, units(None)), units(None), result)
                builder.store(builder.select(relu, rectified, result), at_first(out, index(0)), align=4)

        most_lanes = 32 if has_avx512(context) else 16  # so that the sums and the weights stay in registers
        for first in range(0, len(width), most_lanes):
            emit_units(first, min(most_lanes, len(width) - first))

    return types.void(rows, count, matrix, relu, outs, width), emit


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
