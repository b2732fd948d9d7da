"""Every setting, defined once, in the groups that travel together."""

from .columns import Columns, Extras
from .group import Group
from .kafka import Kafka
from .layout import Arrival, Feed, Layout
from .logs import Logging
from .mining import Mining, Testing
from .options import Options
from .question import Question
from .relay import Relay
from .worker import Running

__all__ = [
    "Arrival",
    "Columns",
    "Extras",
    "Feed",
    "Group",
    "Kafka",
    "Layout",
    "Logging",
    "Mining",
    "Options",
    "Question",
    "Relay",
    "Running",
    "Testing",
]

GROUPS: tuple[type[Group], ...] = (
    Kafka,
    Columns,
    Extras,
    Layout,
    Arrival,
    Question,
    Mining,
    Logging,
    Testing,
    Running,
    Relay,
)
SETTINGS = {name: field for group in GROUPS for name, field in group.model_fields.items()}
