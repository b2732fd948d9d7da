"""A library as text: its summary, its policy, and its patterns and themes. Other reports reuse these phrases."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..models.decisions.evaluation import PROMISING_P_VALUE, history_to_prove
from ..models.decisions.themes import pattern_name
from ..schemas.errors import list_names
from ..schemas.library import Library, Score, StackingModel, Theme
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.settings.mining import is_default
from ..schemas.tasks import TASKS
from ..schemas.time import DAY_US, HOUR_US, MINUTE_US, MONTH_US, SECOND_US, YEAR_US, iso
from .warnings import describe_levels, describe_rate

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
"""Why hits that beat the base rate may prove no skill, by the kind of noise that gives them."""

_SPARKLINE_BLOCKS = "▁▂▃▄▅▆▇█"
_TIME_UNITS = {"years": YEAR_US, "months": MONTH_US, "days": DAY_US, "hours": HOUR_US, "minutes": MINUTE_US}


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
    """Returns the lines of the summary, then of every pattern and theme, and then of the other tasks' models."""
    model = library.model
    lines = [*summarise_library(library), *_describe_layers(library)]
    if model.context.cycles_us:
        hours = (f"{period_us / HOUR_US:.4g}" for period_us in model.context.cycles_us)
        lines += ["", f"Cycles, in hours: {', '.join(hours)}"]
    if model.themes:
        lines += ["", "Themes", *(f"  {describe_theme(theme, library)}" for theme in model.themes)]
    for name, task_model in library.companions.present.items():
        if TASKS[name].describe:
            lines += ["", *TASKS[name].load("describe")(task_model)]
    return lines


def _describe_layers(library: Library) -> Iterator[str]:
    model = library.model
    for name, layer, windows, neighbours in zip(
        LAYER_NAMES, model.layers, model.episodes.windows, model.episodes.neighbours, strict=False
    ):
        yield ""
        yield f"Layer {name}: the {neighbours} episodes nearest over its last {windows.shape[1]} points vote"
        for index, (shape, origin, share) in enumerate(zip(layer.shapes, layer.origins, layer.shares, strict=True)):
            yield f"  {pattern_name(name, index):4} {sparkline(shape[:, 0])} {share:5.0%}  {origin}"


def summarise_libraries(libraries: Iterable[Library]) -> str:
    """Returns the summary of each library, with empty lines between them."""
    return "\n\n".join("\n".join(summarise_library(library)) for library in libraries)


def summarise_library(library: Library) -> list[str]:
    """Returns the lines that `tercet mine` prints: what was mined, how it did on the holdout, and what it calls."""
    model = library.model
    validation = library.validation
    rule = "weighted" if isinstance(model.rule, StackingModel) else "unanimous"
    patterns = (f"{len(layer.shapes)} in {name}" for name, layer in zip(LAYER_NAMES, model.layers, strict=True))
    themes = f"{len(model.themes):,} of {validation.candidates:,} candidates."
    if validation.refused_themes:
        themes += f" Named but not borne out: {list_names(validation.refused_themes)}."
    lines = [
        f"Library   {library.id}, {rule} rule",
        f"Question  {describe_question(library)}",
        f"History   {len(library.series):,} series, {iso(library.mined_from_us)} to {iso(library.last_mined_us)}",
        f"Patterns  {', '.join(patterns)}",
        f"Themes    {themes}",
        f"Check     from {iso(validation.check_from_us)}: {describe_score(validation.check)}",
    ]
    if asked := library.question.outcome.asked:
        lines.append(f"          {asked}: {describe_score(validation.by_outcome[0])}")
    if model.context.levels:
        lines.append(f"Levels    {describe_levels(model.context.levels)}")
    if absent := sorted(model.context.levels.keys() - library.series.keys()):
        lines.append(f"          In the table of levels, but not in the history: {list_names(absent)}")
    if validation.unseen_series:
        lines.append(f"Unseen    {describe_score(validation.unseen_series)}")
    if other_tasks := library.companions.present:
        lines.append(f"Also      {', '.join(other_tasks)}")
    return lines + describe_policy(library)


