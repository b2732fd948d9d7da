"""At each close: score the last forecast, learn from it, and make the next."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from ...schemas.library.forecasts import EnsembleParams, Forecaster, ForecastModel
from ...schemas.records import MEMBERS, RECORD_VERSION
from ...schemas.settings import Layout
from ...schemas.time import iso
from ..bars.grid import grid_of
from ..bars.windows import BarSeries, flatten_lookbacks
from ..task import KeyedState, Task, TaskInput, TaskOutput
from .despiking import HELD_BARS
from .ensemble import initial_snapshot, warm_start_snapshot
from .features import SEASON_MOVE, ForecastInputs, InputBuilder
from .members import SharedForecasters
from .state import ForecastState

_iso = lru_cache(4096)(iso)
_CLOSES_AT_ONCE = 256  # keeps their distances to the neighbours in the cache
_PROBED_BARS = 50


class ForecastTask(Task):
    def __init__(self, model: ForecastModel, layout: Layout) -> None:
        self._model = model
        self.lookback = model.lookback
        self._step = str(layout.layers.step)
        self._question = f"{self._step} {model.of} {model.coverage}"
        self._too_short = set(model.too_short)
        self._forecasters = list(model.series.values())
        self._seats = {name: seat for seat, name in enumerate(model.series)}
        if model.series:
            grid = grid_of(layout)
            self._reader = InputBuilder(grid, [each.habits for each in self._forecasters])
            self._members = [SharedForecasters(methods, grid) for methods in model.methods]

    def step(self, batch: TaskInput, memory: KeyedState) -> TaskOutput:
        trails = batch.lookbacks
        series = batch.series
        closes = range(self.lookback - 1, self.lookback * len(series), self.lookback)
        return self._follow(flatten_lookbacks(trails, self._model.of), closes, trails.time_us.tolist(), series, memory)

    def warm_up(self, batch: TaskInput) -> None:
        trails = batch.lookbacks
        line = flatten_lookbacks(trails, self._model.of)
        closes = np.array([self.lookback - 1])
        for methods, seat in {each.methods: seat for seat, each in enumerate(self._forecasters)}.items():
            readings = self._reader.read(line, closes, np.array([seat]))
            self._forecast(self._members[methods], readings, [seat], [""], KeyedState(), TaskOutput())

    def follow(self, line: BarSeries, closes: np.ndarray, series: Sequence[str], memory: KeyedState) -> TaskOutput:
        """`step`, for closes that are places in a line of bars."""
        return self._follow(line, closes.tolist(), line.ends_us[closes].tolist(), series, memory)

    def teach(self, line: BarSeries, closes: np.ndarray, name: str) -> EnsembleParams:
        """What a new ensemble learns from these closes of one series.

        It starts from how the members did on the first few. Left to start from equal weights and the series' usual
        move, which a season or a trend makes many times the error, it would not settle within a short history.
        """
        first_closes = closes[:_PROBED_BARS]
        measures = self.follow(line, first_closes, [name] * len(first_closes), KeyedState()).measures
        usual_move = self._model.series[name].habits.usual_move
        errors = {member: measures[member] * usual_move for member in MEMBERS}
        start = warm_start_snapshot(
            errors, round(measures["inside"] + measures["outside"]), usual_move, self._model.coverage
        )
        memory = KeyedState()
        outlook = memory.open(name, lambda _: ForecastState.begin(self._question, self._model.coverage, start))
        self.follow(line, closes, [name] * len(closes), memory)
        return outlook.learnt

    def _follow(
        self, line: BarSeries, closes: Sequence[int], times_us: list[int], series: Sequence[str], memory: KeyedState
    ) -> TaskOutput:
        said = TaskOutput()
        by_methods = defaultdict(list)
        serves_any = self._model.serves_any
        for close, time_us, name in zip(closes, times_us, series, strict=True):
            seat = self._seats.get(name, 0 if serves_any and self._seats else None)
            if seat is None:
                said.skipped["short_history" if serves_any or name in self._too_short else "unknown_series"] += 1
            elif time_us < self._forecasters[seat].habits.until_us:
                said.skipped["mined_period"] += 1
            else:
                by_methods[self._forecasters[seat].methods].append((close, seat, name))
        for methods, served in by_methods.items():
            for first in range(0, len(served), _CLOSES_AT_ONCE):
                places, seats, names = zip(*served[first : first + _CLOSES_AT_ONCE], strict=True)
                readings = self._reader.read(line, np.array(places), np.array(seats))
                self._forecast(self._members[methods], readings, seats, names, memory, said)
        return said

    def _forecast(
        self,
        members: SharedForecasters,
        readings: ForecastInputs,
        seats: Sequence[int],
        names: Sequence[str],
        memory: KeyedState,
        said: TaskOutput,
    ) -> None:
        outlooks = [
            memory.open(name, partial(self._read, self._forecasters[seat]), self._suits)
            for name, seat in zip(names, seats, strict=True)
        ]
        rows = members.forecast(readings, outlooks), readings.clocks.tolist(), readings.scales.tolist()
        latest = readings.actual.tolist(), readings.held.tolist(), readings.features[:, SEASON_MOVE].tolist()
        closed = zip(names, seats, outlooks, *rows, *latest, strict=True)
        for name, seat, outlook, values, clock, scales, actual, held, season_move in closed:
            habits = self._forecasters[seat].habits
            (number, target, time_us, target_us) = clock
            # The last bar that is held counts as an error, so that the range is ready for a new level.
            outlook.learn(number, actual, habits.usual_move, said.measures, is_wild=0 < held < HELD_BARS)
            # A second wild value in a row may well be a new level, so the range takes it in.
            rival = actual if held > 1 else None
            made = outlook.forecast(target, values, scales[1], habits.never_negative, rival, season_move)
            said.records.append(
                {
                    "version": RECORD_VERSION,
                    "series": name,
                    "time": _iso(time_us),
                    "target_time": _iso(target_us),
                    "step": self._step,
                    "of": self._model.of,
                    "value": made.value,
                    "lower": made.lower,
                    "upper": made.upper,
                    "coverage": self._model.coverage,
                    "members": made.members | {"last": actual} if held else made.members,
                }
            )

    def _suits(self, outlook: ForecastState) -> bool:
        return outlook.question == self._question

    def _read(self, forecaster: Forecaster, saved: bytes) -> ForecastState:
        if saved:
            return ForecastState.read(saved)
        learnt = forecaster.learnt or initial_snapshot(forecaster.habits.usual_move, self._model.coverage)
        return ForecastState.begin(self._question, self._model.coverage, learnt)
