"""Selects the least few of each row of distances, without sorting the rest."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ..jit import compiled, kernel
from .simd import address, broadcast, intrinsic

_BLOCK = 64  # columns are compared this many at a time, each giving one bit of a word
_SPARE = 4  # ranking a few keys more is cheaper than another step of bisection
_ONE = int(np.float32(1).view(np.int32))
_BELOW_ALL = -1
_ABOVE_ALL = 2**31 - 2  # the bits of a NaN
_GUESSES = 12  # then the search only bisects, which is sure to end
_FIRST_STRIDE = 1 << 22  # half a doubling of the distance


def nearest(distances: np.ndarray, count: int, in_order: bool = True) -> np.ndarray:
    """Returns the columns of the least `count` distances in each row, in order. Ties go to the first column.

    The distances are compared as float32, and none may be negative. Unless `in_order`, the same columns come in their
    own order, in half the time.

    >>> nearest(np.array([[4.0, 1.0, 3.0, 1.0]]), 3).tolist()
    [[1, 3, 2]]
    """
    found = np.empty((len(distances), min(count, distances.shape[1])), np.int64)
    # Such floats are in the same order as their bits, among which a bisection always ends.
    _select(np.ascontiguousarray(distances, np.float32).view(np.int32), in_order, found)
    return found


@compiled
def _select(distances: np.ndarray, in_order: bool, found: np.ndarray) -> None:
    """Seeks a bound that just enough distances are within, and ranks those by distance and then by column."""
    columns = distances.shape[1]
    count = found.shape[1]
    blocks = -(-columns // _BLOCK)
    row = np.empty(blocks * _BLOCK, np.int32)
    row[:] = _ABOVE_ALL + 1
    keys = np.empty(len(row), np.int64)
    most = count + _SPARE if in_order else count
    guesses = _GUESSES if blocks > 1 else 0  # one block is counted sooner than a guess is worked out
    high = np.int64(_ONE)
    for index in range(len(distances)):
        for column in range(columns):
            row[column] = distances[index, column]

        # The last row's bound is the first guess. Strides double until they enclose the bound, which is interpolated.
        middle = high
        stride = _FIRST_STRIDE
        low = np.int64(_BELOW_ALL)
        high = np.int64(_ABOVE_ALL)
        within_low = 0
        within_high = columns
        steps = 0
        while within_high > most and high - low > 1:
            middle = min(max(middle, low + 1), high - 1) if steps < guesses else (low + high) // 2
            steps += 1
            within = 0
            for block in range(blocks):
                within += _count_bits(_lanes_within(address(row, block * _BLOCK), middle))
            is_enough = within >= count
            high = middle if is_enough else high
            within_high = within if is_enough else within_high
            low = low if is_enough else middle
            within_low = within_low if is_enough else within
            share = ((count + most) / 2 - within_low + 0.25) / (within_high - within_low + 0.5)
            middle = low + np.int64(share * (high - low))
            middle = high - stride if low == _BELOW_ALL else low + stride if high == _ABOVE_ALL else middle
            stride *= 2 if steps < guesses else 1

        kept = 0
        ties_left = count - within_low  # any number of distances may equal the bound
        for block in range(blocks):
            lanes = _lanes_within(address(row, block * _BLOCK), high)
            while lanes:
                column = block * _BLOCK + _count_bits(~lanes & (lanes - 1))
                lanes &= lanes - 1
                distance = np.int64(row[np.uintp(column)])
                keys[np.uintp(kept)] = distance << 32 | column
                ties_left -= distance == high
                kept += (distance < high) | (ties_left >= 0)
        if in_order:
            _rank(keys, kept, found[index])
        else:
            for place in range(count):
                found[index, place] = keys[place] & 0xFFFFFFFF


@kernel
def _rank(keys: np.ndarray, kept: int, found: np.ndarray) -> None:
    """Ranks each key by counting the smaller ones: for a few dozen that beats a sort, as it never branches."""
    for one in range(kept):
        key = keys[one]
        rank = 0
        for other in range(kept):
            rank += keys[other] < key
        if rank < len(found):
            found[rank] = key & 0xFFFFFFFF


@intrinsic
def _lanes_within(typing_context: Any, values: Any, bound: Any) -> Any:
    """Returns a word with a bit for each of the `_BLOCK` int32 values at an address: whether it is at most `bound`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        integers = ir.VectorType(ir.IntType(32), _BLOCK)
        block = builder.load(builder.inttoptr(arguments[0], integers.as_pointer()), align=4)
        bounds = broadcast(builder, builder.trunc(arguments[1], integers.element), _BLOCK)
        return builder.bitcast(builder.icmp_signed("<=", block, bounds), ir.IntType(_BLOCK))

    return types.int64(types.intp, types.int64), emit


@intrinsic
def _count_bits(typing_context: Any, word: Any) -> Any:
    """Returns how many bits of a word are set."""
    return types.int64(types.int64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])
