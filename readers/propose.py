"""Proposes settings for `tercet init`, from a file's columns, its step and its length."""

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
from .known_columns import find_future_columns, require_known_columns
from .reader import TickChunk, TickReader, open_tables
from .rows import RowReader
from .sources import Source, expand_sources, translate_errors
from .tables import LINE, SourceTable, normalise_name, text_column

_ROUND_STEPS = "100ms 1s 2s 5s 10s 15s 30s 1m 2m 3m 5m 6m 10m 15m 20m 30m 1h 2h 3h 4h 6h 8h 12h 1d 1w 2w 1mo 3mo 1y"
_ROUND_SPANS = list(map(Span.parse, _ROUND_STEPS.split()))
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|index|idx|record|row|seq|sequence|serial)\W*$"
    r"|^(?:#|no\.|nr\.?|unnamed: 0)$)|[a-z]I[dD]$"
)
_CALENDAR_NAMES = ("year", "quarter", "month", "week", "day", "weekday", "day of week", "day of year", "hour", "minute")
_MAX_CANDIDATES = 100
_ENOUGH_B_BARS = 5000
"""With this many to learn from, B can be coarser than the ticks. With twice as many, the horizon can be longer."""
_MAX_C_BARS_PER_SERIES = 250_000
"""Finer bars would only make mining slow."""
_SAMPLED_VALUES_PER_CHUNK = 20_000
_EXTREME_PERCENT = 5
_MIN_CROSSINGS = 30
_PERIODS = 10


class Proposal(NamedTuple):
    """Settings that suit a file, and the facts that they follow from."""

    columns: Columns
    guessed_value: bool
    """Whether the value is only the first of several columns that could be it."""
    other_numbers: list[str]
    """The other columns that could be the value, or covariates."""
    ahead: list[str]
    """Those of them that go on after the value ends, and so may be known in advance."""
    ticks: int
    series: int
    first_us: int
    last_us: int
    step: Span
    """The median time between a series' ticks, rounded up."""
    layers: Layers
    horizon: int
    b_bars: int
    """About how many B bars all the series have together."""
    warning: str | None
    """An outcome that warns of the first series' extremes, if those keep coming back."""


class _TickSummary(NamedTuple):
    ticks: int
    first_us: int
    last_us: int
    gaps_us: np.ndarray
    """A sample of the times between one tick of a series and its next."""
    values: np.ndarray
    """An even sample of the first series' values, in order of time."""


def propose(sources: list[Source], columns: Columns, feed: Feed, needs_known: bool = False) -> Proposal:
    """Reads the sources once, and returns settings for them. Those in `columns` are kept.

    With `needs_known`, a known input that no source has raises TercetError.
    """
    if needs_known and feed.known:
        sources = list(expand_sources(sources))  # a pipe can be read only once
        require_known_columns(open_tables(sources, columns), feed)
    guessed_value = False
    try:
        reader = TickReader(sources, columns, feed)
    except ValueNeededError as error:
        measurements = _find_measurements(error.table, error.indices, error.taken)
        if not measurements:
            raise
        guessed_value = True
        columns = columns.model_copy(update={"value": error.table.name(measurements[0])})
        reader = TickReader(sources, columns, feed)
    _refuse_counter(reader.row_readers[0], columns)

    summary = reader.read(_summarise)
    if not len(summary.gaps_us):
        raise TercetError("no series has ticks at two different times, so there is no step to go by")
    median_gap_us = float(np.median(summary.gaps_us))
    step = _round_up(median_gap_us)
    # The time that all the series cover together, without most of any long gaps.
    covered_us = min(median_gap_us * summary.ticks * 2, (summary.last_us - summary.first_us) * reader.series_count)
    finest = _round_up(max(step.us, covered_us / reader.series_count / _MAX_C_BARS_PER_SERIES))
    layers = _propose_layers(finest, covered_us)
    b_bars = min(int(covered_us / layers.step.us) + 1, summary.ticks)

    first = reader.row_readers[0]
    others = _find_measurements(first.table, first.spare_columns(CellKind.NUMBER), _key_columns(first))
    ahead = []
    if others and first.table.notes.has_skipped and not first.is_wide:  # rows without the value are skipped
        with translate_errors(first.table.label):
            ahead = find_future_columns(first.table, first.value_columns[0], others, first.newest_first)
    return Proposal(
        columns=_with_detected_columns(columns, reader.row_readers),
        guessed_value=guessed_value,
        other_numbers=list(map(first.table.name, others)),
        ahead=list(map(first.table.name, ahead)),
        ticks=summary.ticks,
        series=reader.series_count,
        first_us=summary.first_us,
        last_us=summary.last_us,
        step=step,
        layers=layers,
        horizon=2 if b_bars >= 2 * _ENOUGH_B_BARS else 1,
        b_bars=b_bars,
        warning=_propose_warning(summary.values),
    )


