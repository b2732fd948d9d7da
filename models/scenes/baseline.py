"""Fits what heights are measured against: each channel's cycle, drift, median and deviation, and its threshold.

An event on a drift or a cycle stands out only from that, so either is subtracted where doing so steadies the channel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import MAX_PROFILE_BINS, SceneChannel, SceneScale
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
    pack_scales,
    unpack_scale,
)
from .segments import CHANNEL, PEAK, SegmentRules, find_segments
from .track import Track

_MAD_TO_DEVIATION = 1.4826
_MAX_SPREAD_RATIO = 0.7  # subtracting a cycle or a drift must bring the quiet bars' spread under this share of itself
_MIN_CYCLES = 8
_MIN_BINS = 4
_CYCLE_FIT_BARS = 10_000  # a cycle is fitted on so many of the latest bars, or more if it is long

_DEFAULT_THRESHOLD = 2.0
_THRESHOLDS = np.arange(_DEFAULT_THRESHOLD, 4.01, 0.125)  # smoothed normal noise hardly ever passes the last
_TRUE_PEAK_VALUE = 3  # in false peaks: a lost peak loses its scene, but a false one seldom completes a chain
_MIN_PEAKS = 8
_MIN_PEAKS_PER_MIRRORED = 4


class SeriesBars(NamedTuple):
    """One series' B bars. Missing bars are left out."""

    ends_us: np.ndarray
    values: np.ndarray
    """Shaped (bars, channels), in the order of linking. NaN where a bar lacks a channel."""


class FittedTracks(NamedTuple):
    """Some series on their own scales."""

    channels: list[SceneChannel]
    scales: list[list[SceneScale]]
    """By series, and then by channel."""
    tracks: list[Track]


def fit_tracks(
    bars: list[SeriesBars], names: Sequence[str], layout: Layout, settings: Scenes, parallel_map: ParallelMap
) -> FittedTracks:
    """Fits each series' scales and finds its segments. The thresholds are chosen over all the series together."""
    grid = grid_of(layout, layout.layers.step)
    times = [number_bars(grid, series.ends_us) for series in bars]
    max_missing = settings.scene_gaps
    if max_missing is None:
        max_missing = _choose_max_missing(times, bars, settings.scene_reach)
    rules = SegmentRules(
        reach=settings.scene_reach,
        smoothing=settings.scene_smoothing,
        max_missing=max_missing,
        fixed_windows=settings.scene_segments == "window",
        restart_distance=layout.max_gap_us // layout.layers.step.us + 1,
    )
    channels = [
        SceneChannel(
            name=name,
            trough=name in settings.scene_troughs,
            logarithm=name in settings.scene_logs,
            threshold=settings.scene_threshold or _DEFAULT_THRESHOLD,
        )
        for name in names
    ]

    def fit_series(row: int) -> np.ndarray:
        detrend = settings.scene_baseline == "auto"
        columns = zip(bars[row].values.T, channels, strict=True)
        return np.array([fit_scale(times[row], values, rules, channel, detrend) for values, channel in columns])

    scales = [list(map(unpack_scale, rows)) for rows in parallel_map(fit_series, len(bars))]
    tracks = [
        Track.of(rules, series_times, series.values, packed)
        for series_times, series, packed in zip(times, bars, pack_scales(channels, scales, rules.reach), strict=True)
    ]
    if settings.scene_threshold is None:
        thresholds = list(
            map(threshold_above_noise, peak_heights(tracks, mirrored=False), peak_heights(tracks, mirrored=True))
        )
        channels = [
            channel.model_copy(update={"threshold": threshold})
            for channel, threshold in zip(channels, thresholds, strict=True)
        ]
        tracks = [track.with_thresholds(np.array(thresholds)) for track in tracks]
    return FittedTracks(channels, scales, tracks)


