"""The features of each step of a path.

Those in the series' own units are differences, divided by the step's scale: how far the residual has lately moved in
that many bars. So one model serves series of any level and size.
"""

import math
from typing import NamedTuple

import numpy as np

from ....schemas.library.paths import ANNUAL_HARMONICS, EFFECT_PHASES, feature_count, linear_feature_count
from ....schemas.time import YEAR_US
from ...bars.grid import Grid, bar_number
from ...bars.windows import BarSeries
from ...jit import compiled_with
from .bands import Bands
from .window import (
    CORRECTION_ROWS,
    CYCLE_ROWS,
    FADING,
    LATEST_BARS,
    SPREAD,
    ComponentTable,
    add_effect,
    average_cycles,
    clip_spikes,
    correct_effect,
    cycle_result,
    cycle_share,
    fill_known,
    find_ages,
    mean_change,
    mean_of,
    running_mean,
)

_kernel = compiled_with(_nrt=False, error_model="numpy")

# The first column of each group of the regression's features.
BLOCKS = 0
CYCLES = 10
_CYCLE_COLUMNS = 13
_COMPONENTS = 36
_COVARIATES = 48

# The first column of each group of the networks' other features, counted from the end of the regression's.
START = 0
_VOLATILITY = 1
_POSITION = 11
_CALENDAR = 15
_KNOWN = 28
_KNOWN_COLUMNS = 6

_BLOCK_ENDS = (2, 3, 6, 12, 24, 48, 96, 168, 336, 1 << 20)
_VOLATILITY_BARS = (3, 8, 24, 96)
_LEAST_SCALE = 0.01  # of the series' usual deviation, as one that has stuck will move again


class PathInputs(NamedTuple):
    """What is known at some closes."""

    line: BarSeries
    inputs: np.ndarray
    """(bars, known + covariates), row for row with `line`. NaN where one is missing."""
    closes: np.ndarray
    """Places in `line`."""
    targets_us: np.ndarray
    """(closes, steps): the ends of the bars to forecast."""
    known_ahead: np.ndarray
    """(closes, steps, known): the known inputs of those bars. NaN where one is missing."""


class PathFeatures(NamedTuple):
    """Features of (closes, chosen steps). A forecast is `base` plus `scale` times what the model gives."""

    values: np.ndarray
    base: np.ndarray
    """The last residual, plus the components at the target."""
    scale: np.ndarray
    is_whole: np.ndarray
    """For each close, whether its lookback holds only whole numbers."""
    is_non_negative: np.ndarray


class _Scratch(NamedTuple):
    """The working arrays of one close."""

    ages: np.ndarray
    residuals: np.ndarray
    by_age: np.ndarray
    cycles: np.ndarray
    numbers: np.ndarray
    """Of the targets."""
    phases: np.ndarray
    effects: np.ndarray
    known: np.ndarray
    """These three run forward in time, through the lookback and then the targets."""
    correction: np.ndarray
    scales: np.ndarray
    extremes: np.ndarray
    shared: np.ndarray
    """The part of each feature that all steps share."""
    row: np.ndarray


