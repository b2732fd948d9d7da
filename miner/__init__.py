"""Offline work: history files, mining on MPI, replay and backtests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import backtest, explain, forecast, mine, replay
    from .regimes import classify_regimes, fit_regime_model
    from .scenes import find_scenes

__all__ = ["backtest", "classify_regimes", "explain", "find_scenes", "fit_regime_model", "forecast", "mine", "replay"]

_HOMES = {"classify_regimes": ".regimes", "fit_regime_model": ".regimes", "find_scenes": ".scenes"}


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that a command which only reads a file does not wait for the models."""
    if name in __all__:
        return getattr(import_module(_HOMES.get(name, ".api"), __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
