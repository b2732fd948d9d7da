"""Keeps two processes out of one folder."""

import fcntl
import os
from pathlib import Path


def try_lock(folder: Path) -> int | None:
    """Makes the folder. The lock lasts until the descriptor closes or the process ends. None if another has it."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
