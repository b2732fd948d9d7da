"""Proposing, testing and looking up themes."""

import numpy as np
import pytest

from tercet.models.decisions.outcomes import Outcomes
from tercet.models.decisions.themes import NO_THEME, ThemeTable, occurs, propose_themes, select_themes
from tercet.models.validation import PurgedFolds
from tercet.schemas.settings import Mining


def find_themes(matched, actual, is_holiday=None, horizon=1):
    """The themes that are selected, and how many candidates have a rate of 70% or more."""
    tags = [] if is_holiday is None else ["holiday"]
    has_tag = np.zeros((len(actual), 0), bool) if is_holiday is None else is_holiday[:, None]
    times_us = np.arange(len(actual))
    outcomes = Outcomes(times_us, times_us + horizon, actual, move=np.zeros(len(actual)))
    folds = PurgedFolds(outcomes.time_us, outcomes.until_us)
    candidates = propose_themes(matched, has_tag, tags, min_count=10)
    occurrences = [np.flatnonzero(occurs(candidate, matched, has_tag, tags)) for candidate in candidates]
    high_rates = sum(max(actual[rows].mean(), 1 - actual[rows].mean()) >= 0.7 for rows in occurrences)
    return select_themes(candidates, occurrences, outcomes, np.full(2, 0.5), folds, Mining()).themes, high_rates


@pytest.mark.parametrize("horizon", [1, 10])
def test_noise_has_candidates_with_high_rates_but_no_themes(horizon):
    rng = np.random.default_rng(0)
    # With a long horizon, neighbouring closes share their patterns and their outcome.
    matched = rng.integers(0, 6, (3000, 3)).repeat(horizon, axis=0)
    actual = rng.integers(0, 2, 3000).repeat(horizon)
    themes, high_rates = find_themes(matched, actual, horizon=horizon)
    assert high_rates > 10
    assert themes == []


def test_an_event_joins_a_theme_only_where_it_matters():
    rng = np.random.default_rng(0)
    matched = rng.integers(0, 3, (9000, 3))
    is_holiday = rng.random(9000) < 0.3
    always = (matched == 0).all(axis=1)
    on_holidays = (matched == 1).all(axis=1) & is_holiday
    actual = np.select([always, on_holidays], [0, 1], rng.integers(0, 2, 9000))

    themes, _ = find_themes(matched, actual, is_holiday)
    assert [(theme.name, theme.outcome) for theme in themes] == [("A1-B1-C1", 0), ("A2-B2-C2+holiday", 1)]
    found = ThemeTable(themes, ["holiday"]).find(matched, is_holiday[:, None])
    assert (found == np.select([always, on_holidays], [0, 1], NO_THEME)).all()
