"""The members of a classifier. Each scores every label for every window: higher is likelier, on a scale of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ...schemas.library.regimes import Classifier, Convolutions, Gaussians, Hmms, Neighbours, Scaling
from ...schemas.settings.tasks import MemberName
from ..dtw import Candidates
from ..parallel import ParallelMap, map_chunks
from .hmm import FactorHmm
from .rocket import convolution_features, draw_filters, ridge_scores
from .sampling import Fold
from .subspace import Moments, RelativeEntropy, stationary_subspace
from .trends import Trends, make_frames, smoothed_trends
from .windows import RaggedWindows

_LEAST_DISTANCE = 1e-9
_MOST_DISTANCE = 1e30


class WindowViews:
    """Windows in the forms that members take, each made when it is first asked for."""

    def __init__(self, windows: RaggedWindows, length: int, channels: Scaling, columns: Scaling | None) -> None:
        """Without `columns`, the frames are standardised by their own statistics."""
        self.windows = windows.filled(channels.levels)
        self._length = length
        self._channels = channels
        self.columns = columns

    @cached_property
    def trends(self) -> Trends:
        return smoothed_trends(self.windows, self._length)

    @cached_property
    def frames(self) -> RaggedWindows:
        frames = make_frames(self.windows, self.trends, self._length)
        self.columns = self.columns or frames.scaling()
        return frames.standardised(self.columns)

    @cached_property
    def shapes(self) -> np.ndarray:
        return self.windows.standardised(self._channels).stretched(self._length)


Member = Callable[[WindowViews], np.ndarray]


def members_of(classifier: Classifier) -> dict[MemberName, Member]:
    members: dict[MemberName, Member] = {}
    if classifier.hmm:
        members["hmm"] = _hmm(classifier.hmm)
    if classifier.entropy:
        members["entropy"] = _entropy(classifier.entropy, classifier.examples, len(classifier.labels))
    if classifier.dtw:
        members["dtw"] = _dtw(classifier.dtw, classifier.examples, len(classifier.labels))
    if classifier.convolutions:
        members["convolutions"] = _convolutions(classifier.convolutions)
    return members


def nearness(distances: np.ndarray, classes: np.ndarray, labels: int) -> np.ndarray:
    """Minus the log of each row's least distance to each class."""
    least = [distances[:, classes == own].min(axis=1, initial=_MOST_DISTANCE) for own in range(labels)]
    return -np.log(np.column_stack(least).astype(float) + _LEAST_DISTANCE)


def _hmm(part: Hmms) -> Member:
    arrays = part.initial, part.transitions, part.means, part.loadings, part.noise
    models = [FactorHmm(*own) for own in zip(*arrays, strict=True)]
    return lambda views: np.column_stack([m.log_likelihoods(views.frames) / views.frames.lengths for m in models])


def _entropy(part: Gaussians, classes: np.ndarray, labels: int) -> Member:
    roots = part.roots.astype(float)
    known = RelativeEntropy(Moments(part.means, np.einsum("nik,njk->nij", roots, roots)))
    return lambda views: nearness(known.to(Moments.of(views.frames, part.projection)), classes, labels)


def _dtw(part: Neighbours, classes: np.ndarray, labels: int) -> Member:
    known = Candidates(part.windows)
    return lambda views: nearness(known.squared(views.shapes, part.radius), classes, labels)


def _convolutions(part: Convolutions) -> Member:
    weights = np.ascontiguousarray(part.weights[:-1].T)
    intercepts = part.weights[-1]
    return lambda views: ridge_scores(convolution_features(views.shapes, part.filters), weights) + intercepts


# MERGED models/regimes/trials.py: Each member on trial: its scores for training windows that it has not seen, and then its fit to them all.

_PIECE = 64
_BANDS = (0.1, 0.03, 0.0, 0.3)  # as shares of the length. The first wins a tie
_MOST_CELLS = 5 * 10**10  # that one band may cost, over all pairs of windows
_PENALTIES = (0.003, 0.03, 0.3)  # of the ridge, beside features that are scaled to a total variance of 1


