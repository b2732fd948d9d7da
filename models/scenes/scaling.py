"""Puts each series on its own scale, and cuts its segments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import SceneChannel, SceneScale
from ...schemas.settings import Layout
from ...schemas.settings.scenes import Scenes
from ..bars.grid import grid_of
from ..spread import Spread
from .measuring import gaps_to_allow, measure
from .placing import clock_of
from .scales import scale_rows, stored_scale
from .segments import CHANNEL, PEAK, Rules, find_segments
from .thresholds import USUAL_THRESHOLD, threshold_above_noise
from .track import Track


class SeriesBars(NamedTuple):
    ends_us: np.ndarray
    """Rising. Missing bars are left out."""
    values: np.ndarray
    """(bars, channels), in the order of linking. NaN where a bar lacks a channel."""


def tracks_of(
    bars: list[SeriesBars], names: Sequence[str], layout: Layout, settings: Scenes, spread: Spread
) -> tuple[list[SceneChannel], list[list[SceneScale]], list[Track]]:
    """Each series is measured on its own, and the thresholds are chosen over all."""
    step, threshold = layout.layers.step, settings.scene_threshold or USUAL_THRESHOLD
    grid, levels = grid_of(layout, step), settings.scene_baseline == "auto"
    clocks, reach, gaps = [clock_of(grid, own.ends_us) for own in bars], settings.scene_reach, settings.scene_gaps
    gaps = gaps_to_allow(clocks, [own.values for own in bars], reach) if gaps is None else gaps
    afresh = layout.max_gap_us // step.us + 1
    rules = Rules(reach, settings.scene_smoothing, gaps, settings.scene_segments == "window", afresh)
    channels = [
        SceneChannel(
            name=name, trough=name in settings.scene_troughs, logarithm=name in settings.scene_logs, threshold=threshold
        )
        for name in names
    ]

    def measured(row: int) -> np.ndarray:
        lines = zip(bars[row].values.T, channels, strict=True)
        return np.array([measure(clocks[row], line, rules, one.logarithm, one.trough, levels) for line, one in lines])

    scales = [list(map(stored_scale, rows)) for rows in spread(measured, len(bars))]
    parts = zip(clocks, bars, scale_rows(channels, scales, rules.reach), strict=True)
    tracks = [Track.of(rules, clock, own.values, scale) for clock, own, scale in parts]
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
