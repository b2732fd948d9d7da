"""The next bar's value and a range for it, from seven members and an ensemble that learns online."""

from .companion import ForecastCompanion

__all__ = ["ForecastCompanion"]