def extract_features(
    given: PathInputs,
    grid: Grid,
    table: ComponentTable,
    seats: np.ndarray,
    lookbacks: np.ndarray,
    bands: Bands,
    chosen: np.ndarray,
) -> PathFeatures:
    """Describes each close by the components in row `seats` of the table, and at most `lookbacks` bars.

    `chosen` has the steps that are wanted of each close, counted from 0.
    """
    closes, steps, known = given.known_ahead.shape
    covariates = given.inputs.shape[1] - known
    width = feature_count(known, covariates)
    longest = int(lookbacks.max(initial=1))
    out = PathFeatures(
        np.empty((*chosen.shape, width), np.float32),
        np.empty(chosen.shape),
        np.empty(chosen.shape),
        np.empty(closes, bool),
        np.empty(closes, bool),
    )
    scratch = _Scratch(
        ages=np.empty(longest, np.int64),
        residuals=np.empty(longest),
        by_age=np.empty(2 * longest),
        cycles=np.empty((2, CYCLE_ROWS, 2 * longest)),
        numbers=np.empty(steps, np.int64),
        phases=np.empty(longest + steps, np.int64),
        effects=np.empty(longest + steps),
        known=np.empty((known, 2, longest + steps)),
        correction=np.empty((CORRECTION_ROWS, longest + steps)),
        scales=np.empty(len(bands.first)),
        extremes=np.empty((2, 4)),
        shared=np.empty(width),
        row=np.empty(width),
    )
    arrays = _Arrays(
        np.ascontiguousarray(given.line.ends_us),
        np.ascontiguousarray(given.line.values, float),
        np.ascontiguousarray(given.inputs, float),
        np.ascontiguousarray(given.closes, np.int64),
        np.minimum(given.line.bars_before[given.closes] + 1, lookbacks),
        np.ascontiguousarray(given.targets_us),
        np.ascontiguousarray(given.known_ahead, float),
        seats,
        chosen,
    )
    _extract(arrays, grid, table, bands, linear_feature_count(covariates), scratch, out)
    return out


class _Arrays(NamedTuple):
    """`PathInputs` and what was asked of them, in a form that kernels can read."""

    ends_us: np.ndarray
    values: np.ndarray
    inputs: np.ndarray
    closes: np.ndarray
    lengths: np.ndarray
    targets_us: np.ndarray
    known_ahead: np.ndarray
    seats: np.ndarray
    chosen: np.ndarray


@_kernel
def _extract(
    given: _Arrays, grid: Grid, table: ComponentTable, bands: Bands, linear: int, work: _Scratch, out: PathFeatures
) -> None:
    for index in range(len(given.closes)):
        close = given.closes[index]
        length = given.lengths[index]
        origin = find_ages(grid, given.ends_us, close, work.ages[:length])
        for step in range(len(work.numbers)):
            work.numbers[step] = max(bar_number(grid, given.targets_us[index, step] - 1), origin + 1)
        _find_effects(given, index, origin, table, work)
        centre = _find_residuals(given, index, origin, table, work, out)
        _find_scales(given, index, table, bands, work, out.is_whole[index])
        _describe_close(given, index, origin, centre, table, linear, work)
        _describe_steps(given, index, origin, centre, table, bands, linear, work, out)


@_kernel
def _find_effects(given: _Arrays, index: int, origin: int, table: ComponentTable, work: _Scratch) -> None:
    """Works out what the known inputs add to each bar of the lookback and each target."""
    seat = given.seats[index]
    length = given.lengths[index]
    first = given.closes[index] - length + 1
    total = length + len(work.numbers)
    period = max(table.periods[seat, 0], 1)
    for place in range(total):
        work.effects[place] = 0.0
    for place in range(total if len(work.known) else 0):
        number = origin - work.ages[length - 1 - place] if place < length else work.numbers[place - length]
        work.phases[place] = int(cycle_share(number, period) * EFFECT_PHASES)
    for known in range(len(work.known)):
        values = work.known[known, 0, :total]
        centre = table.input_centres[seat, known]
        factor = 1 / table.input_scales[seat, known]
        for place in range(length):
            values[place] = (given.inputs[first + place, known] - centre) * factor
        for step in range(len(work.numbers)):
            values[length + step] = (given.known_ahead[index, step, known] - centre) * factor
        fill_known(values, 0, period)
        running_mean(values, work.known[known, 1])
        for form in range(2):
            add_effect(table.effects[seat, known, form], work.known[known, form, :total], work.phases, work.effects)
    for place in range(total):
        work.effects[place] *= table.unit[seat]


@_kernel
def _profile_at(table: ComponentTable, seat: int, number: int) -> float:
    slots = table.profile_slots[seat]
    return table.profile[seat, min(int(cycle_share(number, table.profile_period[seat]) * slots), slots - 1)]


