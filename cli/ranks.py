"""What the commands that mine share: they run alone, under a launcher, or start one themselves."""

import os
import shutil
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

if TYPE_CHECKING:
    from ..models.parallel import Communicator

_INPUT_VARIABLE = "TERCET_LAUNCHED_INPUT"

_MPI_DEFAULTS = {
    "MPIR_CVAR_SUPPRESS_ABORT_MESSAGE": "1",  # MPICH: a rank that ends the job has already said why
    # Open MPI 4, then 5. They refuse more ranks than cores, and pin every small job to the same first cores.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


def add_ranks(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ranks", type=int, default=1, help="Start this many MPI processes. Default: one, with no MPI."
    )


@contextmanager
def on_ranks(arguments: Namespace) -> Iterator["Communicator"]:
    """The block runs on every rank. An error that ends them all is reported by the first alone."""
    launch = find_launch()
    if arguments.ranks > 1 and not launch:
        _launch(arguments.ranks, arguments.words)

    from ..miner.mpi import RankFailure, connect
    from ..models.jit import QUIET_VARIABLE

    try:
        if arguments.ranks < 1:
            raise TercetError("--ranks must be 1 or more")
        team = connect()
    except TercetError:
        if launch and launch.rank:
            time.sleep(1)  # a launcher may kill the first rank, before it has spoken, as soon as another fails
            sys.exit(1)
        raise
    if team.rank:
        os.environ[QUIET_VARIABLE] = "1"
    try:
        if team.rank == 0:
            _take_input()
        yield team
    except RankFailure:
        if team.rank == 0:
            raise
        sys.exit(1)
    except BaseException as error:
        team.abort_on_exit(error)
        raise


def find_mpiexec() -> str | None:
    """In the order that mpi4py looks for the library: the environment's own, the user's, and then the machine's."""
    own = [sysconfig.get_path("scripts")]
    if site.ENABLE_USER_SITE:
        own.append(sysconfig.get_path("scripts", "posix_user"))
    return shutil.which("mpiexec", path=os.pathsep.join([*own, *os.get_exec_path()]))


def _launch(ranks: int, words: list[str]) -> NoReturn:
    """Becomes mpiexec, running this same command."""
    from ..miner.progress import TERMINAL_VARIABLE

    if not (mpiexec := find_mpiexec()):
        raise TercetError(f"more than one rank needs MPI, and there is no mpiexec: {NO_MPI}")
    environment = _MPI_DEFAULTS | dict(os.environ) | {RANKS_VARIABLE: str(ranks)}
    if sys.stderr.isatty():
        environment[TERMINAL_VARIABLE] = "1"
    if {"-", "/dev/stdin"} & {*words}:
        environment[_INPUT_VARIABLE] = _hold_input()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or mpiexec would swallow the input of the script that runs us
    os.execve(mpiexec, [mpiexec, "-n", str(ranks), sys.executable, "-P", "-m", "tercet.cli", *words], environment)


def _hold_input() -> str:
    """Hydra aborts if 64 kB of standard input wait for a rank. So it goes in a nameless file, which mpiexec holds."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(sys.stdin.buffer, copy)
        held = os.dup(copy.fileno())
    os.set_inheritable(held, True)
    return f"{socket.gethostname()} /proc/{os.getpid()}/fd/{held}"


def _take_input() -> None:
    if place := os.environ.get(_INPUT_VARIABLE):
        host, path = place.split()
        if host != socket.gethostname():
            raise TercetError("standard input cannot reach a rank on another machine: name a file")
        os.dup2(os.open(path, os.O_RDONLY), 0)
