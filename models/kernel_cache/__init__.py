"""Keeps compiled kernels between runs, in place of numba's own cache. Other packages' kernels are left to that one.

numba's fails when it can write nowhere, and misses a change to a file that a kernel draws on. It also numbers its files
without a lock, so two processes that compile at once can leave one's code under the other's signature or processor.
"""

from typing import Any

from numba.core.dispatcher import Dispatcher

from .cache import KernelCache


def cache_kernels_of(package: str) -> None:
    """Takes over `cache=True` for the functions in a package."""
    as_before = Dispatcher.enable_caching

    def enable_caching(dispatcher: Any) -> None:
        if (dispatcher.py_func.__module__ or "").startswith(f"{package}."):
            dispatcher._cache = KernelCache(dispatcher.py_func)
        else:
            as_before(dispatcher)

    Dispatcher.enable_caching = enable_caching  # type: ignore[method-assign, assignment]
