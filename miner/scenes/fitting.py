"""Fits the scenes of a library, to the B bars that a worker would see."""

import numpy as np

from ...models.scenes.scaling import SeriesBars, tracks_of
from ...models.scenes.survey import survey
from ...models.windows.trails import FIRST_CHANNEL
from ...schemas.errors import TercetError
from ...schemas.library.scenes import SceneModel
from ...schemas.settings.scenes import channel_names
from ..history import History, rows_by_number
from ..job import Job
from ..team import Team
from ..trails import trails_of
from .stations import positions_of


def fit_scenes(history: History, check_from_us: int, job: Job, team: Team) -> tuple[SceneModel, SceneModel]:
    """The model of the bars before the check, and the same with a scale for each series that came mostly after them.

    Series are pooled, each on its own scale. One that is not among them gets no scenes, unless none was named.
    """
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
    counts = {name: int(np.searchsorted(own.ends_us, check_from_us, side="right")) for name, own in bars.items()}
    early = {name: SeriesBars(*(column[:count] for column in bars[name])) for name, count in counts.items() if count}
    checked = survey(
        early,
        names,
        job.layout,
        job.scenes,
        positions=positions,
        serves_any=not history.named,
        seed=job.mining.seed,
        spread=team.spread,
    ).model
    late = {name: own for name, own in bars.items() if 2 * counts[name] < len(own.ends_us)}
    if not late:
        return checked, checked
    scales = checked.scales | dict(
        zip(late, tracks_of(list(late.values()), names, job.layout, job.scenes, team.spread)[1], strict=True)
    )
    placed = {name: positions[name] for name in scales if positions}
    return checked, checked.model_copy(update={"scales": scales, "positions": placed})


def by_series(names: list[str], rows: np.ndarray, ends_us: np.ndarray, values: np.ndarray) -> dict[str, SeriesBars]:
    """From bars in order of time, whose `rows` index the names. A series that has none is left out."""
    parts = zip(names, rows_by_number(rows, len(names)), strict=True)
    return {name: SeriesBars(ends_us[own], values[own]) for name, own in parts if len(own)}
