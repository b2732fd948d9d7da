"""Runs a command on MPI ranks: under the launcher that started it, under an mpiexec of its own, or alone."""

import os
import shutil
import signal
import site
import socket
import sys
import sysconfig
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from ..miner.launcher import NO_MPI, RANKS_VARIABLE, find_launch
from ..schemas.errors import TercetError
from . import local_ranks

if TYPE_CHECKING:
    from ..models.parallel import Communicator

_INPUT_VARIABLE = "TERCET_LAUNCHED_INPUT"

_MPI_DEFAULTS = {
    "MPIR_CVAR_SUPPRESS_ABORT_MESSAGE": "1",  # MPICH: a rank that ends the job has already logged why
    # Open MPI 4, then 5. They refuse more ranks than cores, and pin every small job to the same first cores.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


def add_ranks_flag(parser: ArgumentParser) -> None:
    """Gives a command `--ranks`, which `on_ranks` reads."""
    parser.add_argument(
        "--ranks", type=int, default=1, help="Start this many MPI processes. Default: one, with no MPI."
    )


@contextmanager
def on_ranks(arguments: Namespace) -> Iterator["Communicator"]:
    """Runs the block on every rank, starting them first if `--ranks` asks for more than this process.

    An error that ends all ranks is reported by the first alone.
    """
    launch = find_launch()
    if arguments.ranks > 1 and not launch:
        _start_ranks(arguments.ranks, arguments.argv)
    local_ranks.join_parent()

    from ..miner.mpi import RankFailure, connect
    from ..models.jit import QUIET_VARIABLE

    try:
        if arguments.ranks < 1:
            raise TercetError("--ranks must be 1 or more")
        comm = connect()
    except TercetError:
        if launch and launch.rank:
            time.sleep(1)  # once any rank fails, a launcher may kill the first before it has logged the error
            sys.exit(1)
        raise
    if comm.rank:
        os.environ[QUIET_VARIABLE] = "1"
    try:
        if comm.rank == 0:
            _open_spooled_stdin()
        yield comm
    except RankFailure:
        if comm.rank == 0:
            raise
        sys.exit(1)
    except BaseException as error:
        comm.abort_on_exit(error)
        raise
    if comm.rank == 0:
        local_ranks.report_finished()


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """For a command that runs until it is stopped: in the block, SIGTERM ends this process at once, with 0.

    A miner has nothing to finish. It writes its file atomically, and a library counts only once it is whole.
    """
    previous = signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def find_mpiexec() -> str | None:
    """Returns the path of mpiexec, if there is one.

    It looks where mpi4py looks for the library, in the same order: the environment, the user's site, the machine.
    """
    script_folders = [sysconfig.get_path("scripts")]
    if site.ENABLE_USER_SITE:
        script_folders.append(sysconfig.get_path("scripts", "posix_user"))
    return shutil.which("mpiexec", path=os.pathsep.join([*script_folders, *os.get_exec_path()]))


def _start_ranks(ranks: int, argv: list[str]) -> NoReturn:
    """Runs the same command on each rank: under gforker where that will do, and else by becoming mpiexec."""
    from ..miner.progress import TERMINAL_VARIABLE

    if not (mpiexec := find_mpiexec()):
        raise TercetError(f"more than one rank needs MPI, and there is no mpiexec: {NO_MPI}")
    environment = _MPI_DEFAULTS | dict(os.environ) | {RANKS_VARIABLE: str(ranks)}
    if sys.stderr.isatty():
        environment[TERMINAL_VARIABLE] = "1"
    if {"-", "/dev/stdin"} & {*argv}:
        environment[_INPUT_VARIABLE] = _spool_stdin()
    job = ["-n", str(ranks), sys.executable, "-P", "-m", "tercet.cli", *argv]
    if gforker := local_ranks.find_gforker(mpiexec):
        local_ranks.run_ranks([gforker, *job], environment)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or mpiexec would swallow the input of the script that runs us
    os.execve(mpiexec, [mpiexec, *job], environment)


def _spool_stdin() -> str:
    """Copies standard input to a nameless file that this process will hold open, and returns its host and path.

    It cannot go through mpiexec, since Hydra aborts if 64 kB of input wait for a rank.
    """
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(sys.stdin.buffer, copy)
        descriptor = os.dup(copy.fileno())
    os.set_inheritable(descriptor, True)
    return f"{socket.gethostname()} /proc/{os.getpid()}/fd/{descriptor}"


def _open_spooled_stdin() -> None:
    if location := os.environ.get(_INPUT_VARIABLE):
        host, path = location.split()
        if host != socket.gethostname():
            raise TercetError("standard input cannot reach a rank on another machine: name a file")
        os.dup2(os.open(path, os.O_RDONLY), 0)
