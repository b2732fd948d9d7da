"""Combines the members' forecasts, and puts a range round the result. Both learn from each bar as it closes."""

import math
from typing import Any

from river import base, optim

from ...schemas.forecasts import MEMBERS
from ...schemas.library.forecasts import CORRECTION, Learnt

_HEDGE_RATE, _REGRET_MEMORY = 0.5, 0.997
_USUAL_FADING, _RECENT_FADING = 0.01, 0.06
_REACH_RATE = 0.04
_OUTLIER = 8.0
"""In usual errors. One wild tick, or one wild member, counts for no more than this."""
_WIDEST = math.log(100)


class Ensemble(base.Regressor):
    """A river regressor whose features are the members' forecasts. Any of them may be missing.

    It hedges first: members are weighed by their recent regret (Freund and Schapire, 1997). A linear correction,
    learnt by gradient descent on the absolute error, then lets members offset each other, as a weighted mean cannot.
    The correction has a regret too, and fades while it does harm.
    """

    _loss = optim.losses.Absolute()

    def __init__(
        self, regrets: dict[str, float], weights: dict[str, float], slopes: dict[str, float], usual_error: float
    ) -> None:
        self.regrets, self.slopes, self.usual_error = dict(regrets), dict(slopes), usual_error
        self.weights: dict[Any, float] = dict(weights)
        self._optimizer = optim.RMSProp(lr=0.004, rho=0.98, eps=0.05)
        self._optimizer.g2 = self.slopes

    def predict_one(self, x: dict[Any, float]) -> float:
        return self._combine(x)[-1]

    def learn_one(self, x: dict[Any, float], y: float) -> None:
        hedged, departures, correction, forecast = self._combine(x)
        if unit := self.usual_error:
            regrets, missed = self.regrets, y - hedged
            for name, departure in (*departures.items(), (CORRECTION, correction)):
                regrets[name] = _REGRET_MEMORY * regrets[name] + (abs(missed - departure) - abs(missed)) / unit
            slope = self._loss.gradient(missed, correction)
            self._optimizer.step(self.weights, {member: slope * each / unit for member, each in departures.items()})
        self.usual_error = _faded(unit, abs(y - forecast), _USUAL_FADING)

    def _combine(self, x: dict[Any, float]) -> tuple[float, dict[str, float], float, float]:
        regrets, weights, first, most = self.regrets, self.weights, next(iter(x.values())), _OUTLIER * self.usual_error
        least, total, moved = min(map(regrets.__getitem__, x)), 0.0, 0.0
        for member, forecast in x.items():
            odds = math.exp(_HEDGE_RATE * (least - regrets[member]))
            total += odds
            moved += odds * (forecast - first)  # so that equal forecasts come back exact
        hedged, correction, departures = first + moved / total, 0.0, {}
        for member, forecast in x.items():
            departure = forecast - hedged
            departures[member] = departure = most if departure > most else -most if departure < -most else departure
            correction += weights[member] * departure
        trust = (1 - math.tanh(_HEDGE_RATE * regrets[CORRECTION] / 2)) / 2
        return hedged, departures, correction, hedged + trust * correction


class Range:
    """Adaptive conformal inference (Gibbs and Candès, 2021), on errors that are scaled by their recent size.

    Each miss widens it and each hit narrows it, by steps that balance only at the stated coverage.
    """

    def __init__(self, coverage: float, bars: int, recent_error: float, reach: float) -> None:
        self.coverage, self.bars, self.recent_error, self.reach = coverage, bars, recent_error, reach

    def half_width(self, usual_error: float) -> float:
        return math.exp(self.reach) * (self.recent_error + usual_error / 4)

    def learn(self, error: float, inside: bool, usual_error: float) -> None:
        self.bars += 1
        rate = max(_REACH_RATE, 1 / math.sqrt(self.bars + 10)) * math.sqrt(0.1 / (1 - self.coverage))
        if (
            error or self.recent_error > usual_error / 10 > 0
        ):  # a series that has stuck says nothing of how far it will move
            self.reach = min(max(self.reach + rate * (self.coverage - inside), -_WIDEST), _WIDEST)
        self.recent_error = _faded(self.recent_error, error, _RECENT_FADING)


def _faded(mean: float, error: float, fading: float) -> float:
    return mean + fading * (min(error, 4 * _OUTLIER * mean) - mean) if mean > 1e-6 * error else fading * error


def untaught(usual_move: float, coverage: float) -> Learnt:
    """The range is that of Laplace errors as large as the usual move."""
    return Learnt(
        bars=0,
        regrets=dict.fromkeys((*MEMBERS, CORRECTION), 0.0),
        weights=dict.fromkeys(MEMBERS, 0.0),
        slopes=dict.fromkeys(MEMBERS, 1.0),
        usual_error=usual_move,
        recent_error=usual_move,
        reach=math.log(-math.log(1 - coverage) / 1.25),
    )
