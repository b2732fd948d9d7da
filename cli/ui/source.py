"""What the views read: an app's records, libraries and status, whether they come from its topics or from files."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from ...models.decisions.levels import levels_of
from ...models.decisions.records import RecordDict
from ...models.events import EVERY_SERIES
from ...models.history import History
from ...models.task_set import most_specific
from ...schemas.control import Scope
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Layout
from ...schemas.settings.mining import DEFAULT_QUESTION, question_order
from ...schemas.status import AppStatus, LibraryEntry
from ...schemas.tasks import TASKS
from ...schemas.time import EARLIEST_US, LATEST_US, parse_time
from ...schemas.watches import Watch
from ...streams.bars_topic import BarArchive
from ...streams.deletions import Deletions
from .cache import INPUTS, RecordCache
from .outcomes import OutcomeLog

KINDS = ("bars", *reversed(TASKS), "outcomes")
"""The topics that are shown."""

_MAX_INPUTS = 200_000


class NotFound(TercetError):
    """An address names something that the source does not have."""


class Source(ABC):
    """The base of sources. Their own threads fill them, and replace each attribute whole, so views need no lock."""

    is_live = False

    def __init__(self, title: str, app: str) -> None:
        self.title = title
        self.app = app
        self.cache = RecordCache()
        self.outcomes = OutcomeLog()
        self.layout: Layout | None = None
        """That of the bars, once it is known."""
        self.active: Mapping[Scope, Library] = {}
        self.published: list[LibraryEntry] = []
        """Each library in the libraries topic, as `tercet library list` has it."""
        self.watches: Mapping[str, Watch] = {}
        self.status: AppStatus | None = None
        """What `tercet status` last found. Files have none."""
        self.deletions = Deletions()
        self.stopping = threading.Event()

    @abstractmethod
    def start(self) -> None:
        """Starts the threads that fill it. They end soon after `stopping` is set, and never hold up an exit."""

    @property
    @abstractmethod
    def share_read(self) -> float:
        """How much of the history has been read, from 0 to 1."""

    @property
    @abstractmethod
    def problem(self) -> str:
        """Why what is shown may be out of date or incomplete, or ""."""

    @abstractmethod
    def library(self, library_id: str) -> Library:
        """Returns a library, active or not. Raises TercetError if it is no longer stored."""

    @abstractmethod
    def command_words(self) -> list[str]:
        """Returns the files and flags that make a command read the same bars."""

    def prefer(self, series: str) -> None:  # noqa: B027
        """Asks for this series' history to be read before that of others."""

    def store(self, kind: str, by_series: Mapping[str, list[bytes]], position: int, is_new: bool = True) -> None:
        """Takes records of one kind, other than bars. The arguments are those of `RecordCache.add`."""
        self.cache.add(kind, by_series, position, is_new)
        if kind == "outcomes":
            self.outcomes.add(line for lines in by_series.values() for line in lines)

    def forget(self, kind: str) -> None:
        """Drops all the records of one topic."""
        self.cache.forget(kind)
        if kind == "outcomes":
            self.outcomes = OutcomeLog()

    # What views ask for

    @property
    def zone(self) -> str:
        """The time zone in which times are shown."""
        return self.layout.timezone if self.layout else "UTC"

    def names(self) -> frozenset[str]:
        """Returns the names of all series."""
        return self.cache.names.union(each.name for each in self.status.series) if self.status else self.cache.names

    def questions(self) -> list[str]:
        """Returns the names of the questions that have an active library."""
        return sorted({scope.question for scope in self.active}, key=question_order)

    def library_for(self, question: str, series: str) -> Library | None:
        """Returns the active library that decides this question for a series."""
        by_glob = {scope.serves: library for scope, library in self.active.items() if scope.question == question}
        glob = most_specific(list(by_glob), series)
        return by_glob.get(glob) if fnmatchcase(series, glob) else None

    def level(self, question: str, series: str) -> float | None:
        """Returns the level that a question asks about for a series, if it is a crossing."""
        if not (library := self.library_for(question, series)):
            return None
        (level,) = levels_of([series], library.question, library.model.context.levels)
        return None if math.isnan(level) else float(level)

    def asked(self, question: str, series: str) -> str:
        """Returns a question as a decision's `asked` would spell it out for a series, or "" if none serves it."""
        if not (library := self.library_for(question, series)):
            return ""
        return library.question.spelled_out(str(library.layout.layers.step), self.level(question, series))

    def history(
        self,
        names: Collection[str],
        limit: int,
        start_us: int = EARLIEST_US,
        end_us: int = LATEST_US,
        with_inputs: bool = False,
    ) -> History:
        """Returns the bars of these series in that time, or each one's latest `limit`, and maybe some more."""
        if self.layout is None:
            raise TercetError("no worker has built bars yet")
        archive = BarArchive(self.layout)
        if with_inputs:
            for name in (*names, EVERY_SERIES):
                archive.add(self.cache.lines(INPUTS, name, _MAX_INPUTS))
        bars = self.cache.bars(names, len(self.layout.channels), limit, start_us, end_us)
        has_bars = np.bincount(bars.series, minlength=len(names)) > 0
        archive.add_bars(compress(names, has_bars), replace(bars, series=(np.cumsum(has_bars) - 1)[bars.series]))
        history = History.of(archive.names, archive.bars(), sorted(archive.events))
        return replace(history, known=archive.known.log())

    def records(
        self, kind: str, series: str, limit: int, start_us: int = EARLIEST_US, end_us: int = LATEST_US
    ) -> list[RecordDict]:
        """Returns a series' latest `limit` records of that time, in order of time."""
        records = map(msgspec.json.decode, self.cache.lines(kind, series, limit, start_us, end_us))
        # One that follows a rewind replaces the earlier.
        current = {record.get("id") or (record["time"], str(record.get("channels"))): record for record in records}
        timed = sorted(((time_of(record), record) for record in current.values()), key=lambda pair: pair[0])
        return [record for time_us, record in timed if start_us <= time_us <= end_us][-limit:]


def time_of(record: Mapping[str, Any], field: str = "time") -> int:
    """Returns one of a record's times."""
    return parse_time(record[field], "UTC")


def question_of(record: RecordDict) -> str:
    """Returns the name of a record's question. Those of release 0.2.0 name none."""
    return record.get("question", DEFAULT_QUESTION)
