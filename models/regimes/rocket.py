"""Features from fixed, dilated convolution kernels: how often each one's output passes a bias, and by how much.

The kernels and biases follow MiniRocket (Dempster, Schmidt and Webb, 2021). Convolving the first differences too, and
pooling by the mean excess, follow MultiRocket (Tan et al., 2022). Every array has the convolution kernels on its last
axis, one to a SIMD lane.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...schemas.library.regimes import KERNELS, TAPS, Filters
from ..jit import inlined, kernel

_BIAS_ROWS = 52  # for the values, and as many for the differences: about 10,000 biases in all
_MAX_DILATIONS = 26
_MAX_MIXED_CHANNELS = 9
_POOLING_STRIDE = 8  # so many points are pooled while the sums stay in registers
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread the biases' quantiles evenly

# The two features of each bias.
_COUNT, _MEAN_EXCESS = range(2)


def _make_weights() -> np.ndarray:
    """Returns the kernels' weights, shaped (taps, kernels): three taps weigh 2, and the rest -1.

    There are 84 such kernels. Some come twice, to fill the SIMD lanes.
    """
    choices = list(combinations(range(TAPS), 3))
    weights = np.full((TAPS, KERNELS), -1, np.float32)
    for lane, taps in enumerate(choices + choices[3::7]):
        weights[list(taps), lane] = 2
    return weights


_WEIGHTS = _make_weights()


class _FilterArrays(NamedTuple):
    """`Filters` in a form that numba takes."""

    dilations: np.ndarray
    of_changes: np.ndarray
    mixes: np.ndarray
    bias_counts: np.ndarray
    biases: np.ndarray


def draw_filters(windows: np.ndarray, seed: int) -> Filters:
    """Draws the channel mixes and the biases, which are quantiles of the kernels' outputs on these float32 windows."""
    count, length, channels = windows.shape
    rng = np.random.default_rng(seed)

    # Each distinct dilation gives two groups of kernels: one for the values, and one for their differences.
    candidates = np.geomspace(1, max((length - 1) / (TAPS - 1), 1), _MAX_DILATIONS).astype(np.int64)
    distinct, repeats = np.unique(candidates, return_counts=True)
    dilations = np.tile(distinct, 2)
    of_changes = np.repeat([0, 1], len(distinct))
    bias_counts = np.tile(repeats, 2) * (_BIAS_ROWS // _MAX_DILATIONS)
    groups = len(dilations)

    max_exponent = np.log2(min(channels, _MAX_MIXED_CHANNELS) + 1)
    mixed_counts = (2 ** rng.uniform(0, max_exponent, (groups, 1, KERNELS))).astype(int)
    mixes = (rng.random((groups, channels, KERNELS)).argsort(axis=1) < mixed_counts).astype(np.float32, order="C")

    inputs, outputs = _make_scratch(length)
    lanes = np.arange(KERNELS)
    biases = []
    for row, group in enumerate(np.repeat(np.arange(groups), bias_counts)):
        window = windows[rng.integers(count)]
        _convolve(window, mixes[group], dilations[group], of_changes[group], _WEIGHTS, inputs, outputs)
        ranks = (row * KERNELS + lanes + 1) * _GOLDEN_RATIO % 1 * (length - 1)
        ordered = np.sort(outputs, axis=0)
        low = ordered[np.floor(ranks).astype(int), lanes]
        high = ordered[np.ceil(ranks).astype(int), lanes]
        biases.append(low + (high - low) * (ranks % 1))
    return Filters(
        dilations=dilations, of_changes=of_changes, mixes=mixes, bias_counts=bias_counts, biases=np.array(biases)
    )


def convolution_features(windows: np.ndarray, filters: Filters) -> np.ndarray:
    """Returns two float32 features for each bias and window. The windows are like those that drew the filters."""
    features = np.zeros((len(windows), len(filters.biases), 2, KERNELS), np.float32)
    inputs, outputs = _make_scratch(windows.shape[1])
    arrays = _FilterArrays(filters.dilations, filters.of_changes, filters.mixes, filters.bias_counts, filters.biases)
    _fill_features(windows, arrays, _WEIGHTS, inputs, outputs, features)
    return features.reshape(len(windows), 2 * filters.biases.size)


def ridge_scores(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns `features @ weights.T` without BLAS, whose sums depend on the batch."""
    lane_sums = np.zeros((len(features), len(weights), KERNELS), np.float32)
    _add_products(features.reshape(len(features), -1, KERNELS), weights.reshape(len(weights), -1, KERNELS), lane_sums)
    return lane_sums.sum(axis=2, dtype=float)


def _make_scratch(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `inputs` and `outputs` of `_convolve`. The last row of `inputs` is the zero padding."""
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
    """Mixes a window's channels into `inputs`, and convolves them with one group of kernels into `outputs`."""
    length = len(outputs)
    for time in range(length):
        for channel in range(len(mix)):
            value = window[time, channel]
            if of_changes:
                value -= window[max(time - 1, 0), channel]
            kept = np.float32(channel > 0)  # the first channel overwrites what the last call left
            for lane in range(KERNELS):
                inputs[time, lane] = kept * inputs[time, lane] + value * mix[channel, lane]
    for time in range(length):
        for lane in range(KERNELS):
            total = np.float32(0)
            for tap in range(TAPS):
                # A negative time wraps to a huge one, so both ends read the padding.
                source = min(np.uint64(time + (tap - TAPS // 2) * dilation), np.uint64(length))
                total += weights[tap, lane] * inputs[source, lane]
            outputs[time, lane] = total


@kernel
def _fill_features(
    windows: np.ndarray,
    filters: _FilterArrays,
    weights: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    features: np.ndarray,
) -> None:
    dilations, of_changes, mixes, bias_counts, biases = filters
    length = len(outputs)
    for index in range(len(windows)):
        first_row = 0
        for group in range(len(dilations)):
            _convolve(windows[index], mixes[group], dilations[group], of_changes[group], weights, inputs, outputs)
            for row in range(first_row, first_row + bias_counts[group]):
                counts = features[index, row, _COUNT]
                excess = features[index, row, _MEAN_EXCESS]
                row_biases = biases[row]
                # Every other row leaves out the ends, where the kernels read the padding.
                margin = min(TAPS // 2 * dilations[group], (length - 1) // 2) * (row % 2)
                stop = length - margin
                for time in range(margin, stop - _POOLING_STRIDE + 1, _POOLING_STRIDE):
                    _pool(outputs[time:], _POOLING_STRIDE, row_biases, counts, excess)
                for time in range(stop - (stop - margin) % _POOLING_STRIDE, stop):
                    _pool(outputs[time:], 1, row_biases, counts, excess)
                for lane in range(KERNELS):
                    excess[lane] /= max(counts[lane], np.float32(1))
            first_row += bias_counts[group]


@inlined
def _pool(outputs: np.ndarray, points: int, biases: np.ndarray, counts: np.ndarray, excess: np.ndarray) -> None:
    """Adds how many of the first `points` outputs pass each bias, and by how much in total."""
    zero = np.float32(0)
    one = np.float32(1)
    for lane in range(KERNELS):
        count = counts[lane]
        total = excess[lane]
        for time in range(points):
            above = outputs[time, lane] - biases[lane]
            count += one if above > zero else zero
            total += above if above > zero else zero
        counts[lane] = count
        excess[lane] = total


@kernel
def _add_products(features: np.ndarray, weights: np.ndarray, lane_sums: np.ndarray) -> None:
    for window in range(len(features)):
        for label in range(len(weights)):
            for row in range(weights.shape[1]):
                for lane in range(KERNELS):
                    lane_sums[window, label, lane] += features[window, row, lane] * weights[label, row, lane]
