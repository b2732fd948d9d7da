"""Mine a pattern library from history files."""

import os
import shutil
import sys
import sysconfig
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NoReturn

from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Extras, Kafka, Layout, Mining, Options, Question
from ...schemas.times import parse_time
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="CSV, gzipped CSV or Parquet")
    parser.add_argument("--until", metavar="TIME", help="Mine only what was known at this time.")
    parser.add_argument("--out", type=Path, default=Path("library.tercet"), help="Default: %(default)s.")
    parser.add_argument("--publish", action="store_true", help="Also send the library to the workers.")
    parser.add_argument(
        "--ranks", type=int, default=1, help="Start this many MPI processes. Default: one, with no MPI."
    )
    add_settings(parser, Columns, Layout, Extras, Question, Mining, Kafka)


def run(arguments: Namespace, options: Options) -> int:
    from ...miner.team import launched_rank

    try:
        _mine(arguments, options)
    except TercetError:
        if launched_rank():  # every rank has the same error, and the first reports it
            return 1
        raise
    return 0


def _mine(arguments: Namespace, options: Options) -> None:
    from ...miner.history import History
    from ...miner.job import Job
    from ...miner.mining import mine_history
    from ...miner.summary import summarise
    from ...miner.team import Team, was_launched

    job = Job.of(options)
    until_us = parse_time(arguments.until, job.layout.timezone) if arguments.until else None
    if arguments.ranks < 1:
        raise TercetError("--ranks must be 1 or more")
    if arguments.ranks > 1 and not was_launched():
        _launch(arguments.ranks, arguments.words)

    def read() -> History:
        _check_destination(arguments.out, arguments.files)
        history = History.read(arguments.files, job.layout, job.columns, job.extras)
        return history if until_us is None else history.until(until_us)

    team = Team.join()
    with team.together():
        team.progress.stage(f"reading history for {team.size} ranks" if team.size > 1 else "reading history")
        library = mine_history(team.share(read), job, team)
        if team.rank == 0:
            team.progress.close()
            library.save(arguments.out)
            print(*summarise(library), f"Wrote {arguments.out}", sep="\n", file=sys.stderr)
            if arguments.publish:
                from ...streams.control import publish

                publish(options.get(Kafka), library)
            print(library.id)


def _check_destination(out: Path, files: list[Path]) -> None:
    """Before the work, not after it."""
    if out.is_dir() or not out.parent.is_dir():
        raise TercetError(f"--out {out} must name a file in a folder that exists")
    if out.resolve() in (file.resolve() for file in files):
        raise TercetError(f"--out {out} would overwrite the history")


def _launch(ranks: int, words: list[str]) -> NoReturn:
    """Becomes mpiexec, running this same command."""
    from ...miner.progress import TERMINAL_VARIABLE
    from ...miner.team import NO_MPI

    # The environment's own comes first, as does its library when mpi4py looks for one.
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if not mpiexec:
        raise TercetError(f"--ranks {ranks} needs MPI, and there is no mpiexec: {NO_MPI}")
    if sys.stderr.isatty():
        os.environ[TERMINAL_VARIABLE] = "1"
    os.execv(mpiexec, [mpiexec, "-n", str(ranks), sys.executable, "-m", "tercet.cli", *words])
