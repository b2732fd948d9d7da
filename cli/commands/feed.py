"""Produce a file's ticks to the ticks topic."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Extras, Feed, Kafka, Options
from ..options import add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "--keep-open", action="store_true", help="More ticks will follow: leave each series' last bars open."
    )
    parser.add_argument("--speed", type=float, help="Pace the ticks: 1 is real time, and 60 a minute each second.")
    parser.add_argument(
        "--backfill",
        action="store_true",
        help="It is history: warm the windows and the bars topic, and decide nothing.",
    )
    add_settings(parser, Kafka, Columns, Feed, "events")


def run(arguments: Namespace, options: Options) -> None:
    if arguments.speed is not None and (arguments.backfill or not arguments.speed > 0):
        raise TercetError("--speed must be above 0, and does not go with --backfill")
    if arguments.backfill:
        from ..backfill import backfill

        written, left_out = backfill(arguments.file, options)
        print(
            f"Backfilled {written:,} bars. Left out {left_out:,} that the live series have or will make.",
            file=sys.stderr,
        )
        return
    from ...miner.files import read_events, read_ticks
    from ...streams.feed import feed
    from ...streams.inspecting import layout_of

    kafka, columns = options.get(Kafka), options.get(Columns)
    shape = options.get(Feed, defaults=layout_of(kafka))
    table = read_ticks([arguments.file], columns, shape)
    events_file = options.get(Extras).events
    events = read_events(events_file, shape.timezone, columns) if events_file else []
    feed(kafka, table.names, table.ticks, shape, events, arguments.keep_open, arguments.speed)
    print(f"Fed {len(table.ticks):,} ticks of {len(table.names):,} series to {kafka.app}.ticks", file=sys.stderr)
