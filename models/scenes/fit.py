"""Finds every scene of a whole history at once, and fits the scene model to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library.scenes import SceneModel, feature_blocks
from ...schemas.settings import Layout
from ...schemas.settings.tasks import Scenes, channel_names, refuse_angles
from ..bars.tables import FIRST_CHANNEL
from ..history import History, group_rows, lookbacks_of
from ..parallel import ParallelMap, serial_map
from ..task import FitInput, FitOutput
from .baseline import SeriesBars, fit_tracks
from .features import fit_standardisation, scene_features
from .patterns import SceneClassifier, find_centres, summarise_patterns
from .significance import shift_test
from .track import SeriesScenes

Positions = Mapping[str, tuple[float, float]]
"""Each series' latitude and longitude. It is empty if position is not a feature."""


@dataclass(frozen=True)
class SceneSearch:
    """The scenes that were found in a history, and the model that was fitted to them."""

    model: SceneModel
    by_series: list[SeriesScenes]

    @property
    def classifier(self) -> SceneClassifier:
        """The model, ready to assign scenes to patterns."""
        return SceneClassifier(self.model, self.by_series[0].track.grid)

    def records(self) -> list[dict[str, Any]]:
        """Returns the scenes' records, in order of time and then of series."""
        series = [found.series for found in self.by_series for _ in found.scenes]
        final_times = [found.track.final_times(found.scenes) for found in self.by_series]
        times_us, is_final = map(np.concatenate, zip(*final_times, strict=True))
        segment_times = np.concatenate([found.track.segment_times(found.scenes) for found in self.by_series])
        features = np.concatenate([found.features for found in self.by_series])
        records = self.classifier.records(series, times_us, segment_times, features)
        for index in np.flatnonzero(~is_final):
            records[index]["final"] = False
        return [records[index] for index in np.argsort(times_us, kind="stable").tolist()]


def search_scenes(
    bars: Mapping[str, SeriesBars],
    names: Sequence[str],
    layout: Layout,
    settings: Scenes,
    *,
    positions: Positions | None = None,
    serves_any: bool = False,
    seed: int = 0,
    parallel_map: ParallelMap = serial_map,
) -> SceneSearch:
    """Runs the whole method on the B bars of one or more series, whose channels have these `names`.

    With `serves_any`, the scale of a lone series will serve a series of any name.
    """
    refuse_angles(names, layout)
    channels, scales, tracks = fit_tracks(list(bars.values()), names, layout, settings, parallel_map)
    positions = {series: positions[series] for series in bars} if positions else {}
    by_series = []
    for series, track in zip(bars, tracks, strict=True):
        scenes = track.link_scenes()
        features = scene_features(track, scenes, settings.scene_calendar, positions.get(series, ()))
        by_series.append(SeriesScenes(series, track, scenes, features))

    all_features = np.concatenate([found.features for found in by_series])
    blocks = feature_blocks(len(names), len(settings.scene_calendar), bool(positions))
    means, weights = fit_standardisation(all_features, blocks)
    points = (all_features - means) * weights
    centres = find_centres(points, settings.patterns, seed, parallel_map)
    model = SceneModel(
        channels=channels,
        reach=settings.scene_reach,
        smoothing=settings.scene_smoothing,
        gaps=tracks[0].rules.max_missing,
        segments=settings.scene_segments,
        calendar=list(settings.scene_calendar),
        scales=dict(zip(bars, scales, strict=True)),
        serves_any=serves_any and len(bars) == 1,
        positions=positions,
        means=means.tolist(),
        weights=weights.tolist(),
        patterns=summarise_patterns(by_series, points, centres, channels),
        chance=shift_test(by_series, layout.layers.step, settings.scene_season, seed, parallel_map),
    )
    return SceneSearch(model, by_series)


def fit(given: FitInput) -> FitOutput:
    """Fits the scene task, to the B bars that a worker would see. Its side input is each series' position.

    The patterns, and the events for themes, come from a model of the bars before the holdout. The library's model adds
    a scale for each series whose bars lie mostly in the holdout, since a series without a scale gets no scenes.
    """
    (settings,) = given.settings
    layout = given.layout
    positions: Positions | None = given.side_input
    names = settings.chain(layout)
    given.comm.progress.stage("finding scenes")

    training = {}
    late = {}
    for name, series in _closed_bars(given.history, layout, names).items():
        count = int(np.searchsorted(series.ends_us, given.holdout_from_us, side="right"))
        if count:
            training[name] = SeriesBars(series.ends_us[:count], series.values[:count])
        if 2 * count < len(series.ends_us):
            late[name] = series

    model = search_scenes(
        training,
        names,
        layout,
        settings,
        positions=positions,
        serves_any=not given.history.named,
        seed=given.seed,
        parallel_map=given.comm.parallel_map,
    ).model
    if not late:
        return FitOutput(model, event_model=model)
    late_scales = fit_tracks(list(late.values()), names, layout, settings, given.comm.parallel_map).scales
    scales = model.scales | dict(zip(late, late_scales, strict=True))
    positions = {name: positions[name] for name in scales} if positions else {}
    return FitOutput(model.model_copy(update={"scales": scales, "positions": positions}), event_model=model)


def _closed_bars(history: History, layout: Layout, names: Sequence[str]) -> dict[str, SeriesBars]:
    """Returns these channels of each series' B bars."""
    columns = [FIRST_CHANNEL + channel_names(layout).index(name) for name in names]
    batches = [
        (series, lookbacks.time_us.copy(), lookbacks.values[:, -1, columns])
        for series, lookbacks in lookbacks_of(history, layout, 1)
    ]
    if not batches:
        raise TercetError(f"too little history for scenes: no bar of {layout.layers.step} has closed")
    series, ends_us, values = map(np.concatenate, zip(*batches, strict=True))
    return split_by_series(list(history.series), series, ends_us, values)


def split_by_series(
    names: list[str], series: np.ndarray, ends_us: np.ndarray, values: np.ndarray
) -> dict[str, SeriesBars]:
    """Groups bars by series, where `series` holds each bar's index into `names`. A series with no bars is left out."""
    groups = zip(names, group_rows(series, len(names)), strict=True)
    return {name: SeriesBars(ends_us[rows], values[rows]) for name, rows in groups if len(rows)}
