"""The result of a search by example, as text and as a picture."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..models.matches.search import Stretch, make_query, normalised
from ..schemas.errors import TercetError
from ..schemas.time import DAY_US
from ..schemas.watches import Example, Watch

if TYPE_CHECKING:
    from .style import Picture

_COMPARED = {"shape": "shape", "size": "shape and size", "level": "shape, size and level"}
_WEAK_MATCH = 0.5  # as a share of the median distance
_LATEST_SHOWN = 3
_RANKS_SHOWN = (1, 3, 10, 30, 100)


def describe_example(example: Example) -> str:
    """Says in a few words what an example is, and how it is compared."""
    channels = f" in {', '.join(example.columns)}" if example.channels else ""
    gaps = f", across gaps of up to {example.max_gap}" if example.max_gap else ""
    return f"{len(example.values):,} bars of {example.step}{channels}, by {_COMPARED[example.compare]}{gaps}"


@dataclass(frozen=True, repr=False)
class MatchReport:
    """Some matches of one example. It prints as text, and shows as a picture in a notebook."""

    example: Example
    example_stretch: Stretch
    records: list[dict[str, Any]]
    """The matches, as the command prints them."""
    stretches: list[Stretch]
    """The values of each match, and those that followed."""

    def picture(self) -> "Picture":
        """Draws the matches over the example, with what followed each."""
        from .match_figure import draw_matches  # matplotlib is slow to import

        query = make_query(self.example)
        labels = [f"{record['series']}  {record['start']}  {record['distance']:.2f}" for record in self.records]
        matches = [normalised(stretch, query) for stretch in self.stretches]
        title = f"Like {self.example.origin}: {describe_example(self.example)}"
        return draw_matches(title, self.example, normalised(self.example_stretch, query), matches, labels)

    def _repr_svg_(self) -> str:
        return self.picture()._repr_svg_()


@dataclass(frozen=True, repr=False)
class SearchResult(MatchReport):
    """The result of `search`: the matches, nearest first."""

    windows: int
    """How many stretches were compared."""
    median_distance: float
    frame: Any = None
    """The records as a frame."""

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"Compared {self.windows:,} stretches with {describe_example(self.example)}."
        if not self.windows:
            yield "No other stretch is that long without a gap."
        elif not self.records:
            yield "None matches."
        elif self.median_distance > 0:
            nearest = self.records[0]["distance"]
            yield f"The nearest is at distance {nearest:.2f}, and a typical one at {self.median_distance:.2f}."
            if nearest > _WEAK_MATCH * self.median_distance:
                yield "So even the nearest is not much like the example."
        changes = np.array([record["followed"]["change"] for record in self.records if record["followed"]])
        if len(changes):
            ahead = max(len(stretch.following) for stretch in self.stretches)
            yield (
                f"Up to {ahead:,} bars later, the value was higher after {(changes > 0).sum()} of the matches, "
                f"and lower after {(changes < 0).sum()}."
            )


@dataclass(frozen=True, repr=False)
class MatchExplanation(MatchReport):
    """Why a watch matched: its one record, with the stretch beside the example."""

    within: float

    def __repr__(self) -> str:
        from .library import sparkline

        (record,) = self.records
        query = make_query(self.example)
        matched = normalised(self.stretches[0], query)[: len(query.points)]
        lines = [
            f"{record['series']} from {record['start']} to {record['time']} matched {record['watch']}, at distance "
            f"{record['distance']:.3f}. Its limit is {self.within:g}.",
            f"The example is {self.example.origin}: {describe_example(self.example)}.",
        ]
        for channel, name in enumerate(self.example.columns):
            example = self.example_stretch.values[:, channel]
            match = self.stretches[0].values[:, channel]
            lines += [
                "",
                name,
                f"  example  {sparkline(query.points[:, channel])}  {example.min():g} to {example.max():g}",
                f"  match    {sparkline(matched[:, channel])}  {match.min():g} to {match.max():g}",
            ]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class WatchTrial:
    """A new watch, and how it would have fired on a history. It prints as text."""

    watch: Watch
    records: list[dict[str, Any]]
    """The matches that it would have written, but for the example's own."""
    bars: int
    """How many bars of history it was tried on."""
    distances: list[float]
    """Those of the history's nearest stretches, in order."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the watch to a file, as one line of JSON."""
        try:
            Path(path).write_text(self.watch.model_dump_json() + "\n", encoding="utf-8")
        except OSError as error:
            raise TercetError(f"cannot write the watch {path}: {error.strerror}") from None

    def __repr__(self) -> str:
        count = len(self.records)
        history = f"{self.bars:,} bars of history"
        lines = [describe_watch(self.watch)]
        if count:
            times = "once" if count == 1 else f"{count:,} times"
            days = self.bars / count * self.watch.step.us / DAY_US
            every = f"{days:,.0f}" if days >= 100 else f"{days:.3g}"
            lines.append(f"In {history} it would have fired {times}, or once in {every} days of one series.")
            lines += [
                f"  {record['series']} at {record['time']}, distance {record['distance']:.2f}"
                for record in self.records[-_LATEST_SHOWN:]
            ]
        else:
            lines.append(f"In {history} it would not have fired.")
        ranks = [rank for rank in _RANKS_SHOWN if rank <= len(self.distances)]
        if ranks:
            choices = ", ".join(f"{rank} within {self.distances[rank - 1]:.2f}" for rank in ranks)
            lines.append(f"For another threshold, the history has {choices}.")
        return "\n".join(lines)


def describe_watch(watch: Watch) -> str:
    """Says in one line what a watch looks for."""
    among = "" if watch.among == "*" else f", among {watch.among}"
    return f"{watch.name}: {describe_example(watch)}, within {watch.within:g} of {watch.origin}{among}."
