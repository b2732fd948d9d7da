"""What a relay has done, and what it tells its user."""

import logging
import time
from collections import Counter

from ...schemas.errors import TercetError
from .picking import VALUELESS, Picker
from .translating import Reject

log = logging.getLogger(__name__)

_PROGRESS_EVERY_S = 10
MOST_MISSES = 10_000
"""A new relay gives up if so many messages pass its filter, and none has a tick."""


class Tally:
    def __init__(self, topic: str, picker: Picker) -> None:
        self._topic, self._picker = topic, picker
        self.found = self.relayed = 0
        self._rejected = Counter[str]()
        self._first_reject = ""
        self._said: set[str] = set()
        self._unread: dict[int, int] = {}
        self._quiet_since = time.monotonic()

    def say_once(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            log.warning(text)

    def note_read(self, partition: int, ticks: int, rejects: list[Reject], unread: int) -> None:
        """Shows progress while there is a backlog."""
        self.found += ticks
        self._unread[partition], now = max(unread, 0), time.monotonic()
        if not any(self._unread.values()):
            self._quiet_since = now
        elif now - self._quiet_since >= _PROGRESS_EVERY_S:
            self._quiet_since = now
            log.info(f"{self.relayed:,} ticks so far, with {sum(self._unread.values()):,} messages to go.")
        for reject in rejects:
            self._rejected[reject.reason] += 1
            if self._rejected[reject.reason] == 1:
                text = f"{self._topic}/{partition}/{reject.offset} is rejected as {reject.reason} ({reject.detail})"
                self._first_reject = self._first_reject or text
                self.say_once(reject.reason, f"{text}. `tercet tail rejects` shows all such messages.")

    def doubt_settings(self, is_caught_up: bool, is_last_chance: bool) -> None:
        """For a new relay that has found no tick. A mistyped field must not use up the topic."""
        misses = self._rejected.total() + self._picker.skipped[VALUELESS]
        if not (self._first_reject or self._picker.fields_seen() or misses) or not (
            is_caught_up or misses >= MOST_MISSES
        ):
            return
        problem = f"no tick in {self._topic} so far: {self._details()}. Check --time, --value, --series and --where"
        if fields := self._picker.fields_seen():
            problem += f". A message has the fields {', '.join(fields)}"
        if is_last_chance or misses >= MOST_MISSES:
            raise TercetError(problem)
        self.say_once("no tick", f"Waiting, with {problem}.")

    def summary(self) -> str:
        return f"Relayed {self.relayed:,} ticks from {self._topic}" + (f"; {d}." if (d := self._details()) else ".")

    def _details(self) -> str:
        skipped = [f"{count:,} {reason}" for reason, count in self._picker.skipped.items() if count]
        return ", ".join(skipped + [f"{count:,} rejected as {reason}" for reason, count in self._rejected.items()])
