"""k-means under DTW, for windows that may differ in length.

Several starts are tried on a sample, each seeded by greedy k-means++ (Arthur and Vassilvitskii, 2007). The best is then
refined on every window. Each of Lloyd's rounds makes one step of DTW barycentre averaging.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ..jit import compiled
from ..parallel import ParallelMap, serial_map
from .barycentre import Aligner
from .search import Candidates, checked_lengths, checked_radius, checked_windows

_CHUNK_WINDOWS = 1024
_SAMPLE_PER_CLUSTER = 128
_SAMPLE_ROUNDS = 24
_LARGEST_VALUE = 1e15  # sums of squares stay within float32

# Plain averaging converges slowly, and stops at the first local minimum. Momentum (Polyak, 1964) adds each round's move
# to the next, and reaches a lower inertia. Both values were chosen by measurement.
_MOMENTUM = 1.1
_FADE_POWER = 8  # the momentum holds for most of the rounds, then fades so that the centres converge

# The fields of the array that `WindowChunk.tally` returns.
_INERTIA, _WORST_COST, _WORST_WINDOW, _TOTALS = range(4)


@dataclass(frozen=True)
class Clustering:
    """The result of `cluster`: the centres, and the centre of each window."""

    centres: np.ndarray
    """float32 (count, max_time, channels), zero past each centre's length."""
    centre_lengths: np.ndarray
    labels: np.ndarray
    """Each window's nearest centre, and the first of them in a tie."""
    squared: np.ndarray
    """Each window's squared DTW distance to that centre, float32."""


@dataclass(frozen=True)
class WindowSet:
    """All the windows that are being clustered, checked, with the length of a centre and the band's radius."""

    values: np.ndarray
    lengths: np.ndarray
    centre_length: int
    radius: int

    def as_centres(self, chosen: np.ndarray) -> np.ndarray:
        """Returns the chosen windows, linearly interpolated to the length of a centre."""
        last = self.lengths[chosen, None] - 1
        times = last * np.arange(self.centre_length) / max(self.centre_length - 1, 1)
        earlier = times.astype(np.intp)
        before = self.values[chosen[:, None], earlier]
        after = self.values[chosen[:, None], np.minimum(earlier + 1, last)]
        return (before + (times - earlier)[:, :, None] * (after - before)).astype(np.float32)


class WindowChunk:
    """A part of the windows, packed to be compared with centres. It is the unit of parallel work.

    A warping path has at least as many cells as the longer of its two sides. Each window is weighted by the inverse of
    that, so that a long window counts for no more than a short one. Its cost is its weighted squared distance.
    """

    def __init__(self, windows: WindowSet, members: np.ndarray) -> None:
        self.windows = windows
        self.members = members
        lengths = windows.lengths[members]
        channels = windows.values.shape[2]
        self.weights = 1 / np.maximum(lengths, windows.centre_length)
        self._candidates = Candidates(windows.values[members], lengths)
        self._aligner = Aligner(self._candidates.packing, windows.centre_length, channels, windows.radius)

    def squared(self, centres: np.ndarray) -> np.ndarray:
        """Returns the squared distances, shaped (centres, members)."""
        return self._candidates.squared(centres, self.windows.radius)

    def tally(self, centres: np.ndarray) -> np.ndarray:
        """Returns all that one of Lloyd's rounds needs from this chunk, as one array.

        It holds the sum of the costs, the greatest cost, the window that has it, and then `Aligner.totals`.
        """
        labels = np.empty(len(self.members), np.intp)
        costs = np.empty(len(self.members))
        _assign(self.squared(centres), self.weights, labels, costs)
        worst = costs.argmax()
        totals = self._aligner.totals(centres, labels, self.weights)
        return np.concatenate([(costs.sum(), costs[worst], self.members[worst]), totals.ravel()])


@compiled
def _assign(squared: np.ndarray, weights: np.ndarray, labels: np.ndarray, costs: np.ndarray) -> None:
    """Finds each window's nearest centre. numpy's argmin down so short an axis takes longer than the distances do."""
    for window in range(len(labels)):
        label = 0
        least = squared[0, window]
        for centre in range(1, len(squared)):
            label = centre if squared[centre, window] < least else label
            least = min(least, squared[centre, window])
        labels[window] = label
        costs[window] = least * weights[window]


