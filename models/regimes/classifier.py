"""Labels windows with a fitted classifier."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MAX_FRAMED_CHANNELS, Calibration, Classifier, CrossValidation, Vote
from ...schemas.settings.tasks import MemberName, Regimes
from ..parallel import ParallelMap, serial_map
from .calibration import Calibrator, pooled, stated
from .members import TRIALS, TrainingSet, WindowViews, members_of
from .novelty import NoveltyDetector, fit_outlines, flatten_probabilities
from .sampling import (
    Fold,
    TooFewWindows,
    WindowSample,
    sample_windows,
    stratified_folds,
    telling,
    without_own_incidents,
)
from .windows import RaggedWindows

_AT_ONCE = 128


class Labeller:
    """A window's result has the same bits whatever others come with it."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._members = members_of(classifier)
        self._base_rates = np.array(classifier.base_rates) / sum(classifier.base_rates)
        self._familiarity = NoveltyDetector(classifier)
        self._is_unchecked = np.isin(range(len(classifier.labels)), classifier.unchecked)
        self.labels = classifier.labels

    def probabilities(self, windows: RaggedWindows | Iterable[ArrayLike]) -> np.ndarray:
        """(windows, labels)"""
        return np.concatenate([self._judge(views)[0] for views in self._pieces(RaggedWindows.of(windows))])

    def familiar_labels(self, windows: RaggedWindows) -> np.ndarray:
        """The index of each window's label, or -1 if the window is novel."""
        judged = map(self._judge, self._pieces(windows))
        return np.concatenate([np.where(is_novel, -1, said.argmax(axis=1)) for said, is_novel in judged])

    def records(self, windows: RaggedWindows, channels: Sequence[str]) -> Iterator[list[dict[str, Any]]]:
        """Each window's label, probabilities and trend segments, some at a time. Ties go to the first label."""
        for views in self._pieces(windows):
            said, is_novel = self._judge(views)
            columns = said.argmax(axis=1).tolist(), said.round(6).tolist(), is_novel.tolist(), *_segments(views)
            yield [
                {
                    "label": self.labels[best],
                    "confidence": row[best],
                    "probabilities": dict(zip(self.labels, row, strict=True)),
                    "novel": novel,
                    "segments": dict(zip(channels, segments, strict=True)),
                }
                for best, row, novel, *segments in zip(*columns, strict=True)
            ]

    def _pieces(self, windows: RaggedWindows) -> Iterable[WindowViews]:
        own = self._classifier
        if windows.channels != len(own.channels.levels):
            raise TercetError(
                f"the windows have {windows.channels} channels, and the model was fitted on {len(own.channels.levels)}"
            )
        for first in range(0, len(windows), _AT_ONCE):
            yield WindowViews(
                windows[first : first + _AT_ONCE].centred(own.wandering), own.length, own.channels, own.columns
            )

    def _judge(self, views: WindowViews) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and which windows are novel."""
        scores = {name: member(views) for name, member in self._members.items()}
        pool = pooled(scores, self._classifier.votes, self._base_rates)
        said = stated(pool, self._classifier.calibration, self._base_rates)
        best = said.argmax(axis=1)
        is_novel = self._familiarity.is_novel(views.shapes, best)
        return flatten_probabilities(said, is_novel | self._is_unchecked[best]), is_novel


def _segments(views: WindowViews) -> list[list[list[dict[str, Any]]]]:
    """By channel, then by window."""
    (slopes, is_end) = views.trends
    borders = views.windows.borders
    found = []
    for channel in range(views.windows.channels):
        points = np.flatnonzero(is_end[:, channel])
        cuts = np.searchsorted(points, borders)
        firsts = np.repeat(borders[:-1], np.diff(cuts))
        starts = np.maximum(np.r_[0, points][:-1] - firsts, 0)
        rows = zip(starts.tolist(), (points - firsts).tolist(), slopes[points, channel].tolist(), strict=True)
        every = [{"start": start, "end": end, "slope": slope} for start, end, slope in rows]
        found.append([every[first:stop] for first, stop in pairwise(cuts.tolist())])
    return found


# MERGED models/regimes/fitting.py: Fits a classifier: tries each member on left-out windows, keeps those that help, and calibrates their pool.

_FRAMED = ("hmm", "entropy")


def fit_classifier(
    windows: RaggedWindows | Iterable[ArrayLike],
    labels: Iterable[Any],
    settings: Regimes | None = None,
    seed: int = 0,
    spread: ParallelMap = serial_map,
    announce: Callable[[str], None] = lambda _: None,
) -> Classifier:
    """From windows that do not overlap, each (time,) or (time, channels). Labels become text."""
    windows = RaggedWindows.of(windows)
    texts = list(map(str, labels))
    settings = settings or Regimes()
    if len(texts) != len(windows):
        raise TercetError(f"there are {len(windows):,} windows and {len(texts):,} labels")
    sample = sample_windows(texts, int(windows.lengths.mean()), windows.channels, settings.regime_samples, seed)
    folds = stratified_folds(sample.classes)
    return fit_sample(windows[sample.rows], sample, folds, 1.0, settings.regime_members, seed, spread, announce)


def fit_sample(
    windows: RaggedWindows,
    sample: WindowSample,
    folds: list[Fold],
    worth: float,
    members: Sequence[MemberName],
    seed: int,
    spread: ParallelMap,
    announce: Callable[[str], None],
    wandering: Sequence[int] = (),
    incidents: np.ndarray | None = None,
) -> Classifier:
    """`windows` are the sample's, and each counts as `worth` of an independent one.

    `incidents` numbers the windows that come from one event, and so cannot check each other.
    """
    _, labels, classes, base_rates = sample
    windows = windows.centred(list(wandering))
    length = int(np.median(windows.lengths))
    channels = windows.scaling()
    parts: dict[str, Any] = {"labels": labels, "base_rates": base_rates.tolist(), "examples": classes}
    parts |= {"length": length, "wandering": wandering, "channels": channels}
    if len(labels) == 1:
        return Classifier(**parts)

    views = WindowViews(windows, length, channels, None)
    if len(classes) == len(labels):
        return _unchecked(TrainingSet(views, classes, len(labels), [], spread, seed), members, parts)
    usable = telling(folds, classes)
    if not usable:
        raise TooFewWindows(
            f"{len(classes):,} windows are too few to check a classifier on: a label needs two that do not overlap"
        )
    separate = usable if incidents is None else telling(without_own_incidents(folds, incidents), classes)
    lesson = TrainingSet(views, classes, len(labels), separate, spread, seed)
    checked = {label for fold in separate for label in classes[fold.held_out].tolist()}
    parts["unchecked"] = [label for label in range(len(labels)) if label not in checked]
    parts |= fit_outlines(views.shapes, classes, separate or usable)
    if len(checked) < 2:
        return _unchecked(lesson, members, parts)
    is_known = np.concatenate(
        [np.tile(np.isin(range(len(labels)), classes[learnt]), (len(held_out), 1)) for learnt, held_out in lesson.folds]
    )
    trials = {}
    scores = {}
    for name in _candidates(members, windows.channels):
        announce(f"regimes: trying {name}")
        trials[name] = TRIALS[name](lesson)
        own = trials[name].held_out_scores()
        scores[name] = np.where(is_known, own, own.min(axis=1, keepdims=True, where=is_known, initial=np.inf))

    announce("regimes: fitting the members that help")
    shares = np.bincount(classes) / len(classes)
    evidence = Calibrator(lesson.truth, worth * (base_rates / shares)[lesson.truth], base_rates)
    votes = evidence.votes(scores)
    calibration = evidence.calibration(pool := pooled(scores, votes, base_rates))
    said = stated(pool, calibration, base_rates)

    def mean(values: np.ndarray) -> float:
        return min(float(np.average(values, weights=evidence.worth)), 1.0)

    alone_right = {name: mean(own.argmax(axis=1) == lesson.truth) for name, own in scores.items()}
    right = mean(said.argmax(axis=1) == lesson.truth)
    promised = mean(said.max(axis=1))
    parts |= {name: trials[name].fitted() for name in votes}
    parts["check"] = CrossValidation(windows=len(said), accuracy=right, stated=promised, members=alone_right)
    return Classifier(columns=views.columns, votes=votes, calibration=calibration, **parts)


def _unchecked(lesson: TrainingSet, members: Sequence[MemberName], parts: dict[str, Any]) -> Classifier:
    """For when no two labels have an example to leave out. One member picks the label, and little is promised."""
    name = _candidates(members, lesson.views.windows.channels)[-1]
    parts |= {name: TRIALS[name](lesson).fitted(), "columns": lesson.views.columns}
    vote = Vote(calibration=Calibration(sharpness=1, lean=0), weight=1)
    return Classifier(votes={name: vote}, calibration=Calibration(sharpness=0.01, lean=0), **parts)


def _candidates(wanted: Sequence[MemberName], channels: int) -> list[MemberName]:
    possible = [name for name in TRIALS if channels <= MAX_FRAMED_CHANNELS or name not in _FRAMED]
    for name in sorted(set(wanted) - set(possible)):
        raise TercetError(f"{name} takes at most {MAX_FRAMED_CHANNELS} channels, and the windows have {channels:,}")
    return [name for name in possible if name in wanted or not wanted]
