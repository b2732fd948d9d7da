"""Lower bounds on the DTW distance, for 32 consecutive windows of a series at once.

LB_Keogh (Keogh and Ratanamahatana, 2005): each point of a window is warped onto a point of the query within the band,
so it costs at least its squared distance from their envelope. The sum is abandoned once it passes a limit, and that
comes soonest if the points are taken in a good order (Rakthanmanon et al., 2012).

LB_Improved (Lemire, 2009) clips the window to that envelope, and adds the query's distance from the envelope of the
clipped window.

Consecutive windows need no packing: the series itself has their points side by side.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..jit import kernel
from .simd import broadcast, intrinsic

BOUND_LANES = 32  # few enough that the sums, scales and shifts all stay in AVX2's registers
_POINTS_PER_CHECK = 4

_FLOATS = ir.VectorType(ir.FloatType(), BOUND_LANES)
_ZERO = _FLOATS([0.0] * BOUND_LANES)
_MASK = ir.IntType(BOUND_LANES)
_index = cgutils.intp_t

TIME, LOWER, UPPER = range(3)
"""The columns of an `Envelope`'s arrays."""
VALUE = 0
"""In `by_time`, the query's value takes the place of the time."""


class Envelope(NamedTuple):
    """The least and the greatest of a query's points within the band around each time, as (channels, points, 3)."""

    by_time: np.ndarray
    by_cost: np.ndarray
    """With the points that are likely to cost most first, and padded with free ones to a whole number of checks.

    Every warping path joins the two first points, and the two last, so there the envelope is the query itself.
    """

    @classmethod
    def of(cls, query: np.ndarray, radius: int, dtype: type[np.floating]) -> Self:
        """Returns the envelope of a normalised (time, channels) query."""
        length, channels = query.shape
        by_time = np.empty((channels, length, 3), dtype)
        by_cost = np.empty((channels, length + -length % _POINTS_PER_CHECK, 3), dtype)
        likely_costs = np.empty((channels, length))
        _fill_by_time(np.ascontiguousarray(query), radius, by_time, likely_costs)
        _fill_by_cost(by_time, (-likely_costs).argsort(kind="stable"), by_cost)
        return cls(by_time, by_cost)


@kernel
def _fill_by_time(query: np.ndarray, radius: int, out: np.ndarray, likely_costs: np.ndarray) -> None:
    length, channels = query.shape
    for channel in range(channels):
        for time in range(length):
            lower = np.inf
            upper = -np.inf
            for other in range(max(time - radius, 0), min(time + radius + 1, length)):
                lower = min(lower, query[other, channel])
                upper = max(upper, query[other, channel])
            out[channel, time, VALUE] = query[time, channel]
            out[channel, time, LOWER] = lower
            out[channel, time, UPPER] = upper
            likely_costs[channel, time] = max(lower, -upper) if 0 < time < length - 1 else np.inf


@kernel
def _fill_by_cost(by_time: np.ndarray, times: np.ndarray, out: np.ndarray) -> None:
    channels, length = times.shape
    for channel in range(channels):
        for point in range(length):
            time = times[channel, point]
            is_end = time == 0 or time == length - 1
            out[channel, point, TIME] = time
            out[channel, point, LOWER] = by_time[channel, time, VALUE if is_end else LOWER]
            out[channel, point, UPPER] = by_time[channel, time, VALUE if is_end else UPPER]
        for point in range(length, out.shape[1]):
            out[channel, point, TIME] = 0
            out[channel, point, LOWER] = -np.inf
            out[channel, point, UPPER] = np.inf


class _BoundEmitter:
    """Emits the LLVM code that both bounds share, for one channel of `BOUND_LANES` windows.

    `lanes` has the addresses of the first window's values, and of each window's scale, shift and sum so far. `envelope`
    is the address of one channel of an `Envelope`'s array. All are float32. A NaN shift adds nothing to its sum.
    """

    def __init__(self, builder: ir.IRBuilder, lanes: ir.Value, envelope: ir.Value, limit: ir.Value) -> None:
        self.builder = builder
        values, scales, shifts, sums = cgutils.unpack_tuple(builder, lanes)
        self._values = builder.inttoptr(values, ir.FloatType().as_pointer())
        self._envelope = builder.inttoptr(envelope, ir.FloatType().as_pointer())
        self._scales = builder.load(self.vectors(scales), align=4)
        self._shifts = builder.load(self.vectors(shifts), align=4)
        self._stored_sums = self.vectors(sums)
        self._sums = cgutils.alloca_once_value(builder, builder.load(self._stored_sums, align=4))
        self._limits = self.broadcast(limit)

    def vectors(self, start: ir.Value) -> ir.Value:
        return self.builder.inttoptr(start, _FLOATS.as_pointer())

    def broadcast(self, value: ir.Value) -> ir.Value:
        return broadcast(self.builder, value, BOUND_LANES)

    def larger(self, one: ir.Value, other: ir.Value) -> ir.Value:
        """If either is NaN, this gives `other`, as `smaller` does."""
        return self.builder.select(self.builder.fcmp_ordered(">", one, other), one, other)

    def smaller(self, one: ir.Value, other: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered("<", one, other), one, other)

    def envelope(self, point: ir.Value, column: int) -> ir.Value:
        offset = self.builder.add(self.builder.mul(point, _index(3)), _index(column))
        return self.builder.load(self.builder.gep(self._envelope, [offset]))

    def normalised(self, time: ir.Value) -> ir.Value:
        """Emits each window's point at this time."""
        raw = self.builder.load(
            self.builder.bitcast(self.builder.gep(self._values, [time]), _FLOATS.as_pointer()), align=4
        )
        return self._multiply_add(raw, self._scales, self._shifts)

    def clipped(self, values: ir.Value, point: ir.Value) -> ir.Value:
        """Emits the values, clipped to one point of the envelope. NaN stays."""
        raised = self.larger(self.broadcast(self.envelope(point, LOWER)), values)
        return self.smaller(self.broadcast(self.envelope(point, UPPER)), raised)

    def add_excess(self, values: ir.Value, lower: ir.Value, upper: ir.Value) -> None:
        """Emits adding the squared distance of the values from a range."""
        builder = self.builder
        excess = self.larger(self.larger(builder.fsub(values, upper), builder.fsub(lower, values)), _ZERO)
        builder.store(self._multiply_add(excess, excess, builder.load(self._sums)), self._sums)

    def abandon_if_all_beyond(self, loop: Any) -> None:
        with self.builder.if_then(self.builder.icmp_unsigned("==", self._within(), _MASK(0))):
            loop.do_break()

    def finish(self) -> ir.Value:
        """Emits storing the sums, and returns a mask of the windows that are within the limit."""
        self.builder.store(self.builder.load(self._sums), self._stored_sums, align=4)
        return self.builder.zext(self._within(), _index)

    def _within(self) -> ir.Value:
        return self.builder.bitcast(self.builder.fcmp_ordered("<=", self.builder.load(self._sums), self._limits), _MASK)

    def _multiply_add(self, one: ir.Value, other: ir.Value, total: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(one, other, flags=["contract"]), total, flags=["contract"])