def cluster(
    values: ArrayLike,
    lengths: ArrayLike | None,
    count: int,
    radius: int | None,
    seed: int,
    parallel_map: ParallelMap = serial_map,
    *,
    starts: int = 4,
    rounds: int = 16,
    momentum: bool = True,
) -> Clustering:
    """Groups normalised windows `values[i, :lengths[i]]` around `count` centres.

    All centres have the windows' mean length. DTW sums over a path, so of centres that differed in length the shorter
    would attract windows for no merit of their shape. With fewer distinct windows than centres, some centres are left
    with no members. Without `momentum` the rounds are Lloyd's own, and stop once nothing moves.

    Every process passes the same arguments and gets the same bits, whatever `parallel_map` is. It is called at most
    `rounds + 2` times.

    >>> labels = cluster([[0, 1, 2], [2, 1, 0], [0, 1, 3]], None, count=2, radius=1, seed=0).labels
    >>> (labels == labels[0]).tolist()
    [True, False, True]
    """
    if count < 1 or starts < 1:
        raise ValueError(f"count and starts must be at least 1, not {count} and {starts}")
    windows = _checked(values, lengths, radius)
    centres = _best_start(windows, count, seed, starts, parallel_map, momentum)

    # Windows of one length go together, which fills the lanes. A process packs only the chunks that it works on.
    by_length = np.argsort(windows.lengths, kind="stable")
    members = np.array_split(by_length, -(-len(by_length) // _CHUNK_WINDOWS))
    chunk = cache(lambda number: WindowChunk(windows, members[number]))

    def tally(centres: np.ndarray) -> list[np.ndarray]:
        return parallel_map(lambda number: chunk(number).tally(centres), len(members))

    centres, _ = run_lloyd(windows, centres, tally, rounds, momentum)
    squared = np.empty((count, len(by_length)), np.float32)
    squared[:, by_length] = np.hstack(parallel_map(lambda number: chunk(number).squared(centres), len(members)))
    padded = np.zeros((count, *windows.values.shape[1:]), np.float32)
    padded[:, : windows.centre_length] = centres
    return Clustering(padded, np.full(count, windows.centre_length), squared.argmin(axis=0), squared.min(axis=0))


def _checked(values: ArrayLike, lengths: ArrayLike | None, radius: int | None) -> WindowSet:
    """Checks the input. This is done before any work is shared out, so that every process fails alike."""
    windows = checked_windows(values, "windows", np.float32)
    sizes = checked_lengths(lengths, windows)
    if not len(windows):
        raise ValueError("there are no windows to cluster")
    if not (np.abs(windows) < _LARGEST_VALUE)[np.arange(windows.shape[1]) < sizes[:, None]].all():
        raise ValueError(f"windows hold NaN, infinity or values beyond {_LARGEST_VALUE:g}")
    return WindowSet(windows, sizes, round(sizes.mean()), checked_radius(radius, windows.shape[1]))


def _best_start(
    windows: WindowSet, count: int, seed: int, starts: int, parallel_map: ParallelMap, momentum: bool
) -> np.ndarray:
    """Clusters a sample `starts` times, and returns the centres of least inertia."""
    drawn = np.random.default_rng(seed).permutation(len(windows.values))[: _SAMPLE_PER_CLUSTER * count]
    sample = WindowChunk(windows, drawn)
    proposals = windows.as_centres(drawn)

    def run_start(number: int) -> np.ndarray:
        seeds = seed_centres(sample, proposals, count, np.random.default_rng([seed, number + 1]))
        centres, inertia = run_lloyd(windows, seeds, lambda centres: [sample.tally(centres)], _SAMPLE_ROUNDS, momentum)
        return np.append(centres, inertia)

    best = min(parallel_map(run_start, starts), key=lambda result: result[-1])
    return best[:-1].reshape(count, *proposals.shape[1:]).astype(np.float32)


def seed_centres(chunk: WindowChunk, proposals: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Chooses the first centres by greedy k-means++, from `proposals`, which are the chunk's windows as centres.

    For each centre it draws a few windows in proportion to their cost so far, and keeps the one that lowers the total
    cost most.
    """
    chosen = [random.integers(len(proposals))]
    costs = chunk.squared(proposals[chosen])[0] * chunk.weights
    while len(chosen) < count:
        # With no cost left every window equals a centre, and this draws a repeat.
        running = costs.cumsum()
        drawn = running.searchsorted(random.random(2 + int(math.log(count))) * running[-1])
        costs_with = np.minimum(costs, chunk.squared(proposals[drawn]) * chunk.weights)
        best = costs_with.sum(axis=1).argmin()
        chosen.append(drawn[best])
        costs = costs_with[best]
    return proposals[chosen]


def run_lloyd(
    windows: WindowSet,
    centres: np.ndarray,
    tally: Callable[[np.ndarray], list[np.ndarray]],
    rounds: int,
    momentum: bool = True,
) -> tuple[np.ndarray, float]:
    """Refines the centres by Lloyd's algorithm, and returns the best ones and an upper bound on their inertia.

    The best are the averages from the round of least inertia. `tally` gives `WindowChunk.tally` for every chunk, in
    order, and is called once a round.
    """
    best = centres
    least = np.inf
    previous = None
    for number in range(rounds):
        tallies = np.array(tally(centres))
        summed = tallies.sum(axis=0)
        inertia = float(summed[_INERTIA])
        totals = summed[_TOTALS:].reshape(*centres.shape[:2], -1)
        weights = totals[:, :, -1:]
        averages = np.divide(totals[:, :, :-1], weights, out=centres.copy(), where=weights > 0)
        if inertia < least:
            best = averages.copy()
            least = inertia
        move = np.zeros_like(averages) if previous is None else averages - previous
        if inertia and not weights.all():
            # Move an empty cluster to the window of greatest cost. Only one a round, as the next is often similar.
            empty = weights[:, 0, 0].argmin()
            worst = tallies[tallies[:, _WORST_COST].argmax(), [_WORST_WINDOW]].astype(np.intp)
            averages[empty] = windows.as_centres(worst)[0]
            move[empty] = 0
        following = averages + momentum * _MOMENTUM * (1 - (number / rounds) ** _FADE_POWER) * move
        if not inertia or np.array_equal(following, centres):
            break
        centres = following
        previous = averages
    return best, least
