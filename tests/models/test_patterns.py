import numpy as np
import pytest

from tercet.models.bars.normalise import standardised
from tercet.models.decisions.outcomes import Outcomes
from tercet.models.decisions.patterns import NO_MATCH, PatternMatcher, discover_patterns
from tercet.models.decisions.themes import NO_THEME, ThemeTable, occurs, propose_themes, select_themes
from tercet.models.decisions.unanimous import Continuations
from tercet.models.parallel import serial_map
from tercet.models.validation import PurgedFolds
from tercet.schemas.settings import Mining


def patterns_of(windows, spacing=100, **settings):
    return discover_patterns(
        windows[:, None], np.arange(len(windows)) * spacing, 1, 16, Mining(**settings), 0, serial_map
    )


def test_a_rare_recurring_shape_becomes_a_pattern_unless_it_only_overlaps_itself():
    rng = np.random.default_rng(0)
    windows = rng.standard_normal((1500, 24)).cumsum(axis=1)
    zigzag = np.tile([0.0, 3, 6, 3], 6)
    windows[:12] = zigzag + 0.1 * rng.standard_normal((12, 24))

    def has_zigzag(patterns):
        return np.abs(patterns.shapes - standardised(zigzag[None, None, -16:])).max(axis=(1, 2)).min() < 0.3

    assert has_zigzag(patterns_of(windows))
    assert not has_zigzag(patterns_of(windows, spacing=1))


def test_a_window_outside_every_radius_matches_nothing():
    rng = np.random.default_rng(0)
    line = np.arange(24.0)
    windows = rng.choice([-1, 1], (800, 1)) * line + 0.5 * rng.standard_normal((800, 24))
    patterns = patterns_of(windows, clusters=2, motifs=0, residual_size=128)
    assert len(patterns.residual) == 128
    assert set(patterns.residual_lengths) == {8, 10, 11, 13, 14, 16, 18, 19, 21, 22, 24}
    found, _ = PatternMatcher(patterns).classify(np.array([line, 50 * line, -line, 5 * (-1) ** line])[:, None])
    assert found[0] == found[1] != found[2]
    assert (found == NO_MATCH).tolist() == [False, False, False, True]


def test_a_continuation_goes_on_as_the_matched_windows_did():
    rng = np.random.default_rng(0)
    phases = rng.uniform(0, 7, (1500, 1))
    waves = np.sin(phases + np.arange(27) / 3)
    moves = Continuations(patterns_of(waves[:, :24]), 0.8).predict(waves[:200, None, :24])
    assert np.corrcoef(moves[:, 0], waves[:200, 26] - waves[:200, 23])[0, 1] > 0.9
    assert (moves[:, 1] <= moves[:, 0]).all()
    assert (moves[:, 0] <= moves[:, 2]).all()


def themes_of(matched, actual, present=None, horizon=1):
    present, tags = (np.zeros((len(actual), 0), bool), []) if present is None else (present[:, None], ["holiday"])
    times = np.arange(len(actual))
    outcomes = Outcomes(times, times + horizon, actual, actual * 0.0)
    candidates = propose_themes(matched, present, tags, 10)
    rows = [np.flatnonzero(occurs(candidate, matched, present, tags)) for candidate in candidates]
    by_counting = sum(max(actual[each].mean(), 1 - actual[each].mean()) >= 0.7 for each in rows)
    return select_themes(
        candidates, rows, outcomes, np.full(2, 0.5), PurgedFolds(outcomes), Mining()
    ).themes, by_counting


@pytest.mark.parametrize("run", [1, 10])
def test_counting_alone_finds_themes_in_noise_and_the_test_does_not(run):
    """With a long horizon, neighbouring occasions share their patterns and their outcome."""
    rng = np.random.default_rng(0)
    matched = rng.integers(0, 6, (3000, 3)).repeat(run, axis=0)
    actual = rng.integers(0, 2, 3000).repeat(run)
    themes, by_counting = themes_of(matched, actual, horizon=run)
    assert by_counting > 10
    assert themes == []


def test_an_event_joins_a_theme_only_where_it_matters():
    rng = np.random.default_rng(0)
    matched = rng.integers(0, 3, (9000, 3))
    holiday = rng.random(9000) < 0.3
    always = (matched == 0).all(axis=1)
    on_holidays = (matched == 1).all(axis=1) & holiday
    actual = np.where(always, 0, np.where(on_holidays, 1, rng.integers(0, 2, 9000)))
    themes, _ = themes_of(matched, actual, holiday)
    assert [(theme.name, theme.outcome) for theme in themes] == [("A1-B1-C1", 0), ("A2-B2-C2+holiday", 1)]
    found = ThemeTable(themes, ["holiday"]).find(matched, holiday[:, None])
    assert (found == np.select([always, on_holidays], [0, 1], NO_THEME)).all()
