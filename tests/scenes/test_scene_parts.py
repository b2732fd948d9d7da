"""Each step of the scene method, on worked examples and against a naive implementation."""

import numpy as np
import pytest
from scenes import naive_scenes
from scenes.planted_scenes import HOUR_US, START_US, adjusted_rand, bar_of, overlap

from tercet.models.bars.grid import ends_after, make_grid
from tercet.models.parallel import serial_map
from tercet.models.scenes.baseline import SeriesBars, fit_scale, threshold_above_noise
from tercet.models.scenes.features import fill_spectrum, fit_standardisation
from tercet.models.scenes.fit import search_scenes
from tercet.models.scenes.heights import DEVIATION, DRIFT, MEDIAN, PROFILE, compute_heights, number_bars
from tercet.models.scenes.linking import dtw_corr, link_segments
from tercet.models.scenes.patterns import find_centres, nearest_centres
from tercet.models.scenes.segments import PEAK, START, SegmentRules, find_segments
from tercet.schemas.library.scenes import SceneChannel
from tercet.schemas.settings import Layout, Scenes
from tercet.schemas.time import Span

EXAMPLE = [0, 0, 0, 1, 5, 3, 4, 0, 0, 0, 0]
HILL = np.array([0.0, 1, 2, 1, 0])
RULES = SegmentRules(reach=3, smoothing=1, max_missing=0, fixed_windows=False)


def segments(heights, max_missing=0, fixed_windows=False, bar_numbers=None):
    """Returns the start, peak and end of each segment, with a reach of 3 and a threshold of 2."""
    bar_numbers = np.arange(len(heights)) if bar_numbers is None else np.array(bar_numbers)
    rules = RULES._replace(max_missing=max_missing, fixed_windows=fixed_windows)
    found = find_segments(bar_numbers, np.array([heights], float), np.array([2.0]), rules)
    return found[:, START:].tolist()


def test_segments_of_the_worked_example():
    assert segments(EXAMPLE) == [[2, 4, 7]]
    assert segments(EXAMPLE, fixed_windows=True) == [[1, 4, 7], [3, 6, 9]]


def test_the_first_of_equal_heights_is_the_peak():
    assert segments([0, 0, 0, 5, 5, 5, 0, 0, 0]) == [[2, 3, 6]]
    assert segments([0, 0, 0, 5, 5, 5, 0, 0, 0], fixed_windows=True) == []


def test_a_gap_within_reach_cancels_a_peak_unless_it_is_allowed():
    assert segments([np.nan, *EXAMPLE[1:]]) == [[2, 4, 7]]
    assert segments([0, np.nan, *EXAMPLE[2:]]) == []
    assert segments([0, np.nan, *EXAMPLE[2:]], max_missing=1) == [[2, 4, 7]]
    assert segments(EXAMPLE, bar_numbers=[*range(7), *range(8, 12)]) == []


def test_the_ends_of_a_series_cancel_only_a_peak_whose_foot_they_hide():
    assert segments(EXAMPLE[:7]) == segments(EXAMPLE[3:]) == []
    assert segments([0, 5, 0]) == [[0, 1, 2]]


def hourly_bars(rows):
    return number_bars(make_grid(Span.parse("1h")), START_US + HOUR_US * (rows + 1))


def test_the_drift_matches_the_naive_version():
    rng = np.random.default_rng(0)
    scale = np.zeros((1, PROFILE))
    scale[0, DEVIATION] = 1
    scale[0, DRIFT] = 24
    values = np.where(rng.random(400) < 0.2, np.nan, rng.integers(9, size=400).cumsum() % 17.0)
    values[200:240] = np.nan
    rows = np.flatnonzero(~np.isnan(values) | (rng.random(400) < 0.5))
    found = compute_heights(hourly_bars(rows), values[rows, None], RULES._replace(smoothing=2), scale)[0]
    assert found == pytest.approx(naive_scenes.smooth(naive_scenes.subtract_drift(values, 24), 2)[rows], nan_ok=True)


def test_distances_of_the_worked_example():
    assert dtw_corr(HILL, 2 * HILL, False) == pytest.approx(6**0.5 / 2)
    assert dtw_corr(HILL, 2 - HILL, False) == pytest.approx(0.2**0.5)
    assert dtw_corr(HILL, 2 * HILL, True) == pytest.approx(0, abs=1e-12)
    assert dtw_corr(HILL, 2 - HILL, True) == pytest.approx(0, abs=1e-12)


def test_a_constant_segment_is_zeros_with_no_correlation():
    flat = np.full(7, 0.1)
    assert dtw_corr(flat, flat[:3], True) == 0
    assert dtw_corr(HILL, flat[:5], True) == pytest.approx(5**0.5)


def test_distances_match_the_naive_version():
    rng = np.random.default_rng(0)
    for _ in range(60):
        one = rng.normal(size=rng.integers(1, 20))
        other = rng.normal(size=rng.integers(1, 20))
        assert dtw_corr(one, other, True) == pytest.approx(naive_scenes.dtw_corr(one, other), abs=1e-9)


def test_the_spectrum_of_the_worked_example():
    found = np.empty(5)
    fill_spectrum(np.array([0.0, 1, 2, 1]), np.empty((4, 4)), found)
    assert found == pytest.approx([0.5, (1 / 6) ** 0.5, 1, 0, 1])


