"""What the commands that mine share: they run alone, under a launcher, or start one themselves."""

import os
import shutil
import sys
import sysconfig
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ..schemas.errors import TercetError

if TYPE_CHECKING:
    from ..miner.team import Team


def add_ranks(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ranks", type=int, default=1, help="Start this many MPI processes. Default: one, with no MPI."
    )


@contextmanager
def on_ranks(arguments: Namespace) -> Iterator["Team"]:
    """The block runs on every rank. An error that ends them all is reported by the first alone."""
    from ..miner.team import Team, launched_rank, was_launched

    try:
        if arguments.ranks < 1:
            raise TercetError("--ranks must be 1 or more")
        if arguments.ranks > 1 and not was_launched():
            _launch(arguments.ranks, arguments.words)
        yield Team.join()
    except TercetError:
        if was_launched() and launched_rank():
            sys.exit(1)
        raise


def find_mpiexec() -> str:
    from ..miner.team import NO_MPI

    # The environment's own comes first, as its library does when mpi4py looks for one.
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if not mpiexec:
        raise TercetError(f"more than one rank needs MPI, and there is no mpiexec: {NO_MPI}")
    return mpiexec


def _launch(ranks: int, words: list[str]) -> NoReturn:
    """Becomes mpiexec, running this same command."""
    from ..miner.progress import TERMINAL_VARIABLE

    mpiexec = find_mpiexec()
    if sys.stderr.isatty():
        os.environ[TERMINAL_VARIABLE] = "1"
    os.execv(mpiexec, [mpiexec, "-n", str(ranks), sys.executable, "-P", "-m", "tercet.cli", *words])


def check_destination(out: Path, sources: list[Path]) -> None:
    """Before the work, not after it."""
    if out.is_dir() or not out.parent.is_dir():
        raise TercetError(f"cannot write {out}: name a file in a folder that exists")
    if out.resolve() in (source.resolve() for source in sources):
        raise TercetError(f"writing {out} would overwrite the history")
