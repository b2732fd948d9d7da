"""The scaled forward and backward passes (Rabiner, 1989), over the terms that `FactorHmm` prepares."""

import numpy as np

from ..kernels import kernel
from .windows import Windows

_TINY = 1e-300
_LEAST_LOG = -200.0  # keeps products clear of subnormal numbers, which are slow
_BLOCK = 256  # frames that stay in the nearest cache for all the states


def score(frames: Windows, *terms: np.ndarray) -> np.ndarray:
    """Each window's log-likelihood."""
    tops, scales, *_ = _run(frames, terms, goes_back=False)
    return np.add.reduceat(tops + np.log(scales), frames.borders[:-1])


def expect(frames: Windows, *terms: np.ndarray) -> tuple[np.ndarray, ...]:
    """The chance of each state at each frame, (states, frames), and the expected number of moves between states."""
    return _run(frames, terms, goes_back=True)[2:]


def _run(frames: Windows, terms: tuple[np.ndarray, ...], goes_back: bool) -> tuple[np.ndarray, ...]:
    initial, transitions, *emissions = terms
    states, count = len(initial), len(frames.values)
    densities, moves = np.empty((states, count)), np.zeros((states,) * 2)
    tops, scales = np.empty(count), np.empty(count)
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
                line, mean, half = columns[column][first:], means[state, column], precisions[state, column] / 2
                for frame in range(len(own)):
                    own[frame] -= half * (line[frame] - mean) * (line[frame] - mean)
            for factor in range(whitened.shape[1]):
                for frame in range(len(own)):
                    spare[frame] = 0
                for column in range(len(columns)):
                    line, mean, weight = columns[column][first:], means[state, column], whitened[state, factor, column]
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
    states, forward, ahead = len(fixed_states), scratch[0], scratch[1]
    for window in range(len(borders) - 1):
        first, length = np.uint64(borders[window]), borders[window + 1] - borders[window]
        for time in range(length):
            frame, scale = first + np.uint64(time), _TINY
            for state in range(states):
                arriving = initial[state]
                if time > 0:
                    arriving = 0.0
                    for source in range(states):
                        arriving += forward[time - 1, source] * transitions[source, state]
                forward[time, state] = arriving * densities[state, frame]
                scale += forward[time, state]
            scales[frame], shrink = scale, 1 / scale
            for state in range(states):
                forward[time, state] *= shrink
        if not goes_back:
            continue
        for step in range(length):
            back, frame = np.uint64(length - 1 - step), first + np.uint64(length - 1 - step)
            shrink = 1 / scales[frame]
            for source in range(states):
                backward = 1.0
                if step > 0:
                    backward, here = 0.0, forward[back, source]
                    for state in range(states):
                        backward += transitions[source, state] * ahead[step - 1, state]
                        moves[source, state] += here * ahead[step - 1, state]
                ahead[step, source] = densities[source, frame] * shrink * backward
                densities[source, frame] = forward[back, source] * backward
