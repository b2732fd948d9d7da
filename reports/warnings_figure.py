"""The figure of a backtest's warnings: one series with its level, its episodes and its alarms."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from .series_figure import MAX_NAME_LENGTH, add_legend_above, draw_long_line
from .style import BLUE, GREEN, INK, MUTED, ORANGE, PAGE_WIDTH, RED, Picture, styled
from .warnings import WarningTrace

_CLOSE_UPS = 3
_HORIZONS_BEFORE = 4
_HORIZONS_AFTER = 2
_MIN_BARS_SHOWN = 6  # in place of a shorter horizon
_MAX_MARKS = 400  # of each kind: more would only lie on top of each other


@styled
def draw_warnings(trace: WarningTrace) -> Picture:
    """Draws the whole test, and below it the largest episodes that were warned of and the largest that was not."""
    close_ups = _largest_episodes(trace)
    picture = Picture((PAGE_WIDTH, 5.4 if close_ups else 3.2))
    mosaic: list[Any] = [["whole"] * len(close_ups), list(map(str, close_ups))] if close_ups else [["whole"]]
    panels = picture.subplot_mosaic(mosaic, height_ratios=[4, 3][: len(mosaic)])
    _draw_whole_test(panels["whole"], trace)
    for episode in close_ups:
        _draw_close_up(panels[str(episode)], trace, episode)
    return picture


def _largest_episodes(trace: WarningTrace) -> list[int]:
    largest_first = np.argsort(-np.abs(trace.peaks - trace.level), kind="stable")
    missed = largest_first[~trace.is_warned[largest_first]].tolist()
    warned = largest_first[trace.is_warned[largest_first]].tolist()[: _CLOSE_UPS - bool(missed)]
    return (warned + missed)[:_CLOSE_UPS]


def _draw_whole_test(axes: Axes, trace: WarningTrace) -> None:
    draw_long_line(axes, trace.bars_us, trace.values, color=MUTED, linewidth=0.6, alpha=0.6)
    axes.axhline(trace.level, color=INK, linestyle="--", linewidth=1, label=f"level {trace.level:.6g}")
    false_us = trace.warnings_us[trace.is_false]
    marks = (
        (false_us, np.full(len(false_us), trace.level), "|", ORANGE, "false alarm"),
        (trace.episodes_us[trace.is_warned], trace.peaks[trace.is_warned], "o", GREEN, "warned of"),
        (trace.episodes_us[~trace.is_warned], trace.peaks[~trace.is_warned], "X", RED, "missed"),
    )
    for times_us, values, marker, colour, label in marks:
        if len(times_us):
            shown = slice(None, None, 1 + len(times_us) // _MAX_MARKS)
            size = 9 if marker == "|" else 5
            axes.plot(times_us[shown].astype("M8[us]"), values[shown], marker, color=colour, ms=size, label=label)
    axes.set_title(f"Series {trace.series[:MAX_NAME_LENGTH]}: the whole test", loc="left")
    add_legend_above(axes, columns=4)


def _draw_close_up(axes: Axes, trace: WarningTrace, episode: int) -> None:
    """Marks the episode's start, and shades the B bar after each warning."""
    span_us = max(trace.horizon, _MIN_BARS_SHOWN) * trace.step_us
    from_us = trace.episodes_us[episode] - _HORIZONS_BEFORE * span_us
    until_us = trace.episodes_us[episode] + _HORIZONS_AFTER * span_us
    shown = slice(*np.searchsorted(trace.bars_us, [from_us, until_us]))
    draw_long_line(axes, trace.bars_us[shown], trace.values[shown], color=BLUE, linewidth=1.3)
    axes.axhline(trace.level, color=INK, linestyle="--", linewidth=1)

    axes.axvline(trace.episodes_us[episode].astype("M8[us]"), color=MUTED, linestyle=":", linewidth=1)
    inside = slice(*np.searchsorted(trace.warnings_us, [from_us, until_us]))
    for is_false, colour in ((False, GREEN), (True, ORANGE)):
        times_us = trace.warnings_us[inside][trace.is_false[inside] == is_false]
        for run in np.split(times_us, np.flatnonzero(np.diff(times_us) > 1.5 * trace.step_us) + 1):
            if len(run):
                ends = np.array([run[0], run[-1] + trace.step_us]).astype("M8[us]")
                axes.axvspan(*ends, color=colour, alpha=0.2, linewidth=0)
    locator = AutoDateLocator(minticks=2, maxticks=5)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    result = "Warned of" if trace.is_warned[episode] else "Missed"
    axes.set_title(f"{result}, and reached {trace.peaks[episode]:.6g}", loc="left")
