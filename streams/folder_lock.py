"""A lock that keeps a second broker or worker out of a data folder."""

import fcntl
import os
from pathlib import Path


def try_lock(folder: Path) -> int | None:
    """Creates and locks a folder. Returns the lock's file descriptor, or None if another process holds the lock.

    The lock lasts until the descriptor is closed or the process ends.
    """
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
