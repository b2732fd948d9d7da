"""Watches as a source of events, so that themes and decisions can use a shape that an expert has drawn."""

from collections.abc import Sequence
from dataclasses import replace

from ...schemas.settings import Layout
from ...schemas.watches import Watch
from ..events import as_events
from ..history import History
from ..standalone import BarInput
from ..task import KeyedState
from .task import WatchTask

_BARS_PER_BATCH = 1 << 16


def with_watch_events(history: History, layout: Layout, watches: Sequence[Watch]) -> History:
    """Returns the history with an event for each match, dated as a worker dates it, in place of any of those names."""
    task = WatchTask.of(watches, layout)
    state = KeyedState()
    series = list(history.series)
    names = {watch.event for watch in watches}
    events = [event for event in history.events if event[1] not in names]
    for first in range(0, len(history.bars), _BARS_PER_BATCH):
        events += as_events(task.step(BarInput(history.bars[first : first + _BARS_PER_BATCH], series), state).events)
    return replace(history, events=events)
