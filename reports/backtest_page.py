"""Pictures of how a backtest went."""

from typing import NamedTuple

import numpy as np
from matplotlib.ticker import PercentFormatter

from ..miner.forecast_backtest import BacktestForecasts
from ..miner.walk_forward import BacktestRun
from ..models.decisions.evaluation import hit_rate_curve, hit_rate_of
from ..models.decisions.themes import ANY_PATTERN
from ..schemas.backtest import Findings, Rate
from ..schemas.errors import list_names
from ..schemas.library import Theme
from . import pattern_figures
from .library import describe_policy
from .style import BLUE, FAINT, GREEN, INK, MUTED, ORANGE, Picture, render, styled

_HALF = (5.0, 3.6)
_BARS_SHOWN = 170


@styled
def _draw_coverage(findings: Findings, trial: BacktestRun) -> Picture:
    picture = Picture(_HALF)
    outcomes = trial.examples.outcomes
    axes = picture.subplots()
    curve = hit_rate_curve(trial.decisions.probabilities, outcomes.actual)
    shown = np.arange(min(30, len(curve) // 4), len(curve), 1 + len(curve) // 200)
    axes.plot((shown + 1) / len(outcomes), curve[shown], color=BLUE, linewidth=2, label="Tercet")
    base, *rivals = [(method.on_all.rate, method.label) for method in findings.methods[1:] if method.on_all]
    for (rate, name), colour in ((max(rivals), ORANGE), (base, MUTED)):
        axes.axhline(rate, color=colour, linestyle="--", linewidth=1, label=f"{name}, on every occasion")
    if (calls := findings.calls).hit_rate is not None:
        axes.plot(calls.calls / calls.occasions, calls.hit_rate, "o", color=INK, label="the calls that were made")
    axes.set(xlim=(0, 1.01), xlabel="share of occasions, the surest first", ylabel="came true")
    _in_percent(picture)
    axes.legend(loc="best", fontsize=8.5)
    return picture


@styled
def _draw_calibration(findings: Findings) -> Picture:
    picture = Picture(_HALF)
    axes = picture.subplots()
    low = min([0.45, *(min(each.stated, each.actual.interval[0]) - 0.03 for each in findings.calibration)])
    axes.plot([low, 1], [low, 1], color=MUTED, linestyle="--", linewidth=1, label="a kept promise")
    for index, each in enumerate(findings.calibration):
        axes.plot([each.stated] * 2, each.actual.interval, color=BLUE, linewidth=1.2)
        axes.plot(
            each.stated, each.actual.rate, "o", color=BLUE, label=None if index else "measured, with 95% interval"
        )
    axes.set(xlim=(low, 1.01), ylim=(low, 1.01), xlabel="stated confidence", ylabel="came true")
    _in_percent(picture)
    axes.legend(loc="upper left", fontsize=8.5)
    return picture


def _in_percent(picture: Picture) -> None:
    (axes,) = picture.axes
    axes.grid(visible=True)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@styled
def _draw_calls(trial: BacktestRun) -> Picture:
    """The latest stretch of the series with the most calls, and below it the promise and the result over time.

    For a crossing, its own calls choose the stretch and make the lower panel.
    """
    examples = trial.examples
    called = trial.called
    rulings = trial.decisions
    hit = rulings.outcome == examples.outcomes.actual
    times = examples.outcomes.time_us.astype("M8[us]")
    asked = trial.job.question.outcome.asked
    leading = called & (rulings.outcome == 0) if asked else called
    busiest = np.bincount(examples.occasions.series, leading + 1e-9).argmax()
    own = np.flatnonzero(examples.occasions.series == busiest)
    stop = min(np.flatnonzero(leading[own]).max(initial=-1) + 10, len(own)) if leading[own].any() else len(own)
    rows = own[max(0, stop - _BARS_SHOWN) : max(stop, _BARS_SHOWN)]
    values = examples.occasions.reference

    enough = leading.sum() >= 100
    picture = Picture((10.2, 5.2 if enough else 3.2))
    axes, *others = np.atleast_1d(picture.subplots(1 + enough, height_ratios=[3, 2][: 1 + enough]))
    axes.plot(times[rows], values[rows], color=FAINT if called.any() else MUTED, linewidth=1.3)
    for outcome, (name, marker) in enumerate(zip(trial.job.question.outcome.classes, "^vosDPX*h", strict=False)):
        marker = {"below": "v", "above": "^", "not_below": ".", "not_above": "."}.get(name, marker)
        for right, colour, word in ((True, GREEN, "right"), (False, ORANGE, "wrong")):
            marked = rows[(called & (rulings.outcome == outcome) & (hit == right))[rows]]
            if len(marked):
                axes.plot(times[marked], values[marked], marker, color=colour, markersize=5, label=f"{name}, {word}")
    axes.set_title(f"Series {examples.series[rows[0]][:60]}: {len(rows)} B bars", loc="left")
    if called[rows].any():
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=6, fontsize=8.5, borderaxespad=0)
    for below in others:
        runs = np.array_split(np.flatnonzero(leading), min(24, leading.sum() // 40))
        middles = [times[run[len(run) // 2]] for run in runs]
        below.plot(middles, [rulings.confidence[run].mean() for run in runs], "--", color=MUTED, label="stated")
        below.plot(middles, [hit[run].mean() for run in runs], "o-", color=BLUE, markersize=4, label="came true")
        below.yaxis.set_major_formatter(PercentFormatter(1))
        below.set_title(
            f"The whole test, in runs of {len(runs[-1]):,} calls{f' of {asked}' if asked else ''}", loc="left"
        )
        below.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, fontsize=8.5, borderaxespad=0)
    return picture


@styled
def _draw_forecasts(by_series: dict[str, BacktestForecasts]) -> Picture:
    picture = Picture((10.5, 3.0))
    shown = max(by_series.values(), key=len)[-_BARS_SHOWN:]
    axes = picture.subplots()
    times = shown.ends_us.astype("M8[us]")
    axes.fill_between(times, *shown.ranges.T, color=BLUE, alpha=0.15, linewidth=0, label="range")
    axes.plot(times, shown.values[:, 0], color=BLUE, linewidth=1.2, label="forecast")
    axes.plot(times, shown.actual, ".", color=INK, markersize=3.5, label="what came")
    picture.legend(loc="outside upper right", ncols=3, fontsize=8.5)
    return picture


# MERGED miner/reports/page.py: The backtest report.

_THEMES_SHOWN = 12


class _ThemeRecord(NamedTuple):
    """How a theme did on data later than any that chose it."""

    theme: Theme
    times: int
    came_true: Rate | None
    base_rate: float


def _theme_records(trial: BacktestRun) -> list[_ThemeRecord]:
    """Of the last library's most frequent themes, on the occasions that it decided."""
    library = trial.libraries[-1]
    is_later = trial.examples.outcomes.time_us > library.last_mined_us
    outcomes = trial.examples.outcomes[is_later]
    heard = trial.heard[is_later]
    records = []
    for index, theme in enumerate(library.model.themes[:_THEMES_SHOWN]):
        wanted = np.array(theme.patterns)
        # Events are not kept with a trial, so a theme that needs them counts where it was the one that applied.
        matched = (
            heard.theme == index if theme.tags else ((heard.patterns == wanted) | (wanted == ANY_PATTERN)).all(axis=1)
        )
        hits = outcomes.actual == theme.outcome
        records.append(_ThemeRecord(theme, matched.sum(), hit_rate_of(hits[matched], outcomes[matched]), hits.mean()))
    return records


def backtest_page(findings: Findings, trial: BacktestRun, forecasts: dict[str, BacktestForecasts]) -> str:
    library = trial.libraries[-1]
    named = list_names([name for name in library.series if name != "default"])
    subject = " in ".join(part for part in (library.columns.value, named) if part not in ("", "value"))
    return render(
        "backtest.html",
        subject=subject,
        found=findings,
        library=library,
        classes=library.question.outcome.classes,
        policy=describe_policy(library),
        asked=library.question.outcome.asked,
        themes=_theme_records(trial),
        coverage=_draw_coverage(findings, trial).data_url(),
        calibration=_draw_calibration(findings).data_url(),
        calls=_draw_calls(trial).data_url(),
        forecasts=_draw_forecasts(forecasts).data_url() if forecasts else None,
        patterns=pattern_figures.draw_patterns(library).data_url(),
    )
