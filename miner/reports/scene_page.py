"""The scenes report: one page, with no script and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...models.scenes.patterns import pattern_name
from ...schemas.times import iso
from ..scenes import SceneSearch
from ..scenes.summary import beats_chance, describe_chance, describe_count
from .scene_figures import PATTERNS_A_PICTURE, scene_patterns

_SCENES_SHOWN = 50


def scene_page(found: SceneSearch) -> str:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.filters["iso"] = iso
    model = found.model
    firsts = range(0, len(model.patterns), PATTERNS_A_PICTURE)
    return templates.get_template("scenes.html").render(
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
