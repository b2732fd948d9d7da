"""What a relay tells its operator: its log, its summary, and why it has found no tick."""

import logging
import time
from collections import Counter

from ...schemas.errors import TercetError
from ...schemas.ticks import RejectReason
from .extract import VALUELESS
from .translate import MessageTranslator, RejectedMessage

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL_S = 10
_WARNING_INTERVAL_S = 60
_MAX_MISSES = 10_000  # a new relay gives up if so many messages pass its filter, and none has a tick


class RelayProgress:
    """Counts what a relay has done, and logs its progress, its warnings and its summary."""

    def __init__(self, topic: str, translator: MessageTranslator, writes_rejects: bool = True) -> None:
        self._topic = topic
        self._translator = translator
        self._extractor = translator.extractor
        self.has_committed = False
        self._writes_rejects = writes_rejects
        self._last_detail = ""
        self._registry_warned_at: float | None = None
        self.ticks_found = 0
        self.ticks_relayed = 0
        self._valueless_at_last_tick = 0
        self._rejected = Counter[str]()
        self._warned_of: set[str] = set()
        self._unread: dict[int, int] = {}
        self._quiet_since = time.monotonic()

    @property
    def is_waiting_for_ticks(self) -> bool:
        """Whether a new relay has left out every message, or a schema without the value has replaced the ticks."""
        if not (self.has_committed or self.ticks_found):
            return bool(self._rejected or self._extractor.skipped.total())
        return self._translator.has_valueless_schema and self._valueless > self._valueless_at_last_tick

    @property
    def _valueless(self) -> int:
        return self._extractor.skipped[VALUELESS] + self._rejected[RejectReason.NO_VALUE_FIELD]

    def warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned_of:
            self._warned_of.add(kind)
            log.warning(text)

    def record_fetch(self, partition: int, ticks: int, rejects: list[RejectedMessage], unread: int) -> None:
        """Counts a fetch. Logs progress while there is a backlog, and the first reject of each reason."""
        self.ticks_found += ticks
        self._unread[partition] = max(unread, 0)
        now = time.monotonic()
        if not any(self._unread.values()):
            self._quiet_since = now
        elif now - self._quiet_since >= _PROGRESS_INTERVAL_S:
            self._quiet_since = now
            log.info(f"{self.ticks_relayed:,} ticks so far, with {sum(self._unread.values()):,} messages to go.")
        for reject in rejects:
            self._rejected[reject.reason] += 1
            if self._rejected[reject.reason] == 1:
                source = f"{self._topic}/{partition}/{reject.offset}"
                is_written = self._writes_rejects and (self.has_committed or self.ticks_found)
                pointer = " `tercet tail rejects` shows all such messages." if is_written else ""
                log.warning(f"{source} is rejected as {reject.reason} ({reject.detail}).{pointer}")
        if ticks:
            self._valueless_at_last_tick = self._valueless
        if rejects:
            self._last_detail = rejects[-1].detail

    def record_registry_problem(self, problem: str | None) -> None:
        """Logs why the registry gives no schema, once a minute, and when it does again."""
        now = time.monotonic()
        if problem and (self._registry_warned_at is None or now - self._registry_warned_at >= _WARNING_INTERVAL_S):
            self._registry_warned_at = now
            log.warning(f"Waiting, as {problem}. No message is skipped.")
        elif not problem and self._registry_warned_at is not None:
            self._registry_warned_at = None
            log.info("The registry answers again.")

    def report_no_ticks(self, is_caught_up: bool, is_last_chance: bool) -> None:
        """Warns that a new relay's messages have held no tick, or raises TercetError if it is time to give up."""
        misses = self._rejected.total() + self._extractor.skipped[VALUELESS]
        fields = self._extractor.fields_seen()
        has_too_many_misses = misses >= _MAX_MISSES
        if not (misses or fields) or not (is_caught_up or has_too_many_misses):
            return
        problem = f"no tick in {self._topic} so far: {self._left_out()}. {self._advice(fields)}"
        if is_last_chance or has_too_many_misses:
            raise TercetError(problem)
        self.warn_once("no tick", f"Waiting, with {problem}.")

    def summary(self, verb: str, ticks: int) -> str:
        """Returns a sentence that starts with `verb`, and counts the ticks and all that was left out."""
        relayed = f"{verb} {ticks:,} ticks from {self._topic}"
        left_out = self._left_out()
        return f"{relayed}; {left_out}." if left_out else f"{relayed}."

    def _advice(self, fields: list[str]) -> str:
        is_all_malformed = self._rejected[RejectReason.MALFORMED] == self._rejected.total() > 0 and not fields
        other_format = self._translator.other_format
        # Of the formats that are JSON too, only these two have no use for paths as they are.
        if other_format and (is_all_malformed or other_format.format in ("otlp", "number")):
            return f"It looks like {other_format}"
        if is_all_malformed:
            return f"The last is malformed, as {self._last_detail}"
        advice = (
            f"Check --time, --value, --series and --where, or see what `tercet init --topic {self._topic}` proposes"
        )
        return f"{advice}. A message has the fields {', '.join(fields)}" if fields else advice

    def _left_out(self) -> str:
        skipped = [f"{count:,} {reason}" for reason, count in self._extractor.skipped.items() if count]
        rejected = [f"{count:,} rejected as {reason}" for reason, count in self._rejected.items()]
        return ", ".join(skipped + rejected)
