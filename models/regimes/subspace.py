"""The directions in which windows of one class stay alike: stationary subspace analysis (Hara et al., 2012)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ..bars.batches import Table
from ..kernels import compiled
from .windows import Windows

_EXTRA_VARIANCE = 1e-3
_KEPT_SHARE = 0.75


@dataclass(frozen=True)
class Moments(Table):
    """Windows as Gaussians."""

    means: np.ndarray
    covariances: np.ndarray

    def __post_init__(self) -> None:
        if self.means.ndim != 2 or self.covariances.shape != (*self.means.shape, self.means.shape[1]):
            raise TercetError(
                f"means shaped {self.means.shape} do not suit covariances shaped {self.covariances.shape}"
            )

    @classmethod
    def of(cls, frames: Windows | Iterable[ArrayLike], projection: np.ndarray | None = None) -> Self:
        """Of each window's frames, which should be standardised, or of their projection (columns, directions)."""
        frames = Windows.of(frames).complete()
        basis = np.ascontiguousarray(np.eye(frames.channels) if projection is None else projection, float)
        if basis.ndim != 2 or len(basis) != frames.channels:
            raise TercetError(f"a projection shaped {basis.shape} does not suit frames of {frames.channels} columns")
        size = basis.shape[1]
        means, covariances = np.zeros((len(frames), size)), np.zeros((len(frames), size, size))
        _accumulate(frames.values, frames.borders, basis, np.empty((frames.lengths.max(), size)), means, covariances)
        return cls(means, covariances + _EXTRA_VARIANCE * np.einsum("ci,cj->ij", basis, basis))

    def projected(self, projection: np.ndarray) -> Self:
        """For fitting: this is quicker than starting from the frames, but uses BLAS."""
        return type(self)(self.means @ projection, projection.T @ self.covariances @ projection)


def stationary_subspace(moments: Moments, classes: ArrayLike, kept: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The `kept` steadiest directions as columns, by default three in four, and how unsteady every direction is."""
    mean_shifts, spread_shifts = moments.means.astype(float), moments.covariances.astype(float)
    for own in np.unique(classes):
        rows = np.asarray(classes) == own
        mean_shifts[rows] -= mean_shifts[rows].mean(axis=0)
        spread_shifts[rows] -= spread_shifts[rows].mean(axis=0)
    whiten = np.linalg.inv(np.linalg.cholesky(moments.covariances.mean(axis=0)))
    mean_shifts, spread_shifts = mean_shifts @ whiten.T, whiten @ spread_shifts @ whiten.T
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
        first, length = borders[window], borders[window + 1] - borders[window]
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
