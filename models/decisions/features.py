"""What an occasion looks like as numbers: the same for a series at any level and on any scale."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.library import Context
from ...schemas.settings import Layout, Question
from ...schemas.time import DAY_US, WEEK_US, YEAR_US
from ..bars.grid import local_us, make_grid
from ..bars.normalise import NormalisedWindows, quantise, root_mean_square
from ..bars.tables import HIGH, LOW, ArrayTable
from ..bars.windows import WindowBatch
from ..events import EventLog
from .outcomes import boundary_moves

_SEASONS_BACK = 7
_RECENT_POINTS = 16
_COVARIATE_POINTS = 6
_THURSDAY = 3  # the weekday of the epoch


def season_lags(layout: Layout, question: Question) -> np.ndarray:
    """How long ago each of the last few seasons stood a bar before now, at now, and at the horizon's end."""
    step = layout.layers.step
    season = YEAR_US if step.us >= WEEK_US else WEEK_US if step.us >= DAY_US else DAY_US
    ahead = question.horizon * step.us
    first = -(-ahead // season)  # earlier seasons' horizons have not ended yet
    return np.array(
        [back * season + shift for back in range(first, first + _SEASONS_BACK) for shift in (step.us, 0, -ahead)]
    )


@dataclass(frozen=True)
class Features(ArrayTable):
    """What surrounds some occasions."""

    present: np.ndarray
    """(occasions, tags): which events and attributes apply."""
    contexts: np.ndarray
    """(occasions, columns): coordinates in which similar days, levels and events lie close."""
    features: np.ndarray


class FeatureExtractor:
    def __init__(self, layout: Layout, question: Question, context: Context, without: Collection[str]) -> None:
        self._layout = layout
        self._question = question
        self._context = context
        self._without = without
        self._grid = make_grid(layout.layers.step, layout.timezone)

    def describe(
        self,
        occasions: WindowBatch,
        shapes: NormalisedWindows,
        series: Sequence[str],
        events: EventLog,
        attributes: Mapping[str, list[str]],
    ) -> Features:
        """`series` names each occasion's series."""
        present, recency = self._tags(occasions.time_us, list(series), events, attributes)
        calendar, calendar_place = self._calendar(occasions.time_us)
        covariates, levels = self._covariates(shapes)
        edges = np.arcsinh(boundary_moves(self._question, occasions.reference) / shapes.unit[:, :1])
        features = {
            "always": [edges, self._gaps(occasions)],
            "recent": self._recent(occasions, shapes),
            "seasons": [self._seasons(occasions, shapes)],
            "calendar": calendar,
            "covariates": [*covariates, levels],
            "events": [2 * present, 2 * recency],
        }
        contexts = {
            "always": [edges, np.zeros(len(occasions))],
            "calendar": calendar_place,
            "covariates": [levels / 2],
            "events": [1.5 * present],
        }
        return Features(present, self._stacked(contexts), self._stacked(features))

    def _stacked(self, kinds: dict[str, list[np.ndarray]]) -> np.ndarray:
        columns = [column for kind, group in kinds.items() if kind not in self._without for column in group]
        return np.ascontiguousarray(quantise(np.column_stack(columns)))

    def _recent(self, occasions: WindowBatch, shapes: NormalisedWindows) -> list[np.ndarray]:
        """The latest points and moves, how lively they are, and the level against the A and B windows."""
        target = shapes.points[:, :, 0]
        moves = np.diff(shapes.closes)
        b = len(self._layout.layers.a)
        slow = target[:, [0, b]]
        lines = [target[:, scale, 0 if scale == b else -_RECENT_POINTS :] for scale in range(target.shape[1])]
        levels = np.column_stack([*lines, slow.min(axis=2), slow.max(axis=2), slow.mean(axis=2)]) / 2
        extremes = (occasions.bar[:, [HIGH, LOW]] - shapes.latest[:, :1]) / shapes.unit[:, :1]
        liveliness = [slow[:, 0].std(axis=1), root_mean_square(moves[:, 1]), root_mean_square(moves[:, :, -4:])]
        return [
            np.arcsinh(np.column_stack([levels, moves[:, 0], 2 * moves[:, 1, -12:], extremes])),
            np.log(np.column_stack(liveliness) + 0.05),
        ]

    def _seasons(self, occasions: WindowBatch, shapes: NormalisedWindows) -> np.ndarray:
        """What the series did from this point of earlier days (or weeks, or years), and how it came to it."""
        values = (occasions.lagged - shapes.latest[:, :1]) / shapes.unit[:, :1]
        before = values[:, 0::3]
        then = values[:, 1::3]
        after = values[:, 2::3]
        onward = after - then
        coming = then - before
        measures = np.stack([onward, np.tanh(10 * onward), coming, then], axis=1)
        means = np.nansum(measures, axis=2) / np.maximum((~np.isnan(measures)).sum(axis=2), 1)
        return np.arcsinh(np.nan_to_num(np.column_stack([onward, coming[:, [0, -1]], then[:, [0, -1]], means])))

    def _gaps(self, occasions: WindowBatch) -> np.ndarray:
        """How much longer than usual the latest bars took, since bars without ticks are skipped."""
        layers = self._layout.layers
        backs = np.array([1, 3, 7])
        ends = occasions.ends_us[:, 0, -1 - backs]
        b_gaps = np.where(ends != 0, (occasions.time_us[:, None] - ends) / (backs * layers.step.us), 1)
        c_gap = (occasions.time_us - occasions.ends_us[:, 1, -3]) / (2 * layers.finest.us)
        return np.log(np.column_stack([b_gaps, c_gap]))

    def _calendar(self, times_us: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Features, and the fewer coordinates by which neighbours are sought."""
        context = self._context
        local = local_us(self._grid, times_us)

        def dial(clock_us: np.ndarray, periods_us: Sequence[float]) -> np.ndarray:
            angles = clock_us[:, None] % np.array(periods_us) * (2 * np.pi / np.array(periods_us))
            return np.hstack([np.sin(angles), np.cos(angles)])

        day = dial(local, [DAY_US / harmonic for harmonic in range(1, context.daily_harmonics + 1)])
        year = dial(local, [YEAR_US, YEAR_US / 2] * context.yearly)
        weekday = ((local // DAY_US + _THURSDAY) % 7)[:, None] == np.arange(7 * context.weekly)
        features = [1.4 * day, 1.5 * weekday, year, 1.4 * dial(times_us, context.cycles_us)]
        return features, [day[:, :: max(context.daily_harmonics, 1)], weekday[:, 5:].any(axis=1), year[:, ::2] / 2]

    def _covariates(self, shapes: NormalisedWindows) -> tuple[list[np.ndarray], np.ndarray]:
        """Their latest points, and their levels, which alone show a covariate that is slower than the windows."""
        means, deviations = np.array(self._context.covariate_levels).reshape(-1, 2).T
        levels = np.arcsinh(np.nan_to_num((shapes.latest[:, 1:] - means) / deviations))
        if angles := self._layout.angles:  # 359 degrees must lie near 1
            radians = np.radians(shapes.latest[:, angles])
            around = np.nan_to_num(np.hstack([np.sin(radians), np.cos(radians)]))
            levels = np.hstack([np.delete(levels, np.subtract(angles, 1), axis=1), 1.4 * around])
        points = shapes.points[:, :, 1:]
        lines = [points[:, :, channel, -_COVARIATE_POINTS:] for channel in range(len(means))]
        flat = [np.arcsinh(line.reshape(len(line), line.shape[1] * line.shape[2]) / 2) for line in lines]
        return [*flat, np.arcsinh(points[:, 0].mean(axis=2) / 2)], levels

    def _tags(
        self, times_us: np.ndarray, series: list[str], events: EventLog, attributes: Mapping[str, list[str]]
    ) -> tuple[np.ndarray, np.ndarray]:
        context = self._context
        layers = self._layout.layers
        since = np.array([events.since_us(name, series, times_us) for name in context.events])
        since = since.reshape(len(context.events), len(series)).T
        held = np.zeros((len(series), len(context.attributes)), bool)
        for column, attribute in enumerate(context.attributes):
            held[:, column] = [attribute in attributes.get(name, ()) for name in series]
        lately = DAY_US if layers.a[0].us < DAY_US else 4 * layers.a[0].us
        recency = np.hstack([since <= layers.step.us, since <= lately])
        return np.hstack([since <= context.event_window_us, held]), recency


# MERGED models/fusion/cycles.py: Finds steady cycles that no calendar shows, such as the tide or a machine's duty cycle.

_MOST_CYCLES = 8
_MOST_BARS = 1 << 18
_PADDING = 16  # a period must be exact enough to keep its phase long after the history ends
_FEWEST_TURNS = 20
_SURPRISE = 8  # noise has a peak so high about once in e ** 8 histories


def find_cycles(times_us: np.ndarray, moves: np.ndarray, step_us: int) -> list[float]:
    """The periods, in microseconds, at which the moves' periodogram stands far above its surroundings."""
    recent = times_us > times_us.max() - _MOST_BARS * step_us
    slots = np.rint((times_us[recent] - times_us[recent].min()) / step_us).astype(int)
    span = int(slots.max()) + 1
    size = 1 << int(np.ceil(np.log2(span * _PADDING)))
    power = np.abs(np.fft.rfft(np.bincount(slots, moves[recent] - moves[recent].mean()), size)) ** 2
    bands = np.array_split(power, int(np.clip(span // 200, 1, 64)))
    ratio = np.concatenate([band * np.log(2) / (np.median(band) + 1e-9) for band in bands])
    ratio[: _FEWEST_TURNS * size // span] = 0
    periods: list[float] = []
    lobe = 4 * size // span
    while len(periods) < _MOST_CYCLES and ratio.max() > np.log(span) + _SURPRISE:
        peak = int(ratio.argmax())
        periods.append(size * step_us / peak)
        ratio[max(0, peak - lobe) : peak + lobe] = 0
    return periods
