"""The record of the forecasts topic."""

from typing import Literal

from pydantic import AwareDatetime

from .records import Probability, Record
from .settings.forecasting import Measure

ENSEMBLE = "ensemble"
MEMBERS = ("last", "seasonal_naive", "autoregression", "smoothing", "grey", "gep", "neighbours")

SILENCES = {
    "mined_period": "the model was fitted on this very time",
    "unknown_series": "the model was not fitted on this series",
    "short_history": "the series had too few bars to fit on",
}


class Forecast(Record):
    """Of the next bar of one series, made at the close of a B bar."""

    version: Literal[1]
    series: str
    time: AwareDatetime
    """The end of the bar that closed."""
    target_time: AwareDatetime
    """The start of the bar that is forecast."""
    step: str
    of: Measure
    """What is forecast of that bar."""
    value: float
    lower: float
    upper: float
    coverage: Probability
    """How often the bar falls between `lower` and `upper`."""
    members: dict[str, float]
    """Each method's own forecast. One that lacks the bars it needs is left out."""
    library: str | None = None
    """The id of the library, where there is one."""
