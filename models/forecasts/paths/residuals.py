"""Takes the components out of one close's lookback, and measures what is left."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....schemas.library.paths import EFFECT_PHASES, SeriesComponents
from .analogues import MEDIAN_CYCLES, MOST_ANALOGUES
from .bands import Bands
from .effects import CORRECTION_ROWS, add_effect, correct_effect, fill_known, is_usable, running_mean
from .window import (
    COUNT,
    SPIKES,
    TRIMMED,
    average_cycles,
    clip_spikes,
    cycle_share,
    inner_kernel,
    lay_out,
    mean_change,
    mean_of,
    summing_kernel,
)

LATEST_BARS = 6
"""How many of the latest bars are compared with their earlier cycles."""

_NOISE_MARGIN = 1.5
_USUAL = 2.5  # in mean absolute residuals
_LEAST_SCALE = 0.01  # of the series' usual deviation, as one that has stuck will move again


class ComponentTable(NamedTuple):
    """The `SeriesComponents` of many series, a row each, in a form that kernels can read."""

    compression: np.ndarray
    unit: np.ndarray
    level: np.ndarray
    """NaN for none."""
    periods: np.ndarray
    profile_period: np.ndarray
    profile_slots: np.ndarray
    profile: np.ndarray
    annual: np.ndarray
    input_centres: np.ndarray
    input_scales: np.ndarray
    effects: np.ndarray


def component_table(components: Sequence[SeriesComponents]) -> ComponentTable:
    """Stacks the components. Profiles are padded to the longest."""
    slots = np.array([len(each.profile) for each in components])
    profile = np.zeros((len(components), slots.max()), np.float32)
    for row, each in enumerate(components):
        profile[row, : slots[row]] = each.profile
    as_stored = SeriesComponents.model_fields.keys() - {"level", "profile"}
    stacked = {name: np.array([getattr(each, name) for each in components]) for name in as_stored}
    level = np.array([each.level for each in components], float)
    return ComponentTable(level=level, profile_slots=slots, profile=profile, **stacked)


class PathWorkspace(NamedTuple):
    """The working arrays of one close. Unless it says otherwise, one runs backwards in time, as in `window.py`."""

    ages: np.ndarray
    residuals: np.ndarray
    usual: np.ndarray
    """The residuals, with the unusual ones pulled in. A holiday then says little about the days after it."""
    by_age: np.ndarray
    cycles: np.ndarray
    """For each season, the table of `average_cycles`."""
    shapes: np.ndarray
    """For each season, what the profile has missed, by age."""
    analogues: np.ndarray
    """The weight of each earlier cycle of the shorter season."""
    numbers: np.ndarray
    """Of the targets' bars."""
    values: np.ndarray
    """Compressed, and forward in time."""
    phases: np.ndarray
    effects: np.ndarray
    known: np.ndarray
    """These three run forward in time, through the lookback and then the targets."""
    correction: np.ndarray
    extremes: np.ndarray
    same_phase: np.ndarray
    scales: np.ndarray
    """For each band."""


def workspace(lookback: int, known: int, bands: Bands) -> PathWorkspace:
    steps = len(bands.share)
    span = 2 * lookback  # bars that gaps have made older than this are no part of a cycle
    return PathWorkspace(
        ages=np.empty(lookback, np.int64),
        residuals=np.empty(lookback),
        usual=np.empty(lookback),
        by_age=np.empty((2, span)),
        cycles=np.empty((2, span + LATEST_BARS, COUNT + 1)),
        shapes=np.empty((2, span)),
        analogues=np.empty(MOST_ANALOGUES),
        numbers=np.empty(steps, np.int64),
        values=np.empty(lookback),
        phases=np.empty(lookback + steps, np.int64),
        effects=np.empty(lookback + steps),
        known=np.empty((known, 2, lookback + steps)),
        correction=np.empty((CORRECTION_ROWS, lookback + steps)),
        extremes=np.empty((2, SPIKES + 1)),
        same_phase=np.empty(MEDIAN_CYCLES),
        scales=np.empty(len(bands.first)),
    )


class Close(NamedTuple):
    """One close, and its series' row of the `ComponentTable`."""

    seat: int
    origin: int
    """The number of the bar that closed."""
    length: int
    """Of its lookback, in bars."""


@inner_kernel
def find_effects(past: np.ndarray, ahead: np.ndarray, close: Close, table: ComponentTable, work: PathWorkspace) -> None:
    """Works out what the known inputs add to each bar of the lookback and each target."""
    seat, origin, length = close
    total = length + len(work.numbers)
    period = max(table.periods[seat, 0], 1)
    effects = work.effects[:total]
    for place in range(total):
        effects[place] = 0.0
    for place in range(total if len(work.known) else 0):
        number = origin - work.ages[length - 1 - place] if place < length else work.numbers[place - length]
        work.phases[place] = int(cycle_share(number, period) * EFFECT_PHASES)
    for known in range(len(work.known)):
        values = work.known[known, 0, :total]
        centre = table.input_centres[seat, known]
        scale = table.input_scales[seat, known]
        for place in range(total):
            value = past[place, known] if place < length else ahead[place - length, known]
            values[place] = (value - centre) * (1 / scale) if is_usable(value, centre, scale) else np.nan
        fill_known(values, period)
        running_mean(values, work.known[known, 1])
        for form in range(2):
            add_effect(table.effects[seat, known, form], work.known[known, form, :total], work.phases, effects)
    for place in range(total):
        effects[place] *= table.unit[seat]


@inner_kernel
def profile_at(profile: np.ndarray, period: int, number: int) -> float:
    return profile[np.uint64(min(int(cycle_share(number, period) * len(profile)), len(profile) - 1))]