@_kernel
def _annual_at(annual: np.ndarray, time_us: int) -> float:
    if annual[0, 0] == 0:
        return 0.0
    angle = 2 * math.pi * (time_us % YEAR_US) / YEAR_US
    first_sine = math.sin(angle)
    first_cosine = math.cos(angle)
    sine = first_sine
    cosine = first_cosine
    total = 0.0
    for harmonic in range(ANNUAL_HARMONICS):
        total += annual[harmonic, 0] * sine + annual[harmonic, 1] * cosine
        next_sine = sine * first_cosine + cosine * first_sine
        cosine = cosine * first_cosine - sine * first_sine
        sine = next_sine
    return total


@_kernel
def _find_residuals(
    given: _Arrays, index: int, origin: int, table: ComponentTable, work: _Scratch, out: PathFeatures
) -> float:
    """Takes the profile and the effects out of the lookback, and then the mean, which it returns."""
    seat = given.seats[index]
    close = given.closes[index]
    length = given.lengths[index]
    residuals = work.residuals[:length]
    unit = table.unit[seat]
    profile = table.profile[seat]
    slots = table.profile_slots[seat]
    period = table.profile_period[seat]
    forward = work.by_age[:length]
    is_whole = True
    is_non_negative = True
    for back in range(length):
        value = given.values[close - back]
        is_whole &= value == np.floor(value)
        is_non_negative &= value >= 0
        slot = min(int(cycle_share(origin - work.ages[back], period) * slots), slots - 1)
        forward[length - 1 - back] = value - unit * profile[slot] - work.effects[length - 1 - back]
    effects = work.effects[: length + len(work.numbers)]
    for known in range(len(work.known)):
        correct_effect(work.known[known], max(table.periods[seat, 0], 1), forward, effects, work.correction)
    for back in range(length):
        residuals[back] = forward[length - 1 - back]
    out.is_whole[index] = is_whole
    out.is_non_negative[index] = is_non_negative
    clip_spikes(residuals, max(1.0 * is_whole, unit / 2), work.extremes)
    centre = mean_of(residuals)
    by_age = work.by_age[: min(work.ages[length - 1] + 1, 2 * length)]
    for age in range(len(by_age)):
        by_age[age] = np.nan
    for back in range(length - 1, -1, -1):
        residuals[back] -= centre
        if work.ages[back] < len(by_age):
            by_age[work.ages[back]] = residuals[back]
    for season in range(2):
        if table.periods[seat, season]:
            average_cycles(by_age, table.periods[seat, season], work.cycles[season])
    return centre


