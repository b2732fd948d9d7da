"""The explanation of one decision, as text and as a picture."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..models.decisions.patterns import NO_MATCH
from ..models.decisions.records import RecordDict
from ..schemas.errors import TercetError
from ..schemas.library import Library, Theme
from ..schemas.records import REASONS
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.settings.mining import is_default
from ..schemas.time import Span
from .library import describe_theme, sparkline

if TYPE_CHECKING:
    from .style import Picture


class LayerView(NamedTuple):
    """One layer's window at the time of a decision."""

    span: Span
    """The length of each of its points."""
    pattern: int
    window: np.ndarray
    """The target, as it was matched with the patterns."""
    recent: np.ndarray
    """The target, as it was matched with past episodes."""


@dataclass(frozen=True, repr=False)
class Explanation:
    """A decision with the windows that it was made from. It prints as text, and shows as a picture in a notebook."""

    record: RecordDict
    library: Library
    layers: list[LayerView]
    """Empty if the windows were not full."""
    episodes: list[int]
    """The nearest past episodes, as rows of the library's."""
    is_outdated: bool = False
    """Whether the history has changed since, as by a backfill, so that the windows cannot be shown."""
    library_probabilities: Sequence[float] = ()
    """The probability of each outcome before recalibration. Empty if the model was not run."""

    @property
    def headline(self) -> str:
        """The decision in one sentence."""
        record = self.record
        subject = f"{record['series']} at {record['time']}"
        if record["kind"] == "abstain":
            return f"{subject}: no call, because {REASONS[record['reason']]}."
        return (
            f"{subject}: {record['outcome']} from {record['reference']:g} by {record['target_time']}, with confidence "
            f"{record['confidence']:.1%} (base rate {record['base_rate']:.1%})."
        )

    @property
    def theme(self) -> Theme | None:
        """The theme that matched."""
        name = self.record.get("evidence", {}).get("theme")
        return next((theme for theme in self.library.model.themes if theme.name == name), None)

    def picture(self) -> "Picture":
        """Draws the windows over their patterns, and below that over the nearest past episodes."""
        if not self.layers:
            raise TercetError("there is nothing to draw: the windows were not yet full, or have changed since")
        from .pattern_figures import LayerPlot, draw_decision

        evidence = self.record["evidence"]
        model = self.library.model
        plots = [
            LayerPlot(
                span=view.span,
                window=view.window,
                pattern=None if view.pattern == NO_MATCH else patterns.shapes[view.pattern, :, 0],
                recent=view.recent,
                episodes=episode_windows[self.episodes, :, 0],
            )
            for view, patterns, episode_windows in zip(self.layers, model.layers, model.episodes.windows, strict=False)
        ]
        return draw_decision(self.headline, evidence, plots)

    def _repr_svg_(self) -> str | None:
        return self.picture()._repr_svg_() if self.layers else None

    def __repr__(self) -> str:
        lines = [self.headline]
        question = self.library.question
        if "asked" in self.record and (question.outcome.is_crossing or not is_default(question.name)):
            lines.append(f"Question {question.name}: {self.record['asked']}")
        if "probabilities" in self.record:
            lines += self._describe_probabilities()
        if self.layers:
            lines += self._describe_evidence()
        elif self.is_outdated:
            lines.append("The bars or events before it have changed since.")
        return "\n".join(lines)

    def _describe_probabilities(self) -> Iterator[str]:
        stated = self._list_shares(self.record["probabilities"].values())
        yield f"Probabilities: {stated}"
        if self.library.policy.recalibrates and self.library_probabilities:
            unscaled = self._list_shares(self.library_probabilities)
            if unscaled != stated:
                yield f"Before recalibration to this series' own outcomes: {unscaled}"

    def _list_shares(self, probabilities: Iterable[float]) -> str:
        pairs = zip(self.library.question.outcome.classes, probabilities, strict=True)
        return ", ".join(f"{outcome} {probability:.1%}" for outcome, probability in pairs)

    def _describe_evidence(self) -> Iterator[str]:
        evidence = self.record["evidence"]
        model = self.library.model
        theme = self.theme
        yield f"Theme {describe_theme(theme, self.library)}." if theme else "No theme matched."
        yield ""
        for name, view, patterns in zip(LAYER_NAMES, self.layers, model.layers, strict=True):
            match = evidence["layers"][name]
            yield f"{name}  now  {sparkline(view.window)}  points of {view.span}; votes {match['vote']}"
            if view.pattern == NO_MATCH:
                yield f"   like no pattern: the nearest is at distance {match['distance']:.2f}"
            else:
                shape = sparkline(patterns.shapes[view.pattern, :, 0])
                yield f"   {match['pattern']:4} {shape}  at distance {match['distance']:.2f}"
        yield ""
        yield "The nearest past episodes, and what followed:"
        for episode in evidence["episodes"]:
            yield f"   {episode['series']} at {episode['time']}: {episode['outcome']}"
