"""`tercet regimes`: fits and applies a regime classifier, with no library.

A source is either a file of windows that are already cut, or a series with a label column.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from datetime import datetime
from itertools import count
from typing import Any

import numpy as np

from ..models.bars.grid import local_us, make_grid
from ..models.events import LABEL_PREFIX
from ..models.history import History
from ..models.parallel import Communicator, one_blas_thread
from ..models.regimes import Labeller, RegimeTask, fit_classifier
from ..models.regimes.fit import RegimeDataset
from ..models.regimes.labels import LabelTimeline, canonical_label, check_versus, one_versus_rest
from ..models.regimes.windows import RaggedWindows, describe_skipped
from ..models.task import KeyedState, TaskInput
from ..readers.annotations import find_label, has_column, read_label_changes
from ..readers.columns import ValueNeededError, find_series
from ..readers.propose import propose
from ..readers.reader import open_tables
from ..readers.rows import RowReader
from ..readers.sources import translate_errors
from ..readers.ucr import ExpectedWindows, holds_windows, read_windows
from ..reports.regimes import ClassificationSummary
from ..schemas.errors import TercetError
from ..schemas.library.regimes import Classifier, FittedSeries, RegimeFile
from ..schemas.settings import Columns, Extras, Feed, Layout, Mining, Options, Regimes, uses
from ..schemas.settings.base import flag
from ..schemas.settings.tasks import MAX_REGIME_WINDOW
from ..schemas.time import DAY_US, EARLIEST_US, HOUR_US, Span, from_us, parse_time, to_us
from .history import read_history

RecordSink = Callable[[list[dict[str, Any]]], object]
"""Takes records in batches as they are made, since there may be millions."""

_SETTINGS_FOR_WINDOWS = {"regime_versus", "regime_members", "regime_samples", "seed", "encoding"}

# What it takes to infer that the labels are of whole days.
_MIN_LABEL_CHANGES = 6
_MIN_BARS_PER_DAY = 4
_MIN_SHARE_AT_USUAL_TIME = 0.9


def fit_sources(
    sources: Sequence[Any], step: str | None, until: Any, options: Options, comm: Communicator
) -> RegimeFile:
    """Fits a classifier to files or frames of either kind."""
    encoding = options.get(Columns).encoding
    if not holds_windows(sources, encoding) or (step and "label" in options.given):
        return _fit_series(sources, step, until, options, comm)
    if until:
        raise TercetError("--until is for a series: these windows have no times")
    if step:
        raise TercetError("--step is for a series with a --label column: these windows have no times")
    windows, labels = read_windows(sources, encoding)
    _refuse_measurements(labels)
    return fit_windows(windows, labels, options, comm)


def fit_windows(windows: Any, labels: Iterable[Any], options: Options, comm: Communicator) -> RegimeFile:
    """Fits a classifier to arrays of windows and their labels."""
    settings = options.get(Regimes)
    seed = options.get(Mining).seed
    if comm.rank == 0:
        options.warn_unused(set(uses.FIT_REGIMES) - _SETTINGS_FOR_WINDOWS, "on ready-made windows")
    texts = [one_versus_rest(str(label), settings.regime_versus) for label in labels]
    check_versus(texts, settings.regime_versus)
    with one_blas_thread():
        classifier = fit_classifier(windows, texts, settings, seed, comm)
    return RegimeFile(fitted=classifier, versus=settings.regime_versus)


def _refuse_measurements(labels: list[str]) -> None:
    """Raises TercetError if most labels are distinct fractions, as when the real ones are in the last column."""
    fractions = {label for label in labels if isinstance(number := canonical_label(label), float) and number % 1}
    if len(fractions) > max(len(labels) // 2, 5):
        raise TercetError(
            f"the windows' labels are measurements, such as {min(fractions)}: each row must start with its label"
        )


def _fit_series(
    sources: Sequence[Any], step: str | None, until: Any, options: Options, comm: Communicator
) -> RegimeFile:
    inferred = infer_settings(sources, step, options)
    if inferred:
        flags = " ".join(f"{flag(name)} {value}" for name, value in inferred.items())
        comm.progress.stage(f"inferred from the file: {flags}")
    step = inferred.pop("step", step)
    options = Options(inferred | options.given)
    settings = options.get(Regimes)
    columns = options.get(Columns)
    mining = options.get(Mining)
    layout = Layout.of_step(step, options, settings.regime_window)
    history = comm.broadcast(lambda: _read_labelled(sources, layout, columns, mining.serves, settings.label))
    if until:
        history = history.until(parse_time(until, layout.timezone))
    model = RegimeDataset(history, layout, settings, mining.seed, comm).fit_model()
    fitted = FittedSeries(model=model, layout=layout, columns=columns, label=str(settings.label), serves=mining.serves)
    return RegimeFile(fitted=fitted, versus=settings.regime_versus)


def read_labels(sources: Sequence[Any], columns: Columns, layout: Layout, label: str) -> list[tuple[str, str, int]]:
    """Reads the column called `label`, as an event at each change of a series' label."""
    changes = read_label_changes(sources, columns, layout, label)
    return [(series, LABEL_PREFIX + text, time_us) for series, text, time_us in changes]


