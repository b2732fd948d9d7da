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

_LOG_INTERVAL_S = 10


class Progress:
    """The `ProgressReporter` that writes to standard error."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty() or TERMINAL_VARIABLE in os.environ
        self._began_s = time.monotonic()
        self._last_line_s = self._began_s
        self._prefix = ""
        self._stage = ""
        self._bar: tqdm | None = None

    def stage(self, name: str) -> None:
        self.close()
        self._stage = self._prefix + name
        if self._on_terminal:
            bar_format = "{desc:60}{bar} {percentage:3.0f}%"
            self._bar = tqdm(desc=self._stage, total=1, leave=False, ncols=79, bar_format=bar_format)
        else:
            self._write_line(self._stage)

    @contextmanager
    def within(self, name: str) -> Iterator[None]:
        outer_prefix = self._prefix
        self._prefix += f"{name}: "
        try:
            yield
        finally:
            self._prefix = outer_prefix

    def advance(self, done: int, total: int) -> None:
        if self._bar is not None:
            self._bar.update(done / total - self._bar.n)
        elif time.monotonic() - self._last_line_s > _LOG_INTERVAL_S:
            self._write_line(f"{self._stage}: {done / total:.0%}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _write_line(self, text: str) -> None:
        self._last_line_s = time.monotonic()
        line = f"[{self._last_line_s - self._began_s:6.1f} s] {text}"
        if log.isEnabledFor(logging.INFO):
            log.info(line)
        else:  # a Python program that asked for progress, and has not set up logging
            print(line, file=sys.stderr, flush=True)
