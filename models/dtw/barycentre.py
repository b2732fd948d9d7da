"""The sums that DTW barycentre averaging needs (Petitjean, Ketterlin and Gançarski, 2011).

Each window is aligned with its cluster's centre, and its points are added to the centre points that they are warped
onto. A block of 64 windows is done at once, with a set of lanes held as a 64-bit mask. The forward pass notes, for each
cell, which lanes came from which neighbour. The backward pass traces all 64 warping paths by bit operations on those.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types, uintp
from numba.core import cgutils

from ..jit import compiled
from .distances import band_of_row
from .search import Packing
from .simd import FLOATS, LANES, ZERO, address, aligned_floats, broadcast, intrinsic

_EVERY_LANE = -1


class _Workspace(NamedTuple):
    """The working arrays for one block. The first three have a row of `LANES` values for each position."""

    centres: np.ndarray
    """Each lane's lane_centres centre, laid out [time][channel]."""
    sums: np.ndarray
    """For each centre point, the sum of each channel of the points warped onto it, and then their number."""
    costs: np.ndarray
    """Two rows of the cost matrix."""
    steps: np.ndarray
    """(rows, columns, 2): the two masks that `_advance` gave for each cell."""
    from_below: np.ndarray
    """For each column, the lanes whose path enters that cell of the current row from the row below."""
    ones: np.ndarray


def _vectors(count: int) -> np.ndarray:
    return aligned_floats(count * LANES).reshape(count, LANES)


class Aligner:
    """Aligns packed windows with centres of `columns` points, reusing its working space."""

    def __init__(self, packing: Packing, columns: int, channels: int, radius: int) -> None:
        self._packing = packing
        self._radius = radius
        self._space = _Workspace(
            centres=_vectors(columns * channels),
            sums=_vectors(columns * (channels + 1)),
            costs=_vectors(2 * (columns + 1)),
            steps=np.empty((packing.blocks[:, 0].max(), columns, 2), np.int64),
            from_below=np.empty(columns, np.int64),
            ones=np.ones(LANES, np.float32),
        )

    def totals(self, centres: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns, for each centre point, the weighted sum of the window points warped onto it.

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
    space: _Workspace,
    totals: np.ndarray,
) -> None:
    """Adds each block's sums to the totals of its windows' clusters."""
    lane_centres, sums, costs, steps, from_below, ones = space
    channels = len(lane_centres) // len(from_below)
    start = 0
    for block in range(len(blocks)):
        rows = blocks[block, 0]
        used = blocks[block, 1]
        for lane in range(LANES):
            label = uintp(labels[members[block, lane]])
            for position in range(len(lane_centres)):
                lane_centres[position, lane] = centres[label, position]
        windows = packed[start:]
        _forward(windows, lane_centres, rows, radius, costs, steps)
        _backward(windows, rows, radius, steps, from_below, ones, sums)
        for lane in range(used):
            label = uintp(labels[members[block, lane]])
            weight = weights[members[block, lane]]
            for position in range(len(sums)):
                totals[label, position] += weight * sums[position, lane]
        start += rows * channels * LANES


@compiled
def _forward(
    windows: np.ndarray, centres: np.ndarray, rows: int, radius: int, costs: np.ndarray, steps: np.ndarray
) -> None:
    """Fills `steps`. `costs` holds two rows in turn, each after a border cell. Cells past the band stay infinite."""
    columns = steps.shape[1]
    channels = len(centres) // columns
    for cell in range(len(costs)):
        _fill(address(costs, cell * LANES), np.inf if cell else 0.0)
    for row in range(rows):
        above = row % 2 * (columns + 1)
        here = (row + 1) % 2 * (columns + 1)
        first, stop = band_of_row(row, rows, columns, radius)
        _fill(address(costs, (here + first) * LANES), np.inf)
        for column in range(first, stop):
            steps[row, column, 0], steps[row, column, 1] = _advance(
                address(windows, row * channels * LANES),
                address(centres, column * channels * LANES),
                channels,
                address(costs, (above + column) * LANES),
                address(costs, (here + column) * LANES),
            )


@compiled
def _backward(
    windows: np.ndarray,
    rows: int,
    radius: int,
    steps: np.ndarray,
    from_below: np.ndarray,
    ones: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Follows the warping paths from their last cell to their first, and fills `sums`."""
    columns = steps.shape[1]
    channels = len(sums) // columns - 1
    for position in range(len(sums)):
        _fill(address(sums, position * LANES), 0.0)
    for column in range(columns):
        from_below[column] = _EVERY_LANE if column == columns - 1 else 0
    for row in range(rows - 1, -1, -1):
        first, stop = band_of_row(row, rows, columns, radius)
        from_right = 0
        going_diagonally = 0
        for column in range(stop - 1, first - 1, -1):
            on_path = from_below[column] | from_right
            target = column * (channels + 1)
            for channel in range(channels):
                point = address(windows, (row * channels + channel) * LANES)
                _add_in_lanes(on_path, point, address(sums, (target + channel) * LANES))
            _add_in_lanes(on_path, address(ones, 0), address(sums, (target + channels) * LANES))
            diagonal = steps[row, column, 0]
            upward = steps[row, column, 1]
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
    """Fills the cell after `left`. All the arguments but `channels` are addresses.

    Returns two masks: the lanes whose best neighbour is the diagonal one, and the lanes in which the neighbour above is
    no worse than the left one.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        point, centre_point, channels, diagonal_at, left_at = arguments
        this = channels.type(0)
        following = channels.type(1)
        cost = cgutils.alloca_once_value(builder, ZERO)
        with cgutils.for_range(builder, channels) as channel:
            difference = builder.fsub(_load(builder, point, channel.index), _load(builder, centre_point, channel.index))
            builder.store(builder.fadd(builder.load(cost), builder.fmul(difference, difference)), cost)
        best = _load(builder, left_at, this)
        masks: list[ir.Value] = []
        for neighbour in (_load(builder, diagonal_at, following), _load(builder, diagonal_at, this)):
            wins = builder.fcmp_ordered("<=", neighbour, best)
            best = builder.select(wins, neighbour, best)
            masks.insert(0, builder.bitcast(wins, ir.IntType(LANES)))
        builder.store(builder.fadd(builder.load(cost), best), _vector_at(builder, left_at, following), align=4)
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, 2)(point, centre_point, types.intp, diagonal, left), emit


@intrinsic
def _add_in_lanes(typing_context: Any, lanes: Any, source: Any, target: Any) -> Any:
    """Adds the vector at `source` to the one at `target`, in the lanes of the mask only."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        lanes, source, target = arguments
        this = source.type(0)
        chosen = builder.bitcast(lanes, ir.VectorType(ir.IntType(1), LANES))
        total = builder.fadd(_load(builder, target, this), builder.select(chosen, _load(builder, source, this), ZERO))
        builder.store(total, _vector_at(builder, target, this), align=4)

    return types.void(types.int64, source, target), emit


@intrinsic
def _fill(typing_context: Any, target: Any, value: Any) -> Any:
    """Sets every lane of the vector at `target` to `value`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        target, value = arguments
        builder.store(broadcast(builder, value), _vector_at(builder, target, target.type(0)), align=4)

    return types.void(target, types.float32), emit
