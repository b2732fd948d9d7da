"""Scenes as they become known, a close at a time."""

from collections.abc import Sequence

import numpy as np

from ...schemas.library.scenes import SceneModel
from ...schemas.settings import Layout
from ...schemas.settings.scenes import delay_bars
from ..bars.grid import Grid, grid_of
from ..companions.contract import Memory, Said
from ..kernels import kernel
from ..windows.trails import FIRST_CHANNEL, Trails
from .catalogue import Catalogue
from .dating import bar_ends
from .heights import THRESHOLD, Clock, fill_heights
from .placing import clock_of, fill_places
from .segments import CHANNEL, PEAK, START, Rules, segment_around
from .taken import Taken
from .track import Track


class SceneCompanion:
    """A chain is finalised at the first close that lies `delay_bars` or more after its first peak."""

    def __init__(self, model: SceneModel, layout: Layout) -> None:
        self._columns = FIRST_CHANNEL + np.array(model.columns_in(layout))
        self.trail = model.trail
        self._catalogue = Catalogue(model, grid_of(layout))

    def step(self, trails: Trails, series: Sequence[str], memory: Memory) -> Said:
        catalogue, said = self._catalogue, Said()
        if trails.values.shape[:2] != (len(series), self.trail) or trails.values.shape[2] <= self._columns.max():
            raise ValueError("the trails have another shape than the scenes need")
        rows = catalogue.rows_of(series)
        closes, ends_us, features = [], [], []
        for close in self._with_due_peaks(trails, rows):
            track, scenes = self._finalise(trails[close], rows[close], memory.open(series[close], Taken.read))
            if len(scenes):
                closes += [close] * len(scenes)
                ends_us.append(bar_ends(track, scenes))
                features.append(catalogue.features(rows[close], track, scenes))
        if closes:
            names, times_us = [series[close] for close in closes], trails.time_us[closes]
            said.records = catalogue.records(names, times_us, np.concatenate(ends_us), np.concatenate(features))
            for record, time_us in zip(said.records, times_us.tolist(), strict=True):
                kinds = filter(None, (record["pattern"], record["novel"] and "novel"))
                said.events += [(record["series"], f"scene:{kind}", time_us) for kind in kinds]
        if unknown := int((rows < 0).sum()):
            said.silent["unknown_series"] = unknown
        return said

    def warm_up(self, trails: Trails) -> None:
        if len(self._catalogue.scales):
            self._with_due_peaks(trails, np.zeros(len(trails), np.int64))
            track, scenes = self._finalise(trails[0], 0, Taken([]))
            ends_us, features = bar_ends(track, scenes[:0]), self._catalogue.features(0, track, scenes[:0])
            self._catalogue.records([], trails.time_us[:0], ends_us, features)

    def _with_due_peaks(self, trails: Trails, rows: np.ndarray) -> list[int]:
        catalogue, due = self._catalogue, np.zeros(len(rows), bool)
        rules, delay = catalogue.rules, delay_bars(len(self._columns), catalogue.rules.reach)
        room = self.trail - delay + rules.reach
        _mark_due(
            catalogue.grid,
            np.ascontiguousarray(trails.ends_us[:, -room:]),
            np.ascontiguousarray(trails.values[:, -room:, self._columns[0]]),
            catalogue.scales,
            rows,
            rules._replace(gaps=2 * rules.reach),  # `_finalise` judges those
            delay,
            (np.empty(room, np.int64), np.empty(room), np.empty((3, room))),
            due,
        )
        return np.flatnonzero(due).tolist()

    def _finalise(self, trail: Trails, row: int, taken: Taken) -> tuple[Track, np.ndarray]:
        """The scenes of the peaks that fell due since the close before."""
        catalogue, first = self._catalogue, np.isnan(trail.values[:, FIRST_CHANNEL]).argmin()
        _, ends_us, places = clock = clock_of(catalogue.grid, trail.ends_us[first:])
        track = Track.of(catalogue.rules, clock, trail.values[first:, self._columns], catalogue.scales[row])
        owners, due = track.segments[:, CHANNEL], track.peaks + track.delay
        names = [catalogue.names[owner] for owner in owners.tolist()]
        free = ~taken.holds(names, ends_us[track.segments[:, PEAK]].tolist())
        scenes = track.scenes(free & ((owners > 0) | ((places[-2] < due) & (due <= places[-1]))))
        taken.forget_before(ends_us[0])
        for scene in ends_us[scenes[:, :, START:]].tolist():
            for name, (start, peak, end) in zip(catalogue.names, scene, strict=True):
                # An extent holds no other peak, unless a new library has moved this one. Windows overlap freely.
                taken.add(name, *((peak, peak) if catalogue.rules.windows else (start, end)))
        return track, scenes


@kernel
def _mark_due(
    grid: Grid,
    ends_us: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    rules: Rules,
    delay: int,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    due: np.ndarray,
) -> None:
    """Marks the closes at which a peak of the first channel falls due. `values` holds that channel alone."""
    places, heights, work = scratch
    last = len(places) - 1
    for close in range(len(rows)):
        if rows[close] < 0:
            continue
        scale, own, clock = scales[rows[close], 0], values[close], Clock(grid, ends_us[close], places)
        fill_places(grid, ends_us[close], places)
        for peak in range(last - delay, last):
            if places[peak] + delay > places[last]:
                break
            if places[peak] + delay <= places[last - 1]:
                continue
            fill_heights(clock, own, peak, peak + 1, rules, scale, work, heights)
            if heights[peak] > scale[THRESHOLD]:
                first, stop = max(peak - rules.reach, 0), min(peak + rules.reach, last) + 1
                fill_heights(clock, own, first, stop, rules, scale, work, heights)
                due[close] |= segment_around(places, heights, peak, rules)[0] >= 0