def _read_labelled(sources: Sequence[Any], layout: Layout, columns: Columns, serves: str, label: str | None) -> History:
    history = read_history(sources, layout, columns, Extras(), known="unused").only(serves)
    if not history.series:
        raise TercetError(f"no series matches --serves {serves!r}")
    return replace(history, events=read_labels(sources, columns, layout, label) if label else [])


def infer_settings(sources: Sequence[Any], step: str | None, options: Options) -> dict[str, Any]:
    """Returns the settings that were not given and that a labelled series implies, `step` among them."""
    given = options.given
    inferred: dict[str, Any] = {}
    if "label" not in given:
        inferred["label"] = find_label(sources, options.get(Columns))
    label = str((inferred | given)["label"])
    if "value" not in given:
        value, *others = _value_candidates(sources, options.get(Columns), options.get(Feed), label)
        if value != "value":
            inferred["value"] = value
        if others and "channels" not in given:
            inferred["channels"] = ",".join(others)

    options = Options(inferred | given)
    columns = options.get(Columns)
    feed = options.get(Feed)
    if step is None:
        with redirect_stderr(io.StringIO()):  # the reader's notes come again when the bars are read
            step = str(propose(list(sources), columns, feed).step)
        inferred["step"] = step
    if "regime_every" not in given:
        daily = _daily_settings(read_label_changes(sources, columns, feed, label), Layout.of_step(step, options))
        if "session_start" not in given or "session_start" not in daily:
            inferred |= {name: value for name, value in daily.items() if name not in given}
    return inferred


def _value_candidates(sources: Sequence[Any], columns: Columns, feed: Feed, label: str) -> list[str]:
    """Returns the name of the value's column or, if several could be it, all of those."""
    tables = open_tables(sources, columns)
    table = tables[0]
    try:
        with translate_errors(table.label):
            return [table.name(RowReader(table, columns, feed, find_series(tables, columns), label).value_columns[0])]
    except ValueNeededError as error:
        if not error.candidates:
            raise
        return error.candidates


