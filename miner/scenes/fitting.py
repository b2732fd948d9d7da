"""Fits the scenes of a library, to the B bars that a worker would see."""

import numpy as np

from ...models.scenes.scaling import SeriesBars
from ...models.scenes.survey import survey
from ...models.windows.trails import FIRST_CHANNEL
from ...schemas.errors import TercetError
from ...schemas.library.scenes import SceneModel
from ...schemas.settings.scenes import channel_names
from ..history import History
from ..job import Job
from ..team import Team
from ..trails import trails_of
from .stations import positions_of


def fit_scenes(history: History, job: Job, team: Team) -> SceneModel:
    """Series are pooled, each on its own scale. One that is not among them gets no scenes, unless none was named."""
    names, known = job.scenes.chain(job.layout), channel_names(job.layout)
    columns = [FIRST_CHANNEL + known.index(name) for name in names]
    team.progress.stage("finding scenes")
    positions = positions_of(list(history.series), job.scenes.scene_stations)
    closes = [
        (rows, trails.time_us.copy(), trails.values[:, -1, columns])
        for rows, trails in trails_of(history, job.layout, 1)
    ]
    if not closes:
        raise TercetError(f"too little history for scenes: no bar of {job.layout.layers.step} has closed")
    bars = by_series(list(history.series), *map(np.concatenate, zip(*closes, strict=True)))
    return survey(
        bars,
        names,
        job.layout,
        job.scenes,
        positions=positions,
        serves_any=not history.named,
        seed=job.mining.seed,
        spread=team.spread,
    ).model


def by_series(names: list[str], rows: np.ndarray, ends_us: np.ndarray, values: np.ndarray) -> dict[str, SeriesBars]:
    """From bars in order of time, whose `rows` index the names. A series that has none is left out."""
    order = np.argsort(rows, kind="stable")
    parts = np.split(order, np.searchsorted(rows[order], np.arange(1, len(names))))
    return {name: SeriesBars(ends_us[own], values[own]) for name, own in zip(names, parts, strict=True) if len(own)}
