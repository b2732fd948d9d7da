"""The records of the bars topic. The worker writes them without pydantic, and tests hold it to these definitions."""

from typing import Literal

from pydantic import AwareDatetime

from .records import Record

BARS_VERSION = 1


class Bar(Record):
    """A closed C bar. One that had ticks of covariates alone has a count of 0, and nulls for the target."""

    version: Literal[1]
    series: str
    time: AwareDatetime
    """The bar's start."""
    end: AwareDatetime
    step: str
    """The length of a C bar. The one at a clock change may be shorter or longer."""
    count: int
    mean: float | None
    open: float | None
    high: float | None
    low: float | None
    close: float | None
    channels: dict[str, float | None] | None = None
    """Each covariate's aggregate, or null if the bar had no tick of it."""


class Event(Record):
    """An isolated event, written once however often it was announced."""

    version: Literal[1]
    series: str
    """`*` if it counts for every series."""
    time: AwareDatetime
    event: str
