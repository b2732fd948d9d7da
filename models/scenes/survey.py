"""Finds every scene of whole histories at once, and fits the model to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schemas.library.scenes import SceneModel, feature_blocks
from ...schemas.settings import Layout
from ...schemas.settings.scenes import Scenes
from ..bars.grid import Grid, make_grid
from ..spread import Spread, alone
from .catalogue import Catalogue
from .chance import chance_of
from .dating import bar_ends
from .features import features_of, standardising
from .patterns import find_centres
from .profiles import profiles_of
from .scaling import SeriesBars, tracks_of
from .sighting import Sighting


@dataclass(frozen=True)
class Survey:
    model: SceneModel
    grid: Grid
    sightings: list[Sighting]

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.model, self.grid)

    def records(self, unfinished: bool = False) -> list[dict[str, Any]]:
        """In order of time, and then of series. Unfinished chains get the time of their series' last close."""
        names, parts = [], []
        for seen in self.sightings:
            count, track = len(seen.scenes) if unfinished else seen.finished, seen.track
            closing = np.minimum(track.closing_rows(seen.scenes[:count]), len(track.places) - 1)
            names += [seen.series] * count
            parts.append((track.ends_us[closing], bar_ends(track, seen.scenes[:count]), seen.features[:count]))
        times_us, ends_us, features = map(np.concatenate, zip(*parts, strict=True))
        records = self.catalogue.records(names, times_us, ends_us, features)
        return [records[index] for index in np.argsort(times_us, kind="stable").tolist()]


def survey(
    bars: Mapping[str, SeriesBars],
    names: Sequence[str],
    layout: Layout,
    settings: Scenes,
    *,
    positions: Mapping[str, tuple[float, float]] | None = None,
    serves_any: bool = False,
    seed: int = 0,
    spread: Spread = alone,
) -> Survey:
    """`bars` holds at least one series of the layout's B bars, and `names` their channels."""
    grid = make_grid(layout.layers.step, layout.timezone, layout.session_start_us)
    channels, scales, tracks = tracks_of(list(bars.values()), names, grid, settings, spread)
    positions = {series: positions[series] for series in bars} if positions else {}
    sightings = []
    for series, track in zip(bars, tracks, strict=True):
        features = features_of(
            track, scenes := track.scenes(), grid, settings.scene_calendar, positions.get(series, ())
        )
        sightings.append(Sighting(series, track, scenes, features))

    features = np.concatenate([seen.features[: seen.finished] for seen in sightings])
    means, weights = standardising(features, feature_blocks(len(names), len(settings.scene_calendar), bool(positions)))
    points = (features - means) * weights
    model = SceneModel(
        channels=channels,
        reach=settings.scene_reach,
        smoothing=settings.scene_smoothing,
        gaps=settings.scene_gaps,
        segments=settings.scene_segments,
        calendar=list(settings.scene_calendar),
        scales={series: measured.tolist() for series, measured in zip(bars, scales, strict=True)},
        serves_any=serves_any and len(bars) == 1,
        positions=positions,
        means=means.tolist(),
        weights=weights.tolist(),
        patterns=profiles_of(sightings, points, find_centres(points, settings.patterns, seed, spread), channels, grid),
        chance=chance_of(sightings, layout.layers.step, settings.scene_season, seed, spread),
    )
    return Survey(model, grid, sightings)
