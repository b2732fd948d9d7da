"""Chooses each layer's window length and number of neighbours by validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..dtw import Candidates
from ..nearest import nearest
from ..spread import Spread
from ..windows.shapes import anchored, band_radius

_LENGTH_SHARES = (1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1)
_NEIGHBOURS = np.array([8, 16, 32, 48])
_QUERIES = 2048


class Tuning(NamedTuple):
    lengths: list[int]
    neighbours: list[int]
    """For each view. Those across layers take the fewest of any layer, as episodes alike in all three are rarer."""


def tune(
    layers: Sequence[np.ndarray], actual: np.ndarray, episodes: np.ndarray, hidden: np.ndarray, spread: Spread
) -> Tuning:
    """`episodes` are the rows that are remembered, and `hidden` the range of them that each row must not see."""
    lengths = sorted({max(3, round(share * layers[0].shape[2])) for share in _LENGTH_SHARES})
    queries = np.unique(np.linspace(0, len(actual) - 1, _QUERIES).astype(int))
    happened = np.eye(actual.max() + 1)[actual]
    choices = np.minimum(_NEIGHBOURS, max(1, len(episodes) // 4))

    def losses(task: int) -> np.ndarray:
        columns, length = layers[task % 3], lengths[task // 3]
        packed = Candidates(anchored(columns[episodes, :, -length:]))
        loss = np.zeros(len(choices))
        for rows in np.array_split(queries, 16):
            distances = packed.squared(anchored(columns[rows, :, -length:]), band_radius(length))
            for row, (start, stop) in enumerate(hidden[rows].tolist()):
                distances[row, start:stop] = np.inf
            tallies = happened[episodes[nearest(distances, choices.max())]].cumsum(axis=1)[:, choices - 1]
            loss += np.square(tallies / choices[:, None] - happened[rows, None]).sum(axis=(0, 2))
        return loss

    table = np.array(spread(losses, 3 * len(lengths))).reshape(len(lengths), 3, len(choices))
    best = [np.unravel_index(table[:, layer].argmin(), table[:, layer].shape) for layer in range(3)]
    neighbours = [int(choices[count]) for _, count in best]
    return Tuning([lengths[length] for length, _ in best], neighbours + [min(neighbours)] * 2)
