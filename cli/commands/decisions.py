"""The commands that mine a library and test its decisions: `mine`, `replay`, `backtest` and `explain`."""

import logging
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import miner
from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Kafka, Logging, Options, uses
from ...schemas.settings.tasks import Watching
from ...schemas.tasks import DECISIONS, OPTIONAL_TASKS
from ...schemas.time import Span, parse_time
from ..console import check_destination, print_json_lines, print_note
from ..options import FILE_FLAGS, FILE_HELP, add_settings
from ..ranks import add_ranks_flag, on_ranks, stopping_on_sigterm
from .search import with_saved_watches

if TYPE_CHECKING:
    from ...models.parallel import Communicator

log = logging.getLogger(__name__)

_LIBRARY_HELP = "A file that `tercet mine` wrote. Repeat it for questions that were mined apart."
_MINING_FLAGS = ("layers", "outcome", "horizon", "min_confidence", "channels", "forecasts", *FILE_FLAGS)


def declare_mine(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="With none, the bars topic is mined.")
    parser.add_argument("--until", metavar="TIME", help="Mine only what was known at this time.")
    parser.add_argument("--out", type=Path, default=Path("library.tercet"), help="The library. Default: %(default)s.")
    parser.add_argument("--publish", action="store_true", help="Send it to the workers, unless theirs is better.")
    parser.add_argument("--force", action="store_true", help="Publish it even if theirs is better or has more.")
    parser.add_argument("--every", metavar="SPAN", help="Go on mining the bars topic this often. Files are its seed.")
    add_ranks_flag(parser)
    add_settings(parser, *uses.MINE, Kafka, Logging, main=_MINING_FLAGS)


def run_mine(arguments: Namespace, options: Options) -> None:
    """Mine a pattern library for each question, from history files, or from the bars topic."""
    options = with_saved_watches(options)
    with stopping_on_sigterm() if arguments.every else nullcontext(), on_ranks(arguments) as comm:
        if arguments.files and not (arguments.publish or arguments.every):
            _mine_offline(arguments, options, comm)
        else:
            _mine_with_kafka(arguments, options, comm)


def _mine_offline(arguments: Namespace, options: Options, comm: "Communicator") -> None:
    from ...reports.library import summarise_libraries

    with comm.failing_together():
        if comm.rank == 0:
            check_destination(arguments.out, arguments.files)
            options.warn_unused(Kafka.model_fields, "on files without --publish or --every")
            _warn_of_unused_force(arguments)
    mined = miner.mine(
        arguments.files, until=arguments.until, out=arguments.out, progress=True, command_options=options
    )
    if comm.rank == 0:
        libraries = list(mined.values()) if isinstance(mined, dict) else [mined]
        log.info("\n".join([summarise_libraries(libraries), f"Wrote {arguments.out}"]))
        print(*(library.id for library in libraries), sep="\n")


def _mine_with_kafka(arguments: Namespace, options: Options, comm: "Communicator") -> None:
    from ...miner.questions import jobs_of, warn_of_unused_options
    from ..services.mining_loop import MiningLoop

    with comm.failing_together():
        jobs = jobs_of(options)
        loop = MiningLoop(
            jobs=jobs,
            kafka=options.get(Kafka),
            comm=comm,
            interval_s=_parse_interval_s(arguments.every),
            files=arguments.files,
            out=arguments.out,
            until_us=parse_time(arguments.until, jobs[0].layout.timezone) if arguments.until else None,
            publish=arguments.publish,
            force=arguments.force,
        )
        if comm.rank == 0:
            check_destination(arguments.out, arguments.files)
            warn_of_unused_options(jobs, options)
            if not arguments.files:
                options.warn_unused(["attributes"], "without a FILE")
            _warn_of_unused_force(arguments)
    if loop.interval_s:
        loop.run_forever()
    else:
        loop.run_once()


def _warn_of_unused_force(arguments: Namespace) -> None:
    if arguments.force and not arguments.publish:
        log.warning("--force has no effect without --publish.")


def _parse_interval_s(every: str | None) -> float:
    if not every:
        return 0
    try:
        seconds = Span.parse(every).seconds
    except ValueError as error:
        raise TercetError(f"--every: {error}") from None
    if seconds < 1:
        raise TercetError("--every must be 1s or more")
    return seconds


