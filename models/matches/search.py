"""Finds the stretches of a `SearchTable` that are most like an example, and describes each one."""

from typing import Any, NamedTuple

import numpy as np

from ...schemas.time import iso
from ...schemas.watches import Example
from ..dtw.scan import ROUNDING, Query, Spans
from ..dtw.subsequence import Subsequences, nearest_subsequences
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
    deviation = (values - values[-1]).std(axis=0)
    return np.where(deviation > ROUNDING * np.abs(values[-1]), deviation, 0)


def make_query(example: Example) -> Query:
    """Returns the example z-normalised, and the normalisation of windows that its `compare` asks for."""
    values = np.array(example.values)
    own = np.full(values.shape[1], np.nan)
    deviation = deviations(values)
    units = np.where(deviation > 0, deviation, 1)  # a flat channel is compared in its own units
    differences = values - values[-1]
    mean = differences.mean(axis=0)
    return Query(
        points=(differences - mean) / units * (deviation > 0),
        centres=values[-1] + mean if example.compare == "level" else own,
        units=own if example.compare == "shape" else units,
        flat_limits=np.where(deviation > 0, FLAT_SHARE * deviation, np.inf),
        radius=min(round(example.warp * len(values)), len(values) - 1),
    )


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
    is_searched = table.matching(among)[series] & ((firsts < own_bars.start) | (firsts >= own_bars.stop))
    floors = FLAT_SHARE * table.usual_moves()
    spans = Spans(firsts[is_searched], borders[1:][is_searched] - length + 1, floors[series[is_searched]])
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
