"""Finds the nearest episodes in each view, and counts their outcomes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library import VIEWS, Episodes
from ..bars.normalise import anchored, band_radius
from ..dtw import Candidates
from ..dtw.search import nearest
from ..jit import compiled
from ..parallel import ParallelMap

EPISODES_SHOWN = 3
_LAYER_WEIGHTS = (0.3, 1.0, 1.0)  # A moves too slowly to say as much about the next few B bars
_DISTANCES_AT_ONCE = 1 << 15  # in each view, so that all five stay in the CPU's cache


class NeighbourVotes(NamedTuple):
    shares: np.ndarray
    """(occasions, views, outcomes): how often each outcome followed the neighbours."""
    surprises: np.ndarray
    """(occasions, views, outcomes): how much more often than the networks had expected."""
    closest: np.ndarray
    """(occasions, up to 3): the nearest episodes, over all layers and the context."""


class DtwNeighbours:
    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes
        self._packed = [Candidates(windows) for windows in episodes.windows]
        self._lengths = [windows.shape[1] for windows in episodes.windows]
        self._weights = (np.array(_LAYER_WEIGHTS) / self._lengths).astype(np.float32)
        self._contexts = np.ascontiguousarray(episodes.contexts.T)
        happened = np.eye(episodes.surprises.shape[1], dtype=np.float32)[episodes.outcomes]
        self._ballots = np.hstack([happened, episodes.surprises])

    def vote(
        self, layers: Sequence[np.ndarray], contexts: np.ndarray, hidden: np.ndarray | None = None
    ) -> NeighbourVotes:
        """`layers` are the occasions' A, B and C columns. `hidden` gives each a range of episodes to pass over."""
        if contexts.shape[1] != len(self._contexts):
            raise ValueError("the episodes have another context than the occasions")
        windows = [anchored(columns[:, :, -length:]) for columns, length in zip(layers, self._lengths, strict=True)]
        count = len(contexts)
        (episodes, width) = self._ballots.shape
        tallies = np.empty((count, len(VIEWS), width))
        closest = np.empty((count, min(EPISODES_SHOWN, episodes)), np.int64)
        step = max(1, _DISTANCES_AT_ONCE // episodes)
        scratch = np.empty((len(VIEWS), min(step, count), episodes), np.float32)
        for first in range(0, count, step):
            rows = slice(first, first + step)
            size = min(step, count - first)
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
        return NeighbourVotes(tallies[:, :, : width // 2], tallies[:, :, width // 2 :], closest)


@compiled
def _across_layers(distances: np.ndarray, weights: np.ndarray, contexts: np.ndarray, remembered: np.ndarray) -> None:
    """Fills in the last two views from the first three."""
    for row in range(len(contexts)):
        a = distances[0, row]
        b = distances[1, row]
        c = distances[2, row]
        layers = distances[3, row]
        in_context = distances[4, row]
        for_a = weights[0]
        for_b = weights[1]
        for_c = weights[2]
        for episode in range(len(a)):
            layers[episode] = in_context[episode] = for_a * a[episode] + for_b * b[episode] + for_c * c[episode]
        for column in range(len(remembered)):
            now = contexts[row, column]
            then = remembered[column]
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


# MERGED models/neighbours/tuning.py: Chooses each layer's window length and number of neighbours by validation.

_LENGTH_SHARES = (1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1)
_NEIGHBOURS = np.array([8, 16, 32, 48])
_QUERIES = 2048


class NeighbourTuning(NamedTuple):
    lengths: list[int]
    neighbours: list[int]
    """For each view. Those across layers take the fewest of any layer, as episodes alike in all three are rarer."""


def tune_neighbours(
    layers: Sequence[np.ndarray], actual: np.ndarray, episodes: np.ndarray, hidden: np.ndarray, spread: ParallelMap
) -> NeighbourTuning:
    """`episodes` are the rows that are remembered, and `hidden` the range of them that each row must not see."""
    lengths = sorted({max(3, round(share * layers[0].shape[2])) for share in _LENGTH_SHARES})
    queries = np.unique(np.linspace(0, len(actual) - 1, _QUERIES).astype(int))
    happened = np.eye(actual.max() + 1)[actual]
    choices = np.minimum(_NEIGHBOURS, max(1, len(episodes) // 4))

    def losses(task: int) -> np.ndarray:
        columns = layers[task % 3]
        length = lengths[task // 3]
        packed = Candidates(anchored(columns[episodes, :, -length:]))
        loss = np.zeros(len(choices))
        for rows in np.array_split(queries, 16):
            distances = packed.squared(anchored(columns[rows, :, -length:]), band_radius(length))
            for row, (start, stop) in enumerate(hidden[rows].tolist()):
                distances[row, start:stop] = np.inf
            tallies = happened[episodes[nearest(distances, choices.max())]].cumsum(axis=1)[:, choices - 1]
            loss += np.square(tallies / choices[:, None] - happened[rows, None]).sum(axis=(0, 2))
        return loss

    table = np.array(spread(losses, 3 * len(lengths))).reshape(len(lengths), 3, len(choices))
    best = [np.unravel_index(table[:, layer].argmin(), table[:, layer].shape) for layer in range(3)]
    neighbours = [int(choices[count]) for _, count in best]
    return NeighbourTuning([lengths[length] for length, _ in best], neighbours + [min(neighbours)] * 2)
