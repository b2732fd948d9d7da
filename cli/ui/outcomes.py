"""The latest scored calls of each question, as arrays, and their stated confidence beside their hit rate."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from ...models.bars.tables import ArrayTable
from ...models.statistics import clopper_pearson_interval, effective_trials
from ...schemas.records import DEFAULT_QUESTION
from ...schemas.time import to_us

MAX_CALLS = 1_000_000
"""How many are kept, of all questions together."""

_BAND_EDGES = (0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MAX_PERIODS = 20
_MIN_CALLS_PER_PERIOD = 50
_MAX_PARTS = 256


class _OutcomeFields(msgspec.Struct, gc=False):
    """What is needed of `schemas.records.Outcome`."""

    time: datetime
    called: str
    confidence: float
    hit: bool | None
    question: str = DEFAULT_QUESTION


_decode = msgspec.json.Decoder(_OutcomeFields).decode
_cached_to_us = lru_cache(1 << 12)(to_us)  # many series share a time


@dataclass(frozen=True)
class ScoredCalls(ArrayTable):
    """Calls whose outcome is known. Names are kept as their hashes."""

    question: np.ndarray
    called: np.ndarray
    time_us: np.ndarray
    confidence: np.ndarray
    hit: np.ndarray


class OutcomeLog:
    """Keeps the latest `MAX_CALLS` scored calls, whatever the order in which they come. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parts = [_to_arrays([])]

    def add(self, lines: Iterable[bytes]) -> None:
        """Takes records of the outcomes topic. Void ones are left out."""
        records = []
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                records.append(_decode(line))
        part = _to_arrays([record for record in records if record.hit is not None])
        with self._lock:
            self._parts.append(part)
            if len(self._parts) > _MAX_PARTS or sum(map(len, self._parts[1:])) > MAX_CALLS // 2:
                self._compact()

    def of(self, question: str) -> ScoredCalls:
        """Returns a question's calls, in order of time."""
        with self._lock:
            calls = self._compact()
        return calls[calls.question == hash(question)]

    def _compact(self) -> ScoredCalls:
        if len(self._parts) > 1:
            calls = ScoredCalls.join(self._parts)
            self._parts = [calls[np.argsort(calls.time_us, kind="stable")[-MAX_CALLS:]]]
        return self._parts[0]


def _to_arrays(records: list[_OutcomeFields]) -> ScoredCalls:
    return ScoredCalls(
        question=np.array([hash(record.question) for record in records], np.int64),
        called=np.array([hash(record.called) for record in records], np.int64),
        time_us=np.array([_cached_to_us(record.time) for record in records], np.int64),
        confidence=np.array([record.confidence for record in records], np.float64),
        hit=np.array([record.hit for record in records], bool),
    )


class CallScore(NamedTuple):
    """How some calls did."""

    calls: int
    stated: float
    hit_rate: float
    low: float
    high: float
    """The ends of the hit rate's 95% interval, which allows for overlapping horizons as a backtest's does."""

    @property
    def falls_short(self) -> bool:
        return self.stated > self.high


def score(calls: ScoredCalls, horizon_us: int) -> CallScore:
    """Scores one or more calls, which are in order of time."""
    hit_rate = float(calls.hit.mean())
    trials = effective_trials(calls.hit, calls.time_us, calls.time_us + horizon_us)
    return CallScore(len(calls), float(calls.confidence.mean()), hit_rate, *clopper_pearson_interval(hit_rate, trials))


def scores_by_band(calls: ScoredCalls, horizon_us: int) -> dict[str, CallScore]:
    """Scores each band of stated confidence that has calls, by its name."""
    edges = (0, *_BAND_EDGES, 1)
    bands = np.digitize(calls.confidence, _BAND_EDGES)
    return {
        f"{100 * edges[band]:.0f} to {edges[band + 1]:.0%}": score(calls[bands == band], horizon_us)
        for band in np.flatnonzero(np.bincount(bands))
    }


def scores_by_period(calls: ScoredCalls, horizon_us: int) -> dict[int, CallScore]:
    """Scores periods that have about equal numbers of calls, by the time of each one's last call."""
    count = min(max(len(calls) // _MIN_CALLS_PER_PERIOD, 1), _MAX_PERIODS)
    lasts_us = np.unique(calls.time_us[np.arange(1, count + 1) * len(calls) // count - 1])
    stops = np.searchsorted(calls.time_us, lasts_us, side="right").tolist()
    periods = zip(lasts_us.tolist(), [0, *stops], stops, strict=False)
    return {last_us: score(calls[first:stop], horizon_us) for last_us, first, stop in periods}
