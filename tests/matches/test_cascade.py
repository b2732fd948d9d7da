import numpy as np

from tercet.models.dtw.bounds import Envelope
from tercet.models.dtw.cascade import CascadeSpace, cascade
from tercet.models.dtw.distances import squared_distance


def test_no_bound_rules_out_a_window_that_is_exactly_at_the_limit():
    rng = np.random.default_rng(0)
    spaces = {channels: CascadeSpace.of(40, channels) for channels in (1, 2, 3)}
    for _ in range(600):
        length = int(rng.integers(2, 41))
        channels = int(rng.integers(1, 4))
        radius = int(rng.integers(0, length) * rng.random())
        query = rng.standard_normal((length, channels)).cumsum(axis=0)
        values = rng.standard_normal((channels, 40)).cumsum(axis=1)
        scales = rng.random((channels, 2))
        window = (values[:, -length:] * scales[:, :1] + scales[:, 1:]).T.copy()
        envelope = Envelope.of(query, radius, np.float64).by_time.swapaxes(1, 2).copy()
        exact = squared_distance(window, query, radius, 1.0)
        assert cascade(values, scales, query, envelope, radius, exact, spaces[channels]) == exact
        assert cascade(values, scales, query, envelope, radius, 0.99 * exact, spaces[channels]) >= exact