def _with_detected_columns(columns: Columns, readers: list[RowReader]) -> Columns:
    sentinels = sorted({sentinel for reader in readers for sentinel in reader.table.notes.sentinels})
    detected: dict[str, object] = {"missing": (*columns.missing, *sentinels)}
    if len(readers) == 1:  # several files may each name their columns in their own way
        [reader] = readers
        name = reader.table.name
        detected["time"] = ",".join(map(name, reader.time_parser.indices))
        detected["value"] = columns.value if reader.is_wide else name(reader.value_columns[0])
        if reader.series_columns:
            detected["series"] = ",".join(map(name, reader.series_columns))
    return columns.model_copy(update=detected)


def _key_columns(reader: RowReader) -> list[int]:
    return [*reader.time_parser.indices, *reader.series_columns]


def _refuse_counter(reader: RowReader, columns: Columns) -> None:
    """Raises TercetError if the value measures nothing, and was taken only for being the one column of numbers."""
    table = reader.table
    is_only_number = not (reader.spare_columns(CellKind.NUMBER) or columns.has_explicit_value or table.matches("value"))
    if is_only_number and not _find_measurements(table, reader.value_columns, _key_columns(reader)):
        raise TercetError(
            f"{table.label}: {table.describe(reader.value_columns)} is the only column of numbers, and looks like a "
            "counter, an id or a constant. To predict it all the same, name it with --value"
        )


def _find_measurements(table: SourceTable, candidates: list[int], keys: list[int]) -> list[int]:
    """Returns the candidates that are not row counters, ids or constants, with the doubtful ones last.

    `keys` are the columns of the time and the series.
    """
    candidates = candidates[:_MAX_CANDIDATES]
    with translate_errors(table.label):
        rows = next(table.chunks([*candidates, *keys]))
    series = [str(index) for index in keys if table.kinds[index] is CellKind.TEXT]
    times = [str(index) for index in keys if table.kinds[index] is not CellKind.TEXT]

    def is_measurement(index: int) -> bool:
        if _ID_NAME.search(table.columns[index]) or _is_constant(rows, str(index), series):
            return False
        integers = _integers(rows, index)
        if integers.null_count() > len(integers) / 2 or len(integers) < 3:
            return True
        return not (_is_counter(rows, integers, series) or _numbers_series(rows, str(index), integers, times))

    def is_doubtful(index: int) -> bool:
        """Returns whether it is part of the date, or keeps rising, as an uptime does but also a population."""
        steps = _integers(rows, index).diff().drop_nulls()
        keeps_rising = len(steps) >= max(len(rows) / 2, 3) and (steps > 0).sum() >= 0.95 * len(steps)
        return keeps_rising or normalise_name(table.columns[index]) in _CALENDAR_NAMES

    return sorted(filter(is_measurement, candidates), key=is_doubtful)


def _integers(rows: pl.DataFrame, index: int) -> pl.Series:
    return rows.select(text_column(index).str.strip_suffix(".0").cast(pl.Int64, strict=False)).to_series()


def _is_constant(rows: pl.DataFrame, column: str, series: list[str]) -> bool:
    """Returns whether a column never changes, or never within a series, as a station's height does not."""
    if rows[column].drop_nulls().n_unique() < min(len(rows), 2):
        return True
    return bool(series) and rows.n_unique([*series, column]) == rows.n_unique(series) < len(rows)


