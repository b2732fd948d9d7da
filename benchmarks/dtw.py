"""`distances`, checks and packing included, against dtaidistance's C code. Runs in the environment of peers.txt."""

import os
import sys
from functools import partial

import numpy as np
from aeon.datasets import load_acsf1
from dtaidistance import dtw, dtw_ndim
from numpy.lib.stride_tricks import sliding_window_view
from one_core import timed

from tercet.models.dtw import distances

TARGET = 20 if "NUMBA_CPU_NAME" in os.environ else 40  # AVX2 has vectors of half the width
ROUNDS = 4
# Length, radius, queries and candidates. The first five are what libraries use.
SHAPES = [
    (8, 1, 256, 4096),
    (12, 1, 200, 2000),
    (16, 2, 256, 4096),
    (19, 2, 200, 2000),
    (24, 3, 256, 4096),
    (32, 4, 64, 4096),
    (64, 6, 64, 2048),
    (128, 13, 64, 512),
    (256, 26, 32, 256),
]


def random_walks(count: int, length: int, channels: int = 1) -> np.ndarray:
    return np.random.default_rng(length).standard_normal((count, length, channels)).cumsum(axis=1)


def appliance_power(count: int, length: int) -> np.ndarray:
    """Windows of the UCR archive's ACSF1, whose many near-repeats make some pairs need float64."""
    windows = sliding_window_view(load_acsf1()[0].ravel(), length)
    return windows[np.random.default_rng(length).choice(len(windows), count, replace=False), :, None]


def rare_counts(count: int, length: int) -> np.ndarray:
    """Mostly zeros, so that many pairs are equal."""
    return np.random.default_rng(length).poisson(0.05, (count, length, 1)).astype(np.float64)


def dtaidistance(windows: np.ndarray, queries: int, radius: int) -> np.ndarray:
    block = ((0, queries), (queries, len(windows)))
    matrix, series = (dtw, windows[:, :, 0]) if windows.shape[2] == 1 else (dtw_ndim, windows)
    # Its window counts the diagonal too.
    found = matrix.distance_matrix(series, window=radius + 1, block=block, compact=True, parallel=False, use_c=True)
    return np.asarray(found).reshape(queries, -1)


def compare(name: str, windows: np.ndarray, queries: int, radius: int) -> float:
    ours = partial(distances, windows[:queries], windows[queries:], radius)
    theirs = partial(dtaidistance, windows, queries, radius)
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
    # They take turns, so that a spell in which the machine is slow cannot fall on one alone.
    rounds = [(timed(ours, repeats=5)[0], timed(theirs)[0]) for _ in range(ROUNDS)]
    our_seconds, their_seconds = np.min(rounds, axis=0)
    print(
        f"| {name} | {windows.shape[1]} | {radius} | {queries} x {len(windows) - queries} | {our_seconds * 1e3:.2f} "
        f"| {their_seconds * 1e3:.0f} | {their_seconds / our_seconds:.0f} |",
        flush=True,
    )
    return their_seconds / our_seconds


def main() -> None:
    print("| data | length | radius | pairs | Tercet, ms | dtaidistance, ms | times faster |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    sources = {
        "random walks": random_walks,
        "random walks, 3 channels": partial(random_walks, channels=3),
        "appliance power": appliance_power,
        "rare counts": rare_counts,
    }
    ratios = [
        compare(name, source(queries + candidates, length), queries, radius)
        for name, source in sources.items()
        for length, radius, queries, candidates in SHAPES
    ]
    if min(ratios) < TARGET:
        sys.exit(f"The smallest lead, {min(ratios):.0f} times, is under the target of {TARGET}.")


if __name__ == "__main__":
    main()
