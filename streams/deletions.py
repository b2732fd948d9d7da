"""Which series have been deleted, so that commands and later records leave out what the topics still hold of them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self

import numpy as np

from ..schemas.control import CHUNK_PREFIX, series_hash
from ..schemas.library import Library
from ..schemas.time import to_us
from .kafka.batches import Messages
from .registry import LibraryRegistry

_cached_hash = lru_cache(1 << 16)(series_hash)


class Deletions:
    """The deletions in a registry. It knows only hashes of the names, so it cannot list them.

    A name that ticks again is a new series. So only records and libraries from before its deletion are affected.
    """

    def __init__(self) -> None:
        self._until_ms: dict[str, int] = {}
        """By hash, the time of the series' latest deletion."""
        self._places: dict[str, int] = {}
        """By hash, the place of that deletion among the registry's records."""
        self._library_places: dict[bytes, int] = {}

    @classmethod
    def of(cls, registry: LibraryRegistry) -> Self:
        deletions = cls()
        places = {key: place for place, key in enumerate(registry.records)}
        for change in registry.series_changes():
            if change.action == "delete":
                deletions._until_ms |= dict.fromkeys(change.series, to_us(change.applied or change.time) // 1000)
                deletions._places |= dict.fromkeys(change.series, places[change.key])
        # Holding a library writes its manifest again, but not its chunks.
        deletions._library_places = {key: place for key, place in places.items() if key.startswith(CHUNK_PREFIX)}
        return deletions

    def __bool__(self) -> bool:
        return bool(self._places)

    def among(self, names: Iterable[str]) -> list[str]:
        """Returns those of the names that have ever been deleted."""
        return [name for name in names if _cached_hash(name.encode()) in self._places] if self else []

    def hidden_in(self, library: Library) -> set[str]:
        """Returns the series of a stored library that have been deleted since it was published."""
        return {name for name in self.among(library.series) if self._is_deleted_since(name, library.id)}

    def hides(self, key: bytes, timestamp_ms: int) -> bool:
        """Whether a record with this key and Kafka timestamp is of a series that has since been deleted."""
        until_ms = self._until_ms.get(_cached_hash(key))
        return until_ms is not None and timestamp_ms <= until_ms

    def visible(self, messages: Messages) -> Messages:
        """Returns the messages that are not hidden."""
        if not self or messages.timestamps_ms is None:
            return messages
        timestamps_ms = messages.timestamps_ms[: len(messages.spans)]
        keys = (key for key, _ in messages.items())
        is_shown = ~np.fromiter(map(self.hides, keys, timestamps_ms.tolist()), bool)
        return messages._replace(spans=messages.spans[is_shown], timestamps_ms=timestamps_ms[is_shown])

    def redact(self, decision: dict[str, Any]) -> bool:
        """Takes deleted series out of a decision's evidence. Returns whether it had any."""
        episodes = (decision.get("evidence") or {}).get("episodes", [])
        shown = [each for each in episodes if not self._is_deleted_since(each["series"], decision["library"])]
        if len(shown) == len(episodes):
            return False
        decision["evidence"]["episodes"] = shown
        return True

    def _is_deleted_since(self, name: str, library_id: str) -> bool:
        published = self._library_places.get(b"%s%s/0" % (CHUNK_PREFIX, library_id.encode()), -1)
        return self._places.get(_cached_hash(name.encode()), -1) > published
