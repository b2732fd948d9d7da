"""How small kernels are compiled."""

from numba import njit

kernel = njit(cache=True, _nrt=False)
"""For one that allocates nothing. It does without reference counts, which would cost more than its work."""

inlined = njit(cache=True, _nrt=False, forceinline=True)
"""The same, for a step that runs on every tick: numba passes each array to a call as a dozen words."""
