"""The four members of a regime classifier: how each is cross-validated and fitted, and how it scores windows.

A member gives every window a score for each label. Higher is likelier, on a scale of the member's own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from ...schemas.library.regimes import Classifier, Convolutions, Gaussians, Hmms, Neighbours, Scaling
from ...schemas.settings.tasks import MemberName
from ..dtw import Candidates
from ..parallel import Communicator, map_chunks
from .hmm import FactorHmm
from .rocket import convolution_features, draw_filters, ridge_scores
from .sampling import Fold
from .subspace import Moments, RelativeEntropy, stationary_subspace
from .trends import Trends, make_frames, smoothed_trends
from .windows import RaggedWindows

_MIN_DISTANCE = 1e-9
_MAX_DISTANCE = 1e30
_DTW_BANDS = (0.1, 0.03, 0.0, 0.3)  # as shares of the length. The first wins a tie
_MAX_DTW_CELLS = 5 * 10**10  # what one band may cost, over all pairs of windows
_RIDGE_PENALTIES = (0.003, 0.03, 0.3)  # for features that are scaled to a total variance of 1
_MIN_FEATURE_DEVIATION = 1e-4
_WINDOWS_PER_CHUNK = 64


class WindowViews:
    """A batch of windows in each of the forms that members take. A form is computed when it is first needed."""

    def __init__(self, windows: RaggedWindows, length: int, scaling: Scaling, frame_scaling: Scaling | None) -> None:
        """Without a `frame_scaling`, one is fitted to these windows when their frames are first needed."""
        self.windows = windows.filled(scaling.levels)
        self.frame_scaling = frame_scaling
        self._length = length
        self._scaling = scaling

    @cached_property
    def trends(self) -> Trends:
        """The trend segments of every channel."""
        return smoothed_trends(self.windows, self._length)

    @cached_property
    def frames(self) -> RaggedWindows:
        """The standardised feature frames."""
        frames = make_frames(self.windows, self.trends, self._length)
        self.frame_scaling = self.frame_scaling or frames.scaling()
        return frames.standardised(self.frame_scaling)

    @cached_property
    def stretched(self) -> np.ndarray:
        """The standardised windows at one length, as float32."""
        return self.windows.standardised(self._scaling).stretched(self._length)


@dataclass(frozen=True)
class TrainingSet:
    """The labelled windows and folds that every member trains on."""

    views: WindowViews
    classes: np.ndarray
    label_count: int
    folds: list[Fold]
    comm: Communicator
    seed: int

    def map_folds(self, score: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Calls `score(training, held_out)` on each fold, in parallel, and concatenates the results."""
        return np.concatenate(self.comm.parallel_map(lambda fold: score(*self.folds[fold]), len(self.folds)))

    @cached_property
    def held_out_classes(self) -> np.ndarray:
        """The true class of each row that `map_folds` returns."""
        return np.concatenate([self.classes[fold.held_out] for fold in self.folds])


Scorer = Callable[[WindowViews], np.ndarray]
"""A fitted member. It returns scores shaped (windows, labels)."""


class MemberTrainer(Protocol):
    """Cross-validates and fits one member."""

    def __init__(self, data: TrainingSet) -> None: ...

    def cross_validate(self) -> np.ndarray:
        """Returns the scores of the held-out windows, and keeps the best hyperparameter for `fit`."""

    def fit(self) -> Any:
        """Fits the member to all the windows, and returns its part of the stored classifier."""


