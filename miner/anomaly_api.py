"""The Python API for anomalies. `api.py` describes sources, frames and settings."""

from __future__ import annotations

import io
import logging
from contextlib import redirect_stderr
from typing import TYPE_CHECKING, Any, Unpack

from ..schemas.errors import TercetError, list_names
from ..schemas.settings import Columns, Extras, Feed, Kafka, Layout, Options, uses
from ..schemas.settings.layout import Layers
from ..schemas.time import Span, parse_time
from .keywords import Frame, Source, Time, api_call, as_sources

if TYPE_CHECKING:
    from ..reports.anomalies import AnomalyExplanation, AnomalySummary
    from .api import RecordSink
    from .keyword_types import FindAnomaliesKeywords

log = logging.getLogger(__name__)

_LAYER_RATIO = 4


def find_anomalies(
    source: Source, *, step: str | None = None, from_: Time | None = None, **options: Unpack[FindAnomaliesKeywords]
) -> Frame:
    """Returns a row for the start of each incident, with a column for each field of an anomaly.

    The layers are `layers`, or else 16, 4 and 1 bars of `step`, which is by default the source's own.

    >>> import polars as pl
    >>> values = [99 if minute == 900 else minute % 10 for minute in range(1000)]
    >>> find_anomalies(pl.DataFrame({"time": range(1767225600, 1767285600, 60), "value": values}))["kind"].to_list()
    ['level']
    """
    from .frames import FrameBuilder, anomaly_schema, like_source

    builder = FrameBuilder(anomaly_schema())
    stream_anomalies(source, builder.add, step=step, from_=from_, **options)
    return like_source(builder.frame(), source)


def stream_anomalies(
    source: Source,
    sink: RecordSink,
    *,
    step: str | None = None,
    from_: Time | None = None,
    **options: Unpack[FindAnomaliesKeywords],
) -> AnomalySummary:
    """Gives `sink` the records of `find_anomalies`, in order of time. They are those that a worker would write."""
    from ..models.anomalies.task import AnomalyTask
    from ..models.anomalies.thresholds import WARM_UP_BARS
    from ..models.standalone import TaskSetup
    from ..reports.anomalies import AnomalySummary
    from .history import read_history
    from .runner import run_standalone

    keywords: dict[str, Any] = dict(options)
    since = keywords.pop("from", from_)
    with api_call("find_anomalies", uses.FIND_ANOMALIES, keywords) as settings:
        sources = as_sources(source)
        layout, columns = choose_layout(sources, step, settings)
        since_us = parse_time(since, layout.timezone) if since else None
        history = read_history(sources, layout, columns, Extras(), known="unused")
        app = settings.get(Kafka).app
    timed = []
    judged = 0
    for output in run_standalone(history, layout, AnomalyTask(TaskSetup(layout)), app):
        timed += [(parse_time(record["time"], "UTC"), record) for record in output.records]
        judged += int(output.measures["judged"])
    timed.sort(key=lambda pair: (pair[0], pair[1]["series"]))
    records = [record for time_us, record in timed if since_us is None or time_us >= since_us]
    sink(records)
    return AnomalySummary(layout.layers, len(history.series), judged, len(records), WARM_UP_BARS)


def explain_anomaly(
    anomaly_id: str, source: Source, *, step: str | None = None, **options: Unpack[FindAnomaliesKeywords]
) -> AnomalyExplanation:
    """Finds an anomaly again. The result prints as text, and shows as a picture in a notebook."""
    from ..reports.anomalies import AnomalyExplanation

    records: list[dict[str, Any]] = []
    stream_anomalies(source, records.extend, step=step, **options)
    for record in records:
        if record["id"] == anomaly_id:
            return AnomalyExplanation(record)
    raise TercetError(
        f"no anomaly has the id {anomaly_id!r}: give the settings and the --app that found it. For a decision, give "
        "both --file and --library"
    )


def choose_layout(
    sources: list[Any], step: str | None, options: Options, every_column: bool = False
) -> tuple[Layout, Columns]:
    """The settings' layers and columns. What they leave open is chosen as `tercet init` would.

    With `every_column`, where several could be the value, each is a series.
    """
    from ..readers.propose import propose

    columns = options.get(Columns)
    has_layers = step is None and "layers" in options.given
    if not (columns.has_explicit_value and (step or has_layers)):
        with redirect_stderr(io.StringIO()):  # the reader's notes come again when the bars are read
            proposal = propose(sources, columns, options.get(Feed))
        measurements = [proposal.columns.value, *proposal.other_numbers]
        can_be_listed = not any({",", "*"} & set(name) for name in measurements)
        if proposal.guessed_value and every_column and can_be_listed:
            columns = columns.model_copy(update={"value": ",".join(measurements)})
        elif proposal.guessed_value:
            columns = columns.model_copy(update={"value": proposal.columns.value})
            others = f" For {list_names(proposal.other_numbers)}, give --value." if proposal.other_numbers else ""
            log.warning(f"Looking at the column {columns.value!r}.{others}")
        step = step or (None if has_layers else str(proposal.step))
    if has_layers:
        return options.get(Layout), columns
    options.warn_unused(["layers"], "with --step")
    c = Layout.of_step(step, options).layers.finest
    a, b = (Span(ratio * c.us, ratio * c.months, c.origin_us) for ratio in (_LAYER_RATIO**2, _LAYER_RATIO))
    return Options(options.given | {"layers": Layers((a,), (b,), (c,))}).get(Layout), columns
