"""Produce a file's ticks to the ticks topic."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.settings import Columns, Extras, Feed, Kafka, Options
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="CSV, gzipped CSV or Parquet.")
    parser.add_argument(
        "--keep-open", action="store_true", help="More ticks will follow: leave each series' last bars open."
    )
    add_settings(parser, Kafka, Columns, Feed, "events")


def run(arguments: Namespace, options: Options) -> None:
    from ...miner.files import read_events, read_ticks
    from ...streams.app_layout import layout_of
    from ...streams.feed import feed

    kafka = options.get(Kafka)
    shape = options.get(Feed, defaults=layout_of(kafka))
    table = read_ticks([arguments.file], options.get(Columns), shape)
    events_file = options.get(Extras).events
    events = read_events(events_file, shape.timezone) if events_file else []
    feed(kafka, table.names, table.ticks, shape, events, arguments.keep_open)
    print(f"Fed {len(table.ticks):,} ticks of {len(table.names):,} series to {kafka.app}.ticks", file=sys.stderr)
