"""Where each feature is in a row, and what is believed of its coefficient before any history is seen."""

import numpy as np

from .window import FADING, TRIMMED

# The regression's features. Those before `COVARIATES` are differences in the series' units, over the step's scale.
BLOCKS = 0
"""For each block of the past, its mean residual less that of the block after it."""
BLOCK_ENDS = (2, 3, 6, 12, 24, 48, 96, 168, 336, 1 << 20)

CYCLES = 10
"""For each season, four columns for each forecast from its earlier cycles, and then one that smooths over phases."""
CYCLE_COLUMNS = 13
CYCLE_MOVE, CYCLE_NOW, CYCLE_BEFORE, CYCLE_LATELY = range(4)
CYCLE_SMOOTHING = 12

(
    PROFILE_MOVE,
    PROFILE_SMOOTHING,
    PROFILE_GROWTH,
    SHAPE_MOVE,
    EFFECT_NOW,
    EFFECT_MOVE,
    EFFECT_DELAY,
    ANNUAL_LATELY,
    ANNUAL_MOVE,
    TO_LEVEL,
    DRIFT,
    ANALOGUE_LEVEL,
    ANALOGUE_MOVE,
    SEASONAL_MEDIAN,
    EXCESS,
) = range(36, 51)
EXCESS_ENDS = (1, 6, 24)
"""From `EXCESS` on, how far the latest so many residuals lie beyond the usual ones."""

COVARIATES = 53
COVARIATE_COLUMNS = 3

# The networks' other features, counted from the end of the regression's.
START = 0
VOLATILITY = 1
VOLATILITY_BARS = (3, 8, 24, 96)
CYCLE_SPREADS = 5
SCALE_GROWTH, STEP_SCALE, SCALE_IN_UNITS, NEAR_ZERO, RESOLUTION, SHORTNESS, IS_NEW, STEP, CLOSED_BARS = range(7, 16)
ORIGIN_PHASE = 16
TARGET_PHASE = 18
WEEKDAY = 22
KNOWN = 29
KNOWN_COLUMNS = 6

_DEVIATIONS = {
    PROFILE_MOVE: 0.15,
    PROFILE_SMOOTHING: 0.15,
    PROFILE_GROWTH: 0.3,
    SHAPE_MOVE: 0.1,
    EFFECT_NOW: 0.03,
    EFFECT_MOVE: 0.1,
    EFFECT_DELAY: 0.05,
    ANNUAL_LATELY: 0.1,
    ANNUAL_MOVE: 0.3,
    DRIFT: 0.02,
    ANALOGUE_LEVEL: 0.15,
    ANALOGUE_MOVE: 0.15,
    SEASONAL_MEDIAN: 0.08,
}


def prior_beliefs(step: float, bars: int, linear: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance of the regression's coefficients at a step, before a history of `bars` is seen.

    The mean is a smoothed forecast: further ahead it leans more on older bars, and a little on earlier cycles. A block
    that is long beside the history would only tell one part of that from another, so it is held near 0.
    """
    means = np.zeros(linear)
    deviations = np.full(linear, 0.2)
    correlations = np.eye(linear)
    ages = np.minimum(BLOCK_ENDS, 700)
    reversion = 0.6 * step / (step + 3)
    is_learnable = np.maximum(1 - 3 * ages / bars, 0.03)
    share = is_learnable / (1 + ages / (150 + 5 * step))
    blocks = np.arange(BLOCKS, CYCLES)
    means[blocks] = reversion * share
    deviations[blocks] = 0.3 * np.sqrt(share * is_learnable)
    correlations[np.ix_(blocks, blocks)] = 0.8 ** np.abs(blocks[:, None] - blocks)

    for first in (CYCLES, CYCLES + CYCLE_COLUMNS):
        deviations[first : first + CYCLE_COLUMNS] = *4 * [0.06], 0.2, 0.12, 0.12, 0.12, 0.15, 0.12, 0.06, 0.06, 0.1
    means[CYCLES + 4 * FADING + CYCLE_MOVE] = 0.22
    means[CYCLES + CYCLE_COLUMNS + 4 * TRIMMED + CYCLE_MOVE] = 0.12
    means[CYCLES + CYCLE_COLUMNS + 4 * TRIMMED + CYCLE_NOW] = -0.08

    deviations[list(_DEVIATIONS)] = list(_DEVIATIONS.values())
    means[TO_LEVEL] = reversion / 3
    means[ANNUAL_MOVE] = 0.5
    means[[ANALOGUE_LEVEL, ANALOGUE_MOVE]] = 0.1
    means[SEASONAL_MEDIAN] = reversion / 3
    means[EXCESS] = -reversion
    return means, correlations * np.outer(deviations, deviations) + 0.3 * np.outer(means, means)
