"""The library gate: whether a newly mined library may replace the active one, and what is new in it."""

from typing import NamedTuple

import numpy as np

from ..models.bars.normalise import band_radius
from ..models.decisions.evaluation import brier_losses
from ..models.decisions.levels import as_table
from ..models.decisions.outcomes import Closes
from ..models.decisions.refit import as_tested
from ..models.decisions.themes import ANY_PATTERN, pattern_name
from ..models.dtw import distances
from ..models.history import History
from ..models.statistics import batch_means_variance, independent_count
from ..schemas.errors import list_names
from ..schemas.library import Library, Patterns, Theme
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.time import iso
from .dataset import Dataset
from .history import find_history_end
from .runner import trace_decisions

_MIN_INDEPENDENT_CLOSES = 30
_MAX_COMPARED_CLOSES = 20_000
_SAME_PATTERN_SHARE = 0.5  # of the layer's radius: a pattern this near to an old one is not new


class GateResult(NamedTuple):
    """The gate's answer, and the sentence that tells the user why."""

    is_no_worse: bool
    reason: str


def compare(new: Library, active: Library, *histories: History) -> GateResult:
    """Whether the new library is no worse than the active one.

    They are compared by Brier score on recent closes that neither was fitted on, in the first history that has enough
    of them. Worse means by over one standard error. If that cannot be done, their own holdout scores are compared.
    """
    for history in histories:
        if _is_mined_into_the_future(active, history) and not _is_mined_into_the_future(new, history):
            return GateResult(True, f"Library {active.id} would abstain until {iso(active.mined_until_us)}.")
    if not have_same_layout(new, active) or new.question != active.question:
        return _compare_holdouts(new, active, "They have other layers or questions")
    if new.question.outcome.is_warning and active.has_proven_skill and not new.has_proven_skill:
        # Recent closes may hold no episode, and then a library that never warns scores as well as any.
        return GateResult(False, f"Its warnings are not proven, and those of {active.id} are.")
    for history in histories:
        if comparison := _compare_brier_scores(new, active, history):
            return comparison
    return _compare_holdouts(new, active, "There are too few recent bars to compare them on")


def have_same_layout(one: Library, other: Library) -> bool:
    """Whether two libraries cut the same windows. The optional tasks' lookback changes none."""
    return (
        one.layout.model_copy(update={"trail": other.layout.trail, "extremes": other.layout.extremes}) == other.layout
    )


def with_forecasts_of(new: Library, active: Library) -> Library | None:
    """The active library with the new one's forecasts, if those were fitted on all its series, and to no earlier time.

    Regimes and scenes stay, since the active themes may depend on their events. No decision depends on a forecast.
    """
    forecasts = new.companions.forecasts
    is_refit = new.mined_until_us >= active.mined_until_us and new.series.keys() >= active.series.keys()
    if not (forecasts and is_refit and have_same_layout(new, active) and new.policy.serves == active.policy.serves):
        return None
    return swap_forecasts(active, new)


def swap_forecasts(library: Library, source: Library) -> Library:
    """The library with the forecasts of another of the same layout, and a lookback that suits both."""
    lookback = {name: max(getattr(each.layout, name) for each in (library, source)) for name in ("trail", "extremes")}
    fields = {name: getattr(library, name) for name in Library.model_fields}
    fields["layout"] = library.layout.model_copy(update=lookback)
    fields["companions"] = library.companions.model_copy(update={"forecasts": source.companions.forecasts})
    return Library(**fields)


def _is_mined_into_the_future(library: Library, history: History) -> bool:
    """Whether its mined period reaches past the present: by the time of reading, or into bars that are ahead."""
    end = find_history_end(history, library.layout)
    now_us = end.end_us if end.ahead else history.read_at_us
    return now_us is not None and library.mined_until_us > now_us + library.layout.layers.step.us


