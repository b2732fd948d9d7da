"""Features from fixed, dilated kernels: how often each passes a bias, and by how much.

The kernels and biases follow MiniRocket (Dempster, Schmidt and Webb, 2021). Convolving the changes too, and the mean
excess, follow MultiRocket (Tan et al., 2022).
"""

from itertools import combinations

import numpy as np

from ...schemas.library.regimes import KERNELS, TAPS, Filters
from ..jit import inlined, kernel

_BIAS_ROWS = 52  # for the values, and as many for the changes: about 10,000 biases in all
_MOST_DILATIONS = 26
_MOST_MIXED = 9
_STRIDE = 8  # points that are tallied while the sums stay in registers
_GOLDEN = (5**0.5 - 1) / 2


def _weights() -> np.ndarray:
    """(taps, kernels). Three taps weigh 2 and the rest -1. Of the 84 such, some come twice, to fill the SIMD lanes."""
    choices = list(combinations(range(TAPS), 3))
    weights = np.full((TAPS, KERNELS), -1, np.float32)
    for lane, taps in enumerate(choices + choices[3::7]):
        weights[list(taps), lane] = 2
    return weights


_WEIGHTS = _weights()


def draw_filters(windows: np.ndarray, seed: int) -> Filters:
    """Biases are quantiles of what the kernels give on these float32 windows. No label is looked at."""
    count, length, channels = windows.shape
    random = np.random.default_rng(seed)
    ladder = np.geomspace(1, max((length - 1) / (TAPS - 1), 1), _MOST_DILATIONS).astype(np.int64)
    dilations, rungs = (np.tile(column, 2) for column in np.unique(ladder, return_counts=True))
    of_changes = np.repeat([0, 1], len(dilations) // 2)
    bias_counts = rungs * (_BIAS_ROWS // _MOST_DILATIONS)

    mixed = (2 ** random.uniform(0, np.log2(min(channels, _MOST_MIXED) + 1), (len(dilations), 1, KERNELS))).astype(int)
    mixes = (random.random((len(dilations), channels, KERNELS)).argsort(axis=1) < mixed).astype(np.float32, order="C")
    biases = list[np.ndarray]()
    (inputs, outputs) = _scratch(length)
    for group in np.repeat(np.arange(len(dilations)), bias_counts):
        window = windows[random.integers(count)]
        _convolve(window, mixes[group], dilations[group], of_changes[group], _WEIGHTS, inputs, outputs)
        places = (len(biases) * KERNELS + np.arange(1, KERNELS + 1)) * _GOLDEN % 1 * (length - 1)
        ordered = np.sort(outputs, axis=0)
        low, high = (ordered[rounded(places).astype(int), np.arange(KERNELS)] for rounded in (np.floor, np.ceil))
        biases.append(low + (high - low) * (places % 1))
    return Filters(
        dilations=dilations, of_changes=of_changes, mixes=mixes, bias_counts=bias_counts, biases=np.array(biases)
    )


def convolution_features(windows: np.ndarray, filters: Filters) -> np.ndarray:
    """float32 (windows, 2 * biases), from float32 windows of the shape that the filters were drawn for."""
    features = np.zeros((len(windows), len(filters.biases), 2, KERNELS), np.float32)
    inputs, outputs = _scratch(windows.shape[1])
    groups = filters.dilations, filters.of_changes, filters.mixes, filters.bias_counts
    _pool(windows, *groups, filters.biases, _WEIGHTS, inputs, outputs, features)
    return features.reshape(len(windows), 2 * filters.biases.size)


def ridge_scores(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`features @ weights.T` without BLAS, whose sums depend on the batch."""
    lanes = np.zeros((len(features), len(weights), KERNELS), np.float32)
    _add_products(features.reshape(len(features), -1, KERNELS), weights.reshape(len(weights), -1, KERNELS), lanes)
    return lanes.sum(axis=2, dtype=float)


@kernel
def _add_products(features: np.ndarray, weights: np.ndarray, lanes: np.ndarray) -> None:
    for window in range(len(features)):
        for label in range(len(weights)):
            for row in range(weights.shape[1]):
                for lane in range(KERNELS):
                    lanes[window, label, lane] += features[window, row, lane] * weights[label, row, lane]


def _scratch(length: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((length + 1, KERNELS), np.float32), np.empty((length, KERNELS), np.float32)


@kernel
def _convolve(
    window: np.ndarray,
    mix: np.ndarray,
    dilation: int,
    of_changes: int,
    weights: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Kernels go innermost, one to a SIMD lane. The last row of `inputs` is the zeros beyond the window's ends."""
    length = len(outputs)
    for time in range(length):
        for channel in range(len(mix)):
            value = window[time, channel]
            if of_changes:
                value -= window[max(time - 1, 0), channel]
            kept = np.float32(channel > 0)
            for lane in range(KERNELS):
                inputs[time, lane] = kept * inputs[time, lane] + value * mix[channel, lane]
    for time in range(length):
        for lane in range(KERNELS):
            total = np.float32(0)
            for tap in range(TAPS):
                source = min(np.uint64(time + (tap - TAPS // 2) * dilation), np.uint64(length))
                total += weights[tap, lane] * inputs[source, lane]
            outputs[time, lane] = total


@inlined
def _tally(outputs: np.ndarray, times: int, biases: np.ndarray, counts: np.ndarray, excess: np.ndarray) -> None:
    zero = np.float32(0)
    one = np.float32(1)
    for lane in range(KERNELS):
        count = counts[lane]
        total = excess[lane]
        for time in range(times):
            above = outputs[time, lane] - biases[lane]
            count += one if above > zero else zero
            total += above if above > zero else zero
        counts[lane] = count
        excess[lane] = total


@kernel
def _pool(
    windows: np.ndarray,
    dilations: np.ndarray,
    of_changes: np.ndarray,
    mixes: np.ndarray,
    bias_counts: np.ndarray,
    biases: np.ndarray,
    weights: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    features: np.ndarray,
) -> None:
    length = len(outputs)
    for index in range(len(windows)):
        first = 0
        for group in range(len(dilations)):
            _convolve(windows[index], mixes[group], dilations[group], of_changes[group], weights, inputs, outputs)
            for row in range(first, first + bias_counts[group]):
                counts = features[index, row, 0]
                excess = features[index, row, 1]
                own = biases[row]
                # Every other row leaves out the ends, where the kernels reach past the window.
                margin = min(TAPS // 2 * dilations[group], (length - 1) // 2) * (row % 2)
                stop = length - margin
                for time in range(margin, stop - _STRIDE + 1, _STRIDE):
                    _tally(outputs[time:], _STRIDE, own, counts, excess)
                for time in range(stop - (stop - margin) % _STRIDE, stop):
                    _tally(outputs[time:], 1, own, counts, excess)
                for lane in range(KERNELS):
                    excess[lane] /= max(counts[lane], np.float32(1))
            first += bias_counts[group]
