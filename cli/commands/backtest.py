"""Tests a question on a file by walking forward, beside simpler methods, and says whether it works."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Options, Testing, uses
from ...schemas.time import parse_time
from ..console import check_destination
from ..options import FILE_HELP, add_settings
from ..ranks import add_ranks, on_ranks


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument("--split", metavar="TIME", help="Where testing starts. Default: after 70%% of the history.")
    parser.add_argument(
        "--report", type=Path, metavar="HTML", help="Write a page, and mine again without each kind of evidence for it."
    )
    parser.add_argument("--json", action="store_true", help="Print the findings as JSON.")
    add_ranks(parser)
    add_settings(parser, *uses.BACKTEST)


def run(arguments: Namespace, options: Options) -> None:
    with on_ranks(arguments) as team, team.failing_together():
        from ...miner.backtesting import run_backtest
        from ...miner.job import MiningJob

        job = MiningJob.of(options)
        refits = options.get(Testing).refits
        if team.rank == 0:
            job.warn_unused(options)
        split_us = parse_time(arguments.split, job.layout.timezone) if arguments.split else None
        if arguments.report:
            check_destination(arguments.report, arguments.files)
        history = team.broadcast(lambda: job.read(arguments.files))
        backtest = run_backtest(history, job, team, split_us, refits, ablations=bool(arguments.report))
        if team.rank == 0:
            team.progress.close()
            if arguments.report:
                backtest.save(arguments.report)
                print(f"Wrote {arguments.report}", file=sys.stderr)
            print(backtest.findings.model_dump_json(indent=2) if arguments.json else backtest)
