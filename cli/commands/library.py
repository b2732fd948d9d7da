"""Shows a library, or sends it to the workers."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Kafka, Options
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    show = actions.add_parser("show", help="Prints what a library holds, and what its check measured.")
    show.add_argument("library", type=Path, metavar="LIB")
    show.add_argument("--picture", type=Path, metavar="FILE", help="Draw its patterns, as PNG, SVG or PDF.")
    show.set_defaults(action=_show)
    publish = actions.add_parser("publish", help="Sends a library to the workers, which take it up with no restart.")
    publish.add_argument("library", type=Path, metavar="LIB")
    add_settings(publish, Kafka)
    publish.set_defaults(action=_publish)


def run(arguments: Namespace, options: Options) -> None:
    arguments.action(arguments, options)


def _show(arguments: Namespace, _: Options) -> None:
    from ...miner.summary import detail
    from ...schemas.library import Library

    library = Library.load(arguments.library)
    print(*detail(library), sep="\n")
    if arguments.picture:
        from ...miner.reports.pattern_figures import patterns

        patterns(library).save(arguments.picture)


def _publish(arguments: Namespace, options: Options) -> None:
    from ...schemas.library import Library
    from ...streams.control import publish

    kafka, library = options.get(Kafka), Library.load(arguments.library)
    publish(kafka, library)
    print(f"Published {library.id} to {kafka.app}.libraries", file=sys.stderr)
