"""Fits forecasts on a history, and runs them over one."""

from .fitting import fit_forecasts

__all__ = ["fit_forecasts"]
