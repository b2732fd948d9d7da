"""The layout that an app's workers use, for commands that must read a file as they would."""

from contextlib import suppress

from pydantic import ValidationError

from ..schemas.errors import TercetError
from ..schemas.settings import Kafka, Layout
from ..schemas.state import Charter
from .control import Shelf
from .tail import messages


def layout_of(kafka: Kafka) -> Layout | None:
    """That of the stored state, else of the newest library that is whole."""
    first = next(messages(kafka, "state", until=lambda: True, first_partition_only=True), None)
    if first:
        with suppress(ValidationError):  # of another version, which is for a worker to report
            return Charter.model_validate_json(first.value).layout
    shelf = Shelf()
    for message in messages(kafka, "libraries", until=lambda: True):
        shelf.add(message.key or b"", message.value or b"")
    for library_id in shelf.newest_first():
        with suppress(TercetError):
            return shelf.get(library_id).layout
    return None
