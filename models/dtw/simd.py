"""The DTW recurrence for one query against a block of candidates, one candidate per SIMD lane.

Within a pair each cell waits for the one before it, but all pairs of one shape take the same steps. Numba's vectoriser
does not see that, so the recurrence is written here as LLVM vector code, which LLVM lowers for whatever CPU it is on.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 64  # four AVX-512 registers: enough independent work to hide the latency of a cell

FLOATS = ir.VectorType(ir.FloatType(), LANES)
ZERO = FLOATS([0.0] * LANES)
_STEPS_PER_TILE = 2
_TILE_LANES = 8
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


def _lanes_in_registers(context: Any, width: int, has_one_channel: bool) -> int:
    """The most lanes for which a band fits the registers of the processor that is compiled for. 0 if none do."""
    registers, lanes_each = (32, 16) if has_avx512(context) else (16, 8)
    spare = 2 if has_one_channel else 5  # for the query's values, and a cell's cost
    lanes = LANES
    while lanes >= lanes_each:
        if lanes // lanes_each * width + spare <= registers:
            return lanes
        lanes //= 2
    return 0


def _last_offset(offsets: range) -> int:
    """The diagonal of the matrix's last cell, which lies as far from one edge of the band as 0 does from the other."""
    return offsets[0] + offsets[-1]


class _Operands(NamedTuple):
    """The addresses of a query, a block and the results, and the lengths of the first two."""

    query: ir.Value
    block: ir.Value
    out: ir.Value
    rows: ir.Value
    columns: ir.Value


