"""Each member on trial: its scores for training windows that it has not seen, and then its fit to them all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ...schemas.library.regimes import Convolutions, Gaussians, Hmms, Neighbours
from ...schemas.settings.regimes import MemberName
from ..dtw import Candidates
from ..spread import Spread, in_pieces
from .convolutions import convolution_features, draw_filters
from .entropy import RelativeEntropy
from .folds import Fold
from .hmm import FactorHmm
from .members import Views, nearness
from .subspace import Moments, stationary_subspace

_PIECE = 64
_BANDS = (0.1, 0.03, 0.0, 0.3)  # as shares of the length. The first wins a tie
_MOST_CELLS = 5 * 10**10  # that one band may cost, over all pairs of windows
_PENALTIES = (0.003, 0.03, 0.3)  # of the ridge, beside features that are scaled to a total variance of 1


@dataclass(frozen=True)
class Lesson:
    views: Views
    classes: np.ndarray
    labels: int
    folds: list[Fold]
    spread: Spread
    seed: int

    def by_fold(self, task: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """The scores of each fold's held-out windows, one fold after another."""
        return np.concatenate(self.spread(lambda fold: task(*self.folds[fold]), len(self.folds)))

    @cached_property
    def truth(self) -> np.ndarray:
        return np.concatenate([self.classes[fold.held_out] for fold in self.folds])


class Trial(Protocol):
    def __init__(self, lesson: Lesson) -> None: ...

    def held_out_scores(self) -> np.ndarray: ...

    def fitted(self) -> Any: ...


class HmmTrial:
    def __init__(self, lesson: Lesson) -> None:
        self._lesson, self._frames = lesson, lesson.views.frames

    def held_out_scores(self) -> np.ndarray:
        def task(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            asked, scores = self._frames[held_out], np.zeros((len(held_out), self._lesson.labels))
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
    def __init__(self, lesson: Lesson) -> None:
        self._lesson, self._moments = lesson, Moments.of(lesson.views.frames)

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

    def __init__(self, lesson: Lesson) -> None:
        self._lesson, self._shapes = lesson, lesson.views.shapes
        count, length, _ = self._shapes.shape
        widest = _MOST_CELLS // (2 * count * self._shapes.size)
        self._radii = list(dict.fromkeys(min(round(share * length), widest) for share in _BANDS))
        self._radius = self._radii[0]

    def held_out_scores(self) -> np.ndarray:
        def task(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            known, classes = Candidates(self._shapes[training]), self._lesson.classes[training]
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

    def __init__(self, lesson: Lesson) -> None:
        self._lesson, shapes = lesson, lesson.views.shapes
        self._filters = filters = draw_filters(shapes, lesson.seed)
        features = in_pieces(
            lesson.spread, lambda rows: convolution_features(shapes[rows], filters), len(shapes), _PIECE
        )
        self._levels = features.mean(axis=0, dtype=float)
        features -= self._levels.astype(np.float32)
        scales = np.sqrt(np.einsum("nf,nf->f", features, features) / len(features), dtype=float)  # std would copy them
        self._gains = np.where(scales > 1e-4, 1 / np.maximum(scales, 1e-4), 0) / np.sqrt(len(scales))
        features *= self._gains.astype(np.float32)
        self._features, self._products = features, (features @ features.T).astype(float)
        self._targets = 2 * np.eye(lesson.labels)[lesson.classes] - 1
        self._penalty = _PENALTIES[0]

    def held_out_scores(self) -> np.ndarray:
        def task(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            products, fits = self._products[np.ix_(held_out, training)], (self._solve(training, p) for p in _PENALTIES)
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


TRIALS: dict[MemberName, type[Trial]] = {
    "hmm": HmmTrial,
    "entropy": EntropyTrial,
    "dtw": DtwTrial,
    "convolutions": ConvolutionTrial,
}
