"""The two inner loops of `rocket.py`, as vector code that keeps its weights and its sums in registers.

LLVM's own vectoriser reloads them at every point, which takes twice as long. Arrays are given by address, and
have a row of `KERNELS` floats for each point or tap.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...schemas.library.regimes import KERNELS, TAPS
from ..dtw.simd import intrinsic

CONVOLVED_LANES = 16
POOLED_LANES = 32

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
        count = cgutils.alloca_once_value(builder, zero)
        excess = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, arguments[3]) as loop:
            above = builder.fsub(outputs[loop.index], bias)
            passes = builder.fcmp_ordered(">", above, zero)
            for total, term in ((count, one), (excess, above)):
                so_far = builder.load(total)
                builder.store(builder.select(passes, builder.fadd(so_far, term), so_far), total)
        counted = builder.load(count)
        divisor = builder.select(builder.fcmp_ordered(">", counted, one), counted, one)
        features[_index(0)] = counted
        features[_index(1)] = builder.fdiv(builder.load(excess), divisor)

    return types.void(outputs, biases, features, points), emit
