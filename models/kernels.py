"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit

from .kernel_cache import KernelCache


def compiled_with(**options: Any) -> Callable[[Any], Any]:
    """`njit`, with the code kept between runs."""

    def decorate(function: Any) -> Any:
        dispatcher: Any = njit(**options)(function)
        dispatcher._cache = KernelCache(function)
        return dispatcher

    return decorate


compiled = compiled_with()

kernel = compiled_with(_nrt=False)
"""For one that allocates nothing. Counting references to its arrays would cost more than its work."""

inlined = compiled_with(_nrt=False, forceinline=True)
"""The same, for a step that runs on every tick: numba passes each array to a call as a dozen words."""
