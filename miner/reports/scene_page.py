"""The scenes report."""

from ...models.scenes.patterns import pattern_name
from ..scenes import SceneSearch
from ..scenes.summary import beats_chance, describe_chance, describe_count
from .rendering import render
from .scene_figures import PATTERNS_A_PICTURE, scene_patterns

_SCENES_SHOWN = 50


def scene_page(found: SceneSearch) -> str:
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
