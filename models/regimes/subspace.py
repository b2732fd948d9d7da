"""Windows as Gaussians: their stationary subspace (Hara et al., 2012), and the relative entropy between them.

The kernels here avoid BLAS, whose sums depend on the batch, so a window's result is the same whatever comes with it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ..bars.tables import ArrayTable
from ..jit import compiled, compiled_with, kernel
from .windows import RaggedWindows

_RIDGE = 1e-3  # added to the frames' variances, so that every covariance can be inverted
_KEPT_SHARE = 0.75
_KNOWN_AT_ONCE = 256  # their terms stay in the cache for all the queries


@dataclass(frozen=True)
class Moments(ArrayTable):
    """The mean and covariance of each window's frames.

    >>> Moments.of([[1, 3], [5, 5]]).means.tolist()
    [[2.0], [5.0]]
    """

    means: np.ndarray
    covariances: np.ndarray

    def __post_init__(self) -> None:
        if self.means.ndim != 2 or self.covariances.shape != (*self.means.shape, self.means.shape[1]):
            raise TercetError(
                f"means shaped {self.means.shape} do not suit covariances shaped {self.covariances.shape}"
            )

    @classmethod
    def of(cls, frames: RaggedWindows | Iterable[ArrayLike], projection: np.ndarray | None = None) -> Self:
        """Returns the moments of standardised frames, after a `projection` shaped (columns, directions) if given."""
        frames = RaggedWindows.of(frames).require_complete()
        basis = np.ascontiguousarray(np.eye(frames.channels) if projection is None else projection, float)
        if basis.ndim != 2 or len(basis) != frames.channels:
            raise TercetError(f"a projection shaped {basis.shape} does not suit frames of {frames.channels} columns")
        size = basis.shape[1]
        means = np.zeros((len(frames), size))
        covariances = np.zeros((len(frames), size, size))
        _add_moments(frames.values, frames.offsets, basis, np.empty((frames.lengths.max(), size)), means, covariances)
        return cls(means, covariances + _RIDGE * np.einsum("ci,cj->ij", basis, basis))

    def projected(self, projection: np.ndarray) -> Self:
        """Returns the moments of the projected frames. It is quicker than `of` but uses BLAS, so it is for fitting."""
        return type(self)(self.means @ projection, projection.T @ self.covariances @ projection)


@compiled
def _add_moments(
    frames: np.ndarray,
    offsets: np.ndarray,
    basis: np.ndarray,
    projected: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
) -> None:
    size = basis.shape[1]
    for window in range(len(means)):
        first = offsets[window]
        length = offsets[window + 1] - first
        for time in range(length):
            for direction in range(size):
                total = 0.0
                for column in range(len(basis)):
                    total += frames[first + time, column] * basis[column, direction]
                projected[time, direction] = total
                means[window, direction] += total / length
        for time in range(length):
            for i in range(size):
                weight = (projected[time, i] - means[window, i]) / length
                for j in range(size):
                    covariances[window, i, j] += weight * (projected[time, j] - means[window, j])


def stationary_subspace(moments: Moments, classes: ArrayLike, kept: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Finds the directions in which windows of one class differ least.

    Returns the `kept` most stationary directions as columns, by default three in four, and the non-stationarity of
    every direction, in rising order.
    """
    mean_shifts = moments.means.astype(float)
    covariance_shifts = moments.covariances.astype(float)
    for label in np.unique(classes):
        rows = np.asarray(classes) == label
        mean_shifts[rows] -= mean_shifts[rows].mean(axis=0)
        covariance_shifts[rows] -= covariance_shifts[rows].mean(axis=0)
    whitening = np.linalg.inv(np.linalg.cholesky(moments.covariances.mean(axis=0)))
    mean_shifts = mean_shifts @ whitening.T
    covariance_shifts = whitening @ covariance_shifts @ whitening.T
    scatter = mean_shifts.T @ mean_shifts + (covariance_shifts @ covariance_shifts).sum(axis=0) / 2
    non_stationarity, directions = np.linalg.eigh(scatter / len(moments))
    kept = kept or int(np.ceil(_KEPT_SHARE * len(whitening)))
    return (whitening.T @ directions)[:, :kept], non_stationarity


