"""One number of each B bar, end to end."""

from dataclasses import dataclass

import numpy as np

from ...schemas.settings.forecasting import Measure
from ..bars.batches import Table
from .trails import FIRST_CHANNEL, LAST, WEIGHT, Trails


@dataclass(frozen=True)
class Line(Table):
    ends_us: np.ndarray
    values: np.ndarray
    reach: np.ndarray
    """How many bars before each one are of the same series, since it last started afresh."""


def measured(measure: Measure, count: np.ndarray, close: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return close if measure == "close" else mean if measure == "mean" else mean * count


def line_of(trails: Trails, measure: Measure) -> Line:
    bars = trails.values
    values = measured(measure, bars[:, :, WEIGHT], bars[:, :, LAST], bars[:, :, FIRST_CHANNEL])
    return Line(trails.ends_us.ravel(), values.ravel(), np.cumsum(values == values, axis=1).ravel() - 1)
