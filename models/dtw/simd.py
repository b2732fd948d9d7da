"""The DTW recurrence for one query against a block of candidates, one candidate per SIMD lane.

Within a pair each cell waits for the one before it, but all pairs of one shape take the same steps. Numba's vectoriser
does not see that, so the recurrence is written here as LLVM vector code, which LLVM lowers for whatever CPU it is on.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 64  # four AVX-512 registers: enough independent work to hide the latency of a cell

FLOATS = ir.VectorType(ir.FloatType(), LANES)
ZERO = FLOATS([0.0] * LANES)
_index = cgutils.intp_t  # makes an integer constant

intrinsic: Any = extending.intrinsic  # Numba's annotations ask callers for the typing context, which it supplies itself


def aligned_floats(count: int) -> np.ndarray:
    """Returns an uninitialised float32 array that starts on a cache line, so that no vector load straddles two."""
    spare = np.empty(count + 16, np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + count]


def broadcast(builder: ir.IRBuilder, value: ir.Value, lanes: int = LANES) -> ir.Value:
    """Emits a vector with `value` in every lane."""
    zero = ir.VectorType(value.type, lanes)(None)
    first_lane = ir.VectorType(ir.IntType(32), lanes)(None)
    return builder.shuffle_vector(builder.insert_element(zero, value, _index(0)), zero, first_lane)


def has_avx512(context: Any) -> bool:
    """Whether the processor that is compiled for has 32 vector registers of 16 floats."""
    return "+avx512f" in context.codegen().magic_tuple()[2]


def _lanes_in_registers(context: Any, radius: int, has_one_channel: bool) -> int:
    """The most lanes for which the band fits the registers of the processor that is compiled for. 0 if none do."""
    registers, lanes_each = (32, 16) if has_avx512(context) else (16, 8)
    spare = 2 if has_one_channel else 5  # for the query's values, and a cell's cost
    lanes = LANES
    while lanes >= lanes_each:
        if lanes // lanes_each * (2 * radius + 1) + spare <= registers:
            return lanes
        lanes //= 2
    return 0


class _Recurrence:
    """Emits the LLVM code that computes DTW between one query and one block of candidates.

    The query has `rows` points. The block has `columns` points, and is laid out [time][channel][lane]. Only the latest
    cell of each diagonal in the band is kept, in a slot. So a slot's old value is a cell's diagonal neighbour, the next
    slot has the one above, and the slot before has the left one. If `channels` is a Python int, the loop over channels
    is unrolled.
    """

    def __init__(
        self, builder: ir.IRBuilder, query: ir.Value, block: ir.Value, channels: int | ir.Value, lanes: int
    ) -> None:
        """`block` points at the first of the `lanes` lanes that are computed."""
        self.builder = builder
        self.query = query
        self.block = block
        self.channels = channels
        self.lanes = lanes
        self.floats = ir.VectorType(ir.FloatType(), lanes)
        self.zero = self.floats(None)
        self.infinity = self.floats([np.inf] * lanes)
        self.left = cgutils.alloca_once(builder, self.floats)
        self.cost = cgutils.alloca_once(builder, self.floats)

    def in_registers(self, length: ir.Value, radius: int) -> ir.Value:
        """Emits the form for equal lengths and a radius known at compile time, which keeps the band in registers.

        Each step advances the even diagonals and then the odd ones. Cells of one parity do not wait for each other.
        """
        builder = self.builder
        band = [cgutils.alloca_once(builder, self.floats) for _ in range(2 * radius + 1)]
        for slot, cell in enumerate(band):
            builder.store(self.zero if slot == radius else self.infinity, cell)
        with cgutils.for_range(builder, length) as step:
            for offset in sorted(range(-radius, radius + 1), key=lambda offset: offset % 2):
                slot = radius + offset
                place = builder.sub(step.index, _index(abs(offset) // 2))
                cells = builder.sub(length, self._smaller(length, _index(abs(offset))))
                # Unsigned, so that a negative place is out of range too.
                with builder.if_then(builder.icmp_unsigned("<", place, cells), likely=True):
                    row = builder.add(place, _index(max(-offset, 0)))
                    column = builder.add(place, _index(max(offset, 0)))
                    neighbours = band[slot : slot + 2] + band[max(slot - 1, 0) : slot]
                    builder.store(self._cell(row, column, neighbours), band[slot])
        return builder.load(band[radius])

    def in_memory(self, rows: ir.Value, columns: ir.Value, radius: ir.Value, band: ir.Value) -> ir.Value:
        """Emits the form for any lengths and radius. `band` has room for the band's width and one slot more."""
        builder = self.builder
        surplus = builder.sub(columns, rows)
        lag = builder.sub(radius, self._smaller(surplus, _index(0)))
        lead = builder.add(lag, surplus)
        width = builder.add(builder.add(lag, lead), _index(1))
        with cgutils.for_range(builder, builder.add(width, _index(1))) as slot:
            builder.store(self.infinity, builder.gep(band, [slot.index]), align=4)
        builder.store(self.zero, builder.gep(band, [lag]), align=4)
        with cgutils.for_range(builder, rows) as row:
            shift = builder.sub(row.index, lag)
            first = builder.neg(self._smaller(shift, _index(0)))
            stop = self._smaller(width, builder.sub(columns, shift))
            builder.store(self.infinity, self.left)
            with cgutils.for_range(builder, stop, start=first) as slot:
                diagonal = builder.gep(band, [slot.index])
                neighbours = [diagonal, builder.gep(diagonal, [_index(1)]), self.left]
                cell = self._cell(row.index, builder.add(shift, slot.index), neighbours)
                builder.store(cell, diagonal, align=4)
                builder.store(cell, self.left)
        return builder.load(builder.gep(band, [lead]), align=4)

    def _cell(self, row: ir.Value, column: ir.Value, neighbours: list[ir.Value]) -> ir.Value:
        """Emits one cell: the squared distance between its two points, plus the least of its neighbours."""
        builder = self.builder
        # Costs are never negative, so their bits sort as they do, and more CPU ports compare integers than floats.
        bits = ir.VectorType(ir.IntType(32), self.lanes)
        best, *others = (builder.bitcast(builder.load(neighbour, align=4), bits) for neighbour in neighbours)
        for other in others:
            best = self._smaller(best, other)
        best = builder.bitcast(best, self.floats)
        difference = self._difference(row, column, _index(0))
        if isinstance(self.channels, int) and self.channels == 1:
            return self._add_square(difference, best)

        # The channels are summed apart from `best`, which lets them run ahead of the chain of cells.
        def add_channel(channel: ir.Value) -> None:
            later = self._difference(row, column, channel)
            builder.store(self._add_square(later, builder.load(self.cost)), self.cost)

        builder.store(builder.fmul(difference, difference), self.cost)
        self._for_later_channels(add_channel)
        return builder.fadd(builder.load(self.cost), best)

    def _for_later_channels(self, emit: Callable[[ir.Value], None]) -> None:
        if isinstance(self.channels, int):
            for channel in range(1, self.channels):
                emit(_index(channel))
        else:
            with cgutils.for_range(self.builder, self.channels, start=_index(1)) as loop:
                emit(loop.index)

    def _difference(self, row: ir.Value, column: ir.Value, channel: ir.Value) -> ir.Value:
        builder = self.builder
        stride = _index(self.channels) if isinstance(self.channels, int) else self.channels

        def load(values: ir.Value, time: ir.Value, spacing: int) -> ir.Value:
            position = builder.add(builder.mul(time, stride), channel)
            return builder.load(builder.gep(values, [builder.mul(position, _index(spacing))]), align=4)

        query_value = load(self.query, row, 1)
        candidate_values = load(self.block, column, LANES // self.lanes)
        return builder.fsub(broadcast(builder, query_value, self.lanes), candidate_values)

    def _add_square(self, difference: ir.Value, total: ir.Value) -> ir.Value:
        # The multiply-add is fused here, and not left to the optimiser, so that both forms give the same bits.
        signature = ir.FunctionType(self.floats, [self.floats] * 3)
        fused = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.fmuladd.v{self.lanes}f32")
        return self.builder.call(fused, [difference, difference, total])

    def _smaller(self, one: ir.Value, other: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed("<", one, other), one, other)


@intrinsic
def address(typing_context: Any, array: Any, offset: Any) -> Any:
    """Returns the address of a contiguous array's element. Unlike a slice, this needs no reference count."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        start = context.make_array(array)(context, builder, arguments[0]).data
        return builder.ptrtoint(builder.gep(start, [arguments[1]]), _index)

    return types.intp(array, types.intp), emit


@intrinsic
def warp_block(
    typing_context: Any,
    query: Any,
    block: Any,
    sizes: Any,
    band: Any,
    out: Any,
    fixed_radius: Any,
    fixed_channels: Any,
) -> Any:
    """Writes `LANES` squared distances to `out`.

    `query`, `block`, `band` and `out` are addresses of float32 values, and `sizes` is (rows, columns, channels,
    radius). `fixed_radius` and `fixed_channels` are tuples, whose length is part of their type, and so gives that size
    at compile time. An empty tuple leaves it to run time.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        query, block, sizes, band, out, *_ = arguments
        query = builder.inttoptr(query, ir.FloatType().as_pointer())
        lanes_in_registers = len(fixed_radius) and _lanes_in_registers(
            context, len(fixed_radius), len(fixed_channels) == 1
        )
        lanes = lanes_in_registers or LANES
        pointer = ir.VectorType(ir.FloatType(), lanes).as_pointer()
        rows, columns, channels, radius = cgutils.unpack_tuple(builder, sizes)
        with cgutils.for_range(builder, _index(LANES // lanes)) as part:
            candidates = builder.gep(builder.inttoptr(block, pointer), [part.index])
            recurrence = _Recurrence(builder, query, candidates, len(fixed_channels) or channels, lanes)
            if lanes_in_registers:
                result = recurrence.in_registers(rows, len(fixed_radius))
            else:
                result = recurrence.in_memory(rows, columns, radius, builder.inttoptr(band, pointer))
            builder.store(result, builder.gep(builder.inttoptr(out, pointer), [part.index]), align=4)

    return types.void(query, block, sizes, band, out, fixed_radius, fixed_channels), emit
