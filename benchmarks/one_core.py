"""Timing by CPU time on one thread, so that neither other cores nor other processes sway a comparison."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

import numba
from threadpoolctl import threadpool_limits

Result = TypeVar("Result")


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """Returns the least CPU seconds of some runs of `work`, and the last run's result."""
    # Only this holds the peers to one thread: they may raise any lower limit that is set while running.
    if numba.config.NUMBA_NUM_THREADS != 1:
        sys.exit("Run the benchmarks with NUMBA_NUM_THREADS=1.")
    seconds = []
    with threadpool_limits(1):
        for _ in range(repeats):
            began = time.process_time()
            result = work()
            seconds.append(time.process_time() - began)
    return min(seconds), result
