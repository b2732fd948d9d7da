"""The kernels of watches: merge C bars into longer ones, keep the latest, and test them against each example.

Watches that share a step, channels and a longest gap form a group. A series has one row of words for each group: the
header that is named below, and then the sections of `RowLayout`. That row is part of the stored state.
"""

from typing import NamedTuple

import numpy as np
from numba import uintp

from ...schemas.time import EARLIEST_US, END_OF_DATA_US
from ..bars.aggregate import BY_ANGLE, BY_SUM, TURN, merge_values
from ..bars.grid import Grid, bar_around
from ..bars.rings import BarColumns
from ..bars.tables import COUNT
from ..dtw.bounds import LOWER, TIME, UPPER
from ..dtw.cascade import BOUND_SLACK, CascadeSpace, cascade, squared_excess
from ..dtw.scan import normalisation
from ..jit import compiled_with
from .search import FLAT_SHARE

# The header. First come the row's size, the group's key, a digest of its members, and the sizes of `RowLayout.of`.
WORDS, KEY, MEMBERS, CAPACITY, CHANNELS, WATCHES = range(6)
BARS = 6  # how many have closed
RUN = 7  # how many of those in the ring came since the last gap
SEEN_US = 8  # the end of the last C bar
CLOSED_US = 9  # the end of the last closed bar
OPEN_START_US = 10
OPEN_END_US = 11  # equal to the start, if no bar is open
HEADER_WORDS = 12

_CENTRE, _UNIT, _FLAT_LIMIT = range(3)  # the columns of `GroupArrays.rules`

NOT_WATCHED = END_OF_DATA_US
PROBES = 4  # so many of a window's points rule most windows out
_USUAL_MOVE_BARS = 4096  # the usual move is a mean over about this many

_kernel = compiled_with(_nrt=False, error_model="numpy")
_inlined = compiled_with(_nrt=False, error_model="numpy", forceinline=True)


class RowLayout(NamedTuple):
    """Where each section of a row begins. Values, moves and weights are floats."""

    usual_moves: int
    open_values: int
    open_weights: int
    ring: int
    """(capacity, channels + 1): the latest bars' values, then their starts. Bar n is in slot n % capacity."""
    watch_keys: int
    free_from_us: int
    """For each watch, when its next match may start. `NOT_WATCHED` if it is not for this series."""
    size: int

    @classmethod
    def of(cls, capacity: int, channels: int, watches: int) -> "RowLayout":
        sizes = [HEADER_WORDS, channels, channels, channels, capacity * (channels + 1), watches, watches]
        return cls(*np.cumsum(sizes).tolist())


class GroupArrays(NamedTuple):
    """A group of watches, in a form that kernels can read."""

    grid: Grid
    max_gap_us: int
    row: RowLayout
    columns: np.ndarray
    """Each compared channel's column of `Bars.values`."""
    aggregates: np.ndarray
    lengths: np.ndarray
    """By watch, as are the arrays that follow."""
    radii: np.ndarray
    limits: np.ndarray
    """The greatest sum of squares of a match."""
    rules: np.ndarray
    """(watches, channels, 3): each query's centres, units and flat limits."""
    points: np.ndarray
    """(watches, capacity, channels)"""
    envelopes: np.ndarray
    """(watches, channels, 3, capacity), as `cascade` takes them."""
    probes: np.ndarray
    """(watches, channels, PROBES, 3): the first points of `Envelope.by_cost`."""


class Scratch(NamedTuple):
    """The working arrays for one closed bar."""

    latest: np.ndarray
    """(channels, capacity): the run's latest bars in order, ending at the last column, less the newest."""
    sums: np.ndarray
    """(channels, capacity + 1, 2): of the latest n of those, and of their squares."""
    scales: np.ndarray
    """(channels, 2): the scale and the shift for one watch."""
    space: CascadeSpace

    @classmethod
    def of(cls, capacity: int, channels: int) -> "Scratch":
        return cls(
            latest=np.zeros((channels, capacity)),
            sums=np.zeros((channels, capacity + 1, 2)),
            scales=np.zeros((channels, 2)),
            space=CascadeSpace.of(capacity, channels),
        )


