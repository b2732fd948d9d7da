"""Fits twice: on all bars, and without the latest, so that the ensemble can learn on what its members never saw."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from ...models.bars.grid import make_grid
from ...models.companions import Memory
from ...models.forecasts import ForecastCompanion
from ...models.forecasts.habits import learn_habits
from ...models.forecasts.members import fit_methods
from ...models.forecasts.outlook import Outlook
from ...models.gep import autocorrelations
from ...models.windows.lines import Line
from ...schemas.library.forecasts import Forecaster, ForecastModel, Habits, Learnt, Methods
from ...schemas.settings import Evolution, Forecasting, Layout
from ..history import History
from ..lines import latest, lines_of, tamed
from ..team import Team

FEWEST_BARS = 12
_MOST_BARS = 30_000
_MOST_TRIAL_BARS, _FEWEST_TRIAL_BARS, _TRIAL_BUDGET = 1500, 150, 100_000

Fitted = TypeVar("Fitted", bound=BaseModel)


def fit_forecasts(
    history: History, layout: Layout, settings: Forecasting, evolution: Evolution, seed: int, team: Team
) -> ForecastModel:
    lines = {
        name: tamed(latest(line, _MOST_BARS))
        for name, line in lines_of(history, layout, settings.forecast_of).items()
        if len(line) >= FEWEST_BARS
    }
    names, step = list(lines), layout.layers.step
    grid = make_grid(step, layout.timezone, layout.session_start_us)
    lenders, borrowed = _choose_lenders(list(lines.values()), settings.forecast_models)

    def fit(parts: list[Line], seasons: Sequence[int | None]) -> ForecastModel:
        team.progress.stage("finding seasons and autoregressions")
        habits = _spread(
            team, Habits, lambda row: learn_habits(parts[row], grid, step, layout.trail, seasons[row]), len(parts)
        )
        methods: list[Methods] = []
        for row in lenders:
            team.progress.stage(f"evolving formulas and grey orders, {len(methods) + 1} of {len(lenders)}")
            methods.append(fit_methods(names[row], parts[row], habits[row], grid, evolution, seed, team.spread))
        series = {
            name: Forecaster(habits=own, methods=index, learnt=None)
            for name, own, index in zip(names, habits, borrowed, strict=True)
        }
        short = sorted(history.series.keys() - series.keys())
        return ForecastModel(
            of=settings.forecast_of,
            coverage=settings.coverage,
            series=series,
            too_short=short,
            serves_any=not history.named,
            methods=methods,
        )

    model = fit(list(lines.values()), [settings.season] * len(lines))
    most = int(np.clip(_TRIAL_BUDGET // max(len(lines), 1), _FEWEST_TRIAL_BARS, _MOST_TRIAL_BARS))
    earlier = [line[: len(line) - min(len(line) // 4, most)] for line in lines.values()]
    with team.progress.within("without the latest bars"):
        seasons = [each.habits.season.bars if each.habits.season else 0 for each in model.series.values()]
        trial = ForecastCompanion(fit(earlier, seasons), layout)

    def teach(row: int) -> Learnt:
        name, memory = names[row], Memory()
        closes = np.arange(len(earlier[row]) - 1, len(lines[name]))
        trial.follow(lines[name], closes, [name] * len(closes), memory)
        return memory.open(name, Outlook.read).learnt

    team.progress.stage("teaching the ensemble")
    taught = zip(model.series.items(), _spread(team, Learnt, teach, len(lines)), strict=True)
    series = {name: each.model_copy(update={"learnt": learnt}) for (name, each), learnt in taught}
    return model.model_copy(update={"series": series})


def _spread(team: Team, kind: type[Fitted], task: Callable[[int], Fitted], count: int) -> list[Fitted]:
    written = team.spread(lambda row: np.frombuffer(task(row).model_dump_json().encode(), np.uint8), count)
    return [kind.model_validate_json(each.tobytes()) for each in written]


def _choose_lenders(lines: list[Line], most: int) -> tuple[list[int], list[int]]:
    """The longest series, then those least like any chosen, by autocorrelation. And which each series is most like."""
    if len(lines) <= most:
        return list(range(len(lines))), list(range(len(lines)))
    lengths = np.array([len(line) for line in lines])
    shapes = np.nan_to_num(
        [np.r_[autocorrelations(line.values, 10), autocorrelations(np.diff(line.values), 10)] for line in lines]
    )
    lenders, apart, wanted = [int(lengths.argmax())], [], lengths >= np.median(lengths) / 2
    while True:
        apart.append(np.square(shapes - shapes[lenders[-1]]).sum(axis=1))
        farthest = np.min(apart, axis=0) * wanted
        if len(lenders) == most or not farthest.any():
            return lenders, np.argmin(apart, axis=0).tolist()
        lenders.append(int(farthest.argmax()))
