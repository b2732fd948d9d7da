"""The forecasts task. At each close it scores the last forecast, learns from it, and makes the next."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...schemas.library.forecasts import EnsembleParams, Forecaster, ForecastModel
from ...schemas.records import MEMBERS, PATH_MEMBER, RECORD_VERSION
from ...schemas.settings import Layout
from ..bars.grid import grid_of
from ..known.log import KnownLog
from ..task import KeyedState, Task, TaskInput, TaskOutput
from ..times import format_time
from .despiking import HELD_BARS
from .ensemble import CLOSE, initial_params, warm_start_params
from .features import (
    CLOSE_US,
    CLOSED_NUMBER,
    LAST,
    SEASON_MOVE,
    TARGET_NUMBER,
    TARGET_SPREAD,
    TARGET_US,
    ForecastInputBuilder,
    ForecastInputs,
)
from .members import SharedForecasters
from .multistep import PathBuilder, TargetBars, target_lookbacks
from .state import ForecastState, by_member, step_ensembles

MIN_POOLED_BARS = 4
"""How many bars the path model needs of a series that it was not fitted on."""
_CLOSES_AT_ONCE = 256  # keeps their distances to the neighbours in the cache
_PROBE_BARS = 50
_POOLED = -1  # in place of the index of a series, and of its shared members, if only the path model serves it


class _Closes(NamedTuple):
    """Closes that are forecast together."""

    bars: TargetBars
    known: KnownLog
    places: np.ndarray
    """Their indices in `bars`."""
    indices: Sequence[int]
    """The index of each one's series in the model."""
    names: Sequence[str]


