"""Fits a classifier to what a user names: files of windows, or series with a label column."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stderr
from datetime import datetime
from itertools import count
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..models.bars.grid import local_us, make_grid
from ..models.parallel import Communicator
from ..models.regimes import Labeller, RegimeTask, fit_classifier
from ..models.regimes.fit import RegimeDataset
from ..models.regimes.labels import LabelTimeline, canonical_label, check_versus, one_versus_rest, read_labelled
from ..models.regimes.windows import RaggedWindows
from ..models.task import KeyedState, TaskInput
from ..readers.annotations import find_label, has_column, read_label_changes
from ..readers.columns import ValueNeededError, find_series
from ..readers.formats import reading
from ..readers.propose import propose
from ..readers.reader import open_tables
from ..readers.rows import RowReader
from ..readers.ucr import ExpectedWindows, holds_windows, read_windows
from ..reports.regimes import ClassificationSummary, describe_skipped
from ..schemas.errors import TercetError
from ..schemas.library.regimes import Classifier, FittedSeries, RegimeFile
from ..schemas.settings import Columns, Feed, Layout, Mining, Options, Regimes, uses
from ..schemas.settings.base import flag
from ..schemas.settings.tasks import MAX_REGIME_WINDOW
from ..schemas.time import DAY_US, EARLIEST_US, HOUR_US, Span, from_us, parse_time, to_us


def fit_sources(
    sources: Sequence[Any], step: str | None, until: Any, options: Options, team: Communicator
) -> RegimeFile:
    encoding = options.get(Columns).encoding
    if holds_windows(sources, encoding) and not (step and "label" in options.given):
        if until:
            raise TercetError("--until is for a series: these windows have no times")
        if step:
            raise TercetError("--step is for a series with a --label column: these windows have no times")
        windows, labels = read_windows(sources, encoding)
        _refuse_measurements(labels)
        return fit_windows(windows, labels, options, team)

    found = infer_settings(sources, step, options)
    if found:
        team.progress.stage("going by the file: " + " ".join(f"{flag(name)} {value}" for name, value in found.items()))
    step = found.pop("step", step)
    options = Options(found | options.given)
    settings = options.get(Regimes)
    columns = options.get(Columns)
    mining = options.get(Mining)
    layout = Layout.of_step(step, options, settings.regime_window)
    history = team.broadcast(lambda: read_labelled(sources, layout, columns, mining.serves, settings.label))
    if until:
        history = history.until(parse_time(until, layout.timezone))
    model = RegimeDataset(history, layout, settings, mining.seed, team).model()
    fitted = FittedSeries(model=model, layout=layout, columns=columns, label=str(settings.label), serves=mining.serves)
    return RegimeFile(fitted=fitted, versus=settings.regime_versus)


def fit_windows(windows: Any, labels: Iterable[Any], options: Options, team: Communicator) -> RegimeFile:
    settings = options.get(Regimes)
    seed = options.get(Mining).seed
    if team.rank == 0:
        used = {"regime_versus", "regime_members", "regime_samples", "seed", "encoding"}
        options.warn_unused(set(uses.FIT_REGIMES) - used, "on ready-made windows")
    texts = [one_versus_rest(str(label), settings.regime_versus) for label in labels]
    check_versus(texts, settings.regime_versus)
    with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
        classifier = fit_classifier(windows, texts, settings, seed, team.parallel_map, team.progress.stage)
    return RegimeFile(fitted=classifier, versus=settings.regime_versus)


def _refuse_measurements(labels: list[str]) -> None:
    """As when the labels are in the last column, and the first values have been taken for them."""
    fractions = {label for label in labels if isinstance(number := canonical_label(label), float) and number % 1}
    if len(fractions) > max(len(labels) // 2, 5):
        raise TercetError(
            f"the windows' labels are measurements, such as {min(fractions)}: each row must start with its label"
        )


# MERGED miner/regimes/defaults.py: The settings that `regimes fit` takes from a labelled series when it is not given them.

_FEWEST_CHANGES = 6
_FEWEST_BARS_A_DAY = 4


def infer_settings(sources: Sequence[Any], step: str | None, options: Options) -> dict[str, Any]:
    """By the names of their flags, `step` among them."""
    given = options.given
    found = dict[str, Any]()
    if "label" not in given:
        found["label"] = find_label(sources, options.get(Columns))
    label = str((found | given)["label"])
    if "value" not in given:
        value, *others = _number_columns(sources, options.get(Columns), options.get(Feed), label)
        found |= {} if value == "value" else {"value": value}
        found |= {"channels": ",".join(others)} if others and "channels" not in given else {}
    options = Options(found | given)
    columns = options.get(Columns)
    feed = options.get(Feed)
    if step is None:
        with redirect_stderr(io.StringIO()):  # the reader's notes come again when the bars are read
            step = found["step"] = str(propose(list(sources), columns, feed).step)
    if "regime_every" not in given:
        daily = _daily(read_label_changes(sources, columns, feed, label), Layout.of_step(step, options))
        if "session_start" not in given or "session_start" not in daily:
            found |= {name: value for name, value in daily.items() if name not in given}
    return found


def _number_columns(sources: Sequence[Any], columns: Columns, feed: Feed, label: str) -> list[str]:
    """The value's column or, if several could be it, all of those."""
    tables = open_tables(sources, columns)
    try:
        with reading(tables[0].label):
            return [tables[0].name(RowReader(tables[0], columns, feed, find_series(tables, columns), label).values[0])]
    except ValueNeededError as needed:
        if not needed.candidates:
            raise
        return needed.candidates


