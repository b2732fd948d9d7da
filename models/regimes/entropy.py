"""Relative entropy between windows: the mean of both Kullback-Leibler divergences of their Gaussians."""

import numpy as np

from ...schemas.errors import TercetError
from ..kernels import compiled, compiled_with
from .subspace import Moments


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
            scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1
            for column in range(size):
                matrix[pivot, column] *= scale
            for row in range(size):
                if row != pivot:
                    share, matrix[row, pivot] = matrix[row, pivot], 0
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
                covariance, precision = covariances[window, one, other], precisions[window, one, other]
                mean, other_mean = means[window, one], means[window, other]
                theirs, their_others = known_means[one], known_means[other]
                their_covariances, their_precisions = known_covariances[one, other], known_precisions[one, other]
                for known in range(len(own)):
                    shift = (mean - theirs[known]) * (other_mean - their_others[known])
                    own[known] += times * (
                        precision * (their_covariances[known] + shift) + their_precisions[known] * (covariance + shift)
                    )
