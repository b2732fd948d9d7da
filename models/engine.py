"""The one engine that the worker, replay, backtests and the miner's validation share."""

from collections.abc import Iterator

import numpy as np

from ..schemas.settings import Layout
from .bars import Bars, Resampler, Ticks
from .decisions import Decided, Judge
from .events import EventLog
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

    def decide(self, bars: Bars, judge: Judge, abstentions: bool = False) -> Iterator[Decided]:
        """Takes the bars in as it is iterated, and yields the records of the B bars that they close."""
        for occasions in self.windows.push(bars, judge.lags_us):
            yield judge.decide(occasions, self.names, self.events, self.app, abstentions)
