"""The windows being clustered, and the pieces in which they are worked on."""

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


@dataclass(frozen=True)
class WindowSet:
    values: np.ndarray
    lengths: np.ndarray
    centre_length: int
    radius: int

    def as_centres(self, chosen: np.ndarray) -> np.ndarray:
        """Some of the windows, stretched or squeezed to the length of a centre."""
        last = self.lengths[chosen, None] - 1
        times = last * np.arange(self.centre_length) / max(self.centre_length - 1, 1)
        earlier = times.astype(np.intp)
        before = self.values[chosen[:, None], earlier]
        after = self.values[chosen[:, None], np.minimum(earlier + 1, last)]
        return (before + (times - earlier)[:, :, None] * (after - before)).astype(np.float32)


class WindowChunk:
    """Some of the windows, packed for matching against centres.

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
        """Squared distances, shaped (centres, members)."""
        return self._candidates.squared(centres, self.windows.radius)

    def tally(self, centres: np.ndarray) -> np.ndarray:
        """All that a round needs from this piece, as one array for sending.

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
    """numpy's argmin down so short an axis would take longer than the distances did."""
    for window in range(len(labels)):
        label = 0
        least = squared[0, window]
        for centre in range(1, len(squared)):
            label = centre if squared[centre, window] < least else label
            least = min(least, squared[centre, window])
        labels[window] = label
        costs[window] = least * weights[window]


# MERGED models/kmeans/seeding.py: First centres by greedy k-means++ (Arthur and Vassilvitskii, 2007).


