"""Trains one network of the ensemble, in one kernel.

Its matrices are small, so with numpy and BLAS a step was mostly overhead, and took three times as long. Here every sum
is taken in one order too, whatever the width of the processor's vectors.

A layer's weights are (inputs, outputs), padded with zeros to whole tiles. Its inputs end in a 1, for the bias.
"""

from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types, uintp
from numba.core import cgutils

from ..backpropagation import adamw_step, layer_views
from ..dtw.simd import address, aligned_floats, broadcast, has_avx512, intrinsic
from ..jit import compiled_with

_HIDDEN_WIDTHS = (64, 32)  # whole tiles
_BATCH_SIZE = 128
_EPOCHS = 25
_MIN_STEPS = 150
_MAX_STEPS = 3000
_WARM_UP_STEPS = 50
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.2
_MOVE_LOSS_WEIGHT = 4.0

_TILE_ROWS = 8
_TILE_COLUMNS = 32

_kernel = compiled_with(_nrt=False, error_model="numpy")
_index = cgutils.intp_t


class _Workspace(NamedTuple):
    """The arrays of one training. The tuples have a matrix for each layer."""

    flat: np.ndarray
    """Four rows: the weights, their gradient, and Adam's two moments."""
    weights: tuple[np.ndarray, ...]
    gradients: tuple[np.ndarray, ...]
    inputs: tuple[np.ndarray, ...]
    """A mini-batch's. One more matrix, at the end, has the network's outputs."""
    slopes: tuple[np.ndarray, ...]
    """Of the loss, at the layer's outputs."""
    transposed: tuple[np.ndarray, ...]
    """The weights as (outputs, inputs), without the bias. The first layer needs none."""


def layer_shapes(features: int, classes: int) -> list[tuple[int, int]]:
    """Each layer's inputs, with the bias, and its outputs. The last output is the move."""
    return [(inputs + 1, width) for inputs, width in pairwise((features, *_HIDDEN_WIDTHS, classes + 1))]


