"""Print bars as CSV: a file's, which shows how it is read, or those of the bars topic."""

import sys
from argparse import ArgumentParser, Namespace

from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed, Kafka, Layout, Options
from ..options import FILE_HELP, add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help=FILE_HELP)
    parser.add_argument("--step", help="The length of a bar, as in 15m or 1d. By default, the C of --layers.")
    add_settings(parser, Columns, Feed, "layers", "session_start", Kafka)


def run(arguments: Namespace, options: Options) -> None:
    if not arguments.files:
        _export_topic(arguments, options)
        return
    options.warn_unused(Kafka.model_fields, "with a FILE")
    if arguments.step:
        options.warn_unused(["layers"], "with --step")
    layout = _layout(arguments.step, options)
    columns = options.get(Columns)
    from ... import readers as files

    table = files.read_bars(arguments.files, columns, layout)
    files.write_bars(table.names, table.bars, layout, sys.stdout.buffer)


def _export_topic(arguments: Namespace, options: Options) -> None:
    from ... import readers as files
    from ...models.bars.aggregate import coarsen
    from ...streams.state_topic import BarsTopicReader, collected_layout
    from ..services.history import read_topic_history

    unused = [*Columns.model_fields, *Feed.model_fields, "layers", "session_start"]
    options.warn_unused([name for name in unused if name != "series"], "without a FILE")
    step = arguments.step
    kafka = options.get(Kafka)
    layout = collected_layout(kafka)
    if layout is None:
        raise TercetError(f"name a FILE, or an --app whose workers have built bars: {kafka.app!r} has none")
    wanted = _layout(step, Options(dict(layout))) if step else layout
    if not wanted.layers.finest.is_tiled_by(layout.layers.finest):
        raise TercetError(f"bars of {step} cannot be made from the topic's bars of {layout.layers.finest}")
    history = read_topic_history(BarsTopicReader(kafka, layout))
    if name := arguments.series:  # only the flag, as `series` in tercet.toml names a column
        history = history.of_series([name]) if name in history.series else history.only(name)
        if not history.series:
            raise TercetError(f"{kafka.app}.bars has no series {name!r}. Give --series a name or a glob")
    files.write_bars(list(history.series), coarsen(history.bars, wanted), layout, sys.stdout.buffer)


def _layout(step: str | None, options: Options) -> Layout:
    if step is None and "layers" in options.given:
        return options.get(Layout)
    return Layout.of_step(step, options)
