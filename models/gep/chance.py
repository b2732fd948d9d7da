"""Random numbers for kernels, by SplitMix64 (Steele, Lea and Flood, 2014). The state is an array of one uint64."""

import numpy as np

from ..kernels import inlined

_STEP, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def random_state(seed: int, run: int) -> np.ndarray:
    return np.random.SeedSequence([seed, run]).generate_state(1, np.uint64)


@inlined
def scrambled(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))


@inlined
def uniform(state: np.ndarray) -> float:
    """At least 0 and below 1."""
    state[0] += _STEP
    return float(np.int64(scrambled(state[0]) >> np.uint64(11))) * 2.0**-53
