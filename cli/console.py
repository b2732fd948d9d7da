"""What a command writes: results on standard output or in a file, and logs and progress on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

from ..schemas.errors import TercetError
from ..schemas.settings import Logging
from ..schemas.text import for_terminal, json_for_terminal

_PROGRESS_DELAY_S = 2.0


def print_records(records: Iterable[object]) -> None:
    """Prints records as JSON Lines."""
    import msgspec

    print_json_lines(msgspec.json.Encoder().encode_lines(records))


def print_json_lines(lines: bytes) -> None:
    """Prints lines of encoded JSON. They are flushed, so that a summary on standard error comes after them."""
    sys.stdout.buffer.write(json_for_terminal(lines))
    sys.stdout.flush()


def print_note(*lines: object) -> None:
    """Prints lines on standard error, as plain text whatever the log format."""
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def confirm(question: str, yes: bool) -> None:
    """Asks at the terminal, unless `yes` has answered. Raises TercetError for a no, or if nobody can be asked."""
    if yes:
        return
    if not can_ask():
        raise TercetError("nothing was changed, as there is no terminal to ask at. To go ahead, give --yes")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise TercetError("nothing was changed")


def can_ask() -> bool:
    """Whether standard input is a terminal."""
    return sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()


def check_destination(out: Path, sources: list[Path]) -> None:
    """Raises TercetError if a result could not be written to `out`. Call it before the work, which may be long."""
    if out.is_dir() or not out.parent.is_dir():
        raise TercetError(f"cannot write {out}: name a file in a folder that exists")
    if out.resolve() in (source.resolve() for source in sources):
        raise TercetError(f"writing {out} would overwrite the history")


class _EscapingStream:
    """A text stream that escapes control characters."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(for_terminal(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def printable_streams() -> Iterator[None]:
    """Escapes all that the block prints or logs, so that text from a file or a topic cannot control a terminal."""
    stdout = cast(TextIO, _EscapingStream(sys.stdout))
    stderr = cast(TextIO, _EscapingStream(sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


class _StderrHandler(logging.StreamHandler):
    """A log handler that looks up `sys.stderr` for each message, and so follows a redirection."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


class _TimestampFormatter(logging.Formatter):
    """Puts the time and level before a message. A fatal error has neither, so it reads the same from every command."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return record.getMessage() if record.levelno == logging.CRITICAL else super().format(record)


_handler = _StderrHandler()


def set_up_logs(settings: Logging, timestamps: bool) -> None:
    """Sends logs to standard error, as text or as one JSON object a line. JSON always has timestamps."""
    if settings.log_format == "json":
        from pythonjsonlogger.json import JsonFormatter

        names = {"levelname": "level", "name": "logger", "timestamp": "time"}
        _handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp=True))
    else:
        _handler.setFormatter(_TimestampFormatter() if timestamps else logging.Formatter())
    logging.getLogger().addHandler(_handler)
    logging.getLogger("tercet").setLevel(logging.INFO)
    logging.captureWarnings(settings.log_format == "json")


@contextmanager
def progress_if_slow(stage: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function `advance(done, total)`, which shows progress once the work has gone on for a while."""
    from ..miner.progress import Progress

    began = time.monotonic()
    is_shown = False

    def advance(done: int, total: int) -> None:
        nonlocal is_shown
        if not is_shown and time.monotonic() - began >= _PROGRESS_DELAY_S:
            is_shown = True
            progress.stage(stage)
        if is_shown:
            progress.advance(done, total)

    with closing(Progress()) as progress:
        yield advance
