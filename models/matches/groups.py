"""Groups of watches that share a series' bars, and the state that a series keeps for them."""

from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from ...schemas.settings import Layout
from ...schemas.settings.layout import AGGREGATES
from ...schemas.time import EARLIEST_US
from ...schemas.watches import MAX_WATCHES, Comparison, Watch
from ..bars import Bars
from ..bars.aggregate import BY_MEAN
from ..bars.grid import grid_of
from ..bars.rings import BarColumns
from ..dtw.bounds import Envelope
from ..task import TaskOutput
from . import live
from .search import make_query
from .table import channel_indices, compared_columns, is_among

_MATCHES_PER_PASS = 4 * MAX_WATCHES
_ROUNDING_DISTANCE = 1e-6  # so that an exact repeat is within a limit of 0


class Occurrence(NamedTuple):
    """A match that a group has found. They sort into the order in which they became known."""

    bar: int
    """The row of the C bar that completed it."""
    end_us: int
    watch: str
    start_us: int
    step: str
    distance: float
    level: float
    size: float


def _key(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


def group_key(comparison: Comparison) -> int:
    """Returns a number that is the same for all watches that can share a series' bars."""
    return _key(comparison.model_dump_json(include={"step", "channels", "max_gap"}))


class WatchGroup:
    """Watches that share a step, channels and a longest gap, and so the bars that a series keeps for them."""

    def __init__(self, watches: list[Watch], layout: Layout) -> None:
        self.watches = watches
        self.key = group_key(watches[0])
        self._watch_keys = [_key(watch.name) for watch in watches]
        self._expected_rates = np.array([watch.expected_rate for watch in watches])
        self.arrays = _group_arrays(watches, layout)
        _, capacity, channels = self.arrays.points.shape
        self._scratch = live.Scratch.of(capacity, channels)
        members = _key(repr([(watch.name, watch.among, len(watch.values)) for watch in watches]))
        self._header = [self.arrays.row.size, self.key, members, capacity, channels, len(watches)]

    def row_for(self, series: str, old: np.ndarray | None) -> np.ndarray:
        """Returns a series' row for these watches. It keeps the bars of its old row, and when each watch last fired."""
        if old is not None and old[live.MEMBERS] == self._header[live.MEMBERS]:
            return old.copy()
        sections = self.arrays.row
        row = np.zeros(sections.size, "<i8")
        row[[live.SEEN_US, live.CLOSED_US]] = EARLIEST_US
        free_from_us: dict[int, int] = {}
        if old is not None:
            old_sections = live.RowLayout.of(old[live.CAPACITY], old[live.CHANNELS], old[live.WATCHES])
            row[: sections.ring] = old[: sections.ring]
            free_from_us = dict(old[old_sections.watch_keys :].reshape(2, -1).T.tolist())
            capacity = self._header[live.CAPACITY]
            kept = np.arange(max(old[live.BARS] - min(capacity, old[live.CAPACITY]), 0), old[live.BARS])
            _ring(row, sections)[kept % capacity] = _ring(old, old_sections)[kept % old[live.CAPACITY]]
            row[live.RUN] = min(old[live.RUN], capacity)
        row[: len(self._header)] = self._header
        row[sections.watch_keys : sections.free_from_us] = self._watch_keys
        for index, (watch, key) in enumerate(zip(self.watches, self._watch_keys, strict=True), sections.free_from_us):
            time_us = free_from_us.get(key, live.NOT_WATCHED)
            if not is_among(series, watch.among):
                row[index] = live.NOT_WATCHED
            else:
                row[index] = EARLIEST_US if time_us == live.NOT_WATCHED else time_us
        return row

    def follow(self, rows: list[np.ndarray], bars: Bars, output: TaskOutput) -> list[Occurrence]:
        """Runs the watches over bars whose `series` indexes `rows`, which it updates. It adds counts to `output`."""
        table = np.array(rows)
        columns = BarColumns(*map(np.ascontiguousarray, vars(bars).values()))
        findings = live.FoundMatches(
            places=np.empty((_MATCHES_PER_PASS, 4), np.int64),
            measures=np.empty((_MATCHES_PER_PASS, 3)),
            counts=np.zeros(2, np.int64),
            tested=np.zeros(len(self.watches), np.int64),
        )
        found = []
        done = 0
        while done < len(bars):
            findings.counts[0] = 0
            done = live.follow_bars(table, table.view("<f8"), columns, done, self.arrays, self._scratch, findings)
            for index in range(findings.counts[0]):
                bar, number, start_us, end_us = findings.places[index].tolist()
                squared, level, size = findings.measures[index].tolist()
                watch = self.watches[number]
                distance = (squared / len(watch.values) / len(watch.columns)) ** 0.5
                found.append(Occurrence(bar, end_us, watch.name, start_us, str(watch.step), distance, level, size))
        for row, updated in zip(rows, table, strict=True):
            row[:] = updated
        output.measures["expected"] += float((findings.tested * self._expected_rates).sum())
        if findings.counts[1]:
            output.skipped["warming_up"] += int(findings.counts[1])
        return found


def _group_arrays(watches: list[Watch], layout: Layout) -> live.GroupArrays:
    first = watches[0]
    indices = channel_indices(layout, first)
    queries = list(map(make_query, watches))
    lengths = np.array([len(query.points) for query in queries])
    capacity = int(lengths.max())
    channels = len(first.columns)
    points = np.zeros((len(watches), capacity, channels))
    envelopes = np.zeros((len(watches), channels, 3, capacity))
    probes = np.zeros((len(watches), channels, live.PROBES, 3))
    for number, (query, length) in enumerate(zip(queries, lengths, strict=True)):
        points[number, :length] = query.points
        envelope = Envelope.of(query.points, query.radius, np.float64)
        envelopes[number, :, :, :length] = envelope.by_time.swapaxes(1, 2)
        probes[number] = envelope.by_cost[:, : live.PROBES]
    return live.GroupArrays(
        grid=grid_of(layout, first.step),
        max_gap_us=first.max_gap.us if first.max_gap else 0,
        row=live.RowLayout.of(capacity, channels, len(watches)),
        columns=np.array(compared_columns(layout, first)),
        aggregates=np.array([BY_MEAN, *(AGGREGATES.index(layout.channels[index].aggregate) for index in indices)]),
        lengths=lengths,
        radii=np.array([query.radius for query in queries]),
        limits=np.array([watch.within + _ROUNDING_DISTANCE for watch in watches]) ** 2 * lengths * channels,
        rules=np.array([np.column_stack([query.centres, query.units, query.flat_limits]) for query in queries]),
        points=points,
        envelopes=envelopes,
        probes=probes,
    )


def _ring(row: np.ndarray, sections: live.RowLayout) -> np.ndarray:
    """Returns a view of a row's ring, by slot."""
    return row[sections.ring : sections.watch_keys].reshape(-1, row[live.CHANNELS] + 1)


class WatchState:
    """One series' rows, by the key of their group. Its bytes are the rows end to end."""

    def __init__(self, saved: bytes) -> None:
        self.rows: dict[int, np.ndarray] = {}
        self.fitted_to: object = None
        """A token of the task whose watches the rows are laid out for."""
        words = np.frombuffer(saved, "<i8")
        while len(words):
            size = words[live.WORDS]
            self.rows[int(words[live.KEY])] = words[:size]
            words = words[size:]

    def __bytes__(self) -> bytes:
        return b"".join(map(np.ndarray.tobytes, self.rows.values()))
