"""A scene as numbers: the spectrum of each segment, their timing and, if wanted, the calendar and the position."""

import math
from collections.abc import Sequence

import numpy as np

from ...schemas.library.scenes import SPECTRAL_FEATURES, feature_blocks
from ...schemas.settings.tasks import CYCLES_US
from ..bars.grid import local_us
from ..jit import kernel
from .segments import END, PEAK, START
from .track import Track


def scene_features(track: Track, scenes: np.ndarray, calendar: Sequence[str], position: Sequence[float]) -> np.ndarray:
    """A row for each scene. `scenes` holds their segments, and `position` is empty if it is no feature."""
    features = np.empty((len(scenes), sum(feature_blocks(scenes.shape[1], len(calendar), bool(position)))))
    times_us = local_us(track.grid, track.ends_us[scenes[:, 0, PEAK]])
    cycles_us = np.array([CYCLES_US[cycle] for cycle in calendar], np.int64)
    longest = (scenes[:, :, END] - scenes[:, :, START]).max(initial=0) + 1
    _fill_features(track.places, track.heights, scenes, times_us, cycles_us, np.empty((4, longest)), features)
    features[:, features.shape[1] - len(position) :] = position
    return features


def fit_standardisation(features: np.ndarray, blocks: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and weight. Each block weighs the same, or the spectra would swamp the timing."""
    if not len(features):
        return np.zeros(sum(blocks)), np.zeros(sum(blocks))
    means = features.mean(axis=0)
    deviations = features.std(axis=0)
    varies = deviations > 1e-9 * np.maximum(np.abs(means), 1)
    return means, np.divide(1, deviations * np.sqrt(np.repeat(blocks, blocks)), out=np.zeros(len(means)), where=varies)


@kernel
def fill_spectrum(segment: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """The Fourier amplitudes' mean, deviation, maximum and minimum, and how often they cross their mean.

    Missing bars are left out. `scratch` has four rows, each at least as long as the segment.
    """
    known = scratch[0]
    cosines = scratch[1]
    sines = scratch[2]
    amplitudes = scratch[3]
    length = 0
    for value in segment:
        if not math.isnan(value):
            known[length] = value
            length += 1
    for turn in range(length):
        cosines[turn] = math.cos(2 * math.pi * turn / length)
        sines[turn] = math.sin(2 * math.pi * turn / length)
    count = length // 2 + 1
    total = 0.0
    for frequency in range(count):
        real = 0.0
        imaginary = 0.0
        turn = 0
        for time in range(length):
            real += known[time] * cosines[turn]
            imaginary += known[time] * sines[turn]
            turn += frequency - length if turn + frequency >= length else frequency
        amplitudes[frequency] = math.sqrt(real * real + imaginary * imaginary) / length
        total += amplitudes[frequency]
    mean = total / count
    squares = 0.0
    most = 0.0
    least = np.inf
    crossings = 0
    for frequency in range(count):
        amplitude = amplitudes[frequency]
        squares += (amplitude - mean) * (amplitude - mean)
        most = max(most, amplitude)
        least = min(least, amplitude)
        if frequency and (amplitude > mean) != (amplitudes[frequency - 1] > mean):
            crossings += 1
    out[0] = mean
    out[1] = math.sqrt(squares / count)
    out[2] = most
    out[3] = least
    out[4] = crossings


@kernel
def _fill_features(
    places: np.ndarray,
    heights: np.ndarray,
    scenes: np.ndarray,
    times_us: np.ndarray,
    cycles_us: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    channels = len(heights)
    lags = SPECTRAL_FEATURES * channels
    lengths = lags + channels - 1
    for scene in range(len(scenes)):
        row = out[scene]
        for channel in range(channels):
            start = scenes[scene, channel, START]
            peak = scenes[scene, channel, PEAK]
            end = scenes[scene, channel, END]
            fill_spectrum(heights[channel, start : end + 1], scratch, row[SPECTRAL_FEATURES * channel :])
            if channel:
                row[lags + channel - 1] = places[peak] - places[scenes[scene, 0, PEAK]]
            row[lengths + channel] = places[end] - places[start] + 1
        for cycle in range(len(cycles_us)):
            angle = 2 * math.pi * (times_us[scene] % cycles_us[cycle]) / cycles_us[cycle]
            column = lengths + channels + 2 * cycle
            row[column] = math.sin(angle)
            row[column + 1] = math.cos(angle)
