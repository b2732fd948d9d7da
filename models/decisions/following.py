"""Follows open calls through a batch of closes, until their horizons end.

`outcomes.py` applies the same rules to a whole history.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, repeat
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from msgspec import Struct, structs

from ...schemas.settings import Question
from ..bars.rings import B_RING
from ..bars.tables import CLOSE, COUNT, HIGH, LOW, OPEN, ArrayTable, factorise
from ..bars.windows import WindowBatch
from ..jit import inlined, kernel
from .levels import shared_level
from .outcomes import VOID, classify_outcomes, is_one_tick

_is_one_tick = inlined(is_one_tick)


class OpenCall(Struct, array_like=True, gc=False):
    """A call whose horizon has not ended. The order of its fields is part of the state's format."""

    id: str
    """Empty if the call is scored but was not published, as when the series had drifted."""
    time_us: int
    target_us: int
    step: str
    question: str
    """As JSON: the library may be replaced by one that asks another before the horizon ends."""
    outcome: int
    confidence: float
    base_rate: float
    entry: float
    """The value that the move is measured from."""
    bars: int = 0
    """How many B bars have closed since."""
    reached: float | None = None
    """The latest value or, for a crossing, the furthest. A call that ends with None is void."""
    feeds_drift: bool = True
    """False if a heartbeat closed its bar too soon. The whole bar's call takes its place in the drift test."""
    level: float | None = None
    """For a crossing, its series' own level. None if the question's holds."""
    alarm: str = ""
    """For a warning that was published, the id of its alarm."""


_COLUMN_TYPES = (object, int, int, object, object, int, float, float, float, int, float, bool, float, object)


@dataclass(frozen=True)
class Calls(ArrayTable):
    """Calls as columns. After `row`, the fields are those of `OpenCall`, with NaN for None."""

    row: np.ndarray
    """The close of the batch at which each was made, or -1 if it is from an earlier batch."""
    id: np.ndarray
    time_us: np.ndarray
    target_us: np.ndarray
    step: np.ndarray
    question: np.ndarray
    outcome: np.ndarray
    confidence: np.ndarray
    base_rate: np.ndarray
    entry: np.ndarray
    bars: np.ndarray
    reached: np.ndarray
    feeds_drift: np.ndarray
    level: np.ndarray
    alarm: np.ndarray

    @classmethod
    def of(cls, calls: Sequence[OpenCall]) -> Self:
        """Returns the columns of calls from earlier batches."""
        columns = zip(*map(structs.astuple, calls), strict=True) if calls else repeat(())
        return cls(np.full(len(calls), -1), *map(np.array, columns, _COLUMN_TYPES))

    def to_structs(self) -> list[OpenCall]:
        columns = vars(self) | {"reached": nan_to_none(self.reached), "level": nan_to_none(self.level)}
        del columns["row"]
        return list(map(OpenCall, *map(np.ndarray.tolist, columns.values())))


def nan_to_none(values: np.ndarray) -> np.ndarray:
    """Returns the values as objects, with None for NaN."""
    objects = np.empty(len(values), object)
    is_known = ~np.isnan(values)
    objects[is_known] = values[is_known]
    return objects


class SeriesRows(NamedTuple):
    """Which rows of a batch belong to which series.

    >>> rows = SeriesRows.of(["north", "south", "north"])
    >>> rows.owners.tolist(), rows.nexts.tolist()
    ([0, 1, 0], [2, -2, -1])
    """

    names: list[str]
    owners: np.ndarray
    """Each row's index into `names`."""
    firsts: np.ndarray
    lasts: np.ndarray
    """Each series' first row and its last."""
    nexts: np.ndarray
    """The next row of each row's series or, if there is none, `~owner`."""

    @classmethod
    def of(cls, series: Sequence[str]) -> Self:
        names, owners = factorise(series)
        order = np.argsort(owners, kind="stable")
        counts = np.bincount(owners)
        stops = counts.cumsum()
        lasts = order[stops - 1]
        nexts = np.empty_like(order)
        nexts[order[:-1]] = order[1:]
        nexts[lasts] = ~np.arange(len(names))
        return cls(names, owners, order[stops - counts], lasts, nexts)


class Follower(Protocol):
    """A series' open calls, and the close that they have been followed up to."""

    time_us: int
    age: int
    calls: list[OpenCall]


@lru_cache(256)
def parse_question(text: str) -> Question:
    """Returns the question of an open call."""
    return Question.model_validate_json(text)


class _ClosedBars(NamedTuple):
    """What open calls take from each close of a batch."""

    nexts: np.ndarray
    is_unbroken: np.ndarray
    """Whether the close follows on its series' previous one."""
    times_us: np.ndarray
    bars: np.ndarray


_PROGRESS: dict[str, Any] = {"target_us": int, "bars": int, "entry": float, "reached": float}


