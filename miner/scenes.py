"""Seeks the scenes of a file, with no library."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from ..models.bars.tables import FIRST_COVARIATE
from ..models.scenes.baseline import SeriesBars
from ..models.scenes.fit import SceneSearch, by_series, search_scenes
from ..readers.annotations import read_positions
from ..reports.scenes import advise, counted, describe_chance, describe_count, describe_patterns
from ..schemas.errors import TercetError
from ..schemas.library.scenes import SceneModel
from ..schemas.settings import Columns, Layout, Mining, Options
from ..schemas.settings.layout import AGGREGATES, Channel
from ..schemas.settings.tasks import TARGET, Scenes
from ..schemas.time import Span


@dataclass(frozen=True, repr=False)
class SceneReport:
    """Prints as a summary, and shows as the report in a notebook."""

    survey: SceneSearch
    step: Span

    @property
    def model(self) -> SceneModel:
        return self.survey.model

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """As on the `scenes` topic, in order of time."""
        return self.survey.records()

    @cached_property
    def notes(self) -> list[str]:
        lines = advise(self.survey)
        if count := sum("final" in record for record in self.records):
            lines.append(
                f"Not final: {counted(count, 'scene')}. The bars stop too soon after, and more could have changed them."
            )
        return lines

    def __repr__(self) -> str:
        model = self.model
        return "\n".join([describe_count(model), *describe_patterns(model), describe_chance(model.chance), *self.notes])

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html())}" style="width: 100%; height: 720px; border: 0"></iframe>'

    def html(self) -> str:
        from ..reports.scene_page import scene_page

        return scene_page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        try:
            Path(path).write_text(self.html(), encoding="utf-8")
        except OSError as error:
            raise TercetError(f"cannot write the report {path}: {error.strerror}") from None


def search_sources(sources: Sequence[Any], step: str | None, options: Options) -> SceneReport:
    settings = options.get(Scenes)
    layout = Layout.of_step(step, _with_channels(options, settings))
    names = settings.chosen_from([channel.name for channel in layout.channels])
    bars, named = _read_channels(sources, options.get(Columns), layout, names)
    positions = read_positions(list(bars), settings.scene_stations)
    seed = options.get(Mining).seed
    found = search_scenes(bars, names, layout, settings, positions=positions, serves_any=not named, seed=seed)
    return SceneReport(found, layout.layers.step)


def _read_channels(
    sources: Sequence[Any], columns: Columns, layout: Layout, names: list[str]
) -> tuple[dict[str, SeriesBars], bool]:
    """And whether the sources named their series. With one length of bar there are no marks."""
    from .. import readers as files  # polars starts threads, which a rank that only fits can do without

    # The reader wants a target, so the first channel is read twice. A bar that lacks it still holds the others.
    table = files.read_bars(sources, columns.model_copy(update={"value": names[0]}), layout)
    known = [channel.name for channel in layout.channels]
    places = [known.index(name) for name in names]
    values = table.bars.values[:, FIRST_COVARIATE + np.array(places)]
    sums = [layout.channels[place].aggregate == "sum" for place in places]
    values[:, sums] = np.nan_to_num(values[:, sums])  # no ticks add up to nothing, as in the engine
    return by_series(table.names, table.bars.series, table.bars.end_us, values), table.named


def _with_channels(options: Options, settings: Scenes) -> Options:
    """Here there is no target, so a column called `value` is a channel like any other."""
    given = options.given.get("channels") or settings.scene_channels
    words = [word.strip() for word in given.split(",") if word.strip()] if isinstance(given, str) else given
    targets = {f"{TARGET}:{how}": Channel(TARGET, how) for how in AGGREGATES} | {TARGET: Channel(TARGET)}
    return Options(options.given | {"channels": [targets.get(word, word) for word in words]})
