"""The task of watches: each new occurrence of a saved example, once."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import ValidationError

from ...schemas.errors import TercetError, first_error
from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Layout
from ...schemas.tasks import WATCH_EVENT_PREFIX
from ...schemas.time import iso
from ...schemas.watches import MAX_STATE_VALUES, MAX_WATCHES, Watch
from ..standalone import BarInput, StandaloneTask, TaskSetup, record_id
from ..task import KeyedState, TaskOutput
from .groups import Occurrence, WatchGroup, WatchState, group_key
from .search import significant
from .table import channel_indices, check_step, is_among

log = logging.getLogger(__name__)

_SERIES_PER_PASS = 256  # so that their rows stay in the CPU's cache
_MAX_LOOKBACK = 1 << 16
_REMEMBERED_NAMES = 1 << 17


def check_watch(watch: Watch, others: Sequence[Watch], layout: Layout | None) -> None:
    """Raises TercetError unless a watch can run beside the others, on the bars of a layout if that is known."""
    if layout:
        check_step(watch, layout)
        channel_indices(layout, watch)
    if len(others) >= MAX_WATCHES:
        raise TercetError(f"an app may have at most {MAX_WATCHES} watches")
    kept = defaultdict[object, int](int)
    for each in (watch, *others):
        group = (each.step, each.channels, each.max_gap)
        kept[group] = max(kept[group], len(each.values) * (2 + len(each.channels)))
    if sum(kept.values()) > MAX_STATE_VALUES:
        raise TercetError(f"the watches would keep over {MAX_STATE_VALUES:,} numbers of each series")


def read_watches(control: Mapping[bytes, bytes], layout: Layout | None) -> tuple[list[Watch], dict[str, str]]:
    """Returns the usable watches of the libraries topic, and by name why each other one is not."""
    watches: list[Watch] = []
    refused = {}
    for key, value in sorted(control.items()):
        name = key.decode(errors="replace")
        try:
            watch = Watch.model_validate_json(value)
            if watch.name != name:
                raise TercetError(f"it is stored under another name than its own, {watch.name}")
            check_watch(watch, watches, layout)
        except (ValidationError, TercetError) as error:
            refused[name] = first_error(error) if isinstance(error, ValidationError) else str(error)
        else:
            watches.append(watch)
    return watches, refused


class WatchTask(StandaloneTask):
    """Tests each series' latest bars against the app's watches, whenever a bar of a watch's step closes.

    A watch fires at the first bar at which a window is within its limit, and then not until that window has passed.
    """

    def __init__(self, setup: TaskSetup) -> None:
        watches, refused = read_watches(setup.control, setup.layout)
        for name, reason in refused.items():
            log.warning(f"The watch {name!r} is not run: {reason}")
        by_key = defaultdict(list)
        for watch in watches:
            by_key[group_key(watch)].append(watch)
        self._groups = [WatchGroup(members, setup.layout) for members in by_key.values()]
        self._token = object()
        globs = {watch.among for watch in watches}
        self._is_watched = lru_cache(_REMEMBERED_NAMES)(lambda name: any(is_among(name, glob) for glob in globs))
        longest_us = max((len(watch.values) * watch.step.us for watch in watches), default=0)
        self.lookback = min(2 * longest_us // setup.layout.layers.finest.us, _MAX_LOOKBACK)

    @classmethod
    def of(cls, watches: Iterable[Watch], layout: Layout) -> "WatchTask":
        """Returns the task for some watches. Raises TercetError if one of them cannot run."""
        control = {watch.name.encode(): watch.model_dump_json().encode() for watch in watches}
        for name, reason in read_watches(control, layout)[1].items():
            raise TercetError(f"the watch {name} cannot run: {reason}")
        return cls(TaskSetup(layout, control=control))

    def step(self, batch: BarInput, state: KeyedState) -> TaskOutput:
        output = TaskOutput()
        bars, spans = batch.grouped()
        spans = [span for span in spans if self._is_watched(span[0])]
        for first in range(0, len(spans), _SERIES_PER_PASS):
            names, firsts, stops = zip(*spans[first : first + _SERIES_PER_PASS], strict=True)
            entries = [self._open(name, state) for name in names]
            sizes = np.subtract(stops, firsts)
            series = np.repeat(np.arange(len(names)), sizes)
            own = replace(bars[np.arange(len(series)) + (stops - sizes.cumsum())[series]], series=series)
            found = []
            for group in self._groups:
                found += group.follow([entry.rows[group.key] for entry in entries], own, output)
            for match in sorted(found):
                name = names[series[match.bar]]
                output.records.append(_record(match, name, batch.app))
                output.events.append((name, WATCH_EVENT_PREFIX + match.watch, match.end_us))
        return output

    def catch_up(self, batch: BarInput, state: KeyedState) -> None:
        self.step(batch, state)

    def warm_up(self, batch: BarInput) -> None:
        for group in self._groups[:1]:
            group.follow([group.row_for("", None)], batch.bars, TaskOutput())

    def _open(self, series: str, state: KeyedState) -> WatchState:
        entry = state.open(series, WatchState)
        if entry.fitted_to is not self._token:
            entry.rows = {group.key: group.row_for(series, entry.rows.get(group.key)) for group in self._groups}
            entry.fitted_to = self._token
        return entry


def _record(match: Occurrence, series: str, app: str) -> dict[str, Any]:
    return {
        "version": RECORD_VERSION,
        "id": record_id(app, series, match.end_us, WATCH_EVENT_PREFIX + match.watch),
        "watch": match.watch,
        "series": series,
        "time": iso(match.end_us),
        "start": iso(match.start_us),
        "step": match.step,
        "distance": round(match.distance, 6),
        "level": significant(match.level),
        "size": significant(match.size),
    }
