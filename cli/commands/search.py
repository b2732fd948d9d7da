"""The commands that look for an example: `search` in a history, and `watch` from now on."""

import logging
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ... import miner
from ...schemas.errors import TercetError, list_names
from ...schemas.settings import Kafka, Options, uses
from ...schemas.settings.tasks import Watching
from ...schemas.watches import WATCH_NAME
from ..console import check_destination, print_note, print_records
from ..options import FILE_FLAGS, FILE_HELP, add_command, add_settings

if TYPE_CHECKING:
    from ...miner.searching import SearchSource

log = logging.getLogger(__name__)

_FILES_HELP = f"{FILE_HELP} Without one, the bars topic is read."
_EXAMPLE_FLAGS = ("like", "step", "within", "among", "compare", "warp")


def _add_example_flags(parser: ArgumentParser, is_needed: bool, within_help: str) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help=_FILES_HELP)
    parser.add_argument(
        "--like",
        required=is_needed,
        metavar="EXAMPLE",
        help="A stretch, as [SERIES@]START..END; numbers, as in 1,5,2; or a file.",
    )
    parser.add_argument("--step", help="The length of a bar. By default, the C of the layers, or the file's own step.")
    parser.add_argument(
        "--compare",
        choices=("shape", "size", "level"),
        help="What counts: the shape alone, its size too, or its level as well. Default: shape.",
    )
    parser.add_argument("--warp", metavar="SHARE", help="How far a bar may shift, of the length. Default: 0.1.")
    parser.add_argument("--among", metavar="GLOB", help="Only these series.")
    parser.add_argument("--within", metavar="DISTANCE", help=within_help)


def _read_source(arguments: Namespace, options: Options) -> "SearchSource":
    from ...miner.searching import SearchSource

    uses.warn_of_unused_known(options)
    method = {"step": arguments.step, "compare": arguments.compare, "warp": arguments.warp}
    if arguments.files:
        return SearchSource.of_files(arguments.files, method, options)
    from ..services.watches import read_search_source

    options.warn_unused(["layers", "timezone", "session_start"], "without a FILE")
    return read_search_source(options.get(Kafka), method, options)


def with_saved_watches(options: Options) -> Options:
    """Returns the options with the app's own watch in place of each of `--watches` that is not a file."""
    given = options.get(Watching).watches
    names = [each for each in given if not Path(each).is_file()]
    if not names:
        return options
    saved = {}
    if all(re.fullmatch(WATCH_NAME, name) and not name.endswith((".json", ".jsonl")) for name in names):
        from ..services.watches import app_watches

        saved = app_watches(options.get(Kafka))
    if unknown := [name for name in names if name not in saved]:
        raise TercetError(f"--watches: {list_names(unknown)} is neither a file nor in `tercet watch list`")
    return Options(
        options.given | {"watches": [saved[each] if each in names else each for each in given]}, options.explicit
    )


def declare_search(parser: ArgumentParser) -> None:
    _add_example_flags(parser, is_needed=True, within_help="Only matches at most this far from the example.")
    parser.add_argument("--top", metavar="K", help="How many matches to find. Default: 10.")
    parser.add_argument("--ahead", metavar="BARS", help="How much of what followed. Default: the example's length.")
    parser.add_argument("--picture", type=Path, metavar="FILE", help="Draw them over the example, as PNG, SVG or PDF.")
    add_settings(parser, *uses.SEARCH, Kafka, main=FILE_FLAGS)


def run_search(arguments: Namespace, options: Options) -> None:
    """Print the stretches that are most like an example, nearest first, as JSON Lines."""
    from ...miner.searching import SearchLimits, validated

    limits = validated(SearchLimits, {name: getattr(arguments, name) for name in SearchLimits.model_fields})
    if arguments.picture:
        check_destination(arguments.picture, arguments.files)
    if arguments.files:
        options.warn_unused(Kafka.model_fields, "with a FILE")
    result = _read_source(arguments, options).search(arguments.like, limits)
    print_records(result.records)
    print_note(result)
    if arguments.picture:
        result.picture().save(arguments.picture)


