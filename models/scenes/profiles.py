"""What a library keeps of each pattern."""

from collections.abc import Sequence

import numpy as np

from ...schemas.library.scenes import SceneChannel, SceneExample, ScenePattern
from ..bars.grid import starts_of
from .dating import bar_ends
from .patterns import nearest_centres
from .segments import END, PEAK, START
from .sighting import Sighting

_NOVEL_BEYOND = 99  # percent of a pattern's members


def profiles_of(
    sightings: list[Sighting], points: np.ndarray, centres: np.ndarray, channels: list[SceneChannel]
) -> list[ScenePattern]:
    if not len(centres):
        return []
    nearest, distances = nearest_centres(points, centres)
    counts = [len(seen.scenes) for seen in sightings]
    owners, firsts = np.repeat(np.arange(len(counts)), counts), np.cumsum([0, *counts])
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
            example=example_of(sightings[owners[typical]], typical - firsts[owners[typical]], channels),
        )
        patterns.append(pattern)
    return patterns


def example_of(seen: Sighting, index: int, channels: Sequence[SceneChannel]) -> SceneExample:
    track, scene, shapes = seen.track, seen.scenes[index], []
    for channel, heights, segment in zip(channels, track.heights, scene, strict=True):
        rows = np.arange(segment[START], segment[END] + 1)
        rows = rows[~np.isnan(heights[rows])]
        bars, deviations = track.places[rows] - track.places[scene[0, PEAK]], heights[rows].round(3)
        shapes.append(list(zip(bars.tolist(), (-deviations if channel.trough else deviations).tolist(), strict=True)))
    peak_us = starts_of(track.grid, bar_ends(track, scene[None])[0, 0] - 1)[1]
    return SceneExample(series=seen.series, peak_us=peak_us, shapes=shapes)
