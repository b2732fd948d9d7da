"""Inspect, publish, fetch and roll back libraries."""

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Options
from ..options import add_settings

log = logging.getLogger(__name__)


def declare(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(act: Callable[[Namespace, Kafka], None], on_kafka: bool = True) -> ArgumentParser:
        own = actions.add_parser(act.__name__.lstrip("_"), help=act.__doc__, description=act.__doc__)
        own.set_defaults(action=act)
        if on_kafka:
            add_settings(own, Kafka)
        return own

    show = action(_show, on_kafka=False)
    show.add_argument("library", type=Path, metavar="LIB")
    show.add_argument("--picture", type=Path, metavar="FILE", help="Draw its patterns, as PNG, SVG or PDF.")
    publish = action(_publish)
    publish.add_argument("library", type=Path, metavar="LIB")
    publish.add_argument(
        "--force", action="store_true", help="Even if the active library is better, has more, or asks another question."
    )
    action(_list).add_argument("--json", action="store_true", help="Print JSON Lines.")
    get = action(_get)
    get.add_argument("id", metavar="ID", help="As `library list` shows it.")
    get.add_argument("--out", type=Path, help="Default: standard output.")
    action(_activate).add_argument("id", metavar="ID", help="As `library list` shows it.")
    action(_release).add_argument("id", nargs="?", metavar="ID", help="Default: every held library.")
    action(_retire).add_argument("glob", metavar="GLOB", help="As it was given to --serves.")


def run(arguments: Namespace, options: Options) -> None:
    arguments.action(arguments, options.get(Kafka))


def _show(arguments: Namespace, _: Kafka) -> None:
    """Print what a library file holds, and what its check measured."""
    from ...reports.library import describe_library
    from ...schemas.library import Library

    library = Library.load(arguments.library)
    print(*describe_library(library), sep="\n")
    if arguments.picture:
        from ...reports.pattern_figures import draw_patterns

        draw_patterns(library).save(arguments.picture)


def _publish(arguments: Namespace, kafka: Kafka) -> None:
    """Send a library file to the workers, unless theirs is better. They take it up with no restart."""
    from ...schemas.library import Library
    from ..services.publish import publish_if_better

    log.info(publish_if_better(kafka, Library.load(arguments.library), arguments.force))


def _list(arguments: Namespace, kafka: Kafka) -> None:
    """List the published libraries, newest first."""
    from ..services.status import library_lines, list_libraries

    entries = list_libraries(kafka)
    for line in map(json.dumps, entries) if arguments.json else library_lines(entries):
        print(line)


def _get(arguments: Namespace, kafka: Kafka) -> None:
    """Fetch a published library."""
    from ...streams.registry import read_registry

    library = read_registry(kafka).get(arguments.id)
    if arguments.out:
        library.save(arguments.out)
    elif sys.stdout.isatty():
        raise TercetError("a library is not for reading on a terminal: give --out FILE")
    else:
        sys.stdout.buffer.write(library.to_bytes())


def _activate(arguments: Namespace, kafka: Kafka) -> None:
    """Roll back, or forward, to a published library, and hold it there until it is released."""
    from ...streams.registry import (
        check_layout_fits,
        describe_question_change,
        hold,
        read_registry,
        select_libraries,
        warn_of_refusals,
    )
    from ...streams.state_topic import collected_layout

    shelf = read_registry(kafka)
    collected = collected_layout(kafka)
    try:
        library = shelf.get(arguments.id)
        check_layout_fits(library.layout, collected)
    except TercetError as error:
        raise TercetError(f"cannot activate {arguments.id}: {error}") from None
    active = select_libraries(shelf, collected).active.get(library.policy.serves)
    if active and (change := describe_question_change(library.question, active)):
        log.warning(f"Tell the consumers of library {library.id}: {change}.")
    hold(shelf, arguments.id)
    log.info(f"Library {arguments.id} is active, and is held until `tercet library release`.")
    warn_of_refusals(shelf, collected)


def _release(arguments: Namespace, kafka: Kafka) -> None:
    """Let newer libraries replace a held one again."""
    from ...streams.registry import read_registry, release

    shelf = read_registry(kafka)
    held = [each for each in shelf.manifests() if each.held and arguments.id in (None, each.id)]
    if held:
        release(shelf, held)
    log.info(f"Released {', '.join(each.id for each in held)}." if held else "No such library was held.")


def _retire(arguments: Namespace, kafka: Kafka) -> None:
    """Delete the libraries of one glob, so that its series go back to a broader one."""
    from ...streams.registry import read_registry, retire

    shelf = read_registry(kafka)
    globs = list(shelf.by_preference())
    if arguments.glob not in globs or len(globs) == 1:
        raise TercetError(
            f"name one of the globs that are served, unless it is the only one: {', '.join(map(repr, globs))}"
        )
    retire(shelf, arguments.glob)
    log.info(f"Deleted the libraries for {arguments.glob!r}.")
