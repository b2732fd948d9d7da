"""What is kept of one series' forecasts between closes. It is stored as MessagePack."""

from dataclasses import dataclass
from typing import Annotated, Self

import msgspec
import numpy as np

from ...schemas.library.forecasts import Learnt
from ...schemas.library.grey import CANDIDATES
from .ensemble import Ensemble, Range


class Pending(msgspec.Struct, array_like=True, gc=False):
    """The forecast whose bar has yet to close."""

    target_number: int
    members: dict[str, float]
    value: float
    lower: float
    upper: float
    spread: float


class _Stored(msgspec.Struct, array_like=True):
    version: Annotated[int, msgspec.Meta(le=1)]
    question: str
    methods: str
    scores: bytes
    ensemble: tuple[dict[str, float], dict[str, float], dict[str, float], float]
    range: tuple[float, int, float, float]
    pending: Pending | None


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Stored).decode


@dataclass
class Outlook:
    question: str
    """The step, the measure and the coverage. What was learnt outlives a library that keeps these."""
    methods: str
    """The checksum of the methods that the grey scores belong to."""
    scores: np.ndarray
    ensemble: Ensemble
    range: Range
    pending: Pending | None = None

    @classmethod
    def begin(cls, question: str, coverage: float, learnt: Learnt) -> Self:
        ensemble = Ensemble(learnt.regrets, learnt.weights, learnt.slopes, learnt.usual_error)
        return cls(question, "", np.empty(0), ensemble, Range(coverage, learnt.bars, learnt.recent_error, learnt.reach))

    @classmethod
    def read(cls, saved: bytes) -> Self:
        stored = _decode(saved)
        scores = np.frombuffer(stored.scores, "<f4").reshape(-1, CANDIDATES)
        return cls(
            stored.question, stored.methods, scores, Ensemble(*stored.ensemble), Range(*stored.range), stored.pending
        )

    @property
    def learnt(self) -> Learnt:
        ensemble, own = self.ensemble, self.range
        return Learnt(
            bars=own.bars,
            regrets=ensemble.regrets,
            weights=ensemble.weights,
            slopes=ensemble.slopes,
            usual_error=ensemble.usual_error,
            recent_error=own.recent_error,
            reach=own.reach,
        )

    def __bytes__(self) -> bytes:
        ensemble, own = self.ensemble, self.range
        return _encode(
            _Stored(
                1,
                self.question,
                self.methods,
                self.scores.astype("<f4").tobytes(),
                (ensemble.regrets, ensemble.weights, ensemble.slopes, ensemble.usual_error),
                (own.coverage, own.bars, own.recent_error, own.reach),
                self.pending,
            )
        )
