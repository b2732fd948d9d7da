"""The engine, which the worker and every offline command share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from ..schemas.settings import Layout
from ..schemas.time import EARLIEST_US
from .bars import NEVER, Bars, Resampler
from .bars.grid import bar_starts, ends_after
from .bars.open_bars import EARLY, FINAL, JUMP, UNDECIDED
from .bars.resample import RewindRequest
from .bars.tables import FIRST_COVARIATE
from .bars.windows import EVERY_CLOSE, WindowBatch, WindowStore
from .engine_state import EngineState
from .standalone import BarInput, StandaloneTask, step_early, step_final
from .task_set import LibraryRouter, Outputs

_STANDALONE_BARS_PER_BATCH = 1 << 16


class Engine:
    """Turns the ticks of many series into C bars (`resampler`), those into windows, and those into tasks' records.

    It does no I/O and reads no clock. With one library, its records are the same however its input is batched.
    """

    def __init__(
        self, layout: Layout, lateness_us: int = 0, app: str = "tercet", max_ahead_us: int | None = None
    ) -> None:
        self.layout = layout
        self.app = app
        self.names: list[str] = []
        self.resampler = Resampler(layout, lateness_us, max_ahead_us)
        self.windows = WindowStore(layout)
        self.state = EngineState()

    def add_series(self, name: str) -> int:
        """Returns the number by which ticks and bars refer to the new series."""
        row = len(self.names)
        self.names.append(name)
        self.replace_series(row, name)
        return row

    def replace_series(self, row: int, name: str) -> None:
        """Gives a row to a series that has seen nothing."""
        self.names[row] = name
        self.resampler.state.reset(row)
        self.windows.state.reset(row)

    def run(
        self, bars: Bars, router: LibraryRouter, abstentions: bool = False, wanted: np.ndarray = EVERY_CLOSE
    ) -> Iterator[Outputs]:
        """Consumes C bars as it is iterated, and runs the tasks on their B closes, or on the `wanted` ones."""
        for windows in self.windows.push(bars, router.lags_us, router.lookback, wanted=wanted):
            yield from self._step(windows, router, self.state, abstentions)

    def run_to_the_end(self, bars: Bars, router: LibraryRouter, abstentions: bool = False) -> Iterator[Outputs]:
        """Like `run`, for bars that end each series. Its last records are marked as a heartbeat's would be."""
        last_starts_us = self._last_starts_us(bars)
        for windows in self.windows.push(bars, router.lags_us, router.lookback):
            is_last = windows.time_us > last_starts_us[windows.series]
            yield from self._step(windows[~is_last] if is_last.any() else windows, router, self.state, abstentions)
            yield from map(_mark_by_heartbeat, self._step(windows[is_last], router, self.state, abstentions))

    def run_standalone(self, bars: Bars, tasks: Mapping[str, StandaloneTask]) -> Iterator[Outputs]:
        """Like `run_to_the_end`, for standalone tasks."""
        last_starts_us = self._last_starts_us(bars)
        for first in range(0, len(bars), _STANDALONE_BARS_PER_BATCH):
            part = bars[first : first + _STANDALONE_BARS_PER_BATCH]
            is_last = part.start_us >= last_starts_us[part.series]
            yield step_final(tasks, BarInput(part[~is_last], self.names, self.app), self.state)
            yield _mark_by_heartbeat(step_final(tasks, BarInput(part[is_last], self.names, self.app), self.state))

    def run_live(
        self,
        bars: Bars,
        uses: np.ndarray,
        router: LibraryRouter,
        abstentions: bool,
        standalone: Mapping[str, StandaloneTask] = {},
    ) -> Iterator[Outputs]:
        """Like `run`, for what `Resampler.resample_live` returns. Each B close has its records once, early or final."""
        undecided = bars[uses & UNDECIDED > 0]
        self._push_without_tasks(undecided)
        if standalone and len(undecided):
            step_final(standalone, BarInput(undecided, self.names, self.app), self.state)
        # An early close and a jump of the clock both copy a series' state, so its later bars must wait for that.
        jumps = np.flatnonzero(uses & JUMP)
        remembered_us = self.resampler.jump_starts(bars.series[jumps])
        copies_state = (uses & EARLY > 0) & (bars.start_us == bars.end_us)
        copies_state[jumps] = (remembered_us == bars.start_us[jumps, None]).any(axis=1)
        for rows in split_after(bars.series, copies_state):
            # 1. Final bars.
            is_final = uses[rows] & (FINAL | UNDECIDED) == FINAL
            final = bars if len(rows) == len(bars) and is_final.all() else bars[rows[is_final]]
            if standalone and len(final):
                yield step_final(standalone, BarInput(final, self.names, self.app), self.state)
            for windows in self.windows.push(self._for_windows(final), router.lags_us, router.lookback):
                yield from self._step(self._drop_published(windows, router), router, self.state, abstentions)
            # 2. Bars that a heartbeat has closed early.
            early = bars[rows[uses[rows] & EARLY > 0]]
            if standalone and len(early):
                yield _mark_by_heartbeat(step_early(standalone, BarInput(early, self.names, self.app), self.state))
            for windows in self.windows.preview(self._for_windows(early), router.lags_us, router.lookback):
                yield from self._step_early(windows, router, abstentions)
            # 3. Jumps that may yet be undone.
            for jump in rows[copies_state[rows] & (uses[rows] == JUMP)].tolist():
                starts_us = remembered_us[np.searchsorted(jumps, jump)].tolist()
                self.state.note_jump(self.names[bars.series[jump]], int(bars.start_us[jump]), starts_us)

    def set_layout(self, layout: Layout) -> None:
        """Replaces all windows by empty ones, of a layout whose C bars are made of the resampler's."""
        self.layout = layout
        self.windows = WindowStore(layout)
        self.resampler.set_layout(layout)
        for row in range(len(self.names)):
            self.windows.state.reset(row)

    def rebuild_windows(self, rows: np.ndarray, history: Bars, last_ticks_us: Mapping[int, int] = {}) -> Bars:
        """Builds these series' windows afresh from their history, and returns its final bars. Nothing is decided."""
        for row in rows.tolist():
            self.windows.state.reset(row)
        # History has no marks, so say again which B bars are closed, or they would be decided twice.
        rows = np.unique(history.series)
        monitors = (self.state.outcome_tracker.states.get(self.names[row]) for row in rows.tolist())
        decided_us = np.array([monitor.time_us if monitor else EARLIEST_US for monitor in monitors], np.int64)
        accepted = self.resampler.accept_history(history, last_ticks_us)
        marks = Bars.marks(rows, self.resampler.decided_until_us(rows, decided_us), history)
        self._push_without_tasks(Bars.join([accepted, marks]))
        return accepted

    def rewind(self, row: int, rewind: RewindRequest, stored: Bars, now_us: int) -> Bars | None:
        """Takes back the bars that a wrong clock has made, and builds the series' windows from the others.

        Returns those bars, or None if the series is left as it was. The arguments are those of `Resampler.rewind`.
        """
        rewound = self.resampler.rewind(row, rewind, stored, now_us)
        if rewound is None:
            return None
        kept = rewound.kept
        name = self.names[row]
        reopened = kept[-1:]
        self.windows.state.reset(row)
        self._push_without_tasks(Bars.join([kept[:-1], Bars.marks(reopened.series, reopened.start_us, kept)]))
        at_us = reopened.start_us if len(kept) else np.array([EARLIEST_US])
        grid = self.windows.grid
        self.state.rewind(name, int(bar_starts(grid, at_us)[0]), int(ends_after(grid, at_us, 1)[0]))
        return rewound.retracted

    def _last_starts_us(self, bars: Bars) -> np.ndarray:
        """The start of each series' last bar. Marks do not count."""
        last_starts_us = np.full(len(self.names), NEVER)
        np.maximum.at(last_starts_us, bars.series, np.where(bars.end_us > bars.start_us, bars.start_us, NEVER))
        return last_starts_us

    def _for_windows(self, bars: Bars) -> Bars:
        """Leaves out the last channels, if the resampler has more than the library was mined with."""
        columns = FIRST_COVARIATE + len(self.layout.channels)
        return replace(bars, values=bars.values[:, :columns]) if bars.values.shape[1] > columns else bars

    def _push_without_tasks(self, bars: Bars) -> None:
        for _ in self.windows.push(self._for_windows(bars), windows=False):
            pass

    def _step(
        self, windows: WindowBatch, router: LibraryRouter, state: EngineState, abstentions: bool
    ) -> Iterator[Outputs]:
        if not len(windows):
            return
        for task_set, own in router.split(windows, self.names):
            yield task_set.step(own, self._names_of(own), state, self.app, abstentions)

    def _step_early(self, windows: WindowBatch, router: LibraryRouter, abstentions: bool) -> Iterator[Outputs]:
        """Runs the tasks on a copy of the state, and keeps the calls that this publishes."""
        is_new = []
        for name, time_us in zip(self._names_of(windows), windows.time_us.tolist(), strict=True):
            self._settle_early_close(name, time_us)
            is_new.append(self.state.early_close_us(name) != time_us and not self.state.is_latest_close(name, time_us))
        windows = windows[np.array(is_new)]
        series = self._names_of(windows)
        copy = self.state.copy_of(series)
        yield from map(_mark_by_heartbeat, self._step(windows, router, copy, abstentions))
        for name in series:
            self.state.early_closes.add(name, copy.outcome_tracker.states[name])

    def _drop_published(self, windows: WindowBatch, router: LibraryRouter) -> WindowBatch:
        """Leaves out the closes that have had their records. The tasks learn, silently, from those that were early."""
        early: dict[str, int] = {}
        repeated = []
        names = self._names_of(windows)
        times_us = windows.time_us.tolist()
        doubtful = self.state.may_have_published(set(names), min(times_us))
        for row in compress(range(len(names)), map(doubtful.__contains__, names)):
            name = names[row]
            time_us = times_us[row]
            if name in self.state.early_closes and name not in early:
                self._settle_early_close(name, time_us)
                if self.state.early_close_us(name) == time_us:
                    early[name] = row
                    continue
            if self.state.is_latest_close(name, time_us):
                repeated.append(row)
        if not early and not repeated:
            return windows
        for _ in self._step(windows[np.fromiter(early.values(), np.intp)], router, self.state, abstentions=False):
            pass
        for name in early:
            self.state.finish_early_close(name)
        return windows[np.delete(np.arange(len(windows)), [*early.values(), *repeated])]

    def _settle_early_close(self, series: str, next_close_us: int) -> None:
        """An early close at another time than the next close will never be final, as the layers have changed."""
        if self.state.early_close_us(series) not in (None, next_close_us):
            self.state.adopt_early_close(series)

    def _names_of(self, windows: WindowBatch) -> list[str]:
        return [self.names[row] for row in windows.series.tolist()]


def split_after(series: np.ndarray, is_border: np.ndarray) -> list[np.ndarray]:
    """Groups of row numbers. Each takes every series up to and including its next border."""
    if not is_border.any():
        return [np.arange(len(series))]
    order = np.argsort(series, kind="stable")
    borders_before = np.cumsum(is_border[order]) - is_border[order]
    groups = np.empty(len(series), np.int64)
    groups[order] = borders_before - borders_before[np.searchsorted(series[order], series[order])]
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def _mark_by_heartbeat(outputs: Outputs) -> Outputs:
    for output in outputs.values():
        for record in chain(output.records, output.outcomes):
            record["closed_by_heartbeat"] = True
    return outputs
