"""What is kept of one series' forecasts between closes. It is stored as MessagePack."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
import numpy as np

from ...schemas.library.forecasts import CANDIDATES, EnsembleParams
from ...schemas.records import ENSEMBLE, MEMBERS
from .ensemble import ConformalInterval, Ensemble, ScaleShift

_VERSION = 1
_LARGEST = 1e300
_CAUTION = 0.6
"""A range that was learnt on few bars tends to be too narrow for those that follow, so it starts wider."""
_MOST_COUNTED = 1000  # usual moves: after a wild tick's error, a counter would be too large to move
_SHARP_MOVE = 50  # usual errors
_LEAST_ERROR = 1e-4
"""In usual moves. Scales grow by bounded steps, so they must not shrink to nothing while a series stands still."""


class PendingForecast(msgspec.Struct, array_like=True, gc=False):
    """The forecast whose bar has yet to close."""

    target_number: int
    members: dict[str, float]
    value: float
    lower: float
    upper: float
    spread: float
    never_negative: bool
    shift: ScaleShift | None = None
    """The range's. It is stored here, at the end, where versions that do not know it pass over it."""


_Weights = dict[str, float]
_Stored = tuple[
    Annotated[int, msgspec.Meta(le=_VERSION)],
    str,
    tuple[_Weights, _Weights, _Weights, float],
    tuple[float, int, float, float],
    str,
    bytes,
    PendingForecast | None,
]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Stored).decode


class ForecastState:
    def __init__(self, question: str, ensemble: Ensemble, range_: ConformalInterval) -> None:
        self.question = question
        """The step, the measure and the coverage. What was learnt outlives a library that keeps these."""
        self._ensemble = ensemble
        self._range = range_
        self.candidates = ""
        self.scores = np.empty((0, CANDIDATES))
        """The grey scores, and a checksum of the model that they belong to."""
        self._pending: PendingForecast | None = None

    @classmethod
    def begin(cls, question: str, coverage: float, learnt: EnsembleParams) -> Self:
        ensemble = Ensemble(learnt.regrets, learnt.weights, learnt.slopes, learnt.usual_error)
        reach = learnt.reach + _CAUTION / math.sqrt(learnt.bars + 10)
        return cls(question, ensemble, ConformalInterval(coverage, learnt.bars, learnt.recent_error, reach))

    def learn(
        self, number: int, actual: float, usual_move: float, measures: dict[str, float], is_wild: bool = False
    ) -> None:
        """From the bar that has closed, if it is the one that was forecast. Adds how that went to the measures."""
        made = self._pending
        if made is None or made.target_number != number:
            return
        inside = made.lower <= actual <= made.upper
        error = abs(actual - made.value)
        least_error = _LEAST_ERROR * usual_move
        self._range.learn(error / made.spread, inside, self._ensemble.usual_error, least_error, is_wild)
        self._ensemble.learn_one(made.members, actual, least_error)
        if self._range.is_settling:  # the usual error is too slow to follow a shift by itself
            self._ensemble.usual_error = max(self._ensemble.usual_error, self._range.recent_error / 16)
        measures["inside" if inside else "outside"] += 1
        measures["promised"] += self._range.coverage
        measures[ENSEMBLE] += min(error / usual_move, _MOST_COUNTED)
        said = made.members.get
        last = made.members["last"]
        for member in MEMBERS:  # one that could not say counts as the last value, so that the sums can be compared
            measures[member] += min(abs(actual - said(member, last)) / usual_move, _MOST_COUNTED)

    def forecast(
        self,
        number: int,
        said: Sequence[float],
        spread: float,
        never_negative: bool,
        rival: float | None = None,
        season_move: float = 0.0,
    ) -> PendingForecast:
        """`said` has each member's forecast, the last value's first. The range also covers a `rival` forecast."""
        never_negative = never_negative and said[0] >= 0 and (not self._pending or self._pending.never_negative)
        floor = 0.0 if never_negative else -_LARGEST
        members = {
            name: value if value > floor else floor
            for name, value in zip(MEMBERS, said, strict=True)
            if -_LARGEST < value < _LARGEST
        }
        value = max(self._ensemble.predict_one(members), floor)
        if abs(season_move) > _SHARP_MOVE * self._ensemble.usual_error:
            value = _with_season_move(value, members, season_move)
        half = spread * self._range.half_width(self._ensemble.usual_error)
        lower = max(value - half, floor)
        upper = value + half
        if rival is not None:
            lower = min(lower, max(rival - half, floor if rival >= floor else -_LARGEST))
            upper = max(upper, rival + half)
        self._pending = PendingForecast(number, members, value, lower, upper, spread, never_negative, self._range.shift)
        return self._pending

    @property
    def learnt(self) -> EnsembleParams:
        parts = vars(self._ensemble) | vars(self._range)
        return EnsembleParams(**{name: parts[name] for name in EnsembleParams.model_fields})

    def __bytes__(self) -> bytes:
        learner = self._ensemble
        range_ = self._range
        scores = self.scores.astype("<f4").tobytes()
        ensemble = learner.regrets, learner.weights, learner.slopes, learner.usual_error
        width = range_.coverage, range_.bars, range_.recent_error, range_.reach
        return _encode((_VERSION, self.question, ensemble, width, self.candidates, scores, self._pending))

    @classmethod
    def read(cls, saved: bytes) -> Self:
        _, question, ensemble, width, candidates, scores, pending = _decode(saved)
        outlook = cls(question, Ensemble(*ensemble), ConformalInterval(*width))
        outlook.candidates = candidates
        outlook.scores = np.frombuffer(scores, "<f4").reshape(-1, CANDIDATES).copy()
        outlook._pending = pending
        if pending and pending.shift:
            outlook._range.shift = pending.shift
        return outlook


def _with_season_move(value: float, members: dict[str, float], season_move: float) -> float:
    """The value a season ago, if the series made its sharp move then too and the ensemble has passed over that.

    A nightly job is one bar in hundreds, so a member that knows nothing of it can lead on the strength of the rest.
    """
    last = members["last"]
    season_ago = members.get("seasonal_naive", last)
    came_then = abs(season_ago - last - season_move) < abs(season_move) / 2
    return season_ago if came_then and abs(value - last) < abs(season_move) / 2 else value
