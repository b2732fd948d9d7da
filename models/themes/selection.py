"""Tests candidates, so that a theme is more than a coincidence and its confidence is more than hindsight."""

from typing import NamedTuple

import numpy as np

from ...schemas.library import Theme
from ...schemas.settings import Mining
from ..folds import Folds
from ..outcomes import Outcomes
from ..statistics import chance_of_rate, discoveries, independent_count
from .candidates import Candidate

_NOT_CHOSEN = -1
_PRIOR_OCCURRENCES = 2  # at the base rates, so that ten hits in ten is no certainty


class Selection(NamedTuple):
    themes: list[Theme]
    held_out: np.ndarray
    """(occasions, outcomes): what themes chosen without the occasion's fold said of it. Else the base rates."""


def select(
    candidates: list[Candidate],
    occurrences: list[np.ndarray],
    outcomes: Outcomes,
    base_rates: np.ndarray,
    folds: Folds,
    mining: Mining,
) -> Selection:
    """`occurrences` holds each candidate's rows of `outcomes`, which are in order of time.

    The choice is made on all the rows, and again without each fold. A theme's probabilities come only from the folds
    that were left out when it was chosen, and it is dropped unless they bear it out.
    """
    held_out = np.tile(base_rates, (len(outcomes), 1))
    tested: list[list[np.ndarray]] = [[] for _ in candidates]
    final = _choose(candidates, occurrences, outcomes, base_rates, mining)
    for fold in range(folds.count):
        training, left_out = folds.training(fold), folds.of_row == fold
        seen = [rows[training[rows]] for rows in occurrences]
        chosen = _choose(candidates, seen, outcomes, base_rates, mining)
        said = {index: _probabilities(outcomes[seen[index]], base_rates) for index in np.flatnonzero(chosen >= 0)}
        for index in sorted(said, key=lambda index: said[index].max()):  # the surest is written last
            rows = occurrences[index][left_out[occurrences[index]]]
            held_out[rows] = said[index]
            tested[index].append(rows)

    themes = []
    for index in np.flatnonzero(final != _NOT_CHOSEN):
        candidate, outcome = candidates[index], int(final[index])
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
    return Selection(sorted(themes, key=lambda theme: -theme.occurrences), held_out)


def _shares(outcomes: Outcomes, classes: int) -> tuple[np.ndarray, int]:
    """How often each outcome followed, and how many independent occurrences that rests on."""
    counts = np.bincount(outcomes.actual, minlength=classes)
    return counts / max(len(outcomes), 1), independent_count(outcomes.time_us, outcomes.until_us)


def _probabilities(outcomes: Outcomes, base_rates: np.ndarray) -> np.ndarray:
    shares, trials = _shares(outcomes, len(base_rates))
    return (shares * trials + base_rates * _PRIOR_OCCURRENCES) / (trials + _PRIOR_OCCURRENCES)


def _choose(
    candidates: list[Candidate], occurrences: list[np.ndarray], outcomes: Outcomes, base: np.ndarray, mining: Mining
) -> np.ndarray:
    """The outcome that each candidate is a theme for, or _NOT_CHOSEN."""
    chosen = np.full(len(candidates), _NOT_CHOSEN)
    if not candidates:
        return chosen
    shares, trials = map(np.array, zip(*(_shares(outcomes[rows], len(base)) for rows in occurrences), strict=True))
    p_values = chance_of_rate(shares, trials[:, None], base)
    frequencies = np.array([len(rows) for rows in occurrences])
    by_expert = np.array([candidate.by_expert for candidate in candidates])
    frequent = frequencies >= np.quantile(frequencies, 1 - mining.theme_share)
    for family in (by_expert, ~by_expert & frequent):  # a few named in advance need not pay for a search of hundreds
        rows = np.flatnonzero(family & (trials >= mining.theme_count))
        real = discoveries(p_values[rows].ravel(), mining.false_discovery_rate).reshape(-1, len(base))
        passing = real & (shares[rows] >= mining.theme_rate)
        chosen[rows] = np.where(passing.any(axis=1), passing.argmax(axis=1), _NOT_CHOSEN)

    # An event earns a theme of its own only by adding to what the patterns alone say.
    plain = {candidates[index].patterns: index for index in np.flatnonzero(~by_expert) if not candidates[index].tags}
    for index in np.flatnonzero((chosen != _NOT_CHOSEN) & ~by_expert):
        alone, outcome = plain[candidates[index].patterns], chosen[index]
        adds = chance_of_rate(shares[index, outcome], trials[index], shares[alone, outcome]) <= 0.05
        if alone != index and chosen[alone] == outcome and not adds:
            chosen[index] = _NOT_CHOSEN
    return chosen