class _HmmTrainer:
    """Trains an HMM for each label. A window's score is its mean log-likelihood per frame."""

    def __init__(self, data: TrainingSet) -> None:
        self._data = data
        self._frames = data.views.frames

    def cross_validate(self) -> np.ndarray:
        def score(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            queries = self._frames[held_out]
            classes = self._data.classes[training]
            scores = np.zeros((len(held_out), self._data.label_count))
            for label in np.unique(classes):
                scores[:, label] = FactorHmm.fit(self._frames[training[classes == label]]).log_likelihoods(queries)
            return scores / queries.lengths[:, None]

        return self._data.map_folds(score)

    def fit(self) -> Hmms:
        def fit_label(label: int) -> FactorHmm:
            return FactorHmm.fit(self._frames[self._data.classes == label])

        models = self._data.comm.parallel_map(fit_label, self._data.label_count)
        return Hmms(**{name: np.array([getattr(model, name) for model in models]) for name in Hmms.model_fields})


def _hmm_scorer(stored: Hmms) -> Scorer:
    by_label = zip(stored.initial, stored.transitions, stored.means, stored.loadings, stored.noise, strict=True)
    models = [FactorHmm(*arrays) for arrays in by_label]

    def score(views: WindowViews) -> np.ndarray:
        return np.column_stack([model.log_likelihoods(views.frames) / views.frames.lengths for model in models])

    return score


class _EntropyTrainer:
    """Trains a nearest-neighbour classifier by relative entropy, in the stationary subspace."""

    def __init__(self, data: TrainingSet) -> None:
        self._data = data
        self._moments = Moments.of(data.views.frames)

    def cross_validate(self) -> np.ndarray:
        def score(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            classes = self._data.classes[training]
            projection, _ = stationary_subspace(self._moments[training], classes)
            moments = self._moments.projected(projection)
            by_class = _ByClass(classes, self._data.label_count)
            return by_class.scores(RelativeEntropy(moments[training[by_class.order]]).to(moments[held_out]))

        return self._data.map_folds(score)

    def fit(self) -> Gaussians:
        projection, _ = stationary_subspace(self._moments, self._data.classes)
        projection = projection.astype(np.float32)  # as it will be stored
        moments = self._moments.projected(projection)
        return Gaussians(projection=projection, means=moments.means, roots=np.linalg.cholesky(moments.covariances))


def _entropy_scorer(stored: Gaussians, classes: np.ndarray, label_count: int) -> Scorer:
    roots = stored.roots.astype(float)
    by_class = _ByClass(classes, label_count)
    known = RelativeEntropy(Moments(stored.means, np.einsum("nik,njk->nij", roots, roots))[by_class.order])
    return lambda views: by_class.scores(known.to(Moments.of(views.frames, stored.projection)))


class _DtwTrainer:
    """Trains a nearest-neighbour classifier by DTW. Cross-validation chooses the Sakoe-Chiba band."""

    def __init__(self, data: TrainingSet) -> None:
        self._data = data
        self._windows = data.views.stretched
        count, length, _ = self._windows.shape
        max_radius = _MAX_DTW_CELLS // (2 * count * self._windows.size)
        self._radii = list(dict.fromkeys(min(round(share * length), max_radius) for share in _DTW_BANDS))
        self._radius = self._radii[0]

    def cross_validate(self) -> np.ndarray:
        def score(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            by_class = _ByClass(self._data.classes[training], self._data.label_count)
            known = Candidates(self._windows[training[by_class.order]])
            by_radius = (known.squared(self._windows[held_out], radius) for radius in self._radii)
            return np.stack([by_class.scores(distances) for distances in by_radius], axis=1)

        scores = self._data.map_folds(score)  # (windows, radii, labels)
        hits = (scores.argmax(axis=2) == self._data.held_out_classes[:, None]).sum(axis=0)
        best = hits.argmax()
        self._radius = self._radii[best]
        return scores[:, best]

    def fit(self) -> Neighbours:
        return Neighbours(windows=self._windows, radius=self._radius)


def _dtw_scorer(stored: Neighbours, classes: np.ndarray, label_count: int) -> Scorer:
    by_class = _ByClass(classes, label_count)
    known = Candidates(stored.windows[by_class.order])
    return lambda views: by_class.scores(known.squared(views.stretched, stored.radius))


class _ByClass:
    """An order of the known windows in which each class is one run, whose least distance needs no gathering."""

    def __init__(self, classes: np.ndarray, label_count: int) -> None:
        self.order = np.argsort(classes, kind="stable")
        self._borders = np.searchsorted(classes[self.order], range(label_count + 1))

    def scores(self, distances: np.ndarray) -> np.ndarray:
        """Returns minus the logarithm of each row's least distance to each class. The columns are in `order`."""
        nearest = [distances[:, a:b].min(axis=1, initial=_MAX_DISTANCE) for a, b in pairwise(self._borders)]
        return -np.log(np.column_stack(nearest).astype(float) + _MIN_DISTANCE)


class _RocketTrainer:
    """Trains a ridge regression on convolution features. Cross-validation chooses the penalty.

    It is solved in the dual, since there are fewer windows than features.
    """

    def __init__(self, data: TrainingSet) -> None:
        windows = data.views.stretched
        self._data = data
        self._filters = draw_filters(windows, data.seed)
        features = map_chunks(
            data.comm.parallel_map,
            lambda rows: convolution_features(windows[rows], self._filters),
            len(windows),
            _WINDOWS_PER_CHUNK,
        )
        # The features are standardised in place, and without `std`, which would copy them.
        self._means = features.mean(axis=0, dtype=float)
        features -= self._means.astype(np.float32)
        deviations = np.sqrt(np.einsum("nf,nf->f", features, features) / len(features), dtype=float)
        inverses = np.where(deviations > _MIN_FEATURE_DEVIATION, 1 / np.maximum(deviations, _MIN_FEATURE_DEVIATION), 0)
        self._multipliers = inverses / np.sqrt(len(deviations))
        features *= self._multipliers.astype(np.float32)

        self._features = features
        self._gram = (features @ features.T).astype(float)
        self._targets = 2 * np.eye(data.label_count)[data.classes] - 1
        self._penalty = _RIDGE_PENALTIES[0]

    def cross_validate(self) -> np.ndarray:
        def score(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            gram = self._gram[np.ix_(held_out, training)]
            fits = (self._solve(training, penalty) for penalty in _RIDGE_PENALTIES)
            return np.stack([gram @ duals + intercepts for duals, intercepts in fits], axis=1)

        scores = self._data.map_folds(score)  # (windows, penalties, labels)
        targets = 2 * np.eye(self._data.label_count)[self._data.held_out_classes, None] - 1
        best = ((scores - targets) ** 2).sum(axis=(0, 2)).argmin()
        self._penalty = _RIDGE_PENALTIES[best]
        return scores[:, best]

    def fit(self) -> Convolutions:
        duals, intercepts = self._solve(np.arange(len(self._targets)), self._penalty)
        weights = self._features.T @ duals.astype(np.float32) * self._multipliers[:, None]
        return Convolutions(filters=self._filters, weights=np.vstack([weights, intercepts - self._means @ weights]))

    def _solve(self, rows: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the dual coefficients of these windows, and the intercepts, which are not penalised."""
        from scipy.linalg import cho_factor, cho_solve  # slow to import, and only fitting needs it

        system = self._gram[rows][:, rows]
        system.flat[:: len(rows) + 1] += penalty
        root = cho_factor(system.T, overwrite_a=True, check_finite=False)
        solved = cho_solve(root, np.column_stack([self._targets[rows], np.ones(len(rows))]), check_finite=False)
        intercepts = solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
        return solved[:, :-1] - solved[:, -1:] * intercepts, intercepts


def _rocket_scorer(stored: Convolutions) -> Scorer:
    weights = np.ascontiguousarray(stored.weights[:-1].T)
    intercepts = stored.weights[-1]
    return lambda views: ridge_scores(views.stretched, stored.filters, weights) + intercepts


TRAINERS: dict[MemberName, type[MemberTrainer]] = {
    "hmm": _HmmTrainer,
    "entropy": _EntropyTrainer,
    "dtw": _DtwTrainer,
    "convolutions": _RocketTrainer,
}


def load_scorers(classifier: Classifier) -> dict[MemberName, Scorer]:
    """Returns a scorer for each member that a stored classifier has."""
    label_count = len(classifier.labels)
    scorers: dict[MemberName, Scorer] = {}
    if classifier.hmm:
        scorers["hmm"] = _hmm_scorer(classifier.hmm)
    if classifier.entropy:
        scorers["entropy"] = _entropy_scorer(classifier.entropy, classifier.examples, label_count)
    if classifier.dtw:
        scorers["dtw"] = _dtw_scorer(classifier.dtw, classifier.examples, label_count)
    if classifier.convolutions:
        scorers["convolutions"] = _rocket_scorer(classifier.convolutions)
    return scorers
