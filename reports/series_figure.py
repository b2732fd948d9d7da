"""The figures of a backtest that run over its whole test. Their size does not grow with its length."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..models.decisions.outcomes import Examples
from ..models.decisions.policy import Decisions
from ..schemas.settings.mining import OutcomeSpec
from .style import BLUE, FAINT, GREEN, MUTED, ORANGE, PAGE_WIDTH, SMALL_FONT, Picture, styled

CLOSE_UP_BARS = 170

_BARS_AFTER_LAST_CALL = 10
MAX_NAME_LENGTH = 60
_LINE_COLUMNS = 700
_MAX_MARKED_CALLS = 300
_CALL_COLUMNS = 100

_MIN_CALLS_FOR_TREND = 100
_MIN_CALLS_PER_POINT = 40
_MAX_TREND_POINTS = 24

_MARKERS = "^vosDPX*h"
_CROSSING_MARKERS = {"below": "v", "above": "^", "not_below": ".", "not_above": "."}


class ScoredDecisions(NamedTuple):
    """The decisions of a backtest, with a row for each tested close, in order of time."""

    examples: Examples
    decisions: Decisions
    called: np.ndarray
    """Whether the decision was published as a call."""
    theme: np.ndarray
    """The index of the theme that applied."""
    patterns: np.ndarray
    """(closes, layers): the pattern that each layer matched."""

    @property
    def hits(self) -> np.ndarray:
        return self.decisions.outcome == self.examples.outcomes.actual

    @property
    def times(self) -> np.ndarray:
        return self.examples.outcomes.time_us.astype("M8[us]")


class EquityCurves(NamedTuple):
    """The returns of trading on the calls, summed up to each time."""

    time_us: np.ndarray
    net: np.ndarray
    gross: np.ndarray
    held: np.ndarray


@styled
def draw_calls(scored: ScoredDecisions, outcome: OutcomeSpec) -> Picture:
    """Draws one series over the whole test, and as far as they add to that: all calls, their hit rate, and a close-up.

    For a crossing, the calls of the crossing itself choose the series, and only the close-up has the others.
    """
    is_primary = scored.called & (scored.decisions.outcome == 0) if outcome.asked else scored.called
    series = scored.examples.windows.series
    rows = np.flatnonzero(series == np.bincount(series, is_primary + 1e-9).argmax())  # among equals, the longest
    is_marked = is_primary[rows].sum() <= _MAX_MARKED_CALLS
    heights = {"series": 2.6}
    if not is_marked or is_primary.sum() > is_primary[rows].sum():
        heights["calls"] = 1.3
    if is_primary.sum() >= _MIN_CALLS_FOR_TREND:
        heights["hit rate"] = 1.6
    if len(rows) > 2 * CLOSE_UP_BARS and scored.called[rows].any():
        heights["close-up"] = 2.4
    picture = Picture((PAGE_WIDTH, sum(heights.values()) + 0.5))
    panels = picture.subplot_mosaic([[name] for name in heights], height_ratios=list(heights.values()))

    name = scored.examples.series[rows[0]][:MAX_NAME_LENGTH]
    _draw_series(panels["series"], scored, rows, is_primary & is_marked, outcome)
    panels["series"].set_title(f"Series {name}: the whole test, {len(rows):,} B bars", loc="left")
    calls = f"calls of {outcome.asked}" if outcome.asked else "calls"
    if axes := panels.get("calls"):
        axes.sharex(panels["series"])
        _draw_call_counts(axes, scored, is_primary, calls)
    if axes := panels.get("hit rate"):
        axes.sharex(panels["series"])
        _draw_hit_rate(axes, scored, is_primary, calls)
    if axes := panels.get("close-up"):
        _draw_series(axes, scored, _around_last_call(rows, is_primary), scored.called, outcome)
        axes.set_title(f"A close-up of {CLOSE_UP_BARS} B bars", loc="left")
    return picture


@styled
def draw_equity(curves: EquityCurves) -> Picture:
    """Draws the return of trading on the calls, after costs and before, beside that of holding."""
    picture = Picture((PAGE_WIDTH, 3.0))
    axes = picture.subplots()
    axes.axhline(0, color=MUTED, linewidth=0.6)
    draw_long_line(axes, curves.time_us, curves.held, color=FAINT, label="buying and holding")
    draw_long_line(axes, curves.time_us, curves.gross, color=MUTED, linewidth=0.8, label="before costs")
    draw_long_line(axes, curves.time_us, curves.net, color=BLUE, label="after costs")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend_above(axes, columns=3)
    return picture


def draw_long_line(axes: Axes, times_us: np.ndarray, values: np.ndarray, **style: Any) -> None:
    """Draws a line of any length by its ends, and the lowest and the highest point of each narrow column."""
    rows = np.arange(len(values))
    if len(values) > 2 * _LINE_COLUMNS:
        columns = np.array_split(rows, _LINE_COLUMNS)
        extremes = [column[pick(values[column])] for column in columns for pick in (np.argmin, np.argmax)]
        rows = np.unique([0, *extremes, len(values) - 1])
    axes.plot(times_us[rows].astype("M8[us]"), values[rows], **style)


def add_legend_above(axes: Axes, columns: int) -> None:
    """Puts the legend over the right end of the axes, level with the title."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, fontsize=SMALL_FONT, borderaxespad=0)


