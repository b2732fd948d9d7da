"""Run a Faust worker: ticks to bars and decisions, exactly once."""

import logging
from argparse import ArgumentParser, Namespace

from ...schemas.settings import Arrival, Kafka, Layout, Options, Running
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="Write abstentions too.")
    add_settings(parser, Kafka, Running, Arrival, Layout)


def run(arguments: Namespace, options: Options) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tercet").setLevel(logging.INFO)
    from ...streams.worker.process import run_worker

    run_worker(options, abstentions=arguments.all)
