"""The window classifier: `fit_classifier` trains it, and `Labeller` applies it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MAX_FRAMED_CHANNELS, Calibration, Classifier, CrossValidation, Vote
from ...schemas.settings.tasks import MemberName, Regimes
from ..parallel import Communicator, SingleProcess
from .calibration import Calibrator, pool_scores, to_probabilities
from .members import TRAINERS, TrainingSet, WindowViews, load_scorers
from .novelty import NoveltyDetector, fit_novelty, flatten_probabilities
from .sampling import Fold, WindowSample, informative_folds, purge_incidents, sample_windows, stratified_folds
from .windows import RaggedWindows

NOVEL = -1
"""The class that `Labeller.predict` gives a novel window."""

_WINDOWS_PER_CHUNK = 256
_FRAME_MEMBERS = ("hmm", "entropy")


class TooFewWindows(TercetError):
    """Raised when no window can be held out while another of its label is trained on."""


class Labeller:
    """Labels windows with a fitted classifier. A window's result has the same bits whatever others come with it.

    >>> noise = np.random.default_rng(0).standard_normal((21, 30))
    >>> windows = [*noise[:10], *(5 * noise[10:20])]
    >>> classifier = fit_classifier(windows, ["calm"] * 10 + ["wild"] * 10, Regimes(regime_members="entropy"))
    >>> labeller = Labeller(classifier)
    >>> labeller.labels[labeller.probabilities([5 * noise[20]]).argmax()]
    'wild'
    """

    def __init__(self, classifier: Classifier) -> None:
        self.labels = classifier.labels
        self._classifier = classifier
        self._scorers = load_scorers(classifier)
        self._novelty = NoveltyDetector(classifier)
        self._base_rates = np.array(classifier.base_rates) / sum(classifier.base_rates)
        self._is_unvalidated = np.isin(range(len(classifier.labels)), classifier.unchecked)

    def probabilities(self, windows: RaggedWindows | Iterable[ArrayLike]) -> np.ndarray:
        """Returns the probability of each label, shaped (windows, labels)."""
        results = map(self._classify, self._chunks(RaggedWindows.of(windows)))
        return np.concatenate([probabilities for probabilities, _ in results])

    def predict(self, windows: RaggedWindows) -> np.ndarray:
        """Returns the index of each window's likeliest label, or `NOVEL`."""
        results = map(self._classify, self._chunks(windows))
        return np.concatenate(
            [np.where(is_novel, NOVEL, probabilities.argmax(axis=1)) for probabilities, is_novel in results]
        )

    def records(self, windows: RaggedWindows, channels: Sequence[str]) -> Iterator[list[dict[str, Any]]]:
        """Yields each window's label, probabilities and trend segments, in chunks. A tie goes to the first label."""
        for views in self._chunks(windows):
            probabilities, is_novel = self._classify(views)
            rows = zip(
                probabilities.argmax(axis=1).tolist(),
                probabilities.round(6).tolist(),
                is_novel.tolist(),
                *(_segment_records(views, channel) for channel in range(windows.channels)),
                strict=True,
            )
            yield [
                {
                    "label": self.labels[best],
                    "confidence": rounded[best],
                    "probabilities": dict(zip(self.labels, rounded, strict=True)),
                    "novel": novel,
                    "segments": dict(zip(channels, segments, strict=True)),
                }
                for best, rounded, novel, *segments in rows
            ]

    def _chunks(self, windows: RaggedWindows) -> Iterator[WindowViews]:
        classifier = self._classifier
        channels = len(classifier.channels.levels)
        if windows.channels != channels:
            raise TercetError(f"the windows have {windows.channels} channels, and the model was fitted on {channels}")
        for first in range(0, len(windows), _WINDOWS_PER_CHUNK):
            chunk = windows[first : first + _WINDOWS_PER_CHUNK].centred(classifier.wandering)
            yield WindowViews(chunk, classifier.length, classifier.channels, classifier.columns)

    def _classify(self, views: WindowViews) -> tuple[np.ndarray, np.ndarray]:
        """Returns the probabilities, and whether each window is novel."""
        scores = {name: score(views) for name, score in self._scorers.items()}
        pooled = pool_scores(scores, self._classifier.votes, self._base_rates)
        probabilities = to_probabilities(pooled, self._classifier.calibration, self._base_rates)
        best = probabilities.argmax(axis=1)
        is_novel = self._novelty.is_novel(views.stretched, best)
        return flatten_probabilities(probabilities, is_novel | self._is_unvalidated[best]), is_novel


