"""Keeps outliers, such as a sensor's 9999 or a dropout to 0, out of what the members see.

A jump is a move beyond a limit, after allowing for the season. If the series soon comes back, the bars in between are
a spike, and are interpolated. If it does not, its level has changed. Until that is known, the old level is kept.

`offsets` has a number for each bar. The difference of two is the move that the season leads one to expect.
"""

import numpy as np

from ..bars.grid import Grid, bar_number
from ..jit import compiled, inlined, kernel

FACTOR, OFFSET, SPREAD = range(3)
"""The columns of a season's slot: its multiplicative profile, its additive offset, and the size of its errors."""

HELD_BARS = 3
_FAR_LIMITS = 3
"""A jump of this many limits is taken for a spike for `HELD_BARS`, and a smaller one for a single bar."""
_MAX_SPIKE_BARS = 8
_LIMIT_IN_LARGE_MOVES = 5
_LIMIT_IN_SMALL_MOVES = 15
_LATEST_MOVES = 7
_MIN_MOVES = 10
_MIN_LASTING = 3  # a series that has made this many lasting jumps is expected to make more
_MIN_BURSTS = 8  # the same, for jumps that outlast one bar
_MAX_JOINED = 2  # a change of level, and the change back


def find_jump_limit(values: np.ndarray, numbers: np.ndarray, period: int, calendar: list[int]) -> float:
    """The largest move that is not suspect, given a history with a season of `period` bars, or 0 for none.

    It allows the jumps that are normal for the series: those that last or recur by the calendar, and bursts.
    """
    offsets = _median_offsets(values, numbers, period)
    limit = _limit_from_moves(values, offsets)
    sizes = np.zeros(len(values))
    lengths = np.zeros(len(values), np.int64)
    _list_jumps(values, offsets, limit, sizes, lengths)
    is_spike = (lengths > 0) & (lengths <= HELD_BARS)
    lasting = np.sort(sizes[~is_spike])[-_MIN_LASTING:]
    bursts = np.sort(sizes[lengths != 1])[-_MIN_BURSTS:]
    expected = [lasting[0], bursts[0]]
    for bars in calendar:
        slots = numbers % bars
        spikes = np.bincount(slots, is_spike)
        recurs = (spikes >= 2) & (spikes >= np.bincount(slots) / 2)
        if recurs.any():
            expected.append(np.median(sizes[is_spike & recurs[slots]]))
    return float(max(limit, 2 * max(expected)))


def despike_history(values: np.ndarray, numbers: np.ndarray, period: int, limit: float) -> np.ndarray:
    """Returns a copy without spikes. Changes of level stay."""
    cleaned = values.copy()
    _remove_spikes(cleaned, _median_offsets(values, numbers, period), limit)
    return cleaned


@compiled
def despike_window(
    grid: Grid, ends_us: np.ndarray, values: np.ndarray, slots: np.ndarray, fitted_limit: float
) -> tuple[np.ndarray, int]:
    """A series' latest values as the members should see them, and how many of the last are held to be a spike.

    Bars from before a change of level are moved to the new level, or the change would echo a season later.
    """
    if not _has_jump(grid, ends_us, values, slots, fitted_limit):
        return values, 0
    offsets = np.empty(len(values))
    for bar in range(len(values)):
        offsets[bar] = _offset_at(grid, ends_us[bar], slots)
    limit = max(fitted_limit, _limit_from_moves(values, offsets), _limit_from_latest_moves(values, offsets))
    cleaned = values.copy()
    held = _remove_spikes(cleaned, offsets, limit)
    _join_levels(cleaned, offsets, limit)
    return cleaned, held


