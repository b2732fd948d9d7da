"""What the task stores in a library, and what it writes to its topic."""

from typing import Literal

from pydantic import AwareDatetime

from tercet.schemas.library.base import TaskModel
from tercet.schemas.records import BarCloseRecord


class HighsModel(TaskModel):
    """The level that each series has to beat."""

    highs: dict[str, float]
    """The highest close of each mined series."""
    margin: float


class High(BarCloseRecord):
    """A close above all earlier ones of its series."""

    version: Literal[1]
    series: str
    time: AwareDatetime
    value: float
    library: str
    """The id of the library. The engine adds it."""
