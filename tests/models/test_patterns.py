"""Finding a layer's patterns, and matching windows with them."""

import numpy as np
import pytest

from tercet.models.bars.normalise import standardised
from tercet.models.decisions.patterns import NO_MATCH, PatternMatcher, discover_patterns
from tercet.models.decisions.unanimous import Continuations
from tercet.models.parallel import serial_map
from tercet.schemas.settings import Mining


def patterns_of(windows, spacing=100, **settings):
    """The patterns of 16 points in windows that end `spacing` points apart."""
    times_us = np.arange(len(windows)) * spacing
    return discover_patterns(
        windows[:, None], times_us, span_us=1, length=16, mining=Mining(seed=0, **settings), parallel_map=serial_map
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
    ramp = np.arange(24.0)
    windows = rng.choice([-1, 1], (800, 1)) * ramp + 0.5 * rng.standard_normal((800, 24))
    patterns = patterns_of(windows, clusters=2, motifs=0, residual_size=128)
    assert len(patterns.residual) == 128
    assert set(patterns.residual_lengths) == {14, 16}
    every_length = {8, 10, 11, 13, 14, 16, 18, 19, 21, 22, 24}
    assert set(patterns_of(windows, clusters=2, motifs=0, rule="unanimous").residual_lengths) == every_length

    found, _ = PatternMatcher(patterns).classify(np.array([ramp, 50 * ramp, -ramp, 5 * (-1) ** ramp])[:, None])
    rising, steep, falling, _ = found
    assert rising == steep != falling
    assert (found == NO_MATCH).tolist() == [False, False, False, True]


def test_a_continuation_goes_on_as_the_matched_windows_did():
    phases = np.random.default_rng(0).uniform(0, 7, (1500, 1))
    waves = np.sin(phases + np.arange(27) / 3)
    last, lowest, highest = (
        Continuations(patterns_of(waves[:, :24], rule="unanimous"), 0.8).predict(waves[:200, None, :24]).T
    )
    assert np.corrcoef(last, waves[:200, 26] - waves[:200, 23])[0, 1] > 0.9
    assert (lowest <= last).all()
    assert (last <= highest).all()


def test_standardising_does_not_blow_up_a_nearly_flat_window():
    ripple = np.sin(np.arange(16.0))[None, None]
    assert np.abs(standardised(1e-4 * ripple)).max() < 0.01
    assert standardised(ripple).std() == pytest.approx(1, abs=0.01)
