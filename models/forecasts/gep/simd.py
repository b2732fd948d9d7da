"""Arithmetic on whole columns, as LLVM vector code. A column is a row of a contiguous float64 array.

Sums are taken in an order that is fixed here, not by the optimiser, and nothing is fused. So they are the same on every
CPU, which matters because evolution turns a difference in the last bit into another formula.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...dtw.simd import intrinsic

LANES = 8
_PARTIAL_SUMS = 5  # enough to hide the latency of an addition
SUMMED_LANES = LANES * _PARTIAL_SUMS
"""The length of a column is a multiple of `LANES`, and of this if it is summed."""

SMALLEST_DIVISOR = 1e-9

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_index = cgutils.intp_t


class _ColumnLoops:
    """Emits loops over the columns of an array."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, array: ir.Value) -> None:
        held = context.make_array(signature.args[0])(context, builder, array)
        self.builder = builder
        self.start = builder.bitcast(held.data, _DOUBLES.as_pointer())
        self.vectors = builder.udiv(builder.extract_value(held.shape, 1), _index(LANES))

    def _address(self, column: ir.Value, vector: ir.Value) -> ir.Value:
        return self.builder.gep(self.start, [self.builder.add(self.builder.mul(column, self.vectors), vector)])

    def load(self, column: ir.Value, vector: ir.Value) -> ir.Value:
        return self.builder.load(self._address(column, vector), align=8)

    def store(self, values: ir.Value, column: ir.Value, vector: ir.Value) -> None:
        self.builder.store(values, self._address(column, vector), align=8)

    def sums(self, count: int, terms: Callable[[ir.Value], list[ir.Value]]) -> list[ir.Value]:
        """Adds up each of the `count` terms that are emitted for a vector."""
        builder = self.builder
        parts = [[cgutils.alloca_once_value(builder, _splat(0.0)) for _ in range(count)] for _ in range(_PARTIAL_SUMS)]
        with cgutils.for_range_slice(builder, _index(0), self.vectors, _index(_PARTIAL_SUMS)) as (first, _):
            for offset, cells in enumerate(parts):
                for cell, term in zip(cells, terms(builder.add(first, _index(offset))), strict=True):
                    builder.store(builder.fadd(builder.load(cell), term), cell)
        totals = [reduce(builder.fadd, map(builder.load, cells)) for cells in zip(*parts, strict=True)]
        return [reduce(builder.fadd, [builder.extract_element(t, _index(k)) for k in range(LANES)]) for t in totals]


def _splat(value: float) -> ir.Value:
    return _DOUBLES([value] * LANES)


def _call(builder: ir.IRBuilder, name: str, values: ir.Value) -> ir.Value:
    signature = ir.FunctionType(_DOUBLES, [_DOUBLES])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64"), [values])


def _divide(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    vanishes = builder.fcmp_ordered("<=", _call(builder, "fabs", right), _splat(SMALLEST_DIVISOR))
    return builder.select(vanishes, _splat(1.0), builder.fdiv(left, right))


def _root(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return _call(builder, "sqrt", _call(builder, "fabs", left))


_FUNCTIONS = (ir.IRBuilder.fadd, ir.IRBuilder.fsub, ir.IRBuilder.fmul, _divide, _root)  # in the alphabet's order


@intrinsic
def apply(typing_context: Any, array: Any, symbol: Any, left: Any, right: Any, out: Any) -> Any:
    """Writes a function of two columns to a third, which may be one of them."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        array, symbol, left, right, out = arguments
        columns = _ColumnLoops(context, builder, signature, array)
        for code, function in enumerate(_FUNCTIONS):
            chosen = builder.icmp_signed("==", symbol, _index(code))
            with builder.if_then(chosen), cgutils.for_range(builder, columns.vectors) as loop:
                values = function(builder, columns.load(left, loop.index), columns.load(right, loop.index))
                columns.store(values, out, loop.index)

    return types.void(array, *[types.intp] * 4), emit


@intrinsic
def dot(typing_context: Any, array: Any, one: Any, other: Any) -> Any:
    """Returns the dot product of two columns."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        array, one, other = arguments
        columns = _ColumnLoops(context, builder, signature, array)
        return columns.sums(1, lambda vector: [builder.fmul(columns.load(one, vector), columns.load(other, vector))])[0]

    return types.float64(array, types.intp, types.intp), emit


@intrinsic
def centre(typing_context: Any, array: Any, mean: Any, source: Any, mask: Any, target: Any, out: Any) -> Any:
    """Writes (source - mean) * mask to `out`, and returns the dot products of that with itself and with `target`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        array, mean, source, mask, target, out = arguments
        columns = _ColumnLoops(context, builder, signature, array)
        means = reduce(lambda held, lane: builder.insert_element(held, mean, _index(lane)), range(LANES), _splat(0.0))

        def terms(vector: ir.Value) -> list[ir.Value]:
            centred = builder.fmul(builder.fsub(columns.load(source, vector), means), columns.load(mask, vector))
            columns.store(centred, out, vector)
            return [builder.fmul(centred, centred), builder.fmul(centred, columns.load(target, vector))]

        return context.make_tuple(builder, signature.return_type, columns.sums(2, terms))

    return types.UniTuple(types.float64, 2)(array, types.float64, *[types.intp] * 4), emit
