"""Each part of the regime method, on worked examples and against a naive implementation."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from regimes import naive_regimes as naive
from scipy.linalg import eigh

from tercet.models.regimes import FactorHmm, Moments, RelativeEntropy, stationary_subspace, trend_segments
from tercet.models.regimes.rocket import convolution_features, draw_filters, ridge_scores
from tercet.models.regimes.trends import make_frames, smoothed_trends
from tercet.models.regimes.windows import RaggedWindows
from tercet.schemas.errors import TercetError


def random_windows(seed, count=8, columns=4):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((rng.integers(6, 15), columns)).cumsum(1) + n % 2 for n in range(count)]


@pytest.mark.parametrize(
    ("count", "borders", "slopes", "error"), [(4, [0, 2, 4, 6, 8], [1, 3, -1, 0], 0), (2, [0, 4, 6, 8], [2, -1, 0], 4)]
)
def test_the_worked_segments(count, borders, slopes, error):
    values = [0, 1, 2, 5, 8, 7, 6, 6, 6]
    found_borders, found_slopes = trend_segments(values, count, piece=1)
    assert found_borders.tolist() == borders
    assert found_slopes.tolist() == slopes
    assert ((np.diff(values) - np.repeat(found_slopes, np.diff(found_borders))) ** 2).sum() == error


def test_segments_match_the_naive_version():
    rng = np.random.default_rng(0)
    for _ in range(150):
        steps = rng.normal(rng.choice([0, 1, 3]), 1, rng.integers(2, 50))
        values = (steps * (rng.random(len(steps)) > 0.1)).cumsum()
        settings = rng.integers(1, [12, 4, 4]).tolist()
        borders, slopes = trend_segments(values, *settings)
        expected_borders, expected_slopes = naive.segments(values, *settings)
        assert borders.tolist() == expected_borders
        assert slopes == pytest.approx(expected_slopes)


def test_the_leftmost_of_equal_merges_is_made():
    assert trend_segments([0, 1, 3, 6, 10], count=3, piece=1)[0].tolist() == [0, 2, 3, 4]


def test_frames_hold_values_slopes_and_lags_of_their_own_window():
    windows = RaggedWindows.of([[0, 1, 2, 1], [9, 5]])
    frames = make_frames(windows, smoothed_trends(windows, 8), 8).values
    assert frames.T.tolist() == [[0, 1, 2, 1, 9, 5], [1, 1, 1, -1, -4, -4], [0, 1, 1, -1, 0, -4], [0, 1, 2, 0, 0, -4]]


WORKED_HMM = FactorHmm(
    initial=np.array([0.5, 0.5]),
    transitions=np.array([[0.9, 0.1], [0.2, 0.8]]),
    means=np.array([[0.0, 0], [2, 2]]),
    loadings=np.array([[[1.0], [1]], [[1], [-1]]]),
    noise=np.ones((2, 2)),
)


def test_the_worked_likelihood():
    assert WORKED_HMM.log_likelihoods([[[1, 1], [2, 2], [3, 1]]]) == pytest.approx([-9.253180365], abs=1e-9)


def test_a_far_frame_in_a_long_window_has_a_likelihood():
    window = np.zeros((5000, 2))
    usual = WORKED_HMM.log_likelihoods([window])[0]
    window[99] = 1000
    assert usual - 1e6 < WORKED_HMM.log_likelihoods([window])[0] < usual - 1e5


@pytest.mark.parametrize("seed", range(3))
def test_baum_welch_matches_the_naive_version(seed):
    windows = random_windows(seed)
    before = FactorHmm.fit(windows, states=3, iterations=2)
    after = FactorHmm.fit(windows, states=3, iterations=3)
    for actual, expected in zip(astuple(after), naive.baum_welch_step(before, windows), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert after.log_likelihoods(windows) == pytest.approx([naive.log_likelihood(after, window) for window in windows])
    assert after.log_likelihoods(windows).sum() > before.log_likelihoods(windows).sum()


def test_an_unvisited_state_keeps_its_parameters():
    model = replace(WORKED_HMM, means=np.array([[0.0, 0], [90, 90]]))
    improved = model._baum_welch_step(RaggedWindows.of(random_windows(0, columns=2)))
    assert improved.means[1].tolist() == [90, 90]
    assert improved.noise[1].tolist() == [1, 1]


@pytest.mark.parametrize("shape", [(2, 3, 1), (1, 1, 2), (3, 9, 3)])
def test_constant_frames_get_the_least_noise(shape):
    model = FactorHmm.fit(np.ones(shape))
    assert (model.noise == 0.01).all()
    assert np.isfinite(model.log_likelihoods(np.zeros(shape))).all()


def test_the_worked_relative_entropy():
    one = Moments(np.array([[0]]), np.array([[[1]]]))
    other = Moments(np.array([[1]]), np.array([[[4]]]))
    assert RelativeEntropy(one).to(other) == pytest.approx(np.array([[0.875]]))


def test_relative_entropy_matches_the_naive_version():
    windows = random_windows(1)
    projection = np.random.default_rng(0).standard_normal((4, 3))
    moments = Moments.of(windows, projection)
    gaussians = [naive.gaussian(window, projection) for window in windows]
    expected = np.array([[naive.divergence(one, other) for other in gaussians] for one in gaussians])
    found = RelativeEntropy(moments).to(Moments.of(windows).projected(projection))
    np.testing.assert_allclose(found, (expected + expected.T) / 2, atol=1e-8)
    assert found.min() >= 0


def test_the_worked_subspace():
    moments = Moments(np.array([[1, 1], [-1, -1]]), np.array([np.eye(2)] * 2))
    directions, non_stationarity = stationary_subspace(moments, [0, 0], kept=1)
    assert non_stationarity == pytest.approx([0, 2])
    assert directions[:, 0] * np.sign(directions[0, 0]) == pytest.approx([0.5**0.5, -(0.5**0.5)])


def test_the_subspace_solves_its_eigenproblem():
    moments = Moments.of(random_windows(2))
    classes = np.arange(8) % 2
    usual = moments.covariances.mean(0)
    scatter = 0
    for mean, covariance, label in zip(moments.means, moments.covariances, classes, strict=True):
        shift = mean - moments.means[label::2].mean(0)
        change = covariance - moments.covariances[label::2].mean(0)
        scatter += (np.outer(shift, shift) + change @ np.linalg.inv(usual) @ change / 2) / 8
    directions, non_stationarity = stationary_subspace(moments, classes)
    assert non_stationarity == pytest.approx(eigh(scatter, usual)[0])
    np.testing.assert_allclose(np.abs(directions), np.abs(eigh(scatter, usual)[1][:, :3]), atol=1e-9)


@pytest.mark.parametrize(("length", "channels"), [(1, 1), (7, 2), (43, 3)])
def test_convolutions_match_the_naive_version(length, channels):
    # Whole numbers, so that no rounding decides which side of a bias an output falls.
    windows = np.random.default_rng(0).integers(-9, 9, (3, length, channels)).astype(np.float32)
    filters = draw_filters(windows, 0)
    expected = naive.convolution_features(windows[1], filters).ravel()
    np.testing.assert_allclose(convolution_features(windows, filters)[1], expected, rtol=1e-4, atol=1e-4)


def test_windows_are_filled_and_stretched():
    windows = RaggedWindows.of([[np.nan, 1, np.nan, 3, 5], [np.nan], [0, 2]]).filled([7])
    assert windows.stretched(3)[:, :, 0].tolist() == [[1, 2, 5], [7, 7, 7], [0, 1, 2]]


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: WORKED_HMM.log_likelihoods([[1, 2]]), "1 columns"),
        (lambda: FactorHmm.fit([[1, np.nan]]), "NaN"),
        (lambda: replace(WORKED_HMM, noise=np.ones((1, 2))), "cannot have parts"),
        (lambda: trend_segments([1, 2], piece=0), "1 or more"),
        (lambda: Moments.of([[1, 2]], np.eye(2)), "does not suit"),
        (lambda: RelativeEntropy(Moments.of([[1, 2]])).to(Moments.of([[[1, 2]]])), "2 directions"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(misuse, cause):
    with pytest.raises(TercetError, match=cause):
        misuse()


def test_ridge_scores_are_products():
    rng = np.random.default_rng(0)
    windows = rng.standard_normal((5, 20, 2), np.float32)
    filters = draw_filters(windows, 0)
    features = convolution_features(windows, filters).astype(float)
    weights = rng.standard_normal((3, features.shape[1]), np.float32)
    assert ridge_scores(windows, filters, weights) == pytest.approx(features @ weights.T, abs=0.01)
