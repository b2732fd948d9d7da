"""Themes: combinations of an A, a B and a C pattern, and perhaps events, after which one outcome is usual.

Mining proposes candidates without looking at any outcome. It keeps those that pass a significance test, and takes their
probabilities from data that had no part in choosing them.

Throughout, `matched` is (rows, 3) with each layer's pattern, and `has_tag` says which of `tags` each row has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library import Patterns, Theme
from ...schemas.settings import Mining
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.settings.mining import ExpertTheme
from ..bars.normalise import band_radius, standardised
from ..dtw import distances
from ..statistics import benjamini_hochberg, binomial_p_value, independent_count
from ..validation import PurgedFolds
from .outcomes import Outcomes
from .patterns import NO_MATCH, stretch_shape

NO_THEME = -1
ANY_PATTERN = -1

_NOT_CHOSEN = -1
_PRIOR_OCCURRENCES = 2  # at the base rates, so that ten hits in ten is no certainty
_TAG_P_VALUE = 0.05


def pattern_name(layer: str, index: int) -> str:
    """Returns the name that users see.

    >>> pattern_name("B", 0)
    'B1'
    """
    return f"{layer}{index + 1}"


class ThemeTable:
    """Looks up the theme of live closes. Where several occur, the most confident wins."""

    def __init__(self, themes: Sequence[Theme], tags: list[str]) -> None:
        self._order = np.argsort([-theme.probabilities[theme.outcome] for theme in themes], kind="stable")
        ranked = [themes[index] for index in self._order]
        self._patterns = np.array([theme.patterns for theme in ranked]).reshape(-1, len(LAYER_NAMES))
        needs_tag = [[tag in theme.tags for tag in tags] for theme in ranked]
        self._needs_tag = np.array(needs_tag, bool).reshape(len(ranked), len(tags))

    def find(self, matched: np.ndarray, has_tag: np.ndarray) -> np.ndarray:
        """Returns each row's index into the themes, or NO_THEME."""
        if not len(self._order):
            return np.full(len(matched), NO_THEME)
        lacks_tag = ~has_tag @ self._needs_tag.T
        fits = ~lacks_tag
        for layer, wanted in enumerate(self._patterns.T):
            fits &= (matched[:, layer, None] == wanted) | (wanted == ANY_PATTERN)
        return np.where(fits.any(axis=1), self._order[fits.argmax(axis=1)], NO_THEME)


class ThemeCandidate(NamedTuple):
    """A combination of patterns and tags that is yet to be tested."""

    name: str
    patterns: tuple[int, int, int]
    tags: list[str]
    by_expert: bool = False
    """Whether the user named it in the settings."""


def occurs(theme: ThemeCandidate | Theme, matched: np.ndarray, has_tag: np.ndarray, tags: list[str]) -> np.ndarray:
    """Returns which rows have all of a theme's patterns and tags."""
    found = np.logical_and.reduce(has_tag[:, [tags.index(tag) for tag in theme.tags]], axis=1)
    for layer, pattern in enumerate(theme.patterns):
        if pattern != ANY_PATTERN:
            found &= matched[:, layer] == pattern
    return found


def propose_themes(matched: np.ndarray, has_tag: np.ndarray, tags: list[str], min_count: int) -> list[ThemeCandidate]:
    """Returns every combination of three patterns, alone or with one tag, that occurs at least `min_count` times."""
    is_matched = (matched != NO_MATCH).all(axis=1)
    subsets: list[tuple[list[str], np.ndarray]] = [([], is_matched)]
    subsets += [([tag], is_matched & has_tag[:, column]) for column, tag in enumerate(tags)]
    candidates = []
    for needed_tags, rows in subsets:
        combinations, counts = np.unique(matched[rows], axis=0, return_counts=True)
        for a, b, c in combinations[counts >= min_count].tolist():
            name = "-".join(map(pattern_name, LAYER_NAMES, (a, b, c)))
            candidates.append(ThemeCandidate("+".join([name, *needed_tags]), (a, b, c), needed_tags))
    return candidates


def resolve_expert(name: str, theme: ExpertTheme, layers: Sequence[Patterns], tags: list[str]) -> ThemeCandidate:
    """Turns a theme from the settings into a candidate. Raises TercetError if it names what the history lacks."""

    def pattern_index(layer: str, patterns: Patterns) -> int:
        given = getattr(theme, layer)
        if given is None:
            return ANY_PATTERN
        if not isinstance(given, str):
            return _nearest_to_sketch(given, patterns)
        names = [pattern_name(layer, index) for index in range(len(patterns.shapes))]
        if given not in names:
            raise TercetError(f"theme {name!r}: there is no pattern {given}. Layer {layer} has {', '.join(names)}")
        return names.index(given)

    for event in theme.events:
        if event not in tags:
            raise TercetError(f"theme {name!r}: the history has no event or attribute {event!r}")
    a, b, c = map(pattern_index, LAYER_NAMES, layers)
    return ThemeCandidate(name, (a, b, c), list(theme.events), by_expert=True)


def _nearest_to_sketch(sketch: Sequence[float], patterns: Patterns) -> int:
    """The pattern whose target is most like a list of numbers."""
    length = patterns.shapes.shape[1]
    centred = np.array(sketch) - np.mean(sketch)
    shape = stretch_shape(centred[:, None] / (centred.std() or 1), length)
    query = standardised(shape.T[None])[..., 0]
    return int(distances(query, patterns.shapes[..., 0], band_radius(length)).argmin())


class ThemeSelection(NamedTuple):
    """The themes that passed, and their out-of-fold probabilities."""

    themes: list[Theme]
    out_of_fold: np.ndarray
    """(rows, outcomes): the probabilities from themes that were chosen without the row's fold, or the base rates."""


