"""The list of all settings, and which of them each offline command takes. Its Python function takes the same."""

from collections.abc import Mapping
from typing import Any

from ..errors import TercetError
from ..tasks import OPTIONAL_TASKS, STANDALONE_TASKS
from . import Arrival, Kafka, Logging, Relay, Running, Source, StandaloneSwitches, TaskSwitches
from .base import Options, SettingsGroup, refuse_unknown
from .columns import Columns, Extras
from .encoding import Encoding
from .layout import Feed, Layout
from .mining import Mining, Period, Question, Testing
from .questions import Questions
from .tasks import Evolution, Forecasting, Regimes, Scenes, Watching

TASK_GROUPS = (TaskSwitches, *(group for spec in OPTIONAL_TASKS.values() for group in spec.settings_groups))
STANDALONE_GROUPS = (
    StandaloneSwitches,
    *(group for spec in STANDALONE_TASKS.values() for group in spec.settings_groups),
)
GROUPS: tuple[type[SettingsGroup], ...] = (
    Kafka,
    Columns,
    Extras,
    Layout,
    Arrival,
    Question,
    Questions,
    Mining,
    Period,
    *TASK_GROUPS,
    *STANDALONE_GROUPS,
    Watching,
    Logging,
    Testing,
    Running,
    Relay,
    Encoding,
    Source,
)
SETTINGS = {name: field for group in GROUPS for name, field in group.model_fields.items()}
"""The pydantic field of every setting, by name."""


def setting_names(*items: type[SettingsGroup] | str) -> tuple[str, ...]:
    """Returns the names of these settings and of all those in these groups."""
    return tuple(name for item in items for name in ([item] if isinstance(item, str) else item.model_fields))


ADVANCED = setting_names(
    *("points", "trail", "extremes", "matches", "evict_after"),
    *("rule", "window", "clusters", "motifs", "residual_share", "residual_size", "prefix_share"),
    *("theme_rate", "theme_count", "theme_share", "false_discovery_rate", "episodes", "examples"),
    *("forecast_models", Evolution, "regime_members", "regime_samples", "scene_segments"),
)
"""The methods' own parameters, and what Tercet sets by itself. They work like any other, but no help lists them."""

_TITLES: dict[type[SettingsGroup], str] = {
    Columns: "Reading files",
    Extras: "Events and attributes",
    Layout: "Bars and windows",
    Arrival: "Late and early ticks",
    TaskSwitches: "Tasks of a library",
    StandaloneSwitches: "Tasks with no library",
    Forecasting: "Forecasts",
    Watching: "Watches",
    Testing: "Backtests",
    Running: "Running a process",
    Encoding: "Message formats",
    Source: "A source on another cluster",
}
TITLES = {name: _TITLES.get(group, group.__name__) for group in GROUPS for name in group.model_fields}
"""The heading under which the help and the reference list each setting."""

PROPOSE = setting_names(Columns, Feed)
BARS = setting_names(*PROPOSE, "layers", "session_start", "holidays")
MINE = setting_names(Columns, Layout, Extras, Question, Questions, Mining, Period, *TASK_GROUPS, Watching)
BACKTEST = setting_names(*MINE, Testing)
EXPLAIN = setting_names(Columns, "events", "app", "question")
REPLAY = setting_names(*EXPLAIN, "min_confidence")
FORECAST = setting_names(
    Columns, Feed, "holidays", "session_start", "max_gap", "layers", Forecasting, Evolution, "seed"
)
FIT_REGIMES = setting_names(Regimes, Columns, Feed, "session_start", "holidays", "max_gap", "serves", "seed")
CLASSIFY_REGIMES = setting_names("label", Columns, "serves")
FIND_ANOMALIES = setting_names(*BARS, "app")
SEARCH = setting_names(*BARS, "max_gap")
FIND_MATCHES = setting_names(*BARS, "app")
FIND_SCENES = tuple(
    name
    for name in setting_names(Feed, Scenes, Columns, "session_start", "holidays", "max_gap", "seed")
    if name != "value"
)
WITHOUT_KNOWN_INPUTS = (BARS, FIT_REGIMES, FIND_ANOMALIES, SEARCH, FIND_MATCHES, FIND_SCENES)
"""These take `known` only to tell a file of known inputs from one of ticks, so that commands can share files."""


def call_options(function: str, given: Mapping[str, Any], taken: tuple[str, ...]) -> Options:
    """Returns the options of a call from Python. Raises TercetError if the function would ignore one."""
    refuse_unknown(given, SETTINGS)
    options = Options(given)
    if ignored := sorted(options.explicit.difference(taken)):
        raise TercetError(f"{function}() makes no use of {', '.join(ignored)}. It takes {', '.join(sorted(taken))}")
    return options


def warn_of_unused_known(options: Options) -> None:
    """Warns of an explicit `--known` in one of the commands of `WITHOUT_KNOWN_INPUTS`."""
    options.warn_unused(["known"], "here, except that a file of known inputs is passed over")
