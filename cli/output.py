"""Where a command's results go: to standard output, or to a file."""

import sys
from collections.abc import Iterable
from pathlib import Path

from ..schemas.errors import TercetError


def print_records(records: Iterable[object]) -> None:
    """As JSON Lines. They are flushed, so that a summary on standard error comes after them."""
    import msgspec

    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(records))
    sys.stdout.flush()


def check_destination(out: Path, sources: list[Path]) -> None:
    """Before the work, not after it."""
    if out.is_dir() or not out.parent.is_dir():
        raise TercetError(f"cannot write {out}: name a file in a folder that exists")
    if out.resolve() in (source.resolve() for source in sources):
        raise TercetError(f"writing {out} would overwrite the history")
