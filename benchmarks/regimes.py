"""Regimes beside 1-NN DTW, MiniRocket, MultiRocket and hmmlearn. Runs in the environment of peers.txt.

The argument is a folder with `classification/` (UCR and UEA files) and `bike_bay_area_hourly.csv.gz`. The sets that
took no part in the design come with aeon. A second argument picks one of accuracy, unseen, bikes and speed.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path

import aeon.datasets
import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier, MultiRocketClassifier
from hmmlearn.hmm import GaussianHMM
from one_core import timed

from tercet.miner.regimes import classify_sources, fit_regime_model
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
LEAST_ACCURACY = 92
MOST_UNDER_DTW = 2
LEAST_ON_BIKES = 95
LEAST_SPEED = 5

Split = tuple[list[np.ndarray], np.ndarray]


def read(folder: Path, name: str) -> list[Split]:
    tables = (read_windows([min(folder.rglob(f"{name}_{part}.ts*"))], None) for part in ("TRAIN", "TEST"))
    return [(table.windows, np.array(table.labels)) for table in tables]


def tercet(train: Split, test: Split, seed: int, members: str = "") -> tuple[float, float]:
    """Accuracy, and the mean stated confidence."""
    classifier = fit_classifier(*train, Regimes(regime_members=members), seed)
    said = Labeller(classifier).probabilities(test[0])
    return np.mean(np.array(classifier.labels)[said.argmax(axis=1)] == test[1]), said.max(axis=1).mean()


def nearest_neighbour(train: Split, test: Split) -> float:
    """With the band, and the choice to standardise each window or not, that leave-one-out on the training set picks."""
    plain = stretched(train, test)
    standardised = [(each - each.mean(1, keepdims=True)) / (each.std(1, keepdims=True) + 1e-9) for each in plain]
    length = plain[0].shape[1]
    radii = sorted({round(share * length) for share in BANDS})

    def hits_left_out(choice: tuple[int, list[np.ndarray]]) -> int:
        radius, (known, _) = choice
        apart = distances(known, known, radius)
        np.fill_diagonal(apart, np.inf)
        return np.sum(train[1][apart.argmin(axis=1)] == train[1])

    radius, (known, asked) = max(product(radii, (plain, standardised)), key=hits_left_out)
    return np.mean(train[1][distances(asked, known, radius).argmin(axis=1)] == test[1])


def stretched(train: Split, test: Split) -> list[np.ndarray]:
    """The peers need one length, so they get the windows stretched as Tercet's convolutions do."""
    length = int(np.median([len(window) for window in train[0]]))
    return [RaggedWindows.of(split[0]).stretched(length) for split in (train, test)]


def rocket(kind: type, train: Split, test: Split) -> float:
    known, asked = (windows.swapaxes(1, 2).copy() for windows in stretched(train, test))
    return np.mean([kind(random_state=seed).fit(known, train[1]).score(asked, test[1]) for seed in SEEDS])


def accuracy(folder: Path, names: tuple[str, ...]) -> list[str]:
    print("| set | Tercet | stated | without convolutions | 1-NN DTW | MiniRocket | MultiRocket |")
    print("|---" + "|--:" * 6 + "|")
    rows = {}
    for name in names:
        train, test = read(folder, name)
        ours = np.mean([tercet(train, test, seed) for seed in SEEDS], axis=0)
        theirs = (
            nearest_neighbour(train, test),
            *(rocket(kind, train, test) for kind in (MiniRocketClassifier, MultiRocketClassifier)),
        )
        rows[name] = 100 * np.array([*ours, tercet(train, test, 0, "hmm,entropy,dtw")[0], *theirs])
        print(f"| {name} |", *(f"{figure:.1f} |" for figure in rows[name]), flush=True)
    mean = np.mean(list(rows.values()), axis=0)
    print("| mean |", *(f"{figure:.1f} |" for figure in mean))
    misses = [f"{name} is too far under DTW" for name, row in rows.items() if row[0] < row[3] - MOST_UNDER_DTW]
    return misses + ["the mean accuracy is too low"] * int(names == SETS and mean[0] < LEAST_ACCURACY)


