"""The `library` command, whose actions inspect a library file and manage those that an app has published."""

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ... import miner
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Options
from ...schemas.settings.mining import DEFAULT_QUESTION
from ..console import confirm, print_note
from ..options import RunCommand, add_command, add_question_flag, add_settings, add_yes_flag

log = logging.getLogger(__name__)

_ID_HELP = "As `library list` shows it."


def declare_library(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add_kafka_action(name: str, run: RunCommand, by_question: bool = False) -> ArgumentParser:
        action = add_command(actions, name, run, allow_abbrev=True)
        if by_question:
            add_question_flag(action)
        add_settings(action, Kafka)
        return action

    show = add_command(actions, "show", _show, allow_abbrev=True)
    show.add_argument("library", type=Path, metavar="LIB")
    show.add_argument("--picture", type=Path, metavar="FILE", help="Draw its patterns, as PNG, SVG or PDF.")
    add_question_flag(show)

    publish = add_kafka_action("publish", _publish, by_question=True)
    publish.add_argument("library", type=Path, metavar="LIB")
    publish.add_argument(
        "--force", action="store_true", help="Even if the active library is better, has more, or asks another question."
    )

    listing = add_kafka_action("list", _list, by_question=True)
    listing.add_argument("--json", action="store_true", help="Print JSON Lines.")

    get = add_kafka_action("get", _get)
    get.add_argument("id", metavar="ID", help=_ID_HELP)
    get.add_argument("--out", type=Path, help="Default: standard output.")

    activate = add_kafka_action("activate", _activate)
    activate.add_argument("id", metavar="ID", help=_ID_HELP)

    release = add_kafka_action("release", _release, by_question=True)
    release.add_argument("id", nargs="?", metavar="ID", help="Default: every held library.")

    retire = add_kafka_action("retire", _retire, by_question=True)
    retire.add_argument("glob", nargs="?", metavar="GLOB", help="As it was given to --serves. Default: every glob.")

    add_yes_flag(add_kafka_action("prune", _prune))


def run_library(arguments: Namespace, options: Options) -> None:
    """Inspect, publish, fetch and roll back libraries."""
    arguments.action(arguments, options)


def _show(arguments: Namespace, options: Options) -> None:
    """Print what a library file holds, and what its check measured."""
    from ...schemas.library import Library, pick_question

    libraries = pick_question(Library.load_all(arguments.library), arguments.question)
    if arguments.picture and len(libraries) > 1:
        raise TercetError("--picture draws one library, and the file has several: choose with --question")
    reports = list(map(miner.show_library, libraries))
    print(*reports, sep="\n\n")
    if arguments.picture:
        reports[0].picture().save(arguments.picture)


def _publish(arguments: Namespace, options: Options) -> None:
    """Send a library file to the workers, unless theirs is better. They take it up with no restart."""
    from ...schemas.library import Library, pick_question
    from ..services.publish import publish_each

    libraries = pick_question(Library.load_all(arguments.library), arguments.question)
    refusals = []
    for result in publish_each(options.get(Kafka), libraries, arguments.force):
        if isinstance(result, str):
            log.info(result)
        else:
            refusals.append(str(result))
    if refusals:
        raise TercetError("\n".join(refusals))


def _list(arguments: Namespace, options: Options) -> None:
    """List the published libraries, newest first."""
    from ...reports.status import describe_entry
    from ..services.library_list import list_libraries

    for entry in list_libraries(options.get(Kafka), arguments.question):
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
        check_other_questions_go_on,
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
    selection = select_libraries(registry, collected)
    try:
        library = registry.get(arguments.id)
        check_layout_fits(library.layout, collected)
        check_other_questions_go_on(library, selection)
    except TercetError as error:
        raise TercetError(f"cannot activate {arguments.id}: {error}") from None
    active = selection.active.get(library.scope)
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
    held = [manifest for manifest in held if arguments.question in (None, manifest.question)]
    if held:
        release(registry, held)
        log.info(f"Released {', '.join(manifest.id for manifest in held)}.")
    elif arguments.id or arguments.question:
        raise TercetError("nothing was released, as no such library is held: see `tercet library list`")
    else:
        log.info("Nothing was released, as no library is held.")


def _retire(arguments: Namespace, options: Options) -> None:
    """Delete the libraries of a question, or of one glob, whose series then go back to a broader one."""
    from ...streams.registry import read_registry, retire

    if arguments.glob is None and arguments.question is None:
        raise TercetError("name a GLOB, a --question, or both")
    registry = read_registry(options.get(Kafka))
    scopes = list(registry.ranked_by_scope())
    question = arguments.question or DEFAULT_QUESTION
    chosen = [scope for scope in scopes if scope.question == question and arguments.glob in (None, scope.serves)]
    if not chosen:
        wanted = f"question {question} on {arguments.glob!r}" if arguments.glob else f"question {question}"
        published = f"There are libraries for {', '.join(map(str, scopes))}" if scopes else "None is published"
        raise TercetError(f"no library is for {wanted}. {published}")
    if len(chosen) == len(scopes):
        raise TercetError("that would leave the app with no library: publish another first")
    retire(registry, chosen)
    log.info(f"Deleted the libraries for {', '.join(map(str, chosen))}.")


def _prune(arguments: Namespace, options: Options) -> None:
    """Delete every library that is not active. There is then none to roll back to."""
    from ...streams.registry import read_registry, select_libraries
    from ...streams.state_topic import collected_layout

    kafka = options.get(Kafka)
    registry = read_registry(kafka)
    active = {library.id for library in select_libraries(registry, collected_layout(kafka)).active.values()}
    others = [manifest for manifest in registry.manifests() if manifest.id not in active]
    if not others:
        raise TercetError("nothing was deleted, as the app has no library that is not active")
    print_note(*(f"{each.id}  for {each.scope}, published {each.published:%Y-%m-%d %H:%M} UTC" for each in others))
    confirm(f"Delete these {len(others):,} libraries?", arguments.yes)
    registry.write((key, None) for manifest in others for key in (manifest.key, *manifest.chunk_keys))
    log.info(f"Deleted {len(others):,} libraries.")