def describe_policy(library: Library) -> list[str]:
    """Returns sentences that say which outcomes the library calls, for which series, and why not the others."""
    policy = library.policy
    outcomes = library.question.outcome.classes
    calls = [
        f"{outcome} at {threshold:.0%} or more"
        for outcome, threshold, is_proven in zip(outcomes, policy.thresholds, policy.proven, strict=True)
        if is_proven
    ]
    if not calls:
        return _describe_lack_of_skill(library)
    lines = [f"It calls {', '.join(calls)}."]
    asked = library.question.outcome.asked
    if asked and not policy.proven[0]:
        lines.append(f"It never calls {asked}, as such calls were not proven in the check.")
    elif policy.false_alarms_per_month is not None:
        rate = describe_rate(policy.false_alarms_per_month)
        lines.append(f"Expect about {rate} false alarms a month from each series. --false-alarms sets that.")
    for outcome, inverse_temperature in zip(outcomes, policy.trust, strict=True):
        if inverse_temperature < 1:
            lines.append(
                f"Calls of {outcome} fell short in the check, so their evidence counts at {inverse_temperature:.0%}."
            )
    if policy.muted:
        muted = f"{len(policy.muted):,} series where its calls failed, or owed their hits to bounce"
        lines.append(f"It abstains on {muted}: {list_names(policy.muted)}.")
    if not policy.serves_unseen:
        served = sorted(library.series.keys() - policy.unchecked)
        lines.append(f"It serves only the series that were mined and checked: {list_names(served) or 'none'}.")
    return lines


def _describe_lack_of_skill(library: Library) -> list[str]:
    """Why none of the library's calls were proven."""
    validation = library.validation
    holdout = validation.check
    no_skill = "No proven skill, so this library always abstains."
    if library.policy.explained_by:
        explanation = NOISE_EXPLANATIONS[library.policy.explained_by]
        return [f"{no_skill} Its calls beat the base rate in the check, but that proves nothing here.", explanation]
    if not holdout.calls:
        return [f"{no_skill} It was never confident enough in the check."]
    if holdout.p_value > PROMISING_P_VALUE:
        return [f"{no_skill} Its calls did not clearly beat the base rate in the check."]
    history_us = library.mined_until_us - library.mined_from_us
    needed_us = history_to_prove(
        holdout.p_value,
        min(score.p_value for score in validation.by_outcome),
        library.mined_until_us - validation.check_from_us,
        holdout.occasions / len(library.series) / library.question.horizon,
    )
    return [
        "Skill is not proven yet, so this library always abstains. Its calls beat the base rate in the check, but "
        "were too few to rule out luck.",
        describe_history_needed(needed_us, history_us),
    ]


def describe_history_needed(needed_us: int | None, history_us: int) -> str:
    """Says how much history would prove some calls, beside how much there is. None means that no length would."""
    if needed_us is None:
        return "Such calls are too rare or too weak for any length of history to prove. Try other layers or thresholds."
    takes = f"Proving such calls takes about {_rough_length(needed_us)} of history"
    if needed_us > history_us:
        return f"{takes}, which is {_rough_length(needed_us - history_us)} more than there is."
    return (
        f"{takes}, and there are {_rough_length(history_us)}. Mining on all of it should prove them, if its last "
        "fifth, which is kept back for the check, has enough of them."
    )


def _rough_length(length_us: int) -> str:
    """A length of time, in the largest unit of which it has at least two."""
    for unit, unit_us in _TIME_UNITS.items():
        if length_us >= 2 * unit_us:
            return f"{length_us / unit_us:,.0f} {unit}"
    return f"{length_us / SECOND_US:.3g} seconds"


def describe_question(library: Library) -> str:
    """Returns what a library predicts, as in "direction, 1 x 2h ahead, from layers 12h,2h,1h"."""
    question = library.question
    layers = library.layout.layers
    name = "" if is_default(question.name) else f"{question.name}: "
    return f"{name}{question.outcome}, {question.horizon} x {layers.step} ahead, from layers {layers}"


def name_library(library: Library) -> str:
    """Returns a library's id, with the name of its question unless that is the default."""
    name = library.question.name
    return library.id if is_default(name) else f"{library.id} ({name})"


def describe_score(score: Score) -> str:
    """Returns the count, stated confidence, hit rate and base rate of some calls, as one phrase."""
    if score.hit_interval is None:
        return f"no calls on {score.occasions:,} closes"
    low, high = score.hit_interval
    return (
        f"{score.calls:,} calls on {score.occasions:,} closes, stated {score.stated:.1%}, "
        f"came true {score.hit_rate:.1%} ({low:.1%} to {high:.1%}), base rate {score.base_rate:.1%}"
    )


def describe_theme(theme: Theme, library: Library) -> str:
    """Returns a theme's name, and how often its outcome followed it in the mined history."""
    outcome = library.question.outcome.classes[theme.outcome]
    return f"{theme.name}: {outcome} after {theme.rate:.0%} of {theme.occurrences:,} in the history that chose it"


def sparkline(values: np.ndarray) -> str:
    """Draws normalised values as one line of text. A range under 1 is not stretched, so a flat window stays flat.

    >>> sparkline(np.array([-1.0, 0.0, 1.0, 0.5]))
    '▁▅█▆'
    """
    heights = (values - values.min()) / max(np.ptp(values), 1)
    top = len(_SPARKLINE_BLOCKS) - 1
    return "".join(_SPARKLINE_BLOCKS[round(top * height)] for height in heights.tolist())
