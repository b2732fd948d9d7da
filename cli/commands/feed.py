"""Produce a file's ticks to the ticks topic."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.settings import Arrival, Columns, Extras, Feed, Kafka, Options
from ..options import FILE_HELP, add_settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument(
        "--keep-open", action="store_true", help="More ticks will follow: leave each series' last bars open."
    )
    parser.add_argument("--speed", type=float, help="Pace the ticks: 1 is real time, and 60 a minute each second.")
    parser.add_argument(
        "--backfill",
        action="store_true",
        help="It is history: warm the windows and the bars topic, and decide nothing.",
    )
    add_settings(parser, Kafka, Columns, Feed, "events", "max_ahead")


def run(arguments: Namespace, options: Options) -> None:
    if arguments.speed is not None and (arguments.backfill or not arguments.speed > 0):
        raise TercetError("--speed must be above 0, and does not go with --backfill")
    if arguments.backfill and arguments.keep_open:
        raise TercetError("--keep-open does not go with --backfill, after which live ticks can always go on")
    if arguments.backfill:
        from ..services.backfill import backfill

        written, left_out = backfill(arguments.file, options)
        print(
            f"Backfilled {written:,} bars. Left out {left_out:,} that the live series have or will make.",
            file=sys.stderr,
        )
        return
    from ...readers import read_events
    from ...readers.ticks import read_tick_slices
    from ...streams.feed import feed
    from ...streams.state_topic import app_layout
    from ..progress import shown_if_slow

    kafka = options.get(Kafka)
    columns = options.get(Columns)
    layout = app_layout(kafka)
    shape = options.get(Feed, defaults=layout)
    names, slices, _, total = read_tick_slices([arguments.file], columns, shape)
    events_file = options.get(Extras).events
    events = read_events(events_file, shape.timezone, columns) if events_file else []
    max_ahead_us = options.get(Arrival).max_ahead_us(layout.layers if layout else None)
    with shown_if_slow(f"feeding {total:,} ticks") as advance:
        for stored in feed(kafka, names, slices, shape, events, arguments.keep_open, arguments.speed, max_ahead_us):
            advance(stored, total)
    print(f"Fed {total:,} ticks of {len(names):,} series to {kafka.app}.ticks", file=sys.stderr)
