"""Settings for reading a user's files."""

import io
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from .base import CommaSeparated, SettingsGroup


def _known_encoding(name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), name).encoding
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding: use a name such as cp1252 or shift_jis") from None


def _known_time_format(text: str) -> str:
    if "%" not in text and text not in ("s", "ms", "us", "ns", "serial"):
        raise ValueError(f"{text!r} is neither a pattern such as %Y-%j, nor one of s, ms, us, ns and serial")
    return text


def _number_as_list(given: Any) -> Any:
    return [given] if isinstance(given, int | float) else given


class Columns(SettingsGroup):
    """Which columns of a file hold what, and how its cells are parsed."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    time: str = "time"
    """The column that holds each tick's time, or several, as in `date,hour`. Detected if none has this name."""
    value: str = "value"
    """The column to predict. With `a,b,c` or `'*'`, each such column is a series."""
    series: str | None = None
    """The column that names each tick's series. By default `series`, if the file has one. `a,b` joins two."""
    name: str = Field("default", min_length=1)
    """The series' name when no column gives it. `{file}` stands for each file's name."""
    columns: Annotated[tuple[str, ...], CommaSeparated] = ()
    """Names for the columns of a file that has no header, as in `date,time,open,high,low,close,volume`."""
    missing: Annotated[tuple[str, ...], CommaSeparated, BeforeValidator(_number_as_list)] = ()
    """Numbers that stand for a missing value, as in `--missing=99,999`. By default, clear codes such as -999."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """dmy, mdy or ymd, for a file whose dates, such as 01/02/2024, fit more than one."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, point or comma, for a file whose numbers, such as 1,234, fit both."""
    time_format: Annotated[str, AfterValidator(_known_time_format)] | None = None
    """A strftime pattern for unusual times; s, ms, us or ns for a count since 1970; serial for a spreadsheet's days."""
    sheet: str | None = None
    """The sheet of a workbook. By default, the one with the most rows."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252."""
    bad_rows: Literal["stop", "skip"] = "stop"
    """Whether to stop at a row with an unreadable time or number, or to skip it and count it."""
    far_rows: Literal["skip", "keep"] = Field("skip", exclude_if=lambda choice: choice == "skip")
    """Whether to skip or keep a few rows whose year looks mistyped, as they are far from the rest."""
    merge_rows: bool = Field(False, exclude_if=not_)
    """Read rows that share a time as one series, even if a column or their files tell them apart."""
    issued: str | None = Field(None, exclude_if=not_)
    """The column that says when each row's `known` values were issued. Detected if it has a name such as `issued`."""

    @property
    def has_explicit_value(self) -> bool:
        """Whether the user chose `value`. If not, the reader may take a price instead of a turnover called `value`."""
        return "value" in self.model_fields_set

    @model_serializer(mode="wrap")
    def _without_default_value(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Leaves out a default `value`, so that a library remembers whether it was chosen.

        It has no return type, because one would replace the fields in the JSON schema.
        """
        return {name: value for name, value in serialize(self).items() if name != "value" or self.has_explicit_value}


class Extras(SettingsGroup):
    """Inputs besides the ticks."""

    events: Path | None = None
    """A file of isolated events, with a `time` column and, if wanted, `event` and `series` columns."""
    attributes: Annotated[tuple[str, ...], CommaSeparated] = ()
    """Columns that hold a fixed property of each series, such as its region."""
