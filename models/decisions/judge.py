"""Decides, or says why not, at each B close."""

from collections import Counter
from typing import Any, NamedTuple

from ...schemas.settings import Layout
from ..events import EventLog
from ..windows import Occasions
from ..windows.history import NO_LAGS


class Decided(NamedTuple):
    records: list[dict[str, Any]]
    """Ready for JSON, as `schemas.records.Decision` defines them."""
    abstained: Counter[str]
    """By reason, whether or not their records were asked for."""


class Judge:
    def __init__(self, layout: Layout) -> None:
        self.lags_us = NO_LAGS

    def decide(self, occasions: Occasions, names: list[str], events: EventLog, app: str, abstentions: bool) -> Decided:
        return Decided([], Counter(no_library=len(occasions)))
