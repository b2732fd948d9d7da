"""Ends the process on any failure or stall. Whatever was not committed is then done again by the next owner."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from aiokafka.errors import IllegalOperation, KafkaError, ProducerFenced
from kafka.errors import KafkaError as AdminError

from ..schemas.errors import TercetError
from .kafka.client import throttling

log = logging.getLogger(__name__)

_CHECK_INTERVAL_S = 0.25


def end_process(problem: str | None = None) -> NoReturn:
    """Exits at once: with 1 after logging a problem, and otherwise with 0.

    It skips Python's orderly exit, which would wait for the broker.
    """
    if problem:
        log.critical(f"tercet: {problem}")
    os._exit(1 if problem else 0)


@contextmanager
def fatal_errors() -> Iterator[None]:
    """Ends the process, with a line that says why, if the block raises an exception.

    Left to itself, Faust would restart a failed agent at the next batch, on state that the failure has half changed.
    """
    try:
        yield
    except TercetError as error:
        end_process(str(error))
    except ProducerFenced:
        end_process(
            "another worker has taken over a partition of this one, which was too slow or cut off"
            + throttling.explanation()
        )
    except IllegalOperation:  # how aiokafka answers a send after the transaction has failed in the background
        end_process(
            "Kafka ended this worker's transaction, as it does when another worker takes a partition over"
            + throttling.explanation()
        )
    except (KafkaError, AdminError) as error:
        end_process(f"Kafka failed: {error.__cause__ or error!r}{throttling.explanation()}")
    except Exception as error:
        log.exception("the worker failed")
        end_process(f"the worker failed: {error!r}")


class Watchdog:
    """Ends the process when a named activity makes no progress within its timeout.

    It runs on a thread of its own, so it depends on neither the broker nor the event loop.

    >>> watchdog = Watchdog(timeout_s=60)
    >>> with watchdog.watching("restoring") as on_progress:
    ...     for _ in range(3):
    ...         on_progress()  # each step has 60 s
    """

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.hint = ""
        """The likely cause of a stall, which is added to the last log line."""
        self._timers: dict[str, tuple[float, float]] = {}
        """By activity: when its timer started, and its timeout."""
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def expect(self, activity: str, within_s: float | None = None) -> None:
        """Starts or restarts an activity's timer."""
        self._timers[activity] = (time.monotonic(), within_s or self.timeout_s)

    def done(self, activity: str) -> None:
        """Stops an activity's timer."""
        self._timers.pop(activity, None)

    @contextmanager
    def watching(self, activity: str) -> Iterator[Callable[[], None]]:
        """Times the block, and yields a function that restarts its timer."""
        self.expect(activity)
        try:
            yield lambda: self.expect(activity)
        finally:
            self.done(activity)

    def _watch(self) -> None:
        while True:
            time.sleep(_CHECK_INTERVAL_S)
            for activity, (started, timeout_s) in self._timers.copy().items():
                if time.monotonic() - started > timeout_s:
                    hint = f": {self.hint}" if self.hint else ""
                    end_process(f"no progress in {activity} for {timeout_s:g} s{hint}{throttling.explanation()}")
