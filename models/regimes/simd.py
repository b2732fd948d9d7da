"""The inner loops of `rocket.py` and `subspace.py`, as vector code that keeps its weights and its sums in registers.

LLVM's own vectoriser reloads them at every point, which takes twice as long. Arrays are given by address. Those of
`rocket.py` have a row of `KERNELS` floats for each point or tap.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...schemas.library.regimes import KERNELS, TAPS
from ..dtw.simd import broadcast, intrinsic

CONVOLVED_LANES = 16
POOLED_LANES = 32
GAUSSIAN_LANES = 16

_index = cgutils.intp_t


class _Rows:
    """Loads and stores the first lanes of the rows of an array."""

    def __init__(self, builder: ir.IRBuilder, address: ir.Value, lanes: int) -> None:
        self._builder = builder
        self._first = builder.inttoptr(address, ir.FloatType().as_pointer())
        self._pointer = ir.VectorType(ir.FloatType(), lanes).as_pointer()

    def __getitem__(self, row: ir.Value) -> ir.Value:
        return self._builder.load(self._at(row), align=4)

    def __setitem__(self, row: ir.Value, value: ir.Value) -> None:
        self._builder.store(value, self._at(row), align=4)

    def _at(self, row: ir.Value) -> ir.Value:
        place = self._builder.gep(self._first, [self._builder.mul(row, _index(KERNELS))])
        return self._builder.bitcast(place, self._pointer)


@intrinsic
def mix_lanes(typing_context: Any, point: Any, channels: Any, mix: Any, out: Any) -> Any:
    """Writes `POOLED_LANES` sums of the rows of `mix`, each row times a channel of the point."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        point = builder.inttoptr(arguments[0], ir.FloatType().as_pointer())

        def channel(row: ir.Value) -> ir.Value:
            return broadcast(builder, builder.load(builder.gep(point, [row])), POOLED_LANES)

        _sum_products(builder, channel, *arguments[1:])

    return types.void(point, channels, mix, out), emit


