"""Offline work on history files and frames: mining, replay, backtests, forecasts, search and anomalies.

The functions here are Tercet's Python API. They are defined in `api`, `search_api` and `anomaly_api`. No module of
this package may have the name of one of them, since importing the module would replace the function.

Start at `mining` for a library, `runner` for a replay, `backtesting` for a backtest, and `searching` or `watching` for
a search by example. `questions` mines several questions at once, and `compare` is the gate.
"""

from .anomaly_api import explain_anomaly, find_anomalies, stream_anomalies
from .api import (
    backtest,
    bars,
    classify_regimes,
    explain,
    find_scenes,
    fit_regime_model,
    forecast,
    forecast_steps,
    mine,
    propose_settings,
    replay,
    show_library,
    stream_forecasts,
    stream_regimes,
    stream_replay,
    write_bars,
)
from .search_api import explain_match, find_matches, make_watch, search, stream_matches

__all__ = [
    "backtest",
    "bars",
    "classify_regimes",
    "explain",
    "explain_anomaly",
    "explain_match",
    "find_anomalies",
    "find_matches",
    "find_scenes",
    "fit_regime_model",
    "forecast",
    "forecast_steps",
    "make_watch",
    "mine",
    "propose_settings",
    "replay",
    "search",
    "show_library",
    "stream_anomalies",
    "stream_forecasts",
    "stream_matches",
    "stream_regimes",
    "stream_replay",
    "write_bars",
]
