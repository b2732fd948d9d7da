"""The members of a classifier. Each scores every label for every window: higher is likelier, on a scale of its own."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...schemas.library.regimes import Classifier, Convolutions, Gaussians, Hmms, Neighbours, Scaling
from ...schemas.settings.regimes import MemberName
from ..dtw import Candidates
from .convolutions import convolution_features, ridge_scores
from .entropy import RelativeEntropy
from .frames import frames_of, trends_for
from .hmm import FactorHmm
from .subspace import Moments
from .trends import Trends
from .windows import Windows

_LEAST_DISTANCE, _MOST_DISTANCE = 1e-9, 1e30


class Views:
    """Windows in the forms that members take, each made when it is first asked for."""

    def __init__(self, windows: Windows, length: int, channels: Scaling, columns: Scaling | None) -> None:
        """Without `columns`, the frames are standardised by their own statistics."""
        self.windows, self._length = windows.filled(channels.levels), length
        self._channels, self.columns = channels, columns

    @cached_property
    def trends(self) -> Trends:
        return trends_for(self.windows, self._length)

    @cached_property
    def frames(self) -> Windows:
        frames = frames_of(self.windows, self.trends, self._length)
        self.columns = self.columns or frames.scaling()
        return frames.standardised(self.columns)

    @cached_property
    def shapes(self) -> np.ndarray:
        return self.windows.standardised(self._channels).stretched(self._length)


Member = Callable[[Views], np.ndarray]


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
    weights, intercepts = np.ascontiguousarray(part.weights[:-1].T), part.weights[-1]
    return lambda views: ridge_scores(convolution_features(views.shapes, part.filters), weights) + intercepts
