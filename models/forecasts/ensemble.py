"""Combines the members' forecasts, of which any but the last value may be missing, and learns online how to.

It hedges first: members are weighed by their recent regret (Freund and Schapire, 1997). A linear correction then lets
members offset each other, as a weighted mean cannot. river's RMSProp learns it from the absolute error, with one step
for all the series of a batch. The correction has a regret too, and fades while it does harm.
"""

import math
from collections.abc import MutableMapping

import numpy as np
from river import optim

from ...schemas.library.forecasts import CORRECTION, EnsembleParams
from ...schemas.records import ENSEMBLE, MEMBERS, PATH_MEMBER
from ..jit import kernel
from .interval import INTERVAL, OUTLIER, SETTLING_BARS, adapt_interval, half_width_of, updated_mean

ALL_MEMBERS = (*MEMBERS, PATH_MEMBER)
"""The order of the members in every array. NaN stands for one that is missing."""

_COUNT = len(ALL_MEMBERS)
_LAST = ALL_MEMBERS.index("last")
_SEASONAL_NAIVE = ALL_MEMBERS.index("seasonal_naive")
_PATH = ALL_MEMBERS.index(PATH_MEMBER)

_HEDGE_RATE = 0.5
_REGRET_DECAY = 0.997
_USUAL_ERROR_GAIN = 0.01
_MAX_REGRET = 20.0
"""The cap on a regret, so that a member that a new library improves can soon lead again."""
_MAX_VALUE = 1e300
_MAX_COUNTED_ERROR = 1000  # in usual moves. After an outlier's whole error, a counter would be too large to move
_SHARP_MOVE = 50  # in usual errors
_MIN_ERROR = 1e-4
"""In usual moves. Scales grow by bounded steps, so they must not shrink to nothing while a series stands still."""

FORECAST = np.dtype(
    [
        ("target_number", "i8"),
        ("members", "f8", _COUNT),
        ("value", "f8"),
        ("lower", "f8"),
        ("upper", "f8"),
        ("spread", "f8"),  # how large the errors of such a bar are, relative to those of others
        ("never_negative", "?"),
    ],
    align=True,
)

LEARNER = np.dtype(
    [
        ("regrets", "f8", _COUNT),
        ("correction_regret", "f8"),
        ("weights", "f8", _COUNT),
        ("slopes", "f8", _COUNT),  # the running mean square of each weight's gradient
        ("usual_error", "f8"),
        ("interval", INTERVAL),
        ("pending", FORECAST),  # the forecast whose bar has yet to close
        ("has_pending", "?"),
    ],
    align=True,
)
"""All that one series' ensemble and interval have learnt."""

CLOSE = np.dtype(
    [
        ("series", "i8"),  # the index of its learner
        ("number", "i8"),
        ("actual", "f8"),
        ("is_outlier", "?"),
        ("is_rival", "?"),  # whether the next interval must cover `actual` too
        ("usual_move", "f8"),
        ("season_move", "f8"),
        ("forecast", FORECAST),  # given but for the value and its interval
    ],
    align=True,
)
"""A bar that has closed, and the members' forecasts of the next."""

_MEASURES = (*ALL_MEMBERS, ENSEMBLE, "promised", "inside", "outside")
_ENSEMBLE, _PROMISED, _INSIDE, _OUTSIDE = range(_COUNT, len(_MEASURES))
_OCCASIONAL_MEASURES = (PATH_MEMBER, "inside", "outside")

# The rows of the optimiser's work. Each has `_COUNT` columns for each close of a run.
_WEIGHTS, _SLOPES, _GRADIENTS = range(3)


class _SteadyRMSProp(optim.RMSProp):
    """river's own asks a schedule for the rate at every step."""

    learning_rate = 0.004


