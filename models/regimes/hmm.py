"""A hidden Markov model whose states emit factor-analysed Gaussians (Saul and Rahim, 2000)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MIN_NOISE
from ..jit import compiled_with, kernel
from .windows import RaggedWindows

STATES = 6
FACTORS = 2
ITERATIONS = 20
_LEAST_OCCUPANCY = 1e-6
_EXTRA_COUNT = 0.01


@dataclass(frozen=True)
class FactorHmm:
    """State j emits N(means[j], loadings[j] loadings[j]ᵀ + diag(noise[j])). Frames should be standardised."""

    initial: np.ndarray
    transitions: np.ndarray
    means: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    def __post_init__(self) -> None:
        states, columns, _ = self.loadings.shape
        shapes = self.initial.shape, self.transitions.shape, self.means.shape, self.noise.shape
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
        """By Baum-Welch, from states that divide each window evenly. Nothing is random."""
        frames = RaggedWindows.of(frames).complete()
        if states < 1 or factors < 0:
            raise TercetError("an HMM needs 1 state or more, and 0 factors or more")
        model = cls._first(frames, states, min(factors, frames.channels - 1))
        for _ in range(iterations):
            model = model._improved(frames)
        return model

    def log_likelihoods(self, frames: RaggedWindows | Iterable[ArrayLike]) -> np.ndarray:
        """Of each window, in total."""
        frames = RaggedWindows.of(frames).complete()
        if frames.channels != self.means.shape[1]:
            raise TercetError(f"the frames have {frames.channels} columns, and the HMM {self.means.shape[1]}")
        return score(frames, *self._terms)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, ...]:
        """By Woodbury's identity, a frame costs columns times factors and not columns squared."""
        loadings = self.loadings.astype(float)
        precisions = 1 / self.noise.astype(float)
        weighted = loadings.mT * precisions[:, None]
        root = np.linalg.cholesky(np.eye(loadings.shape[2]) + weighted @ loadings)
        peaks = np.log(precisions / (2 * np.pi)).sum(axis=1) / 2 - np.log(root.diagonal(0, 1, 2)).sum(axis=1)
        terms = self.initial, self.transitions, self.means, precisions, np.linalg.solve(root, weighted), peaks
        return tuple(np.ascontiguousarray(term, float) for term in terms)

    @classmethod
    def _first(cls, frames: RaggedWindows, states: int, factors: int) -> Self:
        starts, lengths = (np.repeat(each, frames.lengths) for each in (frames.borders[:-1], frames.lengths))
        owners = (np.arange(len(starts)) - starts) * states // lengths
        # A window shorter than the chain leaves states without frames, and they start from them all.
        shares = [frames.values[owners == state] if state in owners else frames.values for state in range(states)]
        means = np.array([share.mean(axis=0) for share in shares])
        covariances = np.array([(s - mean).T @ (s - mean) / len(s) for s, mean in zip(shares, means, strict=True)])
        spreads, directions = np.linalg.eigh(covariances)
        loadings = (directions * np.sqrt(spreads.clip(0) / 2)[:, None])[:, :, ::-1][:, :, :factors]
        noise = np.maximum(covariances.diagonal(0, 1, 2) - (loadings**2).sum(axis=2), MIN_NOISE)
        return cls(np.full(states, 1 / states), 0.8 * np.eye(states) + 0.2 / states, means, loadings, noise)

    def _improved(self, frames: RaggedWindows) -> Self:
        occupancy, moves = expect(frames, *self._terms)
        totals = occupancy.sum(axis=1)
        is_idle = totals < _LEAST_OCCUPANCY
        identity = np.eye(self.loadings.shape[2])
        weighted = self.loadings.mT / self.noise[:, None]
        beta = np.linalg.solve(identity + weighted @ self.loadings, weighted)

        # A state's covariance is needed only on its diagonal and times beta, so it is never formed.
        sums = weighted_sums(frames, occupancy, beta) / np.where(is_idle, 1, totals)[:, None, None]
        means = sums[:, 0]
        variances = sums[:, 1] - means**2
        explained = sums[:, 2:] - beta @ means[..., None] * means[:, None]
        loadings = np.linalg.solve(identity - beta @ self.loadings + explained @ beta.mT, explained).mT
        noise = np.maximum(variances - (loadings * explained.mT).sum(axis=2), MIN_NOISE)
        for new, old in ((means, self.means), (loadings, self.loadings), (noise, self.noise)):
            new[is_idle] = old[is_idle]
        firsts = occupancy[:, frames.borders[:-1]].sum(axis=1) + _EXTRA_COUNT
        moves = moves + _EXTRA_COUNT
        return type(self)(firsts / firsts.sum(), moves / moves.sum(axis=1, keepdims=True), means, loadings, noise)


# MERGED models/regimes/forward_backward.py: The scaled forward and backward passes (Rabiner, 1989), over the terms that `FactorHmm` prepares.

_TINY = 1e-300
_LEAST_LOG = -200.0  # keeps products clear of subnormal numbers, which are slow
_BLOCK = 256  # frames that stay in the nearest cache for all the states


def score(frames: RaggedWindows, *terms: np.ndarray) -> np.ndarray:
    """Each window's log-likelihood."""
    tops, scales, *_ = _run(frames, terms, goes_back=False)
    return np.add.reduceat(tops + np.log(scales), frames.borders[:-1])


def expect(frames: RaggedWindows, *terms: np.ndarray) -> tuple[np.ndarray, ...]:
    """The chance of each state at each frame, (states, frames), and the expected number of moves between states."""
    return _run(frames, terms, goes_back=True)[2:]


