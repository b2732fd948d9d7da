"""Each series of a history as a line of B bars."""

from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from ..models.bars.batches import CLOSE, COUNT, MEAN
from ..models.bars.grid import Grid, local_us
from ..models.windows.lines import Line, measured
from ..schemas.settings import Layout
from ..schemas.settings.forecasting import Measure
from ..schemas.spans import DAY_US
from .history import History

_WILD = 20
"""How far a value must lie outside the middle 98%, in widths of that, to be taken for a fault."""
_FEWEST_RETURNS = 3


@dataclass(frozen=True)
class _Mixed(Line):
    series: np.ndarray


def lines_of(history: History, layout: Layout, measure: Measure) -> dict[str, Line]:
    no_rows = np.empty(0, np.int64)
    parts = (
        _Mixed(each.time_us, measured(measure, *each.bar[:, [COUNT, CLOSE, MEAN]].T), each.age - 1, each.series)
        for each in history.engine(layout).windows.push(history.bars, windows=False)
    )
    whole = _Mixed.gather(chain([_Mixed(no_rows, np.empty(0), no_rows, no_rows)], parts))
    whole.reorder(np.argsort(whole.series, kind="stable"))
    line = Line(whole.ends_us, whole.values, whole.reach)
    borders = np.searchsorted(whole.series, range(len(history.series) + 1))
    return {name: line[first:stop] for name, (first, stop) in zip(history.series, pairwise(borders), strict=True)}


def latest(line: Line, bars: int) -> Line:
    line = line[max(len(line) - bars, 0) :]
    return Line(line.ends_us, line.values, np.minimum(line.reach, np.arange(len(line))))


def tamed(line: Line, grid: Grid) -> Line:
    """With a wild value, such as a sensor's 9999, replaced by the one before. It would set every scale.

    Short spikes that come back at one time of day, as a nightly job's do, are no faults.
    """
    low, high = np.quantile(line.values, 0.01, method="higher"), np.quantile(line.values, 0.99, method="lower")
    sound = (low == high) | (np.abs(line.values - (low + high) / 2) <= _WILD * (high - low))
    if sound.all():
        return line
    times_us = local_us(grid, line.ends_us)
    days, of_day = len(np.unique(times_us // DAY_US)), times_us[~sound] % DAY_US
    slots, which, counts = np.unique(of_day, return_inverse=True, return_counts=True)
    if grid.step_us < DAY_US and len(slots) * grid.step_us <= DAY_US / 2:
        sound[~sound] = counts[which] >= max(_FEWEST_RETURNS, days / 10)
    sources = np.maximum.accumulate(np.where(sound, np.arange(len(line)), sound.argmax()))
    return Line(line.ends_us, line.values[sources], line.reach)
