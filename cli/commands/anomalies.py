"""The command `anomalies`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ... import miner
from ...schemas.settings import Options, uses
from ..console import print_note, print_records
from ..options import FILE_FLAGS, FILE_HELP, add_settings


def declare_anomalies(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument(
        "--step", help="The length of a C bar. B is 4 of them, and A 16. By default, --layers or the files' own step."
    )
    parser.add_argument("--from", dest="since", metavar="TIME", help="Earlier ticks are only learnt from.")
    add_settings(parser, *uses.FIND_ANOMALIES, main=FILE_FLAGS)


def run_anomalies(arguments: Namespace, options: Options) -> None:
    """Print what is unlike anything that its series has shown, as JSON Lines. It needs no flags."""
    summary = miner.stream_anomalies(
        arguments.files, print_records, step=arguments.step, from_=arguments.since, command_options=options
    )
    print_note(summary)
