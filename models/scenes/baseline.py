"""Sets a channel's threshold above its noise, which shows in how far it strays the other way.

Counting mirror images to estimate false finds is the idea of Barber and Candès' knockoff filter (2015).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import MOST_BINS, SceneChannel, SceneScale
from ...schemas.settings import Layout
from ...schemas.settings.tasks import CYCLES_US, Scenes, drift_bars
from ..bars.grid import bar_numbers, grid_of
from ..parallel import ParallelMap
from .heights import (
    BINS,
    DEVIATION,
    DRIFT,
    LOGARITHM,
    MEDIAN,
    PERIOD,
    PROFILE,
    BarTimes,
    compute_heights,
    number_bars,
    scale_rows,
    stored_scale,
)
from .segments import CHANNEL, PEAK, SegmentRules, find_segments
from .track import Track

USUAL_THRESHOLD = 2.0

_CHOICES = np.arange(USUAL_THRESHOLD, 4.01, 0.125)  # smoothed normal noise hardly ever passes the last
_WORTH_OF_AN_EVENT = 3  # in false peaks: a lost peak loses its scene, but a false one seldom completes a chain
_FEWEST_EVENTS = 8
_LEAST_RATIO = 4


def threshold_above_noise(peaks: np.ndarray, mirrored: np.ndarray) -> float:
    """From the heights of a channel's peaks, and of those that it has upside down.

    A channel that strays as far one way as the other tells nothing of its noise, and keeps the usual threshold.
    """
    kept, false = ((heights[:, None] > _CHOICES).sum(axis=0) for heights in (peaks, mirrored))
    clear = (kept >= _FEWEST_EVENTS) & (kept >= _LEAST_RATIO * false)
    worth = np.where(clear, _WORTH_OF_AN_EVENT * (kept - false) - false, 0)
    return float(_CHOICES[worth.argmax()])


def points_the_other_way(peaks: np.ndarray, mirrored: np.ndarray) -> bool:
    """Whether a channel's plain events are all but confined to its mirror image."""
    tall, tall_mirrored = ((heights > _CHOICES[-1]).sum() for heights in (peaks, mirrored))
    return bool(tall_mirrored >= max(_FEWEST_EVENTS, _LEAST_RATIO * tall))


# MERGED models/scenes/measuring.py: Measures a series' scale. Events on a drift or a cycle stand out only from that, so it is found and taken away.

_DEVIATIONS_A_MAD = 1.4826
_WORTHWHILE = 0.7  # of the quiet bars' spread: what taking something away must bring it under
_FEWEST_CYCLES = 8
_FEWEST_BINS = 4
_ENOUGH_BARS = 10_000


def fit_scale(
    clock: BarTimes, values: np.ndarray, rules: SegmentRules, logarithm: bool, trough: bool, levels: bool
) -> np.ndarray:
    """One channel's row of the scale, with no threshold or sign. The deviation is 0 if it never varies."""
    scale = np.zeros(PROFILE + MOST_BINS)
    scale[LOGARITHM] = logarithm
    largest = 1 if logarithm else np.abs(values[~np.isnan(values)]).max(initial=0)
    scale[DEVIATION] = unit = 2.0 ** np.frexp(largest)[1]  # keeps heights under their cap, and rounds nothing
    if levels:
        _choose_cycle(clock, values, rules, scale, trough)
    known = _known_heights(clock, values, rules, scale)
    if levels and len(known) > 2 * drift_bars(rules.reach):
        drifting = scale.copy()
        drifting[DRIFT] = drift_bars(rules.reach)
        levelled = _known_heights(clock, values, rules, drifting)
        if _quiet_spread(levelled, trough) < _WORTHWHILE * _quiet_spread(known, trough):
            scale = drifting
            known = levelled
    scale[DEVIATION] = 0
    if len(known):
        median = _median(known)
        mad = _median(np.abs(known - median))
        # Means of equal values can differ in the last bit, and a perfect cycle leaves its rounding.
        rounding = 1e-11 if scale[PERIOD] or scale[DRIFT] else 1e-14 * abs(median)
        deviation = _DEVIATIONS_A_MAD * mad if mad > rounding else known.std() * (np.ptp(known) > rounding)
        scale[MEDIAN] = unit * median
        scale[DEVIATION] = unit * deviation
    return scale


def gaps_to_allow(clocks: Sequence[BarTimes], values: Sequence[np.ndarray], reach: int) -> int:
    """0, unless bars go missing all the time, as with irregular samples. Then as many as most peaks would need."""
    missing = [np.zeros(1, np.int64)]
    for (_, _, places), own in zip(clocks, values, strict=True):
        for known in (places[~np.isnan(line)] for line in own.T):
            probes = known[(places[0] + reach <= known) & (known <= places[-1] - reach)][::reach]
            missing.append(
                2 * reach + 1 - np.searchsorted(known, probes + reach, "right") + np.searchsorted(known, probes - reach)
            )
    usual, most = np.quantile(np.concatenate(missing), (0.8, 0.98), method="lower")
    return int(min(most, reach - 1)) if usual else 0


