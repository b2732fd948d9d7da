"""Finds the few rows of a series whose year is mistyped, which puts them far from all its other rows.

Distance alone is weak evidence, as series have real gaps. So a row is left out only if another year would put it
next to its neighbours in the file, or if it is remote by every measure that the series itself gives.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..models.bars import Ticks
from ..models.jit import kernel
from ..schemas.time import DAY_US, HOUR_US, YEAR_US

FEW_ROWS = 5
_LEAP_US = YEAR_US // 2
_REMOTE_US = 5 * YEAR_US
_MOST_RUNS = 1 << 18

_RUN = np.dtype(
    [
        (name, np.int64)
        for name in "series first last earliest latest count rises falls source line last_source last_line".split()  # noqa: SIM905
    ]
)
"""Rows of one series that follow each other in the sources, with no leap in time. The first is at `line`."""


class FarRows(NamedTuple):
    """Rows of one series that lie together, far from the rest of it."""

    series: int
    earliest_us: int
    latest_us: int
    rows: int
    source: int
    line: int
    time_us: int
    """Of the row at `line`."""
    is_mistyped: bool
    """If not, they may follow a real gap, and are kept."""
    lines: range | None = None
    """Where they stand in their source, if other rows of the series may have the same times."""


class FarRowFinder:
    """Sees every tick once, in the order of the sources, and keeps only a summary."""

    def __init__(self) -> None:
        self._runs = np.empty(0, _RUN)
        self._used = 0
        self._open_runs = np.empty(0, np.int64)
        self._limit = _MOST_RUNS
        self._knows_order = True

    def add(self, ticks: Ticks, series_count: int, source: int, lines: np.ndarray) -> None:
        self._open_runs = np.append(self._open_runs, np.full(series_count - len(self._open_runs), -1))
        if self._used + len(ticks) > len(self._runs):
            grown = np.empty(2 * (self._used + len(ticks)), _RUN)
            grown[: self._used] = self._runs[: self._used]
            self._runs = grown
        self._used = _extend_runs(self._runs, self._used, self._open_runs, ticks.series, ticks.time_us, source, lines)
        if self._used > self._limit:  # in a shuffled file, most rows start a run
            merged = np.concatenate([_merged(runs, _LEAP_US)[0] for runs in self._by_series()])
            self._used = len(merged)
            self._runs[: self._used] = merged
            self._open_runs[:] = -1
            self._limit = max(self._limit, 2 * self._used)
            self._knows_order = False

    def may_repeat(self) -> bool:
        """False if each series' times only rise or only fall, so that no two of its rows share one."""
        runs = self._runs[: self._used]
        if not self._knows_order or (np.maximum(runs["rises"], runs["falls"]) < runs["count"] - 1).any():
            return True
        runs = runs[np.lexsort((runs["earliest"], runs["series"]))]
        return bool(((np.diff(runs["series"]) == 0) & (runs["earliest"][1:] <= runs["latest"][:-1])).any())

    def last_times_us(self, left_out: list[FarRows]) -> np.ndarray:
        """By series."""
        runs = self._runs[: self._used]
        ends = Ticks(runs["series"], runs["latest"], np.empty((len(runs), 0)))
        ends = without(left_out, ends, runs["source"], runs["line"])
        times_us = np.full(len(self._open_runs), np.iinfo(np.int64).min)
        np.maximum.at(times_us, ends.series, ends.time_us)
        return times_us

    def found(self) -> list[FarRows]:
        everyone = self._runs[: self._used]
        if self._used == len(self._open_runs):
            return []
        long_runs = _merged(everyone[everyone["count"] > FEW_ROWS], 0)[0]
        found = []
        for runs in self._by_series():
            few = min(FEW_ROWS, runs["count"].sum() // 5)
            if len(runs) == 1 or (runs["count"].min() > few and _is_in_order(runs)):
                continue
            # Where another series has data, a lone row may be real.
            is_alone = _distance_us(runs, long_runs) > 0
            is_remote, is_doubtful = _remote(runs, few, self._knows_order)
            is_mistyped = is_remote & is_alone
            if self._knows_order:
                is_mistyped |= _fits_another_year(runs, few, is_alone)
            is_detour = _detours(runs, is_mistyped) if self._knows_order else np.zeros(len(runs), bool)
            is_mistyped |= is_detour
            for index in np.flatnonzero(is_mistyped | (is_doubtful & is_alone)):
                series, first, _, earliest, latest, count, _, _, source, line, _, last_line = runs[index].tolist()
                lines = range(line, last_line + 1) if is_detour[index] else None
                found.append(FarRows(series, earliest, latest, count, source, line, first, is_mistyped[index], lines))
        return sorted(found, key=lambda rows: (rows.source, rows.line))

    def _by_series(self) -> Iterator[np.ndarray]:
        runs = self._runs[np.argsort(self._runs["series"][: self._used], kind="stable")]
        yield from np.split(runs, np.flatnonzero(np.diff(runs["series"])) + 1)


def without(far_rows: list[FarRows], ticks: Ticks, source: int | np.ndarray, lines: np.ndarray) -> Ticks:
    """The ticks that are not among these rows. `source` and `lines` say where the ticks stand."""
    series_by_place: dict[tuple[int, int, int, range | None], list[int]] = {}
    for rows in far_rows:
        series_by_place.setdefault((rows.earliest_us, rows.latest_us, rows.source, rows.lines), []).append(rows.series)
    is_kept = np.ones(len(ticks), bool)
    for (earliest_us, latest_us, own_source, own_lines), series in series_by_place.items():
        is_within = (ticks.time_us >= earliest_us) & (ticks.time_us <= latest_us)
        if own_lines:
            is_within &= (source == own_source) & (lines >= own_lines.start) & (lines < own_lines.stop)
        within = np.flatnonzero(is_within)
        is_kept[within[np.isin(ticks.series[within], series)]] = False
    return ticks[is_kept]


@kernel
def _extend_runs(
    runs: np.ndarray,
    used: int,
    open_runs: np.ndarray,
    series: np.ndarray,
    times_us: np.ndarray,
    source: int,
    lines: np.ndarray,
) -> int:
    """Adds each tick to its series' open run, or starts a new one. Returns how many runs there are."""
    for row in range(len(times_us)):
        time_us = times_us[row]
        index = open_runs[series[row]]
        if index < 0 or abs(time_us - runs[index]["last"]) > _LEAP_US:
            index = used
            used += 1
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
    return used


def _merged(runs: np.ndarray, gap_us: float) -> tuple[np.ndarray, np.ndarray]:
    """Joins runs that are at most this far apart. Returns the groups by time, and the group of each run."""
    if not len(runs):
        return runs, np.empty(0, np.int64)
    order = np.argsort(runs["earliest"], kind="stable")
    runs = runs[order]
    is_start = np.r_[True, runs["earliest"][1:] - np.maximum.accumulate(runs["latest"])[:-1] > gap_us]
    starts = np.flatnonzero(is_start)
    groups = runs[starts]
    groups["latest"] = np.maximum.reduceat(runs["latest"], starts)
    groups["count"] = np.add.reduceat(runs["count"], starts)
    return groups, (np.cumsum(is_start) - 1)[np.argsort(order)]


def _distance_us(runs: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """From each run to the nearest of the groups, which are disjoint and sorted. Negative where they overlap."""
    after = np.searchsorted(groups["earliest"], runs["latest"], side="right")
    to_next = np.r_[groups["earliest"], np.inf][after] - runs["latest"]
    return np.minimum(to_next, runs["earliest"] - np.r_[-np.inf, groups["latest"]][after])


def _remote(runs: np.ndarray, few: int, knows_order: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which runs are too far from the rest to follow a gap, and which are far enough to be worth a warning."""
    groups, _ = _merged(runs, _REMOTE_US)
    main = groups[groups["count"].argmax()]
    span_us = main["latest"] - main["earliest"]
    step_us = span_us / max(main["count"] - 1, 1)

    def beyond(gap_us: float) -> np.ndarray:
        groups, owners = _merged(runs, gap_us)
        is_far = groups["count"][owners] <= few
        is_sparse = 5 * runs["count"][is_far].sum() > runs["count"].sum()
        return is_far & ~is_sparse

    is_remote = beyond(max(_REMOTE_US, 100 * step_us, span_us))
    # Less distance will do for rows that are also the only ones out of order.
    is_far = beyond(max(_REMOTE_US, 20 * step_us))
    if knows_order and _is_in_order(runs[~is_far]) and not _is_in_order(runs):
        is_remote |= is_far
    return is_remote, beyond(max(1.5 * _LEAP_US, 20 * step_us))


def _is_in_order(runs: np.ndarray) -> bool:
    steps = np.diff(np.column_stack([runs["first"], runs["last"]]).ravel())
    return bool((steps >= 0).all() or (steps <= 0).all())


def _fits_another_year(runs: np.ndarray, few: int, is_alone: np.ndarray) -> np.ndarray:
    """Which short runs lie apart from the long ones, and in another year would continue their neighbours."""
    fits = np.zeros(len(runs), bool)
    long = np.flatnonzero(runs["count"] > few)
    if not few or 3 * runs["count"][long].sum() < 2 * runs["count"].sum():
        return fits
    body, _ = _merged(runs[long], 0)
    step_us = (body["latest"] - body["earliest"]).sum() / (body["count"] - 1).sum()
    is_apart = _distance_us(runs, body) > max(10 * step_us, 7 * DAY_US)
    rows_before = np.r_[0, np.cumsum(runs["count"])]
    for index in np.flatnonzero(is_apart):
        run = runs[index]
        place = np.searchsorted(long, index)
        sides = []  # the run's end, its neighbour's time, and how many rows apart they are
        if place > 0:
            before = long[place - 1]
            sides.append((run["first"], runs["last"][before], rows_before[index] - rows_before[before + 1] + 1))
        if place < len(long):
            after = long[place]
            sides.append((run["last"], runs["first"][after], rows_before[after] - rows_before[index + 1] + 1))
        rows_at_end = rows_before[long[0]] if place == 0 else rows_before[-1] - rows_before[long[-1] + 1]
        if len(sides) == 1 and (rows_at_end > few or not is_alone[index]):
            continue
        years = round((sides[0][0] - sides[0][1]) / YEAR_US)
        miss_us = max(abs(_years_earlier(own, years) - other) - apart * step_us for own, other, apart in sides)
        if len(sides) == 2:
            fits[index] = miss_us <= max(3 * step_us, 4 * DAY_US)  # a long weekend may lie between them
        elif step_us < 32 * DAY_US and miss_us <= min(2 * step_us + 2 * HOUR_US, 4 * DAY_US):
            # At an end of the file, several rows that keep its order may as well follow a pause of whole years.
            is_long_pause = abs(years) * YEAR_US >= _REMOTE_US
            fits[index] = rows_at_end == 1 or is_long_pause or not _is_in_order(runs)
    return fits


def _detours(runs: np.ndarray, is_left_out: np.ndarray) -> np.ndarray:
    """Which other runs break the order of a sorted series, and in another year would fill the gap that they stand in.

    That is evidence enough for a long run, and for one that falls among the series' other times.
    """
    is_detour = np.zeros(len(runs), bool)
    places = np.flatnonzero(~is_left_out)
    before = runs[places[:-2]]
    own = runs[places[1:-1]]
    after = runs[places[2:]]
    may_be = (abs(after["first"] - before["last"]) <= _LEAP_US) & (own["source"] == own["last_source"])
    may_be &= 4 * own["count"] < before["count"] + after["count"]
    for place in np.flatnonzero(may_be):
        years = round((own["first"][place] - before["last"][place]) / YEAR_US)
        start_us, end_us = sorted([before["last"][place], after["first"][place]])
        moved_us = [_years_earlier(own[end][place], years) for end in ("earliest", "latest")]
        is_detour[places[place + 1]] = years != 0 and start_us < moved_us[0] and moved_us[1] < end_us
    return is_detour & _is_in_order(runs[~(is_left_out | is_detour)])


def _years_earlier(time_us: int, years: int) -> int:
    time = np.datetime64(int(time_us), "us")
    month = time.astype("M8[M]")
    return int((month - np.timedelta64(12 * years, "M") + (time - month)).astype(np.int64))
