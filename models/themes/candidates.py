"""Which themes are worth testing, and where a theme occurs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library import Patterns, Theme
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.settings.mining import ExpertTheme
from ..dtw import distances
from ..patterns import NO_MATCH
from ..patterns.discovery import stretched
from ..windows.shapes import band_radius, standardised

ANY = NO_THEME = -1


class Candidate(NamedTuple):
    name: str
    patterns: tuple[int, int, int]
    tags: list[str]
    by_expert: bool = False


def pattern_name(layer: str, index: int) -> str:
    return f"{layer}{index + 1}"


def occurs(theme: Candidate | Theme, matched: np.ndarray, present: np.ndarray, tags: list[str]) -> np.ndarray:
    """`matched` is (occasions, 3) patterns, and `present` says which of `tags` each occasion has."""
    found = np.logical_and.reduce(present[:, [tags.index(tag) for tag in theme.tags]], axis=1)
    for layer, pattern in enumerate(theme.patterns):
        if pattern != ANY:
            found &= matched[:, layer] == pattern
    return found


def propose(matched: np.ndarray, present: np.ndarray, tags: list[str], least: int) -> list[Candidate]:
    """Every combination, alone or with one tag, that occurs at least so often. No outcome is looked at."""
    whole, candidates = (matched != NO_MATCH).all(axis=1), []
    for needed, rows in [([], whole), *(([tag], whole & present[:, index]) for index, tag in enumerate(tags))]:
        combinations, counts = np.unique(matched[rows], axis=0, return_counts=True)
        for a, b, c in combinations[counts >= least].tolist():
            name = "-".join(map(pattern_name, LAYER_NAMES, (a, b, c)))
            candidates.append(Candidate("+".join([name, *needed]), (a, b, c), needed))
    return candidates


def resolve_expert(name: str, theme: ExpertTheme, layers: Sequence[Patterns], tags: list[str]) -> Candidate:
    """A sketch stands for the pattern whose target is most like it."""

    def index(layer: str, patterns: Patterns) -> int:
        given, (count, length, _) = getattr(theme, layer), patterns.shapes.shape
        names = [pattern_name(layer, number) for number in range(count)]
        if given is None:
            return ANY
        if isinstance(given, str):
            if given not in names:
                raise TercetError(f"theme {name!r}: there is no pattern {given}. Layer {layer} has {', '.join(names)}")
            return names.index(given)
        sketch = np.array(given) - np.mean(given)
        drawn = stretched(sketch[:, None] / (sketch.std() or 1), length)
        return int(
            distances(standardised(drawn.T[None])[..., 0], patterns.shapes[..., 0], band_radius(length)).argmin()
        )

    for event in theme.events:
        if event not in tags:
            raise TercetError(f"theme {name!r}: the history has no event or attribute {event!r}")
    a, b, c = map(index, LAYER_NAMES, layers)
    return Candidate(name, (a, b, c), list(theme.events), by_expert=True)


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
            fits &= (matched[:, layer, None] == wanted) | (wanted == ANY)
        return np.where(fits.any(axis=1), self._order[fits.argmax(axis=1)], NO_THEME)
