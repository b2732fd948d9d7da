"""Tests whether a model predicts more than it could on a random walk.

Beating a base rate is not enough. On a random walk the distance to a level predicts a crossing, volatility predicts the
size of a move, and the bounce between bid and ask predicts the move from the last tick. What nothing predicts is which
way the walk itself goes. So a model must show that it does, in one of two ways:

- It predicts the direction of the move from the next tick on, in which the last tick's bounce has no part.
- It predicts the move from the last tick clearly better than that tick's return to the recent level does, or better
  than any noise in that tick could. This admits real skill that lasts for one tick only, such as the drop from Friday
  to Saturday in a daily series, or a machine that switches off on time.

A crossing is often rare, and its model predicts little of direction while the level is far off. So there it is also
enough that the series' own trends go on, or turn back, as those of a random walk do not.

Throughout, a model's *lean* is how much it favours a rise over a fall at each close. See `lean_of`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr

from ..models.bars.windows import WindowBatch
from ..models.decisions.outcomes import CROSSED, Examples
from ..models.history import group_rows
from ..models.statistics import z_score
from ..schemas.library.decisions import NoiseKind
from ..schemas.settings import Question

_UP, _DOWN = range(2)  # the first outcomes of a direction
_B_CLOSES, _C_CLOSES = range(2)  # the rows of `WindowBatch.closes`
_TARGET = 0  # the first channel

_MIN_LASTING_SHARE = 1 / 3  # of the skill from the last tick that must remain from the next
_SURE_LASTING_SHARE = 2 / 3  # the same, if the skill then fades within the bar
_MIN_FROM_MEAN_SHARE = 0.5  # of the skill from the next tick that remains from its bar's mean, unless it fades
_BOUNCE_MARGIN = 1.25  # a model may fit the bounce somewhat better than a smoothed level does
_MAX_NOISE_SHARE = 0.5  # of the variance of a move: the tick that it ends on has as much noise as the one before
_LEVEL_DECAYS = (0.0, 0.5, 0.75, 0.9)
_TREND_DECAYS = (0.5, 0.9)
_CLEAR_Z = 3.0
_CLEAR_Z_OF_ONE_SERIES = 4.0  # there may be thousands
_NO_SIGN_P_VALUE = 0.5
_MIN_CLEAR_MOVE = 1.5  # in units of the series' smallest move


@dataclass(frozen=True)
class RandomWalkComparison:
    """How well a model predicted the direction of moves, as z-scores against a random walk."""

    from_last: float
    """For the move from the last tick."""
    from_next: float
    """For the move from the next tick. 0 if little of `from_last` is left by then."""
    beyond_bounce: float
    """For the part of `from_last` that bounce does not explain. 0 if it explains nearly all."""
    trend_p_value: float | None = None
    """For a crossing, the chance that a random walk's trends predict as much as this series' did."""

    @property
    def p_value(self) -> float:
        """The chance of doing so well on a random walk. `from_next` may err either way, so there are three tails."""
        p_value = 3 * float(ndtr(-max(self.from_next, self.beyond_bounce)))
        if self.trend_p_value is not None:
            p_value = 2 * min(p_value, self.trend_p_value)
        return min(p_value, 1.0)

    @property
    def noise_kind(self) -> NoiseKind:
        """The kind of noise that explains the model's hits, if skill does not."""
        is_bounce = self.from_last >= _CLEAR_Z and self.beyond_bounce == 0 and self.from_next < self.from_last / 2
        return "bounce" if is_bounce else "random_walk"


def lean_of(probabilities: np.ndarray, base_rates: np.ndarray, examples: Examples, question: Question) -> np.ndarray:
    """How much the model favours a rise over a fall at each close. 0 where it gave no probabilities."""
    kind = question.outcome.kind
    if kind == "direction":
        lean = (probabilities[:, _UP] - base_rates[_UP]) - (probabilities[:, _DOWN] - base_rates[_DOWN])
    elif kind == "bands":
        lean = ((probabilities - base_rates) * np.arange(len(base_rates))).sum(axis=1)
    else:
        # What counts is whether a crossing is thought likelier than the distance to the level makes it.
        sign = question.outcome.sign
        unit = _typical_step(examples.windows.closes[:, _B_CLOSES])
        distances = sign * (examples.levels - examples.windows.reference) / unit
        excursions = np.sort(sign * examples.outcomes.move / unit)
        by_distance = 1 - np.searchsorted(excursions, distances, side="right") / len(excursions)
        lean = sign * (probabilities[:, CROSSED] - by_distance)
    return np.nan_to_num(lean)


def compare_with_random_walk(lean: np.ndarray, examples: Examples, question: Question) -> RandomWalkComparison:
    """Tests a model's lean on these examples against the moves that followed."""
    moves = examples.moves
    times_us = examples.outcomes.time_us
    direction = np.sign(moves.from_last)

    from_next = lean * _clear_direction(moves.from_next, examples)
    does_last = _skill_lasts(lean, examples)

    agreement = lean * direction
    by_bounce = _explained_by_bounce(lean, direction, examples.windows)
    exceeds = agreement.sum() >= _BOUNCE_MARGIN * by_bounce.sum()
    beyond_return = z_score(agreement - by_bounce, times_us, moves.until_us) if exceeds else 0.0
    return RandomWalkComparison(
        from_last=z_score(agreement, times_us, moves.until_us),
        from_next=abs(z_score(from_next, times_us, moves.until_us)) if does_last else 0.0,
        beyond_bounce=max(beyond_return, _z_beyond_noise(lean, examples)),
        trend_p_value=trend_p_value(examples) if question.outcome.is_crossing else None,
    )


