import pickle
from dataclasses import asdict

import numpy as np
import pytest
from models.naive_dtw import cheapest_path, squared_matrix, trimmed

from tercet.models.dtw.kmeans import WindowChunk, WindowSet, cluster, run_lloyd

SHAPES = [lambda time: 4 * time - 2, lambda time: 2 - 4 * time, lambda time: 2 * np.cos(2 * np.pi * time)]


def padded(windows, longest=24):
    """With NaN wherever nothing may be read."""
    values = np.full((len(windows), longest, windows[0].shape[1]), np.nan, np.float32)
    for row, window in zip(values, windows, strict=True):
        row[: len(window)] = window
    return values, np.array([len(window) for window in windows])


def planted(count, seed):
    random = np.random.default_rng(seed)
    kinds = random.choice(3, count, p=[0.8, 0.15, 0.05])
    times = [
        np.linspace(0, 1, length)[:, None] ** random.uniform(0.8, 1.25) for length in random.integers(8, 25, count)
    ]
    windows = [SHAPES[kind](time) + random.normal(0, 0.1, time.shape) for kind, time in zip(kinds, times, strict=True)]
    return *padded(windows), kinds


def walks(count, channels, shortest=8, longest=24):
    random = np.random.default_rng(count)
    lengths = random.integers(shortest, longest + 1, count)
    windows = [random.standard_normal((length, channels)).cumsum(axis=0) for length in lengths]
    return padded([(window - window.mean(axis=0)) / window.std(axis=0).clip(0.01) for window in windows], longest)


@pytest.mark.parametrize(
    ("channels", "radius", "shortest", "centre_length"), [(1, 0, 1, 5), (1, 1, 9, 9), (3, 2, 2, 6), (1, 9, 7, 2)]
)
def test_a_tally_equals_the_twin(channels, radius, shortest, centre_length):
    values, lengths = walks(90, channels, shortest, longest=9)
    centres = np.random.default_rng(0).standard_normal((3, centre_length, channels)).astype(np.float32)
    members = np.arange(10, 90)
    costs = {}
    totals = np.zeros((3, centre_length, channels + 1))
    for member in members:
        window = values[member, : lengths[member]]
        (squared, path), label = min((cheapest_path(window, centres[label], radius), label) for label in range(3))
        weight = 1 / max(len(window), centre_length)
        costs[member] = squared * weight
        for row, column in path:
            totals[label, column] += weight * np.append(window[row], 1)
    expected = [sum(costs.values()), max(costs.values()), max(costs, key=costs.get), *totals.flat]
    tally = WindowChunk(WindowSet(values, lengths, centre_length, radius), members).tally(centres)
    np.testing.assert_allclose(tally, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("centre_length", [1, 4, 13])
def test_a_window_becomes_a_centre_by_linear_interpolation(centre_length):
    values, lengths = walks(30, 1, shortest=1, longest=9)
    expected = [
        np.interp(np.linspace(0, len(window) - 1, centre_length), range(len(window)), window[:, 0])
        for window in trimmed(values, lengths)
    ]
    centres = WindowSet(values, lengths, centre_length, 1).as_centres(np.arange(30))
    np.testing.assert_allclose(centres[:, :, 0], expected, atol=1e-5)


def test_each_window_is_labelled_with_its_nearest_centre():
    values, lengths = walks(60, 3, shortest=4, longest=10)
    found = cluster(values, lengths, 4, 2, seed=0)
    expected = squared_matrix(trimmed(values, lengths), trimmed(found.centres, found.centre_lengths), 2)
    assert found.centres.shape == (4, 10, 3)
    np.testing.assert_array_equal(found.labels, expected.argmin(axis=1))
    np.testing.assert_allclose(found.squared, expected.min(axis=1), rtol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_planted_shapes_are_found_whatever_their_length_or_rarity(seed):
    values, lengths, kinds = planted(1500, seed)
    labels = cluster(values, lengths, 3, 1, seed).labels
    assert len(set(zip(kinds, labels, strict=True))) == len(set(labels)) == 3


def test_clusters_do_not_sort_windows_by_length():
    values, lengths = walks(3000, 1)
    labels = cluster(values, lengths, 6, 1, seed=0).labels
    assert [lengths[labels == label].mean() for label in range(6)] == pytest.approx([16] * 6, abs=1.5)


def test_momentum_ends_at_lower_inertia_than_plain_averaging(monkeypatch):
    values, _ = walks(1000, 1, shortest=24)
    with_momentum = cluster(values, None, 6, 1, seed=0).squared.sum()
    monkeypatch.setattr("tercet.models.dtw.kmeans._MOMENTUM", 0)
    assert with_momentum < cluster(values, None, 6, 1, seed=0).squared.sum()


def test_the_order_and_place_of_the_work_change_no_bit():
    values, lengths = walks(2500, 3)
    counts = []

    def reversed_and_pickled(task, count):
        counts.append(count)
        return pickle.loads(pickle.dumps([task(number) for number in reversed(range(count))][::-1]))

    shared = cluster(values, lengths, 5, 2, 7, reversed_and_pickled, rounds=6)
    np.testing.assert_equal(asdict(shared), asdict(cluster(values, lengths, 5, 2, 7, rounds=6)))
    assert len(counts) <= 8
    assert min(counts) > 1
    assert not np.array_equal(shared.centres, cluster(values, lengths, 5, 2, 8, rounds=6).centres)


def test_centres_with_no_members_move_to_where_they_are_needed():
    values, lengths, kinds = planted(200, 0)
    windows = WindowSet(values, lengths, 16, 1)
    chunk = WindowChunk(windows, np.arange(200))
    far_away = np.array([0, 100, 200], np.float32)[:, None, None].repeat(16, axis=1)
    centres, _ = run_lloyd(windows, far_away, lambda centres: [chunk.tally(centres)], rounds=16)
    labels = chunk.squared(centres).argmin(axis=0)
    assert len(set(zip(kinds, labels, strict=True))) == len(set(labels)) == 3


def test_a_window_that_the_sample_missed_gets_a_spare_centre():
    values = np.zeros((20_000, 4))
    values[-1] = [1, -1, 1, -1]
    assert not cluster(values, None, 2, 1, seed=0).squared.any()


@pytest.mark.parametrize(("distinct", "copies"), [(1, 1), (1, 200), (3, 1), (3, 200)])
def test_fewer_distinct_windows_than_clusters_are_each_a_centre(distinct, copies):
    values, _ = walks(distinct, 1, shortest=8, longest=8)
    found = cluster(np.tile(values, (copies, 1, 1)), None, 6, 1, seed=0)
    assert len(set(found.labels)) == distinct
    assert found.squared.max() < 1e-9
    assert np.isfinite(found.centres).all()


@pytest.mark.parametrize("level", [0, 0.3])
def test_constant_windows_of_any_length_are_one_cluster(level):
    found = cluster(np.full((50, 12), level), np.arange(50) % 12 + 1, 6, 1, seed=0)
    assert not found.labels.any()
    assert not found.squared.any()


@pytest.mark.parametrize(
    ("values", "count", "message"),
    [
        (np.ones((0, 4)), 2, "no windows"),
        ([[1, 2]], 0, "at least 1"),
        ([[1, np.nan]], 1, "NaN"),
        ([[1e20]], 1, "beyond"),
    ],
)
def test_unusable_input_is_refused_before_work_is_shared_out(values, count, message):
    with pytest.raises(ValueError, match=message):
        cluster(values, None, count, 1, 0, parallel_map=lambda task, count: pytest.fail("work was shared out"))
