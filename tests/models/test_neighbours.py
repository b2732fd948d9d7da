"""The DTW neighbour search among a library's episodes."""

import numpy as np
import pytest

from tercet.models.bars.normalise import anchored, quantise
from tercet.models.decisions.neighbours import DtwNeighbours
from tercet.models.dtw import distances
from tercet.schemas.library import Episodes

LENGTHS = (6, 8, 16)
RADII = (1, 1, 2)


def random_episodes(rng, columns, count=300):
    return Episodes(
        series=np.zeros(count),
        times_us=np.arange(count),
        outcomes=rng.integers(0, 3, count),
        surprises=rng.standard_normal((count, 3)),
        windows=[anchored(rng.standard_normal((count, columns, length))) for length in LENGTHS],
        contexts=quantise(rng.standard_normal((count, 2))),
        neighbours=[8, 16, 32, 8, 5],
    )


def naive_distances(episodes, layers, contexts):
    """For each of the five views, (rows, episodes)."""
    a, b, c = (
        distances(anchored(layer[:, :, -length:]), windows, radius) ** 2 / length
        for layer, length, windows, radius in zip(layers, LENGTHS, episodes.windows, RADII, strict=True)
    )
    all_layers = 0.3 * a + b + c
    return [a, b, c, all_layers, all_layers + np.square(contexts[:, None] - episodes.contexts).sum(axis=2)]


@pytest.mark.parametrize("columns", [1, 3])
def test_votes_equal_those_of_a_naive_search(columns):
    rng = np.random.default_rng(columns)
    episodes = random_episodes(rng, columns)
    layers = rng.standard_normal((3, 20, columns, 24))
    contexts = quantise(rng.standard_normal((20, 2)))
    excluded = np.sort(rng.integers(0, 150, (20, 2)), axis=1)
    votes = DtwNeighbours(episodes).vote(layers, contexts, excluded)

    views = naive_distances(episodes, layers, contexts)
    for view, view_distances in enumerate(views):
        for row, (start, stop) in enumerate(excluded):
            ranked = [index for index in np.argsort(view_distances[row]) if not start <= index < stop]
            nearest = ranked[: episodes.neighbours[view]]
            shares = np.bincount(episodes.outcomes[nearest], minlength=3) / len(nearest)
            assert votes.shares[row, view] == pytest.approx(shares)
            assert votes.residuals[row, view] == pytest.approx(episodes.surprises[nearest].mean(axis=0), abs=1e-5)
            if view == len(views) - 1:
                assert votes.closest[row].tolist() == nearest[:3]