def select_themes(
    candidates: list[ThemeCandidate],
    occurrences: list[np.ndarray],
    outcomes: Outcomes,
    base_rates: np.ndarray,
    folds: PurgedFolds,
    mining: Mining,
) -> ThemeSelection:
    """Tests the candidates. `occurrences` has each one's rows of `outcomes`, which are in order of time.

    The choice is made on all the rows, and again without each fold. A theme's probabilities come only from the folds
    that were left out when it was chosen, and it is dropped unless they bear it out.
    """
    chosen = _choose_outcomes(candidates, occurrences, outcomes, base_rates, mining)
    out_of_fold, test_rows = _cross_validate(candidates, occurrences, outcomes, base_rates, folds, mining)
    themes = []
    for index in np.flatnonzero(chosen != _NOT_CHOSEN):
        candidate = candidates[index]
        outcome = int(chosen[index])
        tested = outcomes[test_rows[index]]
        hits = int((tested.actual == outcome).sum())
        if len(tested) < mining.theme_count or hits < mining.theme_rate * len(tested):
            continue
        theme = Theme(
            name=candidate.name,
            patterns=candidate.patterns,
            tags=candidate.tags,
            outcome=outcome,
            occurrences=len(occurrences[index]),
            rate=(outcomes.actual[occurrences[index]] == outcome).mean(),
            held_out_occurrences=len(tested),
            held_out_hits=hits,
            probabilities=_smoothed_shares(tested, base_rates).tolist(),
        )
        themes.append(theme)
    return ThemeSelection(sorted(themes, key=lambda theme: -theme.occurrences), out_of_fold)


def _cross_validate(
    candidates: list[ThemeCandidate],
    occurrences: list[np.ndarray],
    outcomes: Outcomes,
    base_rates: np.ndarray,
    folds: PurgedFolds,
    mining: Mining,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The out-of-fold probabilities, and each candidate's rows in the folds without which it was chosen."""
    out_of_fold = np.tile(base_rates, (len(outcomes), 1))
    test_rows = [[np.empty(0, int)] for _ in candidates]
    for fold in range(folds.count):
        is_training = folds.training(fold)
        is_left_out = folds.fold_of_row == fold
        training_rows = [rows[is_training[rows]] for rows in occurrences]
        chosen = _choose_outcomes(candidates, training_rows, outcomes, base_rates, mining)
        probabilities = {
            index: _smoothed_shares(outcomes[training_rows[index]], base_rates)
            for index in np.flatnonzero(chosen != _NOT_CHOSEN)
        }
        # Where several occur, the most confident is written last.
        for index in sorted(probabilities, key=lambda index: probabilities[index].max()):
            rows = occurrences[index][is_left_out[occurrences[index]]]
            out_of_fold[rows] = probabilities[index]
            test_rows[index].append(rows)
    return out_of_fold, [np.sort(np.concatenate(parts)) for parts in test_rows]


def _choose_outcomes(
    candidates: list[ThemeCandidate],
    occurrences: list[np.ndarray],
    outcomes: Outcomes,
    base_rates: np.ndarray,
    mining: Mining,
) -> np.ndarray:
    """The outcome that each candidate is a theme for, or _NOT_CHOSEN."""
    chosen = np.full(len(candidates), _NOT_CHOSEN)
    if not candidates:
        return chosen
    classes = len(base_rates)
    counted = [_shares_and_trials(outcomes[rows], classes) for rows in occurrences]
    shares, trials = map(np.array, zip(*counted, strict=True))
    p_values = binomial_p_value(shares, trials[:, None], base_rates)
    frequencies = np.array([len(rows) for rows in occurrences])
    is_frequent = frequencies >= np.quantile(frequencies, 1 - mining.theme_share)
    by_expert = np.array([candidate.by_expert for candidate in candidates])

    # Two families of tests, so that a few themes named in advance do not pay for a search of hundreds.
    for family in (by_expert, ~by_expert & is_frequent):
        members = np.flatnonzero(family & (trials >= mining.theme_count))
        is_significant = benjamini_hochberg(p_values[members].ravel(), mining.false_discovery_rate).reshape(-1, classes)
        passes = is_significant & (shares[members] >= mining.theme_rate)
        chosen[members] = np.where(passes.any(axis=1), passes.argmax(axis=1), _NOT_CHOSEN)

    # A tag gets a theme of its own only if it adds to what the patterns alone say.
    untagged = {candidates[index].patterns: index for index in np.flatnonzero(~by_expert) if not candidates[index].tags}
    for index in np.flatnonzero((chosen != _NOT_CHOSEN) & ~by_expert):
        parent = untagged[candidates[index].patterns]
        outcome = chosen[index]
        tag_adds = binomial_p_value(shares[index, outcome], trials[index], shares[parent, outcome]) <= _TAG_P_VALUE
        if parent != index and chosen[parent] == outcome and not tag_adds:
            chosen[index] = _NOT_CHOSEN
    return chosen


def _shares_and_trials(outcomes: Outcomes, classes: int) -> tuple[np.ndarray, int]:
    """How often each outcome followed, and how many independent occurrences that rests on."""
    counts = np.bincount(outcomes.actual, minlength=classes)
    return counts / max(len(outcomes), 1), independent_count(outcomes.time_us, outcomes.until_us)


def _smoothed_shares(outcomes: Outcomes, base_rates: np.ndarray) -> np.ndarray:
    shares, trials = _shares_and_trials(outcomes, len(base_rates))
    return (shares * trials + base_rates * _PRIOR_OCCURRENCES) / (trials + _PRIOR_OCCURRENCES)
