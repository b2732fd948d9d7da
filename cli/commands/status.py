"""Show the lag, the active libraries, the miner, and why series are silent."""

from argparse import ArgumentParser, Namespace

from ...schemas.settings import Kafka, Options
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("which", nargs="?", metavar="SERIES", help="Look at this series closely.")
    add_settings(parser, Kafka)


def run(arguments: Namespace, options: Options) -> None:
    from ..overview import status_lines

    print(*status_lines(options.get(Kafka), arguments.which), sep="\n")
