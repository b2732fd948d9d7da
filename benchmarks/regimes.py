"""Regimes beside 1-NN DTW, MiniRocket, MultiRocket and hmmlearn. Runs in the environment of peers.txt.

python benchmarks/regimes.py DATA [accuracy | unseen | bikes | speed]

DATA holds `classification/` (UCR and UEA files) and `bike_bay_area_hourly.csv.gz`. The unseen sets, which took no part
in the design, come with aeon. Each part prints a table, and returns the targets that it missed.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import aeon.datasets
import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier, MultiRocketClassifier
from hmmlearn.hmm import GaussianHMM
from one_core import timed

from tercet.miner import fit_regime_model
from tercet.miner.regimes import classify_sources
from tercet.models.dtw import distances
from tercet.models.regimes import FactorHmm, Labeller, fit_classifier
from tercet.models.regimes.hmm import ITERATIONS, STATES
from tercet.models.regimes.members import WindowViews
from tercet.models.regimes.windows import RaggedWindows
from tercet.readers.ucr import read_windows
from tercet.schemas.settings import Options, Regimes

SETS = ("ArrowHead", "BasicMotions", "Chinatown", "GunPoint", "ItalyPowerDemand", "JapaneseVowels")
UNSEEN = ("ACSF1", "OSULeaf", "PickupGestureWiimoteZ")
SEEDS = range(3)
BANDS = (0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 1)  # as shares of the length

# The targets. Accuracies are in per cent.
MIN_MEAN_ACCURACY = 92
MAX_POINTS_UNDER_DTW = 2
MIN_BIKE_ACCURACY = 95
MIN_SPEED_UP = 5


class Split(NamedTuple):
    """The training or test part of a data set."""

    windows: list[np.ndarray]
    labels: np.ndarray


def read_split(folder: Path, name: str, part: str) -> Split:
    windows, labels = read_windows([min(folder.rglob(f"{name}_{part}.ts*"))], None)
    return Split(windows, np.array(labels))


def score_tercet(train: Split, test: Split, seed: int, members: str = "") -> tuple[float, float]:
    """Returns the accuracy, and the mean confidence."""
    classifier = fit_classifier(train.windows, train.labels, Regimes(regime_members=members), seed)
    probabilities = Labeller(classifier).probabilities(test.windows)
    predicted = np.array(classifier.labels)[probabilities.argmax(axis=1)]
    return np.mean(predicted == test.labels), probabilities.max(axis=1).mean()


def stretch(train: Split, test: Split) -> list[np.ndarray]:
    """Returns both parts' windows at one length, which the peers need. Tercet's convolutions get the same."""
    length = int(np.median([len(window) for window in train.windows]))
    return [RaggedWindows.of(split.windows).stretched(length) for split in (train, test)]


def score_nearest_neighbour(train: Split, test: Split) -> float:
    """Returns the accuracy of 1-NN DTW. Leave-one-out picks its band, and whether to standardise each window."""
    plain = stretch(train, test)
    standardised = [(part - part.mean(1, keepdims=True)) / (part.std(1, keepdims=True) + 1e-9) for part in plain]
    length = plain[0].shape[1]
    radii = sorted({round(share * length) for share in BANDS})

    def leave_one_out_hits(choice: tuple[int, list[np.ndarray]]) -> int:
        radius, (known, _) = choice
        matrix = distances(known, known, radius)
        np.fill_diagonal(matrix, np.inf)
        return np.sum(train.labels[matrix.argmin(axis=1)] == train.labels)

    radius, (known, queries) = max(product(radii, (plain, standardised)), key=leave_one_out_hits)
    return np.mean(train.labels[distances(queries, known, radius).argmin(axis=1)] == test.labels)


def score_rocket(kind: type, train: Split, test: Split) -> float:
    """Returns the mean accuracy of one of aeon's classifiers."""
    known, queries = (windows.swapaxes(1, 2).copy() for windows in stretch(train, test))
    return np.mean([kind(random_state=seed).fit(known, train.labels).score(queries, test.labels) for seed in SEEDS])


def compare_accuracy(folder: Path, names: tuple[str, ...]) -> list[str]:
    print("| set | Tercet | stated | without convolutions | 1-NN DTW | MiniRocket | MultiRocket |")
    print("|---" + "|--:" * 6 + "|")
    rows = []
    misses = []
    for name in names:
        train = read_split(folder, name, "TRAIN")
        test = read_split(folder, name, "TEST")
        accuracy, confidence = np.mean([score_tercet(train, test, seed) for seed in SEEDS], axis=0)
        without_convolutions, _ = score_tercet(train, test, 0, "hmm,entropy,dtw")
        dtw = score_nearest_neighbour(train, test)
        rockets = [score_rocket(kind, train, test) for kind in (MiniRocketClassifier, MultiRocketClassifier)]
        rows.append(100 * np.array([accuracy, confidence, without_convolutions, dtw, *rockets]))
        print(f"| {name} |", *(f"{figure:.1f} |" for figure in rows[-1]), flush=True)
        if 100 * accuracy < 100 * dtw - MAX_POINTS_UNDER_DTW:
            misses.append(f"{name} is too far under DTW")
    means = np.mean(rows, axis=0)
    print("| mean |", *(f"{figure:.1f} |" for figure in means))
    if names == SETS and means[0] < MIN_MEAN_ACCURACY:
        misses.append("the mean accuracy is too low")
    return misses


