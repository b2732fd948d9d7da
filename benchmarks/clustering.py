"""DTW k-means against aeon, tslearn and dtaidistance. Runs in the environment of peers.txt.

Each peer makes one k-means++ start, its quickest setting, and otherwise keeps its defaults. All get the same band,
though dtaidistance ignores it while averaging. Inertia is measured alike for all, by dtaidistance: the mean squared
DTW distance from a window to its nearest centre.
"""

import contextlib
import io
import sys
from functools import partial

import numpy as np
from aeon import clustering as aeon_clustering
from aeon.datasets import load_arrow_head, load_italy_power_demand, load_japanese_vowels
from dtaidistance import dtw_ndim
from dtaidistance.clustering.kmeans import KMeans
from numpy.lib.stride_tricks import sliding_window_view
from one_core import timed
from tslearn import clustering as tslearn_clustering

from tercet.models.dtw.kmeans import cluster

TARGET = 10
CLUSTERS = 6
RADIUS = 2
WINDOWS = 1000
SEEDS = range(3)


def tercet(windows: np.ndarray, seed: int) -> np.ndarray:
    return cluster(windows, None, CLUSTERS, RADIUS, seed).centres


def aeon(windows: np.ndarray, seed: int) -> np.ndarray:
    band = {"window": (RADIUS + 0.5) / windows.shape[1]}  # a share of the length, which it rounds down
    model = aeon_clustering.TimeSeriesKMeans(
        CLUSTERS, "kmeans++", "dtw", n_init=1, random_state=seed, distance_params=band, average_params=band
    )
    return model.fit(np.ascontiguousarray(windows.swapaxes(1, 2))).cluster_centers_.swapaxes(1, 2)


def tslearn(windows: np.ndarray, seed: int) -> np.ndarray:
    band = {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": RADIUS}
    model = tslearn_clustering.TimeSeriesKMeans(CLUSTERS, metric="dtw", metric_params=band, random_state=seed)
    return model.fit(windows).cluster_centers_


def dtaidistance(windows: np.ndarray, seed: int) -> np.ndarray:
    np.random.seed(seed)
    model = KMeans(CLUSTERS, dists_options={"window": RADIUS + 1, "use_c": True}, show_progress=False)
    with contextlib.redirect_stdout(io.StringIO()):
        model.fit(windows[:, :, 0] if windows.shape[2] == 1 else windows, use_parallel=False)
    return np.reshape(model.means, (CLUSTERS, *windows.shape[1:]))


def inertia(windows: np.ndarray, centres: np.ndarray) -> float:
    both = np.ascontiguousarray(np.concatenate([centres, windows]), float)
    block = ((0, CLUSTERS), (CLUSTERS, len(both)))
    found = dtw_ndim.distance_matrix_fast(both, window=RADIUS + 1, block=block, compact=True, parallel=False)
    return float(np.mean(np.reshape(found, (CLUSTERS, -1)).min(axis=0) ** 2))


def normalised_windows(series: np.ndarray, length: int) -> np.ndarray:
    """Draws (WINDOWS, length, channels) from (n, channels, time)."""
    every = sliding_window_view(series, length, axis=2).transpose(0, 2, 3, 1).reshape(-1, length, series.shape[1])
    drawn = np.random.default_rng(0).permutation(every)[:WINDOWS]
    return (drawn - drawn.mean(axis=1, keepdims=True)) / drawn.std(axis=1, keepdims=True).clip(1e-9)


def main() -> None:
    vowels = np.array([sound[:3, :14] for sound in load_japanese_vowels()[0] if sound.shape[1] >= 14])
    data = {
        "ItalyPowerDemand, 24 points": normalised_windows(load_italy_power_demand()[0], 24),
        "ArrowHead, 16 points": normalised_windows(load_arrow_head()[0][:, :, ::4], 16),
        "JapaneseVowels, 12 points, 3 channels": normalised_windows(vowels, 12),
    }
    print(f"{WINDOWS} windows, {CLUSTERS} clusters, radius {RADIUS}; means of {len(SEEDS)} seeds.\n")
    print("| data | toolkit | CPU, ms | times Tercet's | inertia |")
    print("|---|---|--:|--:|--:|")
    misses = []
    for name, windows in data.items():
        for toolkit in (tercet, dtaidistance, aeon, tslearn):
            toolkit(windows[:40], 0)
            runs = [timed(partial(toolkit, windows, seed)) for seed in SEEDS]
            seconds, mean_inertia = np.mean([(seconds, inertia(windows, centres)) for seconds, centres in runs], axis=0)
            if toolkit is tercet:
                our_seconds = seconds
                our_inertia = mean_inertia
            elif seconds < TARGET * our_seconds or mean_inertia < our_inertia:
                misses.append(f"{toolkit.__name__} on {name}")
            figures = f"{seconds * 1e3:.0f} | {seconds / our_seconds:.0f} | {mean_inertia:.4f}"
            print(f"| {name} | {toolkit.__name__} | {figures} |", flush=True)
    if misses:
        sys.exit(f"Not {TARGET} times as fast at equal or lower inertia: {'; '.join(misses)}.")


if __name__ == "__main__":
    main()
