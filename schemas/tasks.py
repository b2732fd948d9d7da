"""The table of tasks. Flags, topics, ACLs, metrics, state keys, the library file and the reference all follow from it.

A row names classes and functions by import path, and they are loaded on first use. So any layer can read the table,
and a command loads only the tasks that it runs.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple, get_args

from .anomalies import AnomalyKind
from .control import WATCH_PREFIX
from .records import ENSEMBLE, MEMBERS, PATH_MEMBER, Reason

DECISIONS = "decisions"
WATCH_EVENT_PREFIX = "watch:"


class CounterSpec(NamedTuple):
    """A Prometheus counter, to which the worker adds some of a task's `TaskOutput.measures`."""

    name: str
    help: str
    measures: tuple[str, ...]
    label: str | None = None
    """Its values are the names of the measures. A counter of one measure needs none."""
    counts_records: bool = False
    """Whether it counts the task's records by their field `label`. The `measures` are then that field's values."""


@dataclass(frozen=True)
class TaskSpec:
    """One row of the table. The task's name is its key there, and also its flag, its topic and its library section."""

    help: str
    """What the task does, for `--help`."""
    topic_help: str
    """What its topic holds, for the AsyncAPI document."""
    state_prefix: str
    """The start of its keys in the worker's state. It is stored, so it can never change."""
    task: str
    """The `Task`, which is built from its model and the layout. With no `model`, a `StandaloneTask`."""
    record: str
    """The `BarCloseRecord` that defines its records."""
    model: str | None = None
    """The `TaskModel` that a library stores for it."""
    settings: tuple[str, ...] = ()
    """Its `SettingsGroup`s. With a model, the first has a method `lookback(layout)`: how many B bars that may need."""
    fit: str | None = None
    """A function from `FitInput` to `FitOutput`. That of decisions is given examples instead, and is called last."""
    control_prefix: bytes = b""
    """The start of the keys of the records in the libraries topic that a standalone task is built from."""
    state: str = "tercet.models.task:KeyedState"
    page_bytes: int = 0
    """If not 0, a series' state is stored in pages of this size, and a checkpoint writes only those that differ."""
    read: str | None = None
    """A function of the series' names and the settings groups, which reads what else `fit` needs from files."""
    describe: str | None = None
    """A function from its model to the lines that `tercet library show` prints."""
    event_prefix: str | None = None
    """The start of the names of its events, if decisions may use them."""
    skip_reasons: tuple[str, ...] = ()
    """The keys of its `TaskOutput.skipped`."""
    counters: tuple[CounterSpec, ...] = ()

    def load(self, field: str) -> Any:
        """The class or function that a field names."""
        return resolve_name(getattr(self, field))

    @property
    def settings_groups(self) -> tuple[Any, ...]:
        return tuple(map(resolve_name, self.settings))


