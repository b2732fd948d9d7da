"""Why a call, a silence, an anomaly or a match came about. It shows what `tercet explain` works out."""

from typing import Any, NamedTuple

import numpy as np

from ...miner.explanation import explain_close
from ...miner.watching import explain_record
from ...models.decisions.patterns import NO_MATCH
from ...models.decisions.records import RecordDict
from ...models.matches.search import make_query, normalised
from ...reports.anomalies import AnomalyExplanation
from ...reports.explanation import Explanation
from ...reports.library import describe_theme
from ...reports.matches import MatchReport
from ...schemas.errors import TercetError
from ...schemas.library import Library, StackingModel
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.time import LATEST_US, from_us
from ...streams.bars_topic import bars_to_fill
from .drawing import Line, plot
from .queries import Query
from .series import MAX_BARS, calls_of, closes_of
from .source import NotFound, Source, question_of, time_of

_SPARE_BARS = 2000
"""Read before those that fill the windows, for the events that other tasks find in them."""
_MAX_BARS_NEEDED = 500_000
_NEARBY_BARS = 64
_MAX_AT_ONE_TIME = 512


class LayerPlots(NamedTuple):
    """One layer's window over its pattern, and over the nearest past episodes."""

    name: str
    points: int
    span: str
    over_pattern: list[Line]
    over_episodes: list[Line]


def explanation(source: Source, query: Query) -> dict[str, Any]:
    """Explains the anomaly or the match `id` at the time `at`, or else the B close nearest to `at`, or the latest."""
    name = query.series()
    at_us = query.time_us("at")
    values: dict[str, Any] = {"name": name, "kind": "nothing"}
    if query.text("id") and at_us is not None:
        return values | _explain_by_id(source, name, query.text("id"), at_us)
    question = query.question()
    if not (source.layout and question):
        return values
    time_us = _nearest_close_us(source, name, at_us)
    return values if time_us is None else values | _explain_decision(source, name, question, time_us)


def _nearest_close_us(source: Source, name: str, at_us: int | None) -> int | None:
    assert source.layout
    layers = source.layout.layers
    limit = _NEARBY_BARS + 3 * layers.step.us // layers.finest.us
    until_us = LATEST_US if at_us is None else at_us + layers.step.us
    closes_us = closes_of(source, name, source.history([name], limit, end_us=until_us).bars)
    if not len(closes_us):
        return None
    return int(closes_us[-1] if at_us is None else closes_us[np.abs(closes_us - at_us).argmin()])


def _explain_decision(source: Source, name: str, question: str, time_us: int) -> dict[str, Any]:
    """A worker without `--all` stores no abstentions, so a silence is worked out again with the active library."""
    at_close = source.records("decisions", name, _MAX_AT_ONE_TIME, time_us, time_us)
    stored = next((record for record in at_close if question_of(record) == question), None)
    values: dict[str, Any] = {"kind": "decision", "time_us": time_us, "record": stored, "is_stored": bool(stored)}
    values["call"] = next(iter(calls_of(source, name, question, 1, time_us, time_us)), None)
    library = source.library_for(question, name)
    if stored and not stored["library"]:
        return values
    if stored:
        source.deletions.redact(stored)
    try:
        library = source.library(stored["library"]) if stored else library
        if library is None:
            return values | {"lacking": "no active library serves this series"}
        explained = _explain_close(source, name, library, time_us, stored)
    except TercetError as error:
        return values | {"lacking": str(error)}
    record = explained.record if stored else _with_reason_of_status(source, explained.record)
    theme = explained.theme
    return values | {
        "record": record,
        "is_outdated": explained.is_outdated,
        "layers": _layer_plots(explained),
        "episodes": [(each, _has_bars(source, each)) for each in record.get("evidence", {}).get("episodes", [])],
        "is_weighted": isinstance(library.model.rule, StackingModel),
        "theme": theme and describe_theme(theme, library),
    }


def _has_bars(source: Source, episode: RecordDict) -> bool:
    """Whether the site can show an episode. The mined history is often not in the bars topic."""
    first_us = source.cache.first_time_us(episode["series"])
    return first_us is not None and first_us < time_of(episode)