class FoundMatches(NamedTuple):
    """What `follow_bars` has found."""

    places: np.ndarray
    """(matches, 4): the bar that completed each, its watch, its start and its end."""
    measures: np.ndarray
    """(matches, 3): its sum of squares, level and size."""
    counts: np.ndarray
    """How many matches there are, and at how many closes the run was too short for some watch."""
    tested: np.ndarray
    """By watch, how many closes it has looked at."""


@_kernel
def follow_bars(
    rows: np.ndarray,
    reals: np.ndarray,
    bars: BarColumns,
    first: int,
    group: GroupArrays,
    scratch: Scratch,
    out: FoundMatches,
) -> int:
    """Processes bars from `first` on, while `out` has room. Returns the next bar to process.

    `bars.series` indexes `rows`, and `reals` is the same memory as floats.
    """
    for bar in range(first, len(bars.series)):
        if out.counts[0] + 2 * len(group.lengths) > len(out.places):
            return bar
        row = rows[bars.series[bar]]
        values = reals[bars.series[bar]]
        start_us = bars.start_us[bar]
        end_us = bars.end_us[bar]
        is_mark = end_us == start_us
        if not is_mark and start_us < max(row[SEEN_US], row[CLOSED_US]):
            _go_back(row, start_us, group)
        # A bar may close the one before it, and then its own.
        if _close(row, values, start_us, group):
            _test_watches(row, values, bar, group, scratch, out)
        if not is_mark:
            _merge(row, values, start_us, bars.values[bar], group)
            row[SEEN_US] = end_us
            if _close(row, values, end_us, group):
                _test_watches(row, values, bar, group, scratch, out)
    return len(bars.series)


@_inlined
def _slot_at(slot: int, group: GroupArrays) -> int:
    """Returns where a slot of the ring begins in a row."""
    return group.row.ring + slot * (len(group.columns) + 1)


@_inlined
def _go_back(row: np.ndarray, time_us: int, group: GroupArrays) -> None:
    """Starts a new run, after a clock that was ahead. Matches that ended in that future no longer hold others back."""
    row[RUN] = 0
    row[CLOSED_US] = EARLIEST_US
    row[OPEN_END_US] = row[OPEN_START_US]
    for index in range(group.row.free_from_us, group.row.size):
        if time_us < row[index] < NOT_WATCHED:
            row[index] = time_us


@_inlined
def _merge(row: np.ndarray, reals: np.ndarray, start_us: int, values: np.ndarray, group: GroupArrays) -> None:
    """Adds a C bar to the open bar, which it opens if there is none."""
    is_first = row[OPEN_END_US] == row[OPEN_START_US]
    if is_first:
        row[OPEN_START_US], row[OPEN_END_US] = bar_around(group.grid, start_us)
    weight = max(values[COUNT], 1)
    for channel, column in enumerate(group.columns):
        value_at = group.row.open_values + channel
        weight_at = group.row.open_weights + channel
        if is_first:
            reals[value_at] = 0 if group.aggregates[channel] == BY_SUM else np.nan
            reals[weight_at] = 0
        if not np.isnan(values[column]):
            reals[weight_at] += weight
            share = weight / reals[weight_at]
            reals[value_at] = merge_values(group.aggregates[channel], reals[value_at], values[column], share)


@_inlined
def _close(row: np.ndarray, reals: np.ndarray, now_us: int, group: GroupArrays) -> bool:
    """Closes the open bar if it has ended. Returns True if it did, and it has every channel and so is in the ring."""
    start_us = row[OPEN_START_US]
    end_us = row[OPEN_END_US]
    if start_us == end_us or end_us > now_us:
        return False
    row[OPEN_END_US] = start_us
    channels = len(group.columns)
    for channel in range(channels):
        if not np.isfinite(reals[group.row.open_values + channel]):
            return False
    if (
        row[RUN]
        and start_us - row[CLOSED_US] > group.max_gap_us
        and bar_around(group.grid, row[CLOSED_US])[1] != end_us
    ):
        row[RUN] = 0

    slot = row[BARS] % row[CAPACITY]
    previous_slot = (row[BARS] - 1) % row[CAPACITY]
    for channel in range(channels):
        value = reals[group.row.open_values + channel]
        if row[BARS]:
            previous = reals[_slot_at(previous_slot, group) + channel]
            if group.aggregates[channel] == BY_ANGLE:
                value -= TURN * np.rint((value - previous) / TURN)
            move_at = group.row.usual_moves + channel
            reals[move_at] += (abs(value - previous) - reals[move_at]) / min(row[BARS], _USUAL_MOVE_BARS)
        reals[_slot_at(slot, group) + channel] = value
    row[_slot_at(slot, group) + channels] = start_us
    row[BARS] += 1
    row[RUN] = min(row[RUN] + 1, row[CAPACITY])
    row[CLOSED_US] = end_us
    return True