@intrinsic
def score_lanes(typing_context: Any, features: Any, rows: Any, weights: Any, out: Any) -> Any:
    """Writes `POOLED_LANES` sums of the products of two arrays' rows."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        _sum_products(builder, _Rows(builder, arguments[0], POOLED_LANES).__getitem__, *arguments[1:])

    return types.void(features, rows, weights, out), emit


def _sum_products(
    builder: ir.IRBuilder, factor: Callable[[ir.Value], ir.Value], rows: ir.Value, weights: ir.Value, out: ir.Value
) -> None:
    total = cgutils.alloca_once_value(builder, ir.VectorType(ir.FloatType(), POOLED_LANES)(None))
    with cgutils.for_range(builder, rows) as row:
        product = builder.fmul(factor(row.index), _Rows(builder, weights, POOLED_LANES)[row.index])
        builder.store(builder.fadd(builder.load(total), product), total)
    _Rows(builder, out, POOLED_LANES)[_index(0)] = builder.load(total)


@intrinsic
def convolve_lanes(typing_context: Any, inputs: Any, weights: Any, outputs: Any, length: Any, dilation: Any) -> Any:
    """Convolves `CONVOLVED_LANES` kernels. `inputs` has rows of zeros around it, as far as the taps reach."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        inputs, weights, outputs = (_Rows(builder, each, CONVOLVED_LANES) for each in arguments[:3])
        length, dilation = arguments[3:]
        taps = [(weights[_index(tap)], builder.mul(_index(tap - TAPS // 2), dilation)) for tap in range(TAPS)]
        with cgutils.for_range(builder, length) as loop:
            total, *terms = (builder.fmul(weight, inputs[builder.add(loop.index, shift)]) for weight, shift in taps)
            for term in terms:
                total = builder.fadd(total, term)
            outputs[loop.index] = total

    return types.void(inputs, weights, outputs, length, dilation), emit


@intrinsic
def pool_lanes(typing_context: Any, outputs: Any, biases: Any, features: Any, points: Any) -> Any:
    """Writes two rows of `POOLED_LANES` features: how many of the points pass each bias, and by how much on average."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        outputs, biases, features = (_Rows(builder, each, POOLED_LANES) for each in arguments[:3])
        vector = ir.VectorType(ir.FloatType(), POOLED_LANES)
        zero = vector([0.0] * POOLED_LANES)
        one = vector([1.0] * POOLED_LANES)
        bias = biases[_index(0)]
        integers = ir.VectorType(ir.IntType(32), POOLED_LANES)  # more of a CPU's ports add these than floats
        count = cgutils.alloca_once_value(builder, integers(None))
        excess = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, arguments[3]) as loop:
            above = builder.fsub(outputs[loop.index], bias)
            passes = builder.fcmp_ordered(">", above, zero)
            builder.store(builder.add(builder.load(count), builder.zext(passes, integers)), count)
            builder.store(builder.fadd(builder.load(excess), builder.select(passes, above, zero)), excess)
        counted = builder.sitofp(builder.load(count), vector)
        divisor = builder.select(builder.fcmp_ordered(">", counted, one), counted, one)
        features[_index(0)] = counted
        features[_index(1)] = builder.fdiv(builder.load(excess), divisor)

    return types.void(outputs, biases, features, points), emit


@intrinsic
def entropy_lanes(typing_context: Any, query: Any, block: Any, size: Any, out: Any) -> Any:
    """Writes the relative entropies between one Gaussian and a block of `GAUSSIAN_LANES`, laid out [term][lane].

    They come from tr(P₁(C₂ + ddᵀ)) + tr(P₂(C₁ + ddᵀ)), where d is the difference of the means. The terms are float64:
    `size` means, and then the covariance and the precision of each cell of the lower triangle.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        query, block, size, out = arguments
        vector = ir.VectorType(ir.DoubleType(), GAUSSIAN_LANES)
        query = builder.inttoptr(query, ir.DoubleType().as_pointer())
        block = builder.inttoptr(block, vector.as_pointer())

        def repeated(value: ir.Value) -> ir.Value:
            return broadcast(builder, value, GAUSSIAN_LANES)

        def both(term: ir.Value) -> tuple[ir.Value, ir.Value]:
            return repeated(builder.load(builder.gep(query, [term]))), builder.load(builder.gep(block, [term]), align=8)

        def trace_of_cell(shift: ir.Value) -> ir.Value:
            term = builder.load(next_term)
            builder.store(builder.add(term, _index(2)), next_term)
            covariance, known_covariance = both(term)
            precision, known_precision = both(builder.add(term, _index(1)))
            one_way = builder.fmul(precision, builder.fadd(known_covariance, shift))
            return builder.fadd(one_way, builder.fmul(known_precision, builder.fadd(covariance, shift)))

        next_term = cgutils.alloca_once_value(builder, size)
        trace = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, size) as row:
            apart = builder.fsub(*both(row.index))
            with cgutils.for_range(builder, row.index) as column:
                cell = trace_of_cell(builder.fmul(apart, builder.fsub(*both(column.index))))
                twice = builder.fmul(cell, vector([2.0] * GAUSSIAN_LANES))  # the matrices are symmetric
                builder.store(builder.fadd(builder.load(trace), twice), trace)
            builder.store(builder.fadd(builder.load(trace), trace_of_cell(builder.fmul(apart, apart))), trace)
        of_equals = repeated(builder.sitofp(builder.add(size, size), ir.DoubleType()))
        entropy = builder.fmul(builder.fsub(builder.load(trace), of_equals), vector([0.25] * GAUSSIAN_LANES))
        entropy = builder.select(builder.fcmp_ordered("<", entropy, vector(None)), vector(None), entropy)
        builder.store(entropy, builder.inttoptr(out, vector.as_pointer()), align=8)

    return types.void(query, block, size, out), emit
