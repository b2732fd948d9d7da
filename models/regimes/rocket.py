"""Features from fixed, dilated convolution kernels: how often each one's output passes a bias, and by how much.

The kernels and biases follow MiniRocket (Dempster, Schmidt and Webb, 2021). Convolving the first differences too, and
pooling by the mean excess, follow MultiRocket (Tan et al., 2022). Every array has the convolution kernels on its last
axis, one to a SIMD lane.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...schemas.library.regimes import KERNELS, TAPS, Filters
from ..dtw.simd import address, aligned_floats
from ..jit import kernel
from .simd import CONVOLVED_LANES, POOLED_LANES, convolve_lanes, mix_lanes, pool_lanes, score_lanes

_BIAS_ROWS = 52  # for the values, and as many for the differences: about 10,000 biases in all
_POINTS_PER_BIAS_PAIR = 6  # a short window's few outputs cannot tell more biases apart
_MIN_BIAS_PAIRS = 4
_MAX_DILATIONS = 26
_MAX_MIXED_CHANNELS = 9
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread the biases' quantiles evenly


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
    windows = _contiguous(windows)
    count, length, channels = windows.shape
    rng = np.random.default_rng(seed)

    # Each distinct dilation gives two groups of kernels: one for the values, and one for their differences.
    candidates = np.geomspace(1, max((length - 1) / (TAPS - 1), 1), _MAX_DILATIONS).astype(np.int64)
    distinct, repeats = np.unique(candidates, return_counts=True)
    dilations = np.tile(distinct, 2)
    of_changes = np.repeat([0, 1], len(distinct))
    most_biases = 2 * max(length // _POINTS_PER_BIAS_PAIR, _MIN_BIAS_PAIRS)
    bias_counts = np.minimum(np.tile(repeats, 2) * (_BIAS_ROWS // _MAX_DILATIONS), most_biases)
    groups = len(dilations)

    max_exponent = np.log2(min(channels, _MAX_MIXED_CHANNELS) + 1)
    mixed_counts = (2 ** rng.uniform(0, max_exponent, (groups, 1, KERNELS))).astype(int)
    mixes = (rng.random((groups, channels, KERNELS)).argsort(axis=1) < mixed_counts).astype(np.float32, order="C")

    changes, inputs, outputs = _make_scratch(windows, dilations)
    lanes = np.arange(KERNELS)
    biases = []
    for row, group in enumerate(np.repeat(np.arange(groups), bias_counts)):
        window = windows[rng.integers(count)]
        _convolve(window, mixes[group], dilations[group], of_changes[group], _WEIGHTS, changes, inputs, outputs)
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
    features = np.empty((len(windows), len(filters.biases), 2, KERNELS), np.float32)
    scratch = _make_scratch(windows, filters.dilations)
    arrays = _arrays_of(filters)
    for window, own in zip(_contiguous(windows), features, strict=True):
        _fill_features(window, arrays, _WEIGHTS, *scratch, own)
    return features.reshape(len(windows), 2 * filters.biases.size)


def ridge_scores(windows: np.ndarray, filters: Filters, weights: np.ndarray) -> np.ndarray:
    """Returns `convolution_features(windows, filters) @ weights.T` without BLAS, whose sums depend on the batch.

    One window's features are held at a time, so that they stay in the cache.
    """
    lane_sums = np.empty((len(windows), len(weights), KERNELS), np.float32)
    features = _aligned((len(filters.biases), 2, KERNELS))
    scratch = _make_scratch(windows, filters.dilations)
    lane_weights = np.ascontiguousarray(weights, np.float32).reshape(len(weights), *features.shape)
    _fill_scores(_contiguous(windows), _arrays_of(filters), _WEIGHTS, *scratch, features, lane_weights, lane_sums)
    return lane_sums.sum(axis=2, dtype=float)


def _contiguous(windows: np.ndarray) -> np.ndarray:
    """The kernels read the windows by address."""
    return np.ascontiguousarray(windows, np.float32)


def _arrays_of(filters: Filters) -> _FilterArrays:
    biases = np.ascontiguousarray(filters.biases, np.float32)
    mixes = np.ascontiguousarray(filters.mixes, np.float32)
    return _FilterArrays(filters.dilations, filters.of_changes, mixes, filters.bias_counts, biases)


def _make_scratch(windows: np.ndarray, dilations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the last three arguments of `_convolve`. `inputs` has zeros at each end, as far as the taps reach."""
    _, length, channels = windows.shape
    padding = TAPS // 2 * int(dilations.max())
    inputs, outputs = np.split(_aligned((2 * padding + 2 * length, KERNELS)), [2 * padding + length])
    inputs[:] = 0
    return np.empty((length, channels), np.float32), inputs, outputs


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    return aligned_floats(math.prod(shape)).reshape(shape)


@kernel
def _convolve(
    window: np.ndarray,
    mix: np.ndarray,
    dilation: int,
    of_changes: int,
    weights: np.ndarray,
    changes: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Mixes a window's channels into `inputs`, and convolves them with one group of kernels into `outputs`."""
    length = len(outputs)
    padding = (len(inputs) - length) // 2
    channels = len(mix)
    points = window
    if of_changes:
        points = changes
        for time in range(length):
            for channel in range(channels):
                changes[time, channel] = window[time, channel] - window[max(time - 1, 0), channel]
    for time in range(length):
        for lane in range(0, KERNELS, POOLED_LANES):
            mixed = address(inputs, (padding + time) * KERNELS + lane)
            mix_lanes(address(points, time * channels), channels, address(mix, lane), mixed)
    for lane in range(0, KERNELS, CONVOLVED_LANES):
        first = address(inputs, padding * KERNELS + lane)
        convolve_lanes(first, address(weights, lane), address(outputs, lane), length, dilation)


@kernel
def _fill_features(
    window: np.ndarray,
    filters: _FilterArrays,
    weights: np.ndarray,
    changes: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    features: np.ndarray,
) -> None:
    dilations, of_changes, mixes, bias_counts, biases = filters
    length = len(outputs)
    first_row = 0
    for group in range(len(dilations)):
        _convolve(window, mixes[group], dilations[group], of_changes[group], weights, changes, inputs, outputs)
        for row in range(first_row, first_row + bias_counts[group]):
            # Every other row leaves out the ends, where the kernels read the padding.
            margin = min(TAPS // 2 * dilations[group], (length - 1) // 2) * (row % 2)
            for lane in range(0, KERNELS, POOLED_LANES):
                pool_lanes(
                    address(outputs, margin * KERNELS + lane),
                    address(biases, row * KERNELS + lane),
                    address(features, 2 * row * KERNELS + lane),
                    length - 2 * margin,
                )
        first_row += bias_counts[group]


@kernel
def _fill_scores(
    windows: np.ndarray,
    filters: _FilterArrays,
    kernel_weights: np.ndarray,
    changes: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray,
    lane_sums: np.ndarray,
) -> None:
    for index in range(len(windows)):
        _fill_features(windows[index], filters, kernel_weights, changes, inputs, outputs, features)
        for label in range(len(weights)):
            for lane in range(0, KERNELS, POOLED_LANES):
                sums = address(lane_sums, (index * len(weights) + label) * KERNELS + lane)
                own_weights = address(weights, label * features.size + lane)
                score_lanes(address(features, lane), 2 * len(features), own_weights, sums)