def bikes(folder: Path) -> list[str]:
    print("| weekday or not | days | right | stated |\n|---|--:|--:|--:|")
    file = folder / "bike_bay_area_hourly.csv.gz"
    right = {}
    common = {"regime_versus": "weekday", "timezone": "America/Los_Angeles", "until": "2014-07-01"}
    for name, options in {
        "San Francisco, trips": {"serves": "San Francisco", "value": "trips"},
        "San Francisco, trips by kind of rider": {"serves": "San Francisco"},
        "each of five cities, by kind of rider": {},
    }.items():
        model = fit_regime_model(file, **common, **options)
        tally = classify_sources([file], model, common["until"], Options({}), len)
        right[name] = 100 * tally.right / tally.scored
        stated = 100 * tally.stated / tally.scored
        print(f"| {name} | {tally.scored} | {right[name]:.1f} | {stated:.1f} |", flush=True)
    return [f"{name} is too low" for name in right if name.startswith("San") and right[name] < LEAST_ON_BIKES]


def peer_hmm(frames: RaggedWindows, start: FactorHmm, kind: str) -> GaussianHMM:
    """From Tercet's start, for as many iterations, with the quicker of its two forward passes."""
    model = GaussianHMM(STATES, kind, n_iter=ITERATIONS, tol=-np.inf, init_params="", implementation="scaling")
    model.startprob_ = start.initial
    model.transmat_ = start.transitions
    model.means_ = start.means
    full = start.loadings @ start.loadings.mT + start.noise[:, None] * np.eye(frames.channels)
    model.covars_ = full if kind == "full" else full.diagonal(0, 1, 2)
    model.covars_prior = 0.01 * np.eye(frames.channels) if kind == "full" else 0.01  # its default can be singular
    return model.fit(frames.values, frames.lengths)


def speed(folder: Path) -> list[str]:
    print("| set | fit, ms | full | diagonal | score, ms | full | diagonal |\n|---|--:|--:|--:|--:|--:|--:|")
    ratios = {name: speed_on(name, *read(folder, name)) for name in SETS}
    return [f"the HMM is too slow on {name}" for name, least in ratios.items() if least < LEAST_SPEED]


def speed_on(name: str, train: Split, test: Split) -> float:
    """One HMM for each label is fitted, and scores each test window. Returns the lesser ratio with full covariances."""
    known = RaggedWindows.of(train[0])
    length = int(np.median(known.lengths))
    views = WindowViews(known, length, known.scaling(), None)
    groups = [views.frames[train[1] == label] for label in np.unique(train[1])]
    asked = WindowViews(RaggedWindows.of(test[0]), length, known.scaling(), views.columns).frames
    starts = [FactorHmm.fit(group, iterations=0) for group in groups]
    singly = np.split(asked.values, asked.borders[1:-1])

    def peer_scores(models: list[GaussianHMM]) -> list[float]:
        return [model.score(window) for model in models for window in singly]

    fit_s, ours = timed(lambda: [FactorHmm.fit(group) for group in groups], 3)
    score_s, _ = timed(lambda: [model.log_likelihoods(asked) for model in ours], 3)
    fits = []
    scores = []
    for kind in ("full", "diag"):
        seconds, theirs = timed(lambda kind=kind: list(map(partial(peer_hmm, kind=kind), groups, starts)), 2)
        fits.append(seconds / fit_s)
        try:
            peer_scores(theirs)
        except ValueError:  # its quicker pass underflows on a window that is far from a label
            theirs = [model.set_params(implementation="log") for model in theirs]
        scores.append(timed(partial(peer_scores, theirs), 2)[0] / score_s)
    cells = [f"{fit_s * 1e3:.1f}", *(f"{r:.1f}" for r in fits), f"{score_s * 1e3:.1f}", *(f"{r:.1f}" for r in scores)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return min(fits[0], scores[0])


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    misses = []
    parts = {
        "accuracy": partial(accuracy, folder / "classification", SETS),
        "unseen": partial(accuracy, Path(aeon.datasets.__file__).parent / "data", UNSEEN),
        "bikes": partial(bikes, folder),
        "speed": partial(speed, folder / "classification"),
    }
    for name in sys.argv[2:] or parts:
        misses += parts[name]()
        print()
    if misses:
        sys.exit(f"Missed: {'; '.join(misses)}.")


if __name__ == "__main__":
    main()