@inner_kernel
def find_residuals(
    values: np.ndarray, is_whole: bool, close: Close, table: ComponentTable, work: PathWorkspace
) -> float:
    """Takes the profile and the effects out of the lookback's values, and then the mean, which it returns."""
    seat, origin, length = close
    ages = work.ages[:length]
    unit = table.unit[seat]
    profile = table.profile[seat, : table.profile_slots[seat]]
    profile_period = table.profile_period[seat]
    effects = work.effects[: length + len(work.numbers)]
    forward = work.usual[:length]
    for place in range(length):
        seasonal = profile_at(profile, profile_period, origin - ages[length - 1 - place])
        forward[place] = values[place] - unit * seasonal - effects[place]
    for known in range(len(work.known)):
        correct_effect(work.known[known], max(table.periods[seat, 0], 1), forward, effects, work.correction)

    residuals = work.residuals[:length]
    for back in range(length):
        residuals[back] = forward[length - 1 - back]
    clip_spikes(residuals, max(1.0 * is_whole, unit / 2), work.extremes)
    lag = max(table.periods[seat, 0] // 8, 1)
    for season in range(2):
        _correct_profile(length, table.periods[seat, season], lag, work, work.shapes[season])
    centre = mean_of(residuals)
    _centre_and_clip(residuals, centre, 2.0 * is_whole, work.usual)

    by_age = work.by_age[0, : span_of(ages)]
    lay_out(work.usual[:length], ages, by_age)
    for season in range(2):
        period = table.periods[seat, season]
        if period:
            average_cycles(by_age, period, work.cycles[season, : min(period, len(by_age)) + LATEST_BARS])
    return centre


@inner_kernel
def span_of(ages: np.ndarray) -> int:
    """How many ages the cycles are read from."""
    return min(ages[-1] + 1, 2 * len(ages))


@summing_kernel
def _centre_and_clip(residuals: np.ndarray, centre: float, least: float, usual: np.ndarray) -> None:
    total = 0.0
    for back in range(len(residuals)):
        residuals[back] -= centre
        total += abs(residuals[back])
    limit = max(_USUAL * total / len(residuals), least)
    for back in range(len(residuals)):
        usual[back] = min(max(residuals[back], -limit), limit)


@inner_kernel
def _correct_profile(length: int, period: int, lag: int, work: PathWorkspace, shape: np.ndarray) -> None:
    """Moves from the residuals to `shape`, by age within the period, whatever cycle they still have.

    A profile goes stale as the seasons and the clocks change, and a new series has none. The lookback's own shape is
    kept as far as its changes over `lag` bars stand above the noise.
    """
    residuals = work.residuals[:length]
    ages = work.ages[:length]
    span = span_of(ages)
    first = period // 7  # the latest bars are left out, so that what is odd about them stays in the residuals
    for phase in range(min(period, span)):
        shape[phase] = 0.0
    if not 0 < 2 * period + first <= span or length <= first:
        return
    detrended = work.by_age[0, :length]
    width = min(max(period * length // span, 2), length)
    total = mean_of(residuals[:width]) * width
    for back in range(length):
        leaving = back - width // 2 - 1
        if 0 <= leaving < length - width:
            total += residuals[leaving + width] - residuals[leaving]
        detrended[back] = residuals[back] - total * (1 / width)
    by_age = work.by_age[1, :span]
    lay_out(detrended[first:], ages[first:], by_age)
    cycles = work.cycles[0]
    average_cycles(by_age, period, cycles[:period])

    repeated = work.by_age[0, :span]
    open_phases = 0
    for phase in range(period):
        open_phases += cycles[phase, COUNT] > 0
        for age in range(phase, span, period):
            repeated[age] = cycles[phase, TRIMMED]
    gain = _gain(by_age, repeated, lag, open_phases)
    for phase in range(period):
        shape[phase] = gain * repeated[phase]
    for back in range(length if gain else 0):
        residuals[back] -= gain * repeated[ages[back] if ages[back] < span else ages[back] % period]


@summing_kernel
def _gain(values: np.ndarray, shape: np.ndarray, lag: int, phases: int) -> float:
    """The share of a shape that is more than the noise of the values that it was averaged from."""
    earlier_values = values[lag:]
    earlier_shape = shape[lag:]
    signal = noise = count = 0.0
    for age in range(len(earlier_values)):
        change = values[age] - earlier_values[age]
        expected = shape[age] - earlier_shape[age]
        is_there = change == change
        signal += abs(expected) if is_there else 0.0
        noise += abs(change - expected) if is_there else 0.0
        count += is_there
    cycles = count / max(phases, 1)
    return max(1 - _NOISE_MARGIN * (noise / signal) ** 2 / (cycles - 1), 0.0) if signal and cycles > 1.5 else 0.0


@inner_kernel
def find_scales(last: float, is_whole: bool, unit: float, usual: np.ndarray, bands: Bands, scales: np.ndarray) -> None:
    """For each band, how far the residuals have moved in so many bars. The latest quarter of them counts most."""
    length = len(usual)
    least = _LEAST_SCALE * unit + abs(last) * (1e-9 + 0.2 / length**3) + 0.2 * is_whole + 1e-100
    for band in range(len(scales)):
        steps = bands.first[band] + (bands.size[band] + 1) // 2
        lag = max(min(steps, length // 3), 1)
        change = mean_change(usual, lag, length) + mean_change(usual, lag, max(length // 4, 4 * lag))
        scales[band] = change / 2 * math.sqrt(steps / lag) + least