def _explain_close(source: Source, name: str, library: Library, time_us: int, stored: RecordDict | None) -> Explanation:
    """It tries with few bars first. Some task's events may depend on older ones."""
    assert source.layout
    hidden = source.deletions.hidden_in(library)
    needed = bars_to_fill(library.layout, source.layout) + _SPARE_BARS
    if needed > _MAX_BARS_NEEDED:
        raise TercetError(f"they take {needed:,} bars, which is too many for this site. Use `tercet explain`")
    for limit in (needed, max(needed, MAX_BARS)):
        history = source.history([name], limit, end_us=time_us, with_inputs=True)
        explained = explain_close(history, library, name, time_us, source.app, stored, hidden)
        if not explained.is_outdated or len(history.bars) < limit:
            break
    return explained


def _with_reason_of_status(source: Source, record: RecordDict) -> RecordDict:
    """Only the worker knew the series' earlier calls, so for its latest close the reason that it kept is right."""
    for series in source.status.series if source.status else ():
        if series.name == record["series"] and series.last_close == from_us(time_of(record)):
            state = series.questions.get(question_of(record))
            if state and state.reason:
                return record | {"kind": "abstain", "reason": state.reason}
    return record


def _layer_plots(explained: Explanation) -> list[LayerPlots]:
    model = explained.library.model
    plots = []
    for name, view, patterns, episodes in zip(
        LAYER_NAMES, explained.layers, model.layers, model.episodes.windows, strict=False
    ):
        pattern = np.empty(0) if view.pattern == NO_MATCH else patterns.shapes[view.pattern, :, 0]
        nearest = [(f"episode-{rank}", episodes[row, :, 0]) for rank, row in enumerate(explained.episodes)]
        over_pattern = plot(("pattern", pattern), ("now", view.window))
        plots.append(
            LayerPlots(name, len(view.window), str(view.span), over_pattern, plot(*nearest, ("now", view.recent)))
        )
    return plots


def _explain_by_id(source: Source, name: str, record_id: str, at_us: int) -> dict[str, Any]:
    for kind in ("anomalies", "matches"):
        for record in source.records(kind, name, _MAX_AT_ONE_TIME, at_us, at_us):
            if record["id"] == record_id:
                return _explain_anomaly(record) if kind == "anomalies" else _explain_match(source, record)
    if source.share_read < 1:
        return {}
    raise NotFound(f"there is no anomaly or match with the id {record_id[:80]!r} at that time")


def _explain_anomaly(record: RecordDict) -> dict[str, Any]:
    lines = plot(("episode-0", record["nearest"]["values"]), ("now", record["values"]))
    return {"kind": "anomaly", "record": record, "finding": AnomalyExplanation(record).finding, "lines": lines}


def _explain_match(source: Source, record: RecordDict) -> dict[str, Any]:
    assert source.layout
    values = {"kind": "match", "record": record}
    if not (watch := source.watches.get(record["watch"])):
        return values | {"lacking": f"the watch {record['watch']} has been removed since"}
    start_us = time_of(record, "start")
    history = source.history([record["series"]], MAX_BARS, start_us, 2 * time_of(record) - start_us)
    try:
        explained = explain_record(record, watch, history, source.layout)
    except TercetError as error:
        return values | {"lacking": str(error)}
    return values | {"watch": watch, "lines": match_plots(explained)[0]}


def match_plots(report: MatchReport) -> list[list[Line]]:
    """Returns a plot of each match over the example, as they were compared, with what followed the match."""
    query = make_query(report.example)
    length = len(report.example.values)
    example = normalised(report.example_stretch, query)[:length, 0]
    plots = []
    for stretch in report.stretches:
        values = normalised(stretch, query)[:, 0]
        following = np.where(np.arange(len(values)) >= length - 1, values, np.nan)
        plots.append(plot(("pattern", example), ("following", following), ("now", values[:length]), length=2 * length))
    return plots
