"""How a model shares out work without knowing who does it."""

from collections.abc import Callable

import numpy as np

WorkItem = Callable[[int], np.ndarray]

ParallelMap = Callable[[WorkItem, int], list[np.ndarray]]
"""Runs a task for each number below a count, and returns all the results in order, on every process.

Callers cut their work into pieces whose size does not depend on the number of processes, so neither does the result.
"""


def serial_map(task: WorkItem, count: int) -> list[np.ndarray]:
    return [task(number) for number in range(count)]


def map_chunks(spread: ParallelMap, task: Callable[[slice], np.ndarray], rows: int, size: int) -> np.ndarray:
    """Runs a task on each run of `size` rows, and joins the results."""
    return np.concatenate(spread(lambda piece: task(slice(piece * size, (piece + 1) * size)), -(-rows // size)))