def _run(frames: RaggedWindows, terms: tuple[np.ndarray, ...], goes_back: bool) -> tuple[np.ndarray, ...]:
    initial, transitions, *emissions = terms
    states = len(initial)
    count = len(frames.values)
    densities = np.empty((states, count))
    moves = np.zeros((states,) * 2)
    tops = np.empty(count)
    scales = np.empty(count)
    _log_densities(frames.columns, *emissions, tops, densities)
    np.exp(densities, out=densities)  # numpy's has SIMD, and numba's has not
    scratch = np.empty((2, frames.lengths.max() + 1, states))
    _passes(densities, frames.borders, initial, transitions, (0,) * states, goes_back, scratch, scales, moves)
    return tops, scales, densities, moves * transitions


@kernel
def _log_densities(
    columns: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    whitened: np.ndarray,
    peaks: np.ndarray,
    tops: np.ndarray,
    logs: np.ndarray,
) -> None:
    """Less each frame's greatest, which goes to `tops`. Each frame has a SIMD lane, and no sum crosses lanes."""
    for first in range(0, len(tops), _BLOCK):
        spare = tops[first : first + _BLOCK]
        for state in range(len(means)):
            own = logs[state][first : first + _BLOCK]
            for frame in range(len(own)):
                own[frame] = peaks[state]
            for column in range(len(columns)):
                line = columns[column][first:]
                mean = means[state, column]
                half = precisions[state, column] / 2
                for frame in range(len(own)):
                    own[frame] -= half * (line[frame] - mean) * (line[frame] - mean)
            for factor in range(whitened.shape[1]):
                for frame in range(len(own)):
                    spare[frame] = 0
                for column in range(len(columns)):
                    line = columns[column][first:]
                    mean = means[state, column]
                    weight = whitened[state, factor, column]
                    for frame in range(len(own)):
                        spare[frame] += weight * (line[frame] - mean)
                for frame in range(len(own)):
                    own[frame] += spare[frame] * spare[frame] / 2
        for state in range(len(means)):
            own = logs[state][first : first + _BLOCK]
            for frame in range(len(own)):
                spare[frame] = max(spare[frame], own[frame]) if state else own[frame]
        for state in range(len(means)):
            own = logs[state][first : first + _BLOCK]
            for frame in range(len(own)):
                own[frame] = max(own[frame] - spare[frame], _LEAST_LOG)


@kernel
def _passes(
    densities: np.ndarray,
    borders: np.ndarray,
    initial: np.ndarray,
    transitions: np.ndarray,
    fixed_states: tuple[int, ...],
    goes_back: bool,
    scratch: np.ndarray,
    scales: np.ndarray,
    moves: np.ndarray,
) -> None:
    """Going back turns `densities` into occupancies. The tuple's length is known when compiling, so loops unroll."""
    states = len(fixed_states)
    forward = scratch[0]
    ahead = scratch[1]
    for window in range(len(borders) - 1):
        first = np.uint64(borders[window])
        length = borders[window + 1] - borders[window]
        for time in range(length):
            frame = first + np.uint64(time)
            scale = _TINY
            for state in range(states):
                arriving = initial[state]
                if time > 0:
                    arriving = 0.0
                    for source in range(states):
                        arriving += forward[time - 1, source] * transitions[source, state]
                forward[time, state] = arriving * densities[state, frame]
                scale += forward[time, state]
            scales[frame] = scale
            shrink = 1 / scale
            for state in range(states):
                forward[time, state] *= shrink
        if not goes_back:
            continue
        for step in range(length):
            back = np.uint64(length - 1 - step)
            frame = first + np.uint64(length - 1 - step)
            shrink = 1 / scales[frame]
            for source in range(states):
                backward = 1.0
                if step > 0:
                    backward = 0.0
                    here = forward[back, source]
                    for state in range(states):
                        backward += transitions[source, state] * ahead[step - 1, state]
                        moves[source, state] += here * ahead[step - 1, state]
                ahead[step, source] = densities[source, frame] * shrink * backward
                densities[source, frame] = forward[back, source] * backward


# MERGED models/regimes/weighted_sums.py: The sums over frames that one step of Baum-Welch needs.

_SUM_BLOCK = 256  # frames that stay in the nearest cache for all the states


def weighted_sums(frames: RaggedWindows, occupancy: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """(states, 2 + factors, columns): of each column, of its square, and of it times each factor `beta @ frame`."""
    states, factors, columns = beta.shape
    sums = np.zeros((states, 2 + factors, columns))
    _add(frames.columns, occupancy, np.ascontiguousarray(beta), np.empty(_SUM_BLOCK), sums)
    return sums


@compiled_with(fastmath={"reassoc", "contract"})
def _add(columns: np.ndarray, occupancy: np.ndarray, beta: np.ndarray, factor: np.ndarray, sums: np.ndarray) -> None:
    for first in range(0, columns.shape[1], _SUM_BLOCK):
        for state in range(len(occupancy)):
            weights = occupancy[state][first : first + _SUM_BLOCK]
            for column in range(len(columns)):
                line = columns[column][first:]
                total = 0.0
                squares = 0.0
                for frame in range(len(weights)):
                    total += weights[frame] * line[frame]
                    squares += weights[frame] * line[frame] * line[frame]
                sums[state, 0, column] += total
                sums[state, 1, column] += squares
            for index in range(beta.shape[1]):
                for frame in range(len(weights)):
                    factor[frame] = 0
                for column in range(len(columns)):
                    line = columns[column][first:]
                    share = beta[state, index, column]
                    for frame in range(len(weights)):
                        factor[frame] += share * line[frame] * weights[frame]
                for column in range(len(columns)):
                    line = columns[column][first:]
                    total = 0.0
                    for frame in range(len(weights)):
                        total += factor[frame] * line[frame]
                    sums[state, 2 + index, column] += total
