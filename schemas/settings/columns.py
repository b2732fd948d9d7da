"""Where things are in a user's file."""

from pathlib import Path
from typing import Annotated

from .group import CommaSeparated, Group


class Columns(Group):
    time: str = "time"
    """The column that holds each tick's time."""
    value: str = "value"
    """The column to predict."""
    series: str | None = None
    """The column that names each tick's series. By default `series`, if the file has one."""
    name: str = "default"
    """The series' name when no column gives it."""


class Extras(Group):
    """What is known beside the ticks."""

    events: Path | None = None
    """A file of isolated events, with a `time` column and, if wanted, `event` and `series` columns."""
    attributes: Annotated[tuple[str, ...], CommaSeparated] = ()
    """Columns that hold a fixed property of each series, such as its region."""
