"""Walk-forward tests: mine on the past, decide on what came next, and compare with simpler methods."""

from .result import Backtest, run_backtest

__all__ = ["Backtest", "run_backtest"]
