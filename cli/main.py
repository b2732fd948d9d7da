"""The `tercet` command: the table of its commands, and what happens around each of them."""

import atexit
import gc
import logging
import os
import signal
import sys
from argparse import Action, ArgumentParser, Namespace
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
    """One command: the function that adds its arguments, and the function that runs it."""

    declare: Callable[[ArgumentParser], None]
    run: RunCommand


COMMANDS = {
    "demo": Command(streaming.declare_demo, streaming.run_demo),
    "init": Command(files.declare_init, files.run_init),
    "bars": Command(files.declare_bars, files.run_bars),
    "mine": Command(decisions.declare_mine, decisions.run_mine),
    "replay": Command(decisions.declare_replay, decisions.run_replay),
    "backtest": Command(decisions.declare_backtest, decisions.run_backtest),
    "explain": Command(decisions.declare_explain, decisions.run_explain),
    "forecast": Command(tasks.declare_forecast, tasks.run_forecast),
    "regimes": Command(tasks.declare_regimes, tasks.run_regimes),
    "scenes": Command(tasks.declare_scenes, tasks.run_scenes),
    "anomalies": Command(anomalies.declare_anomalies, anomalies.run_anomalies),
    "search": Command(search.declare_search, search.run_search),
    "watch": Command(search.declare_watch, search.run_watch),
    "library": Command(libraries.declare_library, libraries.run_library),
    "broker": Command(cluster.declare_broker, cluster.run_broker),
    "topics": Command(cluster.declare_topics, cluster.run_topics),
    "worker": Command(streaming.declare_worker, streaming.run_worker),
    "feed": Command(streaming.declare_feed, streaming.run_feed),
    "ingest": Command(streaming.declare_ingest, streaming.run_ingest),
    "tail": Command(streaming.declare_tail, streaming.run_tail),
    "series": Command(series.declare_series, series.run_series),
    "status": Command(streaming.declare_status, streaming.run_status),
    "export": Command(transfer.declare_export, transfer.run_export),
    "import": Command(transfer.declare_import, transfer.run_import),
    "ui": Command(ui.declare_ui, ui.run_ui),
}
"""In the order of `tercet --help`."""


class _ShowVersion(Action):
    """Like argparse's own action, but looks the version up only when it is asked for."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"tercet {version('tercet')}")
        parser.exit()


def build_parser(names: Iterable[str] = COMMANDS) -> ArgumentParser:
    """Returns the parser of `tercet`, with the commands of these names."""
    parser = CommandParser(
        prog="tercet",
        description="Calibrated decisions from time-series patterns, live on Kafka.",
        epilog="Settings come from flags, then TERCET_* variables, then tercet.toml.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="Show the version.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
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
    arguments = build_parser(named or COMMANDS).parse_args(argv, Namespace(argv=argv))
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
