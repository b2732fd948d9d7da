"""k-nearest neighbours under DTW: finds the past episodes that looked most like now, and counts what followed them.

The search is made in five views: in each layer, across all three, and across those and the context too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...schemas.library import VIEWS, Episodes
from ..bars.normalise import anchored, band_radius
from ..bars.tables import ArrayTable
from ..dtw import Candidates
from ..dtw.nearest import nearest
from ..jit import compiled, inlined
from ..parallel import ParallelMap

_A, _B, _C, _ALL_LAYERS, _WITH_CONTEXT = range(len(VIEWS))
_LAYERS = 3
_LAYER_WEIGHTS = (0.3, 1.0, 1.0)  # A moves too slowly to say as much about the next few B bars
_EPISODES_SHOWN = 3
_MAX_DEPTH_FACTOR = 2
_SURPRISE_SCALE = 2.0**40  # surprises are rounded to multiples of its inverse, so their sum is exact in any order
_DISTANCES_PER_PASS = 1 << 15  # in each view, so that all five stay in the CPU's cache

# What validation chooses among, and on how many examples.
_LENGTH_SHARES = (1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1)
_NEIGHBOUR_COUNTS = np.array([8, 16, 32, 48])
_TUNING_QUERIES = 2048
_TUNING_PASSES = 16


@dataclass(frozen=True)
class NeighbourVotes(ArrayTable):
    """What followed the nearest episodes of each row."""

    shares: np.ndarray
    """(rows, views, outcomes): how often each outcome followed the neighbours."""
    residuals: np.ndarray
    """(rows, views, outcomes): how much more often than the networks had expected."""
    closest: np.ndarray
    """(rows, up to 3): the nearest episodes, across all layers and the context."""


class _Voters(NamedTuple):
    """One question's episodes, among those of all the questions that are searched together."""

    members: np.ndarray
    """Each episode's place in the pool."""
    own_numbers: np.ndarray
    """For each place in the pool, the question's own number for that episode, or -1 if it lacks it."""
    contexts: np.ndarray
    """(columns, pool). Infinite for the episodes that it lacks."""
    labels: np.ndarray
    """What is averaged over the neighbours: each episode's outcome, one-hot, and its surprises."""
    neighbours: np.ndarray

    @classmethod
    def of(cls, episodes: Episodes, members: np.ndarray, pool_size: int) -> Self:
        own_numbers = np.full(pool_size, -1)
        own_numbers[members] = np.arange(len(members))
        contexts = np.full((episodes.contexts.shape[1], pool_size), np.inf, np.float32)
        contexts[:, members] = episodes.contexts.T
        one_hot = np.eye(episodes.surprises.shape[1], dtype=np.float32)[episodes.outcomes]
        neighbours = np.minimum(episodes.neighbours, len(members))
        surprises = np.rint(episodes.surprises * _SURPRISE_SCALE) / _SURPRISE_SCALE
        return cls(members, own_numbers, contexts, np.hstack([one_hot, surprises]), neighbours)