TASKS = {
    "anomalies": TaskSpec(
        help="Say when a series does something unlike anything that it has shown.",
        topic_help="With `--anomalies`, the start of each incident.",
        state_prefix="anomalies",
        task="tercet.models.anomalies.task:AnomalyTask",
        record="tercet.schemas.anomalies:Anomaly",
        page_bytes=256,
        skip_reasons=("warming_up",),
        counters=(
            CounterSpec(
                "tercet_anomalies_total", "Anomalies written.", get_args(AnomalyKind), label="kind", counts_records=True
            ),
            CounterSpec("tercet_anomaly_bars_total", "C bars that were judged for anomalies.", ("judged",)),
        ),
    ),
    "matches": TaskSpec(
        help="Write each new occurrence of the app's watches. It is on while there are any.",
        topic_help="Each new occurrence of a watch's example.",
        state_prefix="watches",
        task="tercet.models.matches.task:WatchTask",
        record="tercet.schemas.watches:Match",
        control_prefix=WATCH_PREFIX,
        page_bytes=512,
        event_prefix=WATCH_EVENT_PREFIX,
        skip_reasons=("warming_up",),
        counters=(
            CounterSpec("tercet_matches_total", "Matches written.", (), label="watch", counts_records=True),
            CounterSpec(
                "tercet_matches_expected_total",
                "How many matches all the watches would have written, at the rates of their histories.",
                ("expected",),
            ),
        ),
    ),
    "forecasts": TaskSpec(
        help="Forecast the next B bars, with ranges.",
        topic_help="With `--forecasts`, the values and ranges of the next B bars.",
        state_prefix="forecasts",
        task="tercet.models.forecasts.task:ForecastTask",
        record="tercet.schemas.records:Forecast",
        model="tercet.schemas.library.forecasts:ForecastModel",
        settings=("tercet.schemas.settings.tasks:Forecasting", "tercet.schemas.settings.tasks:Evolution"),
        fit="tercet.models.forecasts.fit:fit",
        describe="tercet.reports.forecasts:describe_forecasts",
        skip_reasons=("unknown_series", "short_history", "mined_period"),
        counters=(
            CounterSpec(
                "tercet_forecast_results_total",
                "Forecast bars that have closed, against their range.",
                ("inside", "outside"),
                label="result",
            ),
            CounterSpec("tercet_forecast_promised_total", "The sum of the stated coverage of those.", ("promised",)),
            CounterSpec(
                "tercet_forecast_error_total",
                "The sum of their absolute errors, each in its series' usual moves, up to 1,000.",
                (ENSEMBLE, *MEMBERS, PATH_MEMBER),
                label="member",
            ),
        ),
    ),
    "regimes": TaskSpec(
        help="Say which state each series is in, as learnt from labels.",
        topic_help="With `--regimes`, the state of each series.",
        state_prefix="regimes",
        task="tercet.models.regimes.task:RegimeTask",
        record="tercet.schemas.records:Regime",
        model="tercet.schemas.library.regimes:RegimeModel",
        settings=("tercet.schemas.settings.tasks:Regimes",),
        fit="tercet.models.regimes.fit:fit",
        describe="tercet.reports.regimes:describe_regimes",
        event_prefix="regime:",
        skip_reasons=("warming_up", "gap", "missing_channel"),
    ),
    "scenes": TaskSpec(
        help="Find events that run across a series' channels.",
        topic_help="With `--scenes`, the events that ran across channels.",
        state_prefix="scenes",
        task="tercet.models.scenes.task:SceneTask",
        record="tercet.schemas.records:Scene",
        model="tercet.schemas.library.scenes:SceneModel",
        settings=("tercet.schemas.settings.tasks:Scenes",),
        fit="tercet.models.scenes.fit:fit",
        read="tercet.readers.annotations:read_scene_positions",
        describe="tercet.reports.scenes:describe_scenes",
        event_prefix="scene:",
        skip_reasons=("unknown_series",),
    ),
    # Last, so that a decision can use the events that the other tasks find at the same close.
    DECISIONS: TaskSpec(
        help="Call the outcome of the question, or abstain.",
        topic_help="Calls and, with `--all`, abstentions.",
        state_prefix="standing",
        task="tercet.models.decisions.task:DecisionTask",
        record="tercet.schemas.records:Decision",
        model="tercet.schemas.library:Library",
        settings=("tercet.schemas.settings.mining:Question", "tercet.schemas.settings.mining:Mining"),
        fit="tercet.models.decisions.fit:fit_models",
        state="tercet.models.decisions.monitor:OutcomeTracker",
        skip_reasons=get_args(Reason),
        counters=(
            CounterSpec("tercet_decisions_total", "Calls made.", ("theme", "joint"), label="kind"),
            CounterSpec("tercet_abstentions_total", "B closes with no call.", get_args(Reason), label="reason"),
            CounterSpec(
                "tercet_outcomes_total", "Calls whose horizon has passed.", ("hit", "miss", "void"), label="result"
            ),
            CounterSpec(
                "tercet_promised_hits_total",
                "The sum of the stated confidence of the hits and the misses.",
                ("promised",),
            ),
        ),
    ),
}
"""In the order in which they run at each close."""

OPTIONAL_TASKS = {name: spec for name, spec in TASKS.items() if spec.model and name != DECISIONS}
"""Those that a flag adds to a library. Every library makes decisions."""

STANDALONE_TASKS = {name: spec for name, spec in TASKS.items() if not spec.model}
"""Those that need no library. They run on C bars, before the others."""