def seed_centres(piece: WindowChunk, proposals: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """For each centre, draws a few windows in proportion to their cost so far, and keeps the one that helps most.

    `proposals` holds the members of the piece as centres.
    """
    chosen = [random.integers(len(proposals))]
    costs = piece.squared(proposals[chosen])[0] * piece.weights
    while len(chosen) < count:
        # With no cost left every window equals a centre, and this draws a repeat.
        running = costs.cumsum()
        drawn = running.searchsorted(random.random(2 + int(math.log(count))) * running[-1])
        costs_with = np.minimum(costs, piece.squared(proposals[drawn]) * piece.weights)
        best = costs_with.sum(axis=1).argmin()
        chosen.append(drawn[best])
        costs = costs_with[best]
    return proposals[chosen]


# MERGED models/kmeans/averaging.py: Lloyd's rounds, with one step of DTW barycentre averaging in each (Petitjean, Ketterlin and Gançarski, 2011).

# Plain averaging creeps, and stops at the first warping that suits itself. Carrying each move on into the next round
# (Polyak's heavy ball, 1964) rolls through such dips. Both values were chosen by measurement.
_MOMENTUM = 1.1
_FADE_POWER = 8  # the momentum holds for most of the rounds, then fades so that the centres come to rest


def run_lloyd(
    windows: WindowSet,
    centres: np.ndarray,
    tally: Callable[[np.ndarray], list[np.ndarray]],
    rounds: int,
    momentum: bool = True,
) -> tuple[np.ndarray, float]:
    """Returns the averages from the round of least inertia, and that inertia, which their own does not exceed.

    `tally` gives `Piece.tally` for every piece, in order. It is called once a round.
    """
    best = centres
    least = np.inf
    earlier = None
    for number in range(rounds):
        tallies = np.array(tally(centres))
        summed = tallies.sum(axis=0)
        inertia = float(summed[0])
        totals = summed[3:].reshape(*centres.shape[:2], -1)
        weights = totals[:, :, -1:]
        averages = np.divide(totals[:, :, :-1], weights, out=centres.copy(), where=weights > 0)
        if inertia < least:
            best = averages.copy()
            least = inertia
        move = np.zeros_like(averages) if earlier is None else averages - earlier
        if inertia and not weights.all():
            # One empty cluster a round takes the worst-served window: the next worst often resembles it.
            empty = weights[:, 0, 0].argmin()
            worst = tallies[tallies[:, 1].argmax(), 2:3].astype(np.intp)
            averages[empty] = windows.as_centres(worst)[0]
            move[empty] = 0
        following = averages + momentum * _MOMENTUM * (1 - (number / rounds) ** _FADE_POWER) * move
        if not inertia or np.array_equal(following, centres):
            break
        centres = following
        earlier = averages
    return best, least


# MERGED models/kmeans/clustering.py: The plan of a clustering: several starts on a sample, then the best of them on every window.

_PIECE_WINDOWS = 1024
_SAMPLE_PER_CLUSTER = 128
_SAMPLE_ROUNDS = 24
_LARGEST_VALUE = 1e15  # sums of squares stay within float32


@dataclass(frozen=True)
class Clustering:
    centres: np.ndarray
    """float32 (count, max_time, channels), zero past each centre's length."""
    centre_lengths: np.ndarray
    labels: np.ndarray
    """Each window's nearest centre, and the first of them in a tie."""
    squared: np.ndarray
    """Each window's squared DTW distance to that centre, float32."""


def cluster(
    values: ArrayLike,
    lengths: ArrayLike | None,
    count: int,
    radius: int | None,
    seed: int,
    spread: ParallelMap = serial_map,
    *,
    starts: int = 4,
    rounds: int = 16,
    momentum: bool = True,
) -> Clustering:
    """Groups normalised windows `values[i, :lengths[i]]` around `count` centres.

    All centres have the windows' mean length. DTW sums over a path, so of centres that differed in length the shorter
    would attract windows for no merit of their shape. With fewer distinct windows than centres, some centres are left
    with no members. Without `momentum` the rounds are Lloyd's own, and stop once nothing moves.

    Every process passes the same arguments and gets the same bits, whatever `spread` is. It is called at most
    `rounds + 2` times.
    """
    if count < 1 or starts < 1:
        raise ValueError(f"count and starts must be at least 1, not {count} and {starts}")
    windows = _checked(values, lengths, radius)
    centres = _best_start(windows, count, seed, starts, spread, momentum)

    # Windows of one length go together, which fills the lanes. A process packs only the pieces that it is dealt.
    by_length = np.argsort(windows.lengths, kind="stable")
    shares = np.array_split(by_length, -(-len(by_length) // _PIECE_WINDOWS))
    piece = cache(lambda number: WindowChunk(windows, shares[number]))

    def tally(centres: np.ndarray) -> list[np.ndarray]:
        return spread(lambda number: piece(number).tally(centres), len(shares))

    centres, _ = run_lloyd(windows, centres, tally, rounds, momentum)
    squared = np.empty((count, len(by_length)), np.float32)
    squared[:, by_length] = np.hstack(spread(lambda number: piece(number).squared(centres), len(shares)))
    padded = np.zeros((count, *windows.values.shape[1:]), np.float32)
    padded[:, : windows.centre_length] = centres
    return Clustering(padded, np.full(count, windows.centre_length), squared.argmin(axis=0), squared.min(axis=0))


def _checked(values: ArrayLike, lengths: ArrayLike | None, radius: int | None) -> WindowSet:
    """Done before any work is shared out, so that every process fails alike."""
    windows = checked_windows(values, "windows", np.float32)
    sizes = checked_lengths(lengths, windows)
    if not len(windows):
        raise ValueError("there are no windows to cluster")
    if not (np.abs(windows) < _LARGEST_VALUE)[np.arange(windows.shape[1]) < sizes[:, None]].all():
        raise ValueError(f"windows hold NaN, infinity or values beyond {_LARGEST_VALUE:g}")
    return WindowSet(windows, sizes, round(sizes.mean()), checked_radius(radius, windows.shape[1]))


def _best_start(
    windows: WindowSet, count: int, seed: int, starts: int, spread: ParallelMap, momentum: bool
) -> np.ndarray:
    drawn = np.random.default_rng(seed).permutation(len(windows.values))[: _SAMPLE_PER_CLUSTER * count]
    sample = WindowChunk(windows, drawn)
    proposals = windows.as_centres(drawn)

    def attempt(number: int) -> np.ndarray:
        seeds = seed_centres(sample, proposals, count, np.random.default_rng([seed, number + 1]))
        centres, inertia = run_lloyd(windows, seeds, lambda centres: [sample.tally(centres)], _SAMPLE_ROUNDS, momentum)
        return np.append(centres, inertia)

    best = min(spread(attempt, starts), key=lambda outcome: outcome[-1])
    return best[:-1].reshape(count, *proposals.shape[1:]).astype(np.float32)
