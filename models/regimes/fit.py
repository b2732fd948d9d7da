"""Fits a regime model to a labelled history, and labels that history out of sample for the themes."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library.regimes import Classifier, RegimeModel
from ...schemas.settings import Layout, Regimes
from ..events import EVENT_PREFIXES
from ..history import History, lookbacks_of
from ..parallel import Communicator, one_blas_thread
from ..statistics import independent_count
from ..task import FitInput, FitOutput
from .classifier import NOVEL, Labeller, TooFewWindows, fit_sample
from .labels import LabelTimeline, check_versus
from .sampling import NO_INCIDENT, Fold, blocked_folds, sample_windows
from .windows import CutWindows, RaggedWindows, WindowCutter, describe_skipped

# A channel wanders if these shares of the variance of its windows' levels go with the label and with time.
_MAX_VARIANCE_BY_LABEL = 0.25
_MIN_VARIANCE_BY_TIME = 0.25

_MAX_CROSS_FIT_WINDOWS = 1000  # a fit's cost grows as their square
_EARLIER, _LATER, _NEITHER = range(3)


def fit(given: FitInput) -> FitOutput:
    """Fits the regime task. Its events are the history's regimes, labelled out of sample."""
    (settings,) = given.settings
    dataset = RegimeDataset(given.history, given.layout, settings, given.seed, given.comm)
    is_wanted = given.is_visible(dataset.names, dataset.series, dataset.ends_us) if given.is_visible else True
    return FitOutput(dataset.fit_model(), events=held_out_events(dataset, given.holdout_from_us, is_wanted))


