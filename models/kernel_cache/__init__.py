"""Keeps compiled kernels between runs, in place of numba's own cache.

numba's fails when it can write nowhere, and misses a change to a file that a kernel draws on. It also numbers its files
without a lock, so two processes that compile at once can leave one's code under the other's signature or processor.
"""

from .cache import KernelCache

__all__ = ["KernelCache"]
