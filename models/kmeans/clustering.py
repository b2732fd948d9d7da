"""The plan of a clustering: several starts on a sample, then the best of them on every window."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ..dtw.checks import checked_lengths, checked_radius, checked_windows
from ..spread import Spread, alone
from .averaging import settle
from .piece import Piece
from .seeding import seed_centres

_PIECE_WINDOWS = 1024
_SAMPLE_PER_CLUSTER = 64
_TRIAL_ROUNDS = 8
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
    starts: int = 8,
    rounds: int = 30,
    tolerance: float = 1e-3,
) -> Clustering:
    """Groups normalised windows `values[i, :lengths[i]]` around `count` centres.

    All centres have the windows' mean length. DTW sums over a path, so of centres that differed in length the shorter
    would attract windows for no merit of their shape. With fewer distinct windows than centres, some are left with no
    members.

    Every process passes the same arguments and gets the same bits, whatever `spread` is. It is called at most
    `rounds + 2` times. Rounds end early once one lowers the inertia by less than the share `tolerance`.
    """
    windows = checked_windows(values, "windows", np.float32)
    sizes = checked_lengths(lengths, windows)
    reach = checked_radius(radius, windows.shape[1])
    if not len(windows):
        raise ValueError("there are no windows to cluster")
    if count < 1 or starts < 1:
        raise ValueError(f"count and starts must be at least 1, not {count} and {starts}")
    # Checked here, where every process fails alike, and not in the one that is dealt the bad window.
    if not (np.abs(windows) < _LARGEST_VALUE)[np.arange(windows.shape[1]) < sizes[:, None]].all():
        raise ValueError(f"windows hold NaN, infinity or values beyond {_LARGEST_VALUE:g}")
    centre_length = round(sizes.mean())

    def piece_of(members: np.ndarray) -> Piece:
        return Piece(windows[members], sizes[members], centre_length, reach)

    drawn = np.random.default_rng(seed).permutation(len(windows))[: _SAMPLE_PER_CLUSTER * count]
    centres = _best_start(piece_of(drawn), count, seed, starts, tolerance, spread)

    # Windows of one length go together, which fills the lanes. A process packs only the pieces that it is dealt.
    by_length = np.argsort(sizes, kind="stable")
    shares = np.array_split(by_length, -(-len(windows) // _PIECE_WINDOWS))
    piece = cache(lambda number: piece_of(shares[number]))

    def tally(centres: np.ndarray) -> np.ndarray:
        return np.concatenate(spread(lambda number: piece(number).tally(centres), len(shares)))

    centres, _ = settle(centres, tally, rounds, tolerance)
    squared = np.empty((count, len(windows)), np.float32)
    squared[:, by_length] = np.hstack(spread(lambda number: piece(number).squared(centres), len(shares)))
    padded = np.pad(centres, [(0, 0), (0, windows.shape[1] - centre_length), (0, 0)])
    return Clustering(padded, np.full(count, centre_length), squared.argmin(axis=0), squared.min(axis=0))


def _best_start(sample: Piece, count: int, seed: int, starts: int, tolerance: float, spread: Spread) -> np.ndarray:
    def attempt(number: int) -> np.ndarray:
        seeds = seed_centres(sample, count, np.random.default_rng([seed, number + 1]))
        centres, inertia = settle(seeds, sample.tally, _TRIAL_ROUNDS, tolerance)
        return np.array([(centres, inertia)], [("centres", np.float32, centres.shape), ("inertia", float)])

    attempts = np.concatenate(spread(attempt, starts))
    return attempts["centres"][attempts["inertia"].argmin()].copy()
