"""The plan of a clustering: several starts on a sample, then the best of them on every window."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ..dtw.checks import checked_lengths, checked_radius, checked_windows
from ..spread import Spread, alone
from .averaging import settle
from .seeding import seed_centres
from .windows import Piece, Windows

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
    spread: Spread = alone,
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
    piece = cache(lambda number: Piece(windows, shares[number]))

    def tally(centres: np.ndarray) -> list[np.ndarray]:
        return spread(lambda number: piece(number).tally(centres), len(shares))

    centres, _ = settle(windows, centres, tally, rounds, momentum)
    squared = np.empty((count, len(by_length)), np.float32)
    squared[:, by_length] = np.hstack(spread(lambda number: piece(number).squared(centres), len(shares)))
    padded = np.zeros((count, *windows.values.shape[1:]), np.float32)
    padded[:, : windows.centre_length] = centres
    return Clustering(padded, np.full(count, windows.centre_length), squared.argmin(axis=0), squared.min(axis=0))


def _checked(values: ArrayLike, lengths: ArrayLike | None, radius: int | None) -> Windows:
    """Done before any work is shared out, so that every process fails alike."""
    windows = checked_windows(values, "windows", np.float32)
    sizes = checked_lengths(lengths, windows)
    if not len(windows):
        raise ValueError("there are no windows to cluster")
    if not (np.abs(windows) < _LARGEST_VALUE)[np.arange(windows.shape[1]) < sizes[:, None]].all():
        raise ValueError(f"windows hold NaN, infinity or values beyond {_LARGEST_VALUE:g}")
    return Windows(windows, sizes, round(sizes.mean()), checked_radius(radius, windows.shape[1]))


def _best_start(windows: Windows, count: int, seed: int, starts: int, spread: Spread, momentum: bool) -> np.ndarray:
    drawn = np.random.default_rng(seed).permutation(len(windows.values))[: _SAMPLE_PER_CLUSTER * count]
    sample, proposals = Piece(windows, drawn), windows.as_centres(drawn)

    def attempt(number: int) -> np.ndarray:
        seeds = seed_centres(sample, proposals, count, np.random.default_rng([seed, number + 1]))
        centres, inertia = settle(windows, seeds, lambda centres: [sample.tally(centres)], _SAMPLE_ROUNDS, momentum)
        return np.append(centres, inertia)

    best = min(spread(attempt, starts), key=lambda outcome: outcome[-1])
    return best[:-1].reshape(count, *proposals.shape[1:]).astype(np.float32)
