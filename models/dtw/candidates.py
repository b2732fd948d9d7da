"""Windows packed once into SIMD lanes, to be matched many times."""

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import compiled_with
from .checks import check_channels, checked_lengths, checked_radius, checked_windows
from .lanes import LANES, address, warp_block
from .packing import pack

# Up to these, each radius and channel count gets code of its own. A wider band spills out of the registers.
_LARGEST_FIXED_RADIUS = 3
_MOST_FIXED_CHANNELS = 8

_FULL_LENGTH = np.empty(0, np.intp)


class Candidates:
    """Windows `values[i, :lengths[i]]`, from values shaped (n, time, channels) or (n, time).

    What lies past a window's length is never read, so shorter lengths match prefixes. The arithmetic is float32 on the
    values as given, which suits normalised windows; `distances` takes any scale. A pair's result has the same bits
    whatever else is stored or asked with it. Threads may share an instance.
    """

    def __init__(self, values: ArrayLike, lengths: ArrayLike | None = None) -> None:
        windows = checked_windows(values, "candidates", np.float32)
        self._count, self._longest, self._channels = windows.shape
        self.packing = pack(windows, checked_lengths(lengths, windows))
        if not np.isfinite(self.packing.values).all():
            raise ValueError("candidates hold NaN or infinity")
        self._fixed_channels = (0,) * self._channels if self._channels <= _MOST_FIXED_CHANNELS else ()

    def __len__(self) -> int:
        return self._count

    def squared(
        self, queries: ArrayLike, radius: int | None, lengths: ArrayLike | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Squared DTW distances of `queries[i, :lengths[i]]` to each candidate: float32, (n_queries, n)."""
        windows = checked_windows(queries, "queries", np.float32)
        count, longest, channels = windows.shape
        check_channels(channels, self._channels)
        reach = checked_radius(radius, max(longest, self._longest))
        shape = (count, self._count)
        if out is None:
            out = np.empty(shape, np.float32)
        elif out.shape != shape or out.dtype != np.float32 or not out.flags.carray:
            raise ValueError(f"out must be a writable, contiguous float32 array shaped {shape}")
        all_finite = _match(
            windows,
            _FULL_LENGTH if lengths is None else checked_lengths(lengths, windows),
            *self.packing,
            reach,
            np.empty((2 * reach + max(longest, self._longest) + 3) * LANES, np.float32),
            out,
            (0,) * reach if reach <= _LARGEST_FIXED_RADIUS else (),
            self._fixed_channels,
        )
        if not all_finite:
            raise ValueError("queries hold NaN or infinity")
        return out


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
    fixed_radius: tuple[int, ...],
    fixed_channels: tuple[int, ...],
) -> bool:
    """Fills `out`, unless a query is not finite. `scratch` holds one block's results, and then the band."""
    count, longest, channels = queries.shape
    for query in range(count):
        for time in range(lengths[query] if len(lengths) else longest):
            for channel in range(channels):
                if not abs(queries[query, time, channel]) < np.inf:
                    return False

    band = (address(scratch, LANES) + 63) & -64
    start = 0
    # Blocks outermost: each is fetched once, and stays in the nearest cache for all the queries.
    for block in range(len(blocks)):
        columns, used, first = blocks[block, 0], blocks[block, 1], members[block, 0]
        in_place = used == LANES and members[block, LANES - 1] - first == LANES - 1
        for query in range(count):
            rows = lengths[query] if len(lengths) else longest
            asked, stored = address(queries, query * longest * channels), address(packed, start)
            result = address(out, query * out.shape[1] + first) if in_place else address(scratch, 0)
            sizes = (rows, columns, channels, radius)
            if len(fixed_radius) and rows == columns:
                warp_block(asked, stored, sizes, band, result, fixed_radius, fixed_channels)
            else:
                warp_block(asked, stored, sizes, band, result, (), fixed_channels)
            if not in_place:
                for lane in range(used):
                    out[query, np.uintp(members[block, lane])] = scratch[lane]
        start += columns * channels * LANES
    return True
