"""The `tercet` command: the table of its commands, and what happens around each of them."""

import atexit
import gc
import logging
import os
import signal
import sys
from argparse import SUPPRESS, Action, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..miner.launcher import RANKS_VARIABLE
from ..schemas.errors import TercetError
from ..schemas.settings import Logging
from .commands import anomalies, cluster, decisions, files, libraries, search, series, streaming, tasks, transfer, ui
from .console import printable_streams, set_up_logs
from .options import CommandParser, RunCommand, add_command, collect_options, warn_of_unused_flags

log = logging.getLogger(__name__)

_SIGNAL_EXIT_BASE = 128  # a shell reports death by a signal as this plus the signal's number


class Command(NamedTuple):
    """One command: the function that adds its arguments, the function that runs it, and its line in the help."""

    declare: Callable[[ArgumentParser], None]
    run: RunCommand
    summary: str


_SECTIONS = {
    "Start here": {
        "demo": Command(streaming.declare_demo, streaming.run_demo, "See it all run, on real traffic counts"),
        "init": Command(files.declare_init, files.run_init, "Propose settings for your file or topic"),
        "backtest": Command(
            decisions.declare_backtest, decisions.run_backtest, "Test whether it can predict your data"
        ),
        "ui": Command(ui.declare_ui, ui.run_ui, "Browse a file or a live app"),
    },
    "Predict": {
        "mine": Command(
            decisions.declare_mine, decisions.run_mine, "Learn a library from history, for decisions and warnings"
        ),
        "replay": Command(decisions.declare_replay, decisions.run_replay, "Print a library's decisions on a file"),
        "forecast": Command(tasks.declare_forecast, tasks.run_forecast, "Print the next values, with ranges"),
        "explain": Command(
            decisions.declare_explain, decisions.run_explain, "Say why a decision, an anomaly or a match came about"
        ),
    },
    "Find": {
        "anomalies": Command(
            anomalies.declare_anomalies, anomalies.run_anomalies, "Find what a series has never done before"
        ),
        "search": Command(search.declare_search, search.run_search, "Find the stretches that are most like an example"),
        "watch": Command(
            search.declare_watch, search.run_watch, "Have workers report each new occurrence of an example"
        ),
        "regimes": Command(tasks.declare_regimes, tasks.run_regimes, "Learn to label the state that a series is in"),
        "scenes": Command(tasks.declare_scenes, tasks.run_scenes, "Find events that run across several channels"),
        "bars": Command(files.declare_bars, files.run_bars, "Print bars as CSV, to see how a file is read"),
    },
    "Run live": {
        "broker": Command(cluster.declare_broker, cluster.run_broker, "Run a local Kafka"),
        "worker": Command(
            streaming.declare_worker, streaming.run_worker, "Turn ticks into decisions and other records"
        ),
        "feed": Command(streaming.declare_feed, streaming.run_feed, "Send a file's ticks to the workers"),
        "ingest": Command(streaming.declare_ingest, streaming.run_ingest, "Relay another topic's messages as ticks"),
        "tail": Command(streaming.declare_tail, streaming.run_tail, "Print a topic's records as they come"),
        "status": Command(streaming.declare_status, streaming.run_status, "Say whether the app is healthy"),
    },
    "Manage an app": {
        "library": Command(libraries.declare_library, libraries.run_library, "Show, publish and roll back libraries"),
        "series": Command(series.declare_series, series.run_series, "List, reset and delete series"),
        "topics": Command(cluster.declare_topics, cluster.run_topics, "Plan, check, create or delete topics and ACLs"),
        "export": Command(transfer.declare_export, transfer.run_export, "Back an app up to files"),
        "import": Command(transfer.declare_import, transfer.run_import, "Restore an app from an export"),
    },
}
"""The commands, as `tercet --help` lists them."""
COMMANDS = {name: command for section in _SECTIONS.values() for name, command in section.items()}


class _ShowVersion(Action):
    """Like argparse's own action, but looks the version up only when it is asked for."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"tercet {version('tercet')}")
        parser.exit()


def _list_commands() -> str:
    lines = ["Predict time series and find patterns in them, in files or live on Kafka."]
    for heading, section in _SECTIONS.items():
        lines += ["", f"{heading}:", *(f"  {name:11}{command.summary}" for name, command in section.items())]
    return "\n".join(lines)


def build_parser(names: Iterable[str] = COMMANDS) -> ArgumentParser:
    """Returns the parser of `tercet`, with the commands of these names."""
    parser = CommandParser(
        prog="tercet",
        usage="tercet [--version] COMMAND ...",
        description=_list_commands(),
        epilog="`tercet COMMAND --help` shows a command's main flags.\n"
        "Settings come from flags, then TERCET_* variables, then tercet.toml.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="Show the version.")
    subparsers = parser.add_subparsers(prog="tercet", metavar="COMMAND", required=True, help=SUPPRESS)
    for name in names:
        command = COMMANDS[name]
        command.declare(add_command(subparsers, name, command.run, dest="run"))
    return parser


@printable_streams()
def main(argv: list[str] | None = None) -> int:
    """Runs one command line, and returns its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    # Importing makes many objects and no garbage. Looking for it, then and at exit, takes a fifth of the time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

    named = [name for name in argv[:1] if name in COMMANDS]  # declaring the others' flags would waste time
    parser = build_parser(named or COMMANDS)
    if not argv:
        parser.exit(2, parser.format_help())
    arguments = parser.parse_args(argv, Namespace(argv=argv))
    set_up_logs(Logging(), timestamps=False)  # for an error in the settings, which say how to log
    try:
        return _run(arguments)
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNAL_EXIT_BASE + signal.SIGPIPE
    except (TercetError, OSError) as error:
        log.critical(f"tercet: {error}")
        return 1
    except KeyboardInterrupt:
        return _SIGNAL_EXIT_BASE + signal.SIGINT


def _run(arguments: Namespace) -> int:
    options = collect_options(arguments)
    is_long_running = arguments.argv[0] == "worker" or bool(getattr(arguments, "every", None))
    set_up_logs(options.get(Logging), timestamps=is_long_running)
    if RANKS_VARIABLE not in os.environ:  # otherwise the process that launched this one has warned already
        warn_of_unused_flags(arguments)
    status = arguments.run(arguments, options)
    sys.stdout.flush()
    return status or 0
