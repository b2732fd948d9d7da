"""How small kernels are compiled."""

from typing import Any

from numba import njit

_WITHOUT_REFERENCE_COUNTS: dict[str, Any] = {"cache": True, "_nrt": False}

kernel = njit(**_WITHOUT_REFERENCE_COUNTS)
"""For one that allocates nothing. Counting references to its arrays would cost more than its work."""

inlined = njit(**_WITHOUT_REFERENCE_COUNTS, forceinline=True)
"""The same, for a step that runs on every tick: numba passes each array to a call as a dozen words."""
