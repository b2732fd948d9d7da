"""Offline work: history files, mining on MPI, replay and backtests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import backtest, explain, mine, replay

__all__ = ["backtest", "explain", "mine", "replay"]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that a command which only reads a file does not wait for the models."""
    if name in __all__:
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
