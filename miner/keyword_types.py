"""The settings that each function of the Python API takes as keywords, for editors and type checkers.

Do not edit it: `make docs` writes it from the settings' models. docs/reference/settings.md has their meanings.
"""

import datetime
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from .keywords import CommandOptions, FilePath, Names


class _Columns(TypedDict, total=False):
    """The settings of `Columns`."""

    time: str
    value: str
    series: str | None
    name: str
    columns: Names
    missing: Names
    date_order: Literal["dmy", "mdy", "ymd"] | None
    decimal: Literal["point", "comma"] | None
    time_format: str | None
    sheet: str | None
    encoding: str | None
    bad_rows: Literal["stop", "skip"]
    far_rows: Literal["skip", "keep"]
    merge_rows: bool
    issued: str | None


class ProposeSettingsKeywords(CommandOptions, _Columns, total=False):
    """The keywords of `propose_settings`."""

    channels: Names
    timezone: str
    known: Names


class BarsKeywords(CommandOptions, _Columns, total=False):
    """The keywords of `bars`."""

    channels: Names
    timezone: str
    known: Names
    layers: str
    session_start: str | datetime.time
    holidays: str | None


class _Extras(TypedDict, total=False):
    """The settings of `Extras`."""

    events: FilePath | None
    attributes: Names


class _Mining(TypedDict, total=False):
    """The settings of `Mining`."""

    min_confidence: str | float
    false_alarms: str | None
    levels: Mapping[str, Any]
    rule: Literal["weighted", "unanimous"]
    serves: str
    seed: int
    event_window: str | None
    themes: Mapping[str, Any]
    without: Names
    window: int | None
    clusters: int
    motifs: int
    residual_share: float
    residual_size: int | None
    prefix_share: float
    theme_rate: float
    theme_count: int
    theme_share: float
    false_discovery_rate: float
    episodes: int
    examples: int


class _Period(TypedDict, total=False):
    """The settings of `Period`."""

    since: str | None
    exclude: Names


class _TaskSwitches(TypedDict, total=False):
    """The settings of `TaskSwitches`."""

    forecasts: bool
    regimes: bool
    scenes: bool


class _Forecasting(TypedDict, total=False):
    """The settings of `Forecasting`."""

    forecast_of: Literal["close", "mean", "sum", "max", "min"]
    steps: int
    quantiles: Names
    coverage: float
    season: int | None
    forecast_models: int


class _Evolution(TypedDict, total=False):
    """The settings of `Evolution`."""

    gep_method: Literal["auto", "swpm", "fwaswpm", "dapm"]
    gep_runs: int
    gep_population: int
    gep_generations: int
    gep_linking: Literal["fitted", "sum"]
    gep_root: bool


class _Regimes(TypedDict, total=False):
    """The settings of `Regimes`."""

    label: str | None
    regime_versus: str | None
    regime_window: int
    regime_every: str | None
    regime_gaps: Literal["wait", "join"] | None
    regime_members: Names
    regime_samples: int


class _Scenes(TypedDict, total=False):
    """The settings of `Scenes`."""

    patterns: int
    scene_channels: Names
    scene_troughs: Names
    scene_logs: Names
    scene_smoothing: int
    scene_baseline: Literal["auto", "fixed"]
    scene_threshold: float | None
    scene_reach: int
    scene_gaps: int | None
    scene_segments: Literal["extent", "window"]
    scene_calendar: Names
    scene_stations: FilePath | None
    scene_season: str | None


class _Watching(TypedDict, total=False):
    """The settings of `Watching`."""

    watches: Any


class MineKeywords(
    CommandOptions,
    _Columns,
    _Extras,
    _Mining,
    _Period,
    _TaskSwitches,
    _Forecasting,
    _Evolution,
    _Regimes,
    _Scenes,
    _Watching,
    total=False,
):
    """The keywords of `mine`."""

    channels: Names
    timezone: str
    known: Names
    session_start: str | datetime.time
    max_gap: str | None
    points: int
    trail: int
    extremes: bool
    holidays: str | None
    question: str
    min_move: str | float
    entry: Literal["last", "next"]


class BacktestKeywords(
    CommandOptions,
    _Columns,
    _Extras,
    _Mining,
    _Period,
    _TaskSwitches,
    _Forecasting,
    _Evolution,
    _Regimes,
    _Scenes,
    _Watching,
    total=False,
):
    """The keywords of `backtest`."""

    channels: Names
    timezone: str
    known: Names
    session_start: str | datetime.time
    max_gap: str | None
    points: int
    trail: int
    extremes: bool
    holidays: str | None
    question: str
    min_move: str | float
    entry: Literal["last", "next"]
    cost: str | float | None


class _Layout(TypedDict, total=False):
    """The settings of `Layout`."""

    channels: Names
    timezone: str
    known: Names
    layers: str
    session_start: str | datetime.time
    max_gap: str | None
    points: int
    trail: int
    extremes: bool
    holidays: str | None


class _Question(TypedDict, total=False):
    """The settings of `Question`."""

    question: str
    horizon: int
    outcome: str
    min_move: str | float
    entry: Literal["last", "next"]


class ReplayKeywords(CommandOptions, _Columns, _Layout, _Question, total=False):
    """The keywords of `replay`."""

    events: FilePath | None
    app: str
    min_confidence: str | float


class ExplainKeywords(CommandOptions, _Columns, _Layout, _Question, total=False):
    """The keywords of `explain`."""

    events: FilePath | None
    app: str


class ForecastKeywords(CommandOptions, _Columns, _Forecasting, _Evolution, total=False):
    """The keywords of `forecast`."""

    channels: Names
    timezone: str
    known: Names
    holidays: str | None
    session_start: str | datetime.time
    max_gap: str | None
    layers: str
    seed: int


class FitRegimeModelKeywords(CommandOptions, _Columns, _Regimes, total=False):
    """The keywords of `fit_regime_model`."""

    channels: Names
    timezone: str
    known: Names
    session_start: str | datetime.time
    holidays: str | None
    max_gap: str | None
    serves: str
    seed: int


class ClassifyRegimesKeywords(CommandOptions, _Columns, total=False):
    """The keywords of `classify_regimes`."""

    label: str | None
    serves: str


class FindScenesKeywords(CommandOptions, _Scenes, total=False):
    """The keywords of `find_scenes`."""

    timezone: str
    known: Names
    time: str
    series: str | None
    name: str
    columns: Names
    missing: Names
    date_order: Literal["dmy", "mdy", "ymd"] | None
    decimal: Literal["point", "comma"] | None
    time_format: str | None
    sheet: str | None
    encoding: str | None
    bad_rows: Literal["stop", "skip"]
    far_rows: Literal["skip", "keep"]
    merge_rows: bool
    issued: str | None
    session_start: str | datetime.time
    holidays: str | None
    max_gap: str | None
    seed: int


class FindAnomaliesKeywords(CommandOptions, _Columns, total=False):
    """The keywords of `find_anomalies`."""

    channels: Names
    timezone: str
    known: Names
    layers: str
    session_start: str | datetime.time
    holidays: str | None
    app: str


class SearchKeywords(CommandOptions, _Columns, total=False):
    """The keywords of `search`."""

    channels: Names
    timezone: str
    known: Names
    layers: str
    session_start: str | datetime.time
    holidays: str | None
    max_gap: str | None


class FindMatchesKeywords(CommandOptions, _Columns, total=False):
    """The keywords of `find_matches`."""

    channels: Names
    timezone: str
    known: Names
    layers: str
    session_start: str | datetime.time
    holidays: str | None
    app: str