def _is_counter(rows: pl.DataFrame, integers: pl.Series, series: list[str]) -> bool:
    """Returns whether nearly all steps are equal and not zero, in the whole table or within each series."""
    within_series = rows.with_columns(number=integers).select(pl.col("number").diff().over(series or LINE)).to_series()
    for steps in (integers.diff(), within_series):
        commonest = steps.drop_nulls().mode().max()
        if commonest and (steps == commonest).mean() >= 0.9:  # type: ignore[operator]
            return True
    return False


def _numbers_series(rows: pl.DataFrame, column: str, integers: pl.Series, times: list[str]) -> bool:
    """Returns whether each integer comes once at most times, as a store's number does."""
    time_count = rows.n_unique(times) if times else len(rows)
    fills_grid = rows.n_unique([*times, column]) == len(rows) >= 0.7 * time_count * integers.n_unique()
    return fills_grid and 1 < time_count < len(rows)


def _summarise(chunks: Iterable[TickChunk]) -> _TickSummary:
    count = 0
    bounds_us = []
    gaps_us = []
    samples = []
    for ticks, _ in chunks:
        count += len(ticks)
        bounds_us += [int(ticks.time_us.min()), int(ticks.time_us.max())]
        gaps_us.append(_sample_gaps_us(ticks))
        rows = np.flatnonzero((ticks.series == 0) & ~np.isnan(ticks.values[:, 0]))
        samples.append(ticks[rows[:: len(rows) // _SAMPLED_VALUES_PER_CHUNK + 1]])
    sample = Ticks.join(samples)
    values = sample.values[np.argsort(sample.time_us, kind="stable"), 0]
    return _TickSummary(count, min(bounds_us), max(bounds_us), np.concatenate(gaps_us), values)


def _propose_warning(values: np.ndarray) -> str | None:
    """Looks at the longer tail. A price or a growing count is extreme in one or two periods only, and gets none."""
    if len(values) < _MIN_CROSSINGS:
        return None
    low, median, high = np.percentile(values, [_EXTREME_PERCENT, 50, 100 - _EXTREME_PERCENT])
    is_upward = 2 * (high - median) >= median - low  # peaks are the usual worry, so dips must stand out
    is_beyond = values > high if is_upward else values < low
    crossings = np.count_nonzero(is_beyond[1:] & ~is_beyond[:-1])
    periods = sum(period.any() for period in np.array_split(is_beyond, _PERIODS))
    if crossings < _MIN_CROSSINGS or 2 * periods <= _PERIODS:
        return None
    return f"rises_above:p{100 - _EXTREME_PERCENT}" if is_upward else f"falls_below:p{_EXTREME_PERCENT}"


def _sample_gaps_us(ticks: Ticks) -> np.ndarray:
    has_target = ~np.isnan(ticks.values[:, 0])
    ticks = ticks[has_target]
    ticks = ticks[np.lexsort((ticks.time_us, ticks.series))]
    gaps_us = np.diff(ticks.time_us)[np.diff(ticks.series) == 0]
    gaps_us = gaps_us[gaps_us > 0]
    return gaps_us[:: len(gaps_us) // 1000 + 1].copy()


def _round_up(length_us: float) -> Span:
    """Returns the next round span, with room for jitter and for months of 31 days."""
    return next((span for span in _ROUND_SPANS if span.us >= 0.95 * length_us), _ROUND_SPANS[-1])


def _propose_layers(c: Span, covered_us: float) -> Layers:
    """Makes B 2 to 5 times C if that leaves enough B bars, and A 4 to 8 times B."""

    def round_multiples(base: Span, low: int, high: int) -> list[Span]:
        return [span for span in _ROUND_SPANS if low <= span.count_of(base) <= high and span.is_tiled_by(base)]

    b = next((span for span in round_multiples(c, 2, 5) if covered_us / span.us >= _ENOUGH_B_BARS), c)
    a = next(iter(round_multiples(b, 4, 8)), Span(4 * b.us, 4 * b.months, b.origin_us))
    return Layers((a,), (b,), (c,))