def _daily(changes: list[tuple[str, str, int]], layout: Layout) -> dict[str, Any]:
    """If labels change at one time of day, give or take daylight saving, then they label days."""
    step = layout.layers.step
    day = Span(DAY_US)
    firsts = {series: time_us for series, _, time_us in reversed(changes)}
    times_us = np.unique([time_us for series, _, time_us in changes if time_us != firsts[series]])
    if len(times_us) < _FEWEST_CHANGES or not _FEWEST_BARS_A_DAY <= day.count_of(step) <= MAX_REGIME_WINDOW:
        return {}
    if np.quantile(np.diff(times_us), 0.25) < DAY_US - HOUR_US:  # such as a rush hour, which starts and ends each day
        return {}
    clock_us = local_us(make_grid(day, layout.timezone), times_us) % DAY_US // step.us * step.us
    usual_us = np.bincount(clock_us // step.us).argmax() * step.us
    if np.isin((clock_us - usual_us) % DAY_US, (0, HOUR_US, DAY_US - HOUR_US)).mean() < 0.9:
        return {}
    start = {"session_start": from_us(int(usual_us)).time().isoformat()} if usual_us != layout.session_start_us else {}
    return {"regime_every": str(day), "regime_window": day.count_of(step)} | start


# MERGED miner/regimes/classifying.py: Runs a fitted classifier on what a user names. Records are handed on as they are made: there may be millions.

Sink = Callable[[list[dict[str, Any]]], object]


def classify_sources(
    sources: Sequence[Any], file: RegimeFile, since: Any, options: Options, sink: Sink
) -> ClassificationSummary:
    fitted = file.fitted
    tally = ClassificationSummary(file.classifier.labels)
    encoding = options.get(Columns).encoding
    is_series = isinstance(fitted, FittedSeries)
    try:
        if isinstance(fitted, FittedSeries):
            _classify_series(sources, fitted, file.versus, since, options, sink, tally)
        else:
            options.warn_unused(set(uses.CLASSIFY_REGIMES) - {"encoding"}, "on ready-made windows")
            _classify_windows(sources, fitted, file.versus, since, encoding, sink, tally)
    except TercetError as error:
        if holds_windows(sources, encoding) == is_series:
            kind = "a series" if is_series else "a file of windows"
            raise TercetError(f"the model was fitted on {kind}, and this seems not to be one: {error}") from None
        raise
    return tally


def _classify_windows(
    sources: Sequence[Any],
    fitted: Classifier,
    versus: str | None,
    since: Any,
    encoding: str | None,
    sink: Sink,
    tally: ClassificationSummary,
) -> None:
    if since:
        raise TercetError("--from is for a series, and the model was fitted on windows that have no times")
    known = ExpectedWindows(fitted.labels, fitted.length, len(fitted.channels.levels))
    windows, labels = read_windows(sources, encoding, known)
    truth = [one_versus_rest(label, versus) for label in labels]
    for records in window_records(windows, fitted):
        sink(records)
        tally.add(records, [truth[record["index"]] for record in records])


def window_records(windows: Any, classifier: Classifier) -> Iterator[list[dict[str, Any]]]:
    channels = [str(number) for number in range(len(classifier.channels.levels))]
    index = count()
    for records in Labeller(classifier).records(RaggedWindows.of(windows), channels):
        yield [{"index": next(index)} | record for record in records]


def _classify_series(
    sources: Sequence[Any],
    fitted: FittedSeries,
    versus: str | None,
    since: Any,
    options: Options,
    sink: Sink,
    tally: ClassificationSummary,
) -> None:
    layout = fitted.layout
    columns = options.get(Columns, fitted.columns)
    given = options.given
    since_us = parse_time(since, layout.timezone) if since else EARLIEST_US
    label = str(given.get("label", fitted.label))
    serves = given.get("serves", fitted.serves)
    history = read_labelled(sources, layout, columns, serves, label if has_column(sources, columns, label) else None)
    names = list(history.series)
    companion = RegimeTask(fitted.model, layout)
    rows_by_name = {name: row for row, name in enumerate(names)}
    timeline = LabelTimeline(history.events, versus)
    for windows in history.closes(layout, lookback=companion.lookback, windows=False):
        rows = windows.series
        trails = windows.lookbacks
        is_wanted = trails.time_us > since_us
        said = companion.step(
            TaskInput([names[row] for row in rows[is_wanted].tolist()], windows[is_wanted]), KeyedState()
        )
        sink(said.records)
        series = np.array([rows_by_name[record["series"]] for record in said.records], np.int64)
        ends_us = np.array([to_us(datetime.fromisoformat(record["time"])) for record in said.records], np.int64)
        tally.add(said.records, timeline.of_windows(names, series, ends_us, layout, fitted.model.every).tolist())
        tally.silent += said.skipped
    if not tally.windows:
        is_late = since and not tally.silent
        raise TercetError(
            f"no window can be labelled: {f'none ends after {since}' if is_late else describe_skipped(tally.silent)}"
        )
