"""Mine a pattern library from history files, or from the bars topic."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Logging, Options, uses
from ...schemas.time import Span, parse_time
from ..console import check_destination
from ..options import add_settings
from ..ranks import add_ranks, on_ranks

log = logging.getLogger(__name__)


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="With none, the bars topic is mined.")
    parser.add_argument("--until", metavar="TIME", help="Mine only what was known at this time.")
    parser.add_argument("--out", type=Path, default=Path("library.tercet"), help="Default: %(default)s.")
    parser.add_argument("--publish", action="store_true", help="Send it to the workers, unless theirs is better.")
    parser.add_argument("--force", action="store_true", help="Publish it even if theirs is better or has more.")
    parser.add_argument("--every", metavar="SPAN", help="Go on mining the bars topic this often. Files are its seed.")
    add_ranks(parser)
    add_settings(parser, *uses.MINE, Kafka, Logging)


def run(arguments: Namespace, options: Options) -> None:
    with on_ranks(arguments) as team:
        from ...miner.job import MiningJob
        from ..services.mining_loop import MiningLoop

        with team.failing_together():
            job = MiningJob.of(options)
            kafka = options.get(Kafka)
            interval_s = _interval_s(arguments.every)
            until_us = parse_time(arguments.until, job.layout.timezone) if arguments.until else None
            if team.rank == 0:
                check_destination(arguments.out, arguments.files)
                job.warn_unused(options)
                _warn_unused(arguments, options)
        given = arguments.files, arguments.out, until_us, arguments.publish, arguments.force
        refresh = MiningLoop(job, kafka, team, *given, interval_s)
        if interval_s:
            refresh.forever()
        refresh.once()


def _warn_unused(arguments: Namespace, options: Options) -> None:
    if not arguments.files:
        options.warn_unused(["attributes"], "without a FILE")
    elif not (arguments.publish or arguments.every):
        options.warn_unused(Kafka.model_fields, "on files without --publish or --every")
    if arguments.force and not arguments.publish:
        log.warning("--force has no effect without --publish.")


def _interval_s(every: str | None) -> float:
    try:
        seconds = Span.parse(every).seconds if every else 0
    except ValueError as error:
        raise TercetError(f"--every: {error}") from None
    if every and seconds < 1:
        raise TercetError("--every must be 1s or more")
    return seconds
