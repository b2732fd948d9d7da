"""Progress for work that is usually over in a moment."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from ..miner.progress import Progress

_SILENT_S = 2.0


@contextmanager
def shown_if_slow(name: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with how much is done, and how much there is."""
    began = time.monotonic()
    is_shown = False

    def advance(done: int, total: int) -> None:
        nonlocal is_shown
        if not is_shown and time.monotonic() - began >= _SILENT_S:
            is_shown = True
            progress.stage(name)
        if is_shown:
            progress.advance(done, total)

    with closing(Progress()) as progress:
        yield advance