def _choose_cycle(clock: BarTimes, values: np.ndarray, rules: SegmentRules, scale: np.ndarray, trough: bool) -> None:
    """Tries the day, the week and the year on the latest cycles, less their drift. Writes into `scale`."""
    plain = scale.copy()
    plain[LOGARITHM] = 0
    enough = _WORTHWHILE
    for period in sorted(cycle_us / clock.grid.step_us for cycle_us in CYCLES_US.values()):
        bins = min(round(period), MOST_BINS)
        rows = slice(-int(max((_FEWEST_CYCLES + 1) * period, _ENOUGH_BARS)), None)
        if bins < _FEWEST_BINS or len(values) < _FEWEST_CYCLES * period:
            continue
        line = np.log(np.where(values[rows] > 0, values[rows], np.nan)) if scale[LOGARITHM] else values[rows]
        is_known = ~np.isnan(line)
        own = BarTimes(clock.grid, clock.ends_us[rows][is_known], clock.places[rows][is_known])
        line = line[is_known]
        turns = (bar_numbers(clock.grid, own.ends_us - 1) + 0.5) / period
        phases = np.minimum(turns % 1 * bins, bins - 1).astype(np.int64)
        if np.count_nonzero(np.bincount(phases)) * _FEWEST_CYCLES > len(line) or not len(line):
            continue
        blocks = turns / np.ceil(MOST_BINS / period)  # long enough that an event does not set a block's level
        starts, owners = np.unique(np.floor(blocks), return_inverse=True)
        line = line - np.interp(blocks, starts + 0.5, _medians(line, owners, len(starts)))
        profile = _medians(line, phases, bins)
        before, after = (
            _quiet_spread(_known_heights(own, each, rules, plain), trough) for each in (line, line - profile[phases])
        )
        if after < enough * before:
            scale[PERIOD] = period
            scale[BINS] = bins
            scale[PROFILE : PROFILE + bins] = profile
            enough = 0.9 * after / before  # a longer cycle has more numbers to fit, so it must do clearly better


def _known_heights(clock: BarTimes, values: np.ndarray, rules: SegmentRules, scale: np.ndarray) -> np.ndarray:
    heights = compute_heights(clock, values[:, None], rules, scale[None])[0]
    return heights[~np.isnan(heights)]


def _quiet_spread(heights: np.ndarray, trough: bool) -> float:
    """Of the side that has no events. Events that come regularly must not pass for a cycle."""
    ordered = np.sort(-heights if trough else heights)
    return ordered[int(0.4 * len(ordered))] - ordered[int(0.05 * len(ordered))]


def _medians(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """0 for a group that has no values."""
    ordered = np.append(values[np.lexsort((values, groups))], 0)
    sizes = np.bincount(groups, minlength=count)
    firsts = np.cumsum(sizes) - sizes
    return np.where(sizes, (ordered[firsts + (sizes - 1) // 2] + ordered[firsts + sizes // 2]) / 2, 0)


def _median(values: np.ndarray) -> float:
    """Reorders them. With a single pivot numpy selects in vector code, which its own median misses."""
    middle = len(values) // 2
    values.partition(middle)
    return values[middle] if len(values) % 2 else (values[:middle].max() + values[middle]) / 2


# MERGED models/scenes/scaling.py: Puts each series on its own scale, and cuts its segments.


class SeriesBars(NamedTuple):
    ends_us: np.ndarray
    """Rising. Missing bars are left out."""
    values: np.ndarray
    """(bars, channels), in the order of linking. NaN where a bar lacks a channel."""


def fit_tracks(
    bars: list[SeriesBars], names: Sequence[str], layout: Layout, settings: Scenes, spread: ParallelMap
) -> tuple[list[SceneChannel], list[list[SceneScale]], list[Track]]:
    """Each series is measured on its own, and the thresholds are chosen over all."""
    step = layout.layers.step
    threshold = settings.scene_threshold or USUAL_THRESHOLD
    grid = grid_of(layout, step)
    levels = settings.scene_baseline == "auto"
    clocks = [number_bars(grid, own.ends_us) for own in bars]
    reach = settings.scene_reach
    gaps = settings.scene_gaps
    gaps = gaps_to_allow(clocks, [own.values for own in bars], reach) if gaps is None else gaps
    afresh = layout.max_gap_us // step.us + 1
    rules = SegmentRules(reach, settings.scene_smoothing, gaps, settings.scene_segments == "window", afresh)
    channels = [
        SceneChannel(
            name=name, trough=name in settings.scene_troughs, logarithm=name in settings.scene_logs, threshold=threshold
        )
        for name in names
    ]

    def measured(row: int) -> np.ndarray:
        lines = zip(bars[row].values.T, channels, strict=True)
        return np.array([fit_scale(clocks[row], line, rules, one.logarithm, one.trough, levels) for line, one in lines])

    scales = [list(map(stored_scale, rows)) for rows in spread(measured, len(bars))]
    parts = zip(clocks, bars, scale_rows(channels, scales, rules.reach), strict=True)
    tracks = [Track.of(rules, clock, own.values, scale) for clock, own, scale in parts]
    if settings.scene_threshold is None:
        raised = np.array(list(map(threshold_above_noise, peak_heights(tracks, False), peak_heights(tracks, True))))
        channels = [
            one.model_copy(update={"threshold": own}) for one, own in zip(channels, raised.tolist(), strict=True)
        ]
        tracks = [track.above(raised) for track in tracks]
    return channels, scales, tracks


def peak_heights(tracks: Sequence[Track], mirrored: bool) -> list[np.ndarray]:
    """For each channel, the heights of all its peaks above the usual threshold, or of those that it has upside down."""
    owners = []
    tops = []
    for track in tracks:
        heights = -track.heights if mirrored else track.heights
        segments = find_segments(track.places, heights, np.full(len(heights), USUAL_THRESHOLD), track.rules)
        owners.append(segments[:, CHANNEL])
        tops.append(heights[segments[:, CHANNEL], segments[:, PEAK]])
    owner = np.concatenate(owners)
    top = np.concatenate(tops)
    return [top[owner == channel] for channel in range(len(tracks[0].heights))]
