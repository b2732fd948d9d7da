"""One question: its live record, its confidence against its hit rate, and its libraries."""

from typing import Any, NamedTuple

import numpy as np

from ...models.decisions.themes import pattern_name
from ...reports.library import describe_policy, describe_question, describe_score
from ...schemas.library import Library, Patterns
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.time import SECOND_US
from .drawing import Line, plot
from .outcomes import score, scores_by_band, scores_by_period
from .queries import Query
from .source import NotFound, Source

_MEMBERS_SHOWN = 6
_THEMES_SHOWN = 50


class PatternPlot(NamedTuple):
    name: str
    share: float
    lines: list[Line]


class LibraryDetails(NamedTuple):
    """An active library, as `tercet library show` describes it."""

    library: Library
    holdout: str
    policy: list[str]
    layers: dict[str, list[PatternPlot]]


def question_page(source: Source, query: Query) -> dict[str, Any]:
    """`name` is the question's, and `called` keeps the calls of one outcome."""
    name = query.text("name") or query.question()
    libraries = [library for scope, library in source.active.items() if scope.question == name]
    published = [entry for entry in source.published if entry.get("question_name") == name]
    if not libraries:
        if source.share_read == 1 and not published:
            raise NotFound(f"no library is for the question {name[:80]!r}")
        return {"name": name, "published": published, "libraries": []}
    question = libraries[0].question
    horizon_us = question.horizon * libraries[0].layout.layers.step.us
    all_calls = source.outcomes.of(name)
    by_outcome = {outcome: all_calls[all_calls.called == hash(outcome)] for outcome in question.outcome.classes}
    called = query.choice("called", ["", *by_outcome])
    calls = by_outcome[called] if called else all_calls
    periods = scores_by_period(calls, horizon_us) if len(calls) else {}
    statuses = source.status.questions if source.status else []
    return {
        "name": name,
        "asked": describe_question(libraries[0]),
        "state": next((each for each in statuses if each.name == name), None),
        "is_warning": question.outcome.is_warning,
        "called": called,
        "total": score(all_calls, horizon_us) if len(all_calls) else None,
        "outcomes": {outcome: score(own, horizon_us) for outcome, own in by_outcome.items() if len(own)},
        "bands": scores_by_band(calls, horizon_us),
        "periods": periods,
        "curves": [
            [time_us / SECOND_US for time_us in periods],
            *([getattr(each, field) for each in periods.values()] for field in ("stated", "hit_rate", "low", "high")),
        ],
        "published": published,
        "libraries": [_details(source, library) for library in libraries],
        "themes_shown": _THEMES_SHOWN,
    }


def _details(source: Source, library: Library) -> LibraryDetails:
    layers = {name: _pattern_plots(name, each) for name, each in zip(LAYER_NAMES, library.model.layers, strict=True)}
    hidden = source.deletions.hidden_in(library)  # some of the sentences list series
    policy = [line for line in describe_policy(library) if not any(name in line.partition(":")[2] for name in hidden)]
    return LibraryDetails(library, describe_score(library.validation.check), policy, layers)


def _pattern_plots(layer: str, patterns: Patterns) -> list[PatternPlot]:
    """Each pattern's target, over some of its members in the residual set."""
    plots = []
    for index, shape in enumerate(patterns.shapes[:, :, 0]):
        curves = []
        for member in np.flatnonzero(patterns.residual_patterns == index)[:_MEMBERS_SHOWN]:
            window = patterns.residual[member, : patterns.residual_lengths[member], 0]
            curves.append(("member", np.interp(np.linspace(0, 1, len(shape)), np.linspace(0, 1, len(window)), window)))
        lines = plot(*curves, ("now", shape))
        plots.append(PatternPlot(pattern_name(layer, index), patterns.shares[index], lines))
    return plots