def run_ensembles(learners: np.ndarray, closes: np.ndarray, measures: MutableMapping[str, float]) -> None:
    """At each close in turn, its series learns from the bar, if that is the one it forecast, and forecasts the next.

    `learners` and `closes` are changed in place, and the errors are added to `measures`. Closes of distinct series
    that follow each other form a run, and share a step of the optimiser.
    """
    work = np.zeros((3, len(learners) * _COUNT))
    weights, slopes, gradients = work
    optimizer = _SteadyRMSProp(rho=0.98, eps=0.05)
    optimizer.g2 = slopes
    run_starts = np.full(len(learners), -1)
    totals = np.zeros(len(_MEASURES))
    first = 0
    stop = 0
    while True:
        next_stop = _advance(learners, closes, first, stop, optimizer.g2, work, run_starts, totals)
        if next_stop == stop:
            break
        first = stop
        stop = next_stop
        optimizer.g2 = slopes
        optimizer.step(weights, gradients)
    if totals[_PROMISED]:
        for name, total in zip(_MEASURES, totals.tolist(), strict=True):
            if total or name not in _OCCASIONAL_MEASURES:
                measures[name] += total


@kernel
def _advance(
    learners: np.ndarray,
    closes: np.ndarray,
    first: int,
    stop: int,
    stepped_slopes: np.ndarray,
    work: np.ndarray,
    run_starts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Forecasts the run from `first` to `stop`, whose weights have been stepped. Scores the next, and returns its stop.

    `run_starts` has the start of each series' latest run.
    """
    for index in range(first, stop):
        learner = learners[closes[index].series]
        offset = (index - first) * _COUNT
        for member in range(_COUNT):
            if not math.isnan(work[_GRADIENTS, offset + member]):
                learner.weights[member] = work[_WEIGHTS, offset + member]
                learner.slopes[member] = stepped_slopes[offset + member]
        _forecast(learner, closes[index], work[_GRADIENTS, offset:])

    for index in range(stop, len(closes)):
        close = closes[index]
        if run_starts[close.series] == stop:
            return index
        run_starts[close.series] = stop
        learner = learners[close.series]
        offset = (index - stop) * _COUNT
        for member in range(_COUNT):
            work[_WEIGHTS, offset + member] = learner.weights[member]
            work[_SLOPES, offset + member] = learner.slopes[member]
            work[_GRADIENTS, offset + member] = np.nan
        if learner.has_pending and learner.pending.target_number == close.number:
            _score(learner, close, work[_GRADIENTS, offset:], totals)
    return len(closes)


@kernel
def _score(learner: np.record, close: np.record, gradients: np.ndarray, totals: np.ndarray) -> None:
    """Learns all but the weights from the pending forecast. Writes their gradients, and adds to the measures."""
    pending = learner.pending
    interval = learner.interval
    inside = pending.lower <= close.actual <= pending.upper
    error = abs(close.actual - pending.value)
    min_error = _MIN_ERROR * close.usual_move
    adapt_interval(interval, error / pending.spread, inside, learner.usual_error, min_error, close.is_outlier)
    _learn(learner, close.actual, min_error, gradients)
    if interval.age < SETTLING_BARS:  # the usual error is too slow to follow a shift by itself
        learner.usual_error = max(learner.usual_error, interval.recent_error / 16)

    totals[_INSIDE if inside else _OUTSIDE] += 1
    totals[_PROMISED] += interval.coverage
    totals[_ENSEMBLE] += min(error / close.usual_move, _MAX_COUNTED_ERROR)
    for member in range(_COUNT):
        value = pending.members[member]
        if math.isnan(value) and member == _PATH:
            continue
        # A missing member counts as the last value, so that the sums can be compared.
        moves = abs(close.actual - (pending.members[_LAST] if math.isnan(value) else value)) / close.usual_move
        totals[member] += moves if moves < _MAX_COUNTED_ERROR else _MAX_COUNTED_ERROR


@kernel
def _learn(learner: np.record, actual: float, min_error: float, gradients: np.ndarray) -> None:
    members = learner.pending.members
    hedged, correction, forecast = _combine(learner, members, gradients)
    unit = learner.usual_error
    hedge_error = abs(actual - hedged)
    slope = (1.0 if hedged + correction > actual else -1.0) / unit
    for member in range(_COUNT):
        if not math.isnan(members[member]):
            excess = (abs(actual - members[member]) - hedge_error) / unit
            learner.regrets[member] = _updated_regret(learner.regrets[member], excess)
        gradients[member] *= slope
    excess = (abs(actual - (hedged + correction)) - hedge_error) / unit
    learner.correction_regret = _updated_regret(learner.correction_regret, excess)
    learner.usual_error = updated_mean(unit, max(abs(actual - forecast), min_error), _USUAL_ERROR_GAIN)


@kernel
def _updated_regret(regret: float, excess: float) -> float:
    return min(min(max(excess, -OUTLIER), OUTLIER) + _REGRET_DECAY * regret, _MAX_REGRET)


@kernel
def _combine(learner: np.record, members: np.ndarray, departures: np.ndarray) -> tuple[float, float, float]:
    """Returns the hedge, the correction and the forecast. Writes each member's departure from the hedge."""
    regrets = learner.regrets
    leader = -1
    for member in range(_COUNT):
        if not math.isnan(members[member]) and (leader < 0 or regrets[member] < regrets[leader]):
            leader = member
    limit = OUTLIER * learner.usual_error
    total_odds = 0.0
    shift = 0.0
    for member in range(_COUNT):
        departures[member] = np.nan
        if not math.isnan(members[member]):
            departures[member] = min(max(members[member] - members[leader], -limit), limit)
            odds = math.exp(_HEDGE_RATE * (regrets[leader] - regrets[member]))
            total_odds += odds
            shift += odds * departures[member]
    shift /= total_odds
    correction = 0.0
    for member in range(_COUNT):
        if not math.isnan(members[member]):
            departures[member] -= shift
            correction += learner.weights[member] * departures[member]
    hedged = members[leader] + shift
    correction_share = (1 - math.tanh(_HEDGE_RATE * learner.correction_regret / 2)) / 2
    return hedged, correction, hedged + correction_share * correction


@kernel
def _forecast(learner: np.record, close: np.record, scratch: np.ndarray) -> None:
    """Completes the close's forecast, which becomes the pending one."""
    forecast = close.forecast
    members = forecast.members
    if members[_LAST] < 0 or (learner.has_pending and not learner.pending.never_negative):
        forecast.never_negative = False
    floor = 0.0 if forecast.never_negative else -_MAX_VALUE
    for member in range(_COUNT):
        if not abs(members[member]) < _MAX_VALUE:
            members[member] = np.nan
            continue
        members[member] = members[member] if members[member] > floor else floor
        if math.isnan(learner.weights[member]):
            _admit(learner, member)

    value = max(_combine(learner, members, scratch)[2], floor)
    if abs(close.season_move) > _SHARP_MOVE * learner.usual_error:
        value = _with_season_move(value, members, close.season_move)
    half_width = forecast.spread * half_width_of(learner.interval, learner.usual_error)
    forecast.value = value
    forecast.lower = max(value - half_width, floor)
    forecast.upper = value + half_width
    if close.is_rival:
        rival_floor = floor if close.actual >= floor else -_MAX_VALUE
        forecast.lower = min(forecast.lower, max(close.actual - half_width, rival_floor))
        forecast.upper = max(forecast.upper, close.actual + half_width)
    learner.pending = forecast
    learner.has_pending = True


@kernel
def _admit(learner: np.record, member: int) -> None:
    """Admits a member that the ensemble has not learnt about. It starts level with the leader."""
    least = np.inf
    for other in range(_COUNT):
        if learner.regrets[other] < least:
            least = learner.regrets[other]
    learner.regrets[member] = least
    learner.weights[member] = 0.0
    learner.slopes[member] = 1.0


@kernel
def _with_season_move(value: float, members: np.ndarray, season_move: float) -> float:
    """Returns the value a season ago, if the series made this sharp move then too and `value` ignores the move.

    A nightly job is one bar in hundreds, so a member that knows nothing of it can lead on the strength of the rest.
    """
    last = members[_LAST]
    season_ago = members[_SEASONAL_NAIVE]
    moved_then = abs(season_ago - last - season_move) < abs(season_move) / 2
    return season_ago if moved_then and abs(value - last) < abs(season_move) / 2 else value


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
        member: min(max((total - best_total) / usual_error - bars, 0.0), OUTLIER)
        for member, total in total_errors.items()
    }
    return start.model_copy(update={"regrets": start.regrets | regrets})
