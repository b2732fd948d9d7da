"""`tercet search`: reads what is to be searched and the example, and reports the nearest stretches."""

import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from ..models.bars import Bars
from ..models.bars.aggregate import coarsen
from ..models.history import History
from ..models.matches.search import Stretch, describe_matches, find_nearest, stretch_at
from ..models.matches.table import SearchTable, check_step, compared_bars
from ..reports.matches import SearchResult
from ..schemas.errors import TercetError, first_error, list_names
from ..schemas.settings import Columns, Feed, Layout, Options
from ..schemas.settings.base import flag
from ..schemas.settings.layout import Layers
from ..schemas.time import Span, iso, parse_time
from ..schemas.watches import MAX_EXAMPLE_BARS, Comparison, Example
from .period import STRETCH

Model = TypeVar("Model", bound=BaseModel)

_MAX_MATCHES = 100_000
_MAX_NUMBERS_FILE_BYTES = 1 << 20
_NO_BARS = range(0)


class SearchLimits(BaseModel):
    """How many matches are wanted, from where, and how much of what followed them."""

    top: int = Field(10, ge=1, le=_MAX_MATCHES)
    within: float = Field(np.inf, ge=0)
    among: str = "*"
    ahead: int | None = Field(None, ge=0, le=MAX_EXAMPLE_BARS)


def validated(model: type[Model], given: Mapping[str, Any], whole: str = "--like") -> Model:
    """Builds a model from the values that are not None. Raises TercetError that names the flag at fault."""
    try:
        return model.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        place = error.errors()[0]["loc"]
        name = flag(str(place[0])) if place and place[0] not in ("values", "name") else whole
        raise TercetError(first_error(error, name)) from None


class SearchSource(NamedTuple):
    """Bars that are ready to be searched, and how they were made."""

    table: SearchTable
    comparison: Comparison
    layout: Layout
    """Its C bars are those of the table."""
    columns: Columns

    @classmethod
    def of_files(cls, sources: Sequence[Any], method: Mapping[str, Any], options: Options) -> Self:
        """Reads files or frames. `method` has the `step`, `compare` and `warp` that were given."""
        from ..readers import expand_sources

        sources = list(expand_sources(sources))  # a pipe can be read only once
        layout, columns = layout_for_files(sources, method.get("step"), options)
        comparison = _comparison(method, layout, options)
        return cls(_read_table(sources, columns, layout, comparison), comparison, layout, columns)

    @classmethod
    def of_parts(
        cls, parts: Iterable[tuple[list[str], Bars]], layout: Layout, method: Mapping[str, Any], options: Options
    ) -> Self:
        """Takes the C bars of a layout, and merges them if `method` has a longer step.

        Each part has the names and the bars of some series, and is let go of once what is compared has been taken.
        """
        comparison = _comparison(method, layout, options)
        searched = _searched_layout(layout, comparison)
        names: list[str] = []
        kept = [_compared(Bars.none(len(layout.channels)), layout, searched, comparison)]
        for own_names, bars in parts:
            kept.append(_compared(bars, layout, searched, comparison))
            kept[-1].series[:] += len(names)
            names += own_names
        bars = Bars.gather(kept.pop() for _ in range(len(kept)))
        # By name, as a file's are, since a tie goes to the first.
        bars.series[:] = np.argsort(sorted(range(len(names)), key=names.__getitem__))[bars.series]
        return cls(
            SearchTable.of(sorted(names), bars, searched, comparison), comparison, searched, options.get(Columns)
        )

    @classmethod
    def of_comparison(cls, history: History, layout: Layout, comparison: Comparison, columns: Columns) -> Self:
        """The same, for a history and a comparison that is already made."""
        searched = _searched_layout(layout, comparison)
        bars = _compared(history.bars, layout, searched, comparison)
        return cls(SearchTable.of(list(history.series), bars, searched, comparison), comparison, searched, columns)

    def example(self, like: Any) -> tuple[Example, range]:
        """Returns the example that `--like` gives and, if it is a stretch of these series, its bars.

        Unless `--max-gap` was given, its `max_gap` is its own longest gap.
        """
        bars = _NO_BARS
        gap_us = 0
        if isinstance(like, os.PathLike):
            origin = str(like)
            values, gap_us = self._values_of_file(like)
        elif not isinstance(like, str):
            is_frame = hasattr(like, "columns")
            origin = "a frame" if is_frame else "a list of numbers"
            values, gap_us = self._values_of_table(like) if is_frame else (_as_numbers(like), 0)
        elif match := STRETCH.fullmatch(like):
            origin, bars = self._find_stretch(match["series"], match["start"], match["end"])
            values = self.table.values[:, bars.start : bars.stop].T
            gap_us = self.table.longest_gap_us(bars)
        elif (numbers := _parse_numbers(like)) is not None:
            origin = "a list of numbers"
            values = numbers
        else:
            origin = like
            values, gap_us = self._values_of_file(like)
        given = dict(self.comparison, values=values.tolist(), origin=origin)
        if gap_us and self.comparison.max_gap:
            raise TercetError(f"--like: the example has a gap of {Span(gap_us)}, which is longer than --max-gap")
        if gap_us:
            given["max_gap"] = Span(gap_us)
        return validated(Example, given), bars

    def table_for(self, example: Example) -> SearchTable:
        """Returns the table in which matches may span the gaps that the example allows."""
        return self.table.spanning(example.max_gap.us) if example.max_gap else self.table

    def search(self, like: Any, limits: SearchLimits) -> SearchResult:
        """Returns the stretches that are nearest to an example."""
        example, own_bars = self.example(like)
        length = len(example.values)
        ahead = length if limits.ahead is None else limits.ahead
        table = self.table_for(example)
        found = find_nearest(table, example, own_bars, limits.among, limits.top, limits.within)
        stretches = [stretch_at(table, first, length, ahead) for first in found.firsts.tolist()]
        own = stretch_at(table, own_bars.start, length, ahead) if own_bars else example_stretch(example)
        records = describe_matches(table, found, stretches)
        return SearchResult(example, own, records, stretches, found.windows, found.median_distance)

    def _find_stretch(self, series: str | None, start: str, end: str) -> tuple[str, range]:
        """Returns a stretch spelled out, and its bars."""
        table = self.table
        if series is None and len(table.names) != 1:
            raise TercetError(
                f"--like: say which series, as in NAME@{start}..{end}. There are {list_names(table.names)}"
            )
        series = series or table.names[0]
        start_us = parse_time(start, self.layout.timezone)
        end_us = parse_time(end, self.layout.timezone)
        if end_us <= start_us:
            raise TercetError(f"--like: the end, {end}, must come after the start")
        bars = table.between(series, start_us, end_us)
        if not bars:
            raise TercetError(f"--like: {series!r} has no bars from {iso(start_us)} to {iso(end_us)}")
        first_us = int(table.starts_us(np.array([bars[0]]))[0])
        return f"{series}@{iso(first_us)}..{iso(int(table.ends_us[bars[-1]]))}", bars

    def _values_of_file(self, path: str | os.PathLike[str]) -> tuple[np.ndarray, int]:
        if not os.path.isfile(path):  # noqa: PTH113  (Path raises for text that is too long to be a name)
            raise TercetError(
                f"--like: {str(path)[:100]!r} is not a file, a list of numbers such as 1,5,2, or a stretch such as "
                "NAME@2024-03-01T06:00..2024-03-01T18:00"
            )
        numbers = None
        if Path(path).stat().st_size <= _MAX_NUMBERS_FILE_BYTES:
            numbers = _parse_numbers(Path(path).read_text("utf-8-sig", "replace"), len(self.table.values))
        return self._values_of_table(path) if numbers is None else (numbers, 0)

    def _values_of_table(self, source: Any) -> tuple[np.ndarray, int]:
        """Reads an example that has times, as the searched files are read. Returns its longest gap too."""
        table = _read_table([source], self.columns, self.layout, self.comparison)
        if len(table.names) > 1:
            raise TercetError(f"--like: the example must be one series, but it has {list_names(table.names)}")
        return table.values.T, table.longest_gap_us(range(len(table.ends_us)))


