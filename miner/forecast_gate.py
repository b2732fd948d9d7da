"""The gate's test of forecasts: whether a new library's are worse than the active one's."""

import numpy as np

from ..models.bars.grid import grid_of
from ..models.history import History
from ..models.statistics import z_score
from ..models.task import KeyedState
from ..schemas.library import Library
from ..schemas.library.forecasts import ForecastModel
from .forecast_scoring import MatchedForecasts, match_records

_MAX_SERIES = 40
_MAX_CLOSES = 1000  # of one series
_MAX_FORECASTS = 200_000  # steps in all
_MIN_PATHS = 8  # that do not overlap
_MIN_CLOSES = 50
_WORSE_RATIO = 1.05
_WORSE_Z_SCORE = 2


def describe_lost_forecasts(new: Library, active: Library) -> str:
    """Says which steps or quantiles of the active library's forecasts the new one lacks. Returns "" if none."""
    model = new.companions.forecasts
    incumbent = active.companions.forecasts
    if not (model and incumbent) or (model.steps >= incumbent.steps and {*model.quantiles} >= {*incumbent.quantiles}):
        return ""
    return (
        f"its forecasts would lack steps or quantiles that those of library {active.id} have. Mine with --steps "
        f"{incumbent.steps} --quantiles {','.join(map(str, incumbent.quantiles))}, or give --force to do without"
    )


def describe_worse_forecasts(new: Library, active: Library, *histories: History) -> str:
    """Says how the new forecasts are clearly worse, in the first history that has enough bars. Returns "" if not.

    The latest closes are scored, from the end of the active model's history if there are enough after it. The new
    model has usually been fitted on them, so this catches a refresh that has gone wrong, and not a slight decline.
    """
    model = new.companions.forecasts
    incumbent = active.companions.forecasts
    if not (model and incumbent and model.of == incumbent.of and _have_same_bars(new, active)):
        return ""
    for history in histories:
        if len(scored := _score_both(new, model, active, incumbent, history)):
            times_us, untils_us, losses, active_losses = scored[np.argsort(scored[:, 0], kind="stable")].T
            is_clear = z_score(losses - active_losses, times_us, untils_us) > _WORSE_Z_SCORE
            if not (is_clear and losses.mean() > _WORSE_RATIO * active_losses.mean()):
                return ""
            return (
                f"On {len(losses):,} recent closes, the loss of its forecasts is {losses.mean():.4g} against "
                f"{active_losses.mean():.4g} for {active.id} (lower is better)."
            )
    return ""


def _have_same_bars(new: Library, active: Library) -> bool:
    """Whether one history serves both libraries."""
    fields = ("layers", "timezone", "session_start", "channels", "known", "holidays", "max_gap")
    return all(getattr(new.layout, field) == getattr(active.layout, field) for field in fields)


def _score_both(
    new: Library, model: ForecastModel, active: Library, incumbent: ForecastModel, history: History
) -> np.ndarray:
    """Returns a row for each close: its time, the end of its path, and the two losses in its series' usual moves."""
    # Imported here, so that publishing a library without forecasts does not load river.
    from ..models.forecasts import ForecastTask
    from ..models.forecasts.multistep import target_series

    names = [name for name in history.series if name in model.series and name in incumbent.series]
    if model.serves_any and incumbent.serves_any:
        names = list(history.series)
    names = names[:: -(-len(names) // _MAX_SERIES) or 1]
    steps = min(model.steps, incumbent.steps)
    needed = max(_MIN_CLOSES, _MIN_PATHS * steps)
    budget = max(min(_MAX_FORECASTS // (model.steps * len(names) or 1), _MAX_CLOSES), needed)
    stride = -(-needed * model.steps * len(names) // _MAX_FORECASTS) or 1  # long paths leave room for fewer series
    layout = max(new.layout, active.layout, key=lambda each: each.trail)
    grid = grid_of(layout)
    tasks = [ForecastTask(each, layout, in_sample=True) for each in (model, incumbent)]
    tail = (1 - model.coverage) / 2 if model.coverage == incumbent.coverage else None

    rows = [np.empty((0, 4))]
    for name, bars in target_series(history.of_series(names[::stride]), layout, model.of, has_path=True).items():
        params = (incumbent.series.get(name) or next(iter(incumbent.series.values()))).habits
        stop = len(bars) - 1
        first = min(max(int(np.searchsorted(bars.ends_us, params.until_us)), stop - budget), stop - needed)
        if first < 0:
            continue
        closes = np.arange(first, stop)
        outputs = [task.step_bars(bars, closes, [name] * len(closes), KeyedState(), history.known) for task in tasks]
        losses = [_pinball_losses(match_records(each.records, bars, closes, grid), steps, tail) for each in outputs]
        came = np.isfinite(losses[0] + losses[1])
        means = [np.where(came, each, 0).sum(axis=1) / came.sum(axis=1).clip(1) / params.usual_move for each in losses]
        untils_us = bars.ends_us[np.minimum(closes + steps, stop)]
        rows.append(np.column_stack([bars.ends_us[closes], untils_us, *means])[came.any(axis=1)])
    return np.concatenate(rows)


def _pinball_losses(matched: MatchedForecasts, steps: int, tail: float | None) -> np.ndarray:
    """Returns (closes, steps): the loss of the median and, given the share of each `tail`, of the range's ends."""
    forecasts = {0.5: matched.value} | ({tail: matched.lower, 1 - tail: matched.upper} if tail else {})
    errors = {level: (matched.actual - forecast)[:, :steps] for level, forecast in forecasts.items()}
    return np.sum([np.maximum(level * error, (level - 1) * error) for level, error in errors.items()], axis=0)
