"""The bars of a history, laid out for search: series after series, in runs that have no gap."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Self

import numpy as np

from ...schemas.errors import TercetError, list_names
from ...schemas.settings import Layout
from ...schemas.watches import Comparison
from ..bars import Bars
from ..bars.aggregate import unwrap_degrees
from ..bars.grid import Grid, bar_starts, ends_after, grid_of
from ..bars.tables import FIRST_COVARIATE, MEAN
from ..jit import compiled_with


def channel_indices(layout: Layout, comparison: Comparison) -> list[int]:
    """Returns the place among the layout's covariates of each one that is compared."""
    names = [channel.name for channel in layout.channels]
    if unknown := [name for name in comparison.columns[1:] if name not in names]:
        raise TercetError(f"the bars have no channel {list_names(unknown)}. They have {list_names(['value', *names])}")
    return [names.index(name) for name in comparison.columns[1:]]


def compared_columns(layout: Layout, comparison: Comparison) -> list[int]:
    """Returns each compared channel's column of `Bars.values`."""
    return [MEAN, *(FIRST_COVARIATE + index for index in channel_indices(layout, comparison))]


def check_step(comparison: Comparison, layout: Layout) -> None:
    """Raises TercetError unless the compared bars can be made from the layout's C bars."""
    finest = layout.layers.finest
    if not (comparison.step.us and comparison.step.is_tiled_by(finest)):
        raise TercetError(f"bars of {comparison.step} cannot be made from bars of {finest}")


def compared_bars(bars: Bars, layout: Layout, comparison: Comparison) -> Bars:
    """Returns the bars that have every compared channel, with only those columns. The sum of no ticks is 0."""
    values = bars.values[:, compared_columns(layout, comparison)]
    for column, index in enumerate(channel_indices(layout, comparison), 1):
        if layout.channels[index].aggregate == "sum":
            values[:, column] = np.nan_to_num(values[:, column])
    return Bars(bars.series, bars.start_us, bars.end_us, values)[np.isfinite(values).all(axis=1)]


@dataclass(frozen=True)
class SearchTable:
    """The bars of many series, end to end. A bar is known by its index."""

    names: list[str]
    borders: np.ndarray
    """The first bar of each series, and then the number of bars."""
    run_borders: np.ndarray
    """The same for each run: a stretch of one series with no gap."""
    ends_us: np.ndarray
    values: np.ndarray
    """(channels, bars). Directions are unwrapped."""
    grid: Grid

    @classmethod
    def of(cls, names: list[str], bars: Bars, layout: Layout, comparison: Comparison) -> Self:
        """Takes `compared_bars` that are in order of time within each series, and sorts them in place."""
        if (bars.series[1:] < bars.series[:-1]).any():
            bars.reorder(np.argsort(bars.series, kind="stable"))
        borders = np.searchsorted(bars.series, np.arange(len(names) + 1))
        grid = grid_of(layout, comparison.step)

        later = np.flatnonzero(bars.start_us[1:] > bars.end_us[:-1]) + 1
        earlier_ends_us = bars.end_us[later - 1]
        is_gap = bars.start_us[later] - earlier_ends_us > (comparison.max_gap.us if comparison.max_gap else 0)
        is_gap &= ends_after(grid, earlier_ends_us, 1) != bars.end_us[later]  # a market's night is no gap

        values = np.ascontiguousarray(bars.values.T)
        for row, index in enumerate(channel_indices(layout, comparison), 1):
            if layout.channels[index].aggregate == "angle":
                for first, stop in pairwise(borders):
                    values[row, first:stop] = unwrap_degrees(values[row, first:stop])
        return cls(names, borders, np.union1d(borders, later[is_gap]), bars.end_us, values, grid)

    def series_of(self, bars: np.ndarray) -> np.ndarray:
        """Returns the number of each bar's series."""
        return self.borders.searchsorted(bars, side="right") - 1

    def starts_us(self, bars: np.ndarray) -> np.ndarray:
        """Returns when each bar starts."""
        return bar_starts(self.grid, self.ends_us[bars] - 1)

    def longest_gap_us(self, bars: range) -> int:
        """Returns the longest gap within a stretch of one series, or 0."""
        inside = self.run_borders[(self.run_borders > bars.start) & (self.run_borders < bars.stop)]
        return int(self._gaps_before_us(inside).max(initial=0))

    def spanning(self, max_gap_us: int) -> Self:
        """Returns the table with its runs joined across gaps up to this long."""
        inside = np.setdiff1d(self.run_borders, self.borders)
        return replace(self, run_borders=np.union1d(self.borders, inside[self._gaps_before_us(inside) > max_gap_us]))

    def _gaps_before_us(self, bars: np.ndarray) -> np.ndarray:
        return self.starts_us(bars) - self.ends_us[bars - 1]

    def run_stop(self, bar: int) -> int:
        """Returns the index after the last bar of this one's run."""
        return int(self.run_borders[np.searchsorted(self.run_borders, bar, side="right")])

    def matching(self, glob: str) -> np.ndarray:
        """Returns a mask of the series that a name or a glob picks. Raises TercetError if there is none."""
        is_picked = [is_among(name, glob) for name in self.names]
        if not any(is_picked):
            raise TercetError(f"--among: no series matches {glob!r}. There are {list_names(self.names) or 'none'}")
        return np.array(is_picked)

    def between(self, series: str, start_us: int, end_us: int) -> range:
        """Returns the bars of a series that overlap a stretch of time."""
        if series not in self.names:
            raise TercetError(f"there is no series {series!r}. There are {list_names(self.names) or 'none'}")
        number = self.names.index(series)
        own = range(self.borders[number], self.borders[number + 1])
        first, stop = np.searchsorted(self.ends_us[own.start : own.stop], [start_us, end_us], side="right")
        if stop < len(own) and self.starts_us(np.array([own[stop]]))[0] < end_us:
            stop += 1
        return own[first:stop]

    def usual_moves(self) -> np.ndarray:
        """Returns each series' mean absolute change from one bar to the next, as (series, channels)."""
        moves = np.zeros((len(self.names), len(self.values)))
        _mean_moves(self.values, self.borders, moves)
        return moves


@compiled_with(fastmath={"reassoc"})
def _mean_moves(values: np.ndarray, borders: np.ndarray, moves: np.ndarray) -> None:
    for series in range(len(moves)):
        for channel in range(len(values)):
            own = values[channel, borders[series] : borders[series + 1]]
            total = 0.0
            for bar in range(len(own) - 1):
                total += abs(own[bar + 1] - own[bar])
            moves[series, channel] = total / max(len(own) - 1, 1)


def is_among(series: str, glob: str) -> bool:
    """Whether a series has this name, or matches it as a glob."""
    return series == glob or fnmatchcase(series, glob)