class _Recurrence:
    """Emits the LLVM code that computes DTW between one query and one block of candidates.

    The query has `rows` points. The block has `columns` points, and is laid out [time][channel][lane]. Only the latest
    cell of each diagonal in the band is kept, in a slot. So a slot's old value is a cell's diagonal neighbour, the next
    slot has the one above, and the slot before has the left one. If `channels` is a Python int, the loop over channels
    is unrolled.
    """

    def __init__(self, builder: ir.IRBuilder, operands: _Operands, channels: int | ir.Value, lanes: int) -> None:
        """The block is computed in parts of `lanes` lanes."""
        self.builder = builder
        self.rows = operands.rows
        self.columns = operands.columns
        self.channels = channels
        self.lanes = lanes
        self.floats = ir.VectorType(ir.FloatType(), lanes)
        self.query = builder.inttoptr(operands.query, ir.FloatType().as_pointer())
        self.block = builder.inttoptr(operands.block, self.floats.as_pointer())
        self.out = builder.inttoptr(operands.out, self.floats.as_pointer())
        self.zero = self.floats(None)
        self.infinity = self.floats([np.inf] * lanes)
        self.cost = cgutils.alloca_once(builder, self.floats)

    def in_registers(self, offsets: range) -> None:
        """Emits the form for a band that is known at compile time. `offsets` are its diagonals: column less row."""
        builder = self.builder
        band = self._new_band(offsets)
        with self._each_part():
            for offset, slot in band.items():
                builder.store(self.infinity if offset else self.zero, slot)
            with cgutils.for_range(builder, self._step_count()) as step:
                self._advance(band, step.index, is_near_an_end=True)
            self._write(band[_last_offset(offsets)])

    def in_tiles(self, offsets: range) -> None:
        """Emits the same form for a processor with few registers, in which the parts take a few steps each in turn.

        One part alone waits for its own cells half the time. The processor overlaps such short turns by itself.
        """
        builder = self.builder
        band = self._new_band(offsets)
        parked = cgutils.alloca_once(builder, self.floats, size=LANES // self.lanes * len(offsets))

        def parked_slot(offset: int) -> ir.Value:
            first = builder.mul(self.part, _index(len(offsets)))
            return builder.gep(parked, [builder.add(first, _index(offsets.index(offset)))])

        def emit_turns(first_step: ir.Value, is_near_an_end: bool) -> None:
            with self._each_part():
                for offset, slot in band.items():
                    builder.store(builder.load(parked_slot(offset)), slot)
                for step in range(_STEPS_PER_TILE):
                    self._advance(band, builder.add(first_step, _index(step)), is_near_an_end)
                for offset, slot in band.items():
                    builder.store(builder.load(slot), parked_slot(offset))

        with self._each_part():
            for offset in offsets:
                builder.store(self.infinity if offset else self.zero, parked_slot(offset))
        reach = max(map(abs, offsets))
        last_inside = builder.sub(self._smaller(self.rows, self.columns), _index(_STEPS_PER_TILE + (reach + 1) // 2))
        with cgutils.for_range_slice(builder, _index(0), self._step_count(), _index(_STEPS_PER_TILE)) as (step, _):
            is_early = builder.icmp_signed("<", step, _index(reach // 2))
            with builder.if_else(builder.or_(is_early, builder.icmp_signed(">", step, last_inside))) as branches:
                for branch, is_near_an_end in zip(branches, (True, False), strict=True):
                    with branch:
                        emit_turns(step, is_near_an_end)
        with self._each_part():
            self._write(parked_slot(_last_offset(offsets)))

    def in_memory(self, radius: ir.Value, band_address: ir.Value) -> None:
        """Emits the form for any lengths and radius. The band has room for its width and one slot more."""
        builder = self.builder
        band = builder.inttoptr(band_address, self.floats.as_pointer())
        left = cgutils.alloca_once(builder, self.floats)
        surplus = builder.sub(self.columns, self.rows)
        lag = builder.sub(radius, self._smaller(surplus, _index(0)))
        lead = builder.add(lag, surplus)
        width = builder.add(builder.add(lag, lead), _index(1))
        with self._each_part():
            with cgutils.for_range(builder, builder.add(width, _index(1))) as slot:
                builder.store(self.infinity, builder.gep(band, [slot.index]), align=4)
            builder.store(self.zero, builder.gep(band, [lag]), align=4)
            with cgutils.for_range(builder, self.rows) as row:
                shift = builder.sub(row.index, lag)
                first = builder.neg(self._smaller(shift, _index(0)))
                stop = self._smaller(width, builder.sub(self.columns, shift))
                builder.store(self.infinity, left)
                with cgutils.for_range(builder, stop, start=first) as slot:
                    diagonal = builder.gep(band, [slot.index])
                    neighbours = [diagonal, builder.gep(diagonal, [_index(1)]), left]
                    cell = self._cell(row.index, builder.add(shift, slot.index), neighbours)
                    builder.store(cell, diagonal, align=4)
                    builder.store(cell, left)
            self._write(builder.gep(band, [lead]))

    @contextmanager
    def _each_part(self) -> Iterator[None]:
        with cgutils.for_range(self.builder, _index(LANES // self.lanes)) as loop:
            self.part = loop.index
            yield

    def _write(self, last_cell: ir.Value) -> None:
        builder = self.builder
        builder.store(builder.load(last_cell, align=4), builder.gep(self.out, [self.part]), align=4)

    def _new_band(self, offsets: range) -> dict[int, ir.Value]:
        return {offset: cgutils.alloca_once(self.builder, self.floats) for offset in offsets}

    def _step_count(self) -> ir.Value:
        return self.builder.ashr(self.builder.add(self.rows, self.columns), _index(1))

    def _advance(self, band: dict[int, ir.Value], step: ir.Value, is_near_an_end: bool) -> None:
        """Emits one step: a cell of each even diagonal, and then of each odd one. Cells of one parity are independent.

        Near an end of the matrix, some diagonals have no cell.
        """
        builder = self.builder
        for offset in sorted(band, key=lambda offset: offset % 2):
            place = builder.sub(step, _index(abs(offset) // 2))
            first_row = _index(max(-offset, 0))
            first_column = _index(max(offset, 0))
            cells = self._smaller(builder.sub(self.rows, first_row), builder.sub(self.columns, first_column))
            # Unsigned, so that a negative place is out of range too.
            exists = builder.icmp_unsigned("<", place, builder.sub(cells, self._smaller(cells, _index(0))))
            with builder.if_then(exists, likely=True) if is_near_an_end else nullcontext():
                neighbours = [band[each] for each in (offset, offset + 1, offset - 1) if each in band]
                cell = self._cell(builder.add(place, first_row), builder.add(place, first_column), neighbours)
                builder.store(cell, band[offset])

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
        candidate_values = load(builder.gep(self.block, [self.part]), column, LANES // self.lanes)
        return builder.fsub(broadcast(builder, query_value, self.lanes), candidate_values)

    def _add_square(self, difference: ir.Value, total: ir.Value) -> ir.Value:
        # The multiply-add is fused here, and not left to the optimiser, so that all forms give the same bits.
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
    fixed_reach: Any,
    fixed_channels: Any,
    fixed_surplus: Any,
) -> Any:
    """Writes `LANES` squared distances to `out`.

    `query`, `block`, `band` and `out` are addresses of float32 values, and `sizes` is (rows, columns, channels,
    radius). The `fixed_` arguments are tuples, whose length is part of their type, and so gives a size at compile
    time. The reach is one more than the radius. An empty tuple leaves that, or the channels, to run time. With a fixed
    reach, a block has code of its own if it is as long as the query, or longer or shorter by the fixed surplus.
    """
    has_one_channel = len(fixed_channels) == 1
    fixed_radius = len(fixed_reach) - 1
    surpluses = sorted({0, len(fixed_surplus), -len(fixed_surplus)}) if len(fixed_reach) else []

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        query, block, sizes, band, out, *_ = arguments
        rows, columns, channels, radius = cgutils.unpack_tuple(builder, sizes)
        operands = _Operands(query, block, out, rows, columns)
        recurrence = partial(_Recurrence, builder, operands, len(fixed_channels) or channels)
        with ExitStack() as alternatives:
            for surplus in surpluses:
                offsets = range(min(surplus, 0) - fixed_radius, max(surplus, 0) + fixed_radius + 1)
                lanes = _lanes_in_registers(context, len(offsets), has_one_channel)
                if not lanes:
                    continue
                fits = builder.icmp_signed("==", builder.sub(columns, rows), _index(surplus))
                then, otherwise = alternatives.enter_context(builder.if_else(fits))
                with then:
                    # With several channels, a cell has enough work of its own to fill the wait.
                    if lanes < LANES and has_one_channel and not has_avx512(context):
                        recurrence(_TILE_LANES).in_tiles(offsets)
                    else:
                        recurrence(lanes).in_registers(offsets)
                alternatives.enter_context(otherwise)
            recurrence(LANES).in_memory(radius, band)

    return types.void(query, block, sizes, band, out, fixed_reach, fixed_channels, fixed_surplus), emit
