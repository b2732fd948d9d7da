"""The processes that mine together: one alone, or the ranks of an MPI job."""

import io
import json
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..models.bars import Bars
from ..models.history import History
from ..models.parallel import WorkItem
from ..schemas.errors import TercetError
from .launcher import NO_MPI, find_launch
from .progress import Progress

_BYTES_A_BROADCAST = 1 << 30  # before MPI 4, counts are 32 bits wide
_LONGEST_NAP_S = 0.02


class RankFailure(TercetError):
    """Raised on every rank when one fails."""


class Communicator:
    """All ranks run the same steps. They talk through one kind of exchange, so a failure can take any one's place."""

    def __init__(self, world: Any = None, shown: bool = True) -> None:
        self._world = world
        self.rank: int = world.Get_rank() if world else 0
        self.size: int = world.Get_size() if world else 1
        self.progress = Progress(shown and self.rank == 0)

    @classmethod
    def join(cls, shown: bool = True) -> "Communicator":
        """The MPI job that this process was launched in, if any."""
        if not (launch := find_launch()):
            return cls(shown=shown)
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError):
            raise TercetError(
                f"mpi4py finds no MPI library. If you have an MPI, put its lib on LD_LIBRARY_PATH. If not, {NO_MPI}"
            ) from None
        if MPI.COMM_WORLD.Get_size() < (launch.size or 1):
            raise TercetError(
                f"the {launch.size} ranks cannot see each other: start them with the mpiexec of "
                f"{MPI.get_vendor()[0]}, which mpi4py has loaded, or give srun the --mpi that suits it"
            )
        return cls(MPI.COMM_WORLD, shown)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """If the block fails on any rank, it raises the same TeamFailure on all."""
        try:
            yield
            self._exchange(b"")
        except Exception as error:
            if self.size == 1 or isinstance(error, RankFailure):
                raise
            expected = isinstance(error, TercetError)
            cause = str(error) if expected else f"rank {self.rank} failed: {traceback.format_exception_only(error)[-1]}"
            self._exchange(cause.strip().encode(), failed=True)
        except BaseException as error:
            self.abort_on_exit(error)
            raise
        finally:
            self.progress.close()

    def abort_on_exit(self, error: BaseException) -> None:
        """Has this rank's exit end the whole job. Otherwise it waits in MPI_Finalize for ranks that wait for it."""
        if self.size > 1:
            from mpi4py.run import set_abort_status

            set_abort_status(error if isinstance(error, KeyboardInterrupt) else 1)

    def spread(self, task: WorkItem, count: int) -> list[np.ndarray]:
        """See `models.spread.Spread`."""
        own = []
        numbers = range(self.rank, count, self.size)
        for number in numbers:
            own.append(task(number))
            self.progress.advance(len(own), len(numbers))
        if self.size == 1:
            return own
        shares = [_unpack(message) for message in self._exchange(_pack(own))]
        return [shares[number % self.size][number // self.size] for number in range(count)]

    def share(self, read: Callable[[], History]) -> History:
        """The history, which only the first rank reads. No rank holds more than one copy of its bars."""
        if self.size == 1:
            return read()
        self.progress.stage(f"reading the history for {self.size} ranks")
        history = read() if self.rank == 0 else None
        outline = self._exchange(_outline(history) if history else b"")[0]
        history = history or _blank(outline)
        # A view, unless the first rank's column has gaps. The others' have none.
        columns = [column.ravel("A").view(np.uint8) for column in vars(history.bars).values()]
        self._exchange(b"")  # a rank with no room for them fails here, as none can between the broadcasts
        for column in columns:
            for start in range(0, len(column), _BYTES_A_BROADCAST):
                self._world.Bcast(column[start : start + _BYTES_A_BROADCAST])
        return history

    def _exchange(self, message: bytes, failed: bool = False) -> list[bytes]:
        """Every rank's message. Buffers only: mpi4py's calls for objects use pickle."""
        if self.size == 1:
            return [message]
        heads = np.empty((self.size, 2), np.int64)
        head = np.array([len(message), failed], np.int64)
        _wait(self._world.Iallgather(head, heads))
        # Counted in 8-byte words, as MPI's counts are 32 bits wide.
        words = -(-heads[:, 0] // 8)
        received = np.empty(words.sum(), np.int64)
        self._world.Allgatherv(np.frombuffer(message.ljust(8 * words[self.rank]), np.int64), (received, words.tolist()))
        parts = np.split(received, np.cumsum(words)[:-1])
        messages = [part.view(np.uint8)[:size].tobytes() for part, size in zip(parts, heads[:, 0], strict=True)]
        if heads[:, 1].any():
            raise RankFailure(messages[heads[:, 1].argmax()].decode())
        return messages


def _wait(request: Any) -> None:
    """MPI's own waiting keeps a core busy and is deaf to Ctrl-C. Naps that grow with the wait add little to it."""
    began = time.monotonic()
    while not request.Test():
        time.sleep(min((time.monotonic() - began) / 50, _LONGEST_NAP_S))


def _outline(history: History) -> bytes:
    """All but the numbers in the bars."""
    columns = [(each.shape, each.dtype.str, "F" if np.isfortran(each) else "C") for each in vars(history.bars).values()]
    return json.dumps([history.series, history.named, history.events, columns]).encode()


def _blank(outline: bytes) -> History:
    series, named, events, columns = json.loads(outline)
    return History(series, named, list(map(tuple, events)), Bars(*(np.empty(*column) for column in columns)))


def _pack(arrays: list[np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    for array in arrays:
        np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _unpack(message: bytes) -> list[np.ndarray]:
    buffer = io.BytesIO(message)
    arrays = []
    while buffer.tell() < len(message):
        arrays.append(np.load(buffer, allow_pickle=False))
    return arrays