@dataclass(frozen=True)
class TrainingSet:
    views: WindowViews
    classes: np.ndarray
    labels: int
    folds: list[Fold]
    spread: ParallelMap
    seed: int

    def by_fold(self, task: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """The scores of each fold's held-out windows, one fold after another."""
        return np.concatenate(self.spread(lambda fold: task(*self.folds[fold]), len(self.folds)))

    @cached_property
    def truth(self) -> np.ndarray:
        return np.concatenate([self.classes[fold.held_out] for fold in self.folds])


class MemberTrainer(Protocol):
    def __init__(self, lesson: TrainingSet) -> None: ...

    def held_out_scores(self) -> np.ndarray: ...

    def fitted(self) -> Any: ...


class HmmTrial:
    def __init__(self, lesson: TrainingSet) -> None:
        self._lesson = lesson
        self._frames = lesson.views.frames

    def held_out_scores(self) -> np.ndarray:
        def task(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            asked = self._frames[held_out]
            scores = np.zeros((len(held_out), self._lesson.labels))
            for own in np.unique(classes := self._lesson.classes[training]):
                scores[:, own] = FactorHmm.fit(self._frames[training[classes == own]]).log_likelihoods(asked)
            return scores / asked.lengths[:, None]

        return self._lesson.by_fold(task)

    def fitted(self) -> Hmms:
        def task(own: int) -> np.ndarray:
            model = FactorHmm.fit(self._frames[self._lesson.classes == own])
            parts = {name: getattr(model, name) for name in Hmms.model_fields}
            return np.array([tuple(parts.values())], [(name, float, part.shape) for name, part in parts.items()])

        models = np.concatenate(self._lesson.spread(task, self._lesson.labels))
        return Hmms(**{name: models[name] for name in Hmms.model_fields})


class EntropyTrial:
    def __init__(self, lesson: TrainingSet) -> None:
        self._lesson = lesson
        self._moments = Moments.of(lesson.views.frames)

    def held_out_scores(self) -> np.ndarray:
        def task(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            classes = self._lesson.classes[training]
            seen = self._moments.projected(stationary_subspace(self._moments[training], classes)[0])
            return nearness(RelativeEntropy(seen[training]).to(seen[held_out]), classes, self._lesson.labels)

        return self._lesson.by_fold(task)

    def fitted(self) -> Gaussians:
        projection = stationary_subspace(self._moments, self._lesson.classes)[0].astype(np.float32)
        seen = self._moments.projected(projection)
        return Gaussians(projection=projection, means=seen.means, roots=np.linalg.cholesky(seen.covariances))


class DtwTrial:
    """Chooses the band as well."""

    def __init__(self, lesson: TrainingSet) -> None:
        self._lesson = lesson
        self._shapes = lesson.views.shapes
        count, length, _ = self._shapes.shape
        widest = _MOST_CELLS // (2 * count * self._shapes.size)
        self._radii = list(dict.fromkeys(min(round(share * length), widest) for share in _BANDS))
        self._radius = self._radii[0]

    def held_out_scores(self) -> np.ndarray:
        def task(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            known = Candidates(self._shapes[training])
            classes = self._lesson.classes[training]
            squares = (known.squared(self._shapes[held_out], radius) for radius in self._radii)
            return np.stack([nearness(each, classes, self._lesson.labels) for each in squares], axis=1)

        scores = self._lesson.by_fold(task)
        best = (scores.argmax(axis=2) == self._lesson.truth[:, None]).sum(axis=0).argmax()
        self._radius = self._radii[best]
        return scores[:, best]

    def fitted(self) -> Neighbours:
        return Neighbours(windows=self._shapes, radius=self._radius)


class ConvolutionTrial:
    """A ridge regression on the features, solved through the products of the windows, which are fewer."""

    def __init__(self, lesson: TrainingSet) -> None:
        self._lesson = lesson
        shapes = lesson.views.shapes
        self._filters = filters = draw_filters(shapes, lesson.seed)
        features = map_chunks(
            lesson.spread, lambda rows: convolution_features(shapes[rows], filters), len(shapes), _PIECE
        )
        self._levels = features.mean(axis=0, dtype=float)
        features -= self._levels.astype(np.float32)
        scales = np.sqrt(np.einsum("nf,nf->f", features, features) / len(features), dtype=float)  # std would copy them
        self._gains = np.where(scales > 1e-4, 1 / np.maximum(scales, 1e-4), 0) / np.sqrt(len(scales))
        features *= self._gains.astype(np.float32)
        self._features = features
        self._products = (features @ features.T).astype(float)
        self._targets = 2 * np.eye(lesson.labels)[lesson.classes] - 1
        self._penalty = _PENALTIES[0]

    def held_out_scores(self) -> np.ndarray:
        def task(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            products = self._products[np.ix_(held_out, training)]
            fits = (self._solve(training, p) for p in _PENALTIES)
            return np.stack([products @ shares + intercepts for shares, intercepts in fits], axis=1)

        scores = self._lesson.by_fold(task)
        targets = 2 * np.eye(self._lesson.labels)[self._lesson.truth, None] - 1
        best = ((scores - targets) ** 2).sum(axis=(0, 2)).argmin()
        self._penalty = _PENALTIES[best]
        return scores[:, best]

    def fitted(self) -> Convolutions:
        shares, intercepts = self._solve(np.arange(len(self._targets)), self._penalty)
        weights = self._features.T @ shares.astype(np.float32) * self._gains[:, None]
        return Convolutions(filters=self._filters, weights=np.vstack([weights, intercepts - self._levels @ weights]))

    def _solve(self, rows: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Each window's share in each label's weights, and the intercepts, which bear no penalty."""
        from scipy.linalg import cho_factor, cho_solve  # slow to import, and only fitting needs it

        system = self._products[rows][:, rows]
        system.flat[:: len(rows) + 1] += penalty
        root = cho_factor(system.T, overwrite_a=True, check_finite=False)
        solved = cho_solve(root, np.column_stack([self._targets[rows], np.ones(len(rows))]), check_finite=False)
        intercepts = solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
        return solved[:, :-1] - solved[:, -1:] * intercepts, intercepts


TRIALS: dict[MemberName, type[MemberTrainer]] = {
    "hmm": HmmTrial,
    "entropy": EntropyTrial,
    "dtw": DtwTrial,
    "convolutions": ConvolutionTrial,
}
