"""The one kind of error that a user is expected to meet."""

from pydantic import ValidationError


class TercetError(Exception):
    """A mistake that the user can mend. Its message names the cause, and is shown with no traceback."""


def first_problem(error: ValidationError, field: str = "") -> str:
    """Pydantic's first complaint, as one line that names the field."""
    problem = error.errors(include_url=False)[0]
    field = field or ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message
