"""The features that known inputs and holidays give a decision: how things will stand at the end of its horizon.

Stored models are applied to these columns, so their order and arithmetic are part of the library's format.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.decisions import KnownScale
from ...schemas.settings import Layout, Question
from ...schemas.time import DAY_US, WEEK_US
from ..bars.grid import bar_starts, ends_after, grid_of, local_us
from ..known.log import KnownLog
from ..known.lookup import KnownLookup

_LEAD_UP_BARS = np.array([1, 2, 4, 8, 16])  # an input may act with a delay, as heat does on a building
_PATH_POINTS = 6
_HINGES = np.array([-0.5, 0.5, 1.5])  # in standard deviations: an effect may bend, as demand rises with cold and heat

_FLAG = 2.0
_MISSING_COLUMNS = np.r_[_FLAG, _FLAG, np.zeros(24)]
"""The columns of an input that is missing. The first says so, and the second that its earlier days are."""
_SEASON_COLUMNS = slice(1, 8)  # that flag, and the comparisons with the earlier days

_TRIMMED_SHARE = 0.002
_MIN_KNOWN_EXAMPLES = 50
_HIDDEN_SHARE = 0.06  # of the examples, for each of the ways in which values go missing


class _Bars(NamedTuple):
    """The bars at which the inputs are read, as their ends or as their values. The first two axes are (rows, bars)."""

    now: np.ndarray
    """The bar that has closed, and some before it."""
    target: np.ndarray
    """The last bar of the horizon, and some before it."""
    path: np.ndarray
    """Bars spread over the horizon."""
    seasons: np.ndarray
    """The bars of now and of the target, a day earlier and then a week earlier."""


class KnownFeatures:
    """Computes the columns for one question. An input that is missing has columns of 0, and a flag that says so.

    In training, values are hidden at random. So the networks learn to do without each, and `fallbacks.py` measures how
    far they can then be trusted.
    """

    def __init__(self, layout: Layout, question: Question) -> None:
        self._lookup = KnownLookup(layout.model_copy(update={"trail": 0}))  # other tasks must not change a decision
        self._has_holidays = bool(layout.holidays)
        self._grid = grid_of(layout)
        self._horizon = question.horizon
        self._step_us = layout.layers.step.us
        horizon_us = question.horizon * self._step_us
        self._seasons_us = np.array([-(-horizon_us // season_us) * season_us for season_us in (DAY_US, WEEK_US)])

    def fit_scales(self, known: KnownLog, series: Sequence[str], times_us: np.ndarray) -> list[KnownScale | None]:
        """Returns each input's scale over these closes, or None if it was known ahead of too few of them."""
        if not self._lookup.names:
            return []
        ends_us = np.column_stack([times_us, ends_after(self._grid, times_us, self._horizon)])
        values = self._lookup.values(known, series, times_us, ends_us)
        return [_fit_scale(own[~np.isnan(own).any(axis=1)]) for own in values.transpose(2, 0, 1)]

    def extract(
        self,
        known: KnownLog,
        series: Sequence[str],
        times_us: np.ndarray,
        scales: Sequence[KnownScale | None],
    ) -> list[np.ndarray]:
        """Returns the networks' columns for these closes."""
        if not (self._lookup.names or self._has_holidays):
            return []
        bars = self._bars(times_us)
        columns = self._holiday_columns(bars) if self._has_holidays else []
        values = self._lookup.values(known, series, times_us, np.hstack(bars))
        borders = np.cumsum([part.shape[1] for part in bars[:-1]])
        for own, scale in zip(values.transpose(2, 0, 1), scales, strict=True):
            if scale:
                is_familiar = (own >= scale.lowest) & (own <= scale.highest)
                standard = np.where(is_familiar, own - scale.mean, np.nan) / scale.deviation
                own_bars = _Bars(*np.split(standard, borders, axis=1))
                columns.append(_input_columns(own_bars, scale.deviation / scale.change))
        return columns

    def _bars(self, times_us: np.ndarray) -> _Bars:
        now_us = times_us[:, None]
        target_us = ends_after(self._grid, np.array(times_us), self._horizon)[:, None]
        lead_up_us = _LEAD_UP_BARS * self._step_us
        path_us = now_us + (target_us - now_us) * np.arange(1, _PATH_POINTS + 1) // _PATH_POINTS
        seasons_us = [end_us - season_us for season_us in self._seasons_us for end_us in (now_us, target_us)]
        return _Bars(
            now=np.hstack([now_us, self._nearest_ends(now_us - lead_up_us)]),
            target=np.hstack([target_us, self._nearest_ends(target_us - lead_up_us)]),
            path=self._nearest_ends(path_us),
            seasons=self._nearest_ends(np.hstack(seasons_us)),
        )

    def _nearest_ends(self, times_us: np.ndarray) -> np.ndarray:
        """Days and months differ in length, so a whole number of steps may miss a border."""
        return bar_starts(self._grid, times_us.ravel() + self._step_us // 4).reshape(times_us.shape)

    def _holiday_columns(self, bars: _Bars) -> list[np.ndarray]:
        """Which of these bars and of the days around them are holidays, and whether a day off begins or ends."""
        ends_us = np.column_stack([bars.now[:, 0], bars.target[:, 0]])
        around_us = max(DAY_US, self._step_us)
        around = self._nearest_ends(np.hstack([ends_us - around_us, ends_us + around_us]))
        holidays = self._lookup.holidays(np.hstack([ends_us, around, bars.seasons]))
        is_weekend = ~np.is_busday((local_us(self._grid, ends_us - 1) // DAY_US).astype("M8[D]"))
        days_off = np.maximum(holidays[:, :2], is_weekend & (self._step_us <= DAY_US))
        return [2 * holidays, 1.5 * days_off, 2 * np.diff(days_off)]


def _fit_scale(now_and_target: np.ndarray) -> KnownScale | None:
    if len(now_and_target) < _MIN_KNOWN_EXAMPLES:
        return None
    low, high = np.quantile(now_and_target, [_TRIMMED_SHARE, 1 - _TRIMMED_SHARE])
    if low == high:  # a rare flag
        low = now_and_target.min()
        high = now_and_target.max()
    values = now_and_target.clip(low, high)
    if not (deviation := values.std()):
        return None
    change = max(np.diff(values).std(), deviation / 100)
    return KnownScale(
        mean=values.mean(), deviation=deviation, change=change, lowest=2 * low - high, highest=2 * high - low
    )


def _input_columns(bars: _Bars, change_factor: float) -> np.ndarray:
    """The columns of one input, from its standardised values. `change_factor` standardises a change over the horizon.

    It is missing if it is unknown now or at the target. Other gaps are filled with one of those two values.
    """
    now = bars.now[:, :1]
    target = bars.target[:, :1]
    before_now = np.where(np.isnan(bars.now), now, bars.now)
    before_target = np.where(np.isnan(bars.target), target, bars.target)
    path = np.where(np.isnan(bars.path), target, bars.path)

    change = change_factor * (_with_hinges(target) - _with_hinges(now))
    lead_ups = [_with_hinges(values.mean(axis=1, keepdims=True)) for values in (before_now, before_target)]
    levels = np.column_stack([now, target, path.min(axis=1), path.mean(axis=1), path.max(axis=1)])
    changes = change_factor * np.hstack([lead_ups[1] - lead_ups[0], (before_target - before_now)[:, 1:]])
    then = bars.seasons[:, ::2]
    after = bars.seasons[:, 1::2]
    against_seasons = np.hstack([change[:, :1] - change_factor * (after - then), now - then, target - after])

    lacks_seasons = np.isnan(against_seasons).any(axis=1, keepdims=True)
    numbers = np.hstack([np.where(lacks_seasons, 0, against_seasons), levels, change, changes])
    columns = np.hstack([np.zeros_like(now), _FLAG * lacks_seasons, 2 * np.arcsinh(numbers)])
    return np.where(np.isnan(now + target), _MISSING_COLUMNS, columns)


def _with_hinges(values: np.ndarray) -> np.ndarray:
    return np.hstack([values, np.maximum(values - _HINGES, 0)])


def missing_inputs(inputs: np.ndarray, count: int) -> np.ndarray:
    """Returns (rows, count): which known inputs are missing, from features that end with the columns of `count`."""
    return _blocks(inputs, count)[:, :, 0] > 0


def without_inputs(inputs: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
    """Returns a copy of such features, in which the known inputs that `is_hidden` marks are missing."""
    hidden = inputs.copy()
    _blocks(hidden, len(is_hidden))[:, is_hidden] = _MISSING_COLUMNS
    return hidden


def hide_at_random(inputs: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns such features for training. Some rows lack all known inputs, some lack one, and some the earlier days."""
    if not count:
        return inputs
    rng = np.random.default_rng(seed)
    way = rng.random(len(inputs)) // _HIDDEN_SHARE
    hidden = inputs.copy()
    blocks = _blocks(hidden, count)
    blocks[way == 0] = _MISSING_COLUMNS
    blocks[way == 1, rng.integers(count, size=np.count_nonzero(way == 1))] = _MISSING_COLUMNS
    blocks[way == 2, :, _SEASON_COLUMNS] = _MISSING_COLUMNS[_SEASON_COLUMNS]
    return hidden


def _blocks(inputs: np.ndarray, count: int) -> np.ndarray:
    """A view of the known inputs' columns, as (rows, count, columns)."""
    width = len(_MISSING_COLUMNS)
    return inputs[:, inputs.shape[1] - count * width :].reshape(len(inputs), count, width)
