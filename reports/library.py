"""A library in words."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..models.decisions.evaluation import PROMISING_P_VALUE, history_to_prove
from ..models.decisions.themes import pattern_name
from ..schemas.errors import list_names
from ..schemas.library import Library, Score, StackingModel, TaskModels, Theme
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.tasks import OPTIONAL_TASKS
from ..schemas.time import DAY_US, HOUR_US, MINUTE_US, MONTH_US, SECOND_US, YEAR_US, iso

if TYPE_CHECKING:
    from .style import Picture

NOISE_EXPLANATIONS = {
    "bounce": (
        "Those hits come from the last tick's return to the recent level, as with the bounce between bid and ask or a "
        "sensor's noise, and the skill is gone by the next tick, or soon after."
    ),
    "random_walk": (
        "A random walk gives such hits too, from its volatility and its distance to a level. There was no clear sign "
        "of which way the series goes next."
    ),
}
_TIME_UNITS = {"years": YEAR_US, "months": MONTH_US, "days": DAY_US, "hours": HOUR_US, "minutes": MINUTE_US}


def describe_question(library: Library) -> str:
    question = library.question
    layers = library.layout.layers
    return f"{question.outcome}, {question.horizon} x {layers.step} ahead, from layers {layers}"


def describe_score(score: Score) -> str:
    if score.hit_interval is None:
        return f"no calls on {score.occasions:,} occasions"
    low, high = score.hit_interval
    return (
        f"{score.calls:,} calls on {score.occasions:,} occasions, stated {score.stated:.1%}, "
        f"came true {score.hit_rate:.1%} ({low:.1%} to {high:.1%}), base rate {score.base_rate:.1%}"
    )


def describe_history_needed(needed_us: int | None, history_us: int) -> str:
    if needed_us is None:
        return "Such calls are too rare or too weak for any length of history to prove. Try other layers or thresholds."
    takes = f"Proving such calls takes about {_roughly(needed_us)} of history"
    if needed_us > history_us:
        return f"{takes}, which is {_roughly(needed_us - history_us)} more than there is."
    return (
        f"{takes}, and there are {_roughly(history_us)}. Mining on all of it should prove them, if its last fifth, "
        "which is kept back for the check, has enough of them."
    )


def _roughly(length_us: int) -> str:
    """In the largest unit of which there are at least two."""
    for unit, unit_us in _TIME_UNITS.items():
        if length_us >= 2 * unit_us:
            return f"{length_us / unit_us:,.0f} {unit}"
    return f"{length_us / SECOND_US:.3g} seconds"


def _describe_silence(library: Library) -> list[str]:
    """Why a library proved nothing."""
    validation = library.validation
    checked = validation.check
    no_skill = "No proven skill, so this library always abstains."
    if library.policy.explained_by:
        explanation = NOISE_EXPLANATIONS[library.policy.explained_by]
        return [f"{no_skill} Its calls beat the base rate in the check, but that proves nothing here.", explanation]
    if not checked.calls:
        return [f"{no_skill} It was never confident enough in the check."]
    if checked.p_value > PROMISING_P_VALUE:
        return [f"{no_skill} Its calls did not clearly beat the base rate in the check."]
    history_us = library.mined_until_us - library.mined_from_us
    needed_us = history_to_prove(
        checked.p_value,
        min(each.p_value for each in validation.by_outcome),
        library.mined_until_us - validation.check_from_us,
        checked.occasions / len(library.series) / library.question.horizon,
    )
    return [
        "Skill is not proven yet, so this library always abstains. Its calls beat the base rate in the check, but "
        "were too few to rule out luck.",
        describe_history_needed(needed_us, history_us),
    ]


def describe_policy(library: Library) -> list[str]:
    """What the library will and will not say, and why."""
    policy = library.policy
    calls = [
        f"{outcome} at {threshold:.0%} or more"
        for outcome, threshold, proven in zip(
            library.question.outcome.classes, policy.thresholds, policy.proven, strict=True
        )
        if proven
    ]
    if not calls:
        return _describe_silence(library)
    lines = [f"It calls {', '.join(calls)}."]
    asked = library.question.outcome.asked
    if asked and not policy.proven[0]:
        lines.append(f"It never calls {asked}, as such calls were not proven in the check.")
    for outcome, trust in zip(library.question.outcome.classes, policy.trust, strict=True):
        if trust < 1:
            lines.append(f"Calls of {outcome} fell short in the check, so their evidence counts at {trust:.0%}.")
    if policy.muted:
        muted = f"{len(policy.muted):,} series where its calls failed, or owed their hits to bounce"
        lines.append(f"It abstains on {muted}: {list_names(policy.muted)}.")
    if not policy.serves_unseen:
        checked_series = sorted(library.series.keys() - policy.unchecked)
        lines.append(f"It serves only the series that were mined and checked: {list_names(checked_series) or 'none'}.")
    return lines


def summarise_library(library: Library) -> list[str]:
    model = library.model
    validation = library.validation
    a, b, c = (len(layer.shapes) for layer in model.layers)
    refused = f" Named but not borne out: {list_names(validation.refused_themes)}." if validation.refused_themes else ""
    asked = library.question.outcome.asked
    also = ", ".join(kind for kind, companion in library.companions if companion)
    return [
        f"Library   {library.id}, {'weighted' if isinstance(model.rule, StackingModel) else 'unanimous'} rule",
        f"Question  {describe_question(library)}",
        f"History   {len(library.series):,} series, {iso(library.mined_from_us)} to {iso(library.last_mined_us)}",
        f"Patterns  {a} in A, {b} in B, {c} in C",
        f"Themes    {len(model.themes):,} of {validation.candidates:,} candidates.{refused}",
        f"Check     from {iso(validation.check_from_us)}: {describe_score(validation.check)}",
        *([f"          {asked}: {describe_score(validation.by_outcome[0])}"] if asked else []),
        *([f"Unseen    {describe_score(validation.unseen_series)}"] if validation.unseen_series else []),
        *([f"Also      {also}"] if also else []),
        *describe_policy(library),
    ]


def sparkline(values: np.ndarray) -> str:
    """Normalised values as text. A nearly flat window stays flat."""
    heights = (values - values.min()) / max(np.ptp(values), 1)
    return "".join("▁▂▃▄▅▆▇█"[round(7 * height)] for height in heights.tolist())


def describe_theme(theme: Theme, library: Library) -> str:
    outcome = library.question.outcome.classes[theme.outcome]
    return f"{theme.name}: {outcome} after {theme.rate:.0%} of {theme.occurrences:,} in the history that chose it"


@dataclass(frozen=True, repr=False)
class LibraryReport:
    """What a library holds, as `tercet library show` prints it."""

    library: Library

    def picture(self) -> "Picture":
        """Draws the patterns of each layer."""
        from .pattern_figures import draw_patterns

        return draw_patterns(self.library)

    def __repr__(self) -> str:
        return "\n".join(describe_library(self.library))


def describe_library(library: Library) -> list[str]:
    """The summary, then every pattern and theme."""
    model = library.model
    lines = summarise_library(library)
    for name, layer, episodes, voters in zip(
        LAYER_NAMES, model.layers, model.episodes.windows, model.episodes.neighbours, strict=False
    ):
        lines += ["", f"Layer {name}: the {voters} episodes nearest over its last {episodes.shape[1]} points vote"]
        for index, (shape, origin, share) in enumerate(zip(layer.shapes, layer.origins, layer.shares, strict=True)):
            lines.append(f"  {pattern_name(name, index):4} {sparkline(shape[:, 0])} {share:5.0%}  {origin}")
    if model.context.cycles_us:
        lines += ["", "Cycles, in hours: " + ", ".join(f"{period / HOUR_US:.4g}" for period in model.context.cycles_us)]
    if model.themes:
        lines += ["", "Themes", *(f"  {describe_theme(theme, library)}" for theme in model.themes)]
    return lines + _describe_companions(library.companions)


def _describe_companions(models: TaskModels) -> list[str]:
    lines = []
    for name, model in models.present.items():
        if OPTIONAL_TASKS[name].describe:
            lines += ["", *OPTIONAL_TASKS[name].load("describe")(model)]
    return lines
