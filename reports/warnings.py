"""What a backtest found about warnings, in words and tables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..schemas.episodes import EpisodeScore, ThresholdScore, WarningFindings
from ..schemas.errors import list_names
from ..schemas.settings.warnings import format_number
from ..schemas.time import DAY_US, HOUR_US, MINUTE_US, SECOND_US

_MISSED_SHOWN = 5
_OVER_RATE = 1.5  # times the false alarms that were accepted


class WarningTrace(NamedTuple):
    """One series over the whole test."""

    series: str
    level: float
    step_us: int
    horizon: int
    bars_us: np.ndarray
    """The start of each C bar."""
    values: np.ndarray
    """The value of each that went furthest toward the level."""
    episodes_us: np.ndarray
    peaks: np.ndarray
    is_warned: np.ndarray
    """Of each episode."""
    warnings_us: np.ndarray
    is_false: np.ndarray
    """Whether each warning was part of a false alarm."""


def describe_lead(seconds: float | None) -> str:
    """Returns a lead time in the largest unit of which it has at least two.

    >>> describe_lead(5400), describe_lead(9000)
    ('90 min', '2.5 h')
    """
    if seconds is None:
        return "-"
    for unit, unit_us in (("d", DAY_US), ("h", HOUR_US), ("min", MINUTE_US)):
        if seconds * SECOND_US >= 2 * unit_us:
            return f"{seconds * SECOND_US / unit_us:.3g} {unit}"
    return f"{seconds:.3g} s"


def describe_rate(per_month: float) -> str:
    """Returns a rate to about two digits."""
    return f"{per_month:,.0f}" if per_month >= 10 else f"{per_month:.2g}"


def describe_levels(levels: dict[str, float]) -> str:
    """Returns the one level that all series share, or else the first few series with theirs."""
    if len(set(levels.values())) == 1:
        return format_number(next(iter(levels.values())))
    return list_names([f"{series} {format_number(level)}" for series, level in levels.items()])


def describe_thresholds(findings: WarningFindings) -> str:
    """Returns the least confidence of the warnings that were made, which may differ from library to library."""
    return " to ".join(dict.fromkeys(f"{pick(findings.thresholds):.0%}" for pick in (min, max)))


def describe_episodes(findings: WarningFindings) -> Iterator[str]:
    """Yields the sentences of the verdict that say how many episodes were warned of, and at what price."""
    own = findings.made.tercet
    plain = findings.made.plain
    if not own.alarms:
        if findings.episodes:
            yield f"None of the {findings.episodes:,} episodes had a warning."
        return
    if findings.episodes:
        yield f"It warned of {own.warned:,} of {findings.episodes:,} episodes{_ahead(own)}."
    else:
        yield "The test held no episode."
    rate = f"{describe_rate(own.false_alarms_per_month)} a month" + " for each series" * (len(findings.levels) > 1)
    yield f"False alarms were {own.false_alarms:,} of {own.alarms:,}, or {rate}."
    accepted = findings.accepted_false_alarms_per_month
    if accepted and own.false_alarms_per_month > _OVER_RATE * accepted:
        yield f"That is more than the {describe_rate(accepted)} that were accepted."
    if findings.episodes:
        yield f"With no more of them, a plain threshold on the present value warned of {plain.warned:,}{_ahead(plain)}."


def _ahead(score: EpisodeScore) -> str:
    return f", a median of {describe_lead(score.median_lead_seconds)} ahead" if score.warned else ""


def describe_warnings(findings: WarningFindings) -> Iterator[str]:
    """Yields the lines of the table of thresholds, and of the worst episodes that were missed."""
    yield f"Episodes  {findings.episodes:,}, beyond {describe_levels(findings.levels)}"
    yield _row("", "", "", "false alarms", "time in", "plain threshold:", "")
    yield _row("Warning from", "warned of", "median lead", "a month", "alarm", "warned of", "median lead")
    yield _threshold_row(f"{describe_thresholds(findings)}, as made", findings.made)
    for score in findings.by_threshold:
        yield _threshold_row(f"{score.confidence:.0%}", score)
    for number, episode in enumerate(findings.missed[:_MISSED_SHOWN]):
        series = f" {episode.series}" * (len(findings.levels) > 1)
        yield (
            f"{'' if number else 'Missed':10}{episode.time:%Y-%m-%d %H:%M}Z{series} reached {episode.peak:.6g} "
            f"({episode.reason})"
        )
    if (more := findings.episodes - findings.made.tercet.warned - _MISSED_SHOWN) > 0:
        yield f"{'':10}and {more:,} more"


def _threshold_row(label: str, score: ThresholdScore) -> str:
    own = score.tercet
    return _row(
        label,
        f"{own.warned:,}",
        describe_lead(own.median_lead_seconds),
        describe_rate(own.false_alarms_per_month),
        f"{own.time_in_alarm:.1%}",
        f"{score.plain.warned:,}",
        describe_lead(score.plain.median_lead_seconds),
    )


def _row(label: str, *cells: str) -> str:
    widths = (10, 13, 14, 9, 19, 13)
    return (f"{label:20}" + "".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))).rstrip()
