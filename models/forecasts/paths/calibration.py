"""Sizes the ranges by held-out errors, as in conformalised quantile regression (Romano et al., 2019)."""

import numpy as np

from ....schemas.library.paths import LEVELS
from ...history import group_rows
from .network import PathExamples

MEDIAN = LEVELS.index(0.5)
LOWER = LEVELS.index(0.1)
UPPER = LEVELS.index(0.9)

_PRIOR_MISSES = 10  # how many errors must lie beyond a quantile for them to count as much as the networks do
_NARROWEST = 0.5
_WIDEST = 3.0


def calibrate(examples: PathExamples, held_out: np.ndarray, bands: int, series: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `PathModel.widths`, and each series' stretch. The last stretch is that of new series."""
    quantiles = np.sort(held_out[:, :-1], axis=1)
    errors = examples.errors[:, 0] - quantiles[:, MEDIAN]
    distances = np.maximum(np.abs(quantiles - quantiles[:, MEDIAN, None]), 1e-6)
    widths = np.ones((bands, len(LEVELS)))
    for band, rows in enumerate(group_rows(examples.bands, bands)):
        for index, level in enumerate(LEVELS):
            if index != MEDIAN:
                ratios = np.sign(level - 0.5) * errors[rows] / distances[rows, index]
                widths[band, index] = _width(ratios, max(level, 1 - level))
    sides = np.where(errors < 0, LOWER, UPPER)
    ratios = np.abs(errors) / (distances[np.arange(len(errors)), sides] * widths[examples.bands, sides])
    by_series = group_rows(examples.series % (series + 1), series + 1)
    return widths, np.array([_width(ratios[rows], LEVELS[UPPER] - LEVELS[LOWER], bands) for rows in by_series])


def _width(ratios: np.ndarray, level: float, rows_an_error: int = 1) -> float:
    """The ratios' quantile, drawn towards 1 as far as they are few."""
    if not len(ratios):
        return 1.0
    misses = len(ratios) * (1 - level) / rows_an_error
    return float(np.clip(np.quantile(ratios, level), _NARROWEST, _WIDEST) ** (misses / (misses + _PRIOR_MISSES)))
