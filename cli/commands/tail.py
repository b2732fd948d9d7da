"""Follow one of the app's topics, as JSON Lines."""

from argparse import ArgumentParser, Namespace

from ...schemas.settings import Kafka, Options
from ..console import print_json_lines
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "topic",
        nargs="?",
        default="decisions",
        help="decisions (the default), outcomes, forecasts, regimes, scenes, bars, rejects, ticks or libraries.",
    )
    parser.add_argument("--new", action="store_true", help="Skip what the topic already holds.")
    parser.add_argument("--exit", action="store_true", help="Stop at the end of what the topic already holds.")
    add_settings(parser, Kafka)


def run(arguments: Namespace, options: Options) -> None:
    from ...streams.tail import follow_lines

    for lines in follow_lines(options.get(Kafka), arguments.topic, lambda: arguments.exit, not arguments.new):
        print_json_lines(b"\n".join([*lines, b""]))
