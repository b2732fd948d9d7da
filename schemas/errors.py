"""The one kind of error that a user is expected to meet."""

from collections.abc import Sequence

from pydantic import ValidationError


class TercetError(Exception):
    """A mistake that the user can mend. Its message names the cause, and is shown with no traceback."""


def first_error(error: ValidationError, field: str = "") -> str:
    """Pydantic's first complaint, as one line that names the field."""
    problem = error.errors(include_url=False)[0]
    field = field or ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message


def list_names(names: Sequence[str]) -> str:
    """The first five names, and how many more there are, for a message."""
    shown = ", ".join(name if name.isprintable() else repr(name) for name in names[:5])
    return f"{shown} and {len(names) - 5:,} more" if len(names) > 5 else shown
