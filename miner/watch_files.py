"""Watches that are given to a command or a function, and the events that they add to a history."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..models.history import History
from ..schemas.errors import TercetError, first_error
from ..schemas.settings import Layout
from ..schemas.watches import Watch


def load_watches(given: Any) -> list[Watch]:
    """Returns the watches that are given as objects, or as files with one on each line."""
    watches: dict[str, Watch] = {}
    for each in given if isinstance(given, list | tuple) else [given]:
        each = each.watch if hasattr(each, "watch") else each  # the result of `make_watch`
        for watch in [each] if isinstance(each, Watch) else _read_file(each):
            if watches.setdefault(watch.name, watch) != watch:
                raise TercetError(f"two different watches are called {watch.name}")
    return list(watches.values())


def _read_file(path: str | os.PathLike[str]) -> list[Watch]:
    try:
        return [Watch.model_validate_json(line) for line in Path(path).read_bytes().splitlines() if line.strip()]
    except TypeError:
        raise TercetError(f"a watch must be a file, or a result of make_watch(), not {type(path).__name__}") from None
    except OSError as error:
        raise TercetError(f"cannot read the watch {path}: {error.strerror}") from None
    except ValidationError as error:
        raise TercetError(f"{path} does not hold watches ({first_error(error)})") from None


def add_watch_events(history: History, layout: Layout, watches: Sequence[Watch]) -> History:
    """Returns the history with the events of these watches, if there are any."""
    if not watches:
        return history
    from ..models.matches.events import with_watch_events  # most runs need none of its kernels

    return with_watch_events(history, layout, watches)