def classify_bike_days(folder: Path) -> list[str]:
    print("| weekday or not | days | right | stated |\n|---|--:|--:|--:|")
    file = folder / "bike_bay_area_hourly.csv.gz"
    split = "2014-07-01"
    cases = {
        "San Francisco, trips": {"serves": "San Francisco", "value": "trips"},
        "San Francisco, trips by kind of rider": {"serves": "San Francisco"},
        "each of five cities, by kind of rider": {},
    }
    misses = []
    for name, options in cases.items():
        model = fit_regime_model(file, regime_versus="weekday", timezone="America/Los_Angeles", until=split, **options)
        summary = classify_sources([file], model, split, Options({}), sink=lambda _: None)
        accuracy = 100 * summary.correct / summary.scored
        confidence = 100 * summary.confidence_sum / summary.scored
        print(f"| {name} | {summary.scored} | {accuracy:.1f} | {confidence:.1f} |", flush=True)
        if name.startswith("San Francisco") and accuracy < MIN_BIKE_ACCURACY:
            misses.append(f"{name} is too low")
    return misses


def fit_hmmlearn(frames: RaggedWindows, start: FactorHmm, kind: str) -> GaussianHMM:
    """Fits hmmlearn's model from Tercet's start, for as many iterations, with the quicker of its two forward passes."""
    model = GaussianHMM(STATES, kind, n_iter=ITERATIONS, tol=-np.inf, init_params="", implementation="scaling")
    model.startprob_ = start.initial
    model.transmat_ = start.transitions
    model.means_ = start.means
    full = start.loadings @ start.loadings.mT + start.noise[:, None] * np.eye(frames.channels)
    model.covars_ = full if kind == "full" else full.diagonal(0, 1, 2)
    model.covars_prior = 0.01 * np.eye(frames.channels) if kind == "full" else 0.01  # its default can be singular
    return model.fit(frames.values, frames.lengths)


def compare_speed(folder: Path) -> list[str]:
    print("| set | fit, ms | full | diagonal | score, ms | full | diagonal |\n|---|--:|--:|--:|--:|--:|--:|")
    misses = []
    for name in SETS:
        if time_hmms(name, read_split(folder, name, "TRAIN"), read_split(folder, name, "TEST")) < MIN_SPEED_UP:
            misses.append(f"the HMM is too slow on {name}")
    return misses


def time_hmms(name: str, train: Split, test: Split) -> float:
    """Times fitting an HMM for each label, and scoring each test window. Returns the lesser speed-up over `full`."""
    known = RaggedWindows.of(train.windows)
    length = int(np.median(known.lengths))
    views = WindowViews(known, length, known.scaling(), None)
    groups = [views.frames[train.labels == label] for label in np.unique(train.labels)]
    starts = [FactorHmm.fit(group, iterations=0) for group in groups]
    queries = WindowViews(RaggedWindows.of(test.windows), length, known.scaling(), views.frame_scaling).frames
    query_arrays = np.split(queries.values, queries.starts[1:])

    def fit_peers(kind: str) -> list[GaussianHMM]:
        return [fit_hmmlearn(group, start, kind) for group, start in zip(groups, starts, strict=True)]

    def score_peers(models: list[GaussianHMM]) -> list[float]:
        return [model.score(window) for model in models for window in query_arrays]

    fit_s, ours = timed(lambda: [FactorHmm.fit(group) for group in groups], 3)
    score_s, _ = timed(lambda: [model.log_likelihoods(queries) for model in ours], 3)
    fit_ratios = {}
    score_ratios = {}
    for kind in ("full", "diag"):
        peer_fit_s, peers = timed(partial(fit_peers, kind), 2)
        try:
            score_peers(peers)
        except ValueError:  # its quicker pass underflows on a window that is far from a label
            peers = [model.set_params(implementation="log") for model in peers]
        peer_score_s, _ = timed(partial(score_peers, peers), 2)
        fit_ratios[kind] = peer_fit_s / fit_s
        score_ratios[kind] = peer_score_s / score_s
    figures = [fit_s * 1e3, *fit_ratios.values(), score_s * 1e3, *score_ratios.values()]
    print(f"| {name} |", *(f"{figure:.1f} |" for figure in figures), flush=True)
    return min(fit_ratios["full"], score_ratios["full"])


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    parts = {
        "accuracy": partial(compare_accuracy, folder / "classification", SETS),
        "unseen": partial(compare_accuracy, Path(aeon.datasets.__file__).parent / "data", UNSEEN),
        "bikes": partial(classify_bike_days, folder),
        "speed": partial(compare_speed, folder / "classification"),
    }
    misses = []
    for name in sys.argv[2:] or parts:
        misses += parts[name]()
        print()
    if misses:
        sys.exit(f"Missed: {'; '.join(misses)}.")


if __name__ == "__main__":
    main()
