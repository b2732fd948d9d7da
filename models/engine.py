"""The one engine that the worker, replay, backtests and the miner's validation share."""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np

from ..schemas.settings import Layout
from ..schemas.time import EARLIEST_US
from .bars import NEVER, Bars, Resampler
from .bars.grid import bar_starts, ends_after
from .bars.open_bars import EARLY, FINAL, JUMP, UNDECIDED
from .bars.resample import RewindRequest
from .bars.windows import WindowBatch, WindowStore
from .decisions.task import Decided
from .engine_state import EngineState
from .task_set import LibraryRouter


class Engine:
    """Two pure stages over many series: ticks to C bars, and C bars to records. Stored history enters at the second.

    With one library, it gives the same records however its input is batched.
    """

    def __init__(
        self, layout: Layout, lateness_us: int = 0, app: str = "tercet", max_ahead_us: int | None = None
    ) -> None:
        self.layout = layout
        self.app = app
        self.names: list[str] = []
        self.resampler = Resampler(layout, lateness_us, max_ahead_us)
        self.windows = WindowStore(layout)
        self.tasks = EngineState()

    def add_series(self, name: str) -> int:
        """The row that ticks and bars of this series refer to."""
        row = len(self.names)
        self.names.append(name)
        self.replace_series(row, name)
        return row

    def replace_series(self, row: int, name: str) -> None:
        """Gives a row to a series that has seen nothing."""
        self.names[row] = name
        self.resampler.state.reset(row)
        self.windows.state.reset(row)

    def decide(self, bars: Bars, panel: LibraryRouter, abstentions: bool = False) -> Iterator[Decided]:
        """Takes the bars in as it is iterated, and yields the records of the B bars that they close."""
        for closed in self.windows.push(bars, panel.lags_us, panel.trail):
            yield from self._run_tasks(closed, panel, self.tasks, abstentions)

    def decide_to_the_end(self, bars: Bars, panel: LibraryRouter, abstentions: bool = False) -> Iterator[Decided]:
        """`decide`, for bars after which each series ends, as it does at the heartbeat that ends a fed file."""
        last_starts_us = np.full(len(self.names), NEVER)
        np.maximum.at(last_starts_us, bars.series, np.where(bars.end_us > bars.start_us, bars.start_us, NEVER))
        for closed in self.windows.push(bars, panel.lags_us, panel.trail):
            is_last = closed.time_us > last_starts_us[closed.series]
            yield from self._run_tasks(closed[~is_last] if is_last.any() else closed, panel, self.tasks, abstentions)
            yield from map(_by_heartbeat, self._run_tasks(closed[is_last], panel, self.tasks, abstentions))

    def decide_live(self, bars: Bars, uses: np.ndarray, panel: LibraryRouter, abstentions: bool) -> Iterator[Decided]:
        """`decide`, for what the resampler gives. Each B close has its records once, early or when it is final."""
        self._push_undecided(bars[uses & UNDECIDED > 0])
        jumps = np.flatnonzero(uses & JUMP)
        remembered_us = self.resampler.jump_starts(bars.series[jumps])
        is_pause = (uses & EARLY > 0) & (bars.start_us == bars.end_us)
        is_pause[jumps] = (remembered_us == bars.start_us[jumps, None]).any(axis=1)
        for rows in _up_to_each_pause(bars.series, is_pause):
            is_final = uses[rows] & (FINAL | UNDECIDED) == FINAL
            final = bars if len(rows) == len(bars) and is_final.all() else bars[rows[is_final]]
            for closed in self.windows.push(final, panel.lags_us, panel.trail):
                yield from self._run_tasks(self._without_repeats(closed, panel), panel, self.tasks, abstentions)
            early = bars[rows[uses[rows] & EARLY > 0]]
            for closed in self.windows.preview(early, panel.lags_us, panel.trail):
                yield from self._decide_early(closed, panel, abstentions)
            for jump in rows[is_pause[rows] & (uses[rows] == JUMP)].tolist():
                starts_us = remembered_us[np.searchsorted(jumps, jump)].tolist()
                self.tasks.note_jump(self.names[bars.series[jump]], int(bars.start_us[jump]), starts_us)

    def rebuild_windows(self, layout: Layout, history: Bars, last_ticks_us: Mapping[int, int] = {}) -> None:
        """Replaces all windows by those of a layout whose C bars are made of the resampler's. Nothing is decided."""
        self.layout = layout
        self.windows = WindowStore(layout)
        self.resampler.set_layout(layout)
        for row in range(len(self.names)):
            self.windows.state.reset(row)
        # History has no marks, so say again which B bars are closed, or they would be decided twice.
        rows = np.unique(history.series)
        standings = (self.tasks.outcome_tracker.states.get(self.names[row]) for row in rows.tolist())
        decided_us = np.array([standing.time_us if standing else EARLIEST_US for standing in standings], np.int64)
        accepted = self.resampler.accept_history(history, last_ticks_us)
        marks = Bars.marks(rows, self.resampler.decided_until_us(rows, decided_us), history)
        self._push_undecided(Bars.join([accepted, marks]))

    def rewind(self, row: int, rewind: RewindRequest, stored: Bars, now_us: int) -> Bars | None:
        """Takes back the bars that a wrong clock has made, and builds the series' windows from the others.

        Returns those bars, or None if the series stands as it was. The arguments are those of `Resampler.rewind`.
        """
        rewound = self.resampler.rewind(row, rewind, stored, now_us)
        if rewound is None:
            return None
        kept = rewound.kept
        name = self.names[row]
        reopened = kept[-1:]
        self.windows.state.reset(row)
        self._push_undecided(Bars.join([kept[:-1], Bars.marks(reopened.series, reopened.start_us, kept)]))
        at_us = reopened.start_us if len(kept) else np.array([EARLIEST_US])
        grid = self.windows.grid
        self.tasks.rewind(name, int(bar_starts(grid, at_us)[0]), int(ends_after(grid, at_us, 1)[0]))
        return rewound.retracted

    def _push_undecided(self, bars: Bars) -> None:
        for _ in self.windows.push(bars, windows=False):
            pass

    def _run_tasks(
        self, closed: WindowBatch, panel: LibraryRouter, state: EngineState, abstentions: bool
    ) -> Iterator[Decided]:
        for judge, occasions in panel.assign(closed, self.names) if len(closed) else ():
            said = {}
            if judge.company:  # first, as a regime or a scene may be part of a theme
                series = [self.names[row] for row in occasions.series.tolist()]
                said = judge.company.step(occasions.lookbacks, series, state.memories, state.events)
            decided = judge.decide(occasions, self.names, state.events, state.outcome_tracker, self.app, abstentions)
            yield decided._replace(companions=said)

    def _decide_early(self, closed: WindowBatch, panel: LibraryRouter, abstentions: bool) -> Iterator[Decided]:
        is_new = [
            not (self.tasks.is_closed_early(*each) or self.tasks.is_decided(*each))
            for each in self._names_and_times(closed)
        ]
        closed = closed[np.array(is_new)]
        series = [self.names[row] for row in closed.series.tolist()]
        copy = self.tasks.copy_of(series)
        yield from map(_by_heartbeat, self._run_tasks(closed, panel, copy, abstentions))
        for name in series:
            self.tasks.early_closes.add(name, copy.outcome_tracker.states[name])

    def _without_repeats(self, closed: WindowBatch, panel: LibraryRouter) -> WindowBatch:
        """Leaves out the closes that have had their records. The state learns from those that were decided early."""
        early: dict[str, int] = {}
        repeated = []
        for index, (name, time_us) in enumerate(self._names_and_times(closed)):
            if name not in early and self.tasks.is_closed_early(name, time_us):
                early[name] = index
            elif self.tasks.is_decided(name, time_us):
                repeated.append(index)
        if not early and not repeated:
            return closed
        for _ in self._run_tasks(closed[np.fromiter(early.values(), np.intp)], panel, self.tasks, abstentions=False):
            pass
        for name in early:
            self.tasks.finish_early_close(name)
        return closed[np.delete(np.arange(len(closed)), [*early.values(), *repeated])]

    def _names_and_times(self, closed: WindowBatch) -> Iterator[tuple[str, int]]:
        return zip(map(self.names.__getitem__, closed.series.tolist()), closed.time_us.tolist(), strict=True)


def _up_to_each_pause(series: np.ndarray, is_pause: np.ndarray) -> list[np.ndarray]:
    """Row numbers, in groups that take each series up to its next pause and no further."""
    if not is_pause.any():
        return [np.arange(len(series))]
    order = np.argsort(series, kind="stable")
    pauses_before = np.cumsum(is_pause[order]) - is_pause[order]
    groups = np.empty(len(series), np.int64)
    groups[order] = pauses_before - pauses_before[np.searchsorted(series[order], series[order])]
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def _by_heartbeat(decided: Decided) -> Decided:
    for record in chain(decided.records, decided.outcomes, *(said.records for said in decided.companions.values())):
        record["closed_by_heartbeat"] = True
    return decided
