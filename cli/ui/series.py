"""One series: its state, its latest records, and all that its chart draws. The chart's times are epoch seconds."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...models.bars import Bars
from ...models.bars.grid import bar_starts, ends_after, grid_of
from ...models.bars.tables import CLOSE, FIRST_COVARIATE, HIGH, LOW
from ...models.decisions.records import RecordDict
from ...schemas.errors import TercetError
from ...schemas.settings import Layout
from ...schemas.time import EARLIEST_US, LATEST_US, SECOND_US, Span, parse_time
from .drawing import SIGNS, percent
from .queries import Query
from .source import Source, question_of, time_of

MAX_BARS = 200_000
"""How many of one series' bars a view reads."""

_DEFAULT_B_BARS = 60
_B_BARS_WITHOUT_CALLS = 250
_MIN_DEFAULT_BARS = 120
_MAX_DEFAULT_BARS = 20_000
_MAX_POINTS = 4000
_MAX_CALLS = 1500
_MAX_SPANS = 300
_MAX_REGIMES = 5000
_LATEST_SHOWN = 12
_GAP_SPACINGS = 4
"""A gap this many times the median spacing breaks the line."""


class Call(NamedTuple):
    """A decision that is no abstention, and its outcome once there is one."""

    decision: RecordDict
    outcome: RecordDict | None

    @property
    def result(self) -> str:
        """`open`, `void`, `hit` or `miss`."""
        if self.outcome is None:
            return "open"
        return "void" if self.outcome["void"] else "hit" if self.outcome["hit"] else "miss"


