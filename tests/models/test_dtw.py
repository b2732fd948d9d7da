import numpy as np
import pytest
from models.naive_dtw import squared_matrix, trimmed

from tercet.models.dtw import Candidates, distances


def walks(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).cumsum(axis=1)


DIGITS_OF_PI = [0, 3, 1, 4, 1, 5, 9, 2, 6, 5]
DIGITS_OF_E = [2, 7, 1, 8, 2, 8, 1, 8, 2, 8]
SHORTER = [9, 2, 6, 0, 0, 1, 7]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (DIGITS_OF_PI, DIGITS_OF_E, {0: 13.0766968, 1: 8.3666003, 2: 7.5498344, None: 7.5498344}),
        (DIGITS_OF_PI, SHORTER, {0: 11.7898261, 1: 10.5830052}),
        (np.c_[DIGITS_OF_PI, DIGITS_OF_E], np.c_[SHORTER, SHORTER[::-1]], {0: 19.4164878, 1: 18.5741756}),
    ],
)
def test_distances_equal_those_of_dtaidistance_and_tslearn(one, other, expected):
    assert {radius: distances([one], [other], radius).item() for radius in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("channels", "radius"), [(1, 0), (1, 1), (1, 3), (1, 5), (1, None), (3, 2), (3, 99), (9, 0)])
@pytest.mark.parametrize(("rows", "columns"), [(9, 9), (4, 10), (10, 7), (1, 1), (2, 2), (1, 6)])
def test_distances_equal_the_twin(channels, radius, rows, columns):
    queries = walks(1, 2, rows, channels)
    candidates = walks(2, 67, columns, channels)
    expected = np.sqrt(squared_matrix(queries, candidates, radius))
    np.testing.assert_allclose(distances(queries, candidates, radius), expected, rtol=1e-4)
    np.testing.assert_allclose(distances(candidates, queries, radius), expected.T, rtol=1e-4)


def test_a_matrix_made_in_several_parts_equals_its_rows():
    queries = walks(1, 150, 5)
    candidates = walks(2, 2000, 5)
    candidates[-1] = queries[-1] + 1e-9
    rows = [distances(query[None], candidates, 1)[0] for query in queries]
    np.testing.assert_allclose(distances(queries, candidates, 1), rows, rtol=2e-4)


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e-25, 1e25, 1e300])
def test_distances_scale_with_the_values(scale):
    queries = walks(1, 3, 8)
    candidates = walks(2, 5, 8)
    expected = np.sqrt(squared_matrix(queries, candidates, 1)) * scale
    np.testing.assert_allclose(distances(queries * scale, candidates * scale, 1), expected, rtol=1e-4)


@pytest.mark.parametrize(
    "distort",
    [
        pytest.param(lambda values: values + 1e12, id="common offset"),
        pytest.param(lambda values: values + np.array([1e9, -1e13, 0]), id="offset by channel"),
        pytest.param(lambda values: values + 1e9 * (np.arange(12) % 3)[:, None, None], id="offset by series"),
        pytest.param(lambda values: values + 1e7 * np.arange(8)[:, None], id="steep common trend"),
        pytest.param(lambda values: values * np.tile([1, 1e-120, 1e120], 4)[:, None, None], id="scale by series"),
    ],
)
@pytest.mark.parametrize("columns", [8, 5])
def test_detail_too_fine_for_float32_is_kept(distort, columns):
    values = distort(walks(1, 12, 8, 3))
    queries = values[:5]
    candidates = values[4:, :columns]
    expected = np.sqrt(squared_matrix(queries, candidates, 2))
    np.testing.assert_allclose(distances(queries, candidates, 2), expected, rtol=1e-4)


@pytest.mark.parametrize("step", [1, 0.1, 1e-300])
@pytest.mark.parametrize("detail", [0, 1e-12, 1e-40])
def test_repeated_windows_are_told_from_nearly_repeated_ones(step, detail):
    values = np.random.default_rng(0).poisson(0.1, (90, 5, 2)) * np.float64(step)
    values[::7, 2, 1] += detail * step
    expected = np.sqrt(squared_matrix(values[:20] / step, values / step, 1)) * step
    assert (expected == 0).sum() > len(values)
    np.testing.assert_allclose(distances(values[:20], values, 1), expected, rtol=1e-4, atol=1e-320)


def test_the_widest_band_in_registers_equals_the_twin():
    queries = walks(1, 2, 16)
    candidates = walks(2, 67, 16)
    expected = squared_matrix(queries, candidates, 13)
    np.testing.assert_allclose(distances(queries, candidates, 13) ** 2, expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32, ">f8"])
def test_any_real_type_and_memory_order_will_do(dtype):
    values = np.asfortranarray(np.random.default_rng(0).integers(0, 4, (6, 14, 3)).astype(dtype))[::-1, ::2]
    np.testing.assert_allclose(distances(values, values, 2) ** 2, squared_matrix(values, values, 2), rtol=1e-5)


