"""Describes a forecast model in words."""

import numpy as np

from ..models.forecasts.gep import describe_formulas
from ..models.forecasts.grey import length_probabilities
from ..schemas.errors import list_names
from ..schemas.library.forecasts import WINDOW_LENGTHS, ForecastModel

_MIN_SHARE_WITH_TICKS = 0.5


def describe_empty_bars(model: ForecastModel) -> list[str]:
    """A warning, if most forecasts would be of bars that never come."""
    sparse = [name for name, each in model.series.items() if each.habits.came < _MIN_SHARE_WITH_TICKS]
    advice = "so most forecasts will be of bars that never come. Longer bars would suit it better."
    return [f"Most bars of {list_names(sparse)} are empty, {advice}"] if sparse else []


def describe_forecasts(model: ForecastModel) -> list[str]:
    """Returns the lines that `library show` prints: each set of shared members, with its season and formulas."""
    bars = "bar's" if model.steps == 1 else f"{model.steps:,} bars'"
    lines = [
        f"Forecasts of the next {bars} {model.of}, with a {model.coverage:.0%} range, for {len(model.series):,} series"
    ]
    if model.paths:
        lines.append(f"  Quantiles {', '.join(map(str, model.quantiles))}, from one model that also serves new series")
    elif model.too_short:
        lines.append(f"  Too short to forecast: {list_names(model.too_short)}")
    lines += [f"  {line}" for line in describe_empty_bars(model)]
    for index, shared in enumerate(model.methods):
        params = model.series[shared.series].habits
        borrowers = sum(each.methods == index for each in model.series.values()) - 1
        season = f"a season of {params.season.bars:,} bars" if params.season else "no season"
        lent = f", lending to {borrowers:,} more" if borrowers > 0 else ""
        lengths = np.mean([length_probabilities(row) for row in shared.grey.scores], axis=0)
        formulas = describe_formulas(shared.formulas) if shared.formulas else ["Too short for formulas"]
        lines += [
            f"  {list_names([shared.series])}: {season}, a standard deviation of {params.unit:.4g}{lent}",
            "    Grey window lengths: "
            + ", ".join(f"{bars} {share:.0%}" for bars, share in zip(WINDOW_LENGTHS, lengths, strict=True)),
            *(f"    {line}" for line in formulas),
        ]
    return lines
