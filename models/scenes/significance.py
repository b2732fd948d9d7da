"""Tests whether there are more scenes than unrelated channels would give, by block-wise circular shifts.

Time is cut into blocks of a few seasons. Within each block, every channel's segments are rotated by a different number
of whole seasons, and then linked again. Nothing moves far, so what the channels share over longer spans, such as a
stormy winter, is kept under the null hypothesis.
"""

import math
from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import SceneChance
from ...schemas.time import Span
from ..parallel import ParallelMap
from ..statistics import binomial_p_value
from .linking import link_segments
from .segments import CHANNEL
from .track import SeriesScenes, Track

_SHIFTS = 39  # so the least p-value is 0.025
_SEASONS = tuple(map(Span.parse, ("1y", "1w", "1d")))
_MIN_UNITS_PER_BLOCK = 4
_MAX_PROBES = 1024
_MIN_OVERLAP = 0.2


def shift_test(
    by_series: list[SeriesScenes], step: Span, season: Span | None, seed: int, parallel_map: ParallelMap
) -> SceneChance:
    """Compares the count of scenes with the counts after shifts. Without a `season`, each series gets one that fits."""
    seasons = [_choose_season(found.track, step, season) for found in by_series]

    def null_counts(row: int) -> np.ndarray:
        found = by_series[row]
        series_season = seasons[row]
        if series_season is None:  # too short to shift, so it is no evidence either way
            return np.full(_SHIFTS, float(len(found.scenes)))
        unit_bars = _unit_bars(found.track, step, series_season)
        return _shifted_counts(found.track, unit_bars, np.random.default_rng([seed, row]))

    counts = np.sum(parallel_map(null_counts, len(by_series)), axis=0)
    observed = sum(len(found.scenes) for found in by_series)
    rank_p_value = (1 + (counts >= observed).sum()) / (1 + _SHIFTS)

    # A block allows few different shifts, whose counts can all be low by luck. So the share of the first channel's
    # peaks that start a scene must pass a binomial test too. Its null rate includes the unshifted count as one shift.
    drivers = max(sum(int((found.track.segments[:, CHANNEL] == 0).sum()) for found in by_series), 1)
    null_count = counts.mean() + max(observed - counts.mean(), 0) / _MIN_UNITS_PER_BLOCK
    rate_p_value = binomial_p_value(observed / drivers, drivers, min(null_count / drivers, 1))
    return SceneChance(
        found=observed,
        expected=counts.mean(),
        p_value=max(rank_p_value, float(rate_p_value)),
        seasons=sorted({str(chosen) for chosen in seasons if chosen}),
    )


def _choose_season(track: Track, step: Span, wanted: Span | None) -> Span | None:
    """Returns the longest season that lets each channel have a shift of its own. A single bar is the last resort."""
    min_units = max(len(track.heights), 3) - 0.1
    for season in (wanted,) if wanted else (*_SEASONS, step):
        if season.us >= step.us and track.span_bars / _unit_bars(track, step, season) > min_units:
            return season
    return None


def _unit_bars(track: Track, step: Span, season: Span) -> float:
    """Returns the unit of shifts, in bars: the fewest whole seasons that part any two linked peaks."""
    season_bars = season.us / step.us
    return season_bars * math.ceil((4 * track.rules.reach + 1) / season_bars)


class _BlockShifts(NamedTuple):
    """The blocks of one track, and how far each shift rotates each channel in each block."""

    borders: np.ndarray
    """In bars from the track's start."""
    rotations: np.ndarray
    """In bars, shaped (1 + shifts, blocks, channels). Shift 0 moves nothing."""

    def rotate(self, bars: np.ndarray, shifts: np.ndarray, channels: np.ndarray | int, direction: int) -> np.ndarray:
        """Returns where each of these shifts moves each bar to or, with a `direction` of -1, from."""
        bars = bars % self.borders[-1]
        blocks = np.searchsorted(self.borders, bars, "right") - 1
        starts = self.borders[blocks]
        lengths = np.diff(self.borders)[blocks]
        return starts + (bars - starts + direction * self.rotations[shifts[:, None], blocks, channels]) % lengths