def test_the_scores_of_worked_examples():
    assert overlap([2, 6], [4, 9]) == 3 / 8
    assert adjusted_rand([0, 0, 1, 2], [0, 0, 1, 1]) == pytest.approx(4 / 7)


def test_ties_go_to_the_earliest_and_a_segment_serves_one_scene():
    heights = np.array([np.tile(HILL, 3)] * 2)
    found = np.array([[channel, start, start + 2, start + 4] for channel in (0, 1) for start in (0, 5, 10)])[:5]
    assert link_segments(heights, found, found[:, PEAK].copy(), 12, np.ones(5, bool)).tolist() == [[0, 3], [1, 4]]


def test_the_scale_falls_back_to_the_deviation_and_then_to_nothing():
    values = np.array([[1.0, 2, 3, 4, 100], [0, 0, 0, 0, 10], [0.1] * 5, [np.nan] * 5]).T

    def fit_scales(logarithm):
        channel = SceneChannel(name="a", trough=False, logarithm=logarithm, threshold=2)
        times = hourly_bars(np.arange(5))
        return np.array([fit_scale(times, column, RULES, channel, detrend=True) for column in values.T])

    plain = fit_scales(logarithm=False)
    logged = fit_scales(logarithm=True)
    assert plain[:, [MEDIAN, DEVIATION]].tolist() == [[3, 1.4826], [0, 4], [0.1, 0], [0, 0]]
    assert logged[:2, MEDIAN] == pytest.approx(np.log([3, 10]))


def test_each_block_of_features_weighs_the_same_and_constants_nothing():
    features = np.column_stack([np.random.default_rng(0).normal(5, 3, (50, 5)), np.full(50, 0.1)])
    means, weights = fit_standardisation(features, (4, 1, 1))
    assert ((features - means) * weights).var(axis=0) == pytest.approx([0.25] * 4 + [1, 0])


def test_the_threshold_rises_above_noise_but_not_above_events_that_go_both_ways():
    noise = np.linspace(2, 3.1, 200)
    events = np.full(30, 8.0)
    assert threshold_above_noise(np.append(noise, events), noise) == 3.125
    assert threshold_above_noise(np.append(noise, events), np.append(noise, events)) == 2
    assert threshold_above_noise(events, noise[:0]) == 2


def test_centres_are_their_members_means_and_no_more_than_the_distinct_scenes():
    points = np.random.default_rng(0).normal(size=(700, 20))
    centres = find_centres(points, 4, 0, serial_map)
    nearest = nearest_centres(points, centres)[0]
    assert centres == pytest.approx(np.array([points[nearest == index].mean(axis=0) for index in range(4)]), abs=1e-4)
    assert find_centres(points[[0, 1, 1]], 4, 0, serial_map) == pytest.approx(points[[1, 0]], abs=1e-6)


@pytest.mark.parametrize(("step", "zone"), [("1mo", "UTC"), ("1d", "Europe/Paris"), ("2h", "America/New_York")])
def test_bars_of_unequal_length_are_neighbours(step, zone):
    grid = make_grid(Span.parse(step), zone)
    ends_us = [ends_after(grid, np.array([START_US]), 1)[0]]
    for _ in range(4000):
        ends_us.append(ends_after(grid, np.array(ends_us[-1:]), 1)[0])
    kept = np.delete(np.arange(4000), [5, 20, 21, 22])
    assert np.array_equal(np.diff(number_bars(grid, np.array(ends_us)[kept]).bar_numbers), np.diff(kept))


@pytest.mark.parametrize("seed", range(8))
def test_the_whole_method_matches_the_naive_version(seed):
    rng = np.random.default_rng(seed)
    count = 2 + seed % 3
    reach = 3 + seed % 2
    width = 1 + seed % 5
    windows = seed in (2, 5)
    gaps = seed % 3 if seed > 3 else 0
    values = rng.standard_t(4, (900, count))
    values[rng.random(values.shape) < 0.015] = np.nan
    values[rng.random(900) < 0.015] = np.nan
    present = np.flatnonzero(~np.isnan(values).all(axis=1))
    settings = Scenes(
        scene_troughs="b",
        scene_reach=reach,
        scene_smoothing=width,
        scene_gaps=gaps,
        scene_threshold=0.8,
        scene_segments="window" if windows else "extent",
    )
    bars = {"s": SeriesBars(START_US + HOUR_US * (present + 1), values[present])}
    found = search_scenes(bars, "abcd"[:count], Layout(layers="1h,1h,1h"), settings)

    heights = [naive_scenes.heights(column, width, channel == 1) for channel, column in enumerate(values.T)]
    by_channel = [naive_scenes.segments(column, reach, 0.8, gaps, windows) for column in heights]
    chains = naive_scenes.chains(heights, by_channel, reach)
    assert len(chains) > 8
    expected_features = np.array([naive_scenes.features(heights, chain) for chain in chains])
    assert found.by_series[0].features == pytest.approx(expected_features)
    for record, chain in zip(found.records(), chains, strict=True):
        due = chain[0][1] + (2 * count - 1) * reach
        closing = min(present[present >= due], default=due)
        assert bar_of(record["time"]) == closing + 1
        for channel, (segment, times) in enumerate(zip(chain, record["channels"].values(), strict=True)):
            expected = naive_scenes.undo_smoothing_lag(values[:, channel], segment, width, channel == 1)
            assert tuple(map(bar_of, times.values())) == expected
