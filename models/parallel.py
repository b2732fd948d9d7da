"""How a model shares out work without knowing who does it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Protocol, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

Result = TypeVar("Result")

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


class ProgressReporter(Protocol):
    """Shows the user how far a long job has got."""

    def stage(self, name: str) -> None:
        """Ends the current stage, and starts the named one."""

    def within(self, name: str) -> AbstractContextManager[None]:
        """A block whose stages have this name before their own."""

    def advance(self, done: int, total: int) -> None:
        """Reports how much of the current stage is done."""

    def close(self) -> None:
        """Ends the current stage."""


class NoProgress:
    """A `ProgressReporter` that shows nothing."""

    def stage(self, name: str) -> None:
        pass

    def within(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def advance(self, done: int, total: int) -> None:
        pass

    def close(self) -> None:
        pass


class Communicator(Protocol):
    """The processes, or ranks, that run one job. Every rank must make the same calls in the same order."""

    rank: int
    size: int
    progress: ProgressReporter
    """Silent on every rank but the first."""

    def parallel_map(self, function: Callable[[int], Result], count: int) -> list[Result]:
        """Returns `[function(0), ..., function(count - 1)]` on every rank. The results must be picklable.

        Each number always goes to the same rank, and a rank takes its numbers in rising order. Cut the work into
        chunks whose size does not depend on the number of ranks, so that the result does not either.
        """

    def broadcast(self, read_history: Callable[[], Result]) -> Result:
        """Calls the function on the first rank only, and returns its result on every rank."""

    def failing_together(self) -> AbstractContextManager[None]:
        """A block that raises on every rank if it fails on any."""

    def abort_on_exit(self, error: BaseException) -> None:
        """Makes this rank's exit end the whole job."""


class SingleProcess:
    """The `Communicator` of a job that runs without MPI.

    >>> SingleProcess().parallel_map(lambda number: number**2, 4)
    [0, 1, 4, 9]
    """

    rank = 0
    size = 1

    def __init__(self, progress: ProgressReporter | None = None) -> None:
        self.progress = progress or NoProgress()

    def parallel_map(self, function: Callable[[int], Result], count: int) -> list[Result]:
        results = []
        for number in range(count):
            results.append(function(number))
            self.progress.advance(len(results), count)
        return results

    def broadcast(self, read_history: Callable[[], Result]) -> Result:
        return read_history()

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        with closing(self.progress):
            yield

    def abort_on_exit(self, error: BaseException) -> None:
        """There is no other rank to end."""


def one_blas_thread() -> threadpool_limits:
    """A context in which BLAS sums in one order, and each rank keeps to one core."""
    import scipy.linalg  # noqa: F401  # scipy has a BLAS of its own, and only one that is loaded can be limited

    return threadpool_limits(1, "blas")
