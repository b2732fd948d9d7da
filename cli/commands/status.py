"""Show the lag, the active libraries, the miner, and why series are silent."""

from argparse import ArgumentParser, Namespace

from ...schemas.settings import Kafka, Options
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("which", nargs="?", metavar="SERIES", help="Look at this series closely.")
    parser.add_argument("--wait", action="store_true", help="First wait until the workers have caught up.")
    add_settings(parser, Kafka)


def run(arguments: Namespace, options: Options) -> None:
    from ..services.status import status_lines

    print(*status_lines(options.get(Kafka), arguments.which, arguments.wait), sep="\n")
