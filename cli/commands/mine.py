"""Mines a pattern library from history files."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Columns, Extras, Kafka, Layout, Mining, Options, Question
from ...schemas.times import parse_time
from ..options import add_settings
from ..ranks import add_ranks, check_destination, on_ranks


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--until", metavar="TIME", help="Mine only what was known at this time.")
    parser.add_argument("--out", type=Path, default=Path("library.tercet"), help="Default: %(default)s.")
    parser.add_argument("--publish", action="store_true", help="Also send the library to the workers.")
    add_ranks(parser)
    add_settings(parser, Columns, Layout, Extras, Question, Mining, Kafka)


def run(arguments: Namespace, options: Options) -> None:
    with on_ranks(arguments) as team:
        from ...miner.history import History
        from ...miner.job import Job
        from ...miner.mining import mine_history
        from ...miner.summary import summarise

        job, kafka = Job.of(options), options.get(Kafka)
        until_us = parse_time(arguments.until, job.layout.timezone) if arguments.until else None

        def read() -> History:
            check_destination(arguments.out, arguments.files)
            history = History.read(arguments.files, job.layout, job.columns, job.extras)
            return history if until_us is None else history.until(until_us)

        library = mine_history(team.share(read), job, team)
        if team.rank == 0:
            team.progress.close()
            library.save(arguments.out)
            print(*summarise(library), f"Wrote {arguments.out}", sep="\n", file=sys.stderr)
            if arguments.publish:
                from ...streams.control import publish

                publish(kafka, library)
            print(library.id)
