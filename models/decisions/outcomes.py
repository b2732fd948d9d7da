"""Labels B closes with what followed them, in the terms of a question.

This is the offline form, over a whole history. `following.py` applies the same rules to live calls, a bar at a time.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...schemas.settings import Question
from ...schemas.settings.mining import Amount
from ..bars.grid import Grid, ends_after
from ..bars.tables import CLOSE, COUNT, HIGH, LOW, MEAN, OPEN, ArrayTable
from ..bars.windows import WindowBatch

VOID = -1
"""In place of an outcome: the horizon was broken off or held no move, or the question was not asked."""

# Indices into a question's classes.
_UP, _DOWN, _FLAT = range(3)
CROSSED, NOT_CROSSED = range(2)

_RELATIVE_TOLERANCE = 1e-13  # 1.15 - 1.1 must count as a move of 0.05


@dataclass(frozen=True)
class Closes(ArrayTable):
    """Closed B bars, ordered by series and then by time. The fields are those of `WindowBatch`."""

    series: np.ndarray
    time_us: np.ndarray
    age: np.ndarray
    bar: np.ndarray


@dataclass(frozen=True)
class Outcomes(ArrayTable):
    """The answer to a question at each of some closes."""

    time_us: np.ndarray
    until_us: np.ndarray
    """When the outcome became known."""
    actual: np.ndarray
    """An index into the question's classes, or VOID."""
    move: np.ndarray
    """The change to the end of the horizon or, for a crossing, to the value that went furthest toward the level."""


@dataclass(frozen=True)
class Moves(ArrayTable):
    """How the value changed over the horizon, whatever the question. 0 where that is unknown."""

    from_last: np.ndarray
    """From the last tick before the decision."""
    from_next: np.ndarray
    """From the first tick after the decision. Where the horizon ends on that very tick, to one B bar later."""
    from_mean: np.ndarray
    """The same, but from the mean of the ticks in that tick's B bar."""
    until_us: np.ndarray
    """When all three were known."""


@dataclass(frozen=True)
class Examples:
    """B closes with their windows and what followed them, in order of time. Indexing picks rows."""

    windows: WindowBatch
    outcomes: Outcomes
    series: np.ndarray
    """The name of each one's series."""
    moves: Moves
    levels: np.ndarray
    """The level of each one's series, if the question is a crossing."""

    @property
    def closes(self) -> Closes:
        return Closes(self.windows.series, self.windows.time_us, self.windows.age, self.windows.bar)

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


def classify_outcomes(
    question: Question, entry: np.ndarray, reached: np.ndarray, levels: np.ndarray | None = None
) -> np.ndarray:
    """Returns the class of each move from `entry` to `reached`: the horizon's last value, or a crossing's furthest.

    A crossing needs the level of each row.

    >>> question = Question(min_move="1")
    >>> found = classify_outcomes(question, np.full(3, 100.0), np.array([102.0, 97.0, 100.5]))
    >>> [question.outcome.classes[index] for index in found]
    ['up', 'down', 'flat']
    """
    outcome = question.outcome
    if outcome.is_crossing:
        assert levels is not None
        return np.where(is_beyond(question, reached, levels), CROSSED, NOT_CROSSED)
    move = reached - entry
    tolerance = _RELATIVE_TOLERANCE * np.abs(entry)
    if outcome.kind == "bands":
        return ((move + tolerance)[:, None] >= boundary_moves(question, entry)).sum(axis=1)
    is_flat = (move == 0) | (np.abs(move) + tolerance < np.abs(_as_move(question.min_move, entry)))
    return np.where(is_flat, _FLAT, np.where(move > 0, _UP, _DOWN))


