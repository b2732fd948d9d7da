"""The classical forecasters that a backtest is judged against."""

from .arima import Arima
from .wavelet import split_causally

__all__ = ["Arima", "split_causally"]
