"""The directions in which windows of one class stay alike: stationary subspace analysis (Hara et al., 2012)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ..bars.tables import ArrayTable
from ..jit import compiled, compiled_with
from .windows import RaggedWindows

_EXTRA_VARIANCE = 1e-3
_KEPT_SHARE = 0.75


@dataclass(frozen=True)
class Moments(ArrayTable):
    """Windows as Gaussians."""

    means: np.ndarray
    covariances: np.ndarray

    def __post_init__(self) -> None:
        if self.means.ndim != 2 or self.covariances.shape != (*self.means.shape, self.means.shape[1]):
            raise TercetError(
                f"means shaped {self.means.shape} do not suit covariances shaped {self.covariances.shape}"
            )

    @classmethod
    def of(cls, frames: RaggedWindows | Iterable[ArrayLike], projection: np.ndarray | None = None) -> Self:
        """Of each window's frames, which should be standardised, or of their projection (columns, directions)."""
        frames = RaggedWindows.of(frames).complete()
        basis = np.ascontiguousarray(np.eye(frames.channels) if projection is None else projection, float)
        if basis.ndim != 2 or len(basis) != frames.channels:
            raise TercetError(f"a projection shaped {basis.shape} does not suit frames of {frames.channels} columns")
        size = basis.shape[1]
        means = np.zeros((len(frames), size))
        covariances = np.zeros((len(frames), size, size))
        _accumulate(frames.values, frames.borders, basis, np.empty((frames.lengths.max(), size)), means, covariances)
        return cls(means, covariances + _EXTRA_VARIANCE * np.einsum("ci,cj->ij", basis, basis))

    def projected(self, projection: np.ndarray) -> Self:
        """For fitting: this is quicker than starting from the frames, but uses BLAS."""
        return type(self)(self.means @ projection, projection.T @ self.covariances @ projection)


def stationary_subspace(moments: Moments, classes: ArrayLike, kept: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The `kept` steadiest directions as columns, by default three in four, and how unsteady every direction is."""
    mean_shifts = moments.means.astype(float)
    spread_shifts = moments.covariances.astype(float)
    for own in np.unique(classes):
        rows = np.asarray(classes) == own
        mean_shifts[rows] -= mean_shifts[rows].mean(axis=0)
        spread_shifts[rows] -= spread_shifts[rows].mean(axis=0)
    whiten = np.linalg.inv(np.linalg.cholesky(moments.covariances.mean(axis=0)))
    mean_shifts = mean_shifts @ whiten.T
    spread_shifts = whiten @ spread_shifts @ whiten.T
    scatter = mean_shifts.T @ mean_shifts + (spread_shifts @ spread_shifts).sum(axis=0) / 2
    unsteadiness, directions = np.linalg.eigh(scatter / len(moments))
    return (whiten.T @ directions)[:, : kept or int(np.ceil(_KEPT_SHARE * len(whiten)))], unsteadiness


@compiled
def _accumulate(
    frames: np.ndarray,
    borders: np.ndarray,
    basis: np.ndarray,
    seen: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
) -> None:
    size = basis.shape[1]
    for window in range(len(means)):
        first = borders[window]
        length = borders[window + 1] - borders[window]
        for time in range(length):
            for direction in range(size):
                total = 0.0
                for column in range(len(basis)):
                    total += frames[first + time, column] * basis[column, direction]
                seen[time, direction] = total
                means[window, direction] += total / length
        for time in range(length):
            for one in range(size):
                share = (seen[time, one] - means[window, one]) / length
                for other in range(size):
                    covariances[window, one, other] += share * (seen[time, other] - means[window, other])


# MERGED models/regimes/entropy.py: Relative entropy between windows: the mean of both Kullback-Leibler divergences of their Gaussians.


class RelativeEntropy:
    """Holds known windows, to compare others with. The nearest gives the label: `labels[entropy.to(new).argmin(1)]`."""

    def __init__(self, known: Moments) -> None:
        # Windows go innermost, one to a SIMD lane.
        self._known = [np.ascontiguousarray(np.moveaxis(part, 0, -1)) for part in _with_precisions(known)]

    def to(self, asked: Moments) -> np.ndarray:
        """(asked, known), none negative."""
        size, count = self._known[0].shape
        if asked.means.shape[1] != size:
            raise TercetError(f"the windows have {asked.means.shape[1]} directions, and the known ones {size}")
        sums = np.zeros((len(asked), count))
        means, covariances, precisions = self._known
        _compare(*_with_precisions(asked), means, covariances, precisions, sums)
        return np.maximum((sums - 2 * size) / 4, 0)


def _with_precisions(moments: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    means, covariances = (np.ascontiguousarray(part, float) for part in (moments.means, moments.covariances))
    precisions = covariances.copy()
    _invert(precisions)
    return means, covariances, precisions


@compiled_with(error_model="numpy")
def _invert(matrices: np.ndarray) -> None:
    """In place, by Gauss-Jordan. Covariances need no search for pivots."""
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
                    share = matrix[row, pivot]
                    matrix[row, pivot] = 0
                    for column in range(size):
                        matrix[row, column] -= share * matrix[pivot, column]


@compiled
def _compare(
    means: np.ndarray,
    covariances: np.ndarray,
    precisions: np.ndarray,
    known_means: np.ndarray,
    known_covariances: np.ndarray,
    known_precisions: np.ndarray,
    sums: np.ndarray,
) -> None:
    for window in range(len(means)):
        own = sums[window]
        for one in range(means.shape[1]):
            for other in range(one + 1):
                times = 1.0 if one == other else 2.0
                covariance = covariances[window, one, other]
                precision = precisions[window, one, other]
                mean = means[window, one]
                other_mean = means[window, other]
                theirs = known_means[one]
                their_others = known_means[other]
                their_covariances = known_covariances[one, other]
                their_precisions = known_precisions[one, other]
                for known in range(len(own)):
                    shift = (mean - theirs[known]) * (other_mean - their_others[known])
                    own[known] += times * (
                        precision * (their_covariances[known] + shift) + their_precisions[known] * (covariance + shift)
                    )
