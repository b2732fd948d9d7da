"""Fits a classifier: tries each member on left-out windows, keeps those that help, and calibrates their pool."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MOST_FRAMED_CHANNELS, Check, Classifier
from ...schemas.settings.regimes import MemberName, Regimes
from ..spread import Spread, alone
from .folds import Fold, dealt_folds
from .members import Views
from .pooling import Evidence, pooled, stated
from .sampling import Sample, sample_of
from .trials import TRIALS, Lesson
from .windows import Windows

_FRAMED = ("hmm", "entropy")


def fit_classifier(
    windows: Windows | Iterable[ArrayLike],
    labels: Iterable[Any],
    settings: Regimes | None = None,
    seed: int = 0,
    spread: Spread = alone,
    announce: Callable[[str], None] = lambda _: None,
) -> Classifier:
    """From windows that do not overlap, each (time,) or (time, channels). Labels become text."""
    windows, texts, settings = Windows.of(windows), list(map(str, labels)), settings or Regimes()
    if len(texts) != len(windows):
        raise TercetError(f"there are {len(windows):,} windows and {len(texts):,} labels")
    sample = sample_of(texts, int(windows.lengths.mean()), windows.channels, settings.regime_samples, seed)
    folds = dealt_folds(sample.classes)
    return fit_sample(windows[sample.rows], sample, folds, 1.0, settings.regime_members, seed, spread, announce)


def fit_sample(
    windows: Windows,
    sample: Sample,
    folds: list[Fold],
    worth: float,
    members: Sequence[MemberName],
    seed: int,
    spread: Spread,
    announce: Callable[[str], None],
) -> Classifier:
    """`windows` are the sample's, and each counts as `worth` of an independent one."""
    _, labels, classes, base_rates = sample
    length, channels = int(np.median(windows.lengths)), windows.scaling()
    parts: dict[str, Any] = {"labels": labels, "base_rates": base_rates.tolist(), "examples": classes}
    if len(labels) == 1:
        return Classifier(length=length, channels=channels, **parts)

    views = Views(windows, length, channels, None)
    lesson = Lesson(views, classes, len(labels), _telling(folds, classes), spread, seed)
    is_known = np.concatenate(
        [np.tile(np.isin(range(len(labels)), classes[learnt]), (len(held_out), 1)) for learnt, held_out in lesson.folds]
    )
    trials, scores = {}, {}
    for name in _candidates(members, windows.channels):
        announce(f"regimes: trying {name}")
        trials[name] = TRIALS[name](lesson)
        own = trials[name].held_out_scores()
        scores[name] = np.where(is_known, own, own.min(axis=1, keepdims=True, where=is_known, initial=np.inf))

    announce("regimes: fitting the members that help")
    shares = np.bincount(classes) / len(classes)
    evidence = Evidence(lesson.truth, worth * (base_rates / shares)[lesson.truth], base_rates)
    votes = evidence.votes(scores)
    calibration = evidence.calibration(pool := pooled(scores, votes, base_rates))
    said = stated(pool, calibration, base_rates)

    def mean(values: np.ndarray) -> float:
        return min(float(np.average(values, weights=evidence.worth)), 1.0)

    alone_right = {name: mean(own.argmax(axis=1) == lesson.truth) for name, own in scores.items()}
    right, promised = mean(said.argmax(axis=1) == lesson.truth), mean(said.max(axis=1))
    parts |= {name: trials[name].fitted() for name in votes}
    parts["check"] = Check(windows=len(said), accuracy=right, stated=promised, members=alone_right)
    return Classifier(
        length=length, channels=channels, columns=views.columns, votes=votes, calibration=calibration, **parts
    )


def _telling(folds: list[Fold], classes: np.ndarray) -> list[Fold]:
    """A left-out window says nothing unless its own label and another were learnt."""
    kept = [
        Fold(training, rows)
        for training, held_out in folds
        if len(set(classes[training])) > 1 and len(rows := held_out[np.isin(classes[held_out], classes[training])])
    ]
    if not kept:
        raise TercetError(
            f"{len(classes):,} windows are too few to check a classifier on: a label needs two that do not overlap"
        )
    return kept


def _candidates(wanted: Sequence[MemberName], channels: int) -> list[MemberName]:
    possible = [name for name in TRIALS if channels <= MOST_FRAMED_CHANNELS or name not in _FRAMED]
    for name in sorted(set(wanted) - set(possible)):
        raise TercetError(f"{name} takes at most {MOST_FRAMED_CHANNELS} channels, and the windows have {channels:,}")
    return [name for name in possible if name in wanted or not wanted]