class ForecastTask(Task):
    """Forecasts each series' next bars. Its state is a `ForecastState` for each series.

    With `in_sample` it also forecasts bars that the model was fitted on.
    """

    def __init__(self, model: ForecastModel, layout: Layout, in_sample: bool = False) -> None:
        self._model = model
        self._layout = layout
        self._in_sample = in_sample
        self.lookback = model.lookback
        self._step = str(layout.layers.step)
        self._question = f"{self._step} {model.of} {model.coverage}"
        self._too_short = set(model.too_short)
        self._forecasters = list(model.series.values())
        self._decoders = [partial(self._decode, each) for each in self._forecasters]
        self._usual_moves = np.array([each.habits.usual_move for each in self._forecasters])
        self._never_negative = np.array([each.habits.never_negative for each in self._forecasters])
        self._index_of = {name: index for index, name in enumerate(model.series)}
        self._paths = PathBuilder(model, model.paths, layout) if model.paths else None
        if model.series:
            grid = grid_of(layout)
            self._inputs = ForecastInputBuilder(grid, [each.habits for each in self._forecasters])
            self._shared = [SharedForecasters(shared, grid) for shared in model.methods]
            self._pooled_until_us = min(each.habits.until_us for each in self._forecasters)

    @property
    def steps(self) -> int:
        """How many bars each record forecasts."""
        return self._model.steps

    def step(self, batch: TaskInput, state: KeyedState) -> TaskOutput:
        bars = target_lookbacks(batch.windows, self._layout, self._model.of, bool(self._paths))
        closes = np.arange(self.lookback - 1, len(bars), self.lookback)
        return self.step_bars(bars, closes, batch.series, state, batch.known)

    def warm_up(self, batch: TaskInput) -> None:
        bars = target_lookbacks(batch.windows, self._layout, self._model.of, bool(self._paths))
        for shared, index in {each.methods: index for index, each in enumerate(self._forecasters)}.items():
            closes = _Closes(bars, batch.known, np.array([self.lookback - 1]), [index], [""])
            self._forecast(self._shared[shared], closes, KeyedState(), TaskOutput())

    def step_bars(
        self, bars: TargetBars, closes: np.ndarray, series: Sequence[str], state: KeyedState, known: KnownLog
    ) -> TaskOutput:
        """Does what `step` does, for closes that are indices into `bars`. Offline, that saves copying lookbacks."""
        output = TaskOutput()
        by_shared = defaultdict(list)
        default_index = 0 if self._model.serves_any and self._index_of else _POOLED
        for close, time_us, name in zip(closes.tolist(), bars.ends_us[closes].tolist(), series, strict=True):
            index = self._index_of.get(name, default_index)
            if index == _POOLED:
                if reason := self._reason_to_skip_new(name, time_us, bars.bars_before[close] + 1):
                    output.skipped[reason] += 1
                else:
                    by_shared[_POOLED].append((close, index, name))
            elif time_us < self._forecasters[index].habits.until_us and not self._in_sample:
                output.skipped["mined_period"] += 1
            else:
                by_shared[self._forecasters[index].methods].append((close, index, name))
        for shared, served in by_shared.items():
            for first in range(0, len(served), _CLOSES_AT_ONCE):
                places, indices, names = zip(*served[first : first + _CLOSES_AT_ONCE], strict=True)
                chunk = _Closes(bars, known, np.array(places), indices, names)
                if shared != _POOLED:
                    self._forecast(self._shared[shared], chunk, state, output)
                elif self._paths:
                    self._forecast_new(self._paths, chunk, state, output)
        return output

    def fit_ensemble(self, bars: TargetBars, closes: np.ndarray, name: str, known: KnownLog) -> EnsembleParams:
        """Returns what a new ensemble learns from these closes of one series.

        It starts from how the members did on the first few. Left to start from equal weights and the series' usual
        move, which a season or a trend makes many times the error, it would not settle within a short history.
        """
        first_closes = closes[:_PROBE_BARS]
        measures = self.step_bars(bars, first_closes, [name] * len(first_closes), KeyedState(), known).measures
        usual_move = self._model.series[name].habits.usual_move
        errors = {member: measures[member] * usual_move for member in MEMBERS}
        start = warm_start_params(
            errors, round(measures["inside"] + measures["outside"]), usual_move, self._model.coverage
        )
        state = KeyedState()
        series_state = state.open(name, lambda _: ForecastState.begin(self._question, self._model.coverage, start))
        self.step_bars(bars, closes, [name] * len(closes), state, known)
        return series_state.params

    def _reason_to_skip_new(self, name: str, time_us: int, bar_count: int) -> str:
        """Why a series that has no parameters of its own gets no forecast, or "" if it gets one."""
        if not self._paths:
            return "short_history" if self._model.serves_any or name in self._too_short else "unknown_series"
        if time_us < self._pooled_until_us and not (self._in_sample or name in self._too_short):
            return "mined_period"
        return "short_history" if bar_count < MIN_POOLED_BARS else ""

    def _forecast(self, shared: SharedForecasters, closes: _Closes, state: KeyedState, output: TaskOutput) -> None:
        index_of = dict(zip(closes.names, closes.indices, strict=True))
        states = [state.open(name, self._decoders[index], self._is_valid) for name, index in index_of.items()]
        places = {name: place for place, name in enumerate(index_of)}
        series = np.array([places[name] for name in closes.names])
        indices = np.array(closes.indices)
        inputs = self._inputs.build(closes.bars, closes.places, indices)
        shared.fill_in(inputs, states, series)

        table = self._ensemble_inputs(inputs, series, indices)
        forecasts = table["forecast"]
        members = forecasts["members"]
        if self._paths:
            path_states = [states[place].path for place in series.tolist()]
            paths = self._paths.predict(closes.bars, closes.places, closes.names, path_states, closes.known)
            members[:, -1] = self._paths.first_step(paths)[:, 1]
        step_ensembles(states, table, output.measures)

        np.copyto(members[:, LAST], inputs.actual, where=inputs.held > 0)
        first_steps = forecasts["lower"], forecasts["value"], forecasts["upper"]
        columns = inputs.clocks[:, CLOSE_US], inputs.clocks[:, TARGET_US], *first_steps
        shown = map(by_member, members.tolist())
        records = list(map(self._record, closes.names, *(column.tolist() for column in columns), shown))
        if self._paths:
            self._paths.move_first_step(paths, np.column_stack(first_steps))
            for record, path in zip(records, self._paths.fields(paths), strict=True):
                record["path"] = path
        output.records += records

    def _ensemble_inputs(self, inputs: ForecastInputs, series: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Returns a `CLOSE` for each row of the inputs, without the path's member."""
        table = np.empty(len(series), CLOSE)
        table["series"] = series
        table["number"] = inputs.clocks[:, CLOSED_NUMBER]
        table["actual"] = inputs.actual
        # The last bar that is held counts as an error, so that the interval is ready for a new level.
        table["is_outlier"] = (inputs.held > 0) & (inputs.held < HELD_BARS)
        # A second outlier in a row may well be a new level, so the interval covers it.
        table["is_rival"] = inputs.held > 1
        table["usual_move"] = self._usual_moves[indices]
        table["season_move"] = inputs.features[:, SEASON_MOVE]
        forecasts = table["forecast"]
        forecasts["target_number"] = inputs.clocks[:, TARGET_NUMBER]
        forecasts["members"][:, :-1] = inputs.members
        forecasts["members"][:, -1] = np.nan
        forecasts["spread"] = inputs.scales[:, TARGET_SPREAD]
        forecasts["never_negative"] = self._never_negative[indices]
        return table

    def _forecast_new(self, builder: PathBuilder, closes: _Closes, state: KeyedState, output: TaskOutput) -> None:
        """Forecasts series that have no ensemble, by the path model's pooled parameters alone."""
        path_states = [state.open(name, self._decode_new).path for name in closes.names]
        paths = builder.predict(closes.bars, closes.places, closes.names, path_states, closes.known)
        last = closes.bars[closes.places]
        columns = last.ends_us, last.values, paths.starts_us[:, 0], builder.first_step(paths)
        rows = zip(closes.names, builder.fields(paths), *(column.tolist() for column in columns), strict=True)
        for name, path, time_us, actual, target_us, (lower, value, upper) in rows:
            record = self._record(name, time_us, target_us, lower, value, upper, {"last": actual, PATH_MEMBER: value})
            output.records.append(record | {"path": path})

    def _record(
        self,
        name: str,
        time_us: int,
        target_us: int,
        lower: float,
        value: float,
        upper: float,
        members: dict[str, float],
    ) -> dict[str, Any]:
        return {
            "version": RECORD_VERSION,
            "series": name,
            "time": format_time(time_us),
            "target_time": format_time(target_us),
            "step": self._step,
            "of": self._model.of,
            "value": value,
            "lower": lower,
            "upper": upper,
            "coverage": self._model.coverage,
            "members": members,
        }

    def _is_valid(self, series_state: ForecastState) -> bool:
        return series_state.question == self._question

    def _decode(self, forecaster: Forecaster, saved: bytes) -> ForecastState:
        if saved:
            return ForecastState.read(saved)
        params = forecaster.learnt or initial_params(forecaster.habits.usual_move, self._model.coverage)
        return ForecastState.begin(self._question, self._model.coverage, params)

    def _decode_new(self, saved: bytes) -> ForecastState:
        """Its question is empty, so that the ensemble starts afresh once a library has the series."""
        if saved:
            return ForecastState.read(saved)
        return ForecastState.begin("", self._model.coverage, initial_params(1.0, self._model.coverage))
