"""A hidden Markov model whose states emit factor-analysed Gaussians (Saul and Rahim, 2000)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import LEAST_NOISE
from .forward_backward import expect, score
from .weighted_sums import weighted_sums
from .windows import Windows

STATES, FACTORS, ITERATIONS = 6, 2, 20
_LEAST_OCCUPANCY = 1e-6
_EXTRA_COUNT = 0.01


@dataclass(frozen=True)
class FactorHmm:
    """State j emits N(means[j], loadings[j] loadings[j]ᵀ + diag(noise[j])). Frames should be standardised."""

    initial: np.ndarray
    transitions: np.ndarray
    means: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    def __post_init__(self) -> None:
        states, columns, _ = self.loadings.shape
        shapes = self.initial.shape, self.transitions.shape, self.means.shape, self.noise.shape
        if shapes != ((states,), (states, states), (states, columns), (states, columns)):
            raise TercetError(f"an HMM with loadings shaped {self.loadings.shape} cannot have parts shaped {shapes}")

    @classmethod
    def fit(
        cls,
        frames: Windows | Iterable[ArrayLike],
        states: int = STATES,
        factors: int = FACTORS,
        iterations: int = ITERATIONS,
    ) -> Self:
        """By Baum-Welch, from states that divide each window evenly. Nothing is random."""
        frames = Windows.of(frames).complete()
        if states < 1 or factors < 0:
            raise TercetError("an HMM needs 1 state or more, and 0 factors or more")
        model = cls._first(frames, states, min(factors, frames.channels - 1))
        for _ in range(iterations):
            model = model._improved(frames)
        return model

    def log_likelihoods(self, frames: Windows | Iterable[ArrayLike]) -> np.ndarray:
        """Of each window, in total."""
        frames = Windows.of(frames).complete()
        if frames.channels != self.means.shape[1]:
            raise TercetError(f"the frames have {frames.channels} columns, and the HMM {self.means.shape[1]}")
        return score(frames, *self._terms)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, ...]:
        """By Woodbury's identity, a frame costs columns times factors and not columns squared."""
        loadings, precisions = self.loadings.astype(float), 1 / self.noise.astype(float)
        weighted = loadings.mT * precisions[:, None]
        root = np.linalg.cholesky(np.eye(loadings.shape[2]) + weighted @ loadings)
        peaks = np.log(precisions / (2 * np.pi)).sum(axis=1) / 2 - np.log(root.diagonal(0, 1, 2)).sum(axis=1)
        terms = self.initial, self.transitions, self.means, precisions, np.linalg.solve(root, weighted), peaks
        return tuple(np.ascontiguousarray(term, float) for term in terms)

    @classmethod
    def _first(cls, frames: Windows, states: int, factors: int) -> Self:
        starts, lengths = (np.repeat(each, frames.lengths) for each in (frames.borders[:-1], frames.lengths))
        owners = (np.arange(len(starts)) - starts) * states // lengths
        # A window shorter than the chain leaves states without frames, and they start from them all.
        shares = [frames.values[owners == state] if state in owners else frames.values for state in range(states)]
        means = np.array([share.mean(axis=0) for share in shares])
        covariances = np.array([(s - mean).T @ (s - mean) / len(s) for s, mean in zip(shares, means, strict=True)])
        spreads, directions = np.linalg.eigh(covariances)
        loadings = (directions * np.sqrt(spreads.clip(0) / 2)[:, None])[:, :, ::-1][:, :, :factors]
        noise = np.maximum(covariances.diagonal(0, 1, 2) - (loadings**2).sum(axis=2), LEAST_NOISE)
        return cls(np.full(states, 1 / states), 0.8 * np.eye(states) + 0.2 / states, means, loadings, noise)

    def _improved(self, frames: Windows) -> Self:
        occupancy, moves = expect(frames, *self._terms)
        totals = occupancy.sum(axis=1)
        is_idle = totals < _LEAST_OCCUPANCY
        identity, weighted = np.eye(self.loadings.shape[2]), self.loadings.mT / self.noise[:, None]
        beta = np.linalg.solve(identity + weighted @ self.loadings, weighted)

        # A state's covariance is needed only on its diagonal and times beta, so it is never formed.
        sums = weighted_sums(frames, occupancy, beta) / np.where(is_idle, 1, totals)[:, None, None]
        means = sums[:, 0]
        variances, explained = sums[:, 1] - means**2, sums[:, 2:] - beta @ means[..., None] * means[:, None]
        loadings = np.linalg.solve(identity - beta @ self.loadings + explained @ beta.mT, explained).mT
        noise = np.maximum(variances - (loadings * explained.mT).sum(axis=2), LEAST_NOISE)
        for new, old in ((means, self.means), (loadings, self.loadings), (noise, self.noise)):
            new[is_idle] = old[is_idle]
        firsts, moves = occupancy[:, frames.borders[:-1]].sum(axis=1) + _EXTRA_COUNT, moves + _EXTRA_COUNT
        return type(self)(firsts / firsts.sum(), moves / moves.sum(axis=1, keepdims=True), means, loadings, noise)
