"""Pictures of scene patterns."""

import numpy as np
from matplotlib.axes import Axes

from ..miner.scenes import SceneReport
from ..models.scenes.fit import SceneSearch
from ..models.scenes.patterns import pattern_name, scene_example
from ..schemas.library.scenes import SceneExample
from ..schemas.time import Span
from .scenes import beats_chance, describe_chance, describe_count
from .style import BLUE, FAINT, GREEN, INK, MUTED, ORANGE, Picture, render, styled

_MEMBERS_SHOWN = 24
PATTERNS_A_PICTURE = 6


@styled
def scene_patterns(survey: SceneSearch, step: Span, first: int = 0) -> Picture:
    """A column for each pattern from `first` on, and a row for each channel: its typical scene, over other members."""
    model = survey.model
    patterns = model.patterns[first : first + PATTERNS_A_PICTURE]
    picture = Picture((10.2, 0.9 + 1.25 * len(model.channels)))
    grid = picture.subplots(len(model.channels), len(patterns), squeeze=False, sharex=True, sharey="row")
    members = _members(survey)
    for index, (pattern, column) in enumerate(zip(patterns, grid.T, strict=True), first):
        own = members[pattern_name(index)]
        for place in np.linspace(0, len(own) - 1, min(len(own), _MEMBERS_SHOWN)).astype(int):
            row, scene = own[place]
            _draw(column, scene_example(survey.sightings[row], scene, model.channels), FAINT, 0.7)
        _draw(column, pattern.example, (BLUE, ORANGE, GREEN, INK)[index % 4], 2.2)
        for axes, lag in zip(column, pattern.lags, strict=True):
            axes.axvline(lag, color=MUTED, linewidth=0.7, linestyle=":")
        column[0].set_title(f"{pattern_name(index)}: {pattern.count:,} of the scenes", loc="left")
        column[-1].locator_params("x", integer=True, nbins=6)
    for axes, channel in zip(grid[:, 0], model.channels, strict=True):
        axes.set_ylabel("log " * channel.logarithm + channel.name[:24])
    picture.supxlabel(f"bars of {step} from the first channel's peak", fontsize=9.5, color=MUTED)
    return picture


def _members(survey: SceneSearch) -> dict[str | None, list[tuple[int, int]]]:
    """By pattern, each scene's sighting and its place there."""
    members: dict[str | None, list[tuple[int, int]]] = {}
    catalogue = survey.catalogue
    for row, seen in enumerate(survey.sightings):
        for scene, pattern in enumerate(catalogue.judge(seen.features)[0]):
            members.setdefault(pattern, []).append((row, scene))
    return members


def _draw(column: list[Axes], example: SceneExample, colour: str, width: float) -> None:
    for axes, shape in zip(column, example.shapes, strict=True):
        axes.plot(*np.array(shape).T, color=colour, linewidth=width)


# MERGED miner/reports/scene_page.py: The scenes report.

_SCENES_SHOWN = 50


def scene_page(found: SceneReport) -> str:
    model = found.model
    firsts = range(0, len(model.patterns), PATTERNS_A_PICTURE)
    return render(
        "scenes.html",
        model=model,
        step=found.step,
        count=describe_count(model),
        chance=describe_chance(model.chance),
        beats_chance=beats_chance(model.chance),
        notes=found.notes,
        pictures=[scene_patterns(found.survey, found.step, first).data_url() for first in firsts],
        patterns={pattern_name(index): pattern for index, pattern in enumerate(model.patterns)},
        latest=found.records[::-1][:_SCENES_SHOWN],
    )