@intrinsic
def add_keogh(typing_context: Any, lanes: Any, by_cost: Any, points: Any, limit: Any) -> Any:
    """Adds one channel's LB_Keogh to each window's sum, and returns a mask of those that are still within the limit."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        lanes, by_cost, points, limit = arguments
        code = _BoundEmitter(builder, lanes, by_cost, limit)
        with cgutils.for_range(builder, builder.sdiv(points, _index(_POINTS_PER_CHECK))) as check:
            for step in range(_POINTS_PER_CHECK):
                point = builder.add(builder.mul(check.index, _index(_POINTS_PER_CHECK)), _index(step))
                values = code.normalised(builder.fptosi(code.envelope(point, TIME), _index))
                lower = code.broadcast(code.envelope(point, LOWER))
                upper = code.broadcast(code.envelope(point, UPPER))
                code.add_excess(values, lower, upper)
            code.abandon_if_all_beyond(check)
        return code.finish()

    return types.intp(lanes, by_cost, types.intp, types.float32), emit


@intrinsic
def add_improvement(typing_context: Any, lanes: Any, by_time: Any, sizes: Any, scratch: Any, limit: Any) -> Any:
    """Adds the rest of LB_Improved, after `add_keogh`, and returns the same mask.

    `sizes` is (length, radius), and `scratch` has room for 2 * (2 * radius + 1) vectors. The first and last points are
    left out, as `add_keogh` has counted their whole cost.

    The sliding minimum and maximum are van Herk's (1992). The times are cut into blocks as wide as the band. A band is
    then the end of one block, which is scanned backwards, and the start of the next, which is scanned forwards.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        lanes, by_time, sizes, scratch, limit = arguments
        code = _BoundEmitter(builder, lanes, by_time, limit)
        length, radius = cgutils.unpack_tuple(builder, sizes)
        one = _index(1)
        last = builder.sub(length, one)
        width = builder.add(builder.add(radius, radius), one)
        lows = code.vectors(scratch)
        highs = builder.gep(lows, [width])
        low = cgutils.alloca_once(builder, _FLOATS)
        high = cgutils.alloca_once(builder, _FLOATS)

        def least(first: ir.Value, second: ir.Value) -> ir.Value:
            return builder.select(builder.icmp_signed("<", first, second), first, second)

        def clipped_at(time: ir.Value) -> ir.Value:
            time = least(builder.select(builder.icmp_signed("<", time, _index(0)), _index(0), time), last)
            return code.clipped(code.normalised(time), time)

        def restart(values: ir.Value) -> None:
            builder.store(values, low)
            builder.store(values, high)

        def extend(values: ir.Value) -> None:
            builder.store(code.smaller(builder.load(low), values), low)
            builder.store(code.larger(builder.load(high), values), high)

        with cgutils.for_range(builder, builder.sdiv(builder.add(last, builder.sub(width, _index(2))), width)) as block:
            first = builder.add(builder.mul(block.index, width), one)
            shared = builder.add(first, radius)  # the time that is in the band of each of the block's points
            restart(clipped_at(shared))
            with cgutils.for_range(builder, width) as back:
                extend(clipped_at(builder.sub(shared, back.index)))
                slot = builder.sub(builder.sub(width, one), back.index)
                builder.store(builder.load(low), builder.gep(lows, [slot]), align=4)
                builder.store(builder.load(high), builder.gep(highs, [slot]), align=4)
            restart(clipped_at(shared))
            with cgutils.for_range(builder, least(width, builder.sub(last, first))) as slot:
                extend(clipped_at(builder.add(shared, slot.index)))
                lower = code.smaller(builder.load(builder.gep(lows, [slot.index]), align=4), builder.load(low))
                upper = code.larger(builder.load(builder.gep(highs, [slot.index]), align=4), builder.load(high))
                code.add_excess(code.broadcast(code.envelope(builder.add(first, slot.index), VALUE)), lower, upper)
            code.abandon_if_all_beyond(block)
        return code.finish()

    return types.intp(lanes, by_time, sizes, scratch, types.float32), emit


@intrinsic
def count_bits(typing_context: Any, mask: Any) -> Any:
    """Returns how many lanes a mask has."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.ctpop(arguments[0])

    return types.intp(types.intp), emit
