"""Reads what the workers have stored, for commands that run beside them."""

from contextlib import closing

from ..models.proof import Docket, Standing
from ..schemas.settings import Kafka, Layout
from ..schemas.state import STANDING_PREFIX, Charter
from .archive import Archive
from .choosing import choose
from .control import read_shelf
from .tail import messages


def collected_layout(kafka: Kafka) -> Layout | None:
    """What the app's bars are built under. None until a worker has started."""
    with closing(messages(kafka, "state", until=lambda: True, only_partition=0)) as stored:
        first = next(stored, None)
    return Charter.read(first.key or b"", first.value or b"", f"{kafka.app}.state").layout if first else None


def layout_of(kafka: Kafka) -> Layout | None:
    """That of the stored state, else of a published library, as a worker settles it."""
    return collected_layout(kafka) or next(
        (each.layout for each in choose(read_shelf(kafka), None).active.values()), None
    )


def read_archive(kafka: Kafka, layout: Layout, only: set[str] | None = None) -> Archive:
    """`only` names the series that are wanted."""
    archive, keys = Archive(layout), None if only is None else {name.encode() for name in only}
    archive.add(each.value for each in messages(kafka, "bars", until=lambda: True) if keys is None or each.key in keys)
    return archive


def read_standings(kafka: Kafka) -> dict[str, Standing]:
    """By series, for those that have closed a B bar."""
    docket = Docket()
    for message in messages(kafka, "state", until=lambda: True):
        if (message.key or b"").startswith(STANDING_PREFIX):
            docket.load(message.key.removeprefix(STANDING_PREFIX).decode(), message.value)
    return dict(docket.standings)
