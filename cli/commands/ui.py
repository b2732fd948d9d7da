"""The command that serves the site: `ui`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Logging, Options, uses
from ..console import print_note
from ..options import FILE_FLAGS, FILE_HELP, add_settings

if TYPE_CHECKING:
    from ..ui.source import Source

_DEFAULT_PORT = 8050
_MAX_PORT = 65535


def declare_ui(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help=f"{FILE_HELP} Without one, the app is shown."
    )
    parser.add_argument(
        "--library", type=Path, action="append", default=[], metavar="LIB", help="Replay it on the files. Repeat it."
    )
    parser.add_argument("--step", help="The length of a bar, for files with no library. By default, their own step.")
    parser.add_argument("--port", type=int, default=_DEFAULT_PORT, help="Default: %(default)s. 0 picks a free one.")
    parser.add_argument(
        "--host", default="127.0.0.1", help="Default: %(default)s. Any but loopback needs the token TERCET_UI_TOKEN."
    )
    parser.add_argument("--url", help="The address that people open, if a proxy or another name leads here.")
    add_settings(parser, *uses.BARS, "events", "watches", Kafka, Logging, main=FILE_FLAGS)


def run_ui(arguments: Namespace, options: Options) -> None:
    """Serve a read-only site that shows the series, their calls and the reasons: an app's, or those of files."""
    from ..ui.access import Access

    if not 0 <= arguments.port <= _MAX_PORT:
        raise TercetError(f"--port must be between 0 and {_MAX_PORT}")
    access = Access(arguments.host, arguments.url)
    source = _open_source(arguments, options)
    from ..ui.server import serve

    def announce(address: str) -> None:
        print_note(f"Showing {source.title} at {arguments.url or address} until Ctrl-C.")

    serve(source, access, arguments.host, arguments.port, announce)


def _open_source(arguments: Namespace, options: Options) -> "Source":
    if arguments.library and arguments.step:
        raise TercetError("--step does not go with --library, which has its own layers")
    if arguments.files:
        from ..ui.file_source import FileSource

        options.warn_unused(Kafka.model_fields.keys() - {"app"}, "with a FILE")
        if arguments.library:
            options.warn_unused(set(uses.BARS) - set(uses.EXPLAIN), "with --library")
        else:
            options.warn_unused(["events"], "without --library")
        return FileSource(arguments.files, arguments.library, arguments.step, options)
    if arguments.library or arguments.step:
        raise TercetError("--library and --step are for a FILE. An app has its own")
    from ..ui.topic_source import TopicSource

    options.warn_unused([*uses.BARS, "events", "watches"], "without a FILE")
    return TopicSource(options.get(Kafka))
