"""Puts each series on its own scale, and cuts its segments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import SceneChannel
from ...schemas.settings.scenes import Scenes
from ..bars.grid import Grid
from ..spread import Spread
from .catalogue import scale_of
from .heights import measure
from .placing import places_of
from .segments import CHANNEL, PEAK, Rules, find_segments
from .thresholds import USUAL_THRESHOLD, threshold_above_noise
from .track import Track


class SeriesBars(NamedTuple):
    ends_us: np.ndarray
    """Rising. Missing bars are left out."""
    values: np.ndarray
    """(bars, channels), in the order of linking. NaN where a bar lacks a channel."""


def tracks_of(
    bars: list[SeriesBars], names: Sequence[str], grid: Grid, settings: Scenes, spread: Spread
) -> tuple[list[SceneChannel], list[np.ndarray], list[Track]]:
    """Each series is measured on its own, and the thresholds are chosen over all."""
    rules = Rules(
        settings.scene_reach, settings.scene_smoothing, settings.scene_gaps, settings.scene_segments == "window"
    )
    logs, threshold = [name in settings.scene_logs for name in names], settings.scene_threshold or USUAL_THRESHOLD
    channels = [
        SceneChannel(name=name, trough=name in settings.scene_troughs, logarithm=log, threshold=threshold)
        for name, log in zip(names, logs, strict=True)
    ]
    places = [places_of(grid, own.ends_us) for own in bars]
    scales = spread(lambda row: measure(places[row], bars[row].values, rules.smoothing, logs), len(bars))
    tracks = [
        Track.of(rules, own.ends_us, numbers, own.values, scale_of(channels, measured))
        for own, numbers, measured in zip(bars, places, scales, strict=True)
    ]
    if settings.scene_threshold is None:
        raised = np.array(list(map(threshold_above_noise, peak_heights(tracks, False), peak_heights(tracks, True))))
        channels = [
            one.model_copy(update={"threshold": own}) for one, own in zip(channels, raised.tolist(), strict=True)
        ]
        tracks = [track.above(raised) for track in tracks]
    return channels, scales, tracks


def peak_heights(tracks: Sequence[Track], mirrored: bool) -> list[np.ndarray]:
    """For each channel, the heights of all its peaks above the usual threshold, or of those that it has upside down."""
    owners, tops = [], []
    for track in tracks:
        heights = -track.heights if mirrored else track.heights
        segments = find_segments(track.places, heights, np.full(len(heights), USUAL_THRESHOLD), track.rules)
        owners.append(segments[:, CHANNEL])
        tops.append(heights[segments[:, CHANNEL], segments[:, PEAK]])
    owner, top = np.concatenate(owners), np.concatenate(tops)
    return [top[owner == channel] for channel in range(len(tracks[0].heights))]
