"""The summary of a search for anomalies, and the explanation of one as text and as a picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..schemas.settings.layout import Layers

if TYPE_CHECKING:
    from .style import Picture

_FINDINGS = {
    "level": "{value:g} is outside the range so far, {usual[0]:g} to {usual[1]:g}",
    "time_of_day": "{value:g} is outside the range of the last days at this time, {usual[0]:g} to {usual[1]:g}",
    "shape": "the last {points} points of {step} are unlike any earlier ones",
    "spread": "its moves from bar to bar, over the last {points} points of {step}, are unlike any earlier ones",
}


@dataclass(frozen=True, repr=False)
class AnomalySummary:
    """What was read, and how much was found. It prints as text."""

    layers: Layers
    series: int
    judged: int
    """The C bars that came after their series' warm-up."""
    anomalies: int
    warm_up_bars: int

    def __repr__(self) -> str:
        step = self.layers.finest
        if not self.judged:
            return f"Nothing was judged: no series has more than {self.warm_up_bars} bars of {step} to learn from."
        found = f"{self.anomalies:,} {'anomaly' if self.anomalies == 1 else 'anomalies'}"
        return f"{found} in {self.judged:,} bars of {self.series:,} series, with --layers {self.layers}"


@dataclass(frozen=True, repr=False)
class AnomalyExplanation:
    """An anomaly beside the nearest earlier stretch. It prints as text, and shows as a picture in a notebook."""

    record: dict[str, Any]

    @property
    def finding(self) -> str:
        """What was unusual, as a phrase."""
        record = self.record
        return _FINDINGS[record["kind"]].format(value=record["values"][-1], points=len(record["values"]), **record)

    @property
    def headline(self) -> str:
        """The anomaly in one sentence."""
        record = self.record
        subject = f"{record['series']} at {record['time']}"
        return f"{subject}: {self.finding} (layer {record['layer']}, score {record['score']:g})."

    def picture(self) -> "Picture":
        """Draws the window over the nearest earlier stretch."""
        from .anomaly_figure import draw_anomaly

        return draw_anomaly(self.headline, self.record)

    def _repr_svg_(self) -> str:
        return self.picture()._repr_svg_()

    def __repr__(self) -> str:
        return "\n".join([self.headline, "", *self._describe_stretches()])

    def _describe_stretches(self) -> Iterator[str]:
        from .library import sparkline

        nearest = self.record["nearest"]
        both = np.array([*self.record["values"], *nearest["values"]])
        line = sparkline(both / (np.ptp(both) or 1))  # drawn together, so that they share one scale
        points = len(nearest["values"])
        for name, shape, stretch in (("now", line[:points], self.record), ("nearest", line[points:], nearest)):
            values = f"from {min(stretch['values']):g} to {max(stretch['values']):g}"
            yield f"{name:8} {shape}  {stretch['start']}..{stretch['end']}  {values}"
        yield f"Their points differ by {nearest['distance']:g}, as a root mean square."