def series_page(source: Source, query: Query) -> dict[str, Any]:
    """`name` is the series', and `question` that whose calls are shown."""
    name = query.series()
    source.prefer(name)
    question = query.question()
    status = source.status
    return {
        "name": name,
        "question": question,
        "asked": source.asked(question, name),
        "channels": _channels(source.layout),
        "state": next((each for each in status.series if each.name == name), None) if status else None,
        "alarms": [alarm for alarm in status.alarms if alarm.series == name] if status else [],
        "calls": calls_of(source, name, question, _MAX_CALLS // 4)[: -_LATEST_SHOWN - 1 : -1],
    }


def calls_of(
    source: Source, name: str, question: str, limit: int, start_us: int = EARLIEST_US, end_us: int = LATEST_US
) -> list[Call]:
    """Returns the calls among a question's latest `limit` decisions of that time, in order."""
    return _calls_among(source, name, _decisions(source, name, question, limit, start_us, end_us))


def _decisions(source: Source, name: str, question: str, limit: int, start_us: int, end_us: int) -> list[RecordDict]:
    records = source.records("decisions", name, limit * max(len(source.questions()), 1), start_us, end_us)
    return [record for record in records if question_of(record) == (question or question_of(records[-1]))][-limit:]


def _calls_among(source: Source, name: str, decisions: list[RecordDict]) -> list[Call]:
    called = [decision for decision in decisions if decision["kind"] != "abstain"]
    if not called:
        return []
    outcomes = source.records("outcomes", name, MAX_BARS, time_of(called[0]), time_of(called[-1]))
    by_id = {outcome["id"]: outcome for outcome in outcomes}
    return [Call(decision, by_id.get(decision["id"])) for decision in called]


def closes_of(source: Source, name: str, bars: Bars) -> np.ndarray:
    """Returns the ends of the B bars that these bars of a series are in, as far as they have closed."""
    assert source.layout
    layout = next((library.layout for library in source.active.values()), source.layout)
    grid = grid_of(layout)
    ends_us = np.unique(ends_after(grid, bar_starts(grid, bars.start_us), 1))
    # A B bar whose last C bar had no tick closes after its bars' end.
    decided_us = [time_of(decision) for decision in source.records("decisions", name, 1)]
    return ends_us[ends_us <= max([*bars.end_us[-1:], *decided_us], default=EARLIEST_US)]


def chart(source: Source, query: Query) -> dict[str, Any]:
    """The bars from `from` to `to`, and what was written about them. Without `to`, up to the latest bar."""
    name = query.series()
    is_final = not source.is_live and source.share_read == 1
    first_us = source.cache.first_time_us(name)
    latest = source.history([name], 1).bars if source.layout else None
    if not (source.layout and latest) or first_us is None:
        return {"empty": "Reading its bars…" if source.share_read < 1 else "This series has no bars yet."}
    start_us, end_us = _time_range(source, query, first_us, int(latest.end_us[-1]))
    step_us = source.layout.layers.step.us
    read = source.history([name], MAX_BARS, start_us - step_us, end_us + step_us).bars
    bars = read[(read.end_us >= start_us - step_us) & (read.start_us <= end_us + step_us)]
    question = query.question()
    decisions = _decisions(source, name, question, _MAX_CALLS, start_us, end_us)
    calls = _calls_among(source, name, decisions)
    channel = query.choice("channel", _channels(source.layout))
    notes = []
    if len(bars) >= MAX_BARS and bars.start_us[0] > start_us:
        notes.append(f"Only the last {len(bars):,} bars of this time are drawn.")
    if len(decisions) == _MAX_CALLS:
        notes.append(f"Only the last {_MAX_CALLS:,} decisions of this time are drawn. Zoom in to see earlier ones.")
    lanes = dict(_lanes(source, name, calls, start_us, end_us))
    if crowded := [lane.lower() for lane, spans in lanes.items() if len(spans) >= _MAX_SPANS]:
        notes.append(f"Only the last {_MAX_SPANS} {' and '.join(crowded)} are drawn.")
    is_target = channel == "value"
    at_us = query.time_us("at")
    like = query.stretch_us()
    return {
        "zone": source.zone,
        "from": _seconds(start_us),
        "to": _seconds(end_us),
        "first": _seconds(first_us),
        "last": _seconds(int(latest.end_us[-1])),
        "at": None if at_us is None else _seconds(at_us),
        "like": like and list(map(_seconds, like)),
        "step": source.layout.layers.finest.seconds,
        "bars": _points(bars, _channels(source.layout).index(channel)),
        "closes": (closes_of(source, name, bars)[-_MAX_POINTS:] / SECOND_US).tolist(),
        "calls": [_call_mark(call) for call in calls] if is_target else [],
        "level": source.level(question, name) if is_target else None,
        "forecast": _fan(source, name, end_us + step_us if at_us is None else at_us, start_us) if is_target else None,
        "lanes": {lane: spans[-_MAX_SPANS:] for lane, spans in lanes.items() if spans},
        "notes": notes,
        "is_final": is_final,
    }


def _time_range(source: Source, query: Query, first_us: int, last_us: int) -> tuple[int, int]:
    """By default it is around `at` or `like`, or else ends at the latest bar. `span` is its length, as in `2d`."""
    assert source.layout
    layers = source.layout.layers
    b_bars = _DEFAULT_B_BARS if source.active else _B_BARS_WITHOUT_CALLS
    length_us = max(b_bars * layers.step.us, _MIN_DEFAULT_BARS * layers.finest.us)
    length_us = min(length_us, _MAX_DEFAULT_BARS * layers.finest.us)
    if span := query.text("span"):
        try:
            length_us = Span.parse(span).us
        except ValueError as error:
            raise TercetError(f"span: {error}") from None
    start_us = query.time_us("from")
    end_us = query.time_us("to")
    if end_us is None:
        at_us = query.time_us("at")
        if like := query.stretch_us():
            at_us = like[1]
            length_us = max(length_us, 3 * (like[1] - like[0]))
        is_far_back = start_us is None and at_us is not None and at_us < last_us - length_us // 2
        end_us = at_us + length_us // 4 if at_us is not None and is_far_back else last_us
    if start_us is None:
        start_us = max(end_us - length_us, EARLIEST_US)
        if not span and start_us < first_us < end_us:
            start_us = first_us
    if end_us <= start_us:
        raise TercetError("the chart's end must come after its start")
    return start_us, end_us


def _channels(layout: Layout | None) -> list[str]:
    return ["value", *(channel.name for channel in (layout.channels if layout else ()))]


def _seconds(time_us: int) -> float:
    return time_us / SECOND_US


def _points(bars: Bars, channel: int) -> list[list[float]]:
    """Lists of the time, last value, low and high of each bar, or of some if they are too many to draw.

    NaN, which is sent as null, breaks the line at a gap.
    """
    columns = [CLOSE, LOW, HIGH] if channel == 0 else [FIRST_COVARIATE + channel - 1] * 3
    table = np.column_stack([bars.end_us / SECOND_US, bars.values[:, columns]])
    table = table[~np.isnan(table[:, 1])]
    spacings = np.diff(table[:, 0])
    gap_s = _GAP_SPACINGS * np.median(spacings) if len(spacings) else 0
    if len(table) > _MAX_POINTS:
        gap_s = max(gap_s, (table[-1, 0] - table[0, 0]) / _MAX_POINTS)  # a shorter one could not be seen
    before_gaps = np.flatnonzero(spacings > gap_s)
    breaks = np.full((len(before_gaps), table.shape[1]), np.nan)
    breaks[:, 0] = table[before_gaps, 0] + spacings[before_gaps] / 2
    if len(table) > _MAX_POINTS:
        table = table[_extreme_rows(table)]
    return np.insert(table, np.searchsorted(table[:, 0], breaks[:, 0]), breaks, axis=0).T.tolist()


def _extreme_rows(table: np.ndarray) -> np.ndarray:
    """The ends, and each short run's highest and lowest rows, so that no spike is lost."""
    size = -(-4 * len(table) // _MAX_POINTS)
    runs = np.pad(table, ((0, -len(table) % size), (0, 0)), mode="edge").reshape(-1, size, table.shape[1])
    _, lasts, lows, highs = runs.transpose(2, 0, 1)
    extremes = np.array([lasts.argmin(axis=1), lasts.argmax(axis=1), lows.argmin(axis=1), highs.argmax(axis=1)])
    return np.union1d(extremes + size * np.arange(len(runs)), [0, len(table) - 1])


def _call_mark(call: Call) -> dict[str, Any]:
    decision = call.decision
    return {
        "time": _seconds(time_of(decision)),
        "value": decision["reference"],
        "outcome": decision["outcome"],
        "sign": SIGNS.get(decision["outcome"]),
        "confidence": decision["confidence"],
        "result": call.result,
    }


def _fan(source: Source, name: str, until_us: int, since_us: int) -> dict[str, Any] | None:
    """The latest forecast that was made in that time. Each of its points is at the end of the bar that it is for."""
    for forecast in source.records("forecasts", name, 1, since_us, until_us):
        fields = ("target_time", "value", "lower", "upper")
        path = forecast.get("path") or {field: [forecast[field]] for field in fields}
        step_us = Span.parse(forecast["step"]).us
        return {
            "made": _seconds(time_of(forecast)),
            "label": f"forecast of the {forecast['of']}, with its {percent(forecast['coverage'], 0)} range",
            "time": [_seconds(parse_time(start, "UTC") + step_us) for start in path["target_time"]],
            **{field: path[field] for field in fields[1:]},
        }
    return None


def _lanes(
    source: Source, name: str, calls: list[Call], start_us: int, end_us: int
) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Each kind of record that covers a stretch of time. A span with `at` can be explained."""

    def records(kind: str, limit: int = _MAX_SPANS) -> list[RecordDict]:
        return source.records(kind, name, limit, start_us, end_us)

    warnings = (call.decision for call in calls if call.decision.get("alarm"))
    alarms = [list(run) for _, run in groupby(warnings, lambda decision: decision["alarm"])]
    yield "Alarms", [_span(run[0]["time"], run[-1]["target_time"], "Alarm", at=run[0]["time"]) for run in alarms]
    yield (
        "Anomalies",
        [
            _span(each["start"], each["end"], each["kind"].replace("_", " "), at=each["time"], id=each["id"])
            for each in records("anomalies")
        ],
    )
    yield (
        "Matches",
        [
            _span(each["start"], each["time"], each["watch"], at=each["time"], id=each["id"])
            for each in records("matches")
        ],
    )
    yield "Regimes", list(_regime_spans(records("regimes", _MAX_REGIMES)))
    yield "Scenes", [_scene_span(scene) for scene in records("scenes")]


def _span(start: str, end: str, label: str, **address: str) -> dict[str, Any]:
    times = [_seconds(parse_time(time, "UTC")) for time in (start, end)]
    return {"start": times[0], "end": times[1], "label": label, "address": address or None}


def _regime_spans(regimes: list[RecordDict]) -> Iterator[dict[str, Any]]:
    """A span for each run of one label, from its first close to the next label's."""
    runs = [list(run) for _, run in groupby(regimes, lambda regime: (regime["label"], regime["novel"]))]
    for run, following in zip(runs, [*runs[1:], None], strict=False):
        label = run[0]["label"] + " (novel)" * run[0]["novel"]
        yield _span(run[0]["time"], (following[0] if following else run[-1])["time"], label)


def _scene_span(scene: RecordDict) -> dict[str, Any]:
    segments = scene["channels"].values()
    label = f"{scene['pattern'] or 'Scene'}{' (novel)' * scene['novel']}: {', '.join(scene['channels'])}"
    return _span(min(each["start"] for each in segments), max(each["end"] for each in segments), label)
