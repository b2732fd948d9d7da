"""Describes a scene by numbers, in four blocks: its segments' spectra, their timing, the calendar and the position."""

import math
from collections.abc import Sequence

import numpy as np

from ...schemas.library.scenes import SPECTRAL_FEATURES, feature_blocks
from ...schemas.settings.tasks import CYCLES_US
from ..bars.grid import local_us
from ..jit import kernel
from .segments import END, PEAK, START
from .track import Track

# The spectral features of one segment: statistics of its Fourier amplitudes.
_MEAN, _DEVIATION, _MAXIMUM, _MINIMUM, _MEAN_CROSSINGS = range(SPECTRAL_FEATURES)

_SCRATCH_ROWS = 4


def scene_features(track: Track, scenes: np.ndarray, calendar: Sequence[str], position: Sequence[float]) -> np.ndarray:
    """Returns a row of features for each of a track's scenes. `position` is empty if it is not a feature."""
    width = sum(feature_blocks(scenes.shape[1], len(calendar), bool(position)))
    features = np.empty((len(scenes), width))
    times_us = local_us(track.grid, track.ends_us[scenes[:, 0, PEAK]])
    cycles_us = np.array([CYCLES_US[cycle] for cycle in calendar], np.int64)
    max_length = (scenes[:, :, END] - scenes[:, :, START]).max(initial=0) + 1
    scratch = np.empty((_SCRATCH_ROWS, max_length))
    _fill_features(track.bar_numbers, track.heights, scenes, times_us, cycles_us, scratch, features)
    features[:, width - len(position) :] = position
    return features


def fit_standardisation(features: np.ndarray, blocks: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's mean and weight. Each block gets the same variance, or the spectra would swamp the rest."""
    if not len(features):
        return np.zeros(sum(blocks)), np.zeros(sum(blocks))
    means = features.mean(axis=0)
    deviations = features.std(axis=0)
    varies = deviations > 1e-9 * np.maximum(np.abs(means), 1)
    block_sizes = np.repeat(blocks, blocks)
    return means, np.divide(1, deviations * np.sqrt(block_sizes), out=np.zeros(len(means)), where=varies)


@kernel
def _fill_features(
    bar_numbers: np.ndarray,
    heights: np.ndarray,
    scenes: np.ndarray,
    times_us: np.ndarray,
    cycles_us: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    channels = len(heights)
    first_lag = SPECTRAL_FEATURES * channels
    first_length = first_lag + channels - 1
    first_cycle = first_length + channels
    for scene in range(len(scenes)):
        row = out[scene]
        for channel in range(channels):
            start = scenes[scene, channel, START]
            peak = scenes[scene, channel, PEAK]
            end = scenes[scene, channel, END]
            fill_spectrum(heights[channel, start : end + 1], scratch, row[SPECTRAL_FEATURES * channel :])
            if channel:
                row[first_lag + channel - 1] = bar_numbers[peak] - bar_numbers[scenes[scene, 0, PEAK]]
            row[first_length + channel] = bar_numbers[end] - bar_numbers[start] + 1
        for cycle in range(len(cycles_us)):
            angle = 2 * math.pi * (times_us[scene] % cycles_us[cycle]) / cycles_us[cycle]
            row[first_cycle + 2 * cycle] = math.sin(angle)
            row[first_cycle + 2 * cycle + 1] = math.cos(angle)


@kernel
def fill_spectrum(segment: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """Writes a segment's spectral features. `scratch` has four rows, each at least as long as the segment."""
    count = _fill_amplitudes(segment, scratch[:-1], scratch[-1])
    amplitudes = scratch[-1][:count]
    total = 0.0
    for amplitude in amplitudes:
        total += amplitude
    mean = total / count

    squares = 0.0
    maximum = 0.0
    minimum = np.inf
    crossings = 0
    for frequency in range(count):
        amplitude = amplitudes[frequency]
        squares += (amplitude - mean) * (amplitude - mean)
        maximum = max(maximum, amplitude)
        minimum = min(minimum, amplitude)
        if frequency and (amplitude > mean) != (amplitudes[frequency - 1] > mean):
            crossings += 1
    out[_MEAN] = mean
    out[_DEVIATION] = math.sqrt(squares / count)
    out[_MAXIMUM] = maximum
    out[_MINIMUM] = minimum
    out[_MEAN_CROSSINGS] = crossings


@kernel
def _fill_amplitudes(segment: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> int:
    """Writes the Fourier amplitudes of the values that are not missing, and returns how many there are.

    Segments are short and of many lengths, so this is a plain DFT.
    """
    known = scratch[0]
    cosines = scratch[1]
    sines = scratch[2]
    length = 0
    for value in segment:
        if not math.isnan(value):
            known[length] = value
            length += 1
    for phase in range(length):
        cosines[phase] = math.cos(2 * math.pi * phase / length)
        sines[phase] = math.sin(2 * math.pi * phase / length)

    count = length // 2 + 1
    for frequency in range(count):
        real = 0.0
        imaginary = 0.0
        phase = 0
        for time in range(length):
            real += known[time] * cosines[phase]
            imaginary += known[time] * sines[phase]
            phase += frequency - length if phase + frequency >= length else frequency  # modulo the length
        out[frequency] = math.sqrt(real * real + imaginary * imaginary) / length
    return count
