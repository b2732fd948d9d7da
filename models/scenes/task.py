"""Scenes as they become known, a close at a time."""

import numpy as np

from ...schemas.library.scenes import SceneModel
from ...schemas.settings import Layout
from ...schemas.settings.tasks import delay_bars
from ..bars.grid import Grid, grid_of
from ..bars.tables import FIRST_CHANNEL
from ..bars.windows import Lookbacks
from ..jit import kernel
from ..task import KeyedState, Task, TaskInput, TaskOutput
from .heights import THRESHOLD, BarTimes, fill_bar_numbers, fill_heights, number_bars
from .linking import UsedSegments
from .patterns import SceneClassifier
from .segments import CHANNEL, PEAK, START, SegmentRules, segment_around
from .track import Track, bar_ends


class SceneTask(Task):
    """A chain is finalised at the first close that lies `delay_bars` or more after its first peak."""

    def __init__(self, model: SceneModel, layout: Layout) -> None:
        self._columns = FIRST_CHANNEL + np.array(model.columns_in(layout))
        self.lookback = model.lookback
        self._catalogue = SceneClassifier(model, grid_of(layout))

    def step(self, batch: TaskInput, memory: KeyedState) -> TaskOutput:
        trails = batch.lookbacks
        series = batch.series
        catalogue = self._catalogue
        said = TaskOutput()
        if trails.values.shape[:2] != (len(series), self.lookback) or trails.values.shape[2] <= self._columns.max():
            raise ValueError("the trails have another shape than the scenes need")
        rows = catalogue.rows_of(series)
        closes = []
        ends_us = []
        features = []
        for close in self._with_due_peaks(trails, rows):
            track, scenes = self._finalise(trails[close], rows[close], memory.open(series[close], UsedSegments.read))
            if len(scenes):
                closes += [close] * len(scenes)
                ends_us.append(bar_ends(track, scenes))
                features.append(catalogue.features(rows[close], track, scenes))
        if closes:
            names = [series[close] for close in closes]
            times_us = trails.time_us[closes]
            said.records = catalogue.records(names, times_us, np.concatenate(ends_us), np.concatenate(features))
            for record, time_us in zip(said.records, times_us.tolist(), strict=True):
                kinds = filter(None, (record["pattern"], record["novel"] and "novel"))
                said.events += [(record["series"], f"scene:{kind}", time_us) for kind in kinds]
        if unknown := int((rows < 0).sum()):
            said.skipped["unknown_series"] = unknown
        return said

    def warm_up(self, batch: TaskInput) -> None:
        trails = batch.lookbacks
        if len(self._catalogue.scales):
            self._with_due_peaks(trails, np.zeros(len(trails), np.int64))
            track, scenes = self._finalise(trails[0], 0, UsedSegments([]))
            ends_us = bar_ends(track, scenes[:0])
            features = self._catalogue.features(0, track, scenes[:0])
            self._catalogue.records([], trails.time_us[:0], ends_us, features)

    def _with_due_peaks(self, trails: Lookbacks, rows: np.ndarray) -> list[int]:
        catalogue = self._catalogue
        due = np.zeros(len(rows), bool)
        rules = catalogue.rules
        delay = delay_bars(len(self._columns), catalogue.rules.reach)
        room = self.lookback - delay + rules.reach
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

    def _finalise(self, trail: Lookbacks, row: int, taken: UsedSegments) -> tuple[Track, np.ndarray]:
        """The scenes of the peaks that fell due since the close before."""
        catalogue = self._catalogue
        first = np.isnan(trail.values[:, FIRST_CHANNEL]).argmin()
        _, ends_us, places = clock = number_bars(catalogue.grid, trail.ends_us[first:])
        track = Track.of(catalogue.rules, clock, trail.values[first:, self._columns], catalogue.scales[row])
        owners = track.segments[:, CHANNEL]
        due = track.peaks + track.delay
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
    rules: SegmentRules,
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
        scale = scales[rows[close], 0]
        own = values[close]
        clock = BarTimes(grid, ends_us[close], places)
        fill_bar_numbers(grid, ends_us[close], places)
        for peak in range(last - delay, last):
            if places[peak] + delay > places[last]:
                break
            if places[peak] + delay <= places[last - 1]:
                continue
            fill_heights(clock, own, peak, peak + 1, rules, scale, work, heights)
            if heights[peak] > scale[THRESHOLD]:
                first = max(peak - rules.reach, 0)
                stop = min(peak + rules.reach, last) + 1
                fill_heights(clock, own, first, stop, rules, scale, work, heights)
                due[close] |= segment_around(places, heights, peak, rules)[0] >= 0
