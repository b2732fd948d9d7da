"""What is kept of one series' forecasts between closes. It is stored as MessagePack."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from ...schemas.library.forecasts import CANDIDATES, CORRECTION, EnsembleParams
from .ensemble import ALL_MEMBERS, LEARNER, run_ensembles
from .interval import SETTLING_BARS
from .paths.state import PathState

_VERSION = 1
_FIRST_WIDENING = 0.6
"""An interval that was learnt on few bars tends to be too narrow for those that follow, so it starts wider."""
_LEARNER_BYTES = np.dtype((np.void, LEARNER.itemsize))

_ByMember = dict[str, float]


class _Pending(msgspec.Struct, array_like=True, gc=False):
    """The stored form of a `FORECAST`."""

    target_number: int
    members: _ByMember
    value: float
    lower: float
    upper: float
    spread: float
    never_negative: bool
    shift: tuple[int, float, int] | None = None
    """The interval's run, run error and age. They are stored last, where releases that do not know them ignore them."""


_NO_SHIFT = (0, 0.0, SETTLING_BARS)
_NO_PENDING = _Pending(0, {}, 0.0, 0.0, 0.0, 0.0, False)


class _Stored(msgspec.Struct, array_like=True, gc=False):
    """The stored form of a `ForecastState`."""

    version: Annotated[int, msgspec.Meta(le=_VERSION)]
    question: str
    ensemble: tuple[_ByMember, _ByMember, _ByMember, float]
    """The regrets, weights, slopes and usual error."""
    interval: tuple[float, int, float, float]
    """The coverage, bars, recent error and reach."""
    grey_checksum: str = ""
    grey_scores: bytes = b""
    pending: _Pending | None = None
    path: bytes | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Stored).decode


class ForecastState:
    """One series' ensemble, prediction interval, grey scores and pending forecast.

    >>> from tercet.models.forecasts.ensemble import CLOSE, initial_params
    >>> state = ForecastState.begin("1h close 0.9", 0.9, initial_params(usual_move=1.0, coverage=0.9))
    >>> closes = np.zeros(1, CLOSE)
    >>> forecasts = closes["forecast"]
    >>> forecasts["members"] = 10
    >>> forecasts["spread"] = 1
    >>> step_ensembles([state], closes, measures={})
    >>> [round(forecasts[field].item(), 1) for field in ("lower", "value", "upper")]
    [7.2, 10.0, 12.8]
    >>> bytes(ForecastState.read(bytes(state))) == bytes(state)
    True
    """

    def __init__(self, stored: _Stored) -> None:
        self.question = stored.question
        """The step, the measure and the coverage. What was learnt outlives a library that keeps these."""
        self.learner = _learner_of(stored)
        """The bytes of a `LEARNER`. Those of a batch's series are quick to join into one array."""
        self.grey_checksum = stored.grey_checksum
        """Identifies the grey model that the scores belong to."""
        self.grey_scores = np.frombuffer(stored.grey_scores, "<f4").reshape(-1, CANDIDATES).copy()
        self._path = None if stored.path is None else PathState(stored.path)

    @property
    def path(self) -> PathState:
        """What the path model has learnt of the series. It is stored only once it has been used."""
        if self._path is None:
            self._path = PathState()
        return self._path

    @classmethod
    def begin(cls, question: str, coverage: float, params: EnsembleParams) -> Self:
        """Returns the state of a series that has had no forecast yet."""
        ensemble = params.regrets, params.weights, params.slopes, params.usual_error
        reach = params.reach + _FIRST_WIDENING / math.sqrt(params.bars + 10)
        return cls(_Stored(_VERSION, question, ensemble, (coverage, params.bars, params.recent_error, reach)))

    @classmethod
    def read(cls, saved: bytes) -> Self:
        return cls(_decode(saved))

    @property
    def params(self) -> EnsembleParams:
        """What the ensemble and the interval have learnt, for a library."""
        stored = self._stored()
        regrets, weights, slopes, usual_error = stored.ensemble
        _, bars, recent_error, reach = stored.interval
        return EnsembleParams(
            bars=bars,
            regrets=regrets,
            weights=weights,
            slopes=slopes,
            usual_error=usual_error,
            recent_error=recent_error,
            reach=reach,
        )

    def __bytes__(self) -> bytes:
        fields = msgspec.structs.astuple(self._stored())
        # Without a path, the bytes are those that earlier releases write.
        return _encode(fields if self._path else fields[:-1])

    def _stored(self) -> _Stored:
        learner: Any = np.frombuffer(self.learner, LEARNER).item()
        regrets, correction_regret, weights, slopes, usual_error, interval, forecast, has_pending = learner
        target_number, members, value, lower, upper, spread, never_negative = forecast
        pending = _Pending(
            target_number, by_member(members.tolist()), value, lower, upper, spread, never_negative, interval[4:]
        )
        all_regrets = by_member(regrets.tolist())
        all_regrets[CORRECTION] = correction_regret
        return _Stored(
            _VERSION,
            self.question,
            (all_regrets, by_member(weights.tolist()), by_member(slopes.tolist()), usual_error),
            interval[:4],
            self.grey_checksum,
            self.grey_scores.astype("<f4", copy=False).tobytes(),
            pending if has_pending else None,
            bytes(self._path) if self._path else None,
        )


def step_ensembles(states: Sequence[ForecastState], closes: np.ndarray, measures: MutableMapping[str, float]) -> None:
    """Does `run_ensembles` on the states that `closes["series"]` indexes."""
    learners = np.frombuffer(bytearray().join([state.learner for state in states]), LEARNER)
    run_ensembles(learners, closes, measures)
    for state, learner in zip(states, learners.view(_LEARNER_BYTES).tolist(), strict=True):
        state.learner = learner


def by_member(values: Sequence[float]) -> _ByMember:
    """Names the values of the members that are not missing."""
    return {name: value for name, value in zip(ALL_MEMBERS, values) if value == value}  # noqa: B905 (it is slower)


def _in_order(values: Mapping[str, float]) -> list[float]:
    return [values.get(name, math.nan) for name in ALL_MEMBERS]


def _learner_of(stored: _Stored) -> bytes:
    regrets, weights, slopes, usual_error = stored.ensemble
    target_number, members, *rest, shift = msgspec.structs.astuple(stored.pending or _NO_PENDING)
    learner = np.zeros(1, LEARNER)
    learner[0] = (
        _in_order(regrets),
        regrets[CORRECTION],
        _in_order(weights),
        _in_order(slopes),
        usual_error,
        (*stored.interval, *(shift or _NO_SHIFT)),
        (target_number, _in_order(members), *rest),
        stored.pending is not None,
    )
    return learner.tobytes()
