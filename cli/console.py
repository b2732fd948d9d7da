"""Where a command's results go: to standard output, or to a file."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

from ..schemas.errors import TercetError
from ..schemas.settings import Logging
from ..schemas.text import for_terminal, json_for_terminal


def print_records(records: Iterable[object]) -> None:
    """As JSON Lines. They are flushed, so that a summary on standard error comes after them."""
    import msgspec

    print_json_lines(msgspec.json.Encoder().encode_lines(records))


def print_json_lines(lines: bytes) -> None:
    sys.stdout.buffer.write(json_for_terminal(lines))
    sys.stdout.flush()


class _Printable:
    """A text stream that spells out control characters."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(for_terminal(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def printable_streams() -> Iterator[None]:
    """Whatever is printed or logged inside cannot act on a terminal, whichever file or topic its words came from."""
    with redirect_stdout(cast(TextIO, _Printable(sys.stdout))), redirect_stderr(cast(TextIO, _Printable(sys.stderr))):
        yield


def check_destination(out: Path, sources: list[Path]) -> None:
    """Before the work, not after it."""
    if out.is_dir() or not out.parent.is_dir():
        raise TercetError(f"cannot write {out}: name a file in a folder that exists")
    if out.resolve() in (source.resolve() for source in sources):
        raise TercetError(f"writing {out} would overwrite the history")


# MERGED cli/logs.py: Messages on standard error, as text or as one JSON object a line.


class _Stderr(logging.StreamHandler):
    """Looks up `sys.stderr` for each message, so that it follows a redirection."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


class _Timed(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Last words read the same from every command."""
        return record.getMessage() if record.levelno == logging.CRITICAL else super().format(record)


_handler = _Stderr()


def set_up_logs(settings: Logging, timed: bool) -> None:
    """`timed` is for commands that run for long, whose text lines need a time and a level."""
    if settings.log_format == "json":
        from pythonjsonlogger.json import JsonFormatter

        names = {"levelname": "level", "name": "logger", "timestamp": "time"}
        _handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp=True))
    else:
        _handler.setFormatter(_Timed("%(asctime)s %(levelname)s %(message)s") if timed else logging.Formatter())
    logging.getLogger().addHandler(_handler)
    logging.getLogger("tercet").setLevel(logging.INFO)
    logging.captureWarnings(settings.log_format == "json")