def bouncing_series(lean: np.ndarray, examples: Examples, question: Question) -> list[str]:
    """The series of a pool on which the model was clearly right, and only through bounce."""
    numbers = examples.windows.series
    agreement = lean * np.sign(examples.moves.from_last)
    bouncing = []
    for rows in group_rows(numbers, numbers.max() + 1):
        from_last = z_score(agreement[rows], examples.outcomes.time_us[rows], examples.moves.until_us[rows])
        if from_last < _CLEAR_Z_OF_ONE_SERIES:
            continue
        if compare_with_random_walk(lean[rows], examples[rows], question).p_value > _NO_SIGN_P_VALUE:
            bouncing.append(examples.series[rows[0]])
    return bouncing


def trend_p_value(examples: Examples) -> float:
    """The chance that a random walk's trends predict so much of the move from the next tick, either way.

    A trend is a window's newest point less a moving average of the others. Nothing is fitted, so any examples will do.
    """
    direction = _clear_direction(examples.moves.from_next, examples)
    z_scores = []
    for window in examples.windows.points[..., _TARGET].swapaxes(0, 1):
        offsets = np.nan_to_num(window[:, -1:] - window[:, :-1]) / _typical_step(window)[:, None]
        for decay in _TREND_DECAYS:
            terms = _decayed_sum(offsets, decay) * direction
            z_scores.append(abs(z_score(terms, examples.outcomes.time_us, examples.moves.until_us)))
    return 2 * len(z_scores) * float(ndtr(-max(z_scores)))


def _skill_lasts(lean: np.ndarray, examples: Examples) -> bool:
    """Whether the skill outlives the last tick.

    Where buys follow buys, bounce leaves some by the next tick too. But that is gone a few ticks further into the bar.
    """
    moves = examples.moves
    from_last = (lean * _clear_direction(moves.from_last, examples)).sum()
    from_next = (lean * _clear_direction(moves.from_next, examples)).sum()
    if from_last <= 0:
        return bool(from_next > 0)
    share = abs(from_next) / from_last  # a move that is predicted may be followed by its opposite
    from_mean = abs((lean * np.sign(moves.from_mean)).sum())
    goes_on = from_mean >= _MIN_FROM_MEAN_SHARE * abs((lean * np.sign(moves.from_next)).sum())
    return bool(share >= (_MIN_LASTING_SHARE if goes_on else _SURE_LASTING_SHARE))


def _decayed_sum(windows: np.ndarray, decay: float) -> np.ndarray:
    """Each window's sum, with weights that fall by the factor `decay` for each point back from the newest."""
    return (windows * decay ** np.arange(windows.shape[1])[::-1]).sum(axis=1)


def _explained_by_bounce(lean: np.ndarray, direction: np.ndarray, batch: WindowBatch) -> np.ndarray:
    """The part of `lean * direction` that the last tick's return to the recent level explains.

    The level is an exponential moving average, as for a random walk seen through noise (Muth, 1960). Of several such
    averages, the one that explains most is taken.
    """
    unit = _typical_step(batch.closes[:, _C_CLOSES])
    windows = [*batch.closes[:, :, :-1].swapaxes(0, 1), *batch.points[..., _TARGET].swapaxes(0, 1)]
    best = np.zeros(len(lean))
    for window in windows:
        offsets = np.nan_to_num((window - batch.reference[:, None]) / unit[:, None])
        for decay in _LEVEL_DECAYS:
            explained = lean * _isotonic_fit(_decayed_sum(offsets, decay), direction)
            if explained.sum() > best.sum():
                best = explained
    return best


def _z_beyond_noise(lean: np.ndarray, examples: Examples) -> float:
    """By how many standard errors the lean explains more of the moves' variance than noise can. 0 if hardly more.

    A sharp cycle looks like a return to the level, as it always falls from its top. But it also predicts when.
    """
    _, series, counts = np.unique(examples.windows.series, return_inverse=True, return_counts=True)
    moves = examples.moves.from_last
    moves = moves - (np.bincount(series, moves) / counts)[series]
    deviations = np.sqrt(np.bincount(series, np.square(moves)) / counts)
    moves = moves / np.where(deviations > 0, deviations, 1.0)[series]
    lean = lean - lean.mean()
    if (lean * moves).sum() <= 0:
        return 0.0
    squares = np.square(moves)
    explained = squares - np.square(moves - lean * (lean * moves).sum() / np.square(lean).sum())
    if explained.sum() < _BOUNCE_MARGIN * _MAX_NOISE_SHARE * squares.sum():
        return 0.0
    return z_score(explained - _MAX_NOISE_SHARE * squares, examples.outcomes.time_us, examples.moves.until_us)


def _isotonic_fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The least-squares fit of y that never falls as x rises, at each x."""
    _, group, sizes = np.unique(x.round(6), return_inverse=True, return_counts=True)
    return isotonic_regression(np.bincount(group, y) / sizes, weights=sizes).x[group]


def _typical_step(closes: np.ndarray) -> np.ndarray:
    """The mean absolute change within each window. 1 for a window that is constant."""
    steps = np.nan_to_num(np.abs(np.diff(closes, axis=1))).mean(axis=1)
    return np.where(steps > 0, steps, 1.0)


def _clear_direction(moves: np.ndarray, examples: Examples) -> np.ndarray:
    """The sign of each move, or 0 if it is the smallest that its series makes.

    A value that is rounded to a grid tends to step back for many ticks, so a move of one step tells nothing.
    """
    numbers = examples.windows.series
    sizes = np.abs(np.column_stack([examples.moves.from_last, examples.moves.from_next]))
    smallest = np.full(numbers.max() + 1, np.inf)
    np.minimum.at(smallest, numbers, np.where(sizes > 0, sizes, np.inf).min(axis=1))
    return np.sign(moves) * (np.abs(moves) > _MIN_CLEAR_MOVE * smallest[numbers])
