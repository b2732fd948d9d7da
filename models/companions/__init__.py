"""What forecasts, regimes and scenes have in common: they ride on the engine's B closes, beside the decisions."""

from .company import Company
from .contract import Companion, Memory, Said

__all__ = ["Companion", "Company", "Memory", "Said"]
