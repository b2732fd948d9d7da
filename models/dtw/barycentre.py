"""Warping paths between windows and their own centres, a block of lanes at a time.

A set of lanes is a 64-bit word. Going forward, each cell notes which lanes came by which neighbour. Going back, a few
bit operations on those words trace all 64 paths at once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uintp
from numba.core import cgutils

from ..jit import compiled
from .distances import band_of_row
from .search import Packing
from .simd import FLOATS, LANES, ZERO, address, aligned_floats, broadcast, intrinsic

_EVERY_LANE = -1


class Aligner:
    """Aligns packed windows with centres of `columns` points, reusing its working space."""

    def __init__(self, packing: Packing, columns: int, channels: int, radius: int) -> None:
        self._packing = packing
        self._radius = radius
        own, sums, costs = (
            aligned_floats(vectors * LANES).reshape(vectors, LANES)
            for vectors in (columns * channels, columns * (channels + 1), 2 * (columns + 1))
        )
        turns = np.empty((packing.blocks[:, 0].max(), columns, 2), np.int64)
        self._space = (own, sums, costs, turns, np.empty(columns, np.int64), np.ones(LANES, np.float32))

    def totals(self, centres: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each centre point, the weighted sum of the window points warped onto it.

        Shaped like `centres`, with one channel more that sums the weights. `labels` and `weights` are by window.
        """
        count, columns, channels = centres.shape
        totals = np.zeros((count, columns * (channels + 1)))
        _align(*self._packing, centres.reshape(count, -1), labels, weights, self._radius, self._space, totals)
        return totals.reshape(count, columns, channels + 1)


@compiled
def _align(
    packed: np.ndarray,
    blocks: np.ndarray,
    members: np.ndarray,
    centres: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    radius: int,
    space: tuple[np.ndarray, ...],
    totals: np.ndarray,
) -> None:
    own, sums, costs, turns, from_below, ones = space
    channels = len(own) // len(from_below)
    start = 0
    for block in range(len(blocks)):
        rows = blocks[block, 0]
        used = blocks[block, 1]
        for lane in range(LANES):
            label = uintp(labels[members[block, lane]])
            for position in range(len(own)):
                own[position, lane] = centres[label, position]
        windows = packed[start:]
        _forward(windows, own, rows, radius, costs, turns)
        _back(windows, rows, radius, turns, from_below, ones, sums)
        for lane in range(used):
            label = uintp(labels[members[block, lane]])
            weight = weights[members[block, lane]]
            for position in range(len(sums)):
                totals[label, position] += weight * sums[position, lane]
        start += rows * channels * LANES


@compiled
def _forward(
    windows: np.ndarray, centres: np.ndarray, rows: int, radius: int, costs: np.ndarray, turns: np.ndarray
) -> None:
    """`costs` holds two rows in turn, each led by a cell of rim. Cells ahead of the band stay infinite."""
    columns = turns.shape[1]
    channels = len(centres) // columns
    for cell in range(len(costs)):
        _fill(address(costs, cell * LANES), np.inf if cell else 0.0)
    for row in range(rows):
        above = row % 2 * (columns + 1)
        here = (row + 1) % 2 * (columns + 1)
        first, stop = band_of_row(row, rows, columns, radius)
        _fill(address(costs, (here + first) * LANES), np.inf)
        for column in range(first, stop):
            turns[row, column, 0], turns[row, column, 1] = _advance(
                address(windows, row * channels * LANES),
                address(centres, column * channels * LANES),
                channels,
                address(costs, (above + column) * LANES),
                address(costs, (here + column) * LANES),
            )


@compiled
def _back(
    windows: np.ndarray,
    rows: int,
    radius: int,
    turns: np.ndarray,
    from_below: np.ndarray,
    ones: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sums, for each centre point, the channels of the window points on its part of the path, and then their number."""
    columns = turns.shape[1]
    channels = len(sums) // columns - 1
    for position in range(len(sums)):
        _fill(address(sums, position * LANES), 0.0)
    for column in range(columns):
        from_below[column] = _EVERY_LANE if column == columns - 1 else 0
    for row in range(rows - 1, -1, -1):
        first, stop = band_of_row(row, rows, columns, radius)
        from_right = going_diagonally = 0
        for column in range(stop - 1, first - 1, -1):
            on_path = from_below[column] | from_right
            target = column * (channels + 1)
            for channel in range(channels):
                point = address(windows, (row * channels + channel) * LANES)
                _add_in_lanes(on_path, point, address(sums, (target + channel) * LANES))
            _add_in_lanes(on_path, address(ones, 0), address(sums, (target + channels) * LANES))
            diagonal = turns[row, column, 0]
            upward = turns[row, column, 1]
            from_below[column] = going_diagonally | (on_path & ~diagonal & upward)
            from_right = on_path & ~diagonal & ~upward
            going_diagonally = on_path & diagonal
        if first:
            from_below[first - 1] = going_diagonally


def _load(builder: ir.IRBuilder, start: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.load(_vector_at(builder, start, offset), align=4)


def _vector_at(builder: ir.IRBuilder, start: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.gep(builder.inttoptr(start, FLOATS.as_pointer()), [offset])


@intrinsic
def _advance(typing_context: Any, point: Any, centre_point: Any, channels: Any, diagonal: Any, left: Any) -> Any:
    """Fills the cell after `left`. Returns the lanes whose best neighbour is the diagonal, and those where the one
    above is no worse than the left. All but `channels` are addresses."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        point, centre_point, channels, diagonal_at, left_at = arguments
        this = channels.type(0)
        following = channels.type(1)
        cost = cgutils.alloca_once_value(builder, ZERO)
        with cgutils.for_range(builder, channels) as channel:
            gap = builder.fsub(_load(builder, point, channel.index), _load(builder, centre_point, channel.index))
            builder.store(builder.fadd(builder.load(cost), builder.fmul(gap, gap)), cost)
        best = _load(builder, left_at, this)
        words: list[ir.Value] = []
        for neighbour in (_load(builder, diagonal_at, following), _load(builder, diagonal_at, this)):
            wins = builder.fcmp_ordered("<=", neighbour, best)
            best = builder.select(wins, neighbour, best)
            words.insert(0, builder.bitcast(wins, ir.IntType(LANES)))
        builder.store(builder.fadd(builder.load(cost), best), _vector_at(builder, left_at, following), align=4)
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(types.int64, 2)(point, centre_point, types.intp, diagonal, left), emit


@intrinsic
def _add_in_lanes(typing_context: Any, lanes: Any, source: Any, target: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        lanes, source, target = arguments
        this = source.type(0)
        chosen = builder.bitcast(lanes, ir.VectorType(ir.IntType(1), LANES))
        total = builder.fadd(_load(builder, target, this), builder.select(chosen, _load(builder, source, this), ZERO))
        builder.store(total, _vector_at(builder, target, this), align=4)

    return types.void(types.int64, source, target), emit


@intrinsic
def _fill(typing_context: Any, target: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        target, value = arguments
        builder.store(broadcast(builder, value), _vector_at(builder, target, target.type(0)), align=4)

    return types.void(target, types.float32), emit
