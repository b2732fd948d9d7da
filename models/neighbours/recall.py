"""Finds the nearest episodes in each view, and counts their outcomes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library import VIEWS, Episodes
from ..dtw import Candidates
from ..kernels import compiled
from ..nearest import nearest
from ..windows.shapes import anchored, band_radius

EPISODES_SHOWN = 3
_LAYER_WEIGHTS = (0.3, 1.0, 1.0)  # A moves too slowly to say as much about the next few B bars
_DISTANCES_AT_ONCE = 1 << 15  # in each view, so that all five stay in the CPU's cache


class Recollection(NamedTuple):
    shares: np.ndarray
    """(occasions, views, outcomes): how often each outcome followed the neighbours."""
    surprises: np.ndarray
    """(occasions, views, outcomes): how much more often than the networks had expected."""
    closest: np.ndarray
    """(occasions, up to 3): the nearest episodes, over all layers and the context."""


class Recall:
    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes
        self._packed = [Candidates(windows) for windows in episodes.windows]
        self._lengths = [windows.shape[1] for windows in episodes.windows]
        self._weights = (np.array(_LAYER_WEIGHTS) / self._lengths).astype(np.float32)
        self._contexts = np.ascontiguousarray(episodes.contexts.T)
        happened = np.eye(episodes.surprises.shape[1], dtype=np.float32)[episodes.outcomes]
        self._ballots = np.hstack([happened, episodes.surprises])

    def recollect(
        self, layers: Sequence[np.ndarray], contexts: np.ndarray, hidden: np.ndarray | None = None
    ) -> Recollection:
        """`layers` are the occasions' A, B and C columns. `hidden` gives each a range of episodes to pass over."""
        if contexts.shape[1] != len(self._contexts):
            raise ValueError("the episodes have another context than the occasions")
        windows = [anchored(columns[:, :, -length:]) for columns, length in zip(layers, self._lengths, strict=True)]
        count, (episodes, width) = len(contexts), self._ballots.shape
        tallies = np.empty((count, len(VIEWS), width))
        closest = np.empty((count, min(EPISODES_SHOWN, episodes)), np.int64)
        step = max(1, _DISTANCES_AT_ONCE // episodes)
        scratch = np.empty((len(VIEWS), min(step, count), episodes), np.float32)
        for first in range(0, count, step):
            rows, size = slice(first, first + step), min(step, count - first)
            for layer, packed in enumerate(self._packed):
                packed.squared(windows[layer][rows], band_radius(self._lengths[layer]), out=scratch[layer, :size])
            if hidden is not None:
                for row, (start, stop) in enumerate(hidden[rows].tolist()):
                    scratch[:3, row, start:stop] = np.inf
            _across_layers(scratch, self._weights, contexts[rows], self._contexts)
            for view, voters in enumerate(self._episodes.neighbours):
                found = nearest(scratch[view, :size], max(voters, EPISODES_SHOWN))
                _tally(found, voters, self._ballots, view, tallies[rows])
            closest[rows] = found[:, :EPISODES_SHOWN]
        return Recollection(tallies[:, :, : width // 2], tallies[:, :, width // 2 :], closest)


@compiled
def _across_layers(distances: np.ndarray, weights: np.ndarray, contexts: np.ndarray, remembered: np.ndarray) -> None:
    """Fills in the last two views from the first three."""
    for row in range(len(contexts)):
        a, b, c = distances[0, row], distances[1, row], distances[2, row]
        layers, in_context = distances[3, row], distances[4, row]
        for_a, for_b, for_c = weights[0], weights[1], weights[2]
        for episode in range(len(a)):
            layers[episode] = in_context[episode] = for_a * a[episode] + for_b * b[episode] + for_c * c[episode]
        for column in range(len(remembered)):
            now, then = contexts[row, column], remembered[column]
            for episode in range(len(a)):
                in_context[episode] += (then[episode] - now) * (then[episode] - now)


@compiled
def _tally(found: np.ndarray, voters: int, ballots: np.ndarray, view: int, tallies: np.ndarray) -> None:
    voters = min(voters, found.shape[1])
    for row in range(len(found)):
        for column in range(ballots.shape[1]):
            total = 0.0
            for rank in range(voters):
                total += ballots[found[row, rank], column]
            tallies[row, view, column] = total / voters
