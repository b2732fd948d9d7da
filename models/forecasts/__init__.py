"""The forecasts task: the values of the next bars, with prediction intervals that are calibrated online.

`task.py` runs these steps at each B close:

1. `despiking` replaces outliers in the latest bars, and `closures` finds the next bar that will be open.
2. `features` computes the members that each series fits for itself: the last value, the seasonal naive forecast,
   `autoregression` and `smoothing`.
3. `members` adds the costly ones, which similar series share: `grey`, `gep` and the DTW `neighbours`.
4. With `--steps`, `paths` forecasts the quantiles of every step, and `multistep` joins it to the rest.
5. `ensemble` combines the members for the first step, and `interval` puts a range round it. `state` holds what has been
   learnt of a series.

`fit.py` learns the model, with `series_params` for each series. `baselines` has the rivals that backtests report.
"""

from .task import ForecastTask

__all__ = ["ForecastTask"]