@_kernel
def _test_watches(
    row: np.ndarray, reals: np.ndarray, bar: int, group: GroupArrays, scratch: Scratch, out: FoundMatches
) -> None:
    """Tests the window that has just closed against each watch, and notes the matches."""
    newest = (row[BARS] - 1) % row[CAPACITY]
    newest_at = _slot_at(newest, group)
    _sum_latest(row, reals, newest, group, scratch)
    is_short = False
    for watch, length in enumerate(group.lengths):
        free_from_us = row[group.row.free_from_us + watch]
        if free_from_us == NOT_WATCHED:
            continue
        if length > row[RUN]:
            is_short = True
            continue
        out.tested[watch] += 1
        oldest = newest + 1 - length + (row[CAPACITY] if newest + 1 < length else 0)
        start_us = row[_slot_at(oldest, group) + len(group.columns)]
        if start_us < free_from_us or not _passes_probes(reals, newest_at, watch, group, scratch):
            continue
        limit = group.limits[watch]
        query = group.points[watch, :length]
        envelope = group.envelopes[watch]
        squared = cascade(scratch.latest, scratch.scales, query, envelope, group.radii[watch], limit, scratch.space)
        if squared <= limit:
            row[group.row.free_from_us + watch] = row[CLOSED_US]
            mean = scratch.sums[0, length, 0] / length
            place = out.places[out.counts[0]]
            place[0] = bar
            place[1] = watch
            place[2] = start_us
            place[3] = row[CLOSED_US]
            measures = out.measures[out.counts[0]]
            measures[0] = squared
            measures[1] = reals[newest_at] + mean
            measures[2] = np.sqrt(max(scratch.sums[0, length, 1] / length - mean * mean, 0))
            out.counts[0] += 1
    out.counts[1] += is_short


@_inlined
def _sum_latest(row: np.ndarray, reals: np.ndarray, newest: int, group: GroupArrays, scratch: Scratch) -> None:
    """Unrolls the ring, about its newest value. That is in every window, so the sums lose nothing to an offset."""
    channels, capacity = scratch.latest.shape
    for channel in range(channels):
        reference = reals[_slot_at(newest, group) + channel]
        total = 0.0
        squares = 0.0
        slot = newest
        for age in range(row[RUN]):
            value = reals[uintp(_slot_at(slot, group) + channel)] - reference
            total += value
            squares += value * value
            scratch.latest[channel, uintp(capacity - 1 - age)] = value
            scratch.sums[channel, age + 1, 0] = total
            scratch.sums[channel, age + 1, 1] = squares
            slot = (slot if slot else capacity) - 1


@_inlined
def _passes_probes(reals: np.ndarray, newest_at: int, watch: int, group: GroupArrays, scratch: Scratch) -> bool:
    """Sets the window's scales, and returns whether it is not flat and its probed points are within the limit."""
    channels, capacity = scratch.latest.shape
    length = group.lengths[watch]
    bound = 0.0
    is_flat = True
    for channel in range(channels):
        rule = group.rules[watch, channel]
        sums = scratch.sums[channel, length]
        floor = min(FLAT_SHARE * reals[group.row.usual_moves + channel], rule[_FLAT_LIMIT])
        newest = reals[newest_at + channel]
        scale, shift = normalisation(sums[0], sums[1], length, newest, floor, rule[_CENTRE], rule[_UNIT])
        scratch.scales[channel, 0] = scale
        scratch.scales[channel, 1] = shift
        is_flat &= scale == 0
        probes = group.probes[watch, channel]
        for probe in range(PROBES):
            value = scratch.latest[channel, uintp(capacity - length + int(probes[probe, TIME]))]
            bound += squared_excess(value * scale + shift, probes[probe, LOWER], probes[probe, UPPER])
    return not is_flat and bound <= group.limits[watch] * BOUND_SLACK
