"""Forecasts of many steps, as quantiles, from one model for all the series of an app.

Start with `forecaster.py`, which applies the stages in order, and `fit.py`, which learns them:

1. `components.py` explains what it can by the season, the year and the known inputs. It works on the scale that
   `transform.py` chooses, and on the clock that `clocks.py` finds.
2. `residuals.py` takes those out of the lookback, and `features.py` and `analogues.py` describe what is left.
3. `regression.py` forecasts it by a ridge regression of the series' own.
4. `network.py` corrects that, and gives the quantiles, by networks that all series share.
5. `calibration.py` sizes the ranges by held-out errors, and `state.py` adapts them as bars close.
"""
