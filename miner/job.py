"""The settings of one mining, checked against each other."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from ..models.decisions.patterns import pattern_length
from ..models.history import History
from ..schemas.errors import TercetError
from ..schemas.records import EXTREMES
from ..schemas.settings import (
    Columns,
    Extras,
    Forecasting,
    Layout,
    Mining,
    Options,
    Question,
    Regimes,
    SettingsGroup,
    TaskSwitches,
)
from ..schemas.settings.tasks import Watching
from ..schemas.settings.uses import setting_names
from ..schemas.tasks import OPTIONAL_TASKS
from ..schemas.time import DAY_US
from ..schemas.watches import Watch
from .history import read_history
from .period import MinedPeriod
from .watch_files import load_watches

log = logging.getLogger(__name__)

Group = TypeVar("Group", bound=SettingsGroup)


@dataclass(frozen=True)
class MiningJob:
    """Everything that says what to mine.

    >>> job = MiningJob.of(Options({"layers": "12h,2h,1h", "horizon": 3}))
    >>> job.question.horizon, job.window, job.tasks
    (3, 16, ())
    """

    layout: Layout
    question: Question
    columns: Columns
    extras: Extras
    mining: Mining
    tasks: tuple[str, ...]
    """The optional tasks that are switched on."""
    task_settings: dict[str, tuple[Any, ...]]
    """For every optional task, its settings groups."""
    watches: tuple[Watch, ...] = ()
    """Those whose matches are events."""
    period: MinedPeriod = field(default_factory=MinedPeriod)

    def __post_init__(self) -> None:
        min_confidences(self.mining, self.question)
        _check_warning_settings(self.mining, self.question)
        if self.window > self.layout.points:
            raise TercetError(f"--window {self.window} is longer than the {self.layout.points} --points that are kept")

    @classmethod
    def of(cls, options: Options) -> Self:
        """The job that the options describe, or TercetError. Its layout keeps as many B bars as the tasks need."""
        job = cls(
            layout=options.get(Layout),
            question=options.get(Question),
            columns=options.get(Columns),
            extras=options.get(Extras),
            mining=options.get(Mining),
            tasks=options.get(TaskSwitches).on,
            period=MinedPeriod.of(options, options.get(Layout).timezone),
            watches=tuple(load_watches(options.get(Watching).watches)),
            task_settings={
                name: tuple(map(options.get, spec.settings_groups)) for name, spec in OPTIONAL_TASKS.items()
            },
        )
        lookback = max([job.layout.trail, *(job.task_settings[name][0].lookback(job.layout) for name in job.tasks)])
        needed = {"trail": lookback}
        if "forecasts" in job.tasks and job.settings(Forecasting).forecast_of in EXTREMES:
            needed["extremes"] = True
        return replace(job, layout=Options(options.given | needed).get(Layout))

    def settings(self, group: type[Group]) -> Group:
        """The values of one of the optional tasks' settings groups."""
        return next(each for groups in self.task_settings.values() for each in groups if isinstance(each, group))

    def warn_unused(self, options: Options) -> None:
        """Names the options that the other settings leave without effect."""
        for name, spec in OPTIONAL_TASKS.items():
            if name not in self.tasks:
                options.warn_unused(setting_names(*spec.settings_groups), f"without --{name}")
        rule = self.mining.rule
        options.warn_unused(["prefix_share" if rule == "weighted" else "without"], f"under --rule {rule}")
        if rule == "unanimous" and "forecasts" not in self.tasks:
            options.warn_unused(["known"], "under --rule unanimous")
        if not self.layout.known:
            options.warn_unused(["issued"], "without --known")
        lacks_zone = "timezone" not in self.layout.model_fields_set and not self.layout.market
        if self.layout.holidays and lacks_zone and self.layout.layers.step.us < DAY_US:
            log.warning(
                "Holidays are taken to begin at midnight UTC. If the series has another clock, give --timezone."
            )
        if self.question.outcome.kind != "direction":
            options.warn_unused(["min_move"], f"with --outcome {self.question.outcome}")
        if not self.question.outcome.is_warning:
            options.warn_unused(["false_alarms"], f"with --outcome {self.question.outcome}")

    def read(self, sources: Sequence[Any]) -> History:
        """The history of these files or frames, with its labels if regimes are to be learnt from them."""
        regimes = self.settings(Regimes)
        history = read_history(sources, self.layout, self.columns, self.extras)
        if not (sources and "regimes" in self.tasks and regimes.label):
            return history
        from .regimes import read_labels  # it imports polars, which only the first rank needs

        return replace(
            history, events=[*history.events, *read_labels(sources, self.columns, self.layout, regimes.label)]
        )

    def read_period(self, sources: Sequence[Any]) -> History:
        """Like `read`, without what `--since` and `--exclude` leave out."""
        history = self.read(sources)
        self.period.check(history)
        return self.period.apply(history)

    @property
    def window(self) -> int:
        """How many points a pattern has."""
        return pattern_length(self.layout, self.mining)


def _check_warning_settings(mining: Mining, question: Question) -> None:
    outcome = question.outcome
    if outcome.is_crossing and not (outcome.level or mining.levels):
        raise TercetError(
            f"--outcome {outcome} needs a level, as in {outcome}:40 or {outcome}:p90, or a table of levels"
        )
    if mining.false_alarms and "crosses" in dict(mining.min_confidence.by_outcome):
        raise TercetError("--false-alarms and --min-confidence both set the threshold of crosses: give only one")


def min_confidences(mining: Mining, question: Question) -> list[float]:
    """The least confidence for each outcome. Raises TercetError if the setting names one that the question lacks."""
    classes = question.outcome.classes
    for outcome, _ in mining.min_confidence.by_outcome:
        if outcome not in classes:
            raise TercetError(f"--min-confidence: {outcome!r} is not one of the outcomes {', '.join(classes)}")
    return [mining.min_confidence.of(outcome) for outcome in classes]
