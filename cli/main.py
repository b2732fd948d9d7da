"""The `tercet` command."""

import atexit
import gc
import logging
import os
import signal
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ..miner.launcher import RANKS_VARIABLE
from ..schemas.errors import TercetError
from ..schemas.settings import Logging
from .console import printable_streams, set_up_logs
from .options import Parser, collect_options

log = logging.getLogger(__name__)

COMMANDS = (
    "demo",
    "init",
    "bars",
    "mine",
    "replay",
    "backtest",
    "explain",
    "forecast",
    "regimes",
    "scenes",
    "library",
    "broker",
    "topics",
    "worker",
    "feed",
    "ingest",
    "tail",
    "status",
)
"""Each is a module in `commands` with `declare(parser)` and `run(arguments, options)`, described by its docstring.

They import their heavy dependencies inside `run`, so that `--help` and a mistyped flag answer at once.
"""


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"tercet {version('tercet')}")
        parser.exit()


def build_parser(names: Sequence[str] = COMMANDS) -> ArgumentParser:
    parser = Parser(
        prog="tercet",
        description="Calibrated decisions from time-series patterns, live on Kafka.",
        epilog="Settings come from flags, then TERCET_* variables, then tercet.toml.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="Show the version.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        module = import_module(f".commands.{name}", __package__)
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        command.set_defaults(run=module.run)
        module.declare(command)
    return parser


@printable_streams()
def main(words: list[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    # Importing makes many objects and no garbage. Looking for it, then and at exit, takes a fifth of the time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    parser = build_parser([name for name in words[:1] if name in COMMANDS] or COMMANDS)
    arguments = parser.parse_args(words, Namespace(words=words))
    set_up_logs(Logging(), timed=False)
    try:
        options = collect_options(arguments)
        set_up_logs(options.get(Logging), timed=words[0] == "worker" or bool(getattr(arguments, "every", None)))
        if RANKS_VARIABLE not in os.environ:  # or the process that launched this one has said it
            _warn_of_unused_flags(arguments)
        status = arguments.run(arguments, options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (TercetError, OSError) as error:
        log.critical(f"tercet: {error}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _warn_of_unused_flags(arguments: Namespace) -> None:
    if idle := getattr(arguments, "idle_flags", None):
        log.warning(f"This command makes no use of {', '.join(idle)}.")
    for repeated in sorted(getattr(arguments, "overridden_flags", ())):
        log.warning(f"{repeated} is given more than once, and only the last counts.")
