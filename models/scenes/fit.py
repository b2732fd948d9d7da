"""Finds every scene of whole histories at once, and fits the model to them."""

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
from ..parallel import Communicator, ParallelMap, serial_map
from ..task import FitInput, FitOutput
from .baseline import SeriesBars, fit_tracks
from .features import fit_standardisation, scene_features
from .patterns import SceneClassifier, find_centres, profiles_of
from .significance import shift_test
from .track import SeriesScenes, bar_ends


@dataclass(frozen=True)
class SceneSearch:
    model: SceneModel
    sightings: list[SeriesScenes]

    @property
    def catalogue(self) -> SceneClassifier:
        return SceneClassifier(self.model, self.sightings[0].track.grid)

    def records(self) -> list[dict[str, Any]]:
        """In order of time, and then of series."""
        names = []
        parts = []
        for seen in self.sightings:
            names += [seen.series] * len(seen.scenes)
            parts.append((*seen.track.closings(seen.scenes), bar_ends(seen.track, seen.scenes), seen.features))
        times_us, is_final, ends_us, features = map(np.concatenate, zip(*parts, strict=True))
        records = self.catalogue.records(names, times_us, ends_us, features)
        for index in np.flatnonzero(~is_final):
            records[index]["final"] = False
        return [records[index] for index in np.argsort(times_us, kind="stable").tolist()]


def search_scenes(
    bars: Mapping[str, SeriesBars],
    names: Sequence[str],
    layout: Layout,
    settings: Scenes,
    *,
    positions: Mapping[str, tuple[float, float]] | None = None,
    serves_any: bool = False,
    seed: int = 0,
    spread: ParallelMap = serial_map,
) -> SceneSearch:
    """`bars` holds at least one series of the layout's B bars, and `names` their channels."""
    refuse_angles(names, layout)
    channels, scales, tracks = fit_tracks(list(bars.values()), names, layout, settings, spread)
    positions = {series: positions[series] for series in bars} if positions else {}
    sightings = []
    for series, track in zip(bars, tracks, strict=True):
        scenes = track.scenes()
        features = scene_features(track, scenes, settings.scene_calendar, positions.get(series, ()))
        sightings.append(SeriesScenes(series, track, scenes, features))

    features = np.concatenate([seen.features for seen in sightings])
    means, weights = fit_standardisation(
        features, feature_blocks(len(names), len(settings.scene_calendar), bool(positions))
    )
    points = (features - means) * weights
    model = SceneModel(
        channels=channels,
        reach=settings.scene_reach,
        smoothing=settings.scene_smoothing,
        gaps=tracks[0].rules.gaps,
        segments=settings.scene_segments,
        calendar=list(settings.scene_calendar),
        scales=dict(zip(bars, scales, strict=True)),
        serves_any=serves_any and len(bars) == 1,
        positions=positions,
        means=means.tolist(),
        weights=weights.tolist(),
        patterns=profiles_of(sightings, points, find_centres(points, settings.patterns, seed, spread), channels),
        chance=shift_test(sightings, layout.layers.step, settings.scene_season, seed, spread),
    )
    return SceneSearch(model, sightings)


# MERGED miner/scenes/fitting.py: Fits the scenes of a library, to the B bars that a worker would see.


def fit(given: FitInput) -> FitOutput:
    """Fits the scenes task. Its side input is each series' position."""
    (settings,) = given.settings
    event_model, model = fit_scenes(
        given.history, given.holdout_from_us, given.layout, settings, given.seed, given.comm, given.side_input
    )
    return FitOutput(model, event_model)


def fit_scenes(
    history: History,
    check_from_us: int,
    layout: Layout,
    settings: Scenes,
    seed: int,
    team: Communicator,
    positions: Mapping[str, tuple[float, float]],
) -> tuple[SceneModel, SceneModel]:
    """The model of the bars before the check, and the same with a scale for each series that came mostly after them.

    Series are pooled, each on its own scale. One that is not among them gets no scenes, unless none was named.
    """
    names = settings.chain(layout)
    known = channel_names(layout)
    columns = [FIRST_CHANNEL + known.index(name) for name in names]
    team.progress.stage("finding scenes")
    closes = [
        (rows, trails.time_us.copy(), trails.values[:, -1, columns])
        for rows, trails in lookbacks_of(history, layout, 1)
    ]
    if not closes:
        raise TercetError(f"too little history for scenes: no bar of {layout.layers.step} has closed")
    bars = by_series(list(history.series), *map(np.concatenate, zip(*closes, strict=True)))
    counts = {name: int(np.searchsorted(own.ends_us, check_from_us, side="right")) for name, own in bars.items()}
    early = {name: SeriesBars(*(column[:count] for column in bars[name])) for name, count in counts.items() if count}
    checked = search_scenes(
        early,
        names,
        layout,
        settings,
        positions=positions,
        serves_any=not history.named,
        seed=seed,
        spread=team.parallel_map,
    ).model
    late = {name: own for name, own in bars.items() if 2 * counts[name] < len(own.ends_us)}
    if not late:
        return checked, checked
    scales = checked.scales | dict(
        zip(late, fit_tracks(list(late.values()), names, layout, settings, team.parallel_map)[1], strict=True)
    )
    placed = {name: positions[name] for name in scales if positions}
    return checked, checked.model_copy(update={"scales": scales, "positions": placed})


def by_series(names: list[str], rows: np.ndarray, ends_us: np.ndarray, values: np.ndarray) -> dict[str, SeriesBars]:
    """From bars in order of time, whose `rows` index the names. A series that has none is left out."""
    parts = zip(names, group_rows(rows, len(names)), strict=True)
    return {name: SeriesBars(ends_us[own], values[own]) for name, own in parts if len(own)}