def _median_offsets(values: np.ndarray, numbers: np.ndarray, period: int) -> np.ndarray:
    """Returns offsets that accumulate each slot's median move, which no spike disturbs."""
    if period < 2:
        return np.zeros(len(values))
    moves = np.diff(values)
    slots = numbers[1:] % period
    counts = np.bincount(slots)
    firsts = (np.cumsum(counts) - counts)[slots]
    ordered = moves[np.lexsort((moves, slots))]
    medians = (ordered[firsts + (counts[slots] - 1) // 2] + ordered[firsts + counts[slots] // 2]) / 2
    return np.r_[0, np.cumsum(medians)]


@inlined
def _offset_at(grid: Grid, end_us: int, slots: np.ndarray) -> float:
    return slots[bar_number(grid, end_us - 1) % len(slots), OFFSET]


@inlined
def _excess(move: float, seasonal: float) -> float:
    """How far a move is from anything between none and twice the season's, as on a holiday or after growth."""
    return max(move - max(2 * seasonal, 0.0), min(2 * seasonal, 0.0) - move, 0.0)


@inlined
def _jump(values: np.ndarray, offsets: np.ndarray, before: int, after: int) -> float:
    return _excess(values[after] - values[before], offsets[after] - offsets[before])


@inlined
def _move_size(values: np.ndarray, offsets: np.ndarray, bar: int) -> float:
    move = values[bar] - values[bar - 1]
    return min(abs(move), abs(move - (offsets[bar] - offsets[bar - 1])))


@kernel
def _has_jump(grid: Grid, ends_us: np.ndarray, values: np.ndarray, slots: np.ndarray, limit: float) -> bool:
    """Whether any move is a jump. Most closes run only this, so it looks the season up only for large moves."""
    for bar in range(1, len(values)):
        move = values[bar] - values[bar - 1]
        if abs(move) > limit:
            seasonal = _offset_at(grid, ends_us[bar], slots) - _offset_at(grid, ends_us[bar - 1], slots)
            if _excess(move, seasonal) > limit:
                return True
    return False


@compiled
def _limit_from_moves(values: np.ndarray, offsets: np.ndarray) -> float:
    """A multiple of the move that one in ten exceeds. Bars that stood still say nothing of how far it moves."""
    sizes = np.empty(len(values))
    count = 0
    for bar in range(1, len(values)):
        if values[bar] != values[bar - 1]:
            sizes[count] = _move_size(values, offsets, bar)
            count += 1
    if count < _MIN_MOVES:
        return 0.0
    rank = count - 1 - max(count // 10, min(count // 4, 4))  # even a short history may have two spikes
    return _LIMIT_IN_LARGE_MOVES * np.partition(sizes[:count], rank)[rank]


@kernel
def _limit_from_latest_moves(values: np.ndarray, offsets: np.ndarray) -> float:
    """A multiple of the second smallest recent move. If nearly all are large, the spread has changed: no spikes."""
    if len(values) <= _LATEST_MOVES:
        return 0.0
    smallest = np.inf
    second = np.inf
    for bar in range(len(values) - _LATEST_MOVES, len(values)):
        size = _move_size(values, offsets, bar)
        second = min(second, max(smallest, size))
        smallest = min(smallest, size)
    return _LIMIT_IN_SMALL_MOVES * second


@kernel
def _spike_length(values: np.ndarray, offsets: np.ndarray, first: int, limit: float) -> int:
    """How many bars the series stays away after a jump into `first`. 0 if it is not seen to come back soon."""
    near = min(2 * limit, _jump(values, offsets, first - 1, first) / 2)
    for bar in range(first + 1, min(first + _MAX_SPIKE_BARS + 1, len(values))):
        if _jump(values, offsets, first - 1, bar) <= near:
            return bar - first
    return 0


@kernel
def _list_jumps(values: np.ndarray, offsets: np.ndarray, limit: float, sizes: np.ndarray, lengths: np.ndarray) -> None:
    """Writes each jump's size and spike length at its first bar."""
    bar = 1
    while bar < len(values):
        size = _jump(values, offsets, bar - 1, bar)
        if size > limit:
            sizes[bar] = size
            lengths[bar] = _spike_length(values, offsets, bar, limit)
            bar += lengths[bar]
        bar += 1


@kernel
def _remove_spikes(values: np.ndarray, offsets: np.ndarray, limit: float) -> int:
    """Interpolates spikes, in place. Returns how many of the last bars were replaced on suspicion alone."""
    lasting = 0
    for bar in range(1, len(values)):
        size = _jump(values, offsets, bar - 1, bar)
        if size <= limit:
            continue
        length = _spike_length(values, offsets, bar, limit)
        if length:
            after = bar + length
            drift = values[after] - values[bar - 1] - (offsets[after] - offsets[bar - 1])
            _fill(values, offsets, bar - 1, bar, after, drift / (length + 1))
        elif bar > HELD_BARS and len(values) - bar <= (HELD_BARS if size > _FAR_LIMITS * limit else 1):
            _fill(values, offsets, bar - 1, bar, len(values), 0.0)
            return len(values) - bar
        elif bar <= _MAX_SPIKE_BARS:  # the values begin inside a spike
            _fill(values, offsets, bar, 0, bar, 0.0)
        else:  # at a new level, the series may move much further than it did
            lasting += 1
            limit = lasting * size
    return 0


@kernel
def _fill(values: np.ndarray, offsets: np.ndarray, known: int, first: int, stop: int, slope: float) -> None:
    """Replaces the bars from `first` up to `stop` by the bar `known`, carried along the season and a slope."""
    for bar in range(first, stop):
        values[bar] = values[known] + offsets[bar] - offsets[known] + slope * (bar - known)


@kernel
def _join_levels(values: np.ndarray, offsets: np.ndarray, limit: float) -> None:
    """Takes the largest jumps out, by moving the bars before them. If there are many, they are normal and stay."""
    for bar in range(1, len(values)):
        limit = max(limit, _jump(values, offsets, bar - 1, bar) / 2)
    count = 0
    for bar in range(1, len(values)):
        count += _jump(values, offsets, bar - 1, bar) > limit
    if not 0 < count <= _MAX_JOINED:
        return
    later = values[-1]
    for bar in range(len(values) - 1, 0, -1):
        move = later - values[bar - 1]
        seasonal = offsets[bar] - offsets[bar - 1]
        later = values[bar - 1]
        values[bar - 1] = values[bar] - (seasonal if _excess(move, seasonal) > limit else move)
