"""Windows as Gaussians: their stationary subspace (Hara et al., 2012), and the relative entropy between them.

The kernels here avoid BLAS, whose sums depend on the batch, so a window's result is the same whatever comes with it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ..bars.tables import ArrayTable
from ..dtw.simd import address, aligned_floats
from ..jit import compiled, compiled_with, kernel
from .simd import GAUSSIAN_LANES, entropy_lanes
from .windows import RaggedWindows

_RIDGE = 1e-3  # added to the frames' variances, so that every covariance can be inverted
_KEPT_SHARE = 0.75
_BLOCKS_AT_ONCE = 16  # their terms stay in the cache for all the queries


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


class RelativeEntropy:
    """Compares windows with known ones, by the mean of the two Kullback-Leibler divergences of their Gaussians.

    >>> known = RelativeEntropy(Moments.of([[0, 1, 0, 1], [0, 9, 0, 9]]))
    >>> known.to(Moments.of([[8, 1, 8, 1]])).argmin(axis=1).tolist()
    [1]
    """

    def __init__(self, known: Moments) -> None:
        self._count, self._size = known.means.shape
        terms = _terms_of(known)
        blocks = -(-self._count // GAUSSIAN_LANES)
        self._blocks = _aligned((blocks, terms.shape[1], GAUSSIAN_LANES))
        self._blocks[:] = np.resize(terms, (blocks, GAUSSIAN_LANES, terms.shape[1])).mT

    def to(self, queries: Moments) -> np.ndarray:
        """Returns the relative entropies, shaped (queries, known windows). None is negative."""
        if queries.means.shape[1] != self._size:
            raise TercetError(f"the windows have {queries.means.shape[1]} directions, and the known ones {self._size}")
        entropies = _aligned((len(queries), len(self._blocks) * GAUSSIAN_LANES))
        _fill_entropies(_terms_of(queries), self._blocks, self._size, entropies)
        return entropies[:, : self._count]


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    return aligned_floats(2 * math.prod(shape)).view(float).reshape(shape)


def _terms_of(moments: Moments) -> np.ndarray:
    """Returns a row for each Gaussian, as `entropy_lanes` takes it."""
    covariances = np.ascontiguousarray(moments.covariances, float)
    precisions = covariances.copy()
    _invert(precisions)
    count, size = moments.means.shape
    is_lower = np.tri(size, dtype=bool)
    terms = np.empty((count, size * (size + 2)))
    terms[:, :size] = moments.means
    terms[:, size::2] = covariances[:, is_lower]
    terms[:, size + 1 :: 2] = precisions[:, is_lower]
    return terms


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
def _fill_entropies(queries: np.ndarray, blocks: np.ndarray, size: int, out: np.ndarray) -> None:
    terms = queries.shape[1]
    for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
        for query in range(len(queries)):
            for block in range(first, min(first + _BLOCKS_AT_ONCE, len(blocks))):
                entropy_lanes(
                    address(queries, query * terms),
                    address(blocks, block * terms * GAUSSIAN_LANES),
                    size,
                    address(out, query * out.shape[1] + block * GAUSSIAN_LANES),
                )
