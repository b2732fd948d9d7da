"""Fits classifiers to the labelled stretches of a history."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from ...reports.regimes import describe_skipped
from ...schemas.errors import TercetError
from ...schemas.library.regimes import Classifier, RegimeModel
from ...schemas.settings import Layout, Regimes
from ..events import EVENT_PREFIXES
from ..history import History, lookbacks_of
from ..parallel import Communicator
from ..statistics import independent_count
from ..task import FitInput, FitOutput
from .classifier import Labeller, fit_sample
from .labels import LabelTimeline, check_versus
from .sampling import TooFewWindows, blocked_folds, sample_windows, wandering_channels
from .windows import CutWindows, RaggedWindows, WindowCutter


class RegimeDataset:
    """Lists every window of a history. Their values are cut again when they are needed, so they are never all held."""

    def __init__(self, history: History, layout: Layout, settings: Regimes, seed: int, team: Communicator) -> None:
        every = settings.regime_every
        step = layout.layers.step
        if every and not (every.us and every.is_tiled_by(step)):
            raise TercetError(f"--regime-every {every} must be a whole number of bars ({step})")
        if not (timeline := LabelTimeline(history.events, settings.regime_versus)):
            raise TercetError("regimes need labels: name their column with --label, or send events such as label:busy")
        self._history = history
        self._layout = layout
        self._seed = seed
        self.settings = settings
        self.team = team
        self.names = list(history.series)

        team.progress.stage("regimes: cutting windows")
        self._gaps = settings.regime_gaps or "wait"
        listed, silent = self._list()
        if not settings.regime_gaps and silent["gap"] + silent["missing_channel"] > sum(len(own.T) for own in listed):
            team.progress.stage("regimes: most windows have a gap, so joining bars across gaps")
            self._gaps = "join"
            listed, silent = self._list()
        self.borders = np.cumsum([0, *(part.shape[1] for part in listed)])
        """Where the windows of each cut start."""
        self.series, self.starts_us, self.ends_us = np.hstack([np.empty((3, 0), np.int64), *listed])
        self._labels = timeline.of_windows(self.names, self.series, self.ends_us, layout, every)
        self.is_labelled = self._labels != ""
        if not self.is_labelled.any():
            silent += Counter(unlabelled=len(self._labels))
            raise TercetError(f"no window can be learnt from: {describe_skipped(silent)}")
        check_versus(self._labels, settings.regime_versus)

    def _list(self) -> tuple[list[np.ndarray], Counter[str]]:
        listed = []
        silent = Counter[str]()
        for series, cut in self.cuts():
            listed.append(np.stack([series, cut.starts_us, cut.ends_us]))
            silent += cut.silent
        return listed, silent

    def cuts(self) -> Iterator[tuple[np.ndarray, CutWindows]]:
        """Some thousands of windows at a time, and the series of each."""
        cutter = WindowCutter(self._layout, self.settings.regime_every, self._gaps)
        for series, trails in lookbacks_of(self._history, self._layout, self.settings.regime_window):
            cut = cutter.cut(trails)
            yield series[cut.rows], cut

    def model(self) -> RegimeModel:
        classifier = self.fit(self.is_labelled, self.settings.regime_samples)
        return RegimeModel(classifier=classifier, every=self.settings.regime_every, gaps=self._gaps)

    def fit(self, wanted: np.ndarray, most: int) -> Classifier:
        """On a sample of the wanted windows, which have labels."""
        settings = self.settings
        team = self.team
        usable = np.flatnonzero(wanted)
        channels = 1 + len(self._layout.channels)
        sample = sample_windows(self._labels[usable].tolist(), settings.regime_window, channels, most, self._seed)
        chosen = usable[sample.rows]
        shares = np.split(chosen, np.searchsorted(chosen, self.borders[self.borders <= chosen[-1]][1:]))
        parts = zip(shares, self.borders, self.cuts(), strict=False)
        windows = RaggedWindows.stacked(np.concatenate([cut.values[rows - first] for rows, first, (_, cut) in parts]))
        times_us = self.starts_us[chosen], self.ends_us[chosen]
        folds = blocked_folds(*times_us)
        worth = _worth(self.series[chosen], *times_us, sample.classes)
        wandering = wandering_channels(windows, sample.classes, folds)
        with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
            return fit_sample(
                windows,
                sample,
                folds,
                worth,
                settings.regime_members,
                self._seed,
                team.parallel_map,
                team.progress.stage,
                wandering,
                self._incidents(usable)[chosen],
            )

    def _incidents(self, usable: np.ndarray) -> np.ndarray:
        """Numbers each unbroken run of a label, whose windows are too alike to check each other. -1 is no incident.

        The commonest label is the background, and has none. Nor has a label that several series keep throughout.
        """
        names, classes = np.unique(self._labels, return_inverse=True)
        order = np.lexsort((self.ends_us, self.series))
        is_first = np.r_[True, (np.diff(classes[order]) != 0) | (np.diff(self.series[order]) != 0)]
        runs = np.empty(len(order), np.int64)
        runs[order] = np.cumsum(is_first) - 1
        run_classes = classes[order][is_first]
        run_series = self.series[order][is_first]
        is_labelled = names[run_classes] != ""
        is_whole = is_labelled & (np.bincount(run_series, is_labelled)[run_series] == 1)
        is_background = is_whole & (np.bincount(run_classes, is_whole)[run_classes] > 1)
        is_background |= run_classes == np.bincount(classes[usable]).argmax()
        return np.where(is_background[runs], -1, runs)


def _worth(series: np.ndarray, starts_us: np.ndarray, ends_us: np.ndarray, classes: np.ndarray) -> float:
    """The share of the windows that count as independent. Those in one run of a label are alike even when apart."""
    order = np.argsort(starts_us, kind="stable")
    by_series = np.lexsort((ends_us, series))
    runs = 1 + np.count_nonzero(np.diff(classes[by_series]) | np.diff(series[by_series]))
    return min(independent_count(starts_us[order], ends_us[order]), 20 + 2 * int(runs)) / len(classes)


# MERGED miner/regimes/held_out.py: A history's regimes as events for themes, each told by a classifier that never saw its window.
#
# A classifier remembers the labels that it learnt from, and a label may hold hindsight. Themes would trust it too much.

_MOST_SAMPLES = 1000  # a fit's cost grows as their square


def fit(given: FitInput) -> FitOutput:
    """Fits the regimes task."""
    (settings,) = given.settings
    dataset = RegimeDataset(given.history, given.layout, settings, given.seed, given.comm)
    return FitOutput(dataset.model(), events=held_out_events(dataset, given.holdout_from_us))


def held_out_events(course: RegimeDataset, check_from_us: int) -> Iterator[tuple[str, str, int]]:
    """The halves of what is labelled before the check tell each other's regimes. The later tells the check's too."""
    is_early = course.is_labelled & (course.ends_us <= check_from_us)
    if not is_early.any():
        return iter(())
    middle_us = np.quantile(course.ends_us[is_early], 0.5, method="lower")
    halves = is_early & (course.ends_us <= middle_us), is_early & (course.starts_us >= middle_us)
    labellers = [_labeller(course, half, name) for half, name in zip(halves, ("earlier", "later"), strict=True)]
    tellers = np.where((middle_us < course.ends_us) & (course.ends_us <= check_from_us), 0, 1)

    walk = enumerate(course.cuts())

    def tell(number: int) -> np.ndarray:
        cut = next(cut for place, (_, cut) in walk if place == number)  # a rank is given rising numbers
        own = tellers[course.borders[number] : course.borders[number + 1]]
        told = np.full(len(cut.rows), -1, np.int16)
        for teller, labeller in enumerate(labellers):
            if labeller and (rows := own == teller).any():
                told[rows] = labeller.familiar_labels(RaggedWindows.stacked(cut.values[rows]))
        return told

    course.team.progress.stage("regimes: labelling the history")
    told = np.concatenate(course.team.parallel_map(tell, len(course.borders) - 1))
    names = [[EVENT_PREFIXES["regimes"] + label for label in each.labels] if each else [] for each in labellers]
    columns = course.series, tellers, told, course.ends_us
    return (
        (course.names[row], names[teller][label], end_us)
        for first, stop in pairwise(course.borders)
        for row, teller, label, end_us in zip(*(column[first:stop].tolist() for column in columns), strict=True)
        if label >= 0
    )


def _labeller(course: RegimeDataset, half: np.ndarray, name: str) -> Labeller | None:
    try:
        with course.team.progress.within(f"on the {name} half"):
            return (
                Labeller(course.fit(half, min(course.settings.regime_samples, _MOST_SAMPLES))) if half.any() else None
            )
    except TooFewWindows:
        return None
