"""At each close: score the last forecast, learn from it, and make the next."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from ...schemas.forecasts import ENSEMBLE, MEMBERS
from ...schemas.library.forecasts import Forecaster, ForecastModel
from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Layout
from ...schemas.times import iso
from ..bars.grid import make_grid
from ..companions import Memory, Said
from ..windows import Trails
from .ensemble import untaught
from .members import Members
from .reading import Line, Reader, Readings
from .state import Outlook, Pending

_iso = lru_cache(4096)(iso)
_ROWS_AT_ONCE = 256  # keeps their distances to the neighbours in the cache
_LARGEST = 1e300


class ForecastCompanion:
    def __init__(self, model: ForecastModel, layout: Layout) -> None:
        self._model, self.trail, self._step = model, model.trail, str(layout.layers.step)
        self._question = f"{self._step} {model.of} {model.coverage}"
        fitted, self._too_short = model.series, set(model.too_short)
        self._forecasters, self._seats = list(fitted.values()), {name: seat for seat, name in enumerate(fitted)}
        self._seat_of_any = 0 if model.serves_any and fitted else -1
        self._checksums = [
            hashlib.sha256(each.grey.model_dump_json().encode()).hexdigest()[:16] for each in model.methods
        ]
        if fitted:
            grid, habits = (
                make_grid(layout.layers.step, layout.timezone, layout.session_start_us),
                [each.habits for each in self._forecasters],
            )
            self._reader, self._members = Reader(grid, habits), [Members(each, grid) for each in model.methods]
            self._scales = np.array([(each.level, each.unit) for each in habits])

    def step(self, trails: Trails, series: Sequence[str], memory: Memory) -> Said:
        closes = np.arange(self.trail - 1, self.trail * len(trails), self.trail)
        return self.follow(Line.of(trails, self._model.of), closes, series, memory)

    def follow(self, line: Line, closes: np.ndarray, series: Sequence[str], memory: Memory) -> Said:
        """`step`, for closes that are places in a line of bars."""
        said, served = Said(), list[tuple[int, int, str]]()
        for close, time_us, name in zip(closes.tolist(), line.ends_us[closes].tolist(), series, strict=True):
            seat = self._seats.get(name, self._seat_of_any)
            if seat < 0:
                said.silent[
                    "short_history" if self._model.serves_any or name in self._too_short else "unknown_series"
                ] += 1
            elif time_us < self._forecasters[seat].habits.until_us:
                said.silent["mined_period"] += 1
            else:
                served.append((close, seat, name))
        for first in range(0, len(served), _ROWS_AT_ONCE):
            places, seats, names = zip(*served[first : first + _ROWS_AT_ONCE], strict=True)
            readings, forecasters = (
                self._reader.read(line, np.array(places), np.array(seats)),
                [self._forecasters[seat] for seat in seats],
            )
            outlooks = [self._outlook(name, each, memory) for name, each in zip(names, forecasters, strict=True)]
            forecasts = self._ask_members(readings, seats, forecasters, outlooks)
            columns = readings.time_us, readings.number, readings.target_us, readings.target_number, readings.spread
            for name, forecaster, outlook, values, time_us, number, target_us, target_number, spread in zip(
                names, forecasters, outlooks, forecasts.tolist(), *(column.tolist() for column in columns), strict=True
            ):
                if outlook.pending and outlook.pending.target_number == number:
                    _learn(outlook, values[0], forecaster.habits.usual_move, said)
                made = outlook.pending = _combine(
                    outlook, values, forecaster.habits.never_negative, target_number, spread
                )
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
                        "members": made.members,
                    }
                )
        return said

    def _outlook(self, name: str, forecaster: Forecaster, memory: Memory) -> Outlook:
        outlook = memory.open(name, partial(self._read, forecaster))
        if outlook.question != self._question:
            vars(outlook).update(vars(self._read(forecaster, b"")))
        if outlook.methods != self._checksums[forecaster.methods]:
            outlook.methods, outlook.scores = (
                self._checksums[forecaster.methods],
                self._model.methods[forecaster.methods].grey.scores,
            )
        return outlook

    def _read(self, forecaster: Forecaster, saved: bytes) -> Outlook:
        if saved:
            return Outlook.read(saved)
        learnt = forecaster.learnt or untaught(forecaster.habits.usual_move, self._model.coverage)
        return Outlook.begin(self._question, self._model.coverage, learnt)

    def _ask_members(
        self, readings: Readings, seats: Sequence[int], forecasters: list[Forecaster], outlooks: list[Outlook]
    ) -> np.ndarray:
        """(closes, members)"""
        forecasts, scales = np.empty((len(readings), len(MEMBERS))), self._scales.take(seats, axis=0)
        forecasts[:, 0], forecasts[:, 1], forecasts[:, 2] = (
            readings.windows[:, -1],
            readings.season_ago,
            readings.regressed,
        )
        borrowers: dict[int, list[int]] = {}
        for row, forecaster in enumerate(forecasters):
            borrowers.setdefault(forecaster.methods, []).append(row)
        for methods, rows in borrowers.items():
            distinct = {id(outlooks[row]): outlooks[row] for row in rows}
            places = {identity: place for place, identity in enumerate(distinct)}
            scores, own = (
                np.array([each.scores for each in distinct.values()]),
                slice(None) if len(borrowers) == 1 else rows,
            )
            forecasts[own, 3:] = self._members[methods].forecast(
                readings[own], scales[own], scores, np.array([places[id(outlooks[row])] for row in rows])
            )
            for outlook, changed in zip(distinct.values(), scores, strict=True):
                outlook.scores = changed.copy()
        return forecasts


def _learn(outlook: Outlook, actual: float, usual_move: float, said: Said) -> None:
    made, measures = outlook.pending, said.measures
    assert made
    inside, error = made.lower <= actual <= made.upper, abs(actual - made.value)
    outlook.range.learn(error / made.spread, inside, outlook.ensemble.usual_error)
    outlook.ensemble.learn_one(made.members, actual)
    measures["inside" if inside else "outside"] += 1
    measures["promised"] += outlook.range.coverage
    measures[ENSEMBLE] += error / usual_move
    for member in MEMBERS:  # one that could not say counts as the last value, so that the sums can be compared
        measures[member] += abs(actual - made.members.get(member, made.members["last"])) / usual_move


def _combine(outlook: Outlook, values: list[float], never_negative: bool, target_number: int, spread: float) -> Pending:
    floor = 0.0 if never_negative and values[0] >= 0 else -_LARGEST
    members = {name: max(value, floor) for name, value in zip(MEMBERS, values, strict=True) if abs(value) < _LARGEST}
    value = max(outlook.ensemble.predict_one(members), floor)
    half = spread * outlook.range.half_width(outlook.ensemble.usual_error)
    return Pending(target_number, members, value, max(value - half, floor), value + half, spread)
