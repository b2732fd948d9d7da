"""The `library` command, whose actions inspect a library file and manage those that an app has published."""

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ... import miner
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Options
from ..options import RunCommand, add_command, add_settings

log = logging.getLogger(__name__)

_ID_HELP = "As `library list` shows it."


def declare_library(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add_kafka_action(name: str, run: RunCommand) -> ArgumentParser:
        action = add_command(actions, name, run, allow_abbrev=True)
        add_settings(action, Kafka)
        return action

    show = add_command(actions, "show", _show, allow_abbrev=True)
    show.add_argument("library", type=Path, metavar="LIB")
    show.add_argument("--picture", type=Path, metavar="FILE", help="Draw its patterns, as PNG, SVG or PDF.")

    publish = add_kafka_action("publish", _publish)
    publish.add_argument("library", type=Path, metavar="LIB")
    publish.add_argument(
        "--force", action="store_true", help="Even if the active library is better, has more, or asks another question."
    )

    listing = add_kafka_action("list", _list)
    listing.add_argument("--json", action="store_true", help="Print JSON Lines.")

    get = add_kafka_action("get", _get)
    get.add_argument("id", metavar="ID", help=_ID_HELP)
    get.add_argument("--out", type=Path, help="Default: standard output.")

    activate = add_kafka_action("activate", _activate)
    activate.add_argument("id", metavar="ID", help=_ID_HELP)

    release = add_kafka_action("release", _release)
    release.add_argument("id", nargs="?", metavar="ID", help="Default: every held library.")

    retire = add_kafka_action("retire", _retire)
    retire.add_argument("glob", metavar="GLOB", help="As it was given to --serves.")


def run_library(arguments: Namespace, options: Options) -> None:
    """Inspect, publish, fetch and roll back libraries."""
    arguments.action(arguments, options)


def _show(arguments: Namespace, options: Options) -> None:
    """Print what a library file holds, and what its check measured."""
    report = miner.show_library(arguments.library)
    print(report)
    if arguments.picture:
        report.picture().save(arguments.picture)


def _publish(arguments: Namespace, options: Options) -> None:
    """Send a library file to the workers, unless theirs is better. They take it up with no restart."""
    from ...schemas.library import Library
    from ..services.publish import publish_if_better

    log.info(publish_if_better(options.get(Kafka), Library.load(arguments.library), arguments.force))


def _list(arguments: Namespace, options: Options) -> None:
    """List the published libraries, newest first."""
    from ..services.status import describe_entry, list_libraries

    for entry in list_libraries(options.get(Kafka)):
        print(json.dumps(entry) if arguments.json else describe_entry(entry))


def _get(arguments: Namespace, options: Options) -> None:
    """Fetch a published library."""
    from ...streams.registry import read_registry

    library = read_registry(options.get(Kafka)).get(arguments.id)
    if arguments.out:
        library.save(arguments.out)
    elif sys.stdout.isatty():
        raise TercetError("a library is not for reading on a terminal: give --out FILE")
    else:
        sys.stdout.buffer.write(library.to_bytes())


def _activate(arguments: Namespace, options: Options) -> None:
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

    kafka = options.get(Kafka)
    registry = read_registry(kafka)
    collected = collected_layout(kafka)
    try:
        library = registry.get(arguments.id)
        check_layout_fits(library.layout, collected)
    except TercetError as error:
        raise TercetError(f"cannot activate {arguments.id}: {error}") from None
    active = select_libraries(registry, collected).active.get(library.policy.serves)
    if active and (change := describe_question_change(library.question, active)):
        log.warning(f"Tell the consumers of library {library.id}: {change}.")
    hold(registry, arguments.id)
    log.info(f"Library {arguments.id} is active, and is held until `tercet library release`.")
    warn_of_refusals(registry, collected)


def _release(arguments: Namespace, options: Options) -> None:
    """Let newer libraries replace a held one again."""
    from ...streams.registry import read_registry, release

    registry = read_registry(options.get(Kafka))
    held = [manifest for manifest in registry.manifests() if manifest.held and arguments.id in (None, manifest.id)]
    if held:
        release(registry, held)
        log.info(f"Released {', '.join(manifest.id for manifest in held)}.")
    else:
        log.info("No such library was held.")


def _retire(arguments: Namespace, options: Options) -> None:
    """Delete the libraries of one glob, so that its series go back to a broader one."""
    from ...streams.registry import read_registry, retire

    registry = read_registry(options.get(Kafka))
    globs = list(registry.ranked_by_glob())
    if arguments.glob not in globs or len(globs) == 1:
        raise TercetError(
            f"name one of the globs that are served, unless it is the only one: {', '.join(map(repr, globs))}"
        )
    retire(registry, arguments.glob)
    log.info(f"Deleted the libraries for {arguments.glob!r}.")
