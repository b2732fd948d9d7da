"""Every setting, defined once, in the groups that travel together."""

from .columns import Columns, Extras
from .group import Group
from .kafka import Kafka
from .layout import Arrival, Feed, Layout
from .mining import Mining, Testing
from .options import Options
from .question import Question
from .relay import Relay
from .worker import Running

__all__ = ["Arrival", "Columns", "Extras", "Feed", "Group", "Kafka", "Layout", "Mining", "Options", "Question", "Relay", "Testing", "Running"]

GROUPS: tuple[type[Group], ...] = (Kafka, Columns, Extras, Layout, Arrival, Question, Mining, Testing, Running, Relay)
SETTINGS = {name: field for group in GROUPS for name, field in group.model_fields.items()}
