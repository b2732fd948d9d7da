"""Every setting, defined once, in the groups that travel together."""

from .base import Options, SettingsGroup
from .columns import Columns, Extras
from .companions import TaskSwitches
from .layout import Arrival, Feed, Layout
from .mining import Mining, Question, Testing
from .streaming import Kafka, Logging, Relay, Running
from .tasks import Evolution, Forecasting, Regimes, Scenes

__all__ = [
    "Arrival",
    "Columns",
    "Evolution",
    "Extras",
    "Feed",
    "Forecasting",
    "Kafka",
    "Layout",
    "Logging",
    "Mining",
    "Options",
    "Question",
    "Regimes",
    "Relay",
    "Running",
    "Scenes",
    "SettingsGroup",
    "TaskSwitches",
    "Testing",
]

COMPANION_GROUPS: tuple[type[SettingsGroup], ...] = (TaskSwitches, Forecasting, Evolution, Regimes, Scenes)
GROUPS: tuple[type[SettingsGroup], ...] = (
    Kafka,
    Columns,
    Extras,
    Layout,
    Arrival,
    Question,
    Mining,
    *COMPANION_GROUPS,
    Logging,
    Testing,
    Running,
    Relay,
)
SETTINGS = {name: field for group in GROUPS for name, field in group.model_fields.items()}