def _choose_max_missing(times: Sequence[BarTimes], bars: Sequence[SeriesBars], reach: int) -> int:
    """Returns 0 unless bars go missing all the time, as with irregular samples, and then as many as most peaks need."""
    missing_counts = [np.zeros(1, np.int64)]
    for (_, _, numbers), series in zip(times, bars, strict=True):
        for values in series.values.T:
            known = numbers[~np.isnan(values)]
            probes = known[(numbers[0] + reach <= known) & (known <= numbers[-1] - reach)][::reach]
            known_counts = np.searchsorted(known, probes + reach, "right") - np.searchsorted(known, probes - reach)
            missing_counts.append(2 * reach + 1 - known_counts)
    p80, p98 = np.quantile(np.concatenate(missing_counts), (0.8, 0.98), method="lower")
    return int(min(p98, reach - 1)) if p80 else 0


def fit_scale(
    times: BarTimes, values: np.ndarray, rules: SegmentRules, channel: SceneChannel, detrend: bool
) -> np.ndarray:
    """Returns one channel's scale, with no threshold or sign. Its deviation is 0 if the channel never varies.

    With `detrend`, a cycle and a drift are tried too.
    """
    scale = np.zeros(PROFILE + MAX_PROFILE_BINS)
    scale[LOGARITHM] = channel.logarithm
    # Until the deviation is known, a power of two keeps the heights under their cap, and rounds nothing.
    magnitude = 1 if channel.logarithm else np.abs(values[~np.isnan(values)]).max(initial=0)
    unit = 2.0 ** np.frexp(magnitude)[1]
    scale[DEVIATION] = unit

    if detrend:
        _fit_cycle(times, values, rules, channel.trough, scale)
    heights = _known_heights(times, values, rules, scale)
    if detrend and len(heights) > 2 * drift_bars(rules.reach):
        with_drift = scale.copy()
        with_drift[DRIFT] = drift_bars(rules.reach)
        detrended = _known_heights(times, values, rules, with_drift)
        if _quiet_spread(detrended, channel.trough) < _MAX_SPREAD_RATIO * _quiet_spread(heights, channel.trough):
            scale = with_drift
            heights = detrended

    scale[DEVIATION] = 0
    if len(heights):
        median = _median_in_place(heights)
        mad = _median_in_place(np.abs(heights - median))
        # Means of equal values can differ in the last bit, and a perfect cycle leaves its rounding errors.
        rounding = 1e-11 if scale[PERIOD] or scale[DRIFT] else 1e-14 * abs(median)
        scale[MEDIAN] = unit * median
        if mad > rounding:
            scale[DEVIATION] = unit * (_MAD_TO_DEVIATION * mad)
        elif np.ptp(heights) > rounding:
            scale[DEVIATION] = unit * heights.std()
    return scale


def _fit_cycle(times: BarTimes, values: np.ndarray, rules: SegmentRules, trough: bool, scale: np.ndarray) -> None:
    """Tries the day, the week and the year, and writes into `scale` the profile of the best, if any is good enough."""
    plain_scale = scale.copy()
    plain_scale[LOGARITHM] = 0
    max_ratio = _MAX_SPREAD_RATIO
    for period in sorted(cycle_us / times.grid.step_us for cycle_us in CYCLES_US.values()):
        bins = min(round(period), MAX_PROFILE_BINS)
        if bins < _MIN_BINS or len(values) < _MIN_CYCLES * period:
            continue
        count = int(max((_MIN_CYCLES + 1) * period, _CYCLE_FIT_BARS))
        recent_times, levels = _latest_known(times, values, count, bool(scale[LOGARITHM]))
        cycles = (bar_numbers(times.grid, recent_times.ends_us - 1) + 0.5) / period
        phases = np.minimum(cycles % 1 * bins, bins - 1).astype(np.int64)
        if not len(levels) or np.count_nonzero(np.bincount(phases)) * _MIN_CYCLES > len(levels):
            continue

        # The drift is removed first, by blocks that are long enough that an event does not set a block's median.
        blocks = cycles / np.ceil(MAX_PROFILE_BINS / period)
        block_starts, block_of_bar = np.unique(np.floor(blocks), return_inverse=True)
        levels = levels - np.interp(blocks, block_starts + 0.5, _group_medians(levels, block_of_bar, len(block_starts)))

        profile = _group_medians(levels, phases, bins)
        before = _quiet_spread(_known_heights(recent_times, levels, rules, plain_scale), trough)
        after = _quiet_spread(_known_heights(recent_times, levels - profile[phases], rules, plain_scale), trough)
        if after < max_ratio * before:
            scale[PERIOD] = period
            scale[BINS] = bins
            scale[PROFILE : PROFILE + bins] = profile
            max_ratio = 0.9 * after / before  # a longer cycle has more numbers to fit, so it must do clearly better


