"""The processes that mine together: one alone, or the ranks of an MPI job."""

import io
import json
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..models.bars import Bars
from ..models.spread import Task
from ..schemas.errors import TercetError
from .history import History
from .progress import Progress

NO_MPI = "install one, as with `pip install mpich` or Tercet's extra `mpich`, or mine on one process"
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


class TeamFailure(TercetError):
    """Raised on every rank when one fails."""


def _launcher_says(variables: tuple[str, ...], otherwise: int) -> int:
    return next((int(os.environ[name]) for name in variables if name in os.environ), otherwise)


def launched_rank() -> int:
    """What the launcher calls this process. Known before MPI is loaded, and if it cannot be."""
    return _launcher_says(_RANK_VARIABLES, 0)


def was_launched() -> bool:
    return _launcher_says(_SIZE_VARIABLES, 1) > 1 or "PMIX_RANK" in os.environ


class Team:
    """All ranks run the same steps. They talk through one kind of exchange, so a failure can take any one's place."""

    def __init__(self, world: Any = None, shown: bool = True) -> None:
        self._world = world
        self.rank: int = world.Get_rank() if world else 0
        self.size: int = world.Get_size() if world else 1
        self.progress = Progress(shown and self.rank == 0)

    @classmethod
    def join(cls, shown: bool = True) -> "Team":
        """The MPI job that this process was launched in, if any."""
        if not was_launched():
            return cls(shown=shown)
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError):
            raise TercetError(f"mpi4py finds no MPI library: {NO_MPI}") from None
        if MPI.COMM_WORLD.Get_size() < _launcher_says(_SIZE_VARIABLES, 1):
            raise TercetError(
                "the ranks cannot see each other: the launcher and the MPI library are of different makes"
            )
        return cls(MPI.COMM_WORLD, shown)

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on any rank, it raises the same TeamFailure on all."""
        try:
            yield
            self._exchange(b"")
        except Exception as error:
            if self.size == 1 or isinstance(error, TeamFailure):
                raise
            expected = isinstance(error, TercetError)
            cause = str(error) if expected else f"rank {self.rank} failed: {traceback.format_exception_only(error)[-1]}"
            self._exchange(cause.strip().encode(), failed=True)
        finally:
            self.progress.close()

    def spread(self, task: Task, count: int) -> list[np.ndarray]:
        """See `models.spread.Spread`."""
        own, numbers = [], range(self.rank, count, self.size)
        for number in numbers:
            own.append(task(number))
            self.progress.advance(len(own), len(numbers))
        if self.size == 1:
            return own
        shares = [_unpack(message) for message in self._exchange(_pack(own))]
        return [shares[number % self.size][number // self.size] for number in range(count)]

    def share(self, read: Callable[[], History]) -> History:
        """The history, which only the first rank reads."""
        if self.size == 1:
            return read()
        self.progress.stage(f"reading the history for {self.size} ranks")
        message = b""
        if self.rank == 0:
            history = read()
            described = json.dumps([history.series, history.named, history.events]).encode()
            message = _pack([np.frombuffer(described, np.uint8), *vars(history.bars).values()])
        header, *columns = _unpack(self._exchange(message)[0])
        series, named, events = json.loads(header.tobytes())
        return History(series, named, list(map(tuple, events)), Bars(*columns))

    def _exchange(self, message: bytes, failed: bool = False) -> list[bytes]:
        """Every rank's message. Buffers only: mpi4py's calls for objects use pickle."""
        if self.size == 1:
            return [message]
        heads = np.empty((self.size, 2), np.int64)
        self._world.Allgather(np.array([len(message), failed], np.int64), heads)
        # Counted in 8-byte words, as MPI's counts are 32 bits wide.
        words = -(-heads[:, 0] // 8)
        received = np.empty(words.sum(), np.int64)
        self._world.Allgatherv(np.frombuffer(message.ljust(8 * words[self.rank]), np.int64), (received, words.tolist()))
        parts = np.split(received, np.cumsum(words)[:-1])
        messages = [part.view(np.uint8)[:size].tobytes() for part, size in zip(parts, heads[:, 0], strict=True)]
        if heads[:, 1].any():
            raise TeamFailure(messages[heads[:, 1].argmax()].decode())
        return messages


def _pack(arrays: list[np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    for array in arrays:
        np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _unpack(message: bytes) -> list[np.ndarray]:
    buffer, arrays = io.BytesIO(message), []
    while buffer.tell() < len(message):
        arrays.append(np.load(buffer, allow_pickle=False))
    return arrays
