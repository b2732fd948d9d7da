"""The library that a worker decides with: the newest published one that is whole and fits its state."""

import asyncio
import logging

from aiokafka import TopicPartition

from ...models.decisions import Judge
from ...schemas.errors import TercetError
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
        self._newest: tuple[str, Judge] | None = None
        self._refused: set[str] = set()

    async def catch_up(self) -> None:
        async for run in self._reader.read(self.partition, self.offset):
            for key, value in run.messages.items():
                self._shelf.add(key, value)
            self.offset = run.end

    async def newest(self, layout: Layout | None = None) -> Judge | None:
        """Its judge, warmed up. Of this layout, if one is given. Says once why each newer library will not do."""
        for library_id in self._shelf.newest_first():
            try:
                if not self._newest or self._newest[0] != library_id or layout not in (None, self._newest[1].layout):
                    self._newest = library_id, await asyncio.to_thread(self._open, library_id, layout)
                break
            except Exception as error:  # whatever it is, it would stop every worker, again at each start
                if library_id not in self._refused:
                    log.error(f"refusing library {library_id!r}: {error}")
                self._refused.add(library_id)
        chosen, judge = self._newest or (None, None)
        metrics.LIBRARY_REFUSED.set(chosen != next(self._shelf.newest_first(), None))
        return judge if judge and layout in (None, judge.layout) else None

    async def judge_for(self, layout: Layout, current: Judge | None = None) -> Judge:
        """`current`, unless another library should now be active."""
        judge = await self.newest(layout) or current or Judge(layout)
        if judge is not current and judge.library:
            metrics.LIBRARY.clear()
            metrics.LIBRARY.labels(judge.library.id).set(1)
            metrics.LIBRARY_MINED.set(judge.library.mined_until_us / SECOND_US)
            log.info(f"deciding with library {judge.library.id}")
        elif judge is not current:
            log.info("no library yet, so building bars only")
        return judge

    def _open(self, library_id: str, layout: Layout | None) -> Judge:
        library = self._shelf.get(library_id)
        if layout and (different := differences(library.layout, layout)):
            raise TercetError(f"it was mined with {different}. Mine it like the state, or use a new --app")
        judge = Judge(library.layout, library)
        judge.warm_up()
        return judge


def differences(wanted: Layout, state: Layout) -> str:
    ours, theirs = state.model_dump(mode="json"), wanted.model_dump(mode="json")
    return "; ".join(
        f"{flag(name)} {theirs[name]}, but the state has {ours[name]}" for name in ours if ours[name] != theirs[name]
    )
