"""k-nearest neighbours under DTW: finds the past episodes that looked most like now, and counts what followed them.

The search is made in five views: in each layer, across all three, and across those and the context too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library import VIEWS, Episodes
from ..bars.normalise import anchored, band_radius
from ..dtw import Candidates
from ..dtw.search import nearest
from ..jit import compiled
from ..parallel import ParallelMap

_A, _B, _C, _ALL_LAYERS, _WITH_CONTEXT = range(len(VIEWS))
_LAYERS = 3
_LAYER_WEIGHTS = (0.3, 1.0, 1.0)  # A moves too slowly to say as much about the next few B bars
_EPISODES_SHOWN = 3
_DISTANCES_PER_PASS = 1 << 15  # in each view, so that all five stay in the CPU's cache

# What validation chooses among, and on how many examples.
_LENGTH_SHARES = (1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1)
_NEIGHBOUR_COUNTS = np.array([8, 16, 32, 48])
_TUNING_QUERIES = 2048
_TUNING_PASSES = 16


class NeighbourVotes(NamedTuple):
    """What followed the nearest episodes of each row."""

    shares: np.ndarray
    """(rows, views, outcomes): how often each outcome followed the neighbours."""
    residuals: np.ndarray
    """(rows, views, outcomes): how much more often than the networks had expected."""
    closest: np.ndarray
    """(rows, up to 3): the nearest episodes, across all layers and the context."""


class DtwNeighbours:
    """Searches a library's episodes for the nearest to each live window."""

    def __init__(self, episodes: Episodes) -> None:
        self._neighbours = episodes.neighbours
        self._candidates = [Candidates(windows) for windows in episodes.windows]
        self._lengths = [windows.shape[1] for windows in episodes.windows]
        self._weights = (np.array(_LAYER_WEIGHTS) / self._lengths).astype(np.float32)
        self._contexts = np.ascontiguousarray(episodes.contexts.T)
        self._classes = episodes.surprises.shape[1]
        one_hot = np.eye(self._classes, dtype=np.float32)[episodes.outcomes]
        self._labels = np.hstack([one_hot, episodes.surprises])  # what is averaged over the neighbours

    def vote(
        self, layers: Sequence[np.ndarray], contexts: np.ndarray, excluded: np.ndarray | None = None
    ) -> NeighbourVotes:
        """Returns the votes for each row of `layers`, which are the normalised A, B and C windows.

        For validation, `excluded` gives each row the start and the stop of a range of episodes to pass over.
        """
        if contexts.shape[1] != len(self._contexts):
            raise ValueError("the episodes have another context than the features")
        windows = [anchored(columns[:, :, -length:]) for columns, length in zip(layers, self._lengths, strict=True)]
        count = len(contexts)
        episodes = len(self._labels)
        means = np.empty((count, len(VIEWS), 2 * self._classes))
        closest = np.empty((count, min(_EPISODES_SHOWN, episodes)), np.int64)
        rows_per_pass = max(1, _DISTANCES_PER_PASS // episodes)
        distances = np.empty((len(VIEWS), min(rows_per_pass, count), episodes), np.float32)
        for first in range(0, count, rows_per_pass):
            rows = slice(first, first + rows_per_pass)
            size = min(rows_per_pass, count - first)
            for layer, candidates in enumerate(self._candidates):
                candidates.squared(windows[layer][rows], band_radius(self._lengths[layer]), out=distances[layer, :size])
            if excluded is not None:
                for row, (start, stop) in enumerate(excluded[rows].tolist()):
                    distances[:_LAYERS, row, start:stop] = np.inf
            _combine_layers(distances, self._weights, contexts[rows], self._contexts)
            for view, neighbours in enumerate(self._neighbours):
                ranked = nearest(distances[view, :size], max(neighbours, _EPISODES_SHOWN))
                _average_labels(ranked, neighbours, self._labels, view, means[rows])
                if view == _WITH_CONTEXT:
                    closest[rows] = ranked[:, :_EPISODES_SHOWN]
        return NeighbourVotes(means[:, :, : self._classes], means[:, :, self._classes :], closest)


@compiled
def _combine_layers(
    distances: np.ndarray, weights: np.ndarray, contexts: np.ndarray, episode_contexts: np.ndarray
) -> None:
    """Fills in the squared distances of the last two views from those of the first three."""
    a_weight = weights[_A]
    b_weight = weights[_B]
    c_weight = weights[_C]
    for row in range(len(contexts)):
        a = distances[_A, row]
        b = distances[_B, row]
        c = distances[_C, row]
        all_layers = distances[_ALL_LAYERS, row]
        with_context = distances[_WITH_CONTEXT, row]
        for episode in range(len(a)):
            total = a_weight * a[episode] + b_weight * b[episode] + c_weight * c[episode]
            all_layers[episode] = total
            with_context[episode] = total
        for column in range(len(episode_contexts)):
            now = contexts[row, column]
            then = episode_contexts[column]
            for episode in range(len(a)):
                with_context[episode] += (then[episode] - now) * (then[episode] - now)


@compiled
def _average_labels(ranked: np.ndarray, neighbours: int, labels: np.ndarray, view: int, means: np.ndarray) -> None:
    """Fills one view of `means` with the mean label of each row's nearest episodes."""
    neighbours = min(neighbours, ranked.shape[1])
    for row in range(len(ranked)):
        for column in range(labels.shape[1]):
            total = 0.0
            for rank in range(neighbours):
                total += labels[ranked[row, rank], column]
            means[row, view, column] = total / neighbours


class NeighbourTuning(NamedTuple):
    """The settings of the search that validation chose."""

    lengths: list[int]
    """The window length of each layer."""
    neighbours: list[int]
    """For each view. Those across layers take the fewest of any layer, as episodes alike in all three are rarer."""


def tune_neighbours(
    layers: Sequence[np.ndarray],
    actual: np.ndarray,
    episode_rows: np.ndarray,
    excluded: np.ndarray,
    parallel_map: ParallelMap,
) -> NeighbourTuning:
    """Chooses each layer's window length and number of neighbours by the Brier score of their votes.

    `episode_rows` are the examples that become episodes, and `excluded` the range of them that each must not see.
    """
    lengths = sorted({max(3, round(share * layers[0].shape[2])) for share in _LENGTH_SHARES})
    counts = np.minimum(_NEIGHBOUR_COUNTS, max(1, len(episode_rows) // 4))
    queries = np.unique(np.linspace(0, len(actual) - 1, _TUNING_QUERIES).astype(int))
    one_hot = np.eye(actual.max() + 1)[actual]

    def brier_scores(trial: int) -> np.ndarray:
        """For one length and one layer, the total score of each number of neighbours."""
        length_index, layer = divmod(trial, _LAYERS)
        length = lengths[length_index]
        candidates = Candidates(anchored(layers[layer][episode_rows, :, -length:]))
        scores = np.zeros(len(counts))
        for rows in np.array_split(queries, _TUNING_PASSES):
            distances = candidates.squared(anchored(layers[layer][rows, :, -length:]), band_radius(length))
            for row, (start, stop) in enumerate(excluded[rows].tolist()):
                distances[row, start:stop] = np.inf
            votes = one_hot[episode_rows[nearest(distances, counts.max())]].cumsum(axis=1)[:, counts - 1]
            scores += np.square(votes / counts[:, None] - one_hot[rows, None]).sum(axis=(0, 2))
        return scores

    scores = np.array(parallel_map(brier_scores, _LAYERS * len(lengths))).reshape(len(lengths), _LAYERS, len(counts))
    best = [np.unravel_index(scores[:, layer].argmin(), scores[:, layer].shape) for layer in range(_LAYERS)]
    best_lengths = [lengths[length_index] for length_index, _ in best]
    best_counts = [int(counts[count_index]) for _, count_index in best]
    return NeighbourTuning(best_lengths, best_counts + [min(best_counts)] * (len(VIEWS) - _LAYERS))
