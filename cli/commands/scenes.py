"""Prints the events that ran across a file's channels, as JSON Lines, and sorts them into patterns."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Options, uses
from ..console import check_destination, print_records
from ..options import FILE_HELP, add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument("--step", help="The length of a bar, as in 1h or 1mo.")
    parser.add_argument("--report", type=Path, metavar="HTML", help="Write a page with a picture of each pattern.")
    add_settings(parser, *uses.FIND_SCENES)


def run(arguments: Namespace, options: Options) -> None:
    from ...miner.scenes import search_sources

    if arguments.report:
        check_destination(arguments.report, arguments.files)
    found = search_sources(arguments.files, arguments.step, options)
    print_records(found.records)
    print(found, file=sys.stderr)
    if arguments.report:
        found.save(arguments.report)
        print(f"Wrote {arguments.report}", file=sys.stderr)
