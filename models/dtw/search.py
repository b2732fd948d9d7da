"""Nearest-neighbour search under DTW: candidates packed once into SIMD lanes, to be compared with many queries.

The kernels test no bounds, so every argument first passes one of the checks at the end of this file.
"""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..jit import compiled, compiled_with
from .simd import LANES, address, aligned_floats, warp_block

# Up to these, each radius and channel count gets code of its own. A wider band fits no CPU's registers.
_LARGEST_FIXED_RADIUS = 13
_MOST_FIXED_CHANNELS = 8

_FULL_LENGTH = np.empty(0, np.intp)  # passed for `lengths` when every query has its full length


class Candidates:
    """A fixed set of windows, packed into SIMD lanes to be compared with many queries.

    Window i is `values[i, :lengths[i]]`, from values shaped (n, time, channels) or (n, time). What lies past its length
    is never read. The arithmetic is float32 on the values as given, which suits normalised windows; `distances` takes
    any scale. A pair's result has the same bits whatever the other candidates and queries are. Threads may share an
    instance.

    >>> Candidates([[0, 0, 1, 2], [0, 1, 2, 5]]).squared([[0, 1, 2, 2]], radius=1).tolist()
    [[0.0, 9.0]]
    """

    def __init__(self, values: ArrayLike, lengths: ArrayLike | None = None) -> None:
        windows = checked_windows(values, "candidates", np.float32)
        self._count, self._longest, self._channels = windows.shape
        self.packing = pack(windows, checked_lengths(lengths, windows))
        if not np.isfinite(self.packing.values).all():
            raise ValueError("candidates hold NaN or infinity")
        self._lengths = set(self.packing.blocks[:, 0].tolist())
        self._fixed_channels = (0,) * self._channels if self._channels <= _MOST_FIXED_CHANNELS else ()

    def __len__(self) -> int:
        return self._count

    def squared(
        self, queries: ArrayLike, radius: int | None, lengths: ArrayLike | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns the squared DTW distances from `queries[i, :lengths[i]]` to each candidate, as float32 rows."""
        windows = checked_windows(queries, "queries", np.float32)
        count, longest, channels = windows.shape
        check_channels(channels, self._channels)
        radius = checked_radius(radius, max(longest, self._longest))
        shape = (count, self._count)
        if out is None:
            out = np.empty(shape, np.float32)
        elif out.shape != shape or out.dtype != np.float32 or not out.flags.carray:
            raise ValueError(f"out must be a writable, contiguous float32 array shaped {shape}")
        all_finite = _match(
            windows,
            _FULL_LENGTH if lengths is None else checked_lengths(lengths, windows),
            *self.packing,
            radius,
            np.empty((2 * radius + max(longest, self._longest) + 3) * LANES, np.float32),
            out,
            (0,) * (radius + 1) if radius <= _LARGEST_FIXED_RADIUS else (),
            self._fixed_channels,
            self._fixed_surplus(longest, radius),
        )
        if not all_finite:
            raise ValueError("queries hold NaN or infinity")
        return out

    def _fixed_surplus(self, query_length: int, radius: int) -> tuple[int, ...]:
        """The least difference in length, if it is about the radius, as for the residual windows of a pattern."""
        surplus = min((abs(length - query_length) for length in self._lengths if length != query_length), default=0)
        return (0,) * surplus if radius <= _LARGEST_FIXED_RADIUS and abs(surplus - radius) <= 1 else ()


@compiled_with(nogil=True)
def _match(
    queries: np.ndarray,
    lengths: np.ndarray,
    packed: np.ndarray,
    blocks: np.ndarray,
    members: np.ndarray,
    radius: int,
    scratch: np.ndarray,
    out: np.ndarray,
    fixed_reach: tuple[int, ...],
    fixed_channels: tuple[int, ...],
    fixed_surplus: tuple[int, ...],
) -> bool:
    """Fills `out`, or returns False if a query is not finite. `scratch` holds one block's results, then the band."""
    count, longest, channels = queries.shape
    for query in range(count):
        for time in range(lengths[query] if len(lengths) else longest):
            for channel in range(channels):
                if not abs(queries[query, time, channel]) < np.inf:
                    return False

    band = (address(scratch, LANES) + 63) & -64  # on a cache line
    start = 0
    # Blocks outermost: each is fetched once, and stays in the nearest cache for all the queries.
    for block in range(len(blocks)):
        columns = blocks[block, 0]
        used = blocks[block, 1]
        first = members[block, 0]
        # A full block of consecutive candidates writes straight into `out`.
        in_place = used == LANES and members[block, LANES - 1] - first == LANES - 1
        for query in range(count):
            rows = lengths[query] if len(lengths) else longest
            query_address = address(queries, query * longest * channels)
            block_address = address(packed, start)
            result = address(out, query * out.shape[1] + first) if in_place else address(scratch, 0)
            sizes = (rows, columns, channels, radius)
            warp_block(query_address, block_address, sizes, band, result, fixed_reach, fixed_channels, fixed_surplus)
            if not in_place:
                for lane in range(used):
                    out[query, np.uintp(members[block, lane])] = scratch[lane]
        start += columns * channels * LANES
    return True


class Packing(NamedTuple):
    """Windows laid out in blocks, with one window in each SIMD lane. The windows of a block have one length."""

    values: np.ndarray
    """The blocks end to end, each laid out [time][channel][lane]."""
    blocks: np.ndarray
    """Each block's length, and how many of its lanes are in use."""
    members: np.ndarray
    """The window in each lane of each block, in rising order. Spare lanes repeat the last."""


def pack(windows: np.ndarray, lengths: np.ndarray) -> Packing:
    """Copies checked windows into blocks."""
    count, longest, channels = windows.shape
    blocks, members = _assign_lanes(lengths)
    values = aligned_floats(int(blocks[:, 0].sum()) * channels * LANES)
    _transpose(windows.reshape(count, longest * channels), channels, blocks, members, values)
    return Packing(values, blocks, members)


def _assign_lanes(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `blocks` and `members` of a `Packing`, shortest windows first."""
    order = np.argsort(lengths, kind="stable")
    sizes = np.bincount(lengths)
    ends = np.cumsum(sizes)
    blocks_of_length = -(-sizes // LANES)
    length = np.repeat(np.arange(len(sizes)), blocks_of_length)
    blocks_left = np.cumsum(blocks_of_length)[length] - np.arange(len(length))
    first = (ends - sizes + blocks_of_length * LANES)[length] - blocks_left * LANES
    used = np.minimum(ends[length] - first, LANES)
    members = order[first[:, None] + np.minimum(np.arange(LANES), used[:, None] - 1)]
    return np.column_stack([length, used]), members


@compiled
def _transpose(windows: np.ndarray, channels: int, blocks: np.ndarray, members: np.ndarray, packed: np.ndarray) -> None:
    start = 0
    for block in range(len(blocks)):
        size = blocks[block, 0] * channels
        for lane in range(LANES):
            member = np.uintp(members[block, lane])
            for position in range(size):
                packed[np.uintp(start + position * LANES + lane)] = windows[member, position]
        start += size * LANES


def checked_windows(values: ArrayLike, name: str, dtype: type[np.floating]) -> np.ndarray:
    """Returns contiguous (n, time, channels) values, copied only if need be."""
    windows = np.asarray(values)
    if windows.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be real numbers, not {windows.dtype}")
    if windows.ndim not in (2, 3):
        raise ValueError(f"{name} must be shaped (n, time) or (n, time, channels), not {windows.shape}")
    if len(windows) and not windows.size:
        raise ValueError(f"{name} need at least one point and one channel, but are shaped {windows.shape}")
    return np.ascontiguousarray(windows if windows.ndim == 3 else windows[:, :, None], dtype)


def checked_lengths(lengths: ArrayLike | None, windows: np.ndarray) -> np.ndarray:
    """Returns each window's length. None means that all are full."""
    count, longest, _ = windows.shape
    if lengths is None:
        return np.full(count, longest, np.intp)
    given = np.asarray(lengths)
    if given.shape != (count,):
        raise ValueError(f"{count} windows need {count} lengths, not an array shaped {given.shape}")
    if count and (given.dtype.kind not in "iu" or given.min() < 1 or given.max() > longest):
        raise ValueError(f"lengths must be whole numbers from 1 to {longest}")
    return np.ascontiguousarray(given, np.intp)


def checked_radius(radius: int | None, longest: int) -> int:
    """Returns a radius of at most `longest`, at which the band already holds every cell."""
    if radius is None:
        return longest
    if not isinstance(radius, int | Integral) or radius < 0:
        raise ValueError(f"radius must be a whole number from 0 up, or None for no band, not {radius!r}")
    return min(int(radius), longest)


def check_channels(of_queries: int, of_candidates: int) -> None:
    if of_queries != of_candidates:
        raise ValueError(f"queries have {of_queries} channels, but candidates have {of_candidates}")
