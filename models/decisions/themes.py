"""Which themes are worth testing, and where a theme occurs."""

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

ANY_PATTERN = NO_THEME = -1


class ThemeCandidate(NamedTuple):
    name: str
    patterns: tuple[int, int, int]
    tags: list[str]
    by_expert: bool = False


def pattern_name(layer: str, index: int) -> str:
    return f"{layer}{index + 1}"


def occurs(theme: ThemeCandidate | Theme, matched: np.ndarray, present: np.ndarray, tags: list[str]) -> np.ndarray:
    """`matched` is (occasions, 3) patterns, and `present` says which of `tags` each occasion has."""
    found = np.logical_and.reduce(present[:, [tags.index(tag) for tag in theme.tags]], axis=1)
    for layer, pattern in enumerate(theme.patterns):
        if pattern != ANY_PATTERN:
            found &= matched[:, layer] == pattern
    return found


def propose_themes(matched: np.ndarray, present: np.ndarray, tags: list[str], least: int) -> list[ThemeCandidate]:
    """Every combination, alone or with one tag, that occurs at least so often. No outcome is looked at."""
    whole = (matched != NO_MATCH).all(axis=1)
    candidates = []
    for needed, rows in [([], whole), *(([tag], whole & present[:, index]) for index, tag in enumerate(tags))]:
        combinations, counts = np.unique(matched[rows], axis=0, return_counts=True)
        for a, b, c in combinations[counts >= least].tolist():
            name = "-".join(map(pattern_name, LAYER_NAMES, (a, b, c)))
            candidates.append(ThemeCandidate("+".join([name, *needed]), (a, b, c), needed))
    return candidates


def resolve_expert(name: str, theme: ExpertTheme, layers: Sequence[Patterns], tags: list[str]) -> ThemeCandidate:
    """A sketch stands for the pattern whose target is most like it."""

    def index(layer: str, patterns: Patterns) -> int:
        given = getattr(theme, layer)
        (count, length, _) = patterns.shapes.shape
        names = [pattern_name(layer, number) for number in range(count)]
        if given is None:
            return ANY_PATTERN
        if isinstance(given, str):
            if given not in names:
                raise TercetError(f"theme {name!r}: there is no pattern {given}. Layer {layer} has {', '.join(names)}")
            return names.index(given)
        sketch = np.array(given) - np.mean(given)
        drawn = stretch_shape(sketch[:, None] / (sketch.std() or 1), length)
        return int(
            distances(standardised(drawn.T[None])[..., 0], patterns.shapes[..., 0], band_radius(length)).argmin()
        )

    for event in theme.events:
        if event not in tags:
            raise TercetError(f"theme {name!r}: the history has no event or attribute {event!r}")
    a, b, c = map(index, LAYER_NAMES, layers)
    return ThemeCandidate(name, (a, b, c), list(theme.events), by_expert=True)