def is_beyond(question: Question, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Returns whether each value lies past its level, in the direction of the crossing. One on the level does not."""
    return values > levels if question.outcome.sign > 0 else values < levels


def is_already_there(question: Question, references: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Returns whether a warning would come too late at each close, so that its question is not asked."""
    return is_beyond(question, references, levels) & question.outcome.is_warning


def furthest_column(question: Question) -> int:
    """Returns the column of a bar that settles a crossing: its high or its low."""
    return HIGH if question.outcome.sign > 0 else LOW


def boundary_moves(question: Question, entry: np.ndarray, levels: np.ndarray | None = None) -> np.ndarray:
    """Returns (rows, edges): the moves at which one outcome turns into another. Plain direction has no edges."""
    outcome = question.outcome
    if outcome.is_crossing:
        assert levels is not None
        return (levels - entry)[:, None]
    edges = outcome.edges or ([question.min_move] if question.min_move.number else [])
    return np.array([_as_move(edge, entry) for edge in edges]).reshape(len(edges), len(entry)).T


def _as_move(amount: Amount, entry: np.ndarray) -> np.ndarray:
    return amount.number * (np.abs(entry) / 100 if amount.percent else np.ones_like(entry))


def is_one_tick(horizon: int, next_bar_ticks: float | np.ndarray) -> bool | np.ndarray:
    """Returns whether the first tick after a decision is also the last of its horizon."""
    return (next_bar_ticks == 1) & (horizon == 1)


def has_next_entry(question: Question, bars: np.ndarray) -> bool:
    """Returns whether moves on these B bars can be measured from the next tick.

    A crossing has no entry. With one tick a bar, the next tick is the very one that a horizon of 1 ends on.
    """
    return not question.outcome.is_crossing and not is_one_tick(question.horizon, np.median(bars[:, COUNT]))


def label_outcomes(closes: Closes, question: Question, grid: Grid, levels: np.ndarray | None = None) -> Outcomes:
    """Returns the outcome of a decision at each close. A crossing needs the level of each, which may be NaN."""
    next_rows, _ = _rows_ahead(closes, 1)
    entry = closes.bar[next_rows, OPEN] if question.entry == "next" else closes.bar[:, CLOSE]
    if question.outcome.is_crossing:
        until_us = ends_after(grid, closes.time_us, question.horizon)
        reached, is_known = _furthest_values(closes, question, until_us)
        assert levels is not None
        is_known &= ~np.isnan(levels) & ~is_already_there(question, closes.bar[:, CLOSE], levels)
    else:
        end_rows, is_known = _rows_ahead(closes, question.horizon)
        if question.entry == "next":
            is_known &= np.logical_not(is_one_tick(question.horizon, closes.bar[next_rows, COUNT]))
        until_us = closes.time_us[end_rows]
        reached = closes.bar[end_rows, CLOSE]
    actual = np.where(is_known, classify_outcomes(question, entry, reached, levels), VOID)
    return Outcomes(closes.time_us, until_us, actual, reached - entry)


def moves_after(closes: Closes, horizon: int) -> Moves:
    """Returns the moves over the `horizon` B bars that follow each close."""
    next_rows, _ = _rows_ahead(closes, 1)
    next_bars = closes.bar[next_rows]
    ends, has_end = _rows_ahead(closes, horizon)
    next_ends, has_next_end = _rows_ahead(closes, horizon + is_one_tick(horizon, next_bars[:, COUNT]))
    return Moves(
        from_last=np.where(has_end, closes.bar[ends, CLOSE] - closes.bar[:, CLOSE], 0),
        from_next=np.where(has_next_end, closes.bar[next_ends, CLOSE] - next_bars[:, OPEN], 0),
        from_mean=np.where(has_next_end, closes.bar[next_ends, CLOSE] - next_bars[:, MEAN], 0),
        until_us=np.select([has_next_end, has_end], [closes.time_us[next_ends], closes.time_us[ends]], closes.time_us),
    )


def _furthest_values(closes: Closes, question: Question, until_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest or highest value in each horizon of a crossing, and whether the horizon had a tick and has ended."""
    column = furthest_column(question)
    furthest = np.fmax if question.outcome.sign > 0 else np.fmin
    reached = np.full(len(closes), np.nan)
    has_ended = np.zeros(len(closes), bool)
    for bars in range(1, question.horizon + 1):
        rows, is_unbroken = _rows_ahead(closes, bars)
        is_inside = is_unbroken & (closes.time_us[rows] <= until_us)
        reached = furthest(reached, np.where(is_inside, closes.bar[rows, column], np.nan))
        has_ended |= is_unbroken & (closes.time_us[rows] >= until_us)
    return reached, has_ended & ~np.isnan(reached)


def _rows_ahead(closes: Closes, bars: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row that many B bars after each close, and whether the series reaches it without restarting."""
    wanted = np.arange(len(closes)) + bars
    rows = np.minimum(wanted, len(closes) - 1)
    is_unbroken = (closes.series[rows] == closes.series) & (closes.age[rows] - closes.age == bars)
    return rows, is_unbroken & (wanted == rows)
