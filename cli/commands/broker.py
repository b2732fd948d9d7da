"""Run a single-node Apache Kafka on loopback, in the foreground."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.settings import Options


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=9092, help="Default: %(default)s.")
    parser.add_argument(
        "--dir", type=Path, default=Path("tercet-data/broker"), help="Where it keeps its topics. Default: %(default)s."
    )


def run(arguments: Namespace, options: Options) -> None:
    from ...streams.broker import KAFKA_VERSION, LocalBroker

    if not 0 < arguments.port < 1 << 16:
        raise TercetError("--port must be between 1 and 65535")
    broker = LocalBroker(arguments.dir, arguments.port)
    command = broker.prepare()
    print(f"Starting Apache Kafka {KAFKA_VERSION} on {broker.address}. Ctrl-C stops it.", file=sys.stderr, flush=True)
    os.execv(command[0], command)  # signals reach Java itself, so nothing can be left behind
