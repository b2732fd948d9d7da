import numpy as np
import pytest

from tercet.models.bars.normalise import anchored, quantise, standardised
from tercet.models.decisions.neighbours import DtwNeighbours
from tercet.models.dtw import distances
from tercet.schemas.library import Episodes


@pytest.mark.parametrize("columns", [1, 3])
def test_votes_equal_their_obvious_twin(columns):
    rng = np.random.default_rng(columns)
    count = 300
    lengths = (6, 8, 16)
    voters = [8, 16, 32, 8, 5]
    episodes = Episodes(
        series=np.zeros(count),
        times_us=np.arange(count),
        outcomes=rng.integers(0, 3, count),
        surprises=rng.standard_normal((count, 3)),
        windows=[anchored(rng.standard_normal((count, columns, length))) for length in lengths],
        contexts=quantise(rng.standard_normal((count, 2))),
        neighbours=voters,
    )
    layers = rng.standard_normal((3, 20, columns, 24))
    contexts = quantise(rng.standard_normal((20, 2)))
    hidden = np.sort(rng.integers(0, 150, (20, 2)), axis=1)
    found = DtwNeighbours(episodes).vote(layers, contexts, hidden)

    a, b, c = (
        distances(anchored(layer[:, :, -length:]), windows, radius) ** 2 / length
        for layer, length, windows, radius in zip(layers, lengths, episodes.windows, (1, 1, 2), strict=True)
    )
    across = 0.3 * a + b + c
    for view, apart in enumerate(
        [a, b, c, across, across + np.square(contexts[:, None] - episodes.contexts).sum(axis=2)]
    ):
        for row, (first, stop) in enumerate(hidden):
            near = [index for index in np.argsort(apart[row]) if not first <= index < stop][: voters[view]]
            assert found.shares[row, view] == pytest.approx(
                np.bincount(episodes.outcomes[near], minlength=3) / len(near)
            )
            assert found.residuals[row, view] == pytest.approx(episodes.surprises[near].mean(axis=0), abs=1e-5)
            assert view < 4 or found.closest[row].tolist() == near[:3]


def test_a_nearly_flat_window_is_not_blown_up():
    ripple = np.sin(np.arange(16.0))[None, None]
    assert np.abs(standardised(1e-4 * ripple)).max() < 0.01
    assert standardised(ripple).std() == pytest.approx(1, abs=0.01)