def declare_replay(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument("--library", type=Path, action="append", required=True, metavar="LIB", help=_LIBRARY_HELP)
    parser.add_argument("--from", dest="since", metavar="TIME", help="Earlier ticks only warm the windows.")
    parser.add_argument("--all", action="store_true", help="Print abstentions too.")
    other_topics = parser.add_mutually_exclusive_group()
    for topic in ("outcomes", *OPTIONAL_TASKS):
        help_text = f"Print what a worker would write to the {topic} topic, in place of the calls."
        other_topics.add_argument(f"--{topic}", dest="topic", action="store_const", const=topic, help=help_text)
    add_settings(parser, *uses.REPLAY, main=["question", "min_confidence"])


def run_replay(arguments: Namespace, options: Options) -> None:
    """Print the decisions that a library makes on a file, as JSON Lines, with no broker."""
    topic = arguments.topic or DECISIONS
    if arguments.all and arguments.topic:
        log.warning(f"--all has no effect with --{topic}.")
    if topic in OPTIONAL_TASKS:
        options.warn_unused(["min_confidence", "app"], f"with --{topic}")

    counts = miner.stream_replay(
        arguments.files,
        arguments.library,
        lambda records: print_json_lines(b"\n".join([*records, b""])),
        topic=topic,
        from_=arguments.since,
        all=arguments.all,
        as_json=True,
        command_options=options,
    )
    if not counts.records:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in counts.abstentions.most_common())
        print_note(f"No {topic}. Abstentions: {reasons}." if reasons else f"No {topic} in that time.")


def declare_backtest(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FILE_HELP)
    parser.add_argument("--split", metavar="TIME", help="Where testing starts. Default: after 70%% of the history.")
    parser.add_argument(
        "--report", type=Path, metavar="HTML", help="Write a page, and mine again without each kind of evidence for it."
    )
    parser.add_argument("--json", action="store_true", help="Print the findings as JSON.")
    add_ranks_flag(parser)
    add_settings(parser, *uses.BACKTEST, main=_MINING_FLAGS)


def run_backtest(arguments: Namespace, options: Options) -> None:
    """Test a question on a file's later part, beside simpler methods, and say whether it works."""
    options = with_saved_watches(options)
    with on_ranks(arguments) as comm, comm.failing_together():
        if arguments.report:
            check_destination(arguments.report, arguments.files)
        result = miner.backtest(
            arguments.files, split=arguments.split, report=arguments.report, progress=True, command_options=options
        )
        if comm.rank == 0:
            if arguments.report:
                print_note(f"Wrote {arguments.report}")
            print(result.findings_json() if arguments.json else result)


def declare_explain(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="The id of a decision, an anomaly or a match.")
    parser.add_argument(
        "--file",
        type=Path,
        action="append",
        help="The ticks. Repeat it for more files, as of known inputs. Without it, the bars topic is read.",
    )
    parser.add_argument(
        "--library", type=Path, action="append", metavar="LIB", help="Needed with --file, for a decision."
    )
    parser.add_argument("--picture", type=Path, metavar="FILE", help="Also draw it, as PNG, SVG or PDF.")
    parser.add_argument("--step", help="For an anomaly in a --file, as it was given to `anomalies`.")
    add_settings(parser, *uses.EXPLAIN, *uses.FIND_ANOMALIES, "watches", Kafka)


def run_explain(arguments: Namespace, options: Options) -> None:
    """Say why a decision, an anomaly or a match came about, from a file or from the topics."""
    is_match = bool(arguments.file) and "watches" in options.explicit and not arguments.library
    is_anomaly = bool(arguments.file) and not (arguments.library or is_match)
    if not (is_anomaly or is_match):
        options.warn_unused(set(uses.FIND_ANOMALIES) - set(uses.EXPLAIN), "with --library, or without --file")
    if arguments.library and not arguments.file:
        raise TercetError("give both --file and --library, or neither to read the topics")
    kafka = options.get(Kafka)
    explanation: Any
    if is_match:
        watches = with_saved_watches(options).get(Watching).watches
        explanation = miner.explain_match(arguments.id, arguments.file, watches, command_options=options)
    elif is_anomaly:
        explanation = miner.explain_anomaly(arguments.id, arguments.file, step=arguments.step, command_options=options)
    elif arguments.file:
        options.warn_unused(Kafka.model_fields.keys() - {"app"}, "with --file")
        explanation = miner.explain(arguments.id, arguments.file, arguments.library, command_options=options)
    else:
        from ..services.explain import explain_from_topics

        options.warn_unused([*Columns.model_fields, "events", "question"], "without --file")
        explanation = explain_from_topics(kafka, arguments.id)
    print(explanation)
    if arguments.picture:
        explanation.picture().save(arguments.picture)
