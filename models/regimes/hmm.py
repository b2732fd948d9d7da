"""A hidden Markov model whose states emit factor-analysed Gaussians (Saul and Rahim, 2000).

The forward and backward passes are the scaled ones of Rabiner (1989). hmmlearn has no factor-analysed emissions, and
with full covariances it fits 15 to 43 times more slowly and scores 30 to 288 times more slowly (benchmarks/figures).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MIN_NOISE
from ..jit import compiled_with, kernel
from .windows import RaggedWindows

STATES = 6
FACTORS = 2
ITERATIONS = 20

_MIN_OCCUPANCY = 1e-6  # a state with less keeps its parameters
_PSEUDOCOUNT = 0.01
_MIN_SCALE = 1e-300
_MIN_LOG_DENSITY = -200.0  # keeps products clear of subnormal numbers, which are slow
_BLOCK_FRAMES = 256  # so many frames stay in the L1 cache for all the states

# The rows of a state's sufficient statistics. There is a row of products for each factor.
_SUMS, _SQUARES, _PRODUCTS = range(3)


class _Emissions(NamedTuple):
    """The terms of each state's log density. By Woodbury's identity, a frame costs columns times factors."""

    means: np.ndarray
    precisions: np.ndarray
    """The inverse of the diagonal noise."""
    whitened_loadings: np.ndarray
    log_normalisers: np.ndarray


class _Posterior(NamedTuple):
    """The result of the forward and backward passes."""

    max_log_densities: np.ndarray
    """Each frame's greatest log density, which was taken out before the passes."""
    scales: np.ndarray
    """The forward pass's scaling factor at each frame."""
    occupancy: np.ndarray
    """The probability of each state at each frame, shaped (states, frames). Valid only after a backward pass."""
    transition_counts: np.ndarray
    """The expected number of moves from each state to each. Valid only after a backward pass."""