def _around_last_call(rows: np.ndarray, is_call: np.ndarray) -> np.ndarray:
    """The stretch of these rows that ends a little after their last call."""
    calls = np.flatnonzero(is_call[rows])
    stop = min(calls[-1] + _BARS_AFTER_LAST_CALL, len(rows)) if len(calls) else len(rows)
    return rows[max(0, stop - CLOSE_UP_BARS) : max(stop, CLOSE_UP_BARS)]


def _draw_series(
    axes: Axes, scored: ScoredDecisions, rows: np.ndarray, is_marked: np.ndarray, outcome: OutcomeSpec
) -> None:
    times_us = scored.examples.outcomes.time_us[rows]
    values = scored.examples.windows.reference[rows]
    is_marked = is_marked[rows]
    hits = scored.hits[rows]
    draw_long_line(axes, times_us, values, color=FAINT if is_marked.any() else MUTED, linewidth=1)
    for index, (name, default_marker) in enumerate(zip(outcome.classes, _MARKERS, strict=False)):
        marker = _CROSSING_MARKERS.get(name, default_marker)
        is_call = is_marked & (scored.decisions.outcome[rows] == index)
        for marked, colour, result in ((is_call & hits, GREEN, "right"), (is_call & ~hits, ORANGE, "wrong")):
            if marked.any():
                times = times_us[marked].astype("M8[us]")
                axes.plot(times, values[marked], marker, color=colour, markersize=5, label=f"{name}, {result}")
    if is_marked.any():
        add_legend_above(axes, columns=4)


def _draw_call_counts(axes: Axes, scored: ScoredDecisions, is_call: np.ndarray, calls: str) -> None:
    times_us = scored.examples.outcomes.time_us
    edges_us = np.linspace(times_us[0], times_us[-1] + 1, _CALL_COLUMNS + 1).astype(np.int64)
    for counted, colour, label in ((is_call, ORANGE, "wrong"), (is_call & scored.hits, GREEN, "right")):
        counts, _ = np.histogram(times_us[counted], edges_us)
        axes.fill_between(edges_us.astype("M8[us]"), np.r_[counts, 0], step="post", color=colour, lw=0, label=label)
    axes.set_ylim(bottom=0)
    axes.set_title(f"All {is_call.sum():,} {calls}, counted in each hundredth of the test", loc="left")
    add_legend_above(axes, columns=2)


def _draw_hit_rate(axes: Axes, scored: ScoredDecisions, is_call: np.ndarray, calls: str) -> None:
    times = scored.times
    hits = scored.hits
    runs = np.array_split(np.flatnonzero(is_call), min(_MAX_TREND_POINTS, is_call.sum() // _MIN_CALLS_PER_POINT))
    middles = [times[run[len(run) // 2]] for run in runs]
    axes.plot(middles, [scored.decisions.confidence[run].mean() for run in runs], "--", color=MUTED, label="stated")
    axes.plot(middles, [hits[run].mean() for run in runs], "o-", color=BLUE, markersize=4, label="came true")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title(f"The hit rate, in runs of {len(runs[-1]):,} {calls}", loc="left")
    add_legend_above(axes, columns=2)