def _latest_known(times: BarTimes, values: np.ndarray, count: int, logarithm: bool) -> tuple[BarTimes, np.ndarray]:
    """Returns the times and values, or their logarithms, of those among the last `count` bars that have one."""
    latest = values[-count:]
    if logarithm:
        latest = np.log(np.where(latest > 0, latest, np.nan))
    is_known = ~np.isnan(latest)
    known_times = BarTimes(times.grid, times.ends_us[-count:][is_known], times.bar_numbers[-count:][is_known])
    return known_times, latest[is_known]


def _known_heights(times: BarTimes, values: np.ndarray, rules: SegmentRules, scale: np.ndarray) -> np.ndarray:
    (heights,) = compute_heights(times, values[:, None], rules, scale[None])
    return heights[~np.isnan(heights)]


def _quiet_spread(heights: np.ndarray, trough: bool) -> float:
    """Returns the spread of the side that has no events, so that regular events do not pass for a cycle."""
    ordered = np.sort(-heights if trough else heights)
    return ordered[int(0.4 * len(ordered))] - ordered[int(0.05 * len(ordered))]


def _group_medians(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Returns the median of each of `count` groups, or 0 for an empty one."""
    ordered = np.append(values[np.lexsort((values, groups))], 0)
    sizes = np.bincount(groups, minlength=count)
    starts = np.cumsum(sizes) - sizes
    return np.where(sizes, (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2, 0)


def _median_in_place(values: np.ndarray) -> float:
    """Returns the median, and reorders the values. A partition at one index uses SIMD, which `np.median` misses."""
    middle = len(values) // 2
    values.partition(middle)
    return values[middle] if len(values) % 2 else (values[:middle].max() + values[middle]) / 2


def peak_heights(tracks: Sequence[Track], *, mirrored: bool) -> list[np.ndarray]:
    """Returns the heights of each channel's peaks above the default threshold, or if `mirrored`, of its dips."""
    channel_parts = []
    height_parts = []
    for track in tracks:
        heights = -track.heights if mirrored else track.heights
        segments = find_segments(track.bar_numbers, heights, np.full(len(heights), _DEFAULT_THRESHOLD), track.rules)
        channel_parts.append(segments[:, CHANNEL])
        height_parts.append(heights[segments[:, CHANNEL], segments[:, PEAK]])
    channels = np.concatenate(channel_parts)
    all_heights = np.concatenate(height_parts)
    return [all_heights[channels == channel] for channel in range(len(tracks[0].heights))]


def threshold_above_noise(peaks: np.ndarray, mirrored: np.ndarray) -> float:
    """Chooses a channel's threshold, from the heights of its peaks and of its mirror image's peaks.

    The mirrored peaks estimate the false discoveries, as in the knockoff filter (Barber and Candès, 2015). A channel
    that strays as far one way as the other tells nothing of its noise, and keeps the default threshold.
    """
    found = (peaks[:, None] > _THRESHOLDS).sum(axis=0)
    false = (mirrored[:, None] > _THRESHOLDS).sum(axis=0)
    is_clear = (found >= _MIN_PEAKS) & (found >= _MIN_PEAKS_PER_MIRRORED * false)
    utility = np.where(is_clear, _TRUE_PEAK_VALUE * (found - false) - false, 0)
    return float(_THRESHOLDS[utility.argmax()])


def is_inverted(peaks: np.ndarray, mirrored: np.ndarray) -> bool:
    """Returns whether nearly all of a channel's clear events are in its mirror image."""
    tall = (peaks > _THRESHOLDS[-1]).sum()
    tall_mirrored = (mirrored > _THRESHOLDS[-1]).sum()
    return bool(tall_mirrored >= max(_MIN_PEAKS, _MIN_PEAKS_PER_MIRRORED * tall))