class DtwNeighbours:
    """Searches the episodes of one or more questions for the nearest to each live window.

    The questions' episodes are pooled, so that one which several have is compared with a window only once. Each
    question gets exactly the votes that a search of its own episodes would give.
    """

    def __init__(self, *questions: Episodes) -> None:
        """If there are several, they must have the same `pooling_key`."""
        windows, members = _pool(questions)
        self._size = len(windows[0])
        self._candidates = [Candidates(layer) for layer in windows]
        self._lengths = [layer.shape[1] for layer in windows]
        self._weights = (np.array(_LAYER_WEIGHTS) / self._lengths).astype(np.float32)
        self._voters = [_Voters.of(*pair, self._size) for pair in zip(questions, members, strict=True)]
        # How many of the pool are ranked in each shared view: enough that each question seldom finds too few.
        depths = [_ranking_depth(each.neighbours, len(each.members) / self._size) for each in self._voters]
        self._depths = np.max(depths, axis=0).clip(_EPISODES_SHOWN).clip(max=self._size)
        # The order of the nearest matters only if some of those ranked must be left out.
        self._needs_order = any(
            len(each.members) < self._size or (each.neighbours != self._depths).any() for each in self._voters
        )

    def vote(
        self, layers: Sequence[np.ndarray], contexts: Sequence[np.ndarray], excluded: np.ndarray | None = None
    ) -> list[NeighbourVotes]:
        """Returns each question's votes for each row of `layers`, which are the normalised A, B and C windows.

        `contexts` has an array for each question. For validation, `excluded` gives each row the start and the stop of
        a range of the pool to pass over. The pool is in order of time.
        """
        if [own.shape[1] for own in contexts] != [len(voters.contexts) for voters in self._voters]:
            raise ValueError("the episodes have another context than the features")
        windows = [anchored(columns[:, :, -length:]) for columns, length in zip(layers, self._lengths, strict=True)]
        count = len(windows[0])
        means = [np.empty((count, len(VIEWS), voters.labels.shape[1])) for voters in self._voters]
        closest = [np.empty((count, min(_EPISODES_SHOWN, len(voters.members))), np.int64) for voters in self._voters]
        questions = list(zip(self._voters, contexts, means, closest, strict=True))
        rows_per_pass = max(1, _DISTANCES_PER_PASS // self._size)
        distances = np.empty((len(VIEWS), min(rows_per_pass, count), self._size), np.float32)
        ranked = np.empty((*distances.shape[:2], self._depths.max()), np.int64)
        depths = self._depths.copy()
        for first in range(0, count, rows_per_pass):
            rows = slice(first, first + rows_per_pass)
            size = min(rows_per_pass, count - first)
            # 1. The views that all questions share.
            for layer, candidates in enumerate(self._candidates):
                candidates.squared(windows[layer][rows], band_radius(self._lengths[layer]), out=distances[layer, :size])
            if excluded is not None:
                for row, (start, stop) in enumerate(excluded[rows].tolist()):
                    distances[:_LAYERS, row, start:stop] = np.inf
            _combine_layers(distances, self._weights, size)
            for view in range(_WITH_CONTEXT):
                ranked[view, :size, : depths[view]] = nearest(distances[view, :size], depths[view], self._needs_order)
            # 2. Each question's view with its own context, and its votes.
            for voters, own_contexts, own_means, own_closest in questions:
                _add_context(distances, own_contexts[rows], voters.contexts)
                wanted = max(voters.neighbours[_WITH_CONTEXT], _EPISODES_SHOWN)
                found = nearest(distances[_WITH_CONTEXT, :size], wanted, self._needs_order)
                depths[_WITH_CONTEXT] = found.shape[1]
                ranked[_WITH_CONTEXT, :size, : found.shape[1]] = found
                episodes = (voters.members, voters.own_numbers, voters.labels, voters.neighbours)
                _average_labels(distances, ranked, depths, *episodes, own_means[rows], own_closest[rows])
        halves = (np.split(own, 2, axis=2) for own in means)
        return [NeighbourVotes(shares, rest, own) for (shares, rest), own in zip(halves, closest, strict=True)]


def spread_contexts(contexts: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Returns contexts for all `count` rows of a search, from those of the `rows` that a question is asked at."""
    if len(rows) == count:
        return contexts
    spread = np.zeros((count, contexts.shape[1]), contexts.dtype)
    spread[rows] = contexts
    return spread


def pooling_key(episodes: Episodes) -> object:
    """Returns a value that is equal for episodes which can be pooled.

    Their windows must have one shape. They must be in the pool's order too, as the first of equally near episodes wins.
    """
    later = np.diff(episodes.times_us)
    is_in_order = np.all((later > 0) | ((later == 0) & (np.diff(episodes.series) > 0)))
    return [windows.shape[1:] for windows in episodes.windows] if is_in_order else object()


def _ranking_depth(neighbours: np.ndarray, share: float) -> np.ndarray:
    """The negative binomial's mean and three deviations, for a question that has this share of the pool."""
    depths = np.ceil((neighbours + 3 * np.sqrt(neighbours * (1 - share))) / share).astype(np.int64)
    return np.minimum(depths, _MAX_DEPTH_FACTOR * neighbours)


def _pool(questions: Sequence[Episodes]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The A, B and C windows of the distinct episodes, by time and series, and where each question's are among them."""
    if len(questions) == 1:
        return list(questions[0].windows), [np.arange(len(questions[0].series))]
    layers = [np.concatenate(parts) for parts in zip(*(each.windows for each in questions), strict=True)]
    times_us = np.concatenate([each.times_us for each in questions])
    series = np.concatenate([each.series for each in questions])
    values = np.hstack([layer.reshape(len(series), -1) for layer in layers])
    numbers: dict[bytes, int] = {}
    shapes = [numbers.setdefault(row.tobytes(), len(numbers)) for row in values]
    keys = np.column_stack([times_us, series, shapes])
    _, firsts, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    borders = np.cumsum([len(each.series) for each in questions])[:-1]
    return [layer[firsts] for layer in layers], np.split(places.ravel(), borders)


@compiled
def _combine_layers(distances: np.ndarray, weights: np.ndarray, rows: int) -> None:
    """Fills in the squared distances across all layers from those in each."""
    a_weight = weights[_A]
    b_weight = weights[_B]
    c_weight = weights[_C]
    for row in range(rows):
        a = distances[_A, row]
        b = distances[_B, row]
        c = distances[_C, row]
        all_layers = distances[_ALL_LAYERS, row]
        for episode in range(len(a)):
            all_layers[episode] = a_weight * a[episode] + b_weight * b[episode] + c_weight * c[episode]


@compiled
def _add_context(distances: np.ndarray, contexts: np.ndarray, episode_contexts: np.ndarray) -> None:
    """Fills in the squared distances of the last view from those across all layers."""
    for row in range(len(contexts)):
        all_layers = distances[_ALL_LAYERS, row]
        with_context = distances[_WITH_CONTEXT, row]
        for episode in range(len(all_layers)):
            with_context[episode] = all_layers[episode]
        for column in range(len(episode_contexts)):
            now = contexts[row, column]
            then = episode_contexts[column]
            for episode in range(len(all_layers)):
                with_context[episode] += (then[episode] - now) * (then[episode] - now)


@compiled
def _average_labels(
    distances: np.ndarray,
    ranked: np.ndarray,
    depths: np.ndarray,
    members: np.ndarray,
    own_numbers: np.ndarray,
    labels: np.ndarray,
    neighbours: np.ndarray,
    means: np.ndarray,
    closest: np.ndarray,
) -> None:
    """Fills `means` with the mean label of a question's nearest episodes in each view, and `closest` with the nearest.

    `ranked` has the nearest `depths` of the pool. If too few of those are the question's, all of its own are searched.
    """
    chosen = np.empty(max(max(neighbours), _EPISODES_SHOWN), np.int64)  # `.max()` would load numba's compiler
    places = np.empty(len(chosen), np.int64)
    for row in range(len(means)):
        for view in range(len(neighbours)):
            wanted = max(neighbours[view], closest.shape[1])
            found = 0
            for rank in range(depths[view]):
                episode = own_numbers[np.uintp(ranked[view, row, rank])]
                if episode >= 0 and found < wanted:
                    chosen[np.uintp(found)] = episode
                    found += 1
            if found < wanted:
                _nearest_members(distances[view, row], members, chosen[:wanted])
            outcomes = labels.shape[1] // 2
            for outcome in range(outcomes):
                share = surprise = 0.0
                for rank in range(neighbours[view]):
                    label = labels[np.uintp(chosen[rank])]
                    share += label[np.uintp(outcome)]
                    surprise += label[np.uintp(outcomes + outcome)]
                means[row, view, outcome] = share / neighbours[view]
                means[row, view, outcomes + outcome] = surprise / neighbours[view]
        for rank in range(wanted):  # `chosen` is now of the last view
            places[rank] = members[np.uintp(chosen[rank])]
        _nearest_members(distances[_WITH_CONTEXT, row], places[:wanted], closest[row])
        for rank in range(closest.shape[1]):
            closest[row, rank] = chosen[closest[row, rank]]


@inlined
def _nearest_members(distances: np.ndarray, members: np.ndarray, chosen: np.ndarray) -> None:
    """Fills `chosen` with the numbers of the nearest members, by insertion. Ties go to the first."""
    last = len(chosen) - 1
    limit = np.float32(np.inf)
    for episode in range(len(members)):
        distance = distances[np.uint64(members[episode])]
        if episode <= last or distance < limit:
            place = min(episode, last)
            while place and distance < distances[members[chosen[place - 1]]]:
                chosen[place] = chosen[place - 1]
                place -= 1
            chosen[place] = episode
            limit = distances[members[chosen[min(episode, last)]]]


class TuningLabels(NamedTuple):
    """One question's part in tuning the search."""

    rows: np.ndarray
    """Its examples, among those of all the questions."""
    actual: np.ndarray
    """The outcome of each."""
    episodes: np.ndarray
    """Which of them become its episodes."""


class NeighbourTuning(NamedTuple):
    """The settings of the search that validation chose."""

    lengths: list[int]
    """The window length of each layer."""
    neighbours: list[list[int]]
    """By question and view. Those across layers take the fewest of any layer, as episodes alike in all are rarer."""


def tune_neighbours(
    layers: Sequence[np.ndarray],
    pool_layers: Sequence[np.ndarray],
    pool: np.ndarray,
    questions: Sequence[TuningLabels],
    excluded: np.ndarray,
    parallel_map: ParallelMap,
) -> NeighbourTuning:
    """Chooses each layer's window length, and each question's numbers of neighbours, by the Brier score of the votes.

    `layers` has the first examples, which are the queries. `pool` has the rows of all episodes, and `excluded` the
    range of those that each example must not see. A length is scored by how far it is from each question's best.
    """
    lengths = sorted({max(3, round(share * layers[0].shape[2])) for share in _LENGTH_SHARES})
    counts = np.array([np.minimum(_NEIGHBOUR_COUNTS, max(1, len(each.episodes) // 4)) for each in questions])
    queries = np.unique(np.linspace(0, len(layers[0]) - 1, _TUNING_QUERIES).astype(int))
    one_hots = [np.eye(each.actual.max() + 1)[each.actual] for each in questions]
    members = [np.searchsorted(pool, each.rows[each.episodes]) for each in questions]

    def brier_score(number: int, rows: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """One question's total score on these queries, for each number of neighbours."""
        question = questions[number]
        _, asked, own = np.intersect1d(rows, question.rows, assume_unique=True, return_indices=True)
        if len(members[number]) < len(pool):
            distances = distances.take(members[number], axis=1)
        neighbours = question.episodes[nearest(distances, counts[number].max())[asked]]
        votes = one_hots[number][neighbours].cumsum(axis=1)[:, counts[number] - 1]
        return np.square(votes / counts[number, :, None] - one_hots[number][own, None]).sum(axis=(0, 2))

    def brier_scores(trial: int) -> np.ndarray:
        """For one length and one layer, each question's score of each number of neighbours."""
        length_index, layer = divmod(trial, _LAYERS)
        length = lengths[length_index]
        candidates = Candidates(anchored(pool_layers[layer][:, :, -length:]))
        scores = np.zeros(counts.shape)
        for rows in np.array_split(queries, _TUNING_PASSES):
            distances = candidates.squared(anchored(layers[layer][rows, :, -length:]), band_radius(length))
            for row, (start, stop) in enumerate(excluded[rows].tolist()):
                distances[row, start:stop] = np.inf
            scores += [brier_score(number, rows, distances) for number in range(len(questions))]
        return scores

    scores = np.reshape(parallel_map(brier_scores, _LAYERS * len(lengths)), (len(lengths), _LAYERS, *counts.shape))
    by_length = scores.min(axis=3)
    best = (by_length / (by_length.min(axis=0) + 1)).sum(axis=2).argmin(axis=0)  # a score of 1 is about one miss
    choices = scores[best, np.arange(_LAYERS)].argmin(axis=2).T
    by_layer = np.take_along_axis(counts, choices, axis=1).tolist()
    neighbours = [own + [min(own)] * (len(VIEWS) - _LAYERS) for own in by_layer]
    return NeighbourTuning([lengths[index] for index in best], neighbours)