def _draw_shifts(track: Track, unit_bars: float, rng: np.random.Generator) -> _BlockShifts:
    """Cuts a track into blocks, the last of which takes the remainder, and draws each channel's rotations."""
    channels = len(track.heights)
    units = math.ceil(track.span_bars / unit_bars)
    units_per_block = max(channels, _MIN_UNITS_PER_BLOCK)
    blocks = max(units // units_per_block, 1)
    border_units = np.append(np.arange(blocks) * units_per_block, units)
    borders = np.rint(border_units * unit_bars).astype(np.int64)
    borders[-1] = max(borders[-1], track.span_bars)

    # Sorted draws are made distinct by adding their ranks. The first channel stays where it is.
    draws = rng.integers(np.diff(border_units)[:, None] - channels + 1, size=(_SHIFTS, blocks, channels - 1))
    rotations = np.zeros((1 + _SHIFTS, blocks, channels), np.int64)
    rotations[1:, :, 1:] = np.rint(unit_bars * rng.permuted(np.sort(draws) + np.arange(1, channels), axis=2))
    return _BlockShifts(borders, rotations)


def _shifted_counts(track: Track, unit_bars: float, rng: np.random.Generator) -> np.ndarray:
    """Returns the count of scenes after each shift, corrected for the overlap that the shift loses."""
    shifts = _draw_shifts(track, unit_bars, rng)
    channels = track.segments[:, CHANNEL]
    shifted_peaks = shifts.rotate(track.peak_bars - track.bar_numbers[0], np.arange(1, 1 + _SHIFTS), channels, 1)
    counts = np.empty(_SHIFTS)
    for shift, peak_bars in enumerate(shifted_peaks):
        order = np.argsort(peak_bars + channels * shifts.borders[-1], kind="stable")
        is_free = np.ones(len(order), bool)
        chains = link_segments(track.heights, track.segments[order], peak_bars[order], track.rules.reach, is_free)
        counts[shift] = len(chains)

    # A shift that leaves little overlap gives a poor estimate, so the others are repeated in its place.
    overlaps = _overlaps(track, shifts, rng)
    is_reliable = overlaps >= min(_MIN_OVERLAP, overlaps.max())
    return np.resize(counts[is_reliable] / overlaps[is_reliable], _SHIFTS)


def _overlaps(track: Track, shifts: _BlockShifts, rng: np.random.Generator) -> np.ndarray:
    """Estimates the time in which all channels have data after each shift, as a share of that time before it.

    Channels tend to have their gaps together. A shift spreads the gaps out, which alone would lower the count.
    """
    reach = track.rules.reach
    bars = track.bar_numbers - track.bar_numbers[0]
    probes = np.sort(rng.choice(bars, min(len(bars), _MAX_PROBES)))
    is_covered = np.ones((1 + _SHIFTS, len(probes)), bool)
    for channel, heights in enumerate(track.heights):
        starts, stops = _covered_runs(bars[~np.isnan(heights)], reach, track.rules.max_missing)
        sources = shifts.rotate(probes, np.arange(1 + _SHIFTS), channel, -1)
        is_covered &= np.searchsorted(starts, sources, "right") > np.searchsorted(stops, sources, "right")
        probes = probes + rng.integers(-2 * reach, 2 * reach + 1, len(probes))  # the next channel's peak may lag
    covered = is_covered.sum(axis=1) + 1
    return covered[1:] / covered[0]


def _covered_runs(known_bars: np.ndarray, reach: int, max_missing: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the starts and stops of the runs of bars that have enough known bars around them to be a peak."""
    needed = 2 * reach + 1 - max_missing
    starts = known_bars[needed - 1 :] - reach
    stops = known_bars[: max(len(known_bars) - needed + 1, 0)] + reach + 1
    is_nonempty = starts < stops
    starts = starts[is_nonempty]
    stops = stops[is_nonempty]
    breaks = np.flatnonzero(starts[1:] > stops[:-1])
    return np.append(starts[:1], starts[breaks + 1]), np.append(stops[breaks], stops[-1:])
