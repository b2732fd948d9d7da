"""What is kept of one series' forecasts between closes. It is stored as MessagePack."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
import numpy as np

from ...schemas.library.forecasts import CANDIDATES, EnsembleParams
from ...schemas.records import ENSEMBLE, MEMBERS, PATH_MEMBER
from .ensemble import ConformalInterval, Ensemble, ScaleShift
from .paths.state import PathState

_VERSION = 1
_WITH_PATH = (*MEMBERS, PATH_MEMBER)
_MAX_VALUE = 1e300
_FIRST_WIDENING = 0.6
"""An interval that was learnt on few bars tends to be too narrow for those that follow, so it starts wider."""
_MAX_COUNTED_ERROR = 1000  # in usual moves. After an outlier's whole error, a counter would be too large to move
_SHARP_MOVE = 50  # in usual errors
_MIN_ERROR = 1e-4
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
    """Belongs to the interval. It is stored last, where releases that do not know it ignore it."""


_Weights = dict[str, float]


class _Stored(msgspec.Struct, array_like=True, gc=False):
    """The stored form of a `ForecastState`."""

    version: Annotated[int, msgspec.Meta(le=_VERSION)]
    question: str
    ensemble: tuple[_Weights, _Weights, _Weights, float]
    interval: tuple[float, int, float, float]
    grey_checksum: str
    grey_scores: bytes
    pending: PendingForecast | None
    path: bytes | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Stored).decode


class ForecastState:
    """One series' ensemble, prediction interval, grey scores and pending forecast.

    >>> from tercet.models.forecasts.ensemble import initial_params
    >>> state = ForecastState.begin("1h close 0.9", 0.9, initial_params(usual_move=1.0, coverage=0.9))
    >>> pending = state.forecast(1, [10.0] * len(MEMBERS), spread=1.0, never_negative=True)
    >>> round(pending.lower, 1), pending.value, round(pending.upper, 1)
    (7.2, 10.0, 12.8)
    >>> bytes(ForecastState.read(bytes(state))) == bytes(state)
    True
    """

    def __init__(self, question: str, ensemble: Ensemble, interval: ConformalInterval) -> None:
        self.question = question
        """The step, the measure and the coverage. What was learnt outlives a library that keeps these."""
        self._ensemble = ensemble
        self._interval = interval
        self.grey_checksum = ""
        """Identifies the grey model that the scores belong to."""
        self.grey_scores = np.empty((0, CANDIDATES))
        self._pending: PendingForecast | None = None
        self._path: PathState | None = None

    @property
    def path(self) -> PathState:
        """What the path model has learnt of the series. It is stored only once it has been used."""
        if self._path is None:
            self._path = PathState()
        return self._path

    @classmethod
    def begin(cls, question: str, coverage: float, params: EnsembleParams) -> Self:
        """Returns the state of a series that has had no forecast yet."""
        ensemble = Ensemble(params.regrets, params.weights, params.slopes, params.usual_error)
        reach = params.reach + _FIRST_WIDENING / math.sqrt(params.bars + 10)
        return cls(question, ensemble, ConformalInterval(coverage, params.bars, params.recent_error, reach))

    def learn(
        self, number: int, actual: float, usual_move: float, measures: dict[str, float], is_outlier: bool = False
    ) -> None:
        """Learns from the bar that has closed, if it is the one that was forecast, and adds errors to `measures`."""
        pending = self._pending
        if pending is None or pending.target_number != number:
            return
        inside = pending.lower <= actual <= pending.upper
        error = abs(actual - pending.value)
        min_error = _MIN_ERROR * usual_move
        self._interval.learn(error / pending.spread, inside, self._ensemble.usual_error, min_error, is_outlier)
        self._ensemble.learn_one(pending.members, actual, min_error)
        if self._interval.is_settling:  # the usual error is too slow to follow a shift by itself
            self._ensemble.usual_error = max(self._ensemble.usual_error, self._interval.recent_error / 16)
        measures["inside" if inside else "outside"] += 1
        measures["promised"] += self._interval.coverage
        measures[ENSEMBLE] += min(error / usual_move, _MAX_COUNTED_ERROR)
        members = pending.members
        last = members["last"]
        # A missing member counts as the last value, so that the sums can be compared.
        for member in _WITH_PATH if PATH_MEMBER in members else MEMBERS:
            moves = abs(actual - members.get(member, last)) / usual_move
            measures[member] += moves if moves < _MAX_COUNTED_ERROR else _MAX_COUNTED_ERROR

    def forecast(
        self,
        number: int,
        member_values: Sequence[float],
        spread: float,
        never_negative: bool,
        rival: float | None = None,
        season_move: float = 0.0,
    ) -> PendingForecast:
        """Forecasts the bar `number`, with an interval that also covers `rival`.

        `member_values` are in the order of MEMBERS, followed by the path's first median if there is a path.
        """
        never_negative = (
            never_negative and member_values[0] >= 0 and (not self._pending or self._pending.never_negative)
        )
        floor = 0.0 if never_negative else -_MAX_VALUE
        members = {
            name: value if value > floor else floor
            for name, value in zip(_WITH_PATH, member_values, strict=False)
            if -_MAX_VALUE < value < _MAX_VALUE
        }
        if not members.keys() <= self._ensemble.weights.keys():
            for name in sorted(members.keys() - self._ensemble.weights.keys()):
                self._ensemble.add_member(name)
        value = max(self._ensemble.predict_one(members), floor)
        if abs(season_move) > _SHARP_MOVE * self._ensemble.usual_error:
            value = _with_season_move(value, members, season_move)
        half_width = spread * self._interval.half_width(self._ensemble.usual_error)
        lower = max(value - half_width, floor)
        upper = value + half_width
        if rival is not None:
            lower = min(lower, max(rival - half_width, floor if rival >= floor else -_MAX_VALUE))
            upper = max(upper, rival + half_width)
        self._pending = PendingForecast(
            number, members, value, lower, upper, spread, never_negative, self._interval.shift
        )
        return self._pending

    @property
    def params(self) -> EnsembleParams:
        """What the ensemble and the interval have learnt, for a library."""
        parts = vars(self._ensemble) | vars(self._interval)
        return EnsembleParams(**{name: parts[name] for name in EnsembleParams.model_fields})

    def __bytes__(self) -> bytes:
        ensemble = self._ensemble
        interval = self._interval
        scores = self.grey_scores.astype("<f4").tobytes()
        weights = ensemble.regrets, ensemble.weights, ensemble.slopes, ensemble.usual_error
        width = interval.coverage, interval.bars, interval.recent_error, interval.reach
        fields = (_VERSION, self.question, weights, width, self.grey_checksum, scores, self._pending)
        # Without a path, the bytes are those that earlier releases write.
        return _encode(fields if self._path is None else (*fields, bytes(self._path)))

    @classmethod
    def read(cls, saved: bytes) -> Self:
        stored = _decode(saved)
        state = cls(stored.question, Ensemble(*stored.ensemble), ConformalInterval(*stored.interval))
        state.grey_checksum = stored.grey_checksum
        state.grey_scores = np.frombuffer(stored.grey_scores, "<f4").reshape(-1, CANDIDATES).copy()
        state._path = None if stored.path is None else PathState(stored.path)
        pending = stored.pending
        state._pending = pending
        if pending and pending.shift:
            state._interval.shift = pending.shift
        return state


def _with_season_move(value: float, members: dict[str, float], season_move: float) -> float:
    """Returns the value a season ago, if the series made this sharp move then too and `value` ignores the move.

    A nightly job is one bar in hundreds, so a member that knows nothing of it can lead on the strength of the rest.
    """
    last = members["last"]
    season_ago = members.get("seasonal_naive", last)
    moved_then = abs(season_ago - last - season_move) < abs(season_move) / 2
    return season_ago if moved_then and abs(value - last) < abs(season_move) / 2 else value
