"""A fitted model at work: each series' scale, and the records of its scenes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas.library.scenes import SceneModel
from ...schemas.records import RECORD_VERSION
from ...schemas.times import iso
from ..bars.grid import Grid, starts_of
from .features import features_of
from .patterns import nearest_centres, pattern_name
from .scales import scale_rows
from .segments import Rules
from .track import Track


class Catalogue:
    def __init__(self, model: SceneModel, grid: Grid) -> None:
        self.model, self.grid = model, grid
        self.rules = Rules(model.reach, model.smoothing, model.gaps, model.segments == "window")
        self.names = [channel.name for channel in model.channels]
        self.scales = scale_rows(model.channels, list(model.scales.values()), model.reach)
        self._rows = {series: row for row, series in enumerate(model.scales)}
        self._positions = [model.positions.get(series, ()) for series in model.scales]
        self._means, self._weights = np.array(model.means), np.array(model.weights)
        self._centres = np.array([pattern.centre for pattern in model.patterns])
        self._radii = np.array([pattern.radius for pattern in model.patterns])

    def rows_of(self, series: Sequence[str]) -> np.ndarray:
        """Each one's row in `scales`, or -1 if it is not served."""
        if self.model.serves_any:
            return np.zeros(len(series), np.int64)
        return np.array([self._rows.get(name, -1) for name in series], np.int64)

    def features(self, row: int, track: Track, scenes: np.ndarray) -> np.ndarray:
        return features_of(track, scenes, self.model.calendar, self._positions[row])

    def judge(self, features: np.ndarray) -> tuple[list[str | None], list[bool]]:
        """Each scene's pattern, and whether it is novel."""
        if not self.model.patterns:
            return [None] * len(features), [True] * len(features)
        nearest, distances = nearest_centres((features - self._means) * self._weights, self._centres)
        return list(map(pattern_name, nearest.tolist())), (distances > self._radii[nearest]).tolist()

    def records(
        self, series: Sequence[str], times_us: np.ndarray, ends_us: np.ndarray, features: np.ndarray
    ) -> list[dict[str, Any]]:
        """The arguments have a row for each scene. `ends_us` is as `bar_ends` gives it."""
        starts = _spelled(starts_of(self.grid, ends_us.ravel() - 1)).reshape(ends_us.shape).tolist()
        return [
            {
                "version": RECORD_VERSION,
                "series": name,
                "time": time,
                "pattern": pattern,
                "novel": novel,
                "channels": {
                    channel: {"start": start, "peak": peak, "end": end}
                    for channel, (start, peak, end) in zip(self.names, segments, strict=True)
                },
            }
            for name, time, segments, pattern, novel in zip(
                series, _spelled(times_us).tolist(), starts, *self.judge(features), strict=True
            )
        ]


def _spelled(times_us: np.ndarray) -> np.ndarray:
    """As `iso` spells them. numpy is several times as quick, and agrees on whole seconds."""
    if (times_us % 1_000_000).any():
        return np.array(list(map(iso, times_us.tolist())))
    return np.datetime_as_string(times_us.astype("M8[us]"), "s", "UTC")
