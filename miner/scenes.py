"""`tercet scenes`: finds the scenes of files or frames, with no library."""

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
from ..models.scenes.fit import SceneSearch, search_scenes, split_by_series
from ..readers import read_bars
from ..readers.annotations import read_positions
from ..reports.scenes import advise, describe_chance, describe_count, describe_patterns, describe_unfinished
from ..schemas.errors import TercetError
from ..schemas.library.scenes import SceneModel
from ..schemas.settings import Columns, Layout, Mining, Options
from ..schemas.settings.layout import AGGREGATES, Channel
from ..schemas.settings.tasks import TARGET, Scenes
from ..schemas.time import Span


@dataclass(frozen=True, repr=False)
class SceneReport:
    """The result of `find_scenes`. It prints as a summary, and shows as the HTML report in a notebook."""

    search: SceneSearch
    step: Span

    @property
    def model(self) -> SceneModel:
        """The fitted scales, patterns and count by chance."""
        return self.search.model

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The scenes as they would be on the `scenes` topic, in order of time."""
        return self.search.records()

    @cached_property
    def notes(self) -> list[str]:
        """Advice on the settings, and a warning if some scenes are not final."""
        notes = advise(self.search)
        if unfinished := sum("final" in record for record in self.records):
            notes.append(describe_unfinished(unfinished))
        return notes

    def html(self) -> str:
        """Returns the report as an HTML page."""
        from ..reports.scene_page import scene_page  # matplotlib is slow to import

        return scene_page(self.search, self.step, self.records, self.notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the HTML report to a file."""
        try:
            Path(path).write_text(self.html(), encoding="utf-8")
        except OSError as error:
            raise TercetError(f"cannot write the report {path}: {error.strerror}") from None

    def __repr__(self) -> str:
        model = self.model
        return "\n".join([describe_count(model), *describe_patterns(model), describe_chance(model.chance), *self.notes])

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html())}" style="width: 100%; height: 720px; border: 0"></iframe>'


def search_sources(sources: Sequence[Any], step: str | None, options: Options) -> SceneReport:
    """Reads the sources into bars of length `step`, finds their scenes, and sorts those into patterns."""
    settings = options.get(Scenes)
    layout = Layout.of_step(step, _with_channels(options, settings))
    names = settings.chosen_from([channel.name for channel in layout.channels])
    bars, is_named = _read_channels(sources, options.get(Columns), layout, names)
    positions = read_positions(list(bars), settings.scene_stations)
    seed = options.get(Mining).seed
    search = search_scenes(bars, names, layout, settings, positions=positions, serves_any=not is_named, seed=seed)
    return SceneReport(search, layout.layers.step)


def _with_channels(options: Options, settings: Scenes) -> Options:
    """Returns the options with `channels` filled in. There is no target here, so a channel may be called `value`."""
    channels = options.given.get("channels") or settings.scene_channels
    if isinstance(channels, str):
        channels = [name.strip() for name in channels.split(",") if name.strip()]
    # Parsing would refuse these spellings, so they are given already parsed.
    parsed = {f"{TARGET}:{aggregate}": Channel(TARGET, aggregate) for aggregate in AGGREGATES}
    parsed[TARGET] = Channel(TARGET)
    return Options(options.given | {"channels": [parsed.get(channel, channel) for channel in channels]})


def _read_channels(
    sources: Sequence[Any], columns: Columns, layout: Layout, names: list[str]
) -> tuple[dict[str, SeriesBars], bool]:
    """Returns these channels of each series' bars, and whether the sources named their series."""
    # The reader needs a target, so the first channel is read twice. A bar that lacks it still holds the others.
    table = read_bars(sources, columns.model_copy(update={"value": names[0]}), layout)
    all_names = [channel.name for channel in layout.channels]
    indices = [all_names.index(name) for name in names]
    values = table.bars.values[:, FIRST_COVARIATE + np.array(indices)]
    is_sum = [layout.channels[index].aggregate == "sum" for index in indices]
    values[:, is_sum] = np.nan_to_num(values[:, is_sum])  # the sum of no ticks is 0, as in the engine
    return split_by_series(table.names, table.bars.series, table.bars.end_us, values), table.named
