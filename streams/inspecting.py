"""Reads what the workers have stored, for commands that run beside them."""

from collections.abc import Collection
from contextlib import closing

from ..models.proof import Docket, Standing
from ..schemas.settings import Kafka, Layout
from ..schemas.state import STANDING_PREFIX, Charter
from .archive import Archive
from .blocking import Advance
from .choosing import choose
from .control import read_shelf
from .reading import TopicReader


def collected_layout(kafka: Kafka) -> Layout | None:
    """What the app's bars are built under. None until a worker has started."""
    reader = TopicReader(kafka, "state")
    with closing(reader.read(only_partition=0)) as runs:
        first = next((next(messages.items()) for _, messages in runs), None)
    return Charter.read(*first, reader.topic).layout if first else None


def layout_of(kafka: Kafka) -> Layout | None:
    """That of the stored state, else of a published library, as a worker settles it."""
    return collected_layout(kafka) or next(
        (each.layout for each in choose(read_shelf(kafka), None).active.values()), None
    )


class StoredBars:
    """The bars topic, or the series of it that `only` names. Each reading fetches only what is new."""

    def __init__(self, kafka: Kafka, layout: Layout, only: Collection[str] | None = None) -> None:
        self.kafka, self.layout = kafka, layout
        self._keys = None if only is None else {name.encode() for name in only}
        self._reader = TopicReader(kafka, "bars", self._forget)

    def read(self, advance: Advance | None = None) -> Archive:
        for _, messages in self._reader.read(advance=advance):
            self._archive.add(value for key, value in messages.items() if self._keys is None or key in self._keys)
        return self._archive

    def _forget(self) -> None:
        self._archive = Archive(self.layout)


def read_standings(kafka: Kafka, advance: Advance | None = None) -> dict[str, Standing]:
    """By series, for those that have closed a B bar."""
    records = TopicReader(kafka, "state").items(advance)
    docket, latest = Docket(), {key: value for key, value in records if key.startswith(STANDING_PREFIX)}
    for key, value in latest.items():
        if value:
            docket.load(key.removeprefix(STANDING_PREFIX).decode(), value)
    return dict(docket.standings)
