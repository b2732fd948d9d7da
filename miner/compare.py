"""Whether a new library may replace the active one."""

from typing import NamedTuple

import numpy as np

from ..models.bars.normalise import band_radius
from ..models.decisions.outcomes import Examples
from ..models.decisions.themes import ANY_PATTERN, pattern_name
from ..models.dtw import distances
from ..models.history import History
from ..models.statistics import batch_means_variance, independent_count
from ..schemas.errors import list_names
from ..schemas.library import Library, Patterns
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.time import iso
from .dataset import Dataset
from .history import find_history_end
from .walk_forward import hear

_FEWEST_INDEPENDENT = 30
_MOST_OCCASIONS = 20_000


class Comparison(NamedTuple):
    is_no_worse: bool
    account: str


def compare(new: Library, active: Library, *histories: History) -> Comparison:
    """By Brier score, on the recent occasions that neither was fitted on, in the first history that has enough.

    Worse means by over one standard error.
    """
    if any(_is_mined_into_the_future(active, each) and not _is_mined_into_the_future(new, each) for each in histories):
        return Comparison(True, f"Library {active.id} would abstain until {iso(active.mined_until_us)}.")
    if not have_same_layout(new, active) or new.question != active.question:
        return _by_their_own_checks(new, active, "They have other layers or questions")
    since_us = max(new.validation.check_from_us, active.validation.check_from_us)
    for history in histories:
        ledger = Dataset(history, new.layout, new.question, max(new.model.window, active.model.window))
        rows = ledger.usable_rows()
        times_us = ledger.closes.time_us[rows]
        rows = rows[(times_us >= since_us) & (times_us <= find_history_end(history, new.layout).end_us)][
            -_MOST_OCCASIONS:
        ]
        trials = independent_count(ledger.outcomes.time_us[rows], ledger.outcomes.until_us[rows])
        if trials >= _FEWEST_INDEPENDENT:
            break
    else:
        return _by_their_own_checks(new, active, "There are too few recent bars to compare them on")
    examples = ledger.examples(rows)
    ours, theirs = (_losses(library, examples, history) for library in (new, active))
    excess = ours - theirs
    error = np.sqrt(max(excess.var() / trials, batch_means_variance(excess)))
    return Comparison(
        bool(excess.mean() <= error),
        f"On {len(rows):,} recent occasions that neither was fitted on, its Brier score is {ours.mean():.4f} against "
        f"{theirs.mean():.4f} for {active.id} (lower is better).",
    )


def have_same_layout(one: Library, other: Library) -> bool:
    """The trail is only how many bars the companions look back, and changes no window."""
    return one.layout.model_copy(update={"trail": other.layout.trail}) == other.layout


def with_forecasts_of(new: Library, active: Library) -> Library | None:
    """The active library with the new one's forecasts, if those were fitted on all its series, and to no earlier time.

    Regimes and scenes stay, since the active themes may rest on their events. No decision rests on a forecast.
    """
    forecasts = new.companions.forecasts
    is_refit = new.mined_until_us >= active.mined_until_us and new.series.keys() >= active.series.keys()
    if not (forecasts and is_refit and have_same_layout(new, active) and new.policy.serves == active.policy.serves):
        return None
    layout = max(active.layout, new.layout, key=lambda layout: layout.trail)
    companions = active.companions.model_copy(update={"forecasts": forecasts})
    fields = {name: getattr(active, name) for name in Library.model_fields}
    return Library(**fields | {"layout": layout, "companions": companions})


def _is_mined_into_the_future(library: Library, history: History) -> bool:
    """Whether its mined period reaches past the present: by the time of reading, or into bars that are ahead."""
    present = find_history_end(history, library.layout)
    now_us = present.end_us if present.ahead else history.read_at_us
    return now_us is not None and library.mined_until_us > now_us + library.layout.layers.step.us


def _losses(library: Library, examples: Examples, history: History) -> np.ndarray:
    """Where a library could not speak, it is scored as if it had stated the base rates."""
    classes = len(library.model.base_rates)
    said = np.tile(np.bincount(examples.outcomes.actual, minlength=classes) / len(examples), (len(examples), 1))
    timeless = library.model_copy(update={"mined_until_us": library.mined_from_us, "mined_until_by_series_us": {}})
    first = 0
    for heard, rulings in hear(timeless, examples, history):
        may_speak = np.isin(heard.reasons, ["", "below_confidence"]) & any(library.policy.proven)
        said[first : first + len(heard)][may_speak] = rulings.probabilities[may_speak]
        first += len(heard)
    return np.square(said - np.eye(classes)[examples.outcomes.actual]).sum(axis=1)


def _by_their_own_checks(new: Library, active: Library, why: str) -> Comparison:
    if any(active.policy.proven) and not any(new.policy.proven):
        return Comparison(False, f"{why}. It has no proven skill, and {active.id} has.")
    ours = new.validation.check.hit_interval
    theirs = active.validation.check.hit_interval
    comparable = (new.question, new.layout.layers.step, new.policy.thresholds) == (
        active.question,
        active.layout.layers.step,
        active.policy.thresholds,
    )
    if comparable and ours and theirs and ours[1] < theirs[0]:
        return Comparison(False, f"{why}. Its own check came out clearly below that of {active.id}.")
    return Comparison(True, f"{why}. Its own check gives no sign that it is worse than {active.id}.")


# MERGED miner/novelty.py: What a library has that the one before it lacked.

_SAME_PATTERN = 0.5  # of the layer's radius


def describe_novelty(new: Library, old: Library) -> str:
    """Patterns are numbered afresh by each mining, so they are matched by shape."""
    twins = [_twins(ours, theirs) for ours, theirs in zip(new.model.layers, old.model.layers, strict=True)]
    if new.layout.layers != old.layout.layers:
        twins = [[None] * len(layer) for layer in twins]
    patterns = [
        pattern_name(layer, index)
        for layer, found in zip(LAYER_NAMES, twins, strict=True)
        for index, twin in enumerate(found)
        if twin is None
    ]
    known = {(theme.patterns, tuple(theme.tags), theme.outcome) for theme in old.model.themes}
    themes = [
        theme.name
        for theme in new.model.themes
        for was in [
            tuple(
                ANY_PATTERN if index == ANY_PATTERN else found[index]
                for index, found in zip(theme.patterns, twins, strict=True)
            )
        ]
        if (was, tuple(theme.tags), theme.outcome) not in known
    ]
    return f"New patterns: {list_names(patterns) or 'none'}. New themes: {list_names(themes) or 'none'}."


def _twins(new: Patterns, old: Patterns) -> list[int | None]:
    if new.shapes.shape[2] != old.shapes.shape[2]:
        return [None] * len(new.shapes)
    length = new.shapes.shape[1]
    apart = distances(new.shapes, old.shapes, band_radius(length)) ** 2 / length
    return [int(row.argmin()) if row.min() <= _SAME_PATTERN * new.radius else None for row in apart]
