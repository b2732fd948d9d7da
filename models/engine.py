"""The one engine that the worker, replay, backtests and the miner's validation share."""

from collections.abc import Iterator

import numpy as np

from ..schemas.settings import Layout
from ..schemas.settings.companions import COMPANION_KINDS
from ..schemas.times import EARLIEST_US
from .bars import Bars, Resampler, Ticks
from .companions import Memory
from .decisions import Decided, Panel
from .events import EventLog
from .proof import Docket
from .windows import Windows


class Engine:
    """Two pure stages over many series: ticks to C bars, and C bars to records. Stored history enters at the second.

    With one library, it gives the same records however its input is batched.
    """

    def __init__(self, layout: Layout, lateness_us: int = 0, app: str = "tercet") -> None:
        self.layout, self.app = layout, app
        self.names: list[str] = []
        self.resampler = Resampler(layout, lateness_us)
        self.windows = Windows(layout)
        self.events = EventLog()
        self.docket = Docket()
        self.memories = {kind: Memory() for kind in COMPANION_KINDS}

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

    def resample(self, ticks: Ticks) -> tuple[Bars, np.ndarray]:
        """The bars that these ticks close, and a verdict on each tick."""
        return self.resampler.fold(ticks)

    def decide(self, bars: Bars, panel: Panel, abstentions: bool = False) -> Iterator[Decided]:
        """Takes the bars in as it is iterated, and yields the records of the B bars that they close."""
        for closed in self.windows.push(bars, panel.lags_us, panel.trail):
            for judge, occasions in panel.assign(closed, self.names):
                said = {}
                if judge.company:  # first, as a regime or a scene may be part of a theme
                    series = [self.names[row] for row in occasions.series.tolist()]
                    said = judge.company.step(occasions.trails, series, self.memories, self.events)
                decided = judge.decide(occasions, self.names, self.events, self.docket, self.app, abstentions)
                yield decided._replace(companions=said)

    def rebuild_windows(self, layout: Layout, history: Bars) -> None:
        """Replaces all windows by those of a layout whose C bars are made of the resampler's. Nothing is decided."""
        self.layout, self.windows = layout, Windows(layout)
        self.resampler.follow(layout)
        for row in range(len(self.names)):
            self.windows.state.reset(row)
        # History has no marks, so say again which B bars are closed, or they would be decided twice.
        rows = np.unique(history.series)
        standings = (self.docket.standings.get(self.names[row]) for row in rows.tolist())
        closed_us = np.array([standing.time_us if standing else EARLIEST_US for standing in standings], np.int64)
        marks = Bars.marks(rows, closed_us, history)
        for _ in self.windows.push(Bars.join([self.resampler.accept_history(history), marks]), windows=False):
            pass
