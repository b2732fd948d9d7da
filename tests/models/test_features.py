"""The kernels that normalise windows and describe them, against plain numpy."""

import numpy as np
import pytest

from tercet.models.bars import Bars
from tercet.models.bars.normalise import NormalisedWindows, anchored, quantise, standardised
from tercet.models.bars.tables import HIGH, LOW
from tercet.models.bars.windows import WindowBatch, WindowStore, b_scale, finest_scale
from tercet.models.decisions.features import _describe_seasons, recent_features
from tercet.models.decisions.patterns import NO_MATCH, _count_votes
from tercet.models.decisions.screening import window_widths
from tercet.schemas.settings import Layout
from tercet.schemas.time import MINUTE_US

LAYOUTS = [Layout(layers="4m,2m,1m"), Layout(layers="8m+4m,2m,1m", channels="late,never", points=8)]


def windows_of(layout, minutes=400):
    """A walk that stands still for a while, from its first close on. One covariate starts late and one never does."""
    rng = np.random.default_rng(0)
    values = 50 + rng.standard_normal((minutes, 8)).cumsum(axis=0)
    values[150:300] = 7
    values[:, 0] = 1
    values[:60, 6] = values[:, 7] = np.nan
    starts_us = np.arange(minutes) * MINUTE_US
    store = WindowStore(layout)
    store.state.reset(0)
    bars = Bars(np.zeros(minutes, int), starts_us, starts_us + MINUTE_US, values[:, : 6 + len(layout.channels)])
    return WindowBatch.join(list(store.push(bars)))


def rms(values):
    return np.sqrt(np.square(values).mean(axis=-1))


def padded(windows):
    oldest = np.take_along_axis(windows, np.isnan(windows).argmin(axis=-1)[..., None], axis=-1)
    return np.where(np.isnan(windows), oldest, windows)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_normalised_windows(layout):
    batch = windows_of(layout)
    points = padded(batch.points.transpose(0, 1, 3, 2))
    latest = np.column_stack([batch.reference, points[:, finest_scale(layout), 1:, -1]])
    points = np.nan_to_num(points - latest[:, None, :, None])
    closes = padded(batch.closes) - latest[:, :1, None]
    steps = np.diff(np.concatenate([closes[:, :1], points[:, b_scale(layout), 1:]], axis=1))
    unit = np.fmax(rms(steps) + 0.05 * points.std(axis=3).max(axis=1), 1e-11 * np.abs(latest)).clip(1e-150)
    expected = (points / unit[:, None, :, None], closes / unit[:, :1, None], latest, unit)
    for found, wanted in zip(vars(NormalisedWindows.of(batch, layout)).values(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_recent_features(layout):
    batch = windows_of(layout)
    windows = NormalisedWindows.of(batch, layout)
    target = windows.points[:, :, 0]
    b = b_scale(layout)
    both = target[:, [0, b]]
    moves = np.diff(windows.closes)
    points = [target[:, scale, 0 if scale == b else -16 :] for scale in range(target.shape[1])]
    levels = np.hstack([*points, both.min(axis=2), both.max(axis=2), both.mean(axis=2)]) / 2
    extremes = (batch.bar[:, [HIGH, LOW]] - windows.latest[:, :1]) / windows.unit[:, :1]
    volatility = np.column_stack([both[:, 0].std(axis=1), rms(moves[:, 1]), rms(moves[:, :, -4:])])
    sizes = np.hstack([levels, moves[:, 0], 2 * moves[:, 1, -12:], extremes])
    expected = np.hstack([np.arcsinh(sizes), np.log(volatility + 0.05)])
    np.testing.assert_allclose(recent_features(batch, windows, layout), expected, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_window_widths(layout):
    batch = windows_of(layout)
    both = batch.points[:, [0, b_scale(layout)]]
    expected = np.fmax.reduce(both, axis=(1, 2)) - np.fmin.reduce(both, axis=(1, 2))
    np.testing.assert_equal(window_widths(batch, layout), expected)


def test_seasons():
    rng = np.random.default_rng(0)
    lagged = np.where(rng.random((200, 21)) < rng.random((200, 1)), np.nan, rng.standard_normal((200, 21)))
    then = lagged[:, 1::3]
    moves_in = then - lagged[:, 0::3]
    moves_out = lagged[:, 2::3] - then
    means = np.ma.masked_invalid([moves_out, np.tanh(10 * moves_out), moves_in, then]).mean(axis=2).filled(0).T
    expected = np.nan_to_num(np.hstack([moves_out, moves_in[:, [0, -1]], then[:, [0, -1]], means]))
    found = np.empty_like(expected)
    _describe_seasons(lagged, found)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_quantising():
    values = np.r_[np.random.default_rng(0).normal(0, 5, 1000), 0.5 / 4096, 1.5 / 4096, np.inf, np.nan, -1e-9]
    found = quantise(values)
    np.testing.assert_equal(found[:-1], np.rint((values[:-1] * 4096).clip(-32767, 32767)) / 4096)
    assert repr(found[-1].item()) == "0.0"


@pytest.mark.parametrize("width", [1, 5])
def test_windows_for_dtw(width):
    rng = np.random.default_rng(0)
    columns = (rng.normal(1, 1, (100, width, 20)) * 10.0 ** rng.integers(-3, 3, (100, width, 1)))[:, :, 4:]
    weights = np.array([1, 0.5, 0.5, 0.5, 0.5])[:width, None]
    for scale, values in (anchored, columns), (standardised, columns - columns.mean(axis=2, keepdims=True)):
        expected = quantise(values / rms(values).clip(0.1)[:, :, None] * weights).transpose(0, 2, 1)
        np.testing.assert_equal(scale(columns), expected)


def test_the_commonest_vote_wins_and_a_tie_goes_to_the_nearest():
    rng = np.random.default_rng(0)
    votes = rng.integers(4, size=(300, 5))
    distances = rng.random((300, 4), np.float32)
    winners = np.empty(300, np.int64)
    found = np.empty(300, np.float32)
    _count_votes(votes, distances, np.float32(0.3), winners, found)
    for row, own in enumerate(votes.tolist()):
        winner = max(own, key=own.count)
        least = distances[row].min()
        assert (winners[row], found[row]) == ((winner, distances[row, winner]) if least <= 0.3 else (NO_MATCH, least))