def _compare_brier_scores(new: Library, active: Library, history: History) -> GateResult | None:
    """None if the history has too few closes that neither library was fitted on."""
    # Percentiles move from one mining to the next. A model goes by the distance to a level, so it can take another.
    levels = new.model.context.levels
    context = active.model.context.model_copy(update={"levels": levels})
    relevelled = active.model_copy(update={"model": active.model.model_copy(update={"context": context})})
    table = as_table(dict.fromkeys(history.series, np.nan) | levels)
    dataset = Dataset(history, new.layout, new.question, max(new.model.window, active.model.window), levels=table)
    since_us = max(new.validation.check_from_us, active.validation.check_from_us)
    until_us = find_history_end(history, new.layout).end_us
    rows = dataset.usable_rows()
    times_us = dataset.closes.time_us[rows]
    rows = rows[(times_us >= since_us) & (times_us <= until_us)][-_MAX_COMPARED_CLOSES:]
    outcomes = dataset.outcomes[rows]
    trials = independent_count(outcomes.time_us, outcomes.until_us)
    if trials < _MIN_INDEPENDENT_CLOSES:
        return None

    new_losses = _losses(new, history, dataset.closes[rows], outcomes.actual)
    active_losses = _losses(relevelled, history, dataset.closes[rows], outcomes.actual)
    excess = new_losses - active_losses
    standard_error = np.sqrt(max(excess.var() / trials, batch_means_variance(excess)))
    return GateResult(
        bool(excess.mean() <= standard_error),
        f"On {len(rows):,} recent closes that neither was fitted on, its Brier score is {new_losses.mean():.4f} "
        f"against {active_losses.mean():.4f} for {active.id} (lower is better).",
    )


def _losses(library: Library, history: History, closes: Closes, actual: np.ndarray) -> np.ndarray:
    """The Brier loss at each close. Where the library may not call, it counts as having stated the base rates."""
    # The closes may lie in the library's holdout, where it would otherwise abstain as `mined_period`.
    unrestricted = library.model_copy(
        update={
            "mined_until_us": library.mined_from_us,
            "mined_until_by_series_us": {},
            "model": as_tested(library.model),
        }
    )
    trace = trace_decisions(history, closes, unrestricted)
    may_call = np.isin(trace.reasons, ["", "below_confidence"]) & library.has_proven_skill
    base_rates = np.bincount(actual, minlength=len(library.model.base_rates)) / len(actual)
    return brier_losses(np.where(may_call[:, None], trace.decisions.probabilities, base_rates), actual)


def _compare_holdouts(new: Library, active: Library, why: str) -> GateResult:
    if active.has_proven_skill and not new.has_proven_skill:
        return GateResult(False, f"{why}. It has no proven skill, and {active.id} has.")
    are_comparable = (
        new.question == active.question
        and new.layout.layers.step == active.layout.layers.step
        and new.policy.thresholds == active.policy.thresholds
    )
    new_interval = new.validation.check.hit_interval
    active_interval = active.validation.check.hit_interval
    if are_comparable and new_interval and active_interval and max(new_interval) < min(active_interval):
        return GateResult(False, f"{why}. Its own check came out clearly below that of {active.id}.")
    return GateResult(True, f"{why}. Its own check gives no sign that it is worse than {active.id}.")


def describe_novelty(new: Library, old: Library) -> str:
    """Names the patterns and themes that the old library lacks. Each mining numbers them afresh, so shapes decide."""
    matches = [_match_patterns(*layers) for layers in zip(new.model.layers, old.model.layers, strict=True)]
    if new.layout.layers != old.layout.layers:
        matches = [[None] * len(layer_matches) for layer_matches in matches]
    patterns = [
        pattern_name(layer, index)
        for layer, layer_matches in zip(LAYER_NAMES, matches, strict=True)
        for index, match in enumerate(layer_matches)
        if match is None
    ]
    old_themes = {(theme.patterns, tuple(theme.tags), theme.outcome) for theme in old.model.themes}
    themes = [
        theme.name
        for theme in new.model.themes
        if (_old_pattern_numbers(theme, matches), tuple(theme.tags), theme.outcome) not in old_themes
    ]
    return f"New patterns: {list_names(patterns) or 'none'}. New themes: {list_names(themes) or 'none'}."


def _match_patterns(new: Patterns, old: Patterns) -> list[int | None]:
    """For each new pattern of a layer, the number of the old one that has its shape, if any has."""
    count, length, channels = new.shapes.shape
    if channels != old.shapes.shape[-1]:
        return [None] * count
    mean_squares = distances(new.shapes, old.shapes, band_radius(length)) ** 2 / length
    return [int(row.argmin()) if row.min() <= _SAME_PATTERN_SHARE * new.radius else None for row in mean_squares]


def _old_pattern_numbers(theme: Theme, matches: list[list[int | None]]) -> tuple[int | None, ...]:
    return tuple(
        ANY_PATTERN if index == ANY_PATTERN else layer_matches[index]
        for index, layer_matches in zip(theme.patterns, matches, strict=True)
    )
