"""Everything that says what to mine."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ..models.history import History
from ..schemas.errors import TercetError
from ..schemas.settings import (
    Columns,
    Evolution,
    Extras,
    Forecasting,
    Layout,
    Mining,
    Options,
    Question,
    Regimes,
    Scenes,
    TaskSwitches,
)
from ..schemas.settings.uses import setting_names
from .history import read_history


@dataclass(frozen=True)
class MiningJob:
    layout: Layout
    question: Question
    columns: Columns
    extras: Extras
    mining: Mining
    companions: TaskSwitches
    forecasting: Forecasting
    evolution: Evolution
    regimes: Regimes
    scenes: Scenes

    @classmethod
    def of(cls, options: Options) -> Self:
        job = cls(*(options.get(field.type) for field in fields(cls)))  # type: ignore[arg-type]
        layout = job.layout
        on = job.companions.on
        trail = max(
            layout.trail,
            job.forecasting.lookback(layout) if "forecasts" in on else 0,
            job.regimes.lookback(layout) if "regimes" in on else 0,
            job.scenes.lookback(layout) if "scenes" in on else 0,
        )
        return replace(job, layout=Options(options.given | {"trail": trail}).get(Layout))

    def warn_unused(self, options: Options) -> None:
        """Names the options that the other settings leave without effect."""
        companions_settings = {
            "forecasts": setting_names(Forecasting, Evolution),
            "regimes": setting_names(Regimes),
            "scenes": setting_names(Scenes),
        }
        for kind, names in companions_settings.items():
            if kind not in self.companions.on:
                options.warn_unused(names, f"without --{kind}")
        rule = self.mining.rule
        options.warn_unused(["prefix_share" if rule == "weighted" else "without"], f"under --rule {rule}")
        if self.question.outcome.kind != "direction":
            options.warn_unused(["min_move"], f"with --outcome {self.question.outcome}")

    def read(self, sources: Sequence[Any]) -> History:
        history = read_history(sources, self.layout, self.columns, self.extras)
        if not (sources and "regimes" in self.companions.on and self.regimes.label):
            return history
        from ..models.regimes.labels import read_labels

        return replace(
            history, events=[*history.events, *read_labels(sources, self.columns, self.layout, self.regimes)]
        )

    def __post_init__(self) -> None:
        min_confidences(self.mining, self.question)
        if self.window > self.layout.points:
            raise TercetError(f"--window {self.window} is longer than the {self.layout.points} --points that are kept")

    @property
    def window(self) -> int:
        return self.mining.window or self.layout.points * 2 // 3


def min_confidences(mining: Mining, question: Question) -> list[float]:
    """For each outcome. Raises TercetError if `--min-confidence` names one that the question lacks."""
    classes = question.outcome.classes
    for outcome, _ in mining.min_confidence.by_outcome:
        if outcome not in classes:
            raise TercetError(f"--min-confidence: {outcome!r} is not one of the outcomes {', '.join(classes)}")
    return [mining.min_confidence.of(outcome) for outcome in classes]