def declare_watch(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    add = add_command(actions, "add", _add)
    add.add_argument("watch", metavar="NAME")
    _add_example_flags(add, is_needed=False, within_help="The threshold. By default, it is chosen from the history.")
    add.add_argument("--file", type=Path, metavar="WATCH", help="In place of --like: a watch that --out wrote.")
    add.add_argument("--replace", action="store_true", help="Even if there is another watch of this name.")
    instead = add.add_mutually_exclusive_group()
    instead.add_argument("--dry-run", action="store_true", help="Only show how often it would have fired.")
    instead.add_argument("--out", type=Path, metavar="WATCH", help="Write it to a file, and not to the workers.")
    add_settings(add, *uses.SEARCH, Kafka, main=FILE_FLAGS)

    listing = add_command(actions, "list", _list)
    listing.add_argument("--json", action="store_true", help="Print JSON Lines, which --watches can read.")
    add_settings(listing, Kafka)

    remove = add_command(actions, "remove", _remove)
    remove.add_argument("watch", metavar="NAME")
    add_settings(remove, Kafka)

    replay = add_command(actions, "replay", _replay)
    replay.add_argument("files", nargs="*", type=Path, metavar="FILE", help=_FILES_HELP)
    add_settings(replay, *uses.FIND_MATCHES, "watches", Kafka, main=["watches"])


def run_watch(arguments: Namespace, options: Options) -> None:
    """Have the workers report each new occurrence of an example."""
    arguments.action(arguments, options)


def _add(arguments: Namespace, options: Options) -> None:
    """Show how often an example would have fired on the history, and send it to the workers."""
    from ...miner.watch_files import load_watches
    from ...miner.watching import try_watch
    from ...reports.matches import describe_watch

    kafka = options.get(Kafka)
    if arguments.file:
        if arguments.files or arguments.out or any(getattr(arguments, name) for name in _EXAMPLE_FLAGS):
            raise TercetError("--file holds a whole watch, so give no FILE, --like, --out or other flag of an example")
        by_name = {watch.name: watch for watch in load_watches(arguments.file)}
        if not (watch := by_name.get(arguments.watch)):
            raise TercetError(f"{arguments.file} has no watch called {arguments.watch!r}, only {', '.join(by_name)}")
        print_note(describe_watch(watch))
    elif arguments.like is None:
        raise TercetError("--like is needed: the example, as in --like NAME@2024-03-01T06:00..2024-03-01T18:00")
    else:
        if arguments.out:
            check_destination(arguments.out, arguments.files)
        source = _read_source(arguments, options)
        trial = try_watch(source, arguments.watch, arguments.like, arguments.within, arguments.among)
        watch = trial.watch
        print_note(trial)

    if arguments.out:
        trial.save(arguments.out)
        print_note(f"Wrote {arguments.out}")
    elif not arguments.dry_run:
        from ..services.watches import add_watch

        add_watch(kafka, watch, arguments.replace)
        log.info(f"Workers now write its matches to {kafka.app}.matches.")


def _list(arguments: Namespace, options: Options) -> None:
    """List the app's watches."""
    from ...reports.matches import describe_watch
    from ..services.watches import app_watches

    for watch in app_watches(options.get(Kafka)).values():
        print(watch.model_dump_json() if arguments.json else describe_watch(watch))


def _remove(arguments: Namespace, options: Options) -> None:
    """Stop a watch. The matches that it has written stay."""
    from ..services.watches import remove_watch

    remove_watch(options.get(Kafka), arguments.watch)
    log.info(f"Removed the watch {arguments.watch}.")


def _replay(arguments: Namespace, options: Options) -> None:
    """Print the matches that a worker would write for a history: those of --watches, or else of the app's watches."""
    from ...miner.watch_files import load_watches
    from ...miner.watching import match_records
    from ..services.watches import app_watches, read_app_bars

    kafka = options.get(Kafka)
    watches = load_watches(with_saved_watches(options).get(Watching).watches) or [*app_watches(kafka).values()]
    if not watches:
        raise TercetError(f"the app {kafka.app!r} has no watches: add one, or name a file with --watches")
    if arguments.files:
        miner.stream_matches(arguments.files, watches, print_records, command_options=options)
        return
    for records in match_records(*read_app_bars(kafka), watches, kafka.app):
        print_records(records)
