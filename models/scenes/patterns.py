"""Clusters scenes into patterns, and gives a new scene its pattern and its record."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas.library.scenes import SceneChannel, SceneExample, SceneModel, ScenePattern
from ...schemas.records import RECORD_VERSION
from ..bars.grid import Grid, bar_starts
from ..dtw.kmeans import cluster
from ..parallel import ParallelMap
from ..times import iso_times
from .features import scene_features
from .heights import pack_scales
from .segments import END, PEAK, START, SegmentRules
from .track import SeriesScenes, Track

UNKNOWN_SERIES = -1

_KMEANS_STARTS = 10
_MAX_KMEANS_ROUNDS = 300
_RADIUS_PERCENTILE = 99  # of the distances of a pattern's members. A scene beyond it is novel


def pattern_name(index: int) -> str:
    """Returns the name that a pattern has in records and events: S1, S2 and so on."""
    return f"S{index + 1}"


def find_centres(points: np.ndarray, count: int, seed: int, parallel_map: ParallelMap) -> np.ndarray:
    """Returns at most `count` k-means centres, none without members, the most common first."""
    if not len(points):
        return points
    # Between windows of a single point, DTW is the Euclidean distance.
    clustering = cluster(
        points[:, None],
        None,
        count,
        0,
        seed,
        parallel_map,
        starts=_KMEANS_STARTS,
        rounds=_MAX_KMEANS_ROUNDS,
        momentum=False,
    )
    centres = clustering.centres[np.unique(clustering.labels), 0].astype(np.float64)
    nearest, _ = nearest_centres(points, centres)
    sizes = np.bincount(nearest, minlength=len(centres))
    return centres[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]


def nearest_centres(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the index of each point's nearest centre, and the distance to it."""
    squared = np.column_stack([np.square(points - centre).sum(axis=1) for centre in centres])
    return squared.argmin(axis=1), np.sqrt(squared.min(axis=1))


def summarise_patterns(
    by_series: list[SeriesScenes], points: np.ndarray, centres: np.ndarray, channels: list[SceneChannel]
) -> list[ScenePattern]:
    """Returns what a library stores of each cluster. `points` holds the standardised features of all the scenes."""
    if not len(centres):
        return []
    nearest, distances = nearest_centres(points, centres)
    counts = [len(found.scenes) for found in by_series]
    series_of_scene = np.repeat(np.arange(len(counts)), counts)
    series_offsets = np.cumsum([0, *counts])
    bar_numbers = np.concatenate([found.track.bar_numbers[found.scenes[:, :, START:]] for found in by_series])
    starts, peaks, ends = bar_numbers.transpose(2, 0, 1)

    patterns = []
    for index, centre in enumerate(centres):
        members = np.flatnonzero(nearest == index)
        typical = members[distances[members].argmin()]
        series = series_of_scene[typical]
        pattern = ScenePattern(
            centre=centre.tolist(),
            count=len(members),
            radius=np.percentile(distances[members], _RADIUS_PERCENTILE, method="higher"),
            lags=np.median(peaks[members] - peaks[members, :1], axis=0).tolist(),
            lengths=np.median(ends[members] - starts[members] + 1, axis=0).tolist(),
            example=scene_example(by_series[series], typical - series_offsets[series], channels),
        )
        patterns.append(pattern)
    return patterns


def scene_example(found: SeriesScenes, index: int, channels: Sequence[SceneChannel]) -> SceneExample:
    """Returns the shapes of one scene's segments, for drawing."""
    track = found.track
    scene = found.scenes[index]
    shapes = []
    for channel, heights, segment in zip(channels, track.heights, scene, strict=True):
        rows = np.arange(segment[START], segment[END] + 1)
        rows = rows[~np.isnan(heights[rows])]
        bars = track.bar_numbers[rows] - track.bar_numbers[scene[0, PEAK]]
        rounded = heights[rows].round(3)
        deviations = -rounded if channel.trough else rounded
        shapes.append(list(zip(bars.tolist(), deviations.tolist(), strict=True)))
    first_segment_ends_us = track.segment_times(scene[None])[0, 0]
    _, peak_us, _ = bar_starts(track.grid, first_segment_ends_us - 1)
    return SceneExample(series=found.series, peak_us=peak_us, shapes=shapes)


class SceneClassifier:
    """Applies a fitted model: looks up each series' scale, assigns scenes to patterns, and writes their records."""

    def __init__(self, model: SceneModel, grid: Grid) -> None:
        self.grid = grid
        self.rules = SegmentRules(model.reach, model.smoothing, model.gaps, model.segments == "window")
        self.channel_names = [channel.name for channel in model.channels]
        self.scales = pack_scales(model.channels, list(model.scales.values()), model.reach)
        self._model = model
        self._scale_rows = {series: row for row, series in enumerate(model.scales)}
        self._positions = [model.positions.get(series, ()) for series in model.scales]
        self._means = np.array(model.means)
        self._weights = np.array(model.weights)
        self._centres = np.array([pattern.centre for pattern in model.patterns])
        self._radii = np.array([pattern.radius for pattern in model.patterns])

    def scale_rows(self, series: Sequence[str]) -> np.ndarray:
        """Returns each series' row in `scales`, or `UNKNOWN_SERIES` if the model does not serve it."""
        if self._model.serves_any:
            return np.zeros(len(series), np.int64)
        return np.array([self._scale_rows.get(name, UNKNOWN_SERIES) for name in series], np.int64)

    def features(self, scale_row: int, track: Track, scenes: np.ndarray) -> np.ndarray:
        """Returns the features of one series' scenes."""
        return scene_features(track, scenes, self._model.calendar, self._positions[scale_row])

    def classify(self, features: np.ndarray) -> tuple[list[str | None], list[bool]]:
        """Returns the name of each scene's nearest pattern, and whether the scene is novel."""
        if not self._model.patterns:
            return [None] * len(features), [True] * len(features)
        nearest, distances = nearest_centres((features - self._means) * self._weights, self._centres)
        return list(map(pattern_name, nearest.tolist())), (distances > self._radii[nearest]).tolist()

    def records(
        self, series: Sequence[str], times_us: np.ndarray, segment_ends_us: np.ndarray, features: np.ndarray
    ) -> list[dict[str, Any]]:
        """Returns the scenes' records. Each argument has a row for each scene. See `Track.segment_times`."""
        starts_us = bar_starts(self.grid, segment_ends_us.ravel() - 1)
        segment_times = np.array(iso_times(starts_us), object).reshape(segment_ends_us.shape).tolist()
        patterns, is_novel = self.classify(features)
        rows = zip(series, iso_times(times_us), patterns, is_novel, segment_times, strict=True)
        return [
            {
                "version": RECORD_VERSION,
                "series": name,
                "time": time,
                "pattern": pattern,
                "novel": novel,
                "channels": {
                    channel: {"start": start, "peak": peak, "end": end}
                    for channel, (start, peak, end) in zip(self.channel_names, segments, strict=True)
                },
            }
            for name, time, pattern, novel, segments in rows
        ]
