"""A history as the companion methods see it live: through the engine's windows."""

from collections.abc import Iterator

import numpy as np

from ..models.companions import Companion, Memory, Said
from ..models.windows import Trails
from ..schemas.settings import Layout
from .history import History


def trails_of(history: History, layout: Layout, bars: int) -> Iterator[tuple[np.ndarray, Trails]]:
    """Each B close in order, some thousands at a time: its series' row in the history, and its last `bars` bars."""
    for occasions in history.engine(layout).windows.push(history.bars, trail=bars, windows=False):
        yield occasions.series, occasions.trails


def run_companion(
    history: History, layout: Layout, companion: Companion, memory: Memory | None = None
) -> Iterator[Said]:
    names, memory = list(history.series), memory or Memory()
    for rows, trails in trails_of(history, layout, companion.trail):
        yield companion.step(trails, [names[row] for row in rows.tolist()], memory)
