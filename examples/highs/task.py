"""Fits the model, and runs it at each close."""

import math
import struct
from dataclasses import dataclass
from typing import Self

from tercet.models.history import series_of
from tercet.models.task import FitInput, FitOutput, KeyedState, Task, TaskInput, TaskOutput
from tercet.schemas.settings import Layout
from tercet.schemas.time import iso

from .schema import HighsModel

_STATE = struct.Struct("<Bd")
_STATE_VERSION = 1


def fit(given: FitInput) -> FitOutput:
    """Finds the highest close of each series in the mined history."""
    (settings,) = given.settings
    closes = series_of(given.history, given.layout, "close")
    highs = {name: float(series.values.max()) for name, series in closes.items() if len(series)}
    return FitOutput(HighsModel(highs=highs, margin=settings.high_margin))


@dataclass
class HighState:
    """The last high that was published for one series."""

    high: float = -math.inf

    def __bytes__(self) -> bytes:
        return _STATE.pack(_STATE_VERSION, self.high)

    @classmethod
    def decode(cls, saved: bytes) -> Self:
        return cls(_STATE.unpack(saved)[1]) if saved else cls()


class HighsTask(Task):
    """Writes a record for each close that beats both the mined history and the last record."""

    def __init__(self, model: HighsModel, layout: Layout) -> None:
        self.lookback = model.lookback
        self._model = model

    def step(self, batch: TaskInput, state: KeyedState) -> TaskOutput:
        output = TaskOutput()
        closes = zip(batch.series, batch.windows.time_us.tolist(), batch.windows.reference.tolist(), strict=True)
        for series, time_us, value in closes:
            if series not in self._model.highs:
                output.skipped["unknown_series"] += 1
                continue
            latest = state.open(series, HighState.decode)
            if value > max(latest.high, self._model.highs[series]) + self._model.margin:
                latest.high = value
                output.records.append({"version": 1, "series": series, "time": iso(time_us), "value": value})
        return output