class FollowedCalls:
    """The open calls of a batch's series and its new calls, followed to their outcomes or to the end of the batch.

    Only a call that outlasts the batch is ever made an object. `keep_open` completes the states.
    """

    def __init__(self, states: Sequence[Follower], rows: SeriesRows, batch: WindowBatch, step: str, new: Calls) -> None:
        """`states` are those of `rows.names`, and `new` is in order of rows."""
        self._states = states
        times_us = batch.ends_us[:, B_RING, -1].copy()
        previous_us = np.empty_like(times_us)
        has_next = rows.nexts >= 0
        previous_us[rows.nexts[has_next]] = times_us[has_next]
        previous_us[rows.firsts] = [state.time_us for state in states]
        is_unbroken = (batch.age > 1) & (batch.ends_us[:, B_RING, -2] == previous_us)
        closes = _ClosedBars(rows.nexts, is_unbroken, times_us, np.ascontiguousarray(batch.bar))

        ended, old_ends = self._follow_old(closes, rows, step)
        for state, time_us, age in zip(
            states, *(each[rows.lasts].tolist() for each in (times_us, batch.age)), strict=True
        ):
            state.time_us = time_us
            state.age = age
        progress = [getattr(new, name) for name in _PROGRESS]
        new_ends = _follow(closes, rows.nexts[new.row], np.zeros(len(new), bool), new.question.tolist(), progress)

        self.calls = Calls.join([Calls.of(ended), new])
        """The earlier calls that have ended, and then all the new ones."""
        self.ends = np.concatenate([old_ends, new_ends])
        """The row at which each ended or, if it is still open, `~owner`."""
        self.ended = np.argsort(self.ends, kind="stable")[np.count_nonzero(self.ends < 0) :]
        """Those that have ended, in that order."""
        texts, self.asks = factorise(self.calls.question.tolist())
        self.questions = list(map(parse_question, texts))
        """Their distinct questions, which `asks` indexes."""
        self.actual = self._classify()
        """The outcome that followed each, or VOID."""

    def keep_open(self) -> None:
        """Adds the new calls that are still open to their series' states."""
        is_open = self.ends < 0
        for owner, call in zip((~self.ends[is_open]).tolist(), self.calls[is_open].to_structs(), strict=True):
            self._states[owner].calls.append(call)

    def _follow_old(self, closes: _ClosedBars, rows: SeriesRows, step: str) -> tuple[list[OpenCall], np.ndarray]:
        """Advances the states' calls in place. Takes out and returns those that end, with the rows where they do."""
        states = self._states
        calls = [call for state in states for call in state.calls]
        starts = rows.firsts.repeat([len(state.calls) for state in states])
        is_void = np.array([call.step != step for call in calls], bool)
        progress = [np.array(list(map(attrgetter(name), calls)), kind) for name, kind in _PROGRESS.items()]
        ends = _follow(closes, starts, is_void, [call.question for call in calls], progress)
        for state in states:
            state.calls = []
        _, all_bars, entries, all_reached = progress
        columns = (ends, all_bars, entries, nan_to_none(all_reached))
        for call, end, bars, entry, reached in zip(calls, *map(np.ndarray.tolist, columns), strict=True):
            call.bars = bars
            call.entry = entry
            call.reached = reached
            if end < 0:
                states[~end].calls.append(call)
        return list(compress(calls, (ends >= 0).tolist())), ends[ends >= 0]

    def _classify(self) -> np.ndarray:
        calls = self.calls
        actual = np.full(len(calls), VOID)
        is_known = (self.ends >= 0) & ~np.isnan(calls.reached)
        for number, question in enumerate(self.questions):
            own = is_known & (self.asks == number)
            levels = np.where(np.isnan(calls.level[own]), shared_level(question), calls.level[own])
            actual[own] = classify_outcomes(question, calls.entry[own], calls.reached[own], levels)
        return actual


def _follow(
    closes: _ClosedBars, starts: np.ndarray, is_void: np.ndarray, questions: list[str], progress: list[np.ndarray]
) -> np.ndarray:
    """Advances the columns of `_PROGRESS` in place, from the rows `starts` on. Returns where each call ends."""
    texts, asks = factorise(questions)
    rules = [(each.horizon, each.entry == "next", each.outcome.sign) for each in map(parse_question, texts)]
    ends = starts.copy()
    _advance(closes, ends, is_void, asks, np.array(rules, np.int64).reshape(-1, 3), *progress)
    return ends


@kernel
def _advance(
    closes: _ClosedBars,
    rows: np.ndarray,
    is_void: np.ndarray,
    asks: np.ndarray,
    rules: np.ndarray,
    targets_us: np.ndarray,
    bars: np.ndarray,
    entries: np.ndarray,
    reached: np.ndarray,
) -> None:
    """Gives each call its series' bars, and moves its entry in `rows` on to the close that ends it."""
    for call in range(len(rows)):
        horizon = rules[asks[call], 0]
        enters_next = rules[asks[call], 1]
        sign = rules[asks[call], 2]
        while rows[call] >= 0:
            row = rows[call]
            if is_void[call] or not closes.is_unbroken[row]:
                reached[call] = np.nan
                break
            bar = closes.bars[row]
            bars[call] += 1
            if enters_next and bars[call] == 1:
                entries[call] = bar[OPEN]
            if sign:
                value = bar[LOW if sign < 0 else HIGH]
                is_furthest = np.isnan(reached[call]) or sign * value > sign * reached[call]
                if is_furthest and closes.times_us[row] <= targets_us[call]:
                    reached[call] = value
                has_ended = closes.times_us[row] >= targets_us[call]
            else:
                reached[call] = np.nan if enters_next and _is_one_tick(horizon, bar[COUNT]) else bar[CLOSE]
                has_ended = bars[call] == horizon
            if has_ended:
                break
            rows[call] = closes.nexts[row]
