"""The `series` command, whose actions list, reset and delete an app's series."""

from argparse import ArgumentParser, Namespace

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Options
from ...schemas.time import Span
from ..console import print_records
from ..options import add_command, add_settings, add_yes_flag


def declare_series(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    listing = add_command(actions, "list", _list)
    listing.add_argument("names", nargs="*", metavar="NAME", help="A name or a glob. Default: every series.")
    listing.add_argument("--json", action="store_true", help="Print JSON Lines.")
    changes = [add_command(actions, "reset", _reset), add_command(actions, "delete", _delete)]
    for action in changes:
        action.add_argument("names", nargs="+", metavar="NAME", help="A name, or a glob in quotes.")
        add_yes_flag(action)
    for action in (listing, *changes):
        action.add_argument("--silent-for", metavar="SPAN", help="Only those with no tick for this long, as in 7d.")
        add_settings(action, Kafka)


def run_series(arguments: Namespace, options: Options) -> None:
    """List, reset and delete an app's series, while its workers run."""
    arguments.action(arguments, options)


def _list(arguments: Namespace, options: Options) -> None:
    """List the series, each with its latest time, its last tick's arrival and its open calls."""
    from ..services.series import describe_series, find_series

    found = find_series(options.get(Kafka), arguments.names, _silent_for(arguments))
    if arguments.json:
        print_records(each._asdict() for each in found)
    elif found:
        print(*describe_series(found), sep="\n")


def _reset(arguments: Namespace, options: Options) -> None:
    """Have series warm up again, and forget their clocks and all that they have learnt. Their stored bars stay."""
    from ..services.series import change_after_asking

    change_after_asking(options.get(Kafka), "reset", arguments.names, _silent_for(arguments), arguments.yes)


def _delete(arguments: Namespace, options: Options) -> None:
    """Delete series, with their state, bars, events and known values."""
    from ..services.series import change_after_asking

    change_after_asking(options.get(Kafka), "delete", arguments.names, _silent_for(arguments), arguments.yes)


def _silent_for(arguments: Namespace) -> Span | None:
    try:
        return Span.parse(arguments.silent_for) if arguments.silent_for else None
    except ValueError as error:
        raise TercetError(f"--silent-for: {error}") from None
