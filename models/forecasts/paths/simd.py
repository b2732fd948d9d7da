"""Applies the networks, with each tile of a layer's sums held in vector registers.

A forecast has dozens of rows to share each weight among, which the decision networks' kernel does not use. Every sum
is taken in one order, whatever the rows around it, so a forecast does not depend on its batch as it would with BLAS.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ....schemas.library.paths import TILE_WIDTH
from ...dtw.simd import address, broadcast, intrinsic
from ...jit import kernel

_TILE_ROWS = 6  # twelve of AVX2's sixteen registers
_ROWS_AT_ONCE = 16 * _TILE_ROWS  # keeps the activations in the cache
_VECTOR = ir.VectorType(ir.FloatType(), TILE_WIDTH)
_index = cgutils.intp_t


def apply_networks(networks: Sequence[np.ndarray], features: np.ndarray) -> np.ndarray:
    """The members' mean outputs for float32 features of (rows, inputs). `networks` is as in `PathModel`."""
    sizes = np.array([features.shape[1], *(layer.shape[2] for layer in networks)])
    outputs = np.zeros((len(features), sizes[-1]), np.float32)
    scratch = np.zeros((3, _ROWS_AT_ONCE * sizes.max()), np.float32)
    _apply(tuple(networks), features.reshape(-1), sizes, scratch, outputs.reshape(-1))
    return outputs


@kernel
def _apply(
    networks: tuple[np.ndarray, ...], features: np.ndarray, sizes: np.ndarray, scratch: np.ndarray, outputs: np.ndarray
) -> None:
    rows = len(features) // sizes[0]
    members = len(networks[0])
    for first in range(0, rows, _ROWS_AT_ONCE):
        count = min(rows - first, _ROWS_AT_ONCE)
        # Copied, as the last tile may reach past the last row.
        given = features[first * sizes[0] : (first + count) * sizes[0]]
        for place in range(len(given)):
            scratch[2, place] = given[place]
        totals = outputs[first * sizes[-1] : (first + count) * sizes[-1]]
        for member in range(members):
            inputs = scratch[2]
            for depth in range(len(networks)):
                weights = networks[depth][member]
                sums = scratch[depth % 2]
                floor = np.float32(0 if depth < len(networks) - 1 else -np.inf)
                width = sizes[depth + 1]
                for unit in range(0, width, TILE_WIDTH):
                    for row in range(0, count, _TILE_ROWS):
                        _tile(
                            address(inputs, row * sizes[depth]),
                            address(weights, unit),
                            address(sums, row * width + unit),
                            (sizes[depth], width),
                            floor,
                        )
                inputs = sums
            for place in range(len(totals)):
                totals[place] += inputs[place] * np.float32(1 / members)


@intrinsic
def _tile(typing_context: Any, inputs: Any, weights: Any, sums: Any, shape: Any, floor: Any) -> Any:
    """Writes one tile of a layer's outputs, none below `floor`. It takes addresses, and (inputs, outputs)."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        inputs, weights, sums = (builder.inttoptr(each, ir.FloatType().as_pointer()) for each in arguments[:3])
        depth, width = cgutils.unpack_tuple(builder, arguments[3])
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{TILE_WIDTH}f32"
        )

        def row_of(matrix: ir.Value, row: ir.Value) -> ir.Value:
            return builder.bitcast(builder.gep(matrix, [builder.mul(row, width)]), _VECTOR.as_pointer())

        def repeated(value: ir.Value) -> ir.Value:
            return broadcast(builder, value, TILE_WIDTH)

        bias = builder.load(row_of(weights, depth), align=4)
        totals = [cgutils.alloca_once_value(builder, bias) for _ in range(_TILE_ROWS)]
        rows = [builder.gep(inputs, [builder.mul(_index(row), depth)]) for row in range(_TILE_ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            weight = builder.load(row_of(weights, loop.index), align=4)
            for row, total in zip(rows, totals, strict=True):
                value = repeated(builder.load(builder.gep(row, [loop.index])))
                builder.store(builder.call(fused, [value, weight, builder.load(total)]), total)
        floors = repeated(arguments[4])
        for row, total in enumerate(totals):
            result = builder.load(total)
            result = builder.select(builder.fcmp_ordered(">", result, floors), result, floors)
            builder.store(result, row_of(sums, _index(row)), align=4)

    return types.void(inputs, weights, sums, shape, floor), emit
