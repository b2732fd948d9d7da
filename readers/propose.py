"""Proposes settings for a file, from its columns, its step and its length."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from ..models.bars import Ticks
from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed
from ..schemas.settings.layout import Layers
from ..schemas.time import Span
from .cells import CellKind
from .columns import ValueNeededError
from .formats import reading
from .reader import Chunk, TickReader
from .rows import RowReader
from .sources import Source
from .tables import LINE, SourceTable, plain

_ROUND = "100ms 1s 2s 5s 10s 15s 30s 1m 2m 3m 5m 6m 10m 15m 20m 30m 1h 2h 3h 4h 6h 8h 12h 1d 1w 2w 1mo 3mo 1y"
_ROUND_SPANS = list(map(Span.parse, _ROUND.split()))
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|index|idx|record|row|seq|sequence|serial)\W*$"
    r"|^(?:#|no\.|nr\.?|unnamed: 0)$)|[a-z]I[dD]$"
)
_CALENDAR_NAMES = ("year", "quarter", "month", "week", "day", "weekday", "day of week", "day of year", "hour", "minute")
_MOST_CANDIDATES = 100
_ENOUGH_DECISIONS = 5000
"""With so many to learn from, B can be coarser than the ticks, and the horizon longer."""
_MOST_C_BARS = 250_000
"""Of one series. Finer bars would only make mining slow."""


class Proposal(NamedTuple):
    columns: Columns
    guessed_value: bool
    other_numbers: list[str]
    """The columns that could be the value, or covariates."""
    ticks: int
    series: int
    first_us: int
    last_us: int
    step: Span
    """The usual time between a series' ticks, rounded up."""
    layers: Layers
    horizon: int
    b_bars: int
    """About how many there are, in all series."""


def propose(sources: list[Source], columns: Columns, feed: Feed) -> Proposal:
    guessed_value = False
    try:
        reader = TickReader(sources, columns, feed)
    except ValueNeededError as needed:
        readings = _readings(needed.table, needed.indices, needed.taken)
        if not readings:
            raise
        columns = columns.model_copy(update={"value": needed.table.name(readings[0])})
        guessed_value = True
        reader = TickReader(sources, columns, feed)
    _refuse_bookkeeping(reader.parts[0], columns)
    count, ends, gaps = reader.read(_summarise)
    if not any(map(len, gaps)):
        raise TercetError("no series has ticks at two different times, so there is no step to go by")
    usual_us = float(np.median(np.concatenate(gaps)))
    covered_us = min(usual_us * count * 2, (max(ends) - min(ends)) * reader.series_count)
    step = _at_least(usual_us)
    layers = _layers(_at_least(max(step.us, covered_us / reader.series_count / _MOST_C_BARS)), covered_us)
    b_bars = min(int(covered_us / layers.step.us) + 1, count)

    part = reader.parts[0]
    table = part.table
    codes = sorted({code for each in reader.parts for code in each.table.notes.codes})
    found: dict[str, object] = {"missing": (*columns.missing, *codes)}
    if len(reader.parts) == 1:  # several files may each spell their columns in their own way
        found["time"] = ",".join(map(table.name, part.times.indices))
        found["value"] = columns.value if part.is_wide else table.name(part.values[0])
        found |= {"series": ",".join(map(table.name, part.series))} if part.series else {}
    spare = [index for index in table.of_kind(CellKind.NUMBER) if index not in part.used]
    others = list(map(table.name, _readings(table, spare, [*part.times.indices, *part.series])))
    return Proposal(
        columns=columns.model_copy(update=found),
        guessed_value=guessed_value,
        other_numbers=others,
        ticks=count,
        series=reader.series_count,
        first_us=min(ends),
        last_us=max(ends),
        step=step,
        layers=layers,
        horizon=2 if b_bars >= 2 * _ENOUGH_DECISIONS else 1,
        b_bars=b_bars,
    )


def _refuse_bookkeeping(part: RowReader, columns: Columns) -> None:
    """The reader takes a file's only column of numbers, whatever it holds."""
    table = part.table
    spare = [index for index in table.of_kind(CellKind.NUMBER) if index not in part.used]
    is_only_one = not (spare or columns.has_explicit_value or table.matches("value"))
    if is_only_one and not _readings(table, part.values, [*part.times.indices, *part.series]):
        raise TercetError(
            f"{table.label}: {table.listed(part.values)} is the only column of numbers, and looks like a counter, an "
            "id or a constant. To predict it all the same, name it with --value"
        )


