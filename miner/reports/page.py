"""The backtest report."""

import numpy as np

from ...schemas.backtest import Findings
from ..backtesting.forecasts import Forecasts
from ..backtesting.walk import Trial
from ..summary import describe_policy, few
from . import backtest_figures, pattern_figures
from .rendering import render

_THEMES_SHOWN = 12


def backtest_page(findings: Findings, trial: Trial, forecasts: dict[str, Forecasts]) -> str:
    library, outcomes = trial.libraries[-1], trial.examples.outcomes
    its_turn = outcomes.time_us > library.mined_until_us
    themes = []
    for index, theme in enumerate(library.model.themes[:_THEMES_SHOWN]):
        followed = outcomes.actual[its_turn & (trial.heard.theme == index)]
        themes.append((theme, len(followed), np.mean(followed == theme.outcome) if len(followed) else None))
    named = few([name for name in library.series if name != "default"])
    subject = " in ".join(part for part in (library.columns.value, named) if part not in ("", "value"))
    return render(
        "backtest.html",
        subject=subject,
        found=findings,
        library=library,
        classes=library.question.outcome.classes,
        policy=describe_policy(library),
        themes=themes,
        coverage=backtest_figures.coverage(findings, trial).data_url(),
        calibration=backtest_figures.calibration(findings).data_url(),
        calls=backtest_figures.calls_on_series(trial).data_url(),
        forecasts=backtest_figures.forecasts_on_series(forecasts).data_url() if forecasts else None,
        patterns=pattern_figures.patterns(library).data_url(),
    )
