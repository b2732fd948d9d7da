"""The level that a crossing asks about, for each series."""

from collections.abc import Collection, Mapping

import numpy as np

from ...schemas.settings import Question
from ...schemas.settings.warnings import Level
from ..bars.tables import CLOSE
from ..history import History


def resolve_levels(history: History, question: Question, table: Mapping[str, Level]) -> dict[str, float]:
    """Returns the levels that differ by series: those of the user's table, and percentiles of the history.

    A percentile is of the last values of the series' C bars, and is one of those values.
    """
    if not question.outcome.is_crossing:
        return {}
    usual = question.outcome.level
    wanted = dict.fromkeys(history.series, usual) if usual and usual.is_percentile else {}
    wanted.update(table)
    levels = {name: level.number for name, level in wanted.items() if not level.is_percentile}
    if len(levels) < len(wanted):
        for name, rows in zip(history.series, history.rows_by_series(), strict=True):
            values = history.bars.values[rows, CLOSE]
            values = values[~np.isnan(values)]
            if name in wanted and name not in levels and len(values):
                levels[name] = float(np.percentile(values, wanted[name].number, method="nearest"))
    return {name: levels[name] for name in sorted(levels) if not np.isnan(levels[name])}


def shared_level(question: Question) -> float:
    """Returns the level of a series that has none of its own. NaN unless the question gives a number."""
    level = question.outcome.level
    return level.number if level and not level.is_percentile else np.nan


def levels_of(series: Collection[str] | np.ndarray, question: Question, resolved: Mapping[str, float]) -> np.ndarray:
    """Returns the level of each of these series, given what `resolve_levels` returned. NaN if it has none.

    >>> levels_of(["north", "south"], Question(outcome="falls_below:40"), {"south": 25.0}).tolist()
    [40.0, 25.0]
    """
    default = shared_level(question)
    return np.array([resolved.get(name, default) for name in series]) if resolved else np.full(len(series), default)


def levels_as_of(time_us: int, history: History, question: Question, table: Mapping[str, Level]) -> dict[str, Level]:
    """Returns a table with each percentile fixed at its value at that time. It is NaN for a series that began later."""
    outcome = question.outcome
    if not (outcome.is_crossing and any(level and level.is_percentile for level in (outcome.level, *table.values()))):
        return dict(table)
    return as_table(dict.fromkeys(history.series, np.nan) | resolve_levels(history.until(time_us), question, table))


def as_table(resolved: Mapping[str, float]) -> dict[str, Level]:
    """Returns the table that gives these very levels, on any history."""
    return {name: Level(number) for name, number in resolved.items()}
