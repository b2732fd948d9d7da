"""Every setting, defined once, in groups that are used together."""

from typing import TYPE_CHECKING

from pydantic import Field, create_model

from ..tasks import OPTIONAL_TASKS, STANDALONE_TASKS
from .base import Options, SettingsGroup
from .columns import Columns, Extras
from .connection import Kafka, Source
from .encoding import Encoding
from .layout import Arrival, Feed, Layout
from .mining import Mining, Question, Testing
from .streaming import Logging, Relay, Running
from .tasks import Evolution, Forecasting, Regimes, Scenes

__all__ = [
    "Arrival",
    "Columns",
    "Encoding",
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
    "Source",
    "StandaloneSwitches",
    "TaskSwitches",
    "Testing",
    "tasks_switched_on",
]


class _Switches(SettingsGroup):
    @property
    def on(self) -> tuple[str, ...]:
        return tuple(name for name, is_on in self if is_on)


if TYPE_CHECKING:
    TaskSwitches = _Switches
    StandaloneSwitches = _Switches
else:
    TaskSwitches = create_model(
        "TaskSwitches",
        __base__=_Switches,
        __doc__="`mine` fits the tasks that are on, and `topics` plans for them. A worker runs any that is not off.",
        **{name: (bool, Field(False, description=spec.help)) for name, spec in OPTIONAL_TASKS.items()},
    )
    StandaloneSwitches = create_model(
        "StandaloneSwitches",
        __base__=_Switches,
        __doc__="The tasks that need no library. A worker runs those that are on, and `topics` plans for them.",
        **{name: (bool, Field(False, description=spec.help)) for name, spec in STANDALONE_TASKS.items()},
    )


def tasks_switched_on(options: Options) -> tuple[str, ...]:
    """Returns the tasks, with or without a library, whose topics the app must have."""
    return options.get(TaskSwitches).on + options.get(StandaloneSwitches).on
