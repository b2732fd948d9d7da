"""What a forecast is about."""

from typing import Literal

from pydantic import Field

from ..spans import DAY_US, WEEK_US, YEAR_US
from .group import Group
from .layout import Layers

Measure = Literal["close", "mean", "sum"]

LOOK_BACK = 16
"""How many bars the members look at, beyond a season."""
SMOOTHED_BARS, LONGEST_SMOOTHED_SEASON = 160, 53
_LONGEST_KEPT, _LONGEST_CYCLE = 750, 150


class Forecasting(Group):
    forecast_of: Measure = "close"
    """What is forecast of the next bar: its last value (`close`), or the `mean` or the `sum` of its ticks."""
    coverage: float = Field(0.9, ge=0.5, le=0.995)
    """How often the value should fall between `lower` and `upper`."""
    season: int | None = Field(None, ge=0, le=100_000)
    """The length of the season in bars, or 0 for none. By default it is found from the data."""
    forecast_models: int = Field(8, ge=1, le=256)
    """How many series get formulas, grey orders and neighbours of their own. The rest borrow the most similar's."""

    def trail(self, layers: Layers) -> int:
        """Room for the season. It must not depend on the data, or a refresh would have to rebuild the windows."""
        calendar = [-(-period // layers.step.us) for period in (DAY_US, WEEK_US, YEAR_US)]
        seasons = [_LONGEST_CYCLE, *(calendar if self.season is None else [self.season])]
        return LOOK_BACK + max(bars for bars in seasons if bars <= _LONGEST_KEPT)