def train(
    features: np.ndarray, one_hot: np.ndarray, moves: np.ndarray, rows: np.ndarray, sparsity: float, seed: int
) -> np.ndarray:
    """Fits one network to `rows` by AdamW, and returns its weights as a flat array.

    `sparsity` is the strength of a group lasso on each feature's weights (Yuan and Lin, 2006), which shrinks the
    features that say nothing.
    """
    rng = np.random.default_rng(seed)
    features = np.ascontiguousarray(features, np.float32)
    targets = np.column_stack([one_hot, moves / (moves.std() or 1)]).astype(np.float32, order="C")
    classes = one_hot.shape[1]
    shapes = layer_shapes(features.shape[1], classes)
    space = _workspace(shapes)
    weights = [padded[:inputs, :outputs] for padded, (inputs, outputs) in zip(space.weights, shapes, strict=True)]
    for layer in weights:
        layer[:-1] = rng.standard_normal(layer[:-1].shape) * np.sqrt(0.5 / len(layer))
    weights[-1][-1, :classes] = np.log(targets[rows, :classes].mean(axis=0) + 1e-3)

    steps = int(np.clip(_EPOCHS * len(rows) // _BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
    _descend(features, targets, rng.choice(rows, (steps, _BATCH_SIZE)), float(sparsity), space)
    return np.concatenate([layer.ravel() for layer in weights])


def _workspace(shapes: list[tuple[int, int]]) -> _Workspace:
    def zeros(rows: int, columns: int) -> np.ndarray:
        matrix = aligned_floats(rows * columns).reshape(rows, columns)
        matrix[:] = 0
        return matrix

    padded = [(inputs + -inputs % _TILE_ROWS, outputs + -outputs % _TILE_COLUMNS) for inputs, outputs in shapes]
    flat = zeros(4, sum(inputs * outputs for inputs, outputs in padded))
    layer_inputs = [zeros(_BATCH_SIZE, inputs) for inputs, _ in padded]
    for matrix, (inputs, _) in zip(layer_inputs, shapes, strict=True):
        matrix[:, inputs - 1] = 1
    widths = [outputs for _, outputs in padded]
    return _Workspace(
        flat=flat,
        weights=tuple(layer_views(flat[0], padded)),
        gradients=tuple(layer_views(flat[1], padded)),
        inputs=(*layer_inputs, zeros(_BATCH_SIZE, widths[-1])),
        slopes=tuple(zeros(_BATCH_SIZE, width) for width in widths),
        transposed=tuple(zeros(outputs, inputs) for inputs, outputs in pairwise((0, *widths))),
    )


@_kernel
def _descend(
    features: np.ndarray, targets: np.ndarray, batches: np.ndarray, sparsity: float, space: _Workspace
) -> None:
    """Takes a step for each mini-batch. `targets` has each example's outcome, one-hot, and then its move."""
    flat, weights, gradients, inputs, slopes, transposed = space
    layers = len(weights)
    no_floor = np.float32(-np.inf)
    for step in range(1, len(batches) + 1):
        batch = batches[step - 1]
        for row in range(len(batch)):
            example = uintp(batch[row])
            for column in range(features.shape[1]):
                inputs[0][row, column] = features[example, column]
        for depth in range(layers):
            floor = np.float32(0) if depth < layers - 1 else no_floor
            _multiply(inputs[depth], np.bool_(False), weights[depth], floor, inputs[depth + 1])
        _fill_output_slopes(inputs[-1], targets, batch, slopes[-1])
        for depth in range(layers - 1, -1, -1):
            _multiply(inputs[depth], np.bool_(True), slopes[depth], no_floor, gradients[depth])
            if depth:
                _pass_back(slopes[depth], weights[depth], inputs[depth], transposed[depth], slopes[depth - 1])
        rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1 - step / len(batches))
        adamw_step(flat[0], flat[1], flat[2], flat[3], step, rate, _WEIGHT_DECAY)
        _shrink_features(weights[0], features.shape[1], rate * sparsity)


@_kernel
def _fill_output_slopes(outputs: np.ndarray, targets: np.ndarray, batch: np.ndarray, slopes: np.ndarray) -> None:
    """The loss is the outcome's cross-entropy plus the move's Huber loss."""
    classes = targets.shape[1] - 1
    for row in range(len(batch)):
        highest = outputs[row, 0]
        for outcome in range(classes):
            highest = max(highest, outputs[row, outcome])
        total = np.float32(0)
        for outcome in range(classes):
            slopes[row, outcome] = np.exp(outputs[row, outcome] - highest)
            total += slopes[row, outcome]
        for outcome in range(classes):
            slopes[row, outcome] = slopes[row, outcome] / total - targets[batch[row], outcome]
        miss = outputs[row, classes] - targets[batch[row], classes]
        slopes[row, classes] = _MOVE_LOSS_WEIGHT * min(max(miss, -1.0), 1.0)


@_kernel
def _pass_back(
    slopes: np.ndarray, weights: np.ndarray, inputs: np.ndarray, transposed: np.ndarray, earlier: np.ndarray
) -> None:
    """Fills `earlier` with the slopes at the outputs of the layer before, which are this one's `inputs`."""
    for output in range(len(transposed)):
        for unit in range(transposed.shape[1]):
            transposed[output, unit] = weights[unit, output]
    _multiply(slopes, np.bool_(False), transposed, np.float32(-np.inf), earlier)
    for row in range(len(earlier)):
        for unit in range(earlier.shape[1]):
            earlier[row, unit] *= np.float32(inputs[row, unit] > 0)


@_kernel
def _shrink_features(weights: np.ndarray, features: int, amount: float) -> None:
    """The group lasso's proximal step: shortens each feature's row of first-layer weights in place."""
    width = weights.shape[1]
    for feature in range(features):
        even = np.float32(0)  # two sums, as each addition waits for the last
        odd = np.float32(0)
        for unit in range(width // 2):
            even += weights[feature, 2 * unit] * weights[feature, 2 * unit]
            odd += weights[feature, 2 * unit + 1] * weights[feature, 2 * unit + 1]
        share = np.float32(max(1 - amount / (np.sqrt((even + odd) / width) + 1e-9), 1e-6))
        for unit in range(width):
            weights[feature, unit] *= share


@_kernel
def _multiply(left: np.ndarray, transposes: bool, right: np.ndarray, floor: float, out: np.ndarray) -> None:
    """Writes `left`, or its transpose, times `right` to the first columns of `out`, with nothing below `floor`."""
    row_stride, term_stride = (1, left.shape[1]) if transposes else (left.shape[1], 1)
    strides = (row_stride, term_stride, right.shape[1], out.shape[1])
    for column in range(0, right.shape[1], _TILE_COLUMNS):
        for row in range(0, len(out), _TILE_ROWS):
            target = address(out, row * out.shape[1] + column)
            _tile(address(left, row * row_stride), address(right, column), target, len(right), strides, floor)


@intrinsic
def _tile(typing_context: Any, left: Any, right: Any, out: Any, terms: Any, strides: Any, floor: Any) -> Any:
    """Writes one tile of a product. `strides` has those of `left`'s rows and terms, and of the others' rows."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        left, right, out = (builder.inttoptr(each, ir.FloatType().as_pointer()) for each in arguments[:3])
        terms, strides, floor = arguments[3:]
        row_stride, term_stride, right_stride, out_stride = cgutils.unpack_tuple(builder, strides)
        # Half of the registers hold sums. Without AVX-512, that is a quarter of the tile at a time.
        rows, lanes = (_TILE_ROWS, _TILE_COLUMNS) if has_avx512(context) else (_TILE_ROWS // 2, _TILE_COLUMNS // 2)
        vector = ir.VectorType(ir.FloatType(), lanes)
        fused_type = ir.FunctionType(vector, [vector] * 3)
        fused = cgutils.get_or_insert_function(builder.module, fused_type, f"llvm.fmuladd.v{lanes}f32")
        floors = broadcast(builder, floor, lanes)

        def vector_at(matrix: ir.Value, row: ir.Value, stride: ir.Value, column: int) -> ir.Value:
            offset = builder.add(builder.mul(row, stride), _index(column))
            return builder.bitcast(builder.gep(matrix, [offset]), vector.as_pointer())

        for first_row, column in product(range(0, _TILE_ROWS, rows), range(0, _TILE_COLUMNS, lanes)):
            sums = {row: cgutils.alloca_once_value(builder, vector(None)) for row in range(first_row, first_row + rows)}
            with cgutils.for_range(builder, terms) as term:
                factors = builder.load(vector_at(right, term.index, right_stride, column), align=4)
                values = builder.gep(left, [builder.mul(term.index, term_stride)])
                for row, total in sums.items():
                    value = builder.load(builder.gep(values, [builder.mul(_index(row), row_stride)]))
                    addends = [broadcast(builder, value, lanes), factors, builder.load(total)]
                    builder.store(builder.call(fused, addends), total)
            for row, total in sums.items():
                result = builder.load(total)
                result = builder.select(builder.fcmp_ordered("<", result, floors), floors, result)
                builder.store(result, vector_at(out, _index(row), out_stride, column), align=4)

    return types.void(left, right, out, terms, strides, floor), emit
