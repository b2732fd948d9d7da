"""Finds the stretches of a `SearchTable` that are most like an example, and describes each one."""

from typing import Any, NamedTuple

import numpy as np

from ...schemas.time import iso
from ...schemas.watches import Example
from ..dtw.scan import ROUNDING, Query, Spans
from ..dtw.subsequence import Subsequences, nearest_subsequences
from ..jit import kernel
from .table import SearchTable

FLAT_SHARE = 0.1
"""A window is flat if its deviation is under this share of both the example's and its series' usual move.

Z-normalising it would blow its noise up into a shape.
"""


class Stretch(NamedTuple):
    """Some raw values, as (bars, channels), and those that followed them."""

    values: np.ndarray
    following: np.ndarray


def deviations(values: np.ndarray) -> np.ndarray:
    """Returns the standard deviation of each channel of (bars, channels) values, or 0 if it is only rounding."""
    return np.array([_mean_and_deviation(np.array(column, np.float64))[1] for column in values.T])


def make_query(example: Example) -> Query:
    """Returns the example z-normalised, and the normalisation of windows that its `compare` asks for."""
    columns = [np.array(column, np.float64) for column in zip(*example.values, strict=True)]
    length = len(example.values)
    points = np.zeros((length, len(columns)))
    centres = []
    units = []
    flat_limits = []
    for channel, column in enumerate(columns):
        mean, deviation = _mean_and_deviation(column)
        if deviation:
            points[:, channel] = (column - column[-1] - mean) / deviation
        centres.append(column[-1] + mean if example.compare == "level" else np.nan)
        units.append(np.nan if example.compare == "shape" else deviation or 1.0)  # a flat channel keeps its own units
        flat_limits.append(FLAT_SHARE * deviation if deviation else np.inf)
    radius = min(round(example.warp * length), length - 1)
    return Query(points, np.array(centres), np.array(units), np.array(flat_limits), radius)


@kernel
def _mean_and_deviation(values: np.ndarray) -> tuple[float, float]:
    """Returns the mean less the last value, and the standard deviation, or 0 if that is only rounding."""
    total = 0.0
    for value in values:
        total += value - values[-1]
    mean = total / len(values)
    squares = 0.0
    for value in values:
        squares += (value - values[-1] - mean) ** 2
    deviation = np.sqrt(squares / len(values))
    return mean, deviation if deviation > ROUNDING * abs(values[-1]) else 0.0


def normalised(stretch: Stretch, query: Query) -> np.ndarray:
    """Returns a stretch as it is compared with the query, and then what followed it on the same scale."""
    centres = np.where(np.isnan(query.centres), stretch.values.mean(axis=0), query.centres)
    units = np.where(np.isnan(query.units), deviations(stretch.values), query.units)
    return (np.vstack(stretch) - centres) / np.where(units > 0, units, 1)


def find_nearest(
    table: SearchTable, example: Example, own_bars: range, among: str, count: int, within: float = np.inf
) -> Subsequences:
    """Searches the series that match `among`. No match overlaps `own_bars`, which are the example's, if it has any."""
    length = len(example.values)
    borders = np.union1d(table.run_borders, [own_bars.start, own_bars.stop]) if own_bars else table.run_borders
    firsts = borders[:-1]
    series = table.series_of(firsts)
    is_searched = table.matching(among)[series]
    if own_bars:
        is_searched &= (firsts < own_bars.start) | (firsts >= own_bars.stop)
    stops = np.where(is_searched, borders[1:] - (length - 1), firsts)
    spans = Spans(firsts, stops, FLAT_SHARE * table.usual_moves().take(series, axis=0))
    return nearest_subsequences(table.values, spans, make_query(example), count, within)


def stretch_at(table: SearchTable, first: int, length: int, ahead: int) -> Stretch:
    """Returns the bars from `first`, and up to `ahead` more of the same run."""
    stop = first + length
    following_stop = min(stop + ahead, table.run_stop(stop - 1))
    return Stretch(table.values[:, first:stop].T.copy(), table.values[:, stop:following_stop].T.copy())


def describe_matches(table: SearchTable, found: Subsequences, stretches: list[Stretch]) -> list[dict[str, Any]]:
    """Returns a record for each match, ready for JSON."""
    series = table.series_of(found.firsts).tolist()
    starts_us = table.starts_us(found.firsts).tolist()
    records = []
    for row, stretch in enumerate(stretches):
        values = stretch.values[:, 0]
        distance = float(found.distances[row])
        records.append(
            {
                "series": table.names[series[row]],
                "start": iso(starts_us[row]),
                "end": iso(int(table.ends_us[found.firsts[row] + len(values) - 1])),
                "distance": round(distance, 6),
                "relative_distance": round(distance / found.median_distance, 4) if found.median_distance > 0 else None,
                "share_as_close": float(f"{found.as_close[row] / found.windows:.3g}"),
                "level": significant(values.mean()),
                "size": significant(values.std()),
                "followed": _describe_following(values[-1], stretch.following[:, 0]),
            }
        )
    return records


def _describe_following(last: float, following: np.ndarray) -> dict[str, Any] | None:
    if not len(following):
        return None
    return {
        "bars": len(following),
        "change": significant(following[-1] - last),
        "low": significant(following.min()),
        "high": significant(following.max()),
    }


def significant(value: float) -> float:
    """Rounds a value for a record, to 12 digits."""
    return float(f"{value:.12g}")
