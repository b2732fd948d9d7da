"""Progress on standard error: a bar on a terminal, and plain lines in a batch log."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

TERMINAL_VARIABLE = "TERCET_PROGRESS_BAR"
"""Set for ranks whose messages reach a terminal, which they cannot see through mpiexec."""

log = logging.getLogger(__name__)

_LOG_EVERY_S = 10


class Progress:
    def __init__(self, shown: bool = True) -> None:
        self._shown = shown
        self._on_terminal = shown and (sys.stderr.isatty() or TERMINAL_VARIABLE in os.environ)
        self._began = self._last_line = time.monotonic()
        self._stage = self._outer = ""
        self._bar: tqdm | None = None

    @contextmanager
    def within(self, name: str) -> Iterator[None]:
        """Puts a name before those of the stages inside."""
        before = self._outer
        self._outer += f"{name}: "
        try:
            yield
        finally:
            self._outer = before

    def stage(self, name: str) -> None:
        self.close()
        self._stage = name = self._outer + name
        if self._on_terminal:
            self._bar = tqdm(desc=name, total=1, leave=False, ncols=79, bar_format="{desc:60}{bar} {percentage:3.0f}%")
        else:
            self._line(name)

    def advance(self, done: int, total: int) -> None:
        if self._bar is not None:
            self._bar.update(done / total - self._bar.n)
        elif time.monotonic() - self._last_line > _LOG_EVERY_S:
            self._line(f"{self._stage}: {done / total:.0%}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        if self._shown:
            line = f"[{self._last_line - self._began:6.1f} s] {text}"
            if log.isEnabledFor(logging.INFO):
                log.info(line)
            else:  # a Python program that asked for progress, and has not set up logging
                print(line, file=sys.stderr, flush=True)
