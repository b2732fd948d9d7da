"""The anomalies task: C bars in, and a record for the start of each incident out."""

from math import floor, gcd, log10
from typing import Any

import numpy as np

from ...schemas.records import RECORD_VERSION
from ...schemas.time import DAY_US, HOUR_US, MINUTE_US, SECOND_US, WEEK_US, iso
from ..bars import Bars
from ..bars.grid import bar_around, ends_after, grid_of, local_us
from ..bars.tables import COUNT, MEAN
from ..standalone import BarInput, StandaloneTask, TaskSetup, record_id
from ..task import KeyedState, TaskOutput
from .detector import ALARM, BAR, QUIET_BARS, detect
from .memory import (
    A_SHAPE,
    A_SPREAD,
    B_SHAPE,
    B_SLOTS,
    C_SHAPE,
    DAY_SLOTS,
    LEVEL,
    MEMORY,
    TIME_OF_DAY,
    Scales,
)

_LAYER_AND_KIND = {
    LEVEL: ("C", "level"),
    TIME_OF_DAY: ("C", "time_of_day"),
    C_SHAPE: ("C", "shape"),
    B_SHAPE: ("B", "shape"),
    A_SHAPE: ("A", "shape"),
    A_SPREAD: ("A", "spread"),
}
_MIN_DAY_SLOTS = 4
_MIN_GENERATION_BARS = 4096
_MAX_GENERATION_BARS = 65_536
_MAX_LOOKBACK = 8192
_DIGITS = 5  # of a window's range


class SeriesMemory:
    """One series' `MEMORY`."""

    def __init__(self, saved: bytes) -> None:
        self._buffer = bytearray(saved or MEMORY.itemsize)
        self.array = np.frombuffer(self._buffer, MEMORY)

    def __bytes__(self) -> bytes:
        return bytes(self._buffer)


class AnomalyTask(StandaloneTask):
    """Finds anomalies in the mean of each series' target. It uses the first granularity of A and B, and C's finest."""

    def __init__(self, setup: TaskSetup) -> None:
        layers = setup.layout.layers
        c_us = layers.finest.us
        self._steps = {"A": str(layers.a[0]), "B": str(layers.step), "C": str(layers.finest)}
        self._b_grid = grid_of(setup.layout)
        self._c_grid = grid_of(setup.layout, layers.finest)
        day_slots = min(DAY_US // c_us, DAY_SLOTS)
        self._scales = Scales(
            unit_us=gcd(c_us, SECOND_US if c_us < HOUR_US else MINUTE_US, setup.layout.session_start_us),
            c_per_b=layers.step.count_of(layers.finest),
            b_per_a=layers.scales[0].bars,
            day_slots=day_slots if day_slots >= _MIN_DAY_SLOTS else 0,
            # What comes back every week must not be forgotten in between.
            generation=min(max(WEEK_US // c_us, _MIN_GENERATION_BARS), _MAX_GENERATION_BARS),
        )
        self.lookback = min(max(B_SLOTS * self._scales.c_per_b, _MIN_GENERATION_BARS), _MAX_LOOKBACK)

    def step(self, batch: BarInput, state: KeyedState) -> TaskOutput:
        output = TaskOutput()
        grouped, spans = batch.grouped()
        bars = self._as_records(grouped)
        scratch = np.empty((2, B_SLOTS), np.float32)
        alarms = np.empty(len(bars) // QUIET_BARS + 2, ALARM)
        judged = 0
        for series, first, stop in spans:
            memory = state.open(series, SeriesMemory)
            count, own_judged = detect(memory.array, bars[first:stop], self._scales, scratch, alarms)
            judged += own_judged
            for index in range(count):
                output.records.append(self._record(batch.app, series, alarms[index]))
        if warming_up := np.count_nonzero(grouped.values[:, COUNT]) - judged:
            output.skipped["warming_up"] = int(warming_up)
        output.measures["judged"] = judged
        return output

    def catch_up(self, batch: BarInput, state: KeyedState) -> None:
        """Starts a series afresh from its stored bars, if those are more than it has seen. Else adds the later ones."""
        for series, bars in batch.by_series():
            memory = state.open(series, SeriesMemory).array[0]
            if np.count_nonzero(bars.values[:, COUNT]) > memory["count"]:
                state.load(series, b"")
            else:
                bars = bars[bars.start_us >= memory["end_us"]]
            self.step(BarInput(bars, batch.names), state)

    def _as_records(self, bars: Bars) -> np.ndarray:
        records = np.empty(len(bars), BAR)
        records["start_us"] = bars.start_us
        records["end_us"] = bars.end_us
        records["b_end_us"] = ends_after(self._b_grid, bars.start_us, 1)
        records["local_us"] = local_us(self._c_grid, bars.start_us)
        records["value"] = np.where(bars.values[:, COUNT] > 0, bars.values[:, MEAN], np.nan)
        return records

    def _record(self, app: str, series: str, alarm: np.void) -> dict[str, Any]:
        """Returns the fields of `schemas.anomalies.Anomaly`."""
        layer, kind = _LAYER_AND_KIND[int(alarm["view"])]
        time_us = int(alarm["latest"]["end_us"])
        values = [alarm[stretch]["values"][: alarm["points"]] for stretch in ("latest", "nearest")]
        decimals = _DIGITS - floor(log10(np.ptp(values) or 1))  # float32 leaves noise in the later ones

        def rounded(numbers: np.ndarray) -> list[float]:
            return [round(number, decimals) + 0.0 for number in numbers.tolist()]

        def bounds(stretch: np.void) -> dict[str, str]:
            grid = self._c_grid if layer == "C" else self._b_grid
            start_us, _ = bar_around(grid, int(stretch["first_end_us"]) - 1)
            return {"start": iso(start_us), "end": iso(int(stretch["end_us"]))}

        return {
            "version": RECORD_VERSION,
            "id": record_id(app, series, time_us, "anomaly"),
            "series": series,
            "time": iso(time_us),
            "score": round(float(alarm["score"]), 2),
            "layer": layer,
            "kind": kind,
            **({"usual": rounded(alarm["usual"])} if alarm["view"] < C_SHAPE else {}),
            **bounds(alarm["latest"]),
            "step": self._steps[layer],
            "values": rounded(values[0]),
            "nearest": {
                **bounds(alarm["nearest"]),
                "distance": round(float(alarm["distance"]), decimals),
                "values": rounded(values[1]),
            },
        }
