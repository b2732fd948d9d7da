"""Where things are in a user's file."""

from .group import Group


class Columns(Group):
    time: str = "time"
    """The column that holds each tick's time."""
    value: str = "value"
    """The column to predict."""
    series: str | None = None
    """The column that names each tick's series. By default `series`, if the file has one."""
    name: str = "default"
    """The series' name when no column gives it."""
