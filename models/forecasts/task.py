"""The forecasts task. At each close it scores the last forecast, learns from it, and makes the next."""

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
from .ensemble import initial_params, warm_start_params
from .features import SEASON_MOVE, TARGET_SPREAD, ForecastInputs, InputBuilder
from .members import SharedForecasters
from .state import ForecastState

_iso = lru_cache(4096)(iso)
_CLOSES_AT_ONCE = 256  # keeps their distances to the neighbours in the cache
_PROBE_BARS = 50


class ForecastTask(Task):
    """Forecasts each series' next bar. Its state is a `ForecastState` for each series."""

    def __init__(self, model: ForecastModel, layout: Layout) -> None:
        self._model = model
        self.lookback = model.lookback
        self._step = str(layout.layers.step)
        self._question = f"{self._step} {model.of} {model.coverage}"
        self._too_short = set(model.too_short)
        self._forecasters = list(model.series.values())
        self._index_of = {name: index for index, name in enumerate(model.series)}
        if model.series:
            grid = grid_of(layout)
            self._inputs = InputBuilder(grid, [each.habits for each in self._forecasters])
            self._shared = [SharedForecasters(shared, grid) for shared in model.methods]

    def step(self, batch: TaskInput, state: KeyedState) -> TaskOutput:
        lookbacks = batch.lookbacks
        series = batch.series
        closes = range(self.lookback - 1, self.lookback * len(series), self.lookback)
        return self._step_closes(
            flatten_lookbacks(lookbacks, self._model.of), closes, lookbacks.time_us.tolist(), series, state
        )

    def warm_up(self, batch: TaskInput) -> None:
        lookbacks = batch.lookbacks
        bars = flatten_lookbacks(lookbacks, self._model.of)
        closes = np.array([self.lookback - 1])
        for shared, index in {each.methods: index for index, each in enumerate(self._forecasters)}.items():
            inputs = self._inputs.build(bars, closes, np.array([index]))
            self._forecast(self._shared[shared], inputs, [index], [""], KeyedState(), TaskOutput())

    def step_bars(self, bars: BarSeries, closes: np.ndarray, series: Sequence[str], state: KeyedState) -> TaskOutput:
        """Does what `step` does, for closes that are indices into `bars`. Offline, that saves copying lookbacks."""
        return self._step_closes(bars, closes.tolist(), bars.ends_us[closes].tolist(), series, state)

    def fit_ensemble(self, bars: BarSeries, closes: np.ndarray, name: str) -> EnsembleParams:
        """Returns what a new ensemble learns from these closes of one series.

        It starts from how the members did on the first few. Left to start from equal weights and the series' usual
        move, which a season or a trend makes many times the error, it would not settle within a short history.
        """
        first_closes = closes[:_PROBE_BARS]
        measures = self.step_bars(bars, first_closes, [name] * len(first_closes), KeyedState()).measures
        usual_move = self._model.series[name].habits.usual_move
        errors = {member: measures[member] * usual_move for member in MEMBERS}
        start = warm_start_params(
            errors, round(measures["inside"] + measures["outside"]), usual_move, self._model.coverage
        )
        state = KeyedState()
        series_state = state.open(name, lambda _: ForecastState.begin(self._question, self._model.coverage, start))
        self.step_bars(bars, closes, [name] * len(closes), state)
        return series_state.params

    def _step_closes(
        self, bars: BarSeries, closes: Sequence[int], times_us: list[int], series: Sequence[str], state: KeyedState
    ) -> TaskOutput:
        output = TaskOutput()
        by_shared = defaultdict(list)
        serves_any = self._model.serves_any
        for close, time_us, name in zip(closes, times_us, series, strict=True):
            index = self._index_of.get(name, 0 if serves_any and self._index_of else None)
            if index is None:
                output.skipped["short_history" if serves_any or name in self._too_short else "unknown_series"] += 1
            elif time_us < self._forecasters[index].habits.until_us:
                output.skipped["mined_period"] += 1
            else:
                by_shared[self._forecasters[index].methods].append((close, index, name))
        for shared, served in by_shared.items():
            for first in range(0, len(served), _CLOSES_AT_ONCE):
                chunk_closes, indices, names = zip(*served[first : first + _CLOSES_AT_ONCE], strict=True)
                inputs = self._inputs.build(bars, np.array(chunk_closes), np.array(indices))
                self._forecast(self._shared[shared], inputs, indices, names, state, output)
        return output

    def _forecast(
        self,
        shared: SharedForecasters,
        inputs: ForecastInputs,
        indices: Sequence[int],
        names: Sequence[str],
        state: KeyedState,
        output: TaskOutput,
    ) -> None:
        series_states = [
            state.open(name, partial(self._decode, self._forecasters[index]), self._is_valid)
            for name, index in zip(names, indices, strict=True)
        ]
        rows = shared.forecast(inputs, series_states), inputs.clocks.tolist(), inputs.scales.tolist()
        latest = inputs.actual.tolist(), inputs.held.tolist(), inputs.features[:, SEASON_MOVE].tolist()
        closed = zip(names, indices, series_states, *rows, *latest, strict=True)
        for name, index, series_state, member_values, clock, scales, actual, held, season_move in closed:
            params = self._forecasters[index].habits
            number, target, time_us, target_us = clock
            # The last bar that is held counts as an error, so that the interval is ready for a new level.
            series_state.learn(number, actual, params.usual_move, output.measures, is_outlier=0 < held < HELD_BARS)
            # A second outlier in a row may well be a new level, so the interval covers it.
            rival = actual if held > 1 else None
            pending = series_state.forecast(
                target, member_values, scales[TARGET_SPREAD], params.never_negative, rival, season_move
            )
            output.records.append(
                {
                    "version": RECORD_VERSION,
                    "series": name,
                    "time": _iso(time_us),
                    "target_time": _iso(target_us),
                    "step": self._step,
                    "of": self._model.of,
                    "value": pending.value,
                    "lower": pending.lower,
                    "upper": pending.upper,
                    "coverage": self._model.coverage,
                    "members": pending.members | {"last": actual} if held else pending.members,
                }
            )

    def _is_valid(self, series_state: ForecastState) -> bool:
        return series_state.question == self._question

    def _decode(self, forecaster: Forecaster, saved: bytes) -> ForecastState:
        if saved:
            return ForecastState.read(saved)
        params = forecaster.learnt or initial_params(forecaster.habits.usual_move, self._model.coverage)
        return ForecastState.begin(self._question, self._model.coverage, params)
