"""Print a file's bars as CSV, which shows how the file is read."""

import sys
from argparse import ArgumentParser, Namespace

from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed, Layout, Options
from ...schemas.settings.layout import Layers
from ...schemas.spans import Span
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="A table of any usual kind, a glob, or - for stdin.")
    parser.add_argument("--step", help="The length of a bar, as in 15m or 1d. By default, the C of --layers.")
    add_settings(parser, Columns, Feed, "layers", "session_start")


def run(arguments: Namespace, options: Options) -> None:
    layout, columns = _layout(arguments.step, options), options.get(Columns)
    from ...miner import files

    table = files.read_bars(arguments.files, columns, layout)
    files.write_bars(table.names, table.bars, layout, sys.stdout.buffer)


def _layout(step: str | None, options: Options) -> Layout:
    if step is None and "layers" in options.given:
        return options.get(Layout)
    if step is None:
        raise TercetError("--step is needed: the length of a bar, as in --step 1h")
    try:
        layers = Layers(*[(Span.parse(step),)] * 3)
    except ValueError as error:
        raise TercetError(f"--step: {error}") from None
    return Options(options.given | {"layers": layers}).get(Layout)
