"""The HTML report of a backtest, and its figures."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..models.decisions.evaluation import hit_rate_curve, hit_rate_of
from ..models.decisions.outcomes import Examples
from ..models.decisions.policy import Decisions
from ..models.decisions.themes import ANY_PATTERN
from ..schemas.backtest import Findings, Rate
from ..schemas.errors import list_names
from ..schemas.library import Library, Theme
from ..schemas.settings.mining import OutcomeSpec
from .library import describe_policy
from .pattern_figures import draw_patterns
from .style import BLUE, FAINT, GREEN, INK, MUTED, ORANGE, PAGE_WIDTH, SMALL_FONT, Picture, render, styled

_HALF_PAGE = (5.0, 3.6)
_THEMES_SHOWN = 12
_BARS_SHOWN = 170
_BARS_AFTER_LAST_CALL = 10
_MAX_NAME_LENGTH = 60

_CURVE_POINTS = 200
_CURVE_SKIPPED_CALLS = 30  # the hit rate of the first few is mostly noise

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


class ForecastTrace(NamedTuple):
    """One series' forecasts in a backtest, with a row for each bar."""

    ends_us: np.ndarray
    actual: np.ndarray
    ensemble: np.ndarray
    ranges: np.ndarray
    """(bars, 2): the lower and upper ends."""


class _ThemeResult(NamedTuple):
    """How a theme did on data later than any that chose it."""

    theme: Theme
    occurrences: int
    hit_rate: Rate | None
    base_rate: float


def backtest_page(findings: Findings, library: Library, scored: ScoredDecisions, forecasts: list[ForecastTrace]) -> str:
    """Returns the report as one self-contained page. `library` is the last that the backtest mined."""
    outcome = library.question.outcome
    series = list_names([name for name in library.series if name != "default"])
    return render(
        "backtest.html",
        subject=" in ".join(part for part in (library.columns.value, series) if part not in ("", "value")),
        findings=findings,
        library=library,
        classes=outcome.classes,
        policy=describe_policy(library),
        asked=outcome.asked,
        themes=_theme_results(library, scored),
        coverage=_draw_coverage(findings, scored).data_url(),
        calibration=_draw_calibration(findings).data_url(),
        calls=_draw_calls(scored, outcome).data_url(),
        forecasts=_draw_forecasts(forecasts).data_url() if forecasts else None,
        patterns=draw_patterns(library).data_url(),
    )


def _theme_results(library: Library, scored: ScoredDecisions) -> list[_ThemeResult]:
    """Scores the library's most frequent themes on the closes after its history."""
    is_later = scored.examples.outcomes.time_us > library.last_mined_us
    outcomes = scored.examples.outcomes[is_later]
    results = []
    for index, theme in enumerate(library.model.themes[:_THEMES_SHOWN]):
        if theme.tags:
            # A backtest does not keep the events, so a theme that needs them counts where it was the one that applied.
            occurred = scored.theme[is_later] == index
        else:
            wanted = np.array(theme.patterns)
            occurred = ((scored.patterns[is_later] == wanted) | (wanted == ANY_PATTERN)).all(axis=1)
        hits = outcomes.actual == theme.outcome
        hit_rate = hit_rate_of(hits[occurred], outcomes[occurred])
        results.append(_ThemeResult(theme, occurred.sum(), hit_rate, hits.mean()))
    return results