class _GaussianTerms(NamedTuple):
    """What the divergence needs of some Gaussians."""

    means: np.ndarray
    covariances: np.ndarray
    precisions: np.ndarray


class RelativeEntropy:
    """Compares windows with known ones, by the mean of the two Kullback-Leibler divergences of their Gaussians.

    >>> known = RelativeEntropy(Moments.of([[0, 1, 0, 1], [0, 9, 0, 9]]))
    >>> known.to(Moments.of([[8, 1, 8, 1]])).argmin(axis=1).tolist()
    [1]
    """

    def __init__(self, known: Moments) -> None:
        # The known windows go on the last axis, one to a SIMD lane.
        self._known = _GaussianTerms(*(np.ascontiguousarray(np.moveaxis(term, 0, -1)) for term in _terms_of(known)))

    def to(self, queries: Moments) -> np.ndarray:
        """Returns the relative entropies, shaped (queries, known windows). None is negative."""
        size, count = self._known.means.shape
        if queries.means.shape[1] != size:
            raise TercetError(f"the windows have {queries.means.shape[1]} directions, and the known ones {size}")
        entropies = np.empty((len(queries), count))
        _fill_entropies(_terms_of(queries), self._known, entropies)
        return entropies


def _terms_of(moments: Moments) -> _GaussianTerms:
    covariances = np.ascontiguousarray(moments.covariances, float)
    precisions = covariances.copy()
    _invert(precisions)
    return _GaussianTerms(np.ascontiguousarray(moments.means, float), covariances, precisions)


@compiled_with(error_model="numpy")
def _invert(matrices: np.ndarray) -> None:
    """Inverts each matrix in place, by Gauss-Jordan elimination. Covariances need no pivoting."""
    size = matrices.shape[1]
    for index in range(len(matrices)):
        matrix = matrices[index]
        for pivot in range(size):
            scale = 1 / matrix[pivot, pivot]
            matrix[pivot, pivot] = 1
            for column in range(size):
                matrix[pivot, column] *= scale
            for row in range(size):
                if row != pivot:
                    multiple = matrix[row, pivot]
                    matrix[row, pivot] = 0
                    for column in range(size):
                        matrix[row, column] -= multiple * matrix[pivot, column]


@kernel
def _fill_entropies(queries: _GaussianTerms, known: _GaussianTerms, out: np.ndarray) -> None:
    """Sums tr(P₁(C₂ + ddᵀ)) + tr(P₂(C₁ + ddᵀ)) for each pair, where d is the difference of their means."""
    means, covariances, precisions = queries
    size = means.shape[1]
    for first in range(0, out.shape[1], _KNOWN_AT_ONCE):
        for query in range(len(means)):
            traces = out[query][first : first + _KNOWN_AT_ONCE]
            for lane in range(len(traces)):
                traces[lane] = 0.0
            for i in range(size):
                for j in range(i + 1):
                    multiplicity = 1.0 if i == j else 2.0  # the matrices are symmetric
                    covariance = covariances[query, i, j]
                    precision = precisions[query, i, j]
                    mean_i = means[query, i]
                    mean_j = means[query, j]
                    known_means_i = known.means[i][first:]
                    known_means_j = known.means[j][first:]
                    known_covariances = known.covariances[i, j][first:]
                    known_precisions = known.precisions[i, j][first:]
                    for lane in range(len(traces)):
                        shift = (mean_i - known_means_i[lane]) * (mean_j - known_means_j[lane])
                        one_way = precision * (known_covariances[lane] + shift)
                        traces[lane] += multiplicity * (one_way + known_precisions[lane] * (covariance + shift))
            for lane in range(len(traces)):
                traces[lane] = max((traces[lane] - 2 * size) * 0.25, 0.0)
