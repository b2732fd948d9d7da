"""Prints the decisions that a library makes on a file, as JSON Lines, with no broker."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Options, uses
from ...schemas.tasks import OPTIONAL_TASKS
from ..console import print_records
from ..options import FILE_HELP, add_settings

log = logging.getLogger(__name__)


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument("--library", type=Path, required=True, metavar="LIB", help="A file that `tercet mine` wrote.")
    parser.add_argument("--from", dest="since", metavar="TIME", help="Earlier ticks only warm the windows.")
    parser.add_argument("--all", action="store_true", help="Print abstentions too.")
    instead = parser.add_mutually_exclusive_group()
    for topic in ("outcomes", *OPTIONAL_TASKS):
        described = f"Print what a worker would write to the {topic} topic, in place of the calls."
        instead.add_argument(f"--{topic}", dest="topic", action="store_const", const=topic, help=described)
    add_settings(parser, *uses.REPLAY)


def run(arguments: Namespace, options: Options) -> None:
    from collections import Counter

    from ...miner.runner import replay_sources
    from ...schemas.library import Library

    library = Library.load(arguments.library)
    printed = 0
    abstained = Counter[str]()
    topic = arguments.topic or "decisions"
    companions = [topic] if topic in OPTIONAL_TASKS else []
    if arguments.all and arguments.topic:
        log.warning(f"--all has no effect with --{topic}.")
    if companions:
        options.warn_unused(["min_confidence", "app"], f"with --{topic}")
    for decided in replay_sources(arguments.files, library, options, arguments.since, arguments.all, companions):
        output = decided[topic if companions else "decisions"]
        records = output.outcomes if topic == "outcomes" else output.records
        silent = output.skipped
        print_records(records)
        printed += len(records)
        abstained += silent
    if not printed:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in abstained.most_common())
        print(f"No {topic}. Abstentions: {reasons}." if reasons else f"No {topic} in that time.", file=sys.stderr)