@_kernel
def _find_scales(
    given: _Arrays, index: int, table: ComponentTable, bands: Bands, work: _Scratch, is_whole: bool
) -> None:
    length = given.lengths[index]
    residuals = work.residuals[:length]
    size = abs(given.values[given.closes[index]])
    least = _LEAST_SCALE * table.unit[given.seats[index]] + size * (1e-9 + 0.2 / length**3) + 0.2 * is_whole + 1e-100
    for band in range(len(work.scales)):
        steps = bands.first[band] + (bands.size[band] + 1) // 2
        lag = max(min(steps, length // 3), 1)
        change = mean_change(residuals, lag, length) + mean_change(residuals, lag, max(length // 4, 4 * lag))
        work.scales[band] = change / 2 * math.sqrt(steps / lag) + least


@_kernel
def _describe_close(
    given: _Arrays, index: int, origin: int, centre: float, table: ComponentTable, linear: int, work: _Scratch
) -> None:
    """Fills in the features that do not depend on the step."""
    seat = given.seats[index]
    close = given.closes[index]
    length = given.lengths[index]
    residuals = work.residuals[:length]
    unit = table.unit[seat]
    shared = work.shared
    for column in range(len(shared)):
        shared[column] = 0.0

    # Each block of the past, less the block after it.
    first = 1
    later = residuals[0]
    for block, end in enumerate(_BLOCK_ENDS):
        if first < length:
            mean = mean_of(residuals[first:end])
            shared[BLOCKS + block] = mean - later
            later = mean
        first = end

    # How the latest bars differ from their earlier cycles.
    for season in range(2):
        period = table.periods[seat, season]
        for row in range(SPREAD if 0 < period <= work.ages[length - 1] else 0):
            column = CYCLES + season * _CYCLE_COLUMNS + 4 * row
            surprise = residuals[0] - cycle_result(work.cycles[season], row, period)
            shared[column + 1] = surprise - residuals[0]
            for back in range(1, min(LATEST_BARS, length)):
                if work.ages[back] < LATEST_BARS:
                    earlier = residuals[back] - cycle_result(work.cycles[season], row, period + work.ages[back])
                    shared[column + min(back + 1, 3)] += (earlier - surprise) / (1 if back == 1 else LATEST_BARS - 2)

    annual = table.annual[seat]
    now = _annual_at(annual, given.ends_us[close])
    midway = _annual_at(annual, given.ends_us[close - length // 2])
    shared[_COMPONENTS] = unit * _profile_at(table, seat, origin)
    shared[_COMPONENTS + 1] = work.effects[length - 1]
    shared[_COMPONENTS + 2] = unit * (now - midway)
    if math.isfinite(table.level[seat]):
        shared[_COMPONENTS + 3] = table.level[seat] + unit * midway - centre
    shared[_COMPONENTS + 4] = -unit * now

    for covariate in range(len(work.known), given.inputs.shape[1]):
        column = _COVARIATES + 3 * (covariate - len(work.known))
        latest = _covariate_mean(given.inputs, covariate, close, min(length, 1), np.nan)
        recent = _covariate_mean(given.inputs, covariate, close, min(length, 4), latest)
        usual = _covariate_mean(given.inputs, covariate, close, min(length, 24), recent)
        if math.isfinite(usual):
            recent = recent if math.isfinite(recent) else usual
            latest = latest if math.isfinite(latest) else recent
            for offset, difference in enumerate(
                (4 * (latest - recent), 2 * (recent - usual), usual - table.input_centres[seat, covariate])
            ):
                shared[column + offset] = min(max(difference / table.input_scales[seat, covariate], -4.0), 4.0)

    scale = work.scales[0]
    for offset, bars in enumerate(_VOLATILITY_BARS):
        shared[linear + _VOLATILITY + offset] = math.log(mean_change(residuals, 1, bars) / scale + 0.1)
    shared[linear + _VOLATILITY + 4] = math.log(work.scales[-1] / scale) / 2
    shared[linear + _POSITION] = 4 / math.sqrt(length)
    shared[linear + _POSITION + 1] = unit == 0
    if table.periods[seat, 0]:
        angle = 2 * math.pi * cycle_share(origin, table.periods[seat, 0])
        shared[linear + _CALENDAR] = math.sin(angle)
        shared[linear + _CALENDAR + 1] = math.cos(angle)


@_kernel
def _covariate_mean(inputs: np.ndarray, covariate: int, close: int, bars: int, otherwise: float) -> float:
    total = 0.0
    count = 0
    for back in range(bars):
        if math.isfinite(inputs[close - back, covariate]):
            total += inputs[close - back, covariate]
            count += 1
    return total / count if count else otherwise


@_kernel
def _describe_steps(
    given: _Arrays,
    index: int,
    origin: int,
    centre: float,
    table: ComponentTable,
    bands: Bands,
    linear: int,
    work: _Scratch,
    out: PathFeatures,
) -> None:
    """Adds what depends on the step to the shared features, and scales them."""
    seat = given.seats[index]
    length = given.lengths[index]
    unit = table.unit[seat]
    last = work.residuals[0]
    recent = mean_of(work.residuals[: min(length, LATEST_BARS)])
    row = work.row
    for choice in range(given.chosen.shape[1]):
        step = given.chosen[index, choice]
        number = work.numbers[step]
        below = work.scales[bands.below[step]]
        scale = below + bands.share[step] * (work.scales[bands.above[step]] - below)
        for column in range(len(row)):
            row[column] = work.shared[column]

        for season in range(2):
            period = table.periods[seat, season]
            age = (origin - number) % max(period, 1)
            if period and age <= work.ages[length - 1]:
                column = CYCLES + season * _CYCLE_COLUMNS
                cycles = work.cycles[season]
                for kind in range(SPREAD):
                    row[column + 4 * kind] = cycle_result(cycles, kind, age) + row[column + 4 * kind + 1]
                around = cycle_result(cycles, FADING, age + 1) + cycle_result(cycles, FADING, (age or period) - 1)
                row[column + 12] = around / 2 - cycle_result(cycles, FADING, age)
                row[linear + _VOLATILITY + 5 + season] = math.log(cycle_result(cycles, SPREAD, age) / scale + 0.1)

        profile = unit * _profile_at(table, seat, number)
        effect = work.effects[length + step]
        base = centre + last + profile + effect
        row[_COMPONENTS + 4] += unit * _annual_at(table.annual[seat], given.targets_us[index, step])
        row[_COMPONENTS + 5] = profile - row[_COMPONENTS]
        row[_COMPONENTS + 6] = effect - row[_COMPONENTS + 1]
        row[_COMPONENTS + 7] = work.effects[length + step - 1] - effect
        row[_COMPONENTS + 8] = unit * (_profile_at(table, seat, number - 1) + _profile_at(table, seat, number + 1)) / 2
        row[_COMPONENTS + 8] -= profile
        # A season that multiplies the level makes a residual grow and shrink with the profile.
        row[_COMPONENTS + 9] = row[_COMPONENTS + 5] * recent / (abs(centre) + abs(row[_COMPONENTS]) + unit + scale)
        row[_COMPONENTS + 10] = -row[_COMPONENTS + 5] * row[_COMPONENTS + 3] / (abs(centre) + unit + scale)
        row[_COMPONENTS + 11] = scale
        for column in range(_COVARIATES):
            row[column] *= 1 / scale

        row[linear + _VOLATILITY + 7] = math.log(scale / work.scales[0])
        if unit:
            row[linear + _VOLATILITY + 8] = math.log(scale / unit) / 2
        if out.is_non_negative[index]:
            row[linear + _VOLATILITY + 9] = 4 / (1 + max(base, 0.0) / scale)
        row[linear + _POSITION + 2] = math.log((step + 1) / len(work.numbers)) / 2 + 0.5
        if number - origin > step + 1:
            row[linear + _POSITION + 3] = math.log((number - origin) / (step + 1))
        _describe_calendar(number, table.periods[seat], row[linear + _CALENDAR + 2 :])
        for known in range(len(work.known)):
            values = work.known[known]
            column = linear + _KNOWN + _KNOWN_COLUMNS * known
            target = length + step
            row[column] = 2 * values[0, target]
            row[column + 1] = 2 * values[1, target]
            row[column + 2] = 2 * values[0, length - 1]
            row[column + 3] = 2 * values[1, length - 1]
            row[column + 4] = 2 * values[1, max(target - max(table.periods[seat, 0], 1), 0)]
            row[column + 5] = not math.isfinite(given.known_ahead[index, step, known])

        for column in range(len(row)):
            out.values[index, choice, column] = min(max(row[column], -1e6), 1e6)
        out.base[index, choice] = base
        out.scale[index, choice] = scale


@_kernel
def _describe_calendar(number: int, periods: np.ndarray, row: np.ndarray) -> None:
    """Two harmonics of the shorter season, and which seventh of the longer it is: for hours, the weekday."""
    if periods[0]:
        angle = 2 * math.pi * cycle_share(number, periods[0])
        row[0] = math.sin(angle)
        row[1] = math.cos(angle)
        row[2] = 2 * row[0] * row[1]
        row[3] = 2 * row[1] * row[1] - 1
    weekly = periods[0] if periods[0] == 7 else periods[1]
    if weekly:
        row[4 + min(int(7 * cycle_share(number, weekly)), 6)] = 1.0