def _segment_records(views: WindowViews, channel: int) -> list[list[dict[str, Any]]]:
    """Returns each window's trend segments in one channel, as they appear in its record."""
    end_rows = np.flatnonzero(views.trends.is_end[:, channel])
    segment_offsets = np.searchsorted(end_rows, views.windows.offsets)
    window_starts = np.repeat(views.windows.starts, np.diff(segment_offsets))
    # A segment starts where the one before it ends, unless that belongs to an earlier window.
    starts = np.maximum(np.r_[0, end_rows][:-1] - window_starts, 0)
    ends = end_rows - window_starts
    slopes = views.trends.slopes[end_rows, channel]
    segments = [
        {"start": start, "end": end, "slope": slope}
        for start, end, slope in zip(starts.tolist(), ends.tolist(), slopes.tolist(), strict=True)
    ]
    return [segments[first:stop] for first, stop in pairwise(segment_offsets.tolist())]


def fit_classifier(
    windows: RaggedWindows | Iterable[ArrayLike],
    labels: Iterable[Any],
    settings: Regimes | None = None,
    seed: int = 0,
    comm: Communicator | None = None,
) -> Classifier:
    """Fits a classifier to independent windows, each shaped (time,) or (time, channels). Labels become text."""
    windows = RaggedWindows.of(windows)
    texts = list(map(str, labels))
    settings = settings or Regimes()
    if len(texts) != len(windows):
        raise TercetError(f"there are {len(windows):,} windows and {len(texts):,} labels")
    sample = sample_windows(texts, int(windows.lengths.mean()), windows.channels, settings.regime_samples, seed)
    return fit_sample(
        windows[sample.rows],
        sample,
        stratified_folds(sample.classes),
        members=settings.regime_members,
        seed=seed,
        comm=comm or SingleProcess(),
    )


def fit_sample(
    windows: RaggedWindows,
    sample: WindowSample,
    folds: list[Fold],
    *,
    members: Sequence[MemberName],
    seed: int,
    comm: Communicator,
    independent_share: float = 1.0,
    wandering: Sequence[int] = (),
    incidents: np.ndarray | None = None,
) -> Classifier:
    """Fits a classifier to the windows of a sample.

    The last three arguments are for windows cut from series. Each window counts as `independent_share` of an
    independent one. The `wandering` channels are centred in each window. `incidents` numbers the windows that come from
    one event, and so must not validate each other.
    """
    classes = sample.classes
    label_count = len(sample.labels)
    windows = windows.centred(list(wandering))
    length = int(np.median(windows.lengths))
    scaling = windows.scaling()
    fields: dict[str, Any] = {
        "labels": sample.labels,
        "base_rates": sample.base_rates.tolist(),
        "examples": classes,
        "length": length,
        "wandering": wandering,
        "channels": scaling,
    }
    if label_count == 1:
        return Classifier(**fields)

    views = WindowViews(windows, length, scaling, None)
    if len(classes) == label_count:
        data = TrainingSet(views, classes, label_count, [], comm, seed)
        return Classifier(**fields, **_fit_without_validation(data, members))

    usable = informative_folds(folds, classes)
    if not usable:
        raise TooFewWindows(
            f"{len(classes):,} windows are too few to check a classifier on: a label needs two that do not overlap"
        )
    purged = usable if incidents is None else informative_folds(purge_incidents(folds, incidents), classes)
    validated = {label for fold in purged for label in classes[fold.held_out].tolist()}
    fields["unchecked"] = [label for label in range(label_count) if label not in validated]
    fields |= fit_novelty(views.stretched, classes, purged or usable)._asdict()

    data = TrainingSet(views, classes, label_count, purged, comm, seed)
    if len(validated) < 2:
        return Classifier(**fields, **_fit_without_validation(data, members))
    # The sample may overweight rare labels, so the weights restore the base rates.
    sample_shares = np.bincount(classes) / len(classes)
    weights = independent_share * (sample.base_rates / sample_shares)[data.held_out_classes]
    calibrator = Calibrator(data.held_out_classes, weights, sample.base_rates)
    return Classifier(**fields, **_fit_ensemble(data, members, calibrator))


