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
    (votes,) = DtwNeighbours(episodes).vote(layers, [contexts], excluded)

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


def test_pooled_questions_get_exactly_the_votes_of_their_own_search():
    rng = np.random.default_rng(0)
    pool = random_episodes(rng, 1, count=600)
    tied = [np.tile(windows[:150], (4, 1, 1)) for windows in pool.windows]
    questions = []
    contexts = []
    for share, context_columns in ((1, 2), (0.9, 3), (0.3, 1), (0.005, 2)):
        rows = np.sort(rng.permutation(600)[: int(600 * share)])
        questions.append(
            Episodes(
                series=pool.series[rows],
                times_us=rows,
                outcomes=rng.integers(0, 2, len(rows)),
                surprises=rng.standard_normal((len(rows), 2)),
                windows=[windows[rows] for windows in tied],
                contexts=quantise(rng.integers(0, 2, (len(rows), context_columns))),
                neighbours=rng.choice([1, 8, 48], 5).tolist(),
            )
        )
        contexts.append(quantise(rng.integers(0, 2, (70, context_columns))))
    layers = rng.standard_normal((3, 70, 1, 24))

    together = DtwNeighbours(*questions).vote(layers, contexts)
    for episodes, own_contexts, votes in zip(questions, contexts, together, strict=True):
        (alone,) = DtwNeighbours(episodes).vote(layers, [own_contexts])
        np.testing.assert_equal(vars(votes), vars(alone))
