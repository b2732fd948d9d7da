"""What followed a decision, in the terms of its question."""

from dataclasses import dataclass

import numpy as np

from ..schemas.settings import Question
from ..schemas.settings.question import Amount
from .bars.batches import CLOSE, COUNT, HIGH, LOW, OPEN, Table
from .bars.grid import Grid, ends_after

VOID = -1
_ROUNDING = 1e-13  # 1.15 - 1.1 must count as a move of 0.05


@dataclass(frozen=True)
class Closes(Table):
    """Closed B bars, ordered by series and then by time. The fields are those of `Occasions`."""

    series: np.ndarray
    time_us: np.ndarray
    age: np.ndarray
    bar: np.ndarray


@dataclass(frozen=True)
class Outcomes(Table):
    time_us: np.ndarray
    until_us: np.ndarray
    """When the outcome became known."""
    actual: np.ndarray
    """An index into the question's classes, or VOID if a gap or the end of the data spoiled it."""
    move: np.ndarray
    """To the end of the horizon or, for a crossing, to the value that went furthest its way."""


def settle(closes: Closes, question: Question, grid: Grid) -> Outcomes:
    """The outcome of a decision at each close."""
    rows, last = np.arange(len(closes)), len(closes) - 1

    def ahead(bars: int) -> tuple[np.ndarray, np.ndarray]:
        later = np.minimum(rows + bars, last)
        unbroken = (closes.series[later] == closes.series) & (closes.age[later] - closes.age == bars)
        return later, unbroken & (rows + bars <= last)

    entry = closes.bar[ahead(1)[0], OPEN] if question.entry == "next" else closes.bar[:, CLOSE]
    if question.outcome.is_crossing:
        until_us = ends_after(grid, closes.time_us, question.horizon)
        column, furthest = (LOW, np.fmin) if question.outcome.kind == "below" else (HIGH, np.fmax)
        reached, known = np.full(len(closes), np.nan), np.zeros(len(closes), bool)
        for bars in range(1, question.horizon + 1):
            later, unbroken = ahead(bars)
            inside = unbroken & (closes.time_us[later] <= until_us)
            reached = furthest(reached, np.where(inside, closes.bar[later, column], np.nan))
            known |= unbroken & (closes.time_us[later] >= until_us)
        known &= ~np.isnan(reached)
    else:
        later, known = ahead(question.horizon)
        until_us, reached = closes.time_us[later], closes.bar[later, CLOSE]
    return Outcomes(
        closes.time_us, until_us, np.where(known, classify(question, entry, reached), VOID), reached - entry
    )


def has_next_entry(question: Question, bars: np.ndarray) -> bool:
    """A crossing has no entry. With one tick a bar, the next tick is the very one that a horizon of 1 ends on."""
    return not question.outcome.is_crossing and (question.horizon > 1 or bool(np.median(bars[:, COUNT]) > 1))


def classify(question: Question, entry: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """The outcome of going from `entry` to `reached`: the horizon's last value, or for a crossing its furthest."""
    outcome = question.outcome
    if outcome.is_crossing:
        level = outcome.edges[0].number
        return np.where(reached < level if outcome.kind == "below" else reached > level, 0, 1)
    move, slack = reached - entry, _ROUNDING * np.abs(entry)
    if outcome.kind == "bands":
        return ((move + slack)[:, None] >= deciding_moves(question, entry)).sum(axis=1)
    flat = (move == 0) | (np.abs(move) + slack < np.abs(_as_move(question.min_move, entry)))
    return np.where(flat, 2, np.where(move > 0, 0, 1))


def deciding_moves(question: Question, entry: np.ndarray) -> np.ndarray:
    """(occasions, edges): the moves at which one outcome turns into another. Plain direction has none but 0."""
    outcome = question.outcome
    if outcome.is_crossing:
        return outcome.edges[0].number - entry[:, None]
    edges = outcome.edges or ([question.min_move] if question.min_move.number else [])
    return np.array([_as_move(edge, entry) for edge in edges]).reshape(len(edges), len(entry)).T


def _as_move(amount: Amount, entry: np.ndarray) -> np.ndarray:
    return amount.number * (np.abs(entry) / 100 if amount.percent else np.ones_like(entry))
