"""Trains one network for each fold, after choosing how sparse they should be."""

from typing import NamedTuple

import numpy as np

from ...models.folds import Folds
from ...models.fusion import network
from ..team import Team

_SPARSITIES = (0.02, 0.06, 0.15, 0.3)
_FEW_EXAMPLES = 8000  # below this, one fold is too noisy to choose by, and two are cheap


class Networks(NamedTuple):
    centre: np.ndarray
    weights: list[np.ndarray]
    sparsity: float
    held_out: np.ndarray
    """Each example's scores from the one member that did not see it."""


def fit_networks(
    features: np.ndarray, happened: np.ndarray, moves: np.ndarray, folds: Folds, seed: int, team: Team
) -> Networks:
    centre = features.mean(axis=0, dtype=float).astype(np.float32)
    features, (count, classes) = features - centre, happened.shape
    targets = happened.astype(np.float32), (moves / (moves.std() or 1)).astype(np.float32)

    def train(fold: int, sparsity: float) -> np.ndarray:
        return network.train(features, *targets, np.flatnonzero(folds.training(fold)), sparsity, seed + fold)

    def score(member: np.ndarray, fold: int) -> np.ndarray:
        return network.predict(network.assemble([member], len(centre), classes), features[folds.of_row == fold])

    def loss(task: int) -> np.ndarray:
        fold, choice = divmod(task, len(_SPARSITIES))
        said = network.softmax(score(train(fold, _SPARSITIES[choice]), fold))
        return -np.log((said * happened[folds.of_row == fold]).sum(axis=1) + 1e-6).sum(keepdims=True)

    team.progress.stage("choosing how much the networks may learn")
    losses = np.reshape(
        team.spread(loss, len(_SPARSITIES) * (2 if count < _FEW_EXAMPLES else 1)), (-1, len(_SPARSITIES))
    )
    sparsity = _SPARSITIES[losses.sum(axis=0).argmin()]
    team.progress.stage("training the networks")
    members = team.spread(lambda fold: train(fold, sparsity), folds.count)
    held_out = np.empty((count, classes))
    for fold, member in enumerate(members):
        held_out[folds.of_row == fold] = score(member, fold)
    return Networks(centre, network.assemble(members, len(centre), classes), sparsity, held_out)
