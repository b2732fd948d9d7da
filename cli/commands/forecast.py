"""Fit on a file, and print each next bar's forecast and range as JSON Lines."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Options, uses
from ..console import print_records
from ..options import FILE_HELP, add_settings
from ..ranks import add_ranks, on_ranks


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument("--step", help="The length of a bar, as in 15m or 1d. By default, the B of --layers.")
    parser.add_argument(
        "--from",
        dest="since",
        metavar="TIME",
        help="Fit before this time, and forecast each bar from it on. Without it, only the bar after the file.",
    )
    add_ranks(parser)
    add_settings(parser, *uses.FORECAST)


def run(arguments: Namespace, options: Options) -> None:
    with on_ranks(arguments) as team, team.failing_together():
        from ...miner.forecasts import forecast_sources

        if arguments.step and team.rank == 0:
            options.warn_unused(["layers"], "with --step")
        for records in forecast_sources(arguments.files, arguments.step, arguments.since, options, team):
            print_records(records)