@pytest.mark.parametrize(("asked", "stored"), [(0, 3), (3, 0), (0, 0)])
def test_no_windows_give_an_empty_matrix(asked, stored):
    queries = np.ones((asked, 4))
    candidates = np.ones((stored, 5))
    assert distances(queries, candidates, 1).shape == (asked, stored)
    assert Candidates(candidates).squared(queries, 1).shape == (asked, stored)


@pytest.mark.parametrize("match", [distances, lambda asked, stored, radius: Candidates(stored).squared(asked, radius)])
@pytest.mark.parametrize(
    ("queries", "candidates", "radius", "message"),
    [
        ([[1, np.nan]], [[1, 2]], 1, "queries hold NaN"),
        ([[1, 2]], [[1, 2], [-np.inf, 2]], 1, "candidates hold NaN or infinity"),
        (np.ones((1, 4, 2)), np.ones((1, 4, 3)), 1, "2 channels, but candidates have 3"),
        ([1, 2], [[1, 2]], 1, "queries must be shaped"),
        ([[1, 2]], np.ones((2, 0)), 1, "at least one point"),
        ([[1j, 2]], [[1, 2]], 1, "real numbers"),
        ([[1, 2]], [[1, 2]], -1, "radius must be"),
        ([[1, 2]], [[1, 2]], 0.1, "radius must be"),
    ],
)
def test_unusable_input_is_named(match, queries, candidates, radius, message):
    with pytest.raises(ValueError, match=message):
        match(queries, candidates, radius)


def ragged(seed, count, channels):
    """Mostly of one length, so that some blocks are full, and with NaN wherever nothing may be read."""
    values = walks(seed, count, 9, channels).astype(np.float32)
    lengths = np.random.default_rng(seed).choice([1, 3, 8, 9], count, p=[0.1, 0.1, 0.7, 0.1])
    values[np.arange(9) >= lengths[:, None]] = np.nan
    return values, lengths


@pytest.mark.parametrize(("channels", "radius"), [(1, 0), (1, 1), (3, 2), (9, None)])
def test_windows_of_unequal_lengths_equal_the_twin(channels, radius):
    values, lengths = ragged(1, 140, channels)
    queries = walks(2, 3, 12, channels).astype(np.float32)
    query_lengths = [8, 12, 2]
    expected = squared_matrix(trimmed(queries, query_lengths), trimmed(values, lengths), radius)
    np.testing.assert_allclose(Candidates(values, lengths).squared(queries, radius, query_lengths), expected, rtol=1e-5)


@pytest.mark.parametrize(("channels", "radius", "surplus"), [(1, 1, 1), (1, 2, 2), (1, 2, 3), (3, 2, 2)])
def test_windows_a_little_longer_or_shorter_have_the_bits_of_the_general_form(channels, radius, surplus):
    for length in range(surplus + 1, 13):
        queries = walks(1, 3, length, channels)
        candidates = walks(2, 70, length + surplus, channels)
        lengths = length + surplus * (np.arange(70) % 3 - 1)
        found = Candidates(candidates, lengths).squared(queries, radius)
        np.testing.assert_allclose(found, squared_matrix(queries, trimmed(candidates, lengths), radius), rtol=1e-4)
        # Queries that are padded far beyond every candidate give no surplus to compile for.
        padded = np.pad(queries, [(0, 0), (0, 9), (0, 0)])
        np.testing.assert_equal(found, Candidates(candidates, lengths).squared(padded, radius, [length] * 3))


@pytest.mark.parametrize(("channels", "radius"), [(1, 1), (3, 2), (1, 6)])
def test_a_pair_has_the_same_bits_in_any_batch(channels, radius):
    values, lengths = ragged(3, 300, channels)
    whole = Candidates(values, lengths).squared(values, radius, lengths)
    random = np.random.default_rng(0)
    for stored in (random.permutation(300), np.flatnonzero(lengths == 8), np.array([7])):
        asked = random.choice(300, 5)
        part = Candidates(values[stored], lengths[stored]).squared(values[asked], radius, lengths[asked])
        np.testing.assert_array_equal(part, whole[np.ix_(asked, stored)])


def test_results_go_into_out_and_nowhere_else():
    values = walks(1, 70, 6).astype(np.float32)
    canvas = np.full((4, 70), -1, np.float32)
    out = canvas[1:3]
    assert Candidates(values).squared(values[:2], 1, out=out) is out
    np.testing.assert_allclose(out, squared_matrix(values[:2], values, 1), rtol=1e-5)
    assert (canvas[[0, 3]] == -1).all()


@pytest.mark.parametrize("out", [np.empty((2, 2), "f4"), np.empty((2, 3), "f8"), np.empty((3, 2), "f4").T])
def test_an_unsuitable_out_is_refused(out):
    with pytest.raises(ValueError, match="out must be"):
        Candidates(np.ones((3, 4))).squared(np.ones((2, 4)), 1, out=out)


@pytest.mark.parametrize("lengths", [[4], [0, 4], [4, 5], [2.5, 3]])
def test_impossible_lengths_are_refused(lengths):
    values = np.ones((2, 4))
    with pytest.raises(ValueError, match="lengths"):
        Candidates(values, lengths)
    with pytest.raises(ValueError, match="lengths"):
        Candidates(values).squared(values, 1, lengths)
