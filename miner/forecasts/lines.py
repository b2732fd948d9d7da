"""Each series of a history as a line of B bars."""

import numpy as np

from ...models.forecasts import Line
from ...schemas.settings import Layout
from ...schemas.settings.forecasting import Measure
from ..history import History, rows_by_number
from ..trails import trails_of

_WILD = 20
"""How far a value must lie outside the middle 98%, in widths of that, to be taken for a fault."""


def lines_of(history: History, layout: Layout, measure: Measure) -> dict[str, Line]:
    no_rows = np.empty(0, np.int64)
    series, parts = [no_rows], [Line(no_rows, np.empty(0), no_rows)]
    for rows, trails in trails_of(history, layout, 2):
        series.append(rows.copy())
        parts.append(Line.of(trails, measure)[np.arange(1, 2 * len(rows), 2)])
    whole, groups = Line.join(parts), rows_by_number(np.concatenate(series), len(history.series))
    return {name: latest(whole[rows], len(rows)) for name, rows in zip(history.series, groups, strict=False)}


def latest(line: Line, bars: int) -> Line:
    """With each bar's reach counted back to the last fresh start, or to the cut."""
    line = line[max(len(line) - bars, 0) :]
    places = np.arange(len(line))
    return Line(line.ends_us, line.values, places - np.maximum.accumulate(np.where(line.reach == 0, places, 0)))


def tamed(line: Line) -> Line:
    """With a wild value, such as a sensor's 9999, replaced by the one before. It would set every scale."""
    low, high = np.quantile(line.values, 0.01, method="higher"), np.quantile(line.values, 0.99, method="lower")
    sound = (low == high) | (np.abs(line.values - (low + high) / 2) <= _WILD * (high - low))
    sources = np.maximum.accumulate(np.where(sound, np.arange(len(line)), sound.argmax()))
    return Line(line.ends_us, line.values[sources], line.reach)
