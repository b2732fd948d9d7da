"""The library that a worker decides with: the newest published one that is whole and fits its state."""

import asyncio
import logging

from aiokafka import TopicPartition

from ...models.decisions import Judge
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Layout
from ...schemas.settings.options import flag
from ...schemas.spans import SECOND_US
from ..control import Shelf
from ..log import LogReader
from . import metrics

log = logging.getLogger(__name__)


class Libraries:
    """Reads the control topic in no group, so that every worker sees all of it."""

    def __init__(self, topic: str, reader: LogReader, start: int) -> None:
        self.partition, self.offset = TopicPartition(topic, 0), start
        self._reader, self._shelf = reader, Shelf()
        self._active: str | None = None
        self._refused: set[str] = set()

    async def catch_up(self) -> None:
        async for run in self._reader.read(self.partition, self.offset):
            for key, value in run.messages.items():
                self._shelf.add(key, value)
            self.offset = run.end

    def newest(self, layout: Layout | None = None) -> Library | None:
        """Of this layout, if one is given. Says once why each newer one will not do."""
        for age, library_id in enumerate(self._shelf.newest_first()):
            try:
                library = self._shelf.get(library_id)
                if layout and (different := differences(library.layout, layout)):
                    raise TercetError(f"it was mined with {different}. Mine it like the state, or use a new --app")
            except TercetError as error:
                if library_id not in self._refused:
                    log.error(f"refusing library {library_id!r}: {error}")
                self._refused.add(library_id)
                metrics.LIBRARY_REFUSED.set(1)
            else:
                metrics.LIBRARY_REFUSED.set(age > 0)
                return library
        return None

    async def judge_for(self, layout: Layout, current: Judge | None = None) -> Judge:
        """`current`, unless another library should now be active."""
        library = self.newest(layout)
        if current and (library is None or library.id == self._active):
            return current
        judge = await asyncio.to_thread(_ready_judge, layout, library)
        if library:
            self._active = library.id
            metrics.LIBRARY.clear()
            metrics.LIBRARY.labels(library.id).set(1)
            metrics.LIBRARY_MINED.set(library.mined_until_us / SECOND_US)
        log.info(f"deciding with library {library.id}" if library else "no library yet, so building bars only")
        return judge


def differences(wanted: Layout, state: Layout) -> str:
    ours, theirs = state.model_dump(mode="json"), wanted.model_dump(mode="json")
    return "; ".join(
        f"{flag(name)} {theirs[name]}, but the state has {ours[name]}" for name in ours if ours[name] != theirs[name]
    )


def _ready_judge(layout: Layout, library: Library | None) -> Judge:
    judge = Judge(layout, library)
    judge.warm_up()
    return judge
