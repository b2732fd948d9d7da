"""The commands that run and watch a live app: `worker`, `feed`, `ingest`, `tail`, `status` and `demo`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...schemas.errors import TercetError
from ...schemas.settings import (
    Arrival,
    Columns,
    Encoding,
    Extras,
    Feed,
    Kafka,
    Layout,
    Logging,
    Options,
    Relay,
    Running,
    Source,
    TaskSwitches,
    uses,
)
from ...schemas.time import DAY_US, Span, parse_time
from ...schemas.topics import CHANGES, POSITIONS, TOPIC_SETTINGS
from ..console import print_json_lines, print_note, print_records, progress_if_slow
from ..options import FILE_FLAGS, FILE_HELP, add_question_flag, add_settings, add_yes_flag

_EXIT_HELP = "Stop at the end of what the topic already holds."
_UNHEALTHY = 3  # the exit status, as 1 is that of an error and 2 that of a wrong command line
_RELAY_RUNNING = ("stall_timeout", "metrics_port", "metrics_host")


def declare_worker(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="Write abstentions too.")
    main = ["anomalies", "layers", "lateness", "data_dir", "metrics_port"]
    add_settings(parser, Kafka, Running, TaskSwitches, *uses.STANDALONE_GROUPS, Arrival, Layout, Logging, main=main)


def run_worker(arguments: Namespace, options: Options) -> None:
    """Run a Faust worker: ticks to bars and decisions, exactly once."""
    # Faust reads these as it is imported. They are meant for some other Faust app, and can stop the import.
    for name in [name for name in os.environ if name.startswith(("FAUST_", "F_"))]:
        del os.environ[name]
    from ...streams.worker import process

    process.run_worker(options, abstentions=arguments.all)


def declare_feed(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument(
        "--keep-open", action="store_true", help="More ticks will follow: leave each series' last bars open."
    )
    parser.add_argument("--speed", type=float, help="Pace the ticks: 1 is real time, and 60 a minute each second.")
    parser.add_argument(
        "--backfill",
        action="store_true",
        help="It is history: warm the windows and the bars topic, and decide nothing.",
    )
    parser.add_argument("--replace", action="store_true", help="With --backfill, correct the stored bars that differ.")
    parser.add_argument(
        "--prune", action="store_true", help="With --replace, also remove stored bars that lie in the file's gaps."
    )
    add_yes_flag(parser)
    add_settings(parser, Kafka, Columns, Feed, "events", "max_ahead", main=FILE_FLAGS)


def run_feed(arguments: Namespace, options: Options) -> None:
    """Produce the ticks and the known values of files to the ticks topic."""
    if arguments.speed is not None and (arguments.backfill or not arguments.speed > 0):
        raise TercetError("--speed must be above 0, and does not go with --backfill")
    if arguments.backfill and arguments.keep_open:
        raise TercetError("--keep-open does not go with --backfill, after which live ticks can always go on")
    if (arguments.replace and not arguments.backfill) or (arguments.prune and not arguments.replace):
        raise TercetError("--replace needs --backfill, and --prune needs both")
    if arguments.backfill:
        from ..services.backfill import Correction, backfill

        backfill(arguments.files, options, Correction(arguments.replace, arguments.prune, arguments.yes))
    else:
        _feed_ticks(arguments, options)


def _feed_ticks(arguments: Namespace, options: Options) -> None:
    from ...readers import expand_sources, has_ticks, read_events, read_known
    from ...readers.ticks import TickSlices, read_tick_slices
    from ...streams.feed import feed
    from ...streams.state_topic import app_layout, known_in_use

    kafka = options.get(Kafka)
    columns = options.get(Columns)
    layout = app_layout(kafka)
    feed_settings = options.get(Feed, defaults=layout).model_copy(
        update={"known": known_in_use(kafka, options, layout)}
    )
    sources = list(expand_sources(arguments.files))
    known = read_known(sources, columns, feed_settings, required="known" in options.explicit)
    ticks = TickSlices([], iter([]), named=False, total=0)
    if has_ticks(sources, columns, feed_settings):
        ticks = read_tick_slices(sources, columns, feed_settings)
    names, slices, _, total = ticks
    events_file = options.get(Extras).events
    events = read_events(events_file, feed_settings.timezone, columns) if events_file else []
    max_ahead_us = options.get(Arrival).max_ahead_us(layout.layers if layout else None)
    step_us = layout.layers.step.us if layout else DAY_US
    with progress_if_slow(f"feeding {total:,} ticks") as advance:
        for sent in feed(
            kafka,
            names,
            slices,
            feed_settings,
            events,
            arguments.keep_open,
            arguments.speed,
            max_ahead_us,
            known,
            step_us,
        ):
            advance(sent, total)
    and_known = f" and {len(known):,} known values" if len(known) else ""
    print_note(f"Fed {total:,} ticks of {len(names):,} series{and_known} to {kafka.app}.ticks")


def declare_ingest(parser: ArgumentParser) -> None:
    parser.add_argument("topic", help="It is only read.")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="Print the ticks of 1,000 messages, or with --exit of all. Write nothing.",
    )
    parser.add_argument(
        "--time", metavar="FIELD", help="A dotted path to each tick's time, or @timestamp. Default: time."
    )
    parser.add_argument("--value", metavar="FIELD", help="A dotted path to the number to predict. Default: value.")
    parser.add_argument(
        "--series",
        metavar="FIELD",
        help="What names the series: a path, several as in a,b, @key or @header.NAME. Default: series.",
    )
    parser.add_argument("--name", help="The series' name when no field gives it. Default: default.")
    parser.add_argument("--issued", metavar="FIELD", help="When the --known values were issued. Default: issued.")
    parser.add_argument("--where", action="append", metavar="FIELD=VALUE", help=Relay.model_fields["where"].description)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--new", action="store_true", help="On the first run, skip what the topic already holds.")
    start.add_argument(
        "--from", dest="from_time", metavar="TIME", help="On the first run, start at this Kafka timestamp."
    )
    parser.add_argument("--exit", action="store_true", help=_EXIT_HELP)
    relay = ("channel_fields", "merge", "time_unit", "relay")
    add_settings(parser, Feed, *relay, Encoding, Kafka, Source, *_RELAY_RUNNING, Logging, main=["format", "registry"])


def run_ingest(arguments: Namespace, options: Options) -> None:
    """Relay a topic that someone else owns, in its own shape, into the ticks topic."""
    from ...streams.ingest import Start, dry_run, ingest

    from_us = None if arguments.from_time is None else parse_time(arguments.from_time, options.get(Feed).timezone)
    start = Start(arguments.new, from_us)
    if arguments.dry_run:
        for ticks in dry_run(options, arguments.topic, start, until_end=arguments.exit):
            print_records(ticks)
    else:
        ingest(options, arguments.topic, start, until_end=arguments.exit)


def declare_tail(parser: ArgumentParser) -> None:
    kinds = ", ".join(kind for kind in TOPIC_SETTINGS if kind not in ("state", CHANGES, POSITIONS))
    parser.add_argument("topic", nargs="?", default="decisions", help=f"One of {kinds}. Default: decisions.")
    # Neither is stored under its flag's name, which is that of a setting.
    parser.add_argument(
        "--series", dest="series_globs", action="append", metavar="NAME", help="Only this series, or this glob."
    )
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--new", action="store_true", help="Skip what the topic already holds.")
    start.add_argument(
        "--since",
        dest="since_text",
        metavar="TIME",
        help="Only what was written lately, as in 1h, or only records dated from a time on, as in 2024-03-01.",
    )
    parser.add_argument("--exit", action="store_true", help=_EXIT_HELP)
    add_question_flag(parser)
    add_settings(parser, Kafka)


def run_tail(arguments: Namespace, options: Options) -> None:
    """Follow one of the app's topics, as JSON Lines."""
    from ...streams.tail import Since, follow_lines, lines_of_question

    kafka = options.get(Kafka)
    if arguments.question and arguments.topic.removeprefix(f"{kafka.app}.") not in (
        "decisions",
        "outcomes",
        "libraries",
    ):
        raise TercetError("--question is for decisions, outcomes and libraries")
    read = 0
    printed = 0
    series = arguments.series_globs or ()
    since = None if arguments.since_text is None else Since.parse(arguments.since_text)
    for lines in follow_lines(kafka, arguments.topic, lambda: arguments.exit, not arguments.new, series, since):
        read += len(lines)
        if arguments.question:
            lines = lines_of_question(lines, arguments.question)
        printed += len(lines)
        print_json_lines(b"\n".join([*lines, b""]))
    if read and not printed:
        print_note(f"None of the {read:,} records is for {arguments.question!r}. `tercet status` names the questions.")


