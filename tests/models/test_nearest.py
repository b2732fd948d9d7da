import numpy as np
import pytest

from tercet.models.dtw.nearest import nearest


@pytest.mark.parametrize("columns", [1, 7, 255, 256, 700, 4096, 5000])
@pytest.mark.parametrize("count", [1, 5, 48, 200])
def test_it_equals_a_stable_sort(columns, count):
    rng = np.random.default_rng(columns + count)
    rows = [
        rng.random(columns),
        rng.integers(0, 3, columns),
        np.zeros(columns),
        np.arange(columns, 0, -1),
        np.where(rng.random(columns) < 0.99, np.inf, rng.random(columns)),
        10.0 ** rng.uniform(-30, 30, columns),
    ]
    distances = np.array(rows, np.float32)
    distances = distances[rng.integers(len(rows), size=30)]  # each row's search starts from the one before
    expected = np.argsort(distances, axis=1, kind="stable")[:, :count]
    assert (nearest(distances, count) == expected).all()
    assert (nearest(distances, count, in_order=False) == np.sort(expected)).all()
