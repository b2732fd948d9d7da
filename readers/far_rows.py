"""Finds the few rows of a series whose year is mistyped, which puts them far from all its other rows.

Distance alone is weak evidence, as series have real gaps. So a row is left out only if another year would put it
next to its neighbours in the file, or if it is remote by every measure that the series itself gives.

The ticks are not kept. They are summarised as runs: consecutive rows of one series with no jump in time between them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..models.bars import Ticks
from ..models.jit import kernel
from ..schemas.time import DAY_US, HOUR_US, YEAR_US

_MAX_SHORT_RUN = 5
_JUMP_US = YEAR_US // 2
_REMOTE_US = 5 * YEAR_US
_LONG_WEEKEND_US = 4 * DAY_US
_MAX_RUNS = 1 << 18

_RUN = np.dtype(
    [
        ("series", np.int64),
        ("count", np.int64),
        # The times of its first and last rows, and its extremes.
        ("first", np.int64),
        ("last", np.int64),
        ("earliest", np.int64),
        ("latest", np.int64),
        # How many of its steps go forward in time, and how many go back.
        ("rises", np.int64),
        ("falls", np.int64),
        # Where its first and last rows are.
        ("source", np.int64),
        ("line", np.int64),
        ("last_source", np.int64),
        ("last_line", np.int64),
    ]
)


class FarRows(NamedTuple):
    """Rows of one series that lie together, far from the rest of it."""

    series: int
    earliest_us: int
    latest_us: int
    rows: int
    source: int
    line: int
    time_us: int
    """The time of the first of them, which is at `line`."""
    is_mistyped: bool
    """False if they may follow a real gap. They are then kept, with a warning."""
    lines: range | None = None
    """Their lines in the source, if good rows of the series may have the same times."""


class FarRowFinder:
    """Summarises every tick, in the order of the sources, and then finds the far rows."""

    def __init__(self) -> None:
        self._buffer = np.empty(0, _RUN)
        self._run_count = 0
        self._open_runs = np.empty(0, np.int64)
        """The index of each series' latest run, or -1."""
        self._run_limit = _MAX_RUNS
        self._knows_order = True
        """False once runs have been merged, which loses their order in the file."""

    @property
    def _runs(self) -> np.ndarray:
        return self._buffer[: self._run_count]

    def add(self, ticks: Ticks, series_count: int, source: int, lines: np.ndarray) -> None:
        """Adds the next chunk of ticks, which are at these lines of this source."""
        self._open_runs = np.append(self._open_runs, np.full(series_count - len(self._open_runs), -1))
        needed = self._run_count + len(ticks)
        if needed > len(self._buffer):
            grown = np.empty(2 * needed, _RUN)
            grown[: self._run_count] = self._runs
            self._buffer = grown
        self._run_count = _extend_runs(
            self._buffer, self._run_count, self._open_runs, ticks.series, ticks.time_us, source, lines
        )
        if self._run_count > self._run_limit:  # in a shuffled file, most rows start a run
            self._compact()

    def may_share_times(self) -> bool:
        """Returns False if each series' times only rise or only fall, so that no two of its rows share one."""
        runs = self._runs
        if not self._knows_order or (np.maximum(runs["rises"], runs["falls"]) < runs["count"] - 1).any():
            return True
        runs = runs[np.lexsort((runs["earliest"], runs["series"]))]
        overlaps = (np.diff(runs["series"]) == 0) & (runs["earliest"][1:] <= runs["latest"][:-1])
        return bool(overlaps.any())

    def last_times_us(self, dropped: list[FarRows]) -> np.ndarray:
        """Returns the time of each series' latest tick, not counting the dropped rows."""
        runs = self._runs
        ends = Ticks(runs["series"], runs["latest"], np.empty((len(runs), 0)))
        ends = drop_far_rows(dropped, ends, runs["source"], runs["line"])
        times_us = np.full(len(self._open_runs), np.iinfo(np.int64).min)
        np.maximum.at(times_us, ends.series, ends.time_us)
        return times_us

    def find(self) -> list[FarRows]:
        """Returns the far rows of all series, in the order of the sources."""
        if self._run_count == len(self._open_runs):  # each series is one run
            return []
        covered, _ = _merge(self._runs[self._runs["count"] > _MAX_SHORT_RUN], 0)
        far_rows = [rows for runs in self._runs_by_series() for rows in self._find_in_series(runs, covered)]
        return sorted(far_rows, key=lambda rows: (rows.source, rows.line))

    def _find_in_series(self, runs: np.ndarray, covered: np.ndarray) -> Iterator[FarRows]:
        """Yields one series' far rows. `covered` has the periods in which any series has a long run."""
        max_short = min(_MAX_SHORT_RUN, runs["count"].sum() // 5)
        if len(runs) == 1 or (runs["count"].min() > max_short and _is_sorted(runs)):
            return
        is_isolated = _distance_us(runs, covered) > 0  # where another series has data, a lone row may be real
        is_remote, is_doubtful = _find_remote(runs, max_short, self._knows_order)
        is_mistyped = is_remote & is_isolated
        is_displaced = np.zeros(len(runs), bool)
        if self._knows_order:
            is_mistyped |= _fits_another_year(runs, max_short, is_isolated)
            is_displaced = _find_displaced(runs, is_mistyped)
            is_mistyped |= is_displaced
        for index in np.flatnonzero(is_mistyped | (is_doubtful & is_isolated)):
            run = runs[index]
            yield FarRows(
                series=int(run["series"]),
                earliest_us=int(run["earliest"]),
                latest_us=int(run["latest"]),
                rows=int(run["count"]),
                source=int(run["source"]),
                line=int(run["line"]),
                time_us=int(run["first"]),
                is_mistyped=bool(is_mistyped[index]),
                lines=range(run["line"], run["last_line"] + 1) if is_displaced[index] else None,
            )

    def _compact(self) -> None:
        merged = np.concatenate([_merge(runs, _JUMP_US)[0] for runs in self._runs_by_series()])
        self._run_count = len(merged)
        self._runs[:] = merged
        self._open_runs[:] = -1
        self._run_limit = max(self._run_limit, 2 * self._run_count)
        self._knows_order = False

    def _runs_by_series(self) -> list[np.ndarray]:
        runs = self._runs[np.argsort(self._runs["series"], kind="stable")]
        return np.split(runs, np.flatnonzero(np.diff(runs["series"])) + 1)


def drop_far_rows(far_rows: list[FarRows], ticks: Ticks, source: int | np.ndarray, lines: np.ndarray) -> Ticks:
    """Returns the ticks that are not among these rows. `source` and `lines` say where the ticks are."""
    # One row of a wide table is far in many series, which are dropped in one pass.
    series_by_extent: dict[tuple[int, int, int, range | None], list[int]] = {}
    for rows in far_rows:
        series_by_extent.setdefault((rows.earliest_us, rows.latest_us, rows.source, rows.lines), []).append(rows.series)
    is_kept = np.ones(len(ticks), bool)
    for (earliest_us, latest_us, far_source, far_lines), series in series_by_extent.items():
        is_within = (ticks.time_us >= earliest_us) & (ticks.time_us <= latest_us)
        if far_lines:
            is_within &= (source == far_source) & (lines >= far_lines.start) & (lines < far_lines.stop)
        within = np.flatnonzero(is_within)
        is_kept[within[np.isin(ticks.series[within], series)]] = False
    return ticks[is_kept]


@kernel
def _extend_runs(
    runs: np.ndarray,
    run_count: int,
    open_runs: np.ndarray,
    series: np.ndarray,
    times_us: np.ndarray,
    source: int,
    lines: np.ndarray,
) -> int:
    """Adds each tick to its series' open run, or starts a new one. Returns the new number of runs."""
    for row in range(len(times_us)):
        time_us = times_us[row]
        index = open_runs[series[row]]
        if index < 0 or abs(time_us - runs[index]["last"]) > _JUMP_US:
            index = run_count
            run_count += 1
            open_runs[series[row]] = index
            run = runs[index]
            run["series"] = series[row]
            run["first"] = run["last"] = run["earliest"] = run["latest"] = time_us
            run["count"] = run["rises"] = run["falls"] = 0
            run["source"] = source
            run["line"] = lines[row]
        run = runs[index]
        run["rises"] += time_us > run["last"]
        run["falls"] += time_us < run["last"]
        run["last"] = time_us
        run["earliest"] = min(run["earliest"], time_us)
        run["latest"] = max(run["latest"], time_us)
        run["count"] += 1
        run["last_source"] = source
        run["last_line"] = lines[row]
    return run_count


def _merge(runs: np.ndarray, max_gap_us: float) -> tuple[np.ndarray, np.ndarray]:
    """Joins runs that are at most this far apart in time. Returns the groups by time, and the group of each run."""
    if not len(runs):
        return runs, np.empty(0, np.int64)
    order = np.argsort(runs["earliest"], kind="stable")
    runs = runs[order]
    is_start = np.r_[True, runs["earliest"][1:] - np.maximum.accumulate(runs["latest"])[:-1] > max_gap_us]
    starts = np.flatnonzero(is_start)
    groups = runs[starts]
    groups["latest"] = np.maximum.reduceat(runs["latest"], starts)
    groups["count"] = np.add.reduceat(runs["count"], starts)
    return groups, (np.cumsum(is_start) - 1)[np.argsort(order)]


def _distance_us(runs: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the time from each run to the nearest of these sorted, disjoint groups. An overlap is negative."""
    following = np.searchsorted(groups["earliest"], runs["latest"], side="right")
    to_next = np.r_[groups["earliest"], np.inf][following] - runs["latest"]
    to_previous = runs["earliest"] - np.r_[-np.inf, groups["latest"]][following]
    return np.minimum(to_next, to_previous)


def _is_sorted(runs: np.ndarray) -> bool:
    """Returns whether the runs follow each other in time, forwards or backwards."""
    steps = np.diff(np.column_stack([runs["first"], runs["last"]]).ravel())
    return bool((steps >= 0).all() or (steps <= 0).all())


def _find_remote(runs: np.ndarray, max_short: int, knows_order: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns which runs are too far from the rest to follow a real gap, and which are far enough for a warning."""
    groups, _ = _merge(runs, _REMOTE_US)
    main = groups[groups["count"].argmax()]
    span_us = main["latest"] - main["earliest"]
    step_us = span_us / max(main["count"] - 1, 1)

    def is_beyond(gap_us: float) -> np.ndarray:
        groups, group_of_run = _merge(runs, gap_us)
        is_far = groups["count"][group_of_run] <= max_short
        is_sparse_series = 5 * runs["count"][is_far].sum() > runs["count"].sum()
        return is_far & ~is_sparse_series

    is_remote = is_beyond(max(_REMOTE_US, 100 * step_us, span_us))
    # Less distance will do for rows that are also the only ones out of order.
    is_far = is_beyond(max(_REMOTE_US, 20 * step_us))
    if knows_order and _is_sorted(runs[~is_far]) and not _is_sorted(runs):
        is_remote |= is_far
    return is_remote, is_beyond(max(1.5 * _JUMP_US, 20 * step_us))


class _Join(NamedTuple):
    """Where a short run meets the long run before or after it in the file."""

    own_us: int
    neighbour_us: int
    rows_apart: int


def _fits_another_year(runs: np.ndarray, max_short: int, is_isolated: np.ndarray) -> np.ndarray:
    """Returns which short runs lie apart from the long ones, and in another year would continue their neighbours."""
    fits = np.zeros(len(runs), bool)
    long = np.flatnonzero(runs["count"] > max_short)
    if not max_short or 3 * runs["count"][long].sum() < 2 * runs["count"].sum():
        return fits
    body, _ = _merge(runs[long], 0)
    step_us = (body["latest"] - body["earliest"]).sum() / (body["count"] - 1).sum()
    is_apart = _distance_us(runs, body) > max(10 * step_us, 7 * DAY_US)
    rows_before = np.r_[0, np.cumsum(runs["count"])]
    for index in np.flatnonzero(is_apart):
        run = runs[index]
        long_before = np.searchsorted(long, index)
        joins = []
        if long_before > 0:
            before = long[long_before - 1]
            joins.append(_Join(run["first"], runs["last"][before], rows_before[index] - rows_before[before + 1] + 1))
        if long_before < len(long):
            after = long[long_before]
            joins.append(_Join(run["last"], runs["first"][after], rows_before[after] - rows_before[index + 1] + 1))
        rows_at_end = rows_before[long[0]] if long_before == 0 else rows_before[-1] - rows_before[long[-1] + 1]
        if len(joins) == 1 and (rows_at_end > max_short or not is_isolated[index]):
            continue
        years = round((joins[0].own_us - joins[0].neighbour_us) / YEAR_US)
        misfit_us = max(
            abs(_years_earlier(join.own_us, years) - join.neighbour_us) - join.rows_apart * step_us for join in joins
        )
        if len(joins) == 2:
            fits[index] = misfit_us <= max(3 * step_us, _LONG_WEEKEND_US)
        elif step_us < 32 * DAY_US and misfit_us <= min(2 * step_us + 2 * HOUR_US, _LONG_WEEKEND_US):
            # At an end of the file, several rows that keep its order may as well follow a pause of whole years.
            is_long_pause = abs(years) * YEAR_US >= _REMOTE_US
            fits[index] = rows_at_end == 1 or is_long_pause or not _is_sorted(runs)
    return fits


def _find_displaced(runs: np.ndarray, is_dropped: np.ndarray) -> np.ndarray:
    """Returns which other runs break a sorted series' order, and in another year would fill the gap where they are.

    That is evidence enough even for a long run, and for one that falls among the series' other times.
    """
    is_displaced = np.zeros(len(runs), bool)
    kept = np.flatnonzero(~is_dropped)
    before = runs[kept[:-2]]
    middle = runs[kept[1:-1]]
    after = runs[kept[2:]]
    is_candidate = (abs(after["first"] - before["last"]) <= _JUMP_US) & (middle["source"] == middle["last_source"])
    is_candidate &= 4 * middle["count"] < before["count"] + after["count"]
    for index in np.flatnonzero(is_candidate):
        years = round((middle["first"][index] - before["last"][index]) / YEAR_US)
        gap_start_us, gap_end_us = sorted([before["last"][index], after["first"][index]])
        earliest_us = _years_earlier(middle["earliest"][index], years)
        latest_us = _years_earlier(middle["latest"][index], years)
        is_displaced[kept[index + 1]] = years != 0 and gap_start_us < earliest_us and latest_us < gap_end_us
    return is_displaced & _is_sorted(runs[~(is_dropped | is_displaced)])


def _years_earlier(time_us: int, years: int) -> int:
    time = np.datetime64(int(time_us), "us")
    month = time.astype("M8[M]")
    return int((month - np.timedelta64(12 * years, "M") + (time - month)).astype(np.int64))