def declare_status(parser: ArgumentParser) -> None:
    # It is not stored as `series`, which is the setting that names a column.
    parser.add_argument("series_name", nargs="?", metavar="SERIES", help="Look at this series closely.")
    parser.add_argument("--wait", action="store_true", help="First wait until the relays and workers have caught up.")
    parser.add_argument(
        "--timeout",
        dest="wait_timeout",
        metavar="SPAN",
        help="The limit on --wait, as in 2m. Default: until there has been no progress for 10m.",
    )
    parser.add_argument("--json", action="store_true", help="Print one JSON object, which lists every series.")
    parser.add_argument("--strict", action="store_true", help=f"Exit with {_UNHEALTHY} on a warning too.")
    add_question_flag(parser)
    add_settings(parser, Kafka)


def run_status(arguments: Namespace, options: Options) -> int:
    """Show the workers, the lag, the libraries and the series, and say what is wrong."""
    from ...reports.status import describe_status
    from ..services.status import StatusReader

    kafka = options.get(Kafka)
    if arguments.wait_timeout and not arguments.wait:
        raise TercetError("--timeout is the limit on --wait")
    has_caught_up = arguments.wait and _wait(kafka, arguments.wait_timeout)
    with progress_if_slow(f"reading {kafka.app}.state") as advance:
        status = StatusReader(kafka, arguments.series_name, arguments.question).read(advance)
    if arguments.json:
        print_json_lines(status.model_dump_json().encode() + b"\n")
    else:
        print(*describe_status(status, arguments.series_name), sep="\n", flush=True)
    if arguments.wait and not has_caught_up:
        print_note("--wait gave up before the app had caught up.")
    is_well = has_caught_up if arguments.wait else status.ok
    return 0 if is_well and not (arguments.strict and status.problems) else _UNHEALTHY


def _wait(kafka: Kafka, timeout: str | None) -> bool:
    from ...streams.waiting import wait_until_caught_up

    try:
        limit = Span.parse(timeout) if timeout else None
    except ValueError as error:
        raise TercetError(f"--timeout: {error}") from None
    with progress_if_slow("waiting for the app to catch up") as advance:
        return wait_until_caught_up(kafka, limit, advance)


def declare_demo(parser: ArgumentParser) -> None:
    """The demo takes no settings and ignores the user's, so that it is the same everywhere."""
    parser.add_argument("--ui", action="store_true", help="Show the decisions arriving in a browser, until Ctrl-C.")


def run_demo(arguments: Namespace, options: Options) -> None:
    """Run the whole loop on real traffic counts and a local Kafka, and score the decisions."""
    from ..services import demo

    demo.run_demo(with_site=arguments.ui)
