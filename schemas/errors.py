"""The error that users are expected to meet, and helpers for its messages."""

from collections.abc import Sequence

from pydantic import ValidationError


class TercetError(Exception):
    """A problem that the user can fix. Its message names the cause, and is shown without a traceback."""


def first_error(error: ValidationError, field: str = "") -> str:
    """Returns pydantic's first error as one line that names the field."""
    first = error.errors(include_url=False)[0]
    field = field or ".".join(map(str, first["loc"]))
    message = first["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message


def list_names(names: Sequence[str]) -> str:
    """Lists the first five names for a message, and counts the rest.

    >>> list_names("abcdefg")
    'a, b, c, d, e and 2 more'
    """
    shown = ", ".join(name if name.isprintable() else repr(name) for name in names[:5])
    return f"{shown} and {len(names) - 5:,} more" if len(names) > 5 else shown
