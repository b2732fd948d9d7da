"""Turns a batch of windows into the networks' features, which are the same for a series at any level and scale.

Stored models are applied to these columns, so their order and arithmetic are part of the library's format.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, log, tanh

import numpy as np

from ...schemas.library import Context
from ...schemas.settings import Layout, Question
from ...schemas.time import DAY_US, WEEK_US, YEAR_US
from ..bars.grid import clock_zone, local_us, make_grid
from ..bars.normalise import NormalisedWindows, deviation_from, extremes_of, mean_of, quantise, typical_step
from ..bars.rings import B_RING, C_RING
from ..bars.tables import HIGH, LOW, ArrayTable
from ..bars.windows import WindowBatch, b_scale
from ..events import EventLog, lately_us
from ..jit import vectorised
from ..known.log import KnownLog
from .known_features import KnownFeatures
from .levels import levels_of
from .outcomes import boundary_moves

_SEASONS_BACK = 7
_SEASON_MEASURES = 4
_RECENT_POINTS = 16
_RECENT_C_MOVES = 12
_LEVEL_COLUMNS = 6
_VOLATILITY_COLUMNS = 4
_COVARIATE_POINTS = 6
_GAP_LAGS = np.array([1, 3, 7])  # in B bars
_THURSDAY = 3  # the weekday of the epoch
_SATURDAY = 5

_MAX_CYCLES = 8
_MAX_CYCLE_BARS = 1 << 18
_ZERO_PADDING = 16  # a period must be exact enough to keep its phase long after the history ends
_MIN_REPETITIONS = 20
_PEAK_THRESHOLD = 8  # noise has a peak so high about once in e ** 8 histories


@dataclass(frozen=True)
class Features(ArrayTable):
    """The numbers that describe each close of a batch, besides the shapes of its windows."""

    has_tag: np.ndarray
    """(rows, tags): which events and attributes apply."""
    contexts: np.ndarray
    """(rows, columns): coordinates for the neighbour search, in which similar days, levels and events lie close."""
    inputs: np.ndarray
    """(rows, columns): what the networks are given."""
    crossing_levels: np.ndarray
    """The level of each row's series, if the question is a crossing."""


