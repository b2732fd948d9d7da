"""Combines the members' forecasts, and puts a range round the result. Both learn from each bar as it closes."""

import math
from typing import Any

import msgspec
from river import base, optim

from ...schemas.library.forecasts import CORRECTION, EnsembleParams
from ...schemas.records import MEMBERS

_HEDGE_RATE = 0.5
_REGRET_MEMORY = 0.997
_USUAL_FADING = 0.01
_RECENT_FADING = 0.06
_REACH_RATE = 0.05
_OUTLIER = 8.0
"""In usual errors. One wild tick, or one wild member, counts for no more than this."""
_MOST_REGRET = 20.0
"""However badly a member has done, it can soon lead again, as it may deserve to under a new library."""
_WIDEST = math.log(100)
_FAR_LARGER = 6.0
_FAR_SMALLER = 4.0
_LARGE_IN_A_ROW = 2
_SMALL_IN_A_ROW = 8
_SETTLING_BARS = round(1 / _RECENT_FADING)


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
        self.regrets = dict(regrets)
        self.slopes = dict(slopes)
        self.usual_error = usual_error
        self.weights: dict[Any, float] = dict(weights)
        self._optimizer = optim.RMSProp(lr=0.004, rho=0.98, eps=0.05)
        self._optimizer.g2 = self.slopes
        self._asked: dict[Any, float] | None = None
        """What was last predicted from. Learning from that need not combine it again."""

    def predict_one(self, x: dict[Any, float]) -> float:
        self._asked, self._combined = x, self._combine(x)
        return self._combined[-1]

    def learn_one(self, x: dict[Any, float], y: float, least_error: float = 1e-300) -> None:
        hedged, departures, correction, forecast = self._combined if x is self._asked else self._combine(x)
        regrets = self.regrets
        unit = self.usual_error
        missed = abs(y - hedged)
        self._asked = None
        for name, said in (*x.items(), (CORRECTION, hedged + correction)):
            regret = (abs(y - said) - missed) / unit
            regret = _OUTLIER if regret > _OUTLIER else -_OUTLIER if regret < -_OUTLIER else regret
            regret += _REGRET_MEMORY * regrets[name]
            regrets[name] = regret if regret < _MOST_REGRET else _MOST_REGRET
        slope = self._loss.gradient(y, hedged + correction) / unit
        self._optimizer.step(self.weights, {member: slope * each for member, each in departures.items()})
        self.usual_error = _faded(unit, max(abs(y - forecast), least_error), _USUAL_FADING)

    def _combine(self, x: dict[Any, float]) -> tuple[float, dict[str, float], float, float]:
        """The hedge, each member's departure from it, the correction, and the forecast."""
        regrets = self.regrets
        weights = self.weights
        most = _OUTLIER * self.usual_error
        leader = min(x, key=regrets.__getitem__)
        departures = {}
        total = 0.0
        moved = 0.0
        correction = 0.0
        lead = x[leader]
        least = regrets[leader]
        for member, forecast in x.items():
            apart = forecast - lead
            odds = math.exp(_HEDGE_RATE * (least - regrets[member]))
            departures[member] = apart = most if apart > most else -most if apart < -most else apart
            total += odds
            moved += odds * apart
        moved /= total
        for member, apart in departures.items():
            departures[member] = apart = apart - moved
            correction += weights[member] * apart
        trust = (1 - math.tanh(_HEDGE_RATE * regrets[CORRECTION] / 2)) / 2
        return lead + moved, departures, correction, lead + moved + trust * correction


class ScaleShift(msgspec.Struct, array_like=True, gc=False):
    """The evidence that the size of the errors has changed many times over."""

    run: int = 0
    """How many errors in a row were far larger than the recent error. Negative if they were far smaller."""
    run_error: float = 0.0
    """The one among them that was nearest to the recent error."""
    age: int = _SETTLING_BARS
    """How many errors the recent error rests on, since it last started afresh."""


class ConformalInterval:
    """Adaptive conformal inference (Gibbs and Candès, 2021), on errors that are scaled by their recent size.

    Each miss widens it and each hit narrows it, by steps that balance only at the stated coverage. Those
    steps are small, so after a run of errors of quite another size, the recent error starts afresh.
    """

    def __init__(self, coverage: float, bars: int, recent_error: float, reach: float) -> None:
        self.coverage = coverage
        self.bars = bars
        self.recent_error = recent_error
        self.reach = reach
        self.shift = ScaleShift()

    @property
    def is_settling(self) -> bool:
        return self.shift.age < _SETTLING_BARS

    def half_width(self, usual_error: float) -> float:
        return math.exp(self.reach) * (self.recent_error + min(usual_error / 4, self.recent_error))

    def learn(self, error: float, inside: bool, usual_error: float, least_error: float, is_wild: bool) -> None:
        self.bars += 1
        rate = max(_REACH_RATE, 1 / math.sqrt(self.bars + 10)) * math.sqrt(0.1 / (1 - self.coverage))
        # A series that has stuck says nothing of how far it will move.
        if error > least_error or self.recent_error > usual_error / 2 + least_error:
            self.reach = min(max(self.reach + rate * (self.coverage - inside), -_WIDEST), _WIDEST)
        shift = self.shift
        fading = _RECENT_FADING
        if not is_wild:
            if error > least_error and self._ends_run(error):
                self.recent_error = shift.run_error
                shift.run = 0
                shift.age = 1
                return
            if shift.age < _SETTLING_BARS:
                shift.age += 1
                fading = 1 / shift.age
        self.recent_error = _faded(self.recent_error, max(error, least_error), fading)

    def _ends_run(self, error: float) -> bool:
        """Counts the error, and says whether it completes a run."""
        shift = self.shift
        if error > _FAR_LARGER * self.recent_error:
            shift.run_error = min(shift.run_error, error) if shift.run > 0 else error
            shift.run = max(shift.run, 0) + 1
        elif error < self.recent_error / _FAR_SMALLER:
            shift.run_error = max(shift.run_error, error) if shift.run < 0 else error
            shift.run = min(shift.run, 0) - 1
        else:
            shift.run = 0
        return shift.run in (_LARGE_IN_A_ROW, -_SMALL_IN_A_ROW)


def _faded(mean: float, error: float, fading: float) -> float:
    return mean + fading * (min(error, _OUTLIER * mean) - mean)


def initial_snapshot(usual_move: float, coverage: float) -> EnsembleParams:
    """The range is that of Laplace errors as large as the usual move."""
    return EnsembleParams(
        bars=0,
        regrets=dict.fromkeys((*MEMBERS, CORRECTION), 0.0),
        weights=dict.fromkeys(MEMBERS, 0.0),
        slopes=dict.fromkeys(MEMBERS, 1.0),
        usual_error=usual_move,
        recent_error=usual_move,
        reach=math.log(-math.log(1 - coverage) / 1.25),
    )


def warm_start_snapshot(
    total_errors: dict[str, float], bars: int, usual_move: float, coverage: float
) -> EnsembleParams:
    """A start that suits members which have made these errors over so many bars."""
    least = min(total_errors.values())
    if bars < 2 or least <= 0:
        return initial_snapshot(usual_move, coverage)
    usual_error = min(least / (bars - 1), usual_move)  # a bar fewer, as the best of several was partly lucky
    start = initial_snapshot(usual_error, coverage)
    # The same bars will add to the regrets again, so a member starts behind only by what chance does not explain.
    regrets = {
        member: min(max((total - least) / usual_error - bars, 0.0), _OUTLIER) for member, total in total_errors.items()
    }
    return start.model_copy(update={"regrets": start.regrets | regrets})
