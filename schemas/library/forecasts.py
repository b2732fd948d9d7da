"""What mining learns for forecasts."""

from .model import Part


class ForecastModel(Part):
    pass
