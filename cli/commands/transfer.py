"""The commands that back up, move and restore a whole app: `export` and `import`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Kafka, Options
from ..console import print_note
from ..options import add_settings


def declare_export(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="A folder that is new or empty.")
    add_settings(parser, Kafka)


def run_export(arguments: Namespace, options: Options) -> None:
    """Write a whole app to open files, while it runs: bars, libraries, watches and each series' state."""
    from ..services.transfer.exporting import export_app
    from ..services.transfer.importing import describe_contents

    manifest = export_app(options.get(Kafka), arguments.folder)
    print_note(f"Exported {describe_contents(manifest)} from {manifest.app!r} to {arguments.folder}.")
    if manifest.relays:
        print_note(f"It has the positions of these relays: {', '.join(relay.name for relay in manifest.relays)}.")


def declare_import(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="A folder that `tercet export` wrote.")
    parser.epilog = "--app and --partitions default to those of the export. --channels adds channels to its bars."
    add_settings(parser, Kafka, "channels", main=["partitions", "channels"])


def run_import(arguments: Namespace, options: Options) -> None:
    """Make an app of an export, which carries on from where that was taken."""
    from ..services.transfer.importing import import_app

    print_note(*import_app(arguments.folder, options))
