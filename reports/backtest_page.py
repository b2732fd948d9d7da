"""The HTML report of a backtest, and its figures."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..models.decisions.evaluation import hit_rate_curve, hit_rate_of
from ..models.decisions.themes import ANY_PATTERN
from ..schemas.backtest import Findings, Rate
from ..schemas.errors import list_names
from ..schemas.library import Library, Theme
from . import warnings as warning_words
from .backtest import shown_steps
from .library import describe_policy
from .pattern_figures import draw_patterns
from .series_figure import (
    CLOSE_UP_BARS,
    EquityCurves,
    ScoredDecisions,
    add_legend_above,
    draw_calls,
    draw_equity,
    draw_long_line,
)
from .style import BLUE, INK, MUTED, ORANGE, PAGE_WIDTH, SMALL_FONT, Picture, render, styled
from .trading import describe_cost, trading_rows
from .warnings import WarningTrace
from .warnings_figure import draw_warnings

_HALF_PAGE = (5.0, 3.6)
_THEMES_SHOWN = 12

_CURVE_POINTS = 200
_CURVE_SKIPPED_CALLS = 30  # the hit rate of the first few is mostly noise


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


def backtest_page(
    findings: Findings,
    library: Library,
    scored: ScoredDecisions,
    forecasts: list[ForecastTrace],
    fan: list[ForecastTrace],
    equity: EquityCurves | None,
    warnings: WarningTrace | None,
) -> str:
    """Returns the report as one self-contained page. `library` is the last that the backtest mined."""
    outcome = library.question.outcome
    trading = findings.trading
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
        calls=None if warnings else draw_calls(scored, outcome).data_url(),
        episodes=draw_warnings(warnings).data_url() if warnings else None,
        words=warning_words,
        equity=draw_equity(equity).data_url() if equity and trading and trading.calls else None,
        cost=describe_cost(trading) if trading else None,
        trading=list(trading_rows(trading)) if trading else [],
        forecasts=_draw_forecasts(forecasts).data_url() if forecasts else None,
        fan=_draw_fan(fan).data_url() if fan else None,
        steps=shown_steps(findings.forecasts.by_step) if findings.forecasts else [],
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
def _draw_fan(paths: list[ForecastTrace]) -> Picture:
    """Draws paths that follow one another, each with its range, and a line where it begins."""
    picture = Picture((10.5, 3.0))
    axes = picture.subplots()
    for path in paths:
        times = path.ends_us.astype("M8[us]")
        shown = (
            axes.fill_between(times, *path.ranges.T, color=BLUE, alpha=0.15, linewidth=0),
            *axes.plot(times, path.ensemble, color=BLUE, linewidth=1.2),
            *axes.plot(times, path.actual, ".", color=INK, markersize=3.5),
        )
        for first in times[:1]:
            axes.axvline(first, color=MUTED, linewidth=0.6, linestyle=":")
    picture.legend(shown, ["range", "forecast", "what came"], loc="outside upper right", ncols=3, fontsize=SMALL_FONT)
    return picture


def _draw_forecasts(traces: list[ForecastTrace]) -> Picture:
    """Draws the longest series: the forecasts' errors over the whole test, and its last bars with their ranges."""
    longest = max(traces, key=lambda trace: len(trace.ends_us))
    picture = Picture((PAGE_WIDTH, 4.6))
    whole, close_up = picture.subplots(2, height_ratios=[2, 3])
    draw_long_line(whole, longest.ends_us, longest.actual - longest.ensemble, color=BLUE, linewidth=0.8)
    whole.set_title("The whole test: what came, less the forecast", loc="left")

    shown = ForecastTrace(*(column[-CLOSE_UP_BARS:] for column in longest))
    times = shown.ends_us.astype("M8[us]")
    close_up.fill_between(times, *shown.ranges.T, color=BLUE, alpha=0.15, linewidth=0, label="range")
    close_up.plot(times, shown.ensemble, color=BLUE, linewidth=1.2, label="forecast")
    close_up.plot(times, shown.actual, ".", color=INK, markersize=3.5, label="what came")
    close_up.set_title(f"The last {len(times)} bars", loc="left")
    add_legend_above(close_up, columns=3)
    return picture
