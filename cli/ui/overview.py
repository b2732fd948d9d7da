"""The overview: what needs attention, and then a page of the series."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np

from ...models.bars.tables import CLOSE
from ...models.decisions.records import RecordDict
from ...reports.anomalies import AnomalyExplanation
from ...schemas.errors import TercetError
from ...schemas.status import OpenAlarm, ProblemKind, SeriesStatus
from ...schemas.time import DAY_US, EARLIEST_US, to_us
from .drawing import Line, plot
from .queries import Query
from .source import Source, question_of, time_of

_PAGE_SIZE = 50
_SPARKLINE_BARS = 60
_DECISIONS_SEARCHED = 200
_MAX_ANOMALIES = 200
_RECENT_B_BARS = 3


class SeriesRow(NamedTuple):
    """One series in the table."""

    name: str
    sparkline: list[Line]
    value: float | None
    time_us: int | None
    """The end of its latest bar."""
    calls: dict[str, RecordDict]
    """Its latest call for each question."""
    status: SeriesStatus | None
    alarms: list[OpenAlarm]


def overview(source: Source, query: Query) -> dict[str, Any]:
    """`q` searches the names, `only` keeps those that need one kind of attention, and `page` counts from 1."""
    status = source.status
    statuses = {each.name: each for each in status.series} if status else {}
    alarms = status.alarms if status else []
    anomalies = _recent_anomalies(source)
    problems = status.problems if status else []
    all_names = source.names()
    groups: dict[str, Collection[str]] = {
        "": all_names,
        "alarms": {alarm.series for alarm in alarms},
        "anomalies": {anomaly.record["series"] for anomaly in anomalies},
        **dict.fromkeys(get_args(ProblemKind), ()),
        **{problem.kind: problem.series for problem in problems},
    }
    only = query.choice("only", list(groups))
    names = sorted(name for name in groups[only] if _is_found(name, query.text("q")))
    pages = max(-(-len(names) // _PAGE_SIZE), 1)
    page = min(_page_number(query), pages)
    shown = names[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE]
    return {
        "problems": problems,
        "alarms": alarms,
        "anomalies": anomalies,
        "total": len(all_names),
        "found": len(names),
        "only": only,
        "page": page,
        "pages": pages,
        "rows": [
            SeriesRow(name, *recent, _latest_calls(source, name), statuses.get(name), _alarms_of(alarms, name))
            for name, recent in zip(shown, _recent_bars(source, shown), strict=True)
        ],
    }


def _is_found(name: str, wanted: str) -> bool:
    """Whether a name has this text in it, or matches it as a glob, in any case."""
    name = name.casefold()
    wanted = wanted.casefold()
    return wanted in name or fnmatchcase(name, wanted)


def _page_number(query: Query) -> int:
    text = query.text("page") or "1"
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise TercetError("page: give a whole number")
    return max(int(text), 1)


def _alarms_of(alarms: list[OpenAlarm], name: str) -> list[OpenAlarm]:
    return [alarm for alarm in alarms if alarm.series == name]


def _recent_anomalies(source: Source) -> list[AnomalyExplanation]:
    """Newest first. Of an app, those of the last day or three B bars, by the clock that most of its series share."""
    records = {each["id"]: each for each in map(msgspec.json.decode, source.cache.latest_anomalies(_MAX_ANOMALIES))}
    since_us = EARLIEST_US
    if source.status and source.layout:
        closes = sorted(each.last_close for each in source.status.series if each.last_close)
        if closes:
            recent_us = max(DAY_US, _RECENT_B_BARS * source.layout.layers.step.us)
            since_us = to_us(closes[len(closes) // 2]) - recent_us
    newest_first = sorted(records.values(), key=time_of, reverse=True)[:_MAX_ANOMALIES]
    return [AnomalyExplanation(record) for record in newest_first if time_of(record) >= since_us]


def _recent_bars(source: Source, names: list[str]) -> Iterator[tuple[list[Line], float | None, int | None]]:
    """Each series' sparkline, and the value and the end of its latest bar."""
    history = source.history(names, _SPARKLINE_BARS) if source.layout else None
    rows_by_name = dict(zip(history.series, history.rows_by_series(), strict=False)) if history else {}
    for name in names:
        bars = history.bars[rows_by_name[name]] if history and name in rows_by_name else None
        bars = bars and bars[~np.isnan(bars.values[:, CLOSE])][-_SPARKLINE_BARS:]
        if bars:
            yield plot(("now", bars.values[:, CLOSE])), float(bars.values[-1, CLOSE]), int(bars.end_us[-1])
        else:
            yield [], None, None


def _latest_calls(source: Source, name: str) -> dict[str, RecordDict]:
    questions = source.questions()
    calls: dict[str, RecordDict] = {}
    for line in reversed(source.cache.lines("decisions", name, _DECISIONS_SEARCHED)):
        record = msgspec.json.decode(line)
        if record["kind"] != "abstain":
            calls.setdefault(question_of(record), record)
        if all(question in calls for question in questions):
            break
    return calls
