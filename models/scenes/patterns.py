"""Sorts scenes into patterns, and finds a new scene's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas.library.scenes import SceneChannel, SceneExample, SceneModel, ScenePattern
from ...schemas.records import RECORD_VERSION
from ...schemas.time import iso
from ..bars.grid import Grid, bar_starts
from ..dtw.kmeans import cluster
from ..parallel import ParallelMap
from .features import scene_features
from .heights import scale_rows
from .segments import END, PEAK, START, SegmentRules
from .track import SeriesScenes, Track, bar_ends

_STARTS = 10
_MOST_ROUNDS = 300


def pattern_name(index: int) -> str:
    return f"S{index + 1}"


def find_centres(points: np.ndarray, count: int, seed: int, spread: ParallelMap) -> np.ndarray:
    """At most `count`, each with members, the most common first."""
    if not len(points):
        return points
    # Between windows of a single point, DTW is the Euclidean distance.
    found = cluster(points[:, None], None, count, 0, seed, spread, starts=_STARTS, rounds=_MOST_ROUNDS, momentum=False)
    centres = found.centres[np.unique(found.labels), 0].astype(np.float64)
    sizes = np.bincount(nearest_centres(points, centres)[0], minlength=len(centres))
    return centres[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]


def nearest_centres(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centre, and its distance."""
    squared = np.column_stack([np.square(points - centre).sum(axis=1) for centre in centres])
    return squared.argmin(axis=1), np.sqrt(squared.min(axis=1))


# MERGED models/scenes/profiles.py: What a library keeps of each pattern.

_NOVEL_BEYOND = 99  # percent of a pattern's members


def profiles_of(
    sightings: list[SeriesScenes], points: np.ndarray, centres: np.ndarray, channels: list[SceneChannel]
) -> list[ScenePattern]:
    if not len(centres):
        return []
    nearest, distances = nearest_centres(points, centres)
    counts = [len(seen.scenes) for seen in sightings]
    owners = np.repeat(np.arange(len(counts)), counts)
    firsts = np.cumsum([0, *counts])
    places = np.concatenate([seen.track.places[seen.scenes[:, :, START:]] for seen in sightings])
    starts, peaks, ends = places.transpose(2, 0, 1)
    patterns = []
    for index, centre in enumerate(centres):
        members = np.flatnonzero(nearest == index)
        typical = members[distances[members].argmin()]
        pattern = ScenePattern(
            centre=centre.tolist(),
            count=len(members),
            radius=np.percentile(distances[members], _NOVEL_BEYOND, method="higher"),
            lags=np.median(peaks[members] - peaks[members, :1], axis=0).tolist(),
            lengths=np.median(ends[members] - starts[members] + 1, axis=0).tolist(),
            example=scene_example(sightings[owners[typical]], typical - firsts[owners[typical]], channels),
        )
        patterns.append(pattern)
    return patterns


def scene_example(seen: SeriesScenes, index: int, channels: Sequence[SceneChannel]) -> SceneExample:
    track = seen.track
    scene = seen.scenes[index]
    shapes = []
    for channel, heights, segment in zip(channels, track.heights, scene, strict=True):
        rows = np.arange(segment[START], segment[END] + 1)
        rows = rows[~np.isnan(heights[rows])]
        bars = track.places[rows] - track.places[scene[0, PEAK]]
        deviations = heights[rows].round(3)
        shapes.append(list(zip(bars.tolist(), (-deviations if channel.trough else deviations).tolist(), strict=True)))
    peak_us = bar_starts(track.grid, bar_ends(track, scene[None])[0, 0] - 1)[1]
    return SceneExample(series=seen.series, peak_us=peak_us, shapes=shapes)


# MERGED models/scenes/catalogue.py: A fitted model at work: each series' scale, and the records of its scenes.


class SceneClassifier:
    def __init__(self, model: SceneModel, grid: Grid) -> None:
        self.model = model
        self.grid = grid
        self.rules = SegmentRules(model.reach, model.smoothing, model.gaps, model.segments == "window")
        self.names = [channel.name for channel in model.channels]
        self.scales = scale_rows(model.channels, list(model.scales.values()), model.reach)
        self._rows = {series: row for row, series in enumerate(model.scales)}
        self._positions = [model.positions.get(series, ()) for series in model.scales]
        self._means = np.array(model.means)
        self._weights = np.array(model.weights)
        self._centres = np.array([pattern.centre for pattern in model.patterns])
        self._radii = np.array([pattern.radius for pattern in model.patterns])

    def rows_of(self, series: Sequence[str]) -> np.ndarray:
        """Each one's row in `scales`, or -1 if it is not served."""
        if self.model.serves_any:
            return np.zeros(len(series), np.int64)
        return np.array([self._rows.get(name, -1) for name in series], np.int64)

    def features(self, row: int, track: Track, scenes: np.ndarray) -> np.ndarray:
        return scene_features(track, scenes, self.model.calendar, self._positions[row])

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
        starts = _spelled(bar_starts(self.grid, ends_us.ravel() - 1)).reshape(ends_us.shape).tolist()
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