class RegimeDataset:
    """An index of a history's windows, with their series, times and labels.

    The windows' values are cut again, a batch at a time, whenever they are needed, so they are never all in memory.
    """

    def __init__(self, history: History, layout: Layout, settings: Regimes, seed: int, comm: Communicator) -> None:
        every = settings.regime_every
        step = layout.layers.step
        if every and not (every.us and every.is_tiled_by(step)):
            raise TercetError(f"--regime-every {every} must be a whole number of bars ({step})")
        timeline = LabelTimeline(history.events, settings.regime_versus)
        if not timeline:
            raise TercetError("regimes need labels: name their column with --label, or send events such as label:busy")
        self.settings = settings
        self.comm = comm
        self.names = list(history.series)
        self._history = history
        self._layout = layout
        self._seed = seed

        comm.progress.stage("regimes: cutting windows")
        self._gaps = settings.regime_gaps or "wait"
        skipped = self._index_windows()
        if not settings.regime_gaps and skipped["gap"] + skipped["missing_channel"] > len(self.series):
            comm.progress.stage("regimes: most windows have a gap, so joining bars across gaps")
            self._gaps = "join"
            skipped = self._index_windows()

        self._labels = timeline.window_labels(self.names, self.series, self.ends_us, layout, every)
        self.is_labelled = self._labels != ""
        if not self.is_labelled.any():
            skipped += Counter(unlabelled=len(self._labels))
            raise TercetError(f"no window can be learnt from: {describe_skipped(skipped)}")
        check_versus(self._labels, settings.regime_versus)

    def batches(self) -> Iterator[tuple[np.ndarray, CutWindows]]:
        """Yields the windows some thousands at a time, after each one's index into `names`."""
        cutter = WindowCutter(self._layout, self.settings.regime_every, self._gaps)
        for series, lookbacks in lookbacks_of(self._history, self._layout, self.settings.regime_window):
            windows = cutter.cut(lookbacks)
            yield series[windows.rows], windows

    def fit_model(self) -> RegimeModel:
        """Fits the model for a library, on a sample of all the labelled windows."""
        classifier = self.fit_classifier(self.is_labelled, self.settings.regime_samples)
        return RegimeModel(classifier=classifier, every=self.settings.regime_every, gaps=self._gaps)

    def fit_classifier(self, is_eligible: np.ndarray, max_windows: int) -> Classifier:
        """Fits a classifier on a sample of the eligible windows, which must all have labels."""
        eligible = np.flatnonzero(is_eligible)
        channels = 1 + len(self._layout.channels)
        sample = sample_windows(
            self._labels[eligible].tolist(), self.settings.regime_window, channels, max_windows, self._seed
        )
        rows = eligible[sample.rows]
        windows = self._load_windows(rows)
        starts_us = self.starts_us[rows]
        ends_us = self.ends_us[rows]
        folds = blocked_folds(starts_us, ends_us)
        with one_blas_thread():
            return fit_sample(
                windows,
                sample,
                folds,
                members=self.settings.regime_members,
                seed=self._seed,
                comm=self.comm,
                independent_share=_independent_share(self.series[rows], starts_us, ends_us, sample.classes),
                wandering=_wandering_channels(windows, sample.classes, folds),
                incidents=self._number_incidents(eligible)[rows],
            )

    def _index_windows(self) -> Counter[str]:
        """Records each window's series and times, and the row at which each batch starts. Returns what was skipped."""
        tables = []
        skipped = Counter[str]()
        for series, windows in self.batches():
            tables.append(np.stack([series, windows.starts_us, windows.ends_us]))
            skipped += windows.skipped
        self.batch_offsets = np.cumsum([0, *(table.shape[1] for table in tables)])
        self.series, self.starts_us, self.ends_us = np.hstack([np.empty((3, 0), np.int64), *tables])
        return skipped

    def _load_windows(self, rows: np.ndarray) -> RaggedWindows:
        """Cuts the windows at these rising rows. It stops at the last batch that holds one."""
        offsets = self.batch_offsets[self.batch_offsets <= rows[-1]]
        rows_by_batch = np.split(rows, np.searchsorted(rows, offsets[1:]))
        parts = [
            windows.values[batch_rows - offset]
            for batch_rows, offset, (_, windows) in zip(rows_by_batch, offsets, self.batches(), strict=False)
        ]
        return RaggedWindows.stacked(np.concatenate(parts))

    @cached_property
    def _numbered_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct labels in order, and each window's index among them. `np.unique` would sort every window."""
        indexes = {label: index for index, label in enumerate(sorted(set(self._labels)))}
        return np.array(list(indexes), object), np.fromiter(map(indexes.__getitem__, self._labels), np.int64)

    def _number_incidents(self, eligible: np.ndarray) -> np.ndarray:
        """Returns each window's incident: its unbroken run of one label, whose windows cannot validate each other.

        The commonest label is the background, and has none. Nor has a label that several series keep throughout.
        """
        labels, classes = self._numbered_labels
        order = np.lexsort((self.ends_us, self.series))
        starts_run = np.r_[True, (np.diff(classes[order]) != 0) | (np.diff(self.series[order]) != 0)]
        runs = np.empty(len(order), np.int64)
        runs[order] = np.cumsum(starts_run) - 1

        run_classes = classes[order][starts_run]
        run_series = self.series[order][starts_run]
        is_labelled = labels[run_classes] != ""
        is_only_run = is_labelled & (np.bincount(run_series, is_labelled)[run_series] == 1)
        is_background = is_only_run & (np.bincount(run_classes, is_only_run)[run_classes] > 1)
        is_background |= run_classes == np.bincount(classes[eligible]).argmax()
        return np.where(is_background[runs], NO_INCIDENT, runs)


def _independent_share(series: np.ndarray, starts_us: np.ndarray, ends_us: np.ndarray, classes: np.ndarray) -> float:
    """Returns the effective sample size as a share of the windows. Those in one run of a label count for little."""
    by_start = np.argsort(starts_us, kind="stable")
    by_series = np.lexsort((ends_us, series))
    runs = 1 + np.count_nonzero(np.diff(classes[by_series]) | np.diff(series[by_series]))
    return min(independent_count(starts_us[by_start], ends_us[by_start]), 20 + 2 * int(runs)) / len(classes)


