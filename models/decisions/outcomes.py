"""What followed a decision, in the terms of its question."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...schemas.settings import Question
from ...schemas.settings.mining import Amount
from ..bars.grid import Grid, ends_after
from ..bars.tables import CLOSE, COUNT, HIGH, LOW, MEAN, OPEN, ArrayTable
from ..bars.windows import WindowBatch

VOID = -1
_ROUNDING = 1e-13  # 1.15 - 1.1 must count as a move of 0.05


@dataclass(frozen=True)
class Closes(ArrayTable):
    """Closed B bars, ordered by series and then by time. The fields are those of `Occasions`."""

    series: np.ndarray
    time_us: np.ndarray
    age: np.ndarray
    bar: np.ndarray


@dataclass(frozen=True)
class Outcomes(ArrayTable):
    time_us: np.ndarray
    until_us: np.ndarray
    """When the outcome became known."""
    actual: np.ndarray
    """An index into the question's classes, or VOID if the horizon was broken off or held no move to judge."""
    move: np.ndarray
    """To the end of the horizon or, for a crossing, to the value that went furthest its way."""


@dataclass(frozen=True)
class Moves(ArrayTable):
    """How the value changed over the horizon, whatever the question. 0 where that is unknown."""

    from_last: np.ndarray
    from_next: np.ndarray
    """From the first tick after the decision. Where the horizon ends on that very tick, to one B bar later."""
    from_mean: np.ndarray
    """The same, but from the mean of the ticks in that tick's B bar."""
    until_us: np.ndarray
    """When both were known."""


def _ahead(closes: Closes, bars: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row that many B bars after each close, and whether the series reaches it without starting afresh."""
    wanted = np.arange(len(closes)) + bars
    later = np.minimum(wanted, len(closes) - 1)
    unbroken = (closes.series[later] == closes.series) & (closes.age[later] - closes.age == bars)
    return later, unbroken & (wanted == later)


def is_one_tick(horizon: int, next_bar_ticks: float | np.ndarray) -> bool | np.ndarray:
    """Whether the first tick after a decision is also the last of its horizon."""
    return (next_bar_ticks == 1) & (horizon == 1)


def moves_after(closes: Closes, horizon: int) -> Moves:
    next_bar = closes.bar[_ahead(closes, 1)[0]]
    end, has_end = _ahead(closes, horizon)
    next_end, has_next_end = _ahead(closes, horizon + is_one_tick(horizon, next_bar[:, COUNT]))
    return Moves(
        from_last=np.where(has_end, closes.bar[end, CLOSE] - closes.bar[:, CLOSE], 0),
        from_next=np.where(has_next_end, closes.bar[next_end, CLOSE] - next_bar[:, OPEN], 0),
        from_mean=np.where(has_next_end, closes.bar[next_end, CLOSE] - next_bar[:, MEAN], 0),
        until_us=np.select([has_next_end, has_end], [closes.time_us[next_end], closes.time_us[end]], closes.time_us),
    )


def label_outcomes(closes: Closes, question: Question, grid: Grid) -> Outcomes:
    """The outcome of a decision at each close."""
    next_row = _ahead(closes, 1)[0]
    entry = closes.bar[next_row, OPEN] if question.entry == "next" else closes.bar[:, CLOSE]
    if question.outcome.is_crossing:
        until_us = ends_after(grid, closes.time_us, question.horizon)
        column, furthest = (LOW, np.fmin) if question.outcome.kind == "below" else (HIGH, np.fmax)
        reached = np.full(len(closes), np.nan)
        known = np.zeros(len(closes), bool)
        for bars in range(1, question.horizon + 1):
            later, unbroken = _ahead(closes, bars)
            inside = unbroken & (closes.time_us[later] <= until_us)
            reached = furthest(reached, np.where(inside, closes.bar[later, column], np.nan))
            known |= unbroken & (closes.time_us[later] >= until_us)
        known &= ~np.isnan(reached)
    else:
        later, known = _ahead(closes, question.horizon)
        if question.entry == "next":
            known &= np.logical_not(is_one_tick(question.horizon, closes.bar[next_row, COUNT]))
        until_us = closes.time_us[later]
        reached = closes.bar[later, CLOSE]
    return Outcomes(
        closes.time_us, until_us, np.where(known, classify_outcomes(question, entry, reached), VOID), reached - entry
    )


def has_next_entry(question: Question, bars: np.ndarray) -> bool:
    """A crossing has no entry. With one tick a bar, the next tick is the very one that a horizon of 1 ends on."""
    return not question.outcome.is_crossing and not is_one_tick(question.horizon, np.median(bars[:, COUNT]))


def classify_outcomes(question: Question, entry: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """The outcome of going from `entry` to `reached`: the horizon's last value, or for a crossing its furthest."""
    outcome = question.outcome
    if outcome.is_crossing:
        level = outcome.edges[0].number
        return np.where(reached < level if outcome.kind == "below" else reached > level, 0, 1)
    move = reached - entry
    slack = _ROUNDING * np.abs(entry)
    if outcome.kind == "bands":
        return ((move + slack)[:, None] >= boundary_moves(question, entry)).sum(axis=1)
    flat = (move == 0) | (np.abs(move) + slack < np.abs(_as_move(question.min_move, entry)))
    return np.where(flat, 2, np.where(move > 0, 0, 1))


def boundary_moves(question: Question, entry: np.ndarray) -> np.ndarray:
    """(occasions, edges): the moves at which one outcome turns into another. Plain direction has none but 0."""
    outcome = question.outcome
    if outcome.is_crossing:
        return outcome.edges[0].number - entry[:, None]
    edges = outcome.edges or ([question.min_move] if question.min_move.number else [])
    return np.array([_as_move(edge, entry) for edge in edges]).reshape(len(edges), len(entry)).T


def _as_move(amount: Amount, entry: np.ndarray) -> np.ndarray:
    return amount.number * (np.abs(entry) / 100 if amount.percent else np.ones_like(entry))


@dataclass(frozen=True)
class Examples:
    """B closes with their windows and what followed them, in order of time."""

    occasions: WindowBatch
    outcomes: Outcomes
    series: np.ndarray
    """The name of each one's series."""
    moves: Moves

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.occasions[rows], self.outcomes[rows], self.series[rows], self.moves[rows])
