"""Every setting, defined once, in the groups that travel together."""

from .columns import Columns, Extras
from .companions import Companions
from .evolution import Evolution
from .forecasting import Forecasting
from .group import Group
from .kafka import Kafka
from .layout import Arrival, Feed, Layout
from .logs import Logging
from .mining import Mining, Testing
from .options import Options
from .question import Question
from .regimes import Regimes
from .relay import Relay
from .scenes import Scenes
from .worker import Running

__all__ = [
    "Arrival",
    "Columns",
    "Companions",
    "Evolution",
    "Extras",
    "Feed",
    "Forecasting",
    "Group",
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
    "Testing",
]

COMPANION_GROUPS: tuple[type[Group], ...] = (Companions, Forecasting, Evolution, Regimes, Scenes)
GROUPS: tuple[type[Group], ...] = (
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
