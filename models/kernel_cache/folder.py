"""Where compiled kernels are kept. Loading one runs its code, so a user loads only what they wrote themselves."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

from numba.core import config


@cache
def find_folder() -> Path | None:
    for folder in _candidates():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as trial:
                if _is_private(os.fstat(trial.fileno())):  # some network drives give every file to one user
                    return folder
    return None


def _candidates() -> Iterator[Path]:
    if named := getattr(config, "CACHE_DIR", ""):
        yield Path(named, "tercet").absolute()
    yield Path(__file__).parent / "__pycache__"
    with suppress(RuntimeError):  # the user has no home
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tercet").absolute()
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"tercet-kernels-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()  # anyone could have made it first
        if stat.S_ISDIR(status.st_mode) and _is_private(status):
            yield folder


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH


def read_own(path: Path) -> bytes:
    """Nothing, if the file is missing or could be someone else's work."""
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if _is_private(os.fstat(file.fileno())):
            return file.read()
    return b""


def write_whole(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one. If the disk is full, the kernel is just compiled again next time."""
    draft = path.with_name(f"{uuid4().hex}.tmp")
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
