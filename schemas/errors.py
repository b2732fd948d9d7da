"""The error that users are expected to meet, and helpers for its messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic import ValidationError


class TercetError(Exception):
    """A problem that the user can fix. Its message names the cause, and is shown without a traceback."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failure to import, in the block, into a TercetError with a command that installs the extra.

    The command names the extra's packages, so that it works wherever Tercet itself came from.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        from importlib.metadata import requires

        marked = (requirement.partition(";") for requirement in requires("tercet") or ())
        packages = " ".join(f'"{package}"' for package, _, marker in marked if f'"{extra}"' in marker)
        raise TercetError(
            f"{purpose} needs Tercet's extra `{extra}`, as there is no module {error.name}. Run: pip install {packages}"
        ) from None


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