def _readings(table: SourceTable, candidates: list[int], taken: list[int]) -> list[int]:
    """The columns that measure something: not row counters, ids or constants. The doubtful ones come last."""
    candidates = candidates[:_MOST_CANDIDATES]
    with reading(table.label):
        rows = next(table.chunks([*candidates, *taken]))
    labels = [str(index) for index in taken if table.kinds[index] is CellKind.TEXT]
    times = [str(index) for index in taken if table.kinds[index] is not CellKind.TEXT]

    def whole_numbers(index: int) -> pl.Series:
        return rows[str(index)].cast(pl.String).str.strip_chars().str.strip_suffix(".0").cast(pl.Int64, strict=False)

    def is_doubtful(index: int) -> bool:
        """A part of the date, or a whole number that keeps rising, as an uptime does but also a population."""
        steps = whole_numbers(index).diff().drop_nulls()
        keeps_rising = len(steps) >= max(len(rows) / 2, 3) and (steps > 0).sum() >= 0.95 * len(steps)
        return keeps_rising or plain(table.columns[index]) in _CALENDAR_NAMES

    def is_reading(index: int) -> bool:
        cells = pl.col(str(index))
        if _ID_NAME.search(table.columns[index]) or rows.select(cells.drop_nulls().n_unique()).item() < min(
            len(rows), 2
        ):
            return False
        if labels and rows.n_unique([*labels, str(index)]) == rows.n_unique(labels) < len(rows):
            return False  # fixed for each series, as a station's height is
        whole = whole_numbers(index)
        if whole.null_count() > len(whole) / 2 or len(whole) < 3:
            return True
        by_series = rows.with_columns(whole=whole).select(pl.col("whole").diff().over(labels or LINE)).to_series()
        for steps in (whole.diff(), by_series):
            step = steps.drop_nulls().mode().max()
            if step and (steps == step).mean() >= 0.9:  # type: ignore[operator]
                return False
        # A store's number comes once at each time.
        moments = rows.n_unique(times) if times else len(rows)
        names_series = rows.n_unique([*times, str(index)]) == len(rows) >= 0.7 * moments * whole.n_unique()
        return not (names_series and 1 < moments < len(rows))

    return sorted(filter(is_reading, candidates), key=is_doubtful)


def _summarise(chunks: Iterable[Chunk]) -> tuple[int, list[int], list[np.ndarray]]:
    """The number of ticks, and each chunk's first and last times and sample of gaps."""
    count = 0
    ends = []
    gaps = []
    for ticks, _ in chunks:
        count += len(ticks)
        ends += [int(ticks.time_us.min()), int(ticks.time_us.max())]
        gaps.append(_gaps_us(ticks))
    return count, ends, gaps


def _gaps_us(ticks: Ticks) -> np.ndarray:
    """A sample of the times between one tick of a series and its next."""
    ticks = ticks[~np.isnan(ticks.values[:, 0])]
    ticks = ticks[np.lexsort((ticks.time_us, ticks.series))]
    gaps = np.diff(ticks.time_us)[np.diff(ticks.series) == 0]
    gaps = gaps[gaps > 0]
    return gaps[:: len(gaps) // 1000 + 1].copy()


def _at_least(us: float) -> Span:
    """With room for jitter, and for months of 31 days."""
    return next((span for span in _ROUND_SPANS if span.us >= 0.95 * us), _ROUND_SPANS[-1])


def _layers(c: Span, covered_us: float) -> Layers:
    def multiples(span: Span, least: int, most: int) -> list[Span]:
        return [each for each in _ROUND_SPANS if least <= each.count_of(span) <= most and each.is_tiled_by(span)]

    b = next((span for span in multiples(c, 2, 5) if covered_us / span.us >= _ENOUGH_DECISIONS), c)
    a = next(iter(multiples(b, 4, 8)), Span(4 * b.us, 4 * b.months, b.origin_us))
    return Layers((a,), (b,), (c,))