@styled
def _draw_coverage(findings: Findings, scored: ScoredDecisions) -> Picture:
    """Draws the hit rate against the share of closes that are called, taking the most confident first."""
    picture = Picture(_HALF_PAGE)
    axes = picture.subplots()
    outcomes = scored.examples.outcomes
    curve = hit_rate_curve(scored.decisions.probabilities, outcomes.actual)
    shown = np.arange(min(_CURVE_SKIPPED_CALLS, len(curve) // 4), len(curve), 1 + len(curve) // _CURVE_POINTS)
    axes.plot((shown + 1) / len(outcomes), curve[shown], color=BLUE, linewidth=2, label="Tercet")

    base_rate, *baselines = [(method.on_all.rate, method.label) for method in findings.methods[1:] if method.on_all]
    for (rate, label), colour in ((max(baselines), ORANGE), (base_rate, MUTED)):
        axes.axhline(rate, color=colour, linestyle="--", linewidth=1, label=f"{label}, at every close")
    calls = findings.calls
    if calls.hit_rate is not None:
        axes.plot(calls.calls / calls.occasions, calls.hit_rate, "o", color=INK, label="the calls that were made")

    axes.set(xlim=(0, 1.01), xlabel="share of closes, the surest first", ylabel="came true")
    _use_percent_grid(axes)
    axes.legend(loc="best", fontsize=SMALL_FONT)
    return picture


@styled
def _draw_calibration(findings: Findings) -> Picture:
    """Draws the reliability diagram: the hit rate at each stated confidence."""
    picture = Picture(_HALF_PAGE)
    axes = picture.subplots()
    bins = findings.calibration
    low = min([0.45, *(min(bin_.stated, bin_.actual.interval[0]) - 0.03 for bin_ in bins)])
    axes.plot([low, 1], [low, 1], color=MUTED, linestyle="--", linewidth=1, label="a kept promise")
    for index, bin_ in enumerate(bins):
        label = "measured, with 95% interval" if index == 0 else None
        axes.plot([bin_.stated] * 2, bin_.actual.interval, color=BLUE, linewidth=1.2)
        axes.plot(bin_.stated, bin_.actual.rate, "o", color=BLUE, label=label)

    axes.set(xlim=(low, 1.01), ylim=(low, 1.01), xlabel="stated confidence", ylabel="came true")
    _use_percent_grid(axes)
    axes.legend(loc="upper left", fontsize=SMALL_FONT)
    return picture


def _use_percent_grid(axes: Axes) -> None:
    axes.grid(visible=True)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@styled
def _draw_calls(scored: ScoredDecisions, outcome: OutcomeSpec) -> Picture:
    """Draws the calls on a stretch of one series and, if there are enough, their hit rate over the whole test.

    For a crossing, only the calls of the crossing itself choose the stretch and make the lower panel.
    """
    is_primary = scored.called & (scored.decisions.outcome == 0) if outcome.asked else scored.called
    if is_primary.sum() >= _MIN_CALLS_FOR_TREND:
        picture = Picture((PAGE_WIDTH, 5.2))
        top, bottom = picture.subplots(2, height_ratios=[3, 2])
        _draw_hit_rate_over_time(bottom, scored, is_primary, outcome.asked)
    else:
        picture = Picture((PAGE_WIDTH, 3.2))
        top = picture.subplots()
    _draw_stretch(top, scored, _busiest_stretch(scored.examples, is_primary), outcome)
    return picture


def _busiest_stretch(examples: Examples, is_call: np.ndarray) -> np.ndarray:
    """Returns the rows of the series with the most calls, up to a little after its last."""
    series = examples.windows.series
    busiest = np.bincount(series, is_call + 1e-9).argmax()  # among equals, the one with most rows
    rows = np.flatnonzero(series == busiest)
    calls = np.flatnonzero(is_call[rows])
    stop = min(calls[-1] + _BARS_AFTER_LAST_CALL, len(rows)) if len(calls) else len(rows)
    return rows[max(0, stop - _BARS_SHOWN) : max(stop, _BARS_SHOWN)]


def _draw_stretch(axes: Axes, scored: ScoredDecisions, rows: np.ndarray, outcome: OutcomeSpec) -> None:
    times = scored.times[rows]
    values = scored.examples.windows.reference[rows]
    called = scored.called[rows]
    hits = scored.hits[rows]
    axes.plot(times, values, color=FAINT if scored.called.any() else MUTED, linewidth=1.3)
    for index, (name, default_marker) in enumerate(zip(outcome.classes, _MARKERS, strict=False)):
        marker = _CROSSING_MARKERS.get(name, default_marker)
        is_call = called & (scored.decisions.outcome[rows] == index)
        for marked, colour, result in ((is_call & hits, GREEN, "right"), (is_call & ~hits, ORANGE, "wrong")):
            if marked.any():
                axes.plot(times[marked], values[marked], marker, color=colour, markersize=5, label=f"{name}, {result}")
    series = scored.examples.series[rows[0]]
    axes.set_title(f"Series {series[:_MAX_NAME_LENGTH]}: {len(rows)} B bars", loc="left")
    if called.any():
        _add_legend_above(axes, columns=6)


def _draw_hit_rate_over_time(axes: Axes, scored: ScoredDecisions, is_call: np.ndarray, asked: str | None) -> None:
    times = scored.times
    hits = scored.hits
    runs = np.array_split(np.flatnonzero(is_call), min(_MAX_TREND_POINTS, is_call.sum() // _MIN_CALLS_PER_POINT))
    middles = [times[run[len(run) // 2]] for run in runs]
    axes.plot(middles, [scored.decisions.confidence[run].mean() for run in runs], "--", color=MUTED, label="stated")
    axes.plot(middles, [hits[run].mean() for run in runs], "o-", color=BLUE, markersize=4, label="came true")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    calls = f"calls of {asked}" if asked else "calls"
    axes.set_title(f"The whole test, in runs of {len(runs[-1]):,} {calls}", loc="left")
    _add_legend_above(axes, columns=2)


def _add_legend_above(axes: Axes, columns: int) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, fontsize=SMALL_FONT, borderaxespad=0)


@styled
def _draw_forecasts(traces: list[ForecastTrace]) -> Picture:
    """Draws the last bars of the longest series, with their forecasts and ranges."""
    longest = max(traces, key=lambda trace: len(trace.ends_us))
    shown = ForecastTrace(*(column[-_BARS_SHOWN:] for column in longest))
    times = shown.ends_us.astype("M8[us]")
    picture = Picture((10.5, 3.0))
    axes = picture.subplots()
    axes.fill_between(times, *shown.ranges.T, color=BLUE, alpha=0.15, linewidth=0, label="range")
    axes.plot(times, shown.ensemble, color=BLUE, linewidth=1.2, label="forecast")
    axes.plot(times, shown.actual, ".", color=INK, markersize=3.5, label="what came")
    picture.legend(loc="outside upper right", ncols=3, fontsize=SMALL_FONT)
    return picture