def example_stretch(example: Example) -> Stretch:
    """Returns an example's values, with nothing after them."""
    values = np.array(example.values)
    return Stretch(values, values[:0])


def layout_for_files(sources: Sequence[Any], step: str | None, options: Options) -> tuple[Layout, Columns]:
    """Returns a layout whose bars are `step` long, or else as long as the C of `--layers`, or the files' own step."""
    columns = options.get(Columns)
    if step is None and "layers" in options.given:
        step = str(options.get(Layout).layers.finest)
    elif step is None:
        from ..readers.propose import propose

        with redirect_stderr(io.StringIO()):  # the reader's notes come again when the bars are read
            step = str(propose(list(sources), columns, options.get(Feed)).step)
    return Layout.of_step(step, options), columns


def _comparison(method: Mapping[str, Any], layout: Layout, options: Options) -> Comparison:
    """Channels and gaps count only if this command names them: those in `tercet.toml` were chosen for mining."""
    explicit = Options({name: options.given[name] for name in ("channels", "max_gap") if name in options.explicit})
    own = {channel.name: channel for channel in layout.channels}
    given = {
        "step": method.get("step") or layout.layers.finest,
        "channels": [own.get(channel.name, channel) for channel in explicit.get(Feed).channels],
        "max_gap": explicit.given.get("max_gap"),
    }
    return validated(Comparison, {**method, **given})


def _searched_layout(collected: Layout, comparison: Comparison) -> Layout:
    check_step(comparison, collected)
    return collected.model_copy(update={"layers": Layers(*[(comparison.step,)] * 3)})


def _compared(bars: Bars, collected: Layout, searched: Layout, comparison: Comparison) -> Bars:
    if comparison.step != collected.layers.finest:
        bars = coarsen(bars.without_marks(), searched)
    return compared_bars(bars, searched, comparison)


def _read_table(sources: Sequence[Any], columns: Columns, layout: Layout, comparison: Comparison) -> SearchTable:
    from ..readers import read_bars  # polars is slow to import, and the bars topic needs none

    read = read_bars(sources, columns, layout, reduce=lambda bars: compared_bars(bars, layout, comparison))
    return SearchTable.of(read.names, read.bars, layout, comparison)


def _parse_numbers(text: str, channels: int = 1) -> np.ndarray | None:
    """Reads one line of numbers, or a line for each bar with a number for each channel. Returns None for other text."""
    lines = text.strip().strip("[]").splitlines()
    try:
        rows = [[float(word) for word in re.split(r"[\s,;]+", line.strip(" \t,;"))] for line in lines if line.strip()]
    except ValueError:
        return None
    if len(rows) == 1:
        return _as_numbers(rows[0])
    return _as_numbers(rows) if rows and all(len(row) == channels for row in rows) else None


def _as_numbers(given: Any) -> np.ndarray:
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        values = np.empty(())
    if values.ndim not in (1, 2) or not np.isfinite(values).all():
        raise TercetError("--like: the example must be finite numbers, shaped (bars) or (bars, channels)")
    return values if values.ndim == 2 else values[:, None]
