"""The HTML report of scenes, with a picture of each pattern."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..models.scenes.fit import SceneSearch
from ..models.scenes.patterns import pattern_name, scene_example
from ..models.scenes.track import SeriesScenes
from ..schemas.library.scenes import SceneExample
from ..schemas.time import Span
from .scenes import describe_chance, describe_count, is_significant
from .style import BLUE, FAINT, GREEN, INK, MUTED, ORANGE, Picture, render, styled

_PATTERNS_PER_PICTURE = 6
_PATTERN_COLOURS = (BLUE, ORANGE, GREEN, INK)
_MAX_MEMBERS_DRAWN = 24
_MAX_SCENES_LISTED = 50


def scene_page(search: SceneSearch, step: Span, records: list[dict[str, Any]], notes: list[str]) -> str:
    """Returns the report as one self-contained HTML page."""
    model = search.model
    firsts = range(0, len(model.patterns), _PATTERNS_PER_PICTURE)
    return render(
        "scenes.html",
        model=model,
        step=step,
        count=describe_count(model),
        chance=describe_chance(model.chance),
        is_significant=is_significant(model.chance),
        notes=notes,
        pictures=[draw_scene_patterns(search, step, first).data_url() for first in firsts],
        patterns={pattern_name(index): pattern for index, pattern in enumerate(model.patterns)},
        latest=records[::-1][:_MAX_SCENES_LISTED],
    )


@styled
def draw_scene_patterns(search: SceneSearch, step: Span, first: int = 0) -> Picture:
    """Draws the patterns from `first` on, in a column each with a row for each channel.

    A pattern's most typical scene is drawn in colour, over some of its other members.
    """
    model = search.model
    patterns = model.patterns[first : first + _PATTERNS_PER_PICTURE]
    picture = Picture((10.2, 0.9 + 1.25 * len(model.channels)))
    grid = picture.subplots(len(model.channels), len(patterns), squeeze=False, sharex=True, sharey="row")
    members_by_pattern = _members_by_pattern(search)
    for index, (pattern, column) in enumerate(zip(patterns, grid.T, strict=True), first):
        members = members_by_pattern[pattern_name(index)]
        for member in np.linspace(0, len(members) - 1, min(len(members), _MAX_MEMBERS_DRAWN)).astype(int):
            found, scene = members[member]
            _draw_scene(column, scene_example(found, scene, model.channels), FAINT, width=0.7)
        _draw_scene(column, pattern.example, _PATTERN_COLOURS[index % len(_PATTERN_COLOURS)], width=2.2)
        for axes, lag in zip(column, pattern.lags, strict=True):
            axes.axvline(lag, color=MUTED, linewidth=0.7, linestyle=":")
        column[0].set_title(f"{pattern_name(index)}: {pattern.count:,} of the scenes", loc="left")
        column[-1].locator_params("x", integer=True, nbins=6)
    for axes, channel in zip(grid[:, 0], model.channels, strict=True):
        name = channel.name[:24]
        axes.set_ylabel(f"log {name}" if channel.logarithm else name)
    picture.supxlabel(f"bars of {step} from the first channel's peak", fontsize=9.5, color=MUTED)
    return picture


def _members_by_pattern(search: SceneSearch) -> dict[str | None, list[tuple[SeriesScenes, int]]]:
    """Returns each pattern's scenes, each as its series and its index there."""
    members = defaultdict(list)
    classifier = search.classifier
    for found in search.by_series:
        patterns, _ = classifier.classify(found.features)
        for scene, pattern in enumerate(patterns):
            members[pattern].append((found, scene))
    return members


def _draw_scene(column: list[Axes], example: SceneExample, colour: str, width: float) -> None:
    for axes, shape in zip(column, example.shapes, strict=True):
        bars, heights = np.array(shape).T
        axes.plot(bars, heights, color=colour, linewidth=width)
