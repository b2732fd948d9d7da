"""Combines the members' forecasts, and puts a prediction interval round the result. Both learn online."""

import math
from typing import Any

import msgspec
from river import base, optim

from ...schemas.library.forecasts import CORRECTION, EnsembleParams
from ...schemas.records import MEMBERS

_HEDGE_RATE = 0.5
_REGRET_DECAY = 0.997
_USUAL_ERROR_GAIN = 0.01
_RECENT_ERROR_GAIN = 0.06
_WIDTH_RATE = 0.05
_OUTLIER = 8.0
"""The cap, in usual errors, on what one outlying tick or member can count for."""
_MAX_REGRET = 20.0
"""The cap on a regret, so that a member that a new library improves can soon lead again."""
_MAX_LOG_WIDTH = math.log(100)
_FAR_LARGER = 6.0
_FAR_SMALLER = 4.0
_LARGE_IN_A_ROW = 2
_SMALL_IN_A_ROW = 8
_SETTLING_BARS = round(1 / _RECENT_ERROR_GAIN)


class _SteadyRMSProp(optim.RMSProp):
    """river's own asks a schedule for the rate at every weight, which takes a third of its time."""

    learning_rate = 0.004


class Ensemble(base.Regressor):
    """A river regressor whose features are the members' forecasts. Any of them may be missing.

    It hedges first: members are weighed by their recent regret (Freund and Schapire, 1997). A linear correction,
    learnt by gradient descent on the absolute error, then lets members offset each other, as a weighted mean cannot.
    The correction has a regret too, and fades while it does harm.

    >>> start = initial_params(usual_move=1.0, coverage=0.9)
    >>> ensemble = Ensemble(start.regrets, start.weights, start.slopes, start.usual_error)
    >>> members = {"last": 10.0, "smoothing": 12.0}
    >>> ensemble.predict_one(members)
    11.0
    >>> for _ in range(20):
    ...     ensemble.learn_one(members, 12.0)
    >>> round(ensemble.predict_one(members), 1)
    12.0
    """

    _loss = optim.losses.Absolute()

    def __init__(
        self, regrets: dict[str, float], weights: dict[str, float], slopes: dict[str, float], usual_error: float
    ) -> None:
        self.regrets = dict(regrets)
        self.slopes = dict(slopes)
        self.usual_error = usual_error
        self.weights: dict[Any, float] = dict(weights)
        self._optimizer = _SteadyRMSProp(rho=0.98, eps=0.05)
        self._optimizer.g2 = self.slopes
        self._last_features: dict[Any, float] | None = None
        """The argument of the last `predict_one`, whose result `learn_one` can reuse."""

    def add_member(self, name: str) -> None:
        """Admits a member that it has not learnt about. It starts level with the leader."""
        self.regrets[name] = min(self.regrets[member] for member in self.weights)
        self.weights[name] = 0.0
        self.slopes[name] = 1.0

    def predict_one(self, x: dict[Any, float]) -> float:
        self._last_features = x
        self._combined = self._combine(x)
        return self._combined[-1]

    def learn_one(self, x: dict[Any, float], y: float, min_error: float = 1e-300) -> None:
        hedged, departures, correction, forecast = self._combined if x is self._last_features else self._combine(x)
        regrets = self.regrets
        unit = self.usual_error
        hedge_error = abs(y - hedged)
        self._last_features = None
        for name, value in (*x.items(), (CORRECTION, hedged + correction)):
            regret = (abs(y - value) - hedge_error) / unit
            regret = _OUTLIER if regret > _OUTLIER else -_OUTLIER if regret < -_OUTLIER else regret
            regret += _REGRET_DECAY * regrets[name]
            regrets[name] = regret if regret < _MAX_REGRET else _MAX_REGRET
        slope = self._loss.gradient(y, hedged + correction) / unit
        self._optimizer.step(self.weights, {member: slope * each for member, each in departures.items()})
        self.usual_error = _update_mean(unit, max(abs(y - forecast), min_error), _USUAL_ERROR_GAIN)

    def _combine(self, x: dict[Any, float]) -> tuple[float, dict[str, float], float, float]:
        """Returns the hedge, each member's departure from it, the correction, and the forecast."""
        regrets = self.regrets
        weights = self.weights
        limit = _OUTLIER * self.usual_error
        leader = min(x, key=regrets.__getitem__)
        departures = {}
        total_odds = 0.0
        shift = 0.0
        correction = 0.0
        leader_value = x[leader]
        leader_regret = regrets[leader]
        for member, forecast in x.items():
            departure = forecast - leader_value
            odds = math.exp(_HEDGE_RATE * (leader_regret - regrets[member]))
            departure = limit if departure > limit else -limit if departure < -limit else departure
            departures[member] = departure
            total_odds += odds
            shift += odds * departure
        shift /= total_odds
        for member, departure in departures.items():
            departure -= shift
            departures[member] = departure
            correction += weights[member] * departure
        correction_share = (1 - math.tanh(_HEDGE_RATE * regrets[CORRECTION] / 2)) / 2
        return leader_value + shift, departures, correction, leader_value + shift + correction_share * correction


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

    >>> interval = ConformalInterval(coverage=0.9, bars=1000, recent_error=1.0, reach=0.5)
    >>> before = interval.half_width(usual_error=1.0)
    >>> interval.learn(error=3.0, inside=False, usual_error=1.0, min_error=1e-4, is_outlier=False)
    >>> interval.half_width(usual_error=1.0) > before
    True
    """

    def __init__(self, coverage: float, bars: int, recent_error: float, reach: float) -> None:
        self.coverage = coverage
        self.bars = bars
        self.recent_error = recent_error
        self.reach = reach
        """The logarithm of the half width, in recent errors."""
        self.shift = ScaleShift()

    @property
    def is_settling(self) -> bool:
        return self.shift.age < _SETTLING_BARS

    def half_width(self, usual_error: float) -> float:
        return math.exp(self.reach) * (self.recent_error + min(usual_error / 4, self.recent_error))

    def learn(self, error: float, inside: bool, usual_error: float, min_error: float, is_outlier: bool) -> None:
        self.bars += 1
        rate = max(_WIDTH_RATE, 1 / math.sqrt(self.bars + 10)) * math.sqrt(0.1 / (1 - self.coverage))
        # A series that has stuck says nothing of how far it will move.
        if error > min_error or self.recent_error > usual_error / 2 + min_error:
            self.reach = min(max(self.reach + rate * (self.coverage - inside), -_MAX_LOG_WIDTH), _MAX_LOG_WIDTH)
        shift = self.shift
        gain = _RECENT_ERROR_GAIN
        if not is_outlier:
            if error > min_error and self._ends_run(error):
                self.recent_error = shift.run_error
                shift.run = 0
                shift.age = 1
                return
            if shift.age < _SETTLING_BARS:
                shift.age += 1
                gain = 1 / shift.age
        self.recent_error = _update_mean(self.recent_error, max(error, min_error), gain)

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


def _update_mean(mean: float, error: float, gain: float) -> float:
    """One step of an exponential moving average, with the error capped."""
    return mean + gain * (min(error, _OUTLIER * mean) - mean)


def initial_params(usual_move: float, coverage: float) -> EnsembleParams:
    """The state of an ensemble that has learnt nothing. Its interval suits Laplace errors of the usual move."""
    return EnsembleParams(
        bars=0,
        regrets=dict.fromkeys((*MEMBERS, CORRECTION), 0.0),
        weights=dict.fromkeys(MEMBERS, 0.0),
        slopes=dict.fromkeys(MEMBERS, 1.0),
        usual_error=usual_move,
        recent_error=usual_move,
        reach=math.log(-math.log(1 - coverage) / 1.25),
    )


def warm_start_params(total_errors: dict[str, float], bars: int, usual_move: float, coverage: float) -> EnsembleParams:
    """A first state that suits members which have made these total errors over so many bars."""
    best_total = min(total_errors.values())
    if bars < 2 or best_total <= 0:
        return initial_params(usual_move, coverage)
    usual_error = min(best_total / (bars - 1), usual_move)  # a bar fewer, as the best of several was partly lucky
    start = initial_params(usual_error, coverage)
    # The same bars will add to the regrets again, so a member starts behind only by what chance does not explain.
    regrets = {
        member: min(max((total - best_total) / usual_error - bars, 0.0), _OUTLIER)
        for member, total in total_errors.items()
    }
    return start.model_copy(update={"regrets": start.regrets | regrets})