def _daily_settings(changes: list[tuple[str, str, int]], layout: Layout) -> dict[str, Any]:
    """Returns the settings for labelling whole days, if labels change at one time of day, daylight saving aside."""
    step = layout.layers.step
    day = Span(DAY_US)
    first_times_us = {series: time_us for series, _, time_us in reversed(changes)}
    times_us = np.unique([time_us for series, _, time_us in changes if time_us != first_times_us[series]])
    if len(times_us) < _MIN_LABEL_CHANGES or not _MIN_BARS_PER_DAY <= day.count_of(step) <= MAX_REGIME_WINDOW:
        return {}
    if np.quantile(np.diff(times_us), 0.25) < DAY_US - HOUR_US:  # such as a rush hour, which starts and ends each day
        return {}
    times_of_day_us = local_us(make_grid(day, layout.timezone), times_us) % DAY_US // step.us * step.us
    usual_us = np.bincount(times_of_day_us // step.us).argmax() * step.us
    is_at_usual_time = np.isin((times_of_day_us - usual_us) % DAY_US, (0, HOUR_US, DAY_US - HOUR_US))
    if is_at_usual_time.mean() < _MIN_SHARE_AT_USUAL_TIME:
        return {}
    settings = {"regime_every": str(day), "regime_window": day.count_of(step)}
    if usual_us != layout.session_start_us:
        settings["session_start"] = from_us(int(usual_us)).time().isoformat()
    return settings


def classify_sources(
    sources: Sequence[Any], model: RegimeFile, since: Any, options: Options, sink: RecordSink
) -> ClassificationSummary:
    """Labels sources of the kind that the model was fitted on, and hands the records to `sink`."""
    fitted = model.fitted
    encoding = options.get(Columns).encoding
    try:
        if isinstance(fitted, FittedSeries):
            return _classify_series(sources, fitted, model.versus, since, options, sink)
        return _classify_windows(sources, fitted, model.versus, since, options, sink)
    except TercetError as error:
        expects_series = isinstance(fitted, FittedSeries)
        if holds_windows(sources, encoding) == expects_series:
            kind = "a series" if expects_series else "a file of windows"
            raise TercetError(f"the model was fitted on {kind}, and this seems not to be one: {error}") from None
        raise


def window_records(windows: Any, classifier: Classifier) -> Iterator[list[dict[str, Any]]]:
    """Yields the records of arrays of windows, in batches. Windows and channels are numbered from 0."""
    channel_names = [str(number) for number in range(len(classifier.channels.levels))]
    index = count()
    for records in Labeller(classifier).records(RaggedWindows.of(windows), channel_names):
        yield [{"index": next(index)} | record for record in records]


def _classify_windows(
    sources: Sequence[Any], classifier: Classifier, versus: str | None, since: Any, options: Options, sink: RecordSink
) -> ClassificationSummary:
    options.warn_unused(set(uses.CLASSIFY_REGIMES) - {"encoding"}, "on ready-made windows")
    if since:
        raise TercetError("--from is for a series, and the model was fitted on windows that have no times")
    expected = ExpectedWindows(classifier.labels, classifier.length, len(classifier.channels.levels))
    windows, labels = read_windows(sources, options.get(Columns).encoding, expected)
    summary = ClassificationSummary(classifier.labels)
    for records in window_records(windows, classifier):
        sink(records)
        summary.add(records, [one_versus_rest(labels[record["index"]], versus) for record in records])
    return summary


def _classify_series(
    sources: Sequence[Any], fitted: FittedSeries, versus: str | None, since: Any, options: Options, sink: RecordSink
) -> ClassificationSummary:
    layout = fitted.layout
    columns = options.get(Columns, fitted.columns)
    since_us = parse_time(since, layout.timezone) if since else EARLIEST_US
    label = str(options.given.get("label", fitted.label))
    serves = options.given.get("serves", fitted.serves)
    history = _read_labelled(sources, layout, columns, serves, label if has_column(sources, columns, label) else None)
    names = list(history.series)
    index_of_name = {name: index for index, name in enumerate(names)}
    timeline = LabelTimeline(history.events, versus)

    task = RegimeTask(fitted.model, layout)
    summary = ClassificationSummary(fitted.model.classifier.labels)
    for closes in history.closes(layout, lookback=task.lookback, windows=False):
        batch = closes[closes.lookbacks.time_us > since_us]
        output = task.step(TaskInput([names[index] for index in batch.series.tolist()], batch), KeyedState())
        sink(output.records)
        series = np.array([index_of_name[record["series"]] for record in output.records], np.int64)
        ends_us = np.array([to_us(datetime.fromisoformat(record["time"])) for record in output.records], np.int64)
        summary.add(output.records, timeline.window_labels(names, series, ends_us, layout, fitted.model.every).tolist())
        summary.skipped += output.skipped

    if not summary.windows:
        cause = f"none ends after {since}" if since and not summary.skipped else describe_skipped(summary.skipped)
        raise TercetError(f"no window can be labelled: {cause}")
    return summary
