"""The next bar's value and a range for it, from seven members and an ensemble that learns online."""

from .task import ForecastTask

__all__ = ["ForecastTask"]
