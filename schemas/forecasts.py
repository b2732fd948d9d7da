"""The record of the forecasts topic."""

from typing import Literal

from pydantic import AwareDatetime

from .records import BarCloseRecord, Probability
from .settings.tasks import Measure

ENSEMBLE = "ensemble"
MEMBERS = ("last", "seasonal_naive", "autoregression", "smoothing", "grey", "gep", "neighbours")


class Forecast(BarCloseRecord):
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
