"""The forecasts task: the next bar's value and a prediction interval, from an ensemble that learns online.

`task.py` runs these steps at each B close:

1. `despiking` replaces outliers in the latest bars, and `closures` finds the next bar that will be open.
2. `features` computes the members that each series fits for itself: the last value, the seasonal naive forecast,
   `autoregression` and `smoothing`.
3. `members` adds the costly ones, which similar series share: `grey`, `gep` and the DTW `neighbours`.
4. `ensemble` combines the members and sets the interval. `state` holds what it has learnt of a series.

`fit.py` learns the model, with `series_params` for each series. `baselines` has the rivals that backtests report.
"""

from .task import ForecastTask

__all__ = ["ForecastTask"]
