"""The scene task: writes each scene at the B close at which it becomes final."""

from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import SceneModel
from ...schemas.settings import Layout
from ...schemas.settings.tasks import delay_bars
from ..bars.grid import Grid, grid_of
from ..bars.tables import FIRST_CHANNEL
from ..bars.windows import Lookbacks
from ..jit import kernel
from ..task import KeyedState, Task, TaskInput, TaskOutput
from .heights import SCRATCH_ROWS, THRESHOLD, BarTimes, fill_bar_numbers, fill_heights, number_bars
from .linking import UsedSegments
from .patterns import UNKNOWN_SERIES, SceneClassifier
from .segments import CHANNEL, NO_PEAK, PEAK, START, SegmentRules, segment_around
from .track import Track


class SceneTask(Task):
    """Finds the scenes that become final at each close. Its state for a series is a `UsedSegments`.

    A peak of the first channel is due at the first close that lies `delay_bars` or more after it. By then every segment
    that its chain could take is known. Few closes have a due peak, so a cheap kernel finds those, and only they are
    segmented in full.
    """

    def __init__(self, model: SceneModel, layout: Layout) -> None:
        self.lookback = model.lookback
        self._columns = FIRST_CHANNEL + np.array(model.columns_in(layout))
        self._classifier = SceneClassifier(model, grid_of(layout))

    def step(self, batch: TaskInput, state: KeyedState) -> TaskOutput:
        lookbacks = batch.lookbacks
        count, length, columns = lookbacks.values.shape
        if count != len(batch.series) or length != self.lookback or columns <= self._columns.max():
            raise ValueError("the lookbacks have another shape than the scenes need")
        scale_rows = self._classifier.scale_rows(batch.series)

        closes = []
        segment_times = []
        features = []
        for close in self._closes_with_due_peaks(lookbacks, scale_rows):
            used = state.open(batch.series[close], UsedSegments.read)
            track, scenes = self._link_due_peaks(lookbacks[close], scale_rows[close], used)
            if len(scenes):
                closes += [close] * len(scenes)
                segment_times.append(track.segment_times(scenes))
                features.append(self._classifier.features(scale_rows[close], track, scenes))

        output = TaskOutput()
        if closes:
            series = [batch.series[close] for close in closes]
            times_us = lookbacks.time_us[closes]
            output.records = self._classifier.records(
                series, times_us, np.concatenate(segment_times), np.concatenate(features)
            )
            for record, time_us in zip(output.records, times_us.tolist(), strict=True):
                if record["pattern"]:
                    output.events.append((record["series"], f"scene:{record['pattern']}", time_us))
                if record["novel"]:
                    output.events.append((record["series"], "scene:novel", time_us))
        if unknown := int((scale_rows == UNKNOWN_SERIES).sum()):
            output.skipped["unknown_series"] = unknown
        return output

    def warm_up(self, batch: TaskInput) -> None:
        if not len(self._classifier.scales):
            return
        lookbacks = batch.lookbacks
        self._closes_with_due_peaks(lookbacks, np.zeros(len(lookbacks), np.int64))
        track, scenes = self._link_due_peaks(lookbacks[0], 0, UsedSegments([]))
        features = self._classifier.features(0, track, scenes[:0])
        self._classifier.records([], lookbacks.time_us[:0], track.segment_times(scenes[:0]), features)

    def _closes_with_due_peaks(self, lookbacks: Lookbacks, scale_rows: np.ndarray) -> list[int]:
        """Returns the closes at which a peak of the first channel may be due. Missing bars may still cancel it."""
        rules = self._classifier.rules
        delay = delay_bars(len(self._columns), rules.reach)
        length = self.lookback - delay + rules.reach
        is_due = np.zeros(len(scale_rows), bool)
        _mark_due(
            self._classifier.grid,
            np.ascontiguousarray(lookbacks.ends_us[:, -length:]),
            np.ascontiguousarray(lookbacks.values[:, -length:, self._columns[0]]),
            self._classifier.scales,
            scale_rows,
            rules._replace(max_missing=2 * rules.reach),
            delay,
            _Scratch(np.empty(length, np.int64), np.empty(length), np.empty((SCRATCH_ROWS, length))),
            is_due,
        )
        return np.flatnonzero(is_due).tolist()

    def _link_due_peaks(self, lookback: Lookbacks, scale_row: int, used: UsedSegments) -> tuple[Track, np.ndarray]:
        """Returns one close's track, and the scenes whose first peak fell due since the close before."""
        classifier = self._classifier
        first = np.isnan(lookback.values[:, FIRST_CHANNEL]).argmin()  # the rows before it are blank
        times = number_bars(classifier.grid, lookback.ends_us[first:])
        track = Track.of(classifier.rules, times, lookback.values[first:, self._columns], classifier.scales[scale_row])

        channels = track.segments[:, CHANNEL]
        due_bars = track.peak_bars + track.delay_bars
        is_due = (track.bar_numbers[-2] < due_bars) & (due_bars <= track.bar_numbers[-1])
        names = [classifier.channel_names[channel] for channel in channels.tolist()]
        is_used = used.contains(names, track.ends_us[track.segments[:, PEAK]].tolist())
        scenes = track.link_scenes(~is_used & ((channels > 0) | is_due))

        used.forget_before(track.ends_us[0])
        for scene in track.ends_us[scenes[:, :, START:]].tolist():
            for name, (start_us, peak_us, end_us) in zip(classifier.channel_names, scene, strict=True):
                if classifier.rules.fixed_windows:  # these overlap freely, so only the peak is used up
                    used.add(name, peak_us, peak_us)
                else:  # a new library may place the same event's peak elsewhere in the segment
                    used.add(name, start_us, end_us)
        return track, scenes


class _Scratch(NamedTuple):
    """Working space for one close's lookback."""

    bar_numbers: np.ndarray
    heights: np.ndarray
    for_heights: np.ndarray


@kernel
def _mark_due(
    grid: Grid,
    ends_us: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    scale_rows: np.ndarray,
    rules: SegmentRules,
    delay: int,
    scratch: _Scratch,
    is_due: np.ndarray,
) -> None:
    """Marks the closes at which a peak of the first channel falls due. `values` holds that channel alone."""
    bar_numbers, heights, for_heights = scratch
    last = len(bar_numbers) - 1
    for close in range(len(scale_rows)):
        if scale_rows[close] == UNKNOWN_SERIES:
            continue
        scale = scales[scale_rows[close], 0]
        close_values = values[close]
        times = BarTimes(grid, ends_us[close], bar_numbers)
        fill_bar_numbers(grid, ends_us[close], bar_numbers)
        for peak in range(last - delay, last):
            if bar_numbers[peak] + delay > bar_numbers[last]:
                break
            if bar_numbers[peak] + delay <= bar_numbers[last - 1]:
                continue
            fill_heights(times, close_values, peak, peak + 1, rules, scale, for_heights, heights)
            if heights[peak] > scale[THRESHOLD]:
                first = max(peak - rules.reach, 0)
                stop = min(peak + rules.reach, last) + 1
                fill_heights(times, close_values, first, stop, rules, scale, for_heights, heights)
                start, _ = segment_around(bar_numbers, heights, peak, rules)
                is_due[close] |= start != NO_PEAK