@dataclass(frozen=True)
class FactorHmm:
    """An HMM whose state j emits N(means[j], loadings[j] loadings[j]ᵀ + diag(noise[j])). Standardise frames first.

    >>> model = FactorHmm.fit([[0, 0, 1, 1], [0, 1, 1]], states=2)
    >>> rising, falling = model.log_likelihoods([[0, 1], [1, 0]])
    >>> bool(rising > falling)
    True
    """

    initial: np.ndarray
    transitions: np.ndarray
    means: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    def __post_init__(self) -> None:
        states, columns, _ = self.loadings.shape
        shapes = (self.initial.shape, self.transitions.shape, self.means.shape, self.noise.shape)
        if shapes != ((states,), (states, states), (states, columns), (states, columns)):
            raise TercetError(f"an HMM with loadings shaped {self.loadings.shape} cannot have parts shaped {shapes}")

    @classmethod
    def fit(
        cls,
        frames: RaggedWindows | Iterable[ArrayLike],
        states: int = STATES,
        factors: int = FACTORS,
        iterations: int = ITERATIONS,
    ) -> Self:
        """Fits a model to windows of frames by Baum-Welch. Nothing is random."""
        frames = RaggedWindows.of(frames).require_complete()
        if states < 1 or factors < 0:
            raise TercetError("an HMM needs 1 state or more, and 0 factors or more")
        model = cls._initialise(frames, states, min(factors, frames.channels - 1))
        for _ in range(iterations):
            model = model._baum_welch_step(frames)
        return model

    def log_likelihoods(self, frames: RaggedWindows | Iterable[ArrayLike]) -> np.ndarray:
        """Returns the total log-likelihood of each window of frames."""
        frames = RaggedWindows.of(frames).require_complete()
        if frames.channels != self.means.shape[1]:
            raise TercetError(f"the frames have {frames.channels} columns, and the HMM {self.means.shape[1]}")
        posterior = self._forward_backward(frames, backward=False)
        return np.add.reduceat(posterior.max_log_densities + np.log(posterior.scales), frames.starts)

    @classmethod
    def _initialise(cls, frames: RaggedWindows, states: int, factors: int) -> Self:
        """Divides each window evenly among the states, and takes each state's loadings from its frames' PCA."""
        times = np.arange(len(frames.values)) - np.repeat(frames.starts, frames.lengths)
        frame_states = times * states // np.repeat(frames.lengths, frames.lengths)
        # Windows shorter than the chain leave some states without frames. Those start from all the frames.
        groups = [
            frames.values[frame_states == state] if state in frame_states else frames.values for state in range(states)
        ]
        means = np.array([group.mean(axis=0) for group in groups])
        covariances = np.array(
            [(group - mean).T @ (group - mean) / len(group) for group, mean in zip(groups, means, strict=True)]
        )
        variances, directions = np.linalg.eigh(covariances)
        loadings = (directions * np.sqrt(variances.clip(0) / 2)[:, None])[:, :, ::-1][:, :, :factors]
        noise = np.maximum(covariances.diagonal(0, 1, 2) - (loadings**2).sum(axis=2), MIN_NOISE)
        return cls(np.full(states, 1 / states), 0.8 * np.eye(states) + 0.2 / states, means, loadings, noise)

    def _baum_welch_step(self, frames: RaggedWindows) -> Self:
        posterior = self._forward_backward(frames, backward=True)
        totals = posterior.occupancy.sum(axis=1)
        is_unvisited = totals < _MIN_OCCUPANCY

        # `beta @ (frame - mean)` is the expected value of a state's factors.
        identity = np.eye(self.loadings.shape[2])
        weighted = self.loadings.mT / self.noise[:, None]
        beta = np.linalg.solve(identity + weighted @ self.loadings, weighted)

        # A state's covariance is needed only on its diagonal and times beta, so it is never formed.
        statistics = _sufficient_statistics(frames, posterior.occupancy, beta)
        moments = statistics / np.where(is_unvisited, 1, totals)[:, None, None]
        means = moments[:, _SUMS]
        variances = moments[:, _SQUARES] - means**2
        explained = moments[:, _PRODUCTS:] - beta @ means[..., None] * means[:, None]
        loadings = np.linalg.solve(identity - beta @ self.loadings + explained @ beta.mT, explained).mT
        noise = np.maximum(variances - (loadings * explained.mT).sum(axis=2), MIN_NOISE)
        for new, old in ((means, self.means), (loadings, self.loadings), (noise, self.noise)):
            new[is_unvisited] = old[is_unvisited]

        initial_counts = posterior.occupancy[:, frames.starts].sum(axis=1) + _PSEUDOCOUNT
        transition_counts = posterior.transition_counts + _PSEUDOCOUNT
        transitions = transition_counts / transition_counts.sum(axis=1, keepdims=True)
        return type(self)(initial_counts / initial_counts.sum(), transitions, means, loadings, noise)

    @cached_property
    def _emissions(self) -> _Emissions:
        loadings = self.loadings.astype(float)
        precisions = 1 / self.noise.astype(float)
        weighted = loadings.mT * precisions[:, None]
        root = np.linalg.cholesky(np.eye(loadings.shape[2]) + weighted @ loadings)
        log_normalisers = np.log(precisions / (2 * np.pi)).sum(axis=1) / 2 - np.log(root.diagonal(0, 1, 2)).sum(axis=1)
        terms = (self.means, precisions, np.linalg.solve(root, weighted), log_normalisers)
        return _Emissions(*(np.ascontiguousarray(term, float) for term in terms))

    def _forward_backward(self, frames: RaggedWindows, backward: bool) -> _Posterior:
        initial = np.ascontiguousarray(self.initial, float)
        transitions = np.ascontiguousarray(self.transitions, float)
        states = len(initial)
        count = len(frames.values)

        densities = np.empty((states, count))
        maxima = np.empty(count)
        _fill_log_densities(frames.columns, self._emissions, maxima, densities)
        np.exp(densities, out=densities)  # numpy's exp uses SIMD, and numba's does not

        scales = np.empty(count)
        moves = np.zeros((states, states))
        scratch = np.empty((2, frames.lengths.max() + 1, states))
        _run_passes(densities, frames.offsets, initial, transitions, (0,) * states, backward, scratch, scales, moves)
        return _Posterior(maxima, scales, densities, moves * transitions)


@kernel
def _fill_log_densities(columns: np.ndarray, emissions: _Emissions, maxima: np.ndarray, out: np.ndarray) -> None:
    """Writes each state's log density at each frame, less the frame's greatest, which goes to `maxima`.

    Each frame has a SIMD lane, and no sum crosses lanes.
    """
    means, precisions, whitened_loadings, log_normalisers = emissions
    for first in range(0, len(maxima), _BLOCK_FRAMES):
        block_maxima = maxima[first : first + _BLOCK_FRAMES]
        projection = block_maxima  # scratch space, until the maxima are written
        for state in range(len(means)):
            logs = out[state][first : first + _BLOCK_FRAMES]
            for frame in range(len(logs)):
                logs[frame] = log_normalisers[state]
            for column in range(len(columns)):
                values = columns[column][first:]
                mean = means[state, column]
                half_precision = precisions[state, column] / 2
                for frame in range(len(logs)):
                    logs[frame] -= half_precision * (values[frame] - mean) * (values[frame] - mean)
            for factor in range(whitened_loadings.shape[1]):
                for frame in range(len(logs)):
                    projection[frame] = 0
                for column in range(len(columns)):
                    values = columns[column][first:]
                    mean = means[state, column]
                    weight = whitened_loadings[state, factor, column]
                    for frame in range(len(logs)):
                        projection[frame] += weight * (values[frame] - mean)
                for frame in range(len(logs)):
                    logs[frame] += projection[frame] * projection[frame] / 2

        for state in range(len(means)):
            logs = out[state][first : first + _BLOCK_FRAMES]
            for frame in range(len(logs)):
                block_maxima[frame] = max(block_maxima[frame], logs[frame]) if state else logs[frame]
        for state in range(len(means)):
            logs = out[state][first : first + _BLOCK_FRAMES]
            for frame in range(len(logs)):
                logs[frame] = max(logs[frame] - block_maxima[frame], _MIN_LOG_DENSITY)


