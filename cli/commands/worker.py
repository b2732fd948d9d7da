"""Run a Faust worker: ticks to bars and decisions, exactly once."""

import os
from argparse import ArgumentParser, Namespace

from ...schemas.settings import Arrival, Kafka, Layout, Logging, Options, Running, TaskSwitches
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="Write abstentions too.")
    add_settings(parser, Kafka, Running, TaskSwitches, Arrival, Layout, Logging)


def run(arguments: Namespace, options: Options) -> None:
    # Faust reads these as it is imported. They are meant for some other Faust app, and can stop the import.
    for name in [name for name in os.environ if name.startswith(("FAUST_", "F_"))]:
        del os.environ[name]
    from ...streams.worker.process import run_worker

    run_worker(options, abstentions=arguments.all)