def _fit_ensemble(data: TrainingSet, members: Sequence[MemberName], calibrator: Calibrator) -> dict[str, Any]:
    """Cross-validates the members, stacks them, and fits those that get a vote. Returns fields of the classifier."""
    trainers = {}
    scores = {}
    for name in _candidate_members(members, data.views.windows.channels):
        data.comm.progress.stage(f"regimes: trying {name}")
        trainers[name] = TRAINERS[name](data)
        scores[name] = _floor_untrained_labels(trainers[name].cross_validate(), data)

    data.comm.progress.stage("regimes: fitting the members that help")
    votes = calibrator.fit_votes(scores)
    pooled = pool_scores(scores, votes, calibrator.base_rates)
    calibration = calibrator.fit_calibration(pooled)
    probabilities = to_probabilities(pooled, calibration, calibrator.base_rates)

    def weighted_mean(values: np.ndarray) -> float:
        return min(float(np.average(values, weights=calibrator.sample_weights)), 1.0)

    def accuracy(label_scores: np.ndarray) -> float:
        return weighted_mean(label_scores.argmax(axis=1) == calibrator.classes)

    validation = CrossValidation(
        windows=len(probabilities),
        accuracy=accuracy(probabilities),
        stated=weighted_mean(probabilities.max(axis=1)),
        members={name: accuracy(member_scores) for name, member_scores in scores.items()},
    )
    fitted: dict[str, Any] = {name: trainers[name].fit() for name in votes}
    return fitted | {
        "columns": data.views.frame_scaling,
        "votes": votes,
        "calibration": calibration,
        "check": validation,
    }


def _floor_untrained_labels(scores: np.ndarray, data: TrainingSet) -> np.ndarray:
    """Gives a label that a fold did not train on the lowest score of those that it did."""
    labels = range(data.label_count)
    is_trained = np.concatenate(
        [np.tile(np.isin(labels, data.classes[training]), (len(held_out), 1)) for training, held_out in data.folds]
    )
    return np.where(is_trained, scores, scores.min(axis=1, keepdims=True, where=is_trained, initial=np.inf))


def _fit_without_validation(data: TrainingSet, members: Sequence[MemberName]) -> dict[str, Any]:
    """Fits one member, with a confidence near chance, for when fewer than two labels can be cross-validated."""
    name = _candidate_members(members, data.views.windows.channels)[-1]
    fitted = TRAINERS[name](data).fit()
    return {
        name: fitted,
        "columns": data.views.frame_scaling,
        "votes": {name: Vote(calibration=Calibration(sharpness=1, lean=0), weight=1)},
        "calibration": Calibration(sharpness=0.01, lean=0),
    }


def _candidate_members(wanted: Sequence[MemberName], channels: int) -> list[MemberName]:
    """Returns the wanted members, or if none is named, all that can take so many channels."""
    possible = [name for name in TRAINERS if channels <= MAX_FRAMED_CHANNELS or name not in _FRAME_MEMBERS]
    if impossible := set(wanted) - set(possible):
        raise TercetError(
            f"{min(impossible)} takes at most {MAX_FRAMED_CHANNELS} channels, and the windows have {channels:,}"
        )
    return [name for name in possible if name in wanted or not wanted]