def _wandering_channels(windows: RaggedWindows, classes: np.ndarray, folds: list[Fold]) -> list[int]:
    """Returns the channels whose level wanders, as a price does, so that future levels will not have been trained on.

    Such a level goes with the block of time and not with the label, and varies more between windows than within one.
    """
    levels = windows.levels()
    blocks = np.empty(len(classes), np.int64)
    for block, fold in enumerate(folds):
        blocks[fold.held_out] = block
    between_windows = levels.var(axis=0)
    within_windows = np.square(windows.centred(list(range(windows.channels))).scaling().scales)
    ignores_label = _between_group_variance(levels, classes) < _MAX_VARIANCE_BY_LABEL * between_windows
    follows_time = _between_group_variance(levels, blocks) > _MIN_VARIANCE_BY_TIME * between_windows
    return np.flatnonzero(ignores_label & follows_time & (between_windows > within_windows)).tolist()


def _between_group_variance(levels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    means = np.array([levels[groups == group].mean(axis=0) for group in range(groups.max() + 1)])
    return means[groups].var(axis=0)


def held_out_events(
    dataset: RegimeDataset, holdout_from_us: int, is_wanted: np.ndarray | bool
) -> Iterator[tuple[str, str, int]]:
    """Returns the history's regimes as events for themes, each from a classifier that did not train on its window.

    A classifier remembers its training labels, and a label may hold hindsight, so in-sample regimes would leak. The
    labelled windows before the holdout are therefore cross-fitted: each half labels the other. The later half also
    labels the holdout. A window that is novel or not wanted gives no event.
    """
    is_training = dataset.is_labelled & (dataset.ends_us <= holdout_from_us)
    if not is_training.any():
        return iter(())
    middle_us = np.quantile(dataset.ends_us[is_training], 0.5, method="lower")
    labellers = [
        _fit_half(dataset, is_training & (dataset.ends_us <= middle_us), "earlier"),
        _fit_half(dataset, is_training & (dataset.starts_us >= middle_us), "later"),
    ]
    is_in_later_half = (middle_us < dataset.ends_us) & (dataset.ends_us <= holdout_from_us)
    labeller_of_row = np.where(is_wanted, np.where(is_in_later_half, _EARLIER, _LATER), _NEITHER)

    dataset.comm.progress.stage("regimes: labelling the history")
    predicted = _predict_history(dataset, labellers, labeller_of_row)
    prefix = EVENT_PREFIXES["regimes"]
    event_names = [[prefix + label for label in labeller.labels] if labeller else [] for labeller in labellers]

    def events() -> Iterator[tuple[str, str, int]]:
        columns = (dataset.series, labeller_of_row, predicted, dataset.ends_us)
        for first, stop in pairwise(dataset.batch_offsets):  # millions of windows would be too many to list at once
            rows = first + np.flatnonzero(predicted[first:stop] != NOVEL)
            for series, labeller, label, end_us in zip(*(column[rows].tolist() for column in columns), strict=True):
                yield dataset.names[series], event_names[labeller][label], end_us

    return events()


def _fit_half(dataset: RegimeDataset, is_in_half: np.ndarray, name: str) -> Labeller | None:
    """Returns a labeller that is trained on one half, or None if that has too few windows."""
    if not is_in_half.any():
        return None
    max_windows = min(dataset.settings.regime_samples, _MAX_CROSS_FIT_WINDOWS)
    try:
        with dataset.comm.progress.within(f"on the {name} half"):
            return Labeller(dataset.fit_classifier(is_in_half, max_windows))
    except TooFewWindows:
        return None


def _predict_history(
    dataset: RegimeDataset, labellers: list[Labeller | None], labeller_of_row: np.ndarray
) -> np.ndarray:
    """Returns the class that each window gets from its labeller, or `NOVEL` if it has none."""
    # A rank is given its batches in rising order, so one pass over the history serves them all.
    batches = enumerate(dataset.batches())

    def predict_batch(wanted: int) -> np.ndarray:
        windows = next(windows for number, (_, windows) in batches if number == wanted)
        assigned = labeller_of_row[dataset.batch_offsets[wanted] : dataset.batch_offsets[wanted + 1]]
        predicted = np.full(len(windows.rows), NOVEL, np.int16)
        for index, labeller in enumerate(labellers):
            is_assigned = assigned == index
            if labeller and is_assigned.any():
                predicted[is_assigned] = labeller.predict(RaggedWindows.stacked(windows.values[is_assigned]))
        return predicted

    return np.concatenate(dataset.comm.parallel_map(predict_batch, len(dataset.batch_offsets) - 1))
