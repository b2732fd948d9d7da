"""The record of an anomaly."""

from operator import not_
from typing import Literal

from pydantic import AwareDatetime, Field

from .records import BarCloseRecord, Record

AnomalyKind = Literal["level", "time_of_day", "shape", "spread"]


class EarlierStretch(Record):
    """Of all that the series remembers, the stretch that is most like the anomaly's window."""

    start: AwareDatetime
    end: AwareDatetime
    distance: float
    """The root mean square of the differences between its points and the window's, in the series' own units."""
    values: list[float]


class Anomaly(BarCloseRecord):
    """The start of an incident: a window unlike any that its series remembers."""

    version: Literal[1]
    id: str
    series: str
    time: AwareDatetime
    """The end of the bar that raised it."""
    score: float = Field(ge=1)
    """The distance over its threshold, up to 1,000. It is no probability, and the incident may yet grow."""
    layer: Literal["A", "B", "C"]
    kind: AnomalyKind
    """`level`: a value outside the range so far. `time_of_day`: one outside the range at this time of the last days.
    `shape`: a window unlike any earlier one. `spread`: the same, for the size of the moves between bars."""
    usual: tuple[float, float] | None = Field(None, exclude_if=not_)
    """For `level` and `time_of_day`, the range that the value has left."""
    start: AwareDatetime
    """The start of the window."""
    end: AwareDatetime
    """Its end, which is `time`."""
    step: str
    """The length of each of its points."""
    values: list[float]
    """Its points: means or, for `spread`, typical moves."""
    nearest: EarlierStretch