class ThemeTable:
    """Looks up the theme of live occasions. Where several occur, the surest wins."""

    def __init__(self, themes: Sequence[Theme], tags: list[str]) -> None:
        self._order = np.argsort([-theme.probabilities[theme.outcome] for theme in themes], kind="stable")
        ranked = [themes[index] for index in self._order]
        self._patterns = np.array([theme.patterns for theme in ranked]).reshape(-1, 3)
        self._needs = np.array([[tag in theme.tags for tag in tags] for theme in ranked]).reshape(
            len(ranked), len(tags)
        )

    def find(self, matched: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Each occasion's index into the themes, or NO_THEME."""
        if not len(self._order):
            return np.full(len(matched), NO_THEME)
        fits = ~(~present @ self._needs.T.astype(bool))
        for layer, wanted in enumerate(self._patterns.T):
            fits &= (matched[:, layer, None] == wanted) | (wanted == ANY_PATTERN)
        return np.where(fits.any(axis=1), self._order[fits.argmax(axis=1)], NO_THEME)


# MERGED models/themes/selection.py: Tests candidates, so that a theme is more than a coincidence and its confidence is more than hindsight.

_NOT_CHOSEN = -1
_PRIOR_OCCURRENCES = 2  # at the base rates, so that ten hits in ten is no certainty


class ThemeSelection(NamedTuple):
    themes: list[Theme]
    held_out: np.ndarray
    """(occasions, outcomes): what themes chosen without the occasion's fold said of it. Else the base rates."""


def select_themes(
    candidates: list[ThemeCandidate],
    occurrences: list[np.ndarray],
    outcomes: Outcomes,
    base_rates: np.ndarray,
    folds: PurgedFolds,
    mining: Mining,
) -> ThemeSelection:
    """`occurrences` holds each candidate's rows of `outcomes`, which are in order of time.

    The choice is made on all the rows, and again without each fold. A theme's probabilities come only from the folds
    that were left out when it was chosen, and it is dropped unless they bear it out.
    """
    held_out = np.tile(base_rates, (len(outcomes), 1))
    tested: list[list[np.ndarray]] = [[] for _ in candidates]
    final = _choose(candidates, occurrences, outcomes, base_rates, mining)
    for fold in range(folds.count):
        training = folds.training(fold)
        left_out = folds.fold_of_row == fold
        seen = [rows[training[rows]] for rows in occurrences]
        chosen = _choose(candidates, seen, outcomes, base_rates, mining)
        said = {index: _probabilities(outcomes[seen[index]], base_rates) for index in np.flatnonzero(chosen >= 0)}
        for index in sorted(said, key=lambda index: said[index].max()):  # the surest is written last
            rows = occurrences[index][left_out[occurrences[index]]]
            held_out[rows] = said[index]
            tested[index].append(rows)

    themes = []
    for index in np.flatnonzero(final != _NOT_CHOSEN):
        candidate = candidates[index]
        outcome = int(final[index])
        record = outcomes[np.sort(np.concatenate([np.empty(0, int), *tested[index]]))]
        hits = int((record.actual == outcome).sum())
        if len(record) >= mining.theme_count and hits >= mining.theme_rate * len(record):
            themes.append(
                Theme(
                    name=candidate.name,
                    patterns=candidate.patterns,
                    tags=candidate.tags,
                    outcome=outcome,
                    occurrences=len(occurrences[index]),
                    rate=(outcomes.actual[occurrences[index]] == outcome).mean(),
                    held_out_occurrences=len(record),
                    held_out_hits=hits,
                    probabilities=_probabilities(record, base_rates).tolist(),
                )
            )
    return ThemeSelection(sorted(themes, key=lambda theme: -theme.occurrences), held_out)


def _shares(outcomes: Outcomes, classes: int) -> tuple[np.ndarray, int]:
    """How often each outcome followed, and how many independent occurrences that rests on."""
    counts = np.bincount(outcomes.actual, minlength=classes)
    return counts / max(len(outcomes), 1), independent_count(outcomes.time_us, outcomes.until_us)


def _probabilities(outcomes: Outcomes, base_rates: np.ndarray) -> np.ndarray:
    shares, trials = _shares(outcomes, len(base_rates))
    return (shares * trials + base_rates * _PRIOR_OCCURRENCES) / (trials + _PRIOR_OCCURRENCES)


def _choose(
    candidates: list[ThemeCandidate],
    occurrences: list[np.ndarray],
    outcomes: Outcomes,
    base: np.ndarray,
    mining: Mining,
) -> np.ndarray:
    """The outcome that each candidate is a theme for, or _NOT_CHOSEN."""
    chosen = np.full(len(candidates), _NOT_CHOSEN)
    if not candidates:
        return chosen
    shares, trials = map(np.array, zip(*(_shares(outcomes[rows], len(base)) for rows in occurrences), strict=True))
    p_values = binomial_p_value(shares, trials[:, None], base)
    frequencies = np.array([len(rows) for rows in occurrences])
    by_expert = np.array([candidate.by_expert for candidate in candidates])
    frequent = frequencies >= np.quantile(frequencies, 1 - mining.theme_share)
    for family in (by_expert, ~by_expert & frequent):  # a few named in advance need not pay for a search of hundreds
        rows = np.flatnonzero(family & (trials >= mining.theme_count))
        real = benjamini_hochberg(p_values[rows].ravel(), mining.false_discovery_rate).reshape(-1, len(base))
        passing = real & (shares[rows] >= mining.theme_rate)
        chosen[rows] = np.where(passing.any(axis=1), passing.argmax(axis=1), _NOT_CHOSEN)

    # An event earns a theme of its own only by adding to what the patterns alone say.
    plain = {candidates[index].patterns: index for index in np.flatnonzero(~by_expert) if not candidates[index].tags}
    for index in np.flatnonzero((chosen != _NOT_CHOSEN) & ~by_expert):
        alone = plain[candidates[index].patterns]
        outcome = chosen[index]
        adds = binomial_p_value(shares[index, outcome], trials[index], shares[alone, outcome]) <= 0.05
        if alone != index and chosen[alone] == outcome and not adds:
            chosen[index] = _NOT_CHOSEN
    return chosen
