"""Measures a series' scale. Events on a drift or a cycle stand out only from that, so it is found and taken away."""

from collections.abc import Sequence

import numpy as np

from ...schemas.library.scenes import MOST_BINS
from ...schemas.settings.scenes import CYCLES_US, drift_bars
from ..bars.grid import numbers_of
from .heights import BINS, DEVIATION, DRIFT, LOGARITHM, MEDIAN, PERIOD, PROFILE, Clock, heights_of
from .segments import Rules

_DEVIATIONS_A_MAD = 1.4826
_WORTHWHILE = 0.7  # of the quiet bars' spread: what taking something away must bring it under
_FEWEST_CYCLES, _FEWEST_BINS, _ENOUGH_BARS = 8, 4, 10_000


def measure(clock: Clock, values: np.ndarray, rules: Rules, logarithm: bool, trough: bool, levels: bool) -> np.ndarray:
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
            scale, known = drifting, levelled
    scale[DEVIATION] = 0
    if len(known):
        median = _median(known)
        mad = _median(np.abs(known - median))
        # Means of equal values can differ in the last bit, and a perfect cycle leaves its rounding.
        rounding = 1e-11 if scale[PERIOD] or scale[DRIFT] else 1e-14 * abs(median)
        deviation = _DEVIATIONS_A_MAD * mad if mad > rounding else known.std() * (np.ptp(known) > rounding)
        scale[MEDIAN], scale[DEVIATION] = unit * median, unit * deviation
    return scale


def gaps_to_allow(clocks: Sequence[Clock], values: Sequence[np.ndarray], reach: int) -> int:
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


def _choose_cycle(clock: Clock, values: np.ndarray, rules: Rules, scale: np.ndarray, trough: bool) -> None:
    """Tries the day, the week and the year on the latest cycles, less their drift. Writes into `scale`."""
    plain = scale.copy()
    plain[LOGARITHM], enough = 0, _WORTHWHILE
    for period in sorted(cycle_us / clock.grid.step_us for cycle_us in CYCLES_US.values()):
        bins, rows = min(round(period), MOST_BINS), slice(-int(max((_FEWEST_CYCLES + 1) * period, _ENOUGH_BARS)), None)
        if bins < _FEWEST_BINS or len(values) < _FEWEST_CYCLES * period:
            continue
        line = np.log(np.where(values[rows] > 0, values[rows], np.nan)) if scale[LOGARITHM] else values[rows]
        is_known = ~np.isnan(line)
        own, line = Clock(clock.grid, clock.ends_us[rows][is_known], clock.places[rows][is_known]), line[is_known]
        turns = (numbers_of(clock.grid, own.ends_us - 1) + 0.5) / period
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
            scale[PERIOD], scale[BINS], scale[PROFILE : PROFILE + bins] = period, bins, profile
            enough = 0.9 * after / before  # a longer cycle has more numbers to fit, so it must do clearly better


def _known_heights(clock: Clock, values: np.ndarray, rules: Rules, scale: np.ndarray) -> np.ndarray:
    heights = heights_of(clock, values[:, None], rules, scale[None])[0]
    return heights[~np.isnan(heights)]


def _quiet_spread(heights: np.ndarray, trough: bool) -> float:
    """Of the side that has no events. Events that come regularly must not pass for a cycle."""
    ordered = np.sort(-heights if trough else heights)
    return ordered[int(0.4 * len(ordered))] - ordered[int(0.05 * len(ordered))]


def _medians(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """0 for a group that has no values."""
    ordered, sizes = np.append(values[np.lexsort((values, groups))], 0), np.bincount(groups, minlength=count)
    firsts = np.cumsum(sizes) - sizes
    return np.where(sizes, (ordered[firsts + (sizes - 1) // 2] + ordered[firsts + sizes // 2]) / 2, 0)


def _median(values: np.ndarray) -> float:
    """Reorders them. With a single pivot numpy selects in vector code, which its own median misses."""
    middle = len(values) // 2
    values.partition(middle)
    return values[middle] if len(values) % 2 else (values[:middle].max() + values[middle]) / 2