class FeatureExtractor:
    """Computes `Features`, leaving out the kinds of evidence that are named in `without`.

    The constant factors in its methods bring the columns to comparable sizes.
    """

    def __init__(self, layout: Layout, question: Question, context: Context, without: Collection[str]) -> None:
        self._layout = layout
        self._question = question
        self._context = context
        self._without = without
        self._grid = make_grid(layout.layers.step, clock_zone(layout))
        self._known = KnownFeatures(layout, question)

    def extract(
        self,
        batch: WindowBatch,
        windows: NormalisedWindows,
        recent: np.ndarray,
        series: Sequence[str],
        events: EventLog,
        attributes: Mapping[str, list[str]],
        known: KnownLog,
    ) -> Features:
        """Returns the features of a batch.

        `windows` is the batch normalised, `recent` its `recent_features`, and `series` names each row's series.
        """
        has_tag, recency = self._tags(batch.time_us, list(series), events, attributes)
        calendar, calendar_context = self._calendar(batch.time_us)
        covariates, levels = self._covariates(windows)
        crossing_levels = levels_of(series, self._question, self._context.levels)
        boundaries = np.arcsinh(boundary_moves(self._question, batch.reference, crossing_levels) / windows.unit[:, :1])
        inputs = {
            "always": [boundaries, self._gaps(batch)],
            "recent": [recent],
            "seasons": [self._seasons(batch, windows)],
            "calendar": calendar,
            "covariates": [*covariates, levels],
            "events": [2 * has_tag, 2 * recency],
            # These stay last, where `missing_inputs` finds them.
            "known": self._known.extract(known, series, batch.time_us, self._context.known_scales),
        }
        contexts = {
            "always": [boundaries, np.zeros(len(batch))],
            "calendar": calendar_context,
            "covariates": [levels / 2],
            "events": [1.5 * has_tag],
        }
        return Features(has_tag, self._join_columns(contexts), self._join_columns(inputs), crossing_levels)

    def _join_columns(self, by_kind: dict[str, list[np.ndarray]]) -> np.ndarray:
        columns = [column for kind, group in by_kind.items() if kind not in self._without for column in group]
        return quantise(np.column_stack(columns))

    def _seasons(self, batch: WindowBatch, windows: NormalisedWindows) -> np.ndarray:
        """How the series moved into and out of this time of earlier days, or weeks, or years."""
        values = (batch.lagged - windows.latest[:, :1]) / windows.unit[:, :1]
        columns = np.empty((len(values), values.shape[1] // 3 + 2 * _SEASON_MEASURES))
        _describe_seasons(np.ascontiguousarray(values), columns)
        return np.arcsinh(columns, out=columns)

    def _gaps(self, batch: WindowBatch) -> np.ndarray:
        """How much longer than usual the latest bars took, since bars without ticks are skipped."""
        layers = self._layout.layers
        b_ends_us = batch.ends_us[:, B_RING, -1 - _GAP_LAGS]
        b_gaps = np.where(b_ends_us != 0, (batch.time_us[:, None] - b_ends_us) / (_GAP_LAGS * layers.step.us), 1)
        c_gap = (batch.time_us - batch.ends_us[:, C_RING, -3]) / (2 * layers.finest.us)
        return np.log(np.column_stack([b_gaps, c_gap]))

    def _calendar(self, times_us: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The time of day, week and year: as inputs, and as the fewer coordinates of the neighbour search."""
        context = self._context
        local_times_us = local_us(self._grid, times_us)
        day = _fourier_terms(local_times_us, [DAY_US / order for order in range(1, context.daily_harmonics + 1)])
        year = _fourier_terms(local_times_us, [YEAR_US, YEAR_US / 2] if context.yearly else [])
        weekday = ((local_times_us // DAY_US + _THURSDAY) % 7)[:, None] == np.arange(7 if context.weekly else 0)
        inputs = [1.4 * day, 1.5 * weekday, year, 1.4 * _fourier_terms(times_us, context.cycles_us)]
        first_daily_harmonic = day[:, :: max(context.daily_harmonics, 1)]
        is_weekend = weekday[:, _SATURDAY:].any(axis=1)
        return inputs, [first_daily_harmonic, is_weekend, year[:, ::2] / 2]

    def _covariates(self, windows: NormalisedWindows) -> tuple[list[np.ndarray], np.ndarray]:
        """The covariates' latest points, and their levels, which alone show one that is slower than the windows."""
        means, deviations = np.array(self._context.covariate_levels).reshape(-1, 2).T
        levels = np.arcsinh(np.nan_to_num((windows.latest[:, 1:] - means) / deviations))
        if angles := self._layout.angles:  # 359 degrees must lie near 1
            radians = np.radians(windows.latest[:, angles])
            unit_vectors = np.nan_to_num(np.hstack([np.sin(radians), np.cos(radians)]))
            levels = np.hstack([np.delete(levels, np.subtract(angles, 1), axis=1), 1.4 * unit_vectors])
        points = windows.points[:, :, 1:]
        columns = []
        for covariate in range(len(means)):
            recent = points[:, :, covariate, -_COVARIATE_POINTS:]
            rows, scales, length = recent.shape
            columns.append(np.arcsinh(recent.reshape(rows, scales * length) / 2))
        return [*columns, np.arcsinh(points[:, 0].mean(axis=2) / 2)], levels

    def _tags(
        self, times_us: np.ndarray, series: list[str], events: EventLog, attributes: Mapping[str, list[str]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which events and attributes apply, and whether each event came in the last bar, and lately."""
        context = self._context
        layers = self._layout.layers
        since_us = np.array([events.since_us(name, series, times_us) for name in context.events])
        since_us = since_us.reshape(len(context.events), len(series)).T
        has_attribute = np.zeros((len(series), len(context.attributes)), bool)
        for column, attribute in enumerate(context.attributes):
            has_attribute[:, column] = [attribute in attributes.get(name, ()) for name in series]
        recency = np.hstack([since_us <= layers.step.us, since_us <= lately_us(layers)])
        return np.hstack([since_us <= context.event_window_us, has_attribute]), recency


def recent_features(batch: WindowBatch, windows: NormalisedWindows, layout: Layout) -> np.ndarray:
    """Returns the latest points and moves, their volatility, and the level against the A and B windows.

    They are the same for every question.
    """
    rows, scales, _, length = windows.points.shape
    points = length + (scales - 1) * min(length, _RECENT_POINTS)
    moves = length - 1 + min(length - 1, _RECENT_C_MOVES)
    extremes = (batch.bar[:, [HIGH, LOW]] - windows.latest[:, :1]) / windows.unit[:, :1]
    columns = np.empty((rows, points + _LEVEL_COLUMNS + moves + extremes.shape[1] + _VOLATILITY_COLUMNS))
    arrays = map(np.ascontiguousarray, (windows.points, windows.closes, extremes))
    _describe_recent(*arrays, b_scale(layout), columns)
    unlogged = columns[:, :-_VOLATILITY_COLUMNS]
    np.arcsinh(unlogged, out=unlogged)  # numpy's uses SIMD, and numba's does not
    return columns


@vectorised
def _describe_recent(
    points: np.ndarray, all_closes: np.ndarray, extremes: np.ndarray, b: int, all_columns: np.ndarray
) -> None:
    rows, scales, _, length = points.shape
    for row in range(rows):
        columns = all_columns[row]
        at = 0
        for scale in range(scales):
            recent = points[row, scale, 0, 0 if scale == b else max(length - _RECENT_POINTS, 0) :]
            own = columns[at:]
            for index in range(len(recent)):
                own[index] = recent[index] / 2
            at += len(recent)
        for place, scale in enumerate((0, b)):
            low, high = extremes_of(points[row, scale, 0])
            columns[at + place] = low / 2
            columns[at + 2 + place] = high / 2
            columns[at + 4 + place] = mean_of(points[row, scale, 0]) / 2
        at += _LEVEL_COLUMNS

        b_closes = all_closes[row, B_RING]
        c_closes = all_closes[row, C_RING]
        for closes, factor in ((b_closes, 1), (c_closes[-1 - _RECENT_C_MOVES :], 2)):
            own = columns[at:]
            for index in range(len(closes) - 1):
                own[index] = factor * (closes[index + 1] - closes[index])
            at += len(closes) - 1
        columns[at] = extremes[row, 0]
        columns[at + 1] = extremes[row, 1]

        a_window = points[row, 0, 0]
        volatilities = (
            deviation_from(mean_of(a_window), a_window),
            typical_step(c_closes),
            typical_step(b_closes[-5:]),
            typical_step(c_closes[-5:]),
        )
        for index, volatility in enumerate(volatilities):
            columns[at + 2 + index] = log(volatility + 0.05)


@vectorised
def _describe_seasons(lagged: np.ndarray, all_columns: np.ndarray) -> None:
    """Fills in each season's move out; the move in and the value then, of the first and the last; and four means.

    Those are of the moves out, their signs, the moves in and the values then. What is unknown counts as 0.
    """
    seasons = lagged.shape[1] // 3
    for row in range(len(lagged)):
        before = lagged[row, 0::3]
        then = lagged[row, 1::3]
        after = lagged[row, 2::3]
        columns = all_columns[row]
        for season in range(seasons):
            columns[season] = after[season] - then[season]
        for place, season in enumerate((0, seasons - 1)):
            columns[seasons + place] = then[season] - before[season]
            columns[seasons + 2 + place] = then[season]
        for measure in range(_SEASON_MEASURES):
            total = 0.0
            known = 0
            for season in range(seasons):
                value = (columns[season], columns[season], then[season] - before[season], then[season])[measure]
                if not isnan(value):
                    total += tanh(10 * value) if measure == 1 else value
                    known += 1
            columns[seasons + _SEASON_MEASURES + measure] = total / max(known, 1)
        for index in range(len(columns)):
            columns[index] = 0.0 if isnan(columns[index]) else columns[index]


def _fourier_terms(times_us: np.ndarray, periods_us: Sequence[float]) -> np.ndarray:
    """The sine of each time's phase in each period, and then the cosines."""
    periods = np.array(periods_us)
    phases = times_us[:, None] % periods * (2 * np.pi / periods)
    return np.hstack([np.sin(phases), np.cos(phases)])


def season_lags(layout: Layout, question: Question) -> np.ndarray:
    """Returns the lags that the seasonal features need, in microseconds.

    Each of the last few seasons has three: a bar before the time that corresponds to now, that time, and the end of
    its horizon.
    """
    step_us = layout.layers.step.us
    if step_us >= WEEK_US:
        season_us = YEAR_US
    elif step_us >= DAY_US:
        season_us = WEEK_US
    else:
        season_us = DAY_US
    horizon_us = question.horizon * step_us
    first = -(-horizon_us // season_us)  # the horizons of more recent seasons have not ended yet
    seasons_back = range(first, first + _SEASONS_BACK)
    return np.array([back * season_us + shift_us for back in seasons_back for shift_us in (step_us, 0, -horizon_us)])


def find_cycles(times_us: np.ndarray, moves: np.ndarray, step_us: int) -> list[float]:
    """Returns the periods, in microseconds, of steady cycles that no calendar shows, such as the tide.

    They are the peaks at which the periodogram of the moves stands far above its surroundings.
    """
    is_recent = times_us > times_us.max() - _MAX_CYCLE_BARS * step_us
    times_us = times_us[is_recent]
    moves = moves[is_recent]
    bars = np.rint((times_us - times_us.min()) / step_us).astype(int)
    span = int(bars.max()) + 1
    size = 1 << int(np.ceil(np.log2(span * _ZERO_PADDING)))
    power = np.abs(np.fft.rfft(np.bincount(bars, moves - moves.mean()), size)) ** 2

    # The power of noise is exponentially distributed, so its mean in a band is the median over log 2.
    bands = np.array_split(power, int(np.clip(span // 200, 1, 64)))
    relative_power = np.concatenate([band * np.log(2) / (np.median(band) + 1e-9) for band in bands])
    relative_power[: _MIN_REPETITIONS * size // span] = 0

    periods_us: list[float] = []
    lobe = 4 * size // span
    while len(periods_us) < _MAX_CYCLES and relative_power.max() > np.log(span) + _PEAK_THRESHOLD:
        peak = int(relative_power.argmax())
        periods_us.append(size * step_us / peak)
        relative_power[max(0, peak - lobe) : peak + lobe] = 0
    return periods_us
