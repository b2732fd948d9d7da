"""The `Communicator` of an MPI job.

Objects travel by `mpi4py.util.pkl5`, which sends numpy arrays without copying them and has no 2 GB limit. It uses
pickle, which is safe here because the ranks of one job receive only from each other.
"""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from ..models.parallel import Communicator, NoProgress, ProgressReporter, SingleProcess
from ..schemas.errors import TercetError
from .launcher import NO_MPI, find_launch
from .progress import Progress

if TYPE_CHECKING:
    from mpi4py import MPI
    from mpi4py.util import pkl5

Result = TypeVar("Result")

_MPICH_SHARED_MEMORY = "/dev/shm/mpich_shm_"
_MAX_SLEEP_S = 0.02
_SLEEP_SHARE = 0.02  # of the time waited so far


class RankFailure(TercetError):
    """Raised on every rank when one of them fails."""


def connect(show_progress: bool = True) -> Communicator:
    """The MPI job that this process was launched in, or else this process alone. MPI is loaded only for a job."""
    progress = Progress() if show_progress else NoProgress()
    launch = find_launch()
    if not launch:
        return SingleProcess(progress)
    try:
        from mpi4py import MPI
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError):
        raise TercetError(
            f"mpi4py finds no MPI library. If you have an MPI, put its lib on LD_LIBRARY_PATH. If not, {NO_MPI}"
        ) from None
    world = pkl5.Intracomm(MPI.COMM_WORLD)
    if world.size < (launch.size or 1):
        raise TercetError(
            f"the {launch.size} ranks cannot see each other: start them with the mpiexec of "
            f"{MPI.get_vendor()[0]}, which mpi4py has loaded, or give srun the --mpi that suits it"
        )
    if world.size == 1:
        return SingleProcess(progress)
    _unlink_shared_memory(world)
    return MpiCommunicator(world, progress if world.rank == 0 else NoProgress())


def _unlink_shared_memory(world: "pkl5.Intracomm") -> None:
    """MPICH removes its file only at a clean exit. Without a name, the memory is freed however the ranks end."""
    import psutil

    _wait(world.Ibarrier())  # every rank has now opened it
    for mapped in psutil.Process().memory_maps():
        if mapped.path.startswith(_MPICH_SHARED_MEMORY):
            Path(mapped.path).unlink(missing_ok=True)


class MpiCommunicator:
    """The ranks of an MPI job. `Communicator` has the contract of each method.

    Every transfer begins with the same barrier. A rank that has failed enters that barrier too, with its message, so
    the others learn of the failure wherever they have got to, and none is left waiting.
    """

    def __init__(self, world: "pkl5.Intracomm", progress: ProgressReporter) -> None:
        self._world = world
        self.rank = world.rank
        self.size = world.size
        self.progress = progress

    def parallel_map(self, function: Callable[[int], Result], count: int) -> list[Result]:
        numbers = range(self.rank, count, self.size)
        results = []
        for number in numbers:
            results.append(function(number))
            self.progress.advance(len(results), len(numbers))
        with self._transfer():
            by_rank = self._world.allgather(results)
        return [by_rank[number % self.size][number // self.size] for number in range(count)]

    def broadcast(self, read_history: Callable[[], Result]) -> Result:
        self.progress.stage(f"reading the history for {self.size} ranks")
        history = read_history() if self.rank == 0 else None
        with self._transfer():
            received = self._world.bcast(history)
        return cast(Result, history if self.rank == 0 else received)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        try:
            yield
            self._barrier()
        except RankFailure:
            raise
        except Exception as error:
            self._barrier(failure=self._describe(error))
        except BaseException as error:
            self.abort_on_exit(error)
            raise
        finally:
            self.progress.close()

    def abort_on_exit(self, error: BaseException) -> None:
        # Otherwise this rank would wait in MPI_Finalize for ranks that are waiting for it.
        from mpi4py.run import set_abort_status

        set_abort_status(error if isinstance(error, KeyboardInterrupt) else 1)

    @contextmanager
    def _transfer(self) -> Iterator[None]:
        self._barrier()
        try:
            yield
        except Exception as error:
            # Such as no memory for what arrives. The other ranks are blocked inside MPI, and cannot be told.
            self.abort_on_exit(error)
            raise SystemExit(f"tercet: {self._describe(error)}") from None

    def _barrier(self, failure: str | None = None) -> None:
        """Waits for every rank. Raises RankFailure, with the lowest rank's message, if any of them has failed."""
        has_failed = np.empty(self.size, np.int8)
        own_flag = np.array([failure is not None], np.int8)
        _wait(self._world.Iallgather(own_flag, has_failed))
        if has_failed.any():
            raise RankFailure(self._world.bcast(failure, root=int(has_failed.argmax())))

    def _describe(self, error: Exception) -> str:
        if isinstance(error, TercetError):
            return str(error).strip()
        return f"rank {self.rank} failed: {traceback.format_exception_only(error)[-1]}".strip()


def _wait(request: "MPI.Request") -> None:
    """Polls, as MPI's own wait keeps a core busy and ignores Ctrl-C. Each sleep is short beside the wait so far."""
    began = time.monotonic()
    while not request.Test():
        time.sleep(min((time.monotonic() - began) * _SLEEP_SHARE, _MAX_SLEEP_S))
