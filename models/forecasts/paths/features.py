"""The features of each step of a path. `columns.py` lists them.

Those in the series' own units are differences, divided by the step's scale: how far the residual has lately moved in
that many bars. So one model serves series of any level and size.
"""

import math
from typing import NamedTuple

import numpy as np

from ....schemas.library.paths import ANNUAL_HARMONICS, feature_count, linear_feature_count
from ....schemas.time import YEAR_US
from ...bars.grid import Grid, bar_number
from ...bars.windows import BarSeries
from ...jit import vectorised
from . import columns as col
from .analogues import follow_analogues, move_to_median, weigh_analogues
from .bands import Bands
from .effects import is_usable
from .residuals import (
    LATEST_BARS,
    Close,
    ComponentTable,
    PathWorkspace,
    find_effects,
    find_residuals,
    find_scales,
    profile_at,
    span_of,
    workspace,
)
from .transform import compress
from .window import FADING, SPREAD, cycle_share, find_ages, inner_kernel, lay_out, mean_change, mean_of

_LARGEST = 1e6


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
    """Features of (closes, chosen steps). A compressed forecast is `base` plus `scale` times what the model gives."""

    values: np.ndarray
    base: np.ndarray
    """The last residual, plus the components at the target."""
    scale: np.ndarray
    is_whole: np.ndarray
    """For each close, whether its lookback holds only whole numbers."""
    is_non_negative: np.ndarray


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
    closes, _, known = given.known_ahead.shape
    covariates = given.inputs.shape[1] - known
    width = feature_count(known, covariates)
    out = PathFeatures(
        np.empty((*chosen.shape, width), np.float32), *np.empty((2, *chosen.shape)), *np.empty((2, closes), bool)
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
    work = workspace(int(lookbacks.max(initial=1)), known, bands)
    _extract(arrays, grid, table, bands, linear_feature_count(covariates), work, np.empty((2, width)), out)
    return out


@vectorised
def _extract(
    given: _Arrays,
    grid: Grid,
    table: ComponentTable,
    bands: Bands,
    linear: int,
    work: PathWorkspace,
    rows: np.ndarray,
    out: PathFeatures,
) -> None:
    shared = rows[0]
    row = rows[1]
    for index in range(len(given.closes)):
        place = given.closes[index]
        length = given.lengths[index]
        seat = given.seats[index]
        measured = given.values[place + 1 - length : place + 1]
        values = work.values[:length]
        past = given.inputs[place + 1 - length : place + 1]
        close = Close(seat, find_ages(grid, given.ends_us, place, work.ages[:length]), length)
        for step in range(len(work.numbers)):
            work.numbers[step] = max(bar_number(grid, given.targets_us[index, step] - 1), close.origin + 1)
        is_whole = is_non_negative = True
        compression = table.compression[seat]
        for bar in range(length):
            is_whole &= measured[bar] == np.floor(measured[bar])
            is_non_negative &= measured[bar] >= 0
            values[bar] = compress(measured[bar], compression)
        out.is_whole[index] = is_whole
        out.is_non_negative[index] = is_non_negative

        find_effects(past, given.known_ahead[index], close, table, work)
        centre = find_residuals(values, is_whole, close, table, work)
        find_scales(values[-1], is_whole, table.unit[seat], work.usual[:length], bands, work.scales)
        _describe_close(given.ends_us[place + 1 - length : place + 1], centre, close, table, linear, work, shared)
        for covariate in range(len(work.known), past.shape[1]):
            first = col.COVARIATES + col.COVARIATE_COLUMNS * (covariate - len(work.known))
            usual = table.input_centres[seat, covariate]
            _describe_covariate(past, covariate, usual, table.input_scales[seat, covariate], shared[first:])
        period = table.periods[seat, 0]
        by_age = work.by_age[0, : span_of(work.ages[:length])]
        lay_out(work.residuals[:length], work.ages[:length], by_age)
        analogues = work.analogues[: weigh_analogues(by_age, period, work.by_age[1], work.analogues)]

        for choice in range(given.chosen.shape[1]):
            step = given.chosen[index, choice]
            below = work.scales[bands.below[step]]
            scale = below + bands.share[step] * (work.scales[bands.above[step]] - below)
            for column in range(len(row)):
                row[column] = shared[column]
            ahead = work.numbers[step] - close.origin
            row[col.SEASONAL_MEDIAN] = move_to_median(by_age, table.profile_period[seat], ahead, work.same_phase)
            if len(analogues):
                moves = follow_analogues(by_age, period, analogues, ahead)
                row[col.ANALOGUE_LEVEL] = moves[0]
                row[col.ANALOGUE_MOVE] = moves[1]
            base = _describe_step(step, given.targets_us[index, step], centre, scale, close, table, linear, work, row)
            if is_non_negative:
                row[linear + col.NEAR_ZERO] = 4 / (1 + max(base, 0.0) / scale)
            row[linear + col.RESOLUTION] = 2 * is_whole / scale
            for known in range(len(work.known)):
                first = linear + col.KNOWN + col.KNOWN_COLUMNS * known
                _describe_known(work.known[known], length, step, period, row[first:])
                row[first + col.KNOWN_COLUMNS - 1] = not is_usable(
                    given.known_ahead[index, step, known],
                    table.input_centres[seat, known],
                    table.input_scales[seat, known],
                )
            features = out.values[index, choice]
            for column in range(len(row)):
                features[column] = min(max(row[column], -_LARGEST), _LARGEST)
            out.base[index, choice] = base
            out.scale[index, choice] = scale


@inner_kernel
def _describe_close(
    ends_us: np.ndarray,
    centre: float,
    close: Close,
    table: ComponentTable,
    linear: int,
    work: PathWorkspace,
    row: np.ndarray,
) -> None:
    """Fills in the features that do not depend on the step, and the close's part of those that do."""
    seat, origin, length = close
    residuals = work.residuals[:length]
    usual = work.usual[:length]
    unit = table.unit[seat]
    for column in range(len(row)):
        row[column] = 0.0

    first = 1
    later = usual[0]
    for block, end in enumerate(col.BLOCK_ENDS):
        if first < length:
            mean = mean_of(usual[first:end])
            row[col.BLOCKS + block] = mean - later
            later = mean
        first = end
    for block, end in enumerate(col.EXCESS_ENDS):
        row[col.EXCESS + block] = mean_of(residuals[:end]) - mean_of(usual[:end])

    for season in range(2):
        period = table.periods[seat, season]
        for kind in range(SPREAD if 0 < period < span_of(work.ages[:length]) else 0):
            first = col.CYCLES + season * col.CYCLE_COLUMNS + 4 * kind
            now = work.cycles[season, period, kind]
            row[first + col.CYCLE_NOW] = -now
            for back in range(1, min(LATEST_BARS, length)):
                if work.ages[back] < LATEST_BARS:
                    surprise = usual[back] - work.cycles[season, period + work.ages[back], kind] - (usual[0] - now)
                    if back == 1:
                        row[first + col.CYCLE_BEFORE] = surprise
                    else:
                        row[first + col.CYCLE_LATELY] += surprise / (LATEST_BARS - 2)

    annual = unit * _annual_at(table.annual[seat], ends_us[-1])
    midway = unit * _annual_at(table.annual[seat], ends_us[length // 2])
    profile = table.profile[seat, : table.profile_slots[seat]]
    row[col.PROFILE_MOVE] = -unit * profile_at(profile, table.profile_period[seat], origin)
    row[col.EFFECT_NOW] = work.effects[length - 1]
    row[col.ANNUAL_LATELY] = annual - midway
    row[col.ANNUAL_MOVE] = -annual
    if math.isfinite(table.level[seat]):
        row[col.TO_LEVEL] = table.level[seat] + midway - centre
    row[col.PROFILE_GROWTH] = mean_of(usual[:LATEST_BARS]) / (abs(centre) + unit + work.scales[0])

    others = row[linear:]
    for offset, bars in enumerate(col.VOLATILITY_BARS):
        others[col.VOLATILITY + offset] = math.log(mean_change(residuals, 1, bars) / work.scales[0] + 0.1)
    others[col.SCALE_GROWTH] = math.log(work.scales[-1] / work.scales[0]) / 2
    others[col.SHORTNESS] = 4 / math.sqrt(length)
    others[col.IS_NEW] = unit == 0
    if table.periods[seat, 0]:
        angle = 2 * math.pi * cycle_share(origin, table.periods[seat, 0])
        others[col.ORIGIN_PHASE] = math.sin(angle)
        others[col.ORIGIN_PHASE + 1] = math.cos(angle)


@inner_kernel
def _describe_step(
    step: int,
    target_us: int,
    centre: float,
    scale: float,
    close: Close,
    table: ComponentTable,
    linear: int,
    work: PathWorkspace,
    row: np.ndarray,
) -> float:
    """Adds what depends on the step to the close's features, and scales them. Returns the step's base."""
    seat, origin, length = close
    unit = table.unit[seat]
    number = work.numbers[step]
    others = row[linear:]
    span = span_of(work.ages[:length])
    shape = 0.0
    for season in range(2):
        period = table.periods[seat, season]
        age = (origin - number) % max(period, 1)
        if period and age < span:
            first = col.CYCLES + season * col.CYCLE_COLUMNS
            cycles = work.cycles[season]
            for kind in range(SPREAD):
                row[first + 4 * kind + col.CYCLE_MOVE] = cycles[age, kind] + row[first + 4 * kind + col.CYCLE_NOW]
            around = cycles[age + 1, FADING] + cycles[min((age or period) - 1, span), FADING]
            row[first + col.CYCLE_SMOOTHING] = around / 2 - cycles[age, FADING]
            others[col.CYCLE_SPREADS + season] = math.log(cycles[age, SPREAD] / scale + 0.1)
            shape += work.shapes[season, age]
            row[col.SHAPE_MOVE] += work.shapes[season, age] - work.shapes[season, 0]

    profile = table.profile[seat, : table.profile_slots[seat]]
    period = table.profile_period[seat]
    seasonal = unit * profile_at(profile, period, number)
    around = unit * (profile_at(profile, period, number - 1) + profile_at(profile, period, number + 1))
    effect = work.effects[length + step]
    row[col.PROFILE_MOVE] += seasonal
    row[col.PROFILE_SMOOTHING] = around / 2 - seasonal
    # A season that multiplies the level grows and shrinks with the residual.
    row[col.PROFILE_GROWTH] *= row[col.PROFILE_MOVE] + row[col.SHAPE_MOVE]
    row[col.EFFECT_MOVE] = effect - row[col.EFFECT_NOW]
    row[col.EFFECT_DELAY] = work.effects[length + step - 1] - effect
    row[col.ANNUAL_MOVE] += unit * _annual_at(table.annual[seat], target_us)
    row[col.DRIFT] = scale
    for column in range(col.COVARIATES):
        row[column] *= 1 / scale

    others[col.STEP_SCALE] = math.log(scale / work.scales[0])
    others[col.SCALE_IN_UNITS] = math.log(scale / unit) / 2 if unit else 0.0
    others[col.STEP] = math.log((step + 1) / len(work.numbers)) / 2 + 0.5
    if number - origin > step + 1:
        others[col.CLOSED_BARS] = math.log((number - origin) / (step + 1))
    _describe_calendar(number, table.periods[seat, 0], table.periods[seat, 1], others)
    return centre + work.residuals[0] + seasonal + shape + effect


@inner_kernel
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


@inner_kernel
def _describe_calendar(number: int, shorter: int, longer: int, others: np.ndarray) -> None:
    """Two harmonics of the shorter season, and which seventh of the longer it is: for hours, the weekday."""
    if shorter:
        angle = 2 * math.pi * cycle_share(number, shorter)
        sine = math.sin(angle)
        cosine = math.cos(angle)
        others[col.TARGET_PHASE] = sine
        others[col.TARGET_PHASE + 1] = cosine
        others[col.TARGET_PHASE + 2] = 2 * sine * cosine
        others[col.TARGET_PHASE + 3] = 2 * cosine * cosine - 1
    week = shorter if shorter == 7 else longer
    if week:
        others[col.WEEKDAY + min(int(7 * cycle_share(number, week)), 6)] = 1.0


@inner_kernel
def _describe_known(known: np.ndarray, length: int, step: int, period: int, row: np.ndarray) -> None:
    """A known input and its running mean at the target and at the close, and that mean a cycle before the target.

    They stop at the range that was fitted on. The effects go on beyond it, but a network's guess there is wild.
    """
    for form in range(2):
        row[form] = 2 * known[form, length + step]
        row[2 + form] = 2 * known[form, length - 1]
    row[4] = 2 * known[1, max(length + step - max(period, 1), 0)]
    for column in range(5):
        row[column] = min(max(row[column], -2.0), 2.0)


@inner_kernel
def _describe_covariate(past: np.ndarray, covariate: int, centre: float, scale: float, row: np.ndarray) -> None:
    """Its mean of 24 bars less its centre, its mean of 4 less that, and its last value less that."""
    longer = centre
    for offset, bars in enumerate((24, 4, 1)):
        total = count = 0.0
        for place in range(max(len(past) - bars, 0), len(past)):
            if is_usable(past[place, covariate], centre, scale):
                total += past[place, covariate]
                count += 1
        mean = total / count if count else longer
        row[offset] = min(max(2**offset * (mean - longer) / scale, -4.0), 4.0)
        longer = mean
