"""The scaled forward and backward passes (Rabiner, 1989), over the terms that `FactorHmm` prepares."""

import numpy as np
from numba import njit

from .windows import Windows

_TINY = 1e-300


def score(frames: Windows, *terms: np.ndarray) -> np.ndarray:
    """Each window's log-likelihood."""
    return _run(frames, terms, np.empty((len(terms[0]), 0)))[0]


def expect(frames: Windows, *terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chance of each state at each frame, (states, frames), and the expected number of moves between states."""
    occupancy = np.empty((len(terms[0]), len(frames.values)))
    return occupancy, _run(frames, terms, occupancy)[1]


def _run(frames: Windows, terms: tuple[np.ndarray, ...], occupancy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    initial, transitions, *emissions = terms
    states, longest = len(initial), frames.lengths.max(initial=0)
    logs = np.empty((states, len(frames.values)))
    _log_densities(np.ascontiguousarray(frames.values.T), *emissions, np.empty(len(frames.values)), logs)
    totals, moves = np.zeros(len(frames)), np.zeros((states, states))
    scratch = np.empty((longest, states)), np.empty((longest, states)), np.empty((2, states))
    _passes(logs, frames.borders, initial, transitions, *scratch, totals, occupancy, moves)
    return totals, moves


@njit(cache=True)
def _log_densities(
    columns: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    whitened: np.ndarray,
    peaks: np.ndarray,
    factor: np.ndarray,
    logs: np.ndarray,
) -> None:
    """Frames are innermost, so that each has a SIMD lane and no sum crosses lanes."""
    count = columns.shape[1]
    for state in range(len(means)):
        own = logs[state]
        for frame in range(count):
            own[frame] = peaks[state]
        for column in range(len(columns)):
            line, mean, half = columns[column], means[state, column], precisions[state, column] / 2
            for frame in range(count):
                own[frame] -= half * (line[frame] - mean) * (line[frame] - mean)
        for index in range(whitened.shape[1]):
            for frame in range(count):
                factor[frame] = 0
            for column in range(len(columns)):
                line, mean, weight = columns[column], means[state, column], whitened[state, index, column]
                for frame in range(count):
                    factor[frame] += weight * (line[frame] - mean)
            for frame in range(count):
                own[frame] += factor[frame] * factor[frame] / 2


@njit(cache=True, error_model="numpy")
def _passes(
    logs: np.ndarray,
    borders: np.ndarray,
    initial: np.ndarray,
    transitions: np.ndarray,
    densities: np.ndarray,
    forward: np.ndarray,
    scratch: np.ndarray,
    totals: np.ndarray,
    occupancy: np.ndarray,
    moves: np.ndarray,
) -> None:
    """Goes back as well if `occupancy` has room."""
    states, backward, ahead = len(initial), scratch[0], scratch[1]
    for window in range(len(totals)):
        first, length = borders[window], borders[window + 1] - borders[window]
        for time in range(length):
            top, scale = -np.inf, _TINY
            for state in range(states):
                top = max(top, logs[state, first + time])
            for state in range(states):
                arriving = 0.0 if time else initial[state]
                for source in range(states if time else 0):
                    arriving += forward[time - 1, source] * transitions[source, state]
                # The floor keeps products clear of subnormal numbers, which are slow.
                densities[time, state] = np.exp(max(logs[state, first + time] - top, -200.0))
                forward[time, state] = arriving * densities[time, state]
                scale += forward[time, state]
            totals[window] += top + np.log(scale)
            scale = 1 / scale
            for state in range(states):
                forward[time, state] *= scale
                densities[time, state] *= scale
        for state in range(states):
            backward[state] = 1
        for time in range(length - 1 if occupancy.shape[1] else -1, -1, -1):
            for state in range(states):
                occupancy[state, first + time] = forward[time, state] * backward[state]
                ahead[state] = densities[time, state] * backward[state]
            for source in range(states if time else 0):
                leaving = 0.0
                for state in range(states):
                    flow = transitions[source, state] * ahead[state]
                    moves[source, state] += forward[time - 1, source] * flow
                    leaving += flow
                backward[source] = leaving