@kernel
def _run_passes(
    densities: np.ndarray,
    offsets: np.ndarray,
    initial: np.ndarray,
    transitions: np.ndarray,
    state_tuple: tuple[int, ...],
    backward: bool,
    scratch: np.ndarray,
    scales: np.ndarray,
    moves: np.ndarray,
) -> None:
    """Runs the forward pass over each window and, if `backward`, the backward pass.

    The backward pass overwrites `densities` with the occupancies. It also sums `moves`, which give the expected
    transition counts when multiplied by `transitions`. Only the length of `state_tuple` matters: numba knows it when
    compiling, so the loops over states unroll.
    """
    states = len(state_tuple)
    alpha = scratch[0]
    weighted_beta = scratch[1]  # beta times the scaled density, by steps from the window's end
    for window in range(len(offsets) - 1):
        first = np.uint64(offsets[window])
        length = offsets[window + 1] - offsets[window]
        for time in range(length):
            frame = first + np.uint64(time)
            scale = _MIN_SCALE
            for state in range(states):
                prior = initial[state]
                if time > 0:
                    prior = 0.0
                    for source in range(states):
                        prior += alpha[time - 1, source] * transitions[source, state]
                alpha[time, state] = prior * densities[state, frame]
                scale += alpha[time, state]
            scales[frame] = scale
            inverse_scale = 1 / scale
            for state in range(states):
                alpha[time, state] *= inverse_scale
        if not backward:
            continue

        for step in range(length):
            row = np.uint64(length - 1 - step)
            frame = first + row
            inverse_scale = 1 / scales[frame]
            for source in range(states):
                beta = 1.0
                if step > 0:
                    beta = 0.0
                    source_alpha = alpha[row, source]
                    for state in range(states):
                        beta += transitions[source, state] * weighted_beta[step - 1, state]
                        moves[source, state] += source_alpha * weighted_beta[step - 1, state]
                weighted_beta[step, source] = densities[source, frame] * inverse_scale * beta
                densities[source, frame] = alpha[row, source] * beta


def _sufficient_statistics(frames: RaggedWindows, occupancy: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Returns each state's weighted sums of the columns, their squares, and their products with each factor."""
    states, factors, columns = beta.shape
    statistics = np.zeros((states, _PRODUCTS + factors, columns))
    _add_statistics(frames.columns, occupancy, np.ascontiguousarray(beta), np.empty(_BLOCK_FRAMES), statistics)
    return statistics


@compiled_with(fastmath={"reassoc", "contract"})
def _add_statistics(
    columns: np.ndarray, occupancy: np.ndarray, beta: np.ndarray, weighted_factor: np.ndarray, out: np.ndarray
) -> None:
    for first in range(0, columns.shape[1], _BLOCK_FRAMES):
        for state in range(len(occupancy)):
            weights = occupancy[state][first : first + _BLOCK_FRAMES]
            for column in range(len(columns)):
                values = columns[column][first:]
                total = 0.0
                squares = 0.0
                for frame in range(len(weights)):
                    total += weights[frame] * values[frame]
                    squares += weights[frame] * values[frame] * values[frame]
                out[state, _SUMS, column] += total
                out[state, _SQUARES, column] += squares
            for factor in range(beta.shape[1]):
                for frame in range(len(weights)):
                    weighted_factor[frame] = 0
                for column in range(len(columns)):
                    values = columns[column][first:]
                    coefficient = beta[state, factor, column]
                    for frame in range(len(weights)):
                        weighted_factor[frame] += coefficient * values[frame] * weights[frame]
                for column in range(len(columns)):
                    values = columns[column][first:]
                    total = 0.0
                    for frame in range(len(weights)):
                        total += weighted_factor[frame] * values[frame]
                    out[state, _PRODUCTS + factor, column] += total
