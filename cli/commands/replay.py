"""Prints the decisions that a library makes on a file, as JSON Lines, with no broker."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Columns, Options
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--library", type=Path, required=True, metavar="LIB")
    parser.add_argument("--from", dest="since", metavar="TIME", help="Earlier ticks only warm the windows.")
    parser.add_argument("--all", action="store_true", help="Print abstentions too.")
    parser.add_argument("--outcomes", action="store_true", help="Print what followed each call, in place of the calls.")
    add_settings(parser, Columns, "events", "app")


def run(arguments: Namespace, options: Options) -> None:
    from collections import Counter

    import msgspec

    from ...miner.replaying import replay_sources
    from ...schemas.library import Library

    library, encoder = Library.load(arguments.library), msgspec.json.Encoder()
    printed, abstained = 0, Counter[str]()
    for decided in replay_sources(arguments.files, library, options, arguments.since, arguments.all):
        records = decided.outcomes if arguments.outcomes else decided.records
        sys.stdout.buffer.write(encoder.encode_lines(records))
        printed += len(records)
        abstained += decided.abstained
    if not printed:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in abstained.most_common())
        print(f"No decisions. Abstentions: {reasons}." if reasons else "No B bar closed in that time.", file=sys.stderr)
