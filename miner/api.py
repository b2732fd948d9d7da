"""The Python API: every offline command as a function. The commands themselves call these.

A source is a path, a pandas or polars frame, or a list of them. A frame that comes back is of the source's kind:
pandas for pandas, and else polars. Settings are keywords with the flags' names. `tercet.toml` and `TERCET_*` variables
are not read. A mistake raises TercetError, and so does a setting that the function would ignore.

The `stream_` functions hand their records to a callback in batches, for results too large to hold.

Each function imports what it needs, so that a command which only reads a file does not wait for the models.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Unpack, overload

from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed, Forecasting, Kafka, Layout, Options, Question, Testing, uses
from ..schemas.tasks import DECISIONS, OPTIONAL_TASKS
from ..schemas.time import parse_time
from .keyword_types import (
    BacktestKeywords,
    BarsKeywords,
    ClassifyRegimesKeywords,
    ExplainKeywords,
    FindScenesKeywords,
    FitRegimeModelKeywords,
    ForecastKeywords,
    MineKeywords,
    ProposeSettingsKeywords,
    ReplayKeywords,
)
from .keywords import FilePath, Frame, Libraries, Names, QuestionTables, Source, Time, api_call, as_sources, is_pandas

if TYPE_CHECKING:
    from ..models.parallel import Communicator
    from ..models.task import RecordKind
    from ..readers.propose import Proposal
    from ..reports.explanation import Explanation
    from ..reports.library import LibraryReport
    from ..reports.regimes import ClassificationSummary
    from ..schemas.library import Library
    from ..schemas.library.regimes import RegimeFile
    from .backtest_set import Backtests
    from .backtesting import Backtest
    from .job import MiningJob
    from .scenes import SceneReport

RecordSink = Callable[[list[dict[str, Any]]], object]
"""Called with each batch of records, in order."""


class ReplayCounts(NamedTuple):
    """How many records a replay gave, and at how many closes it gave none, by reason."""

    records: int
    abstentions: Counter[str]


# Files


def propose_settings(source: Source, **options: Unpack[ProposeSettingsKeywords]) -> Proposal:
    """Returns the columns, layers and horizon that suit a source, as `tercet init` finds them."""
    from ..readers.propose import propose

    with api_call("propose_settings", uses.PROPOSE, options) as settings:
        return propose(as_sources(source), settings.get(Columns), settings.get(Feed), needs_known=True)


def bars(source: Source, *, step: str | None = None, **options: Unpack[BarsKeywords]) -> Frame:
    """Returns a source's bars, each series in turn. They are `step` long, or as long as the C of `layers`.

    >>> import polars as pl
    >>> ticks = pl.DataFrame({"time": ["2024-01-01 09:00:10", "2024-01-01 09:00:40"], "value": [5.0, 7.0]})
    >>> bars(ticks, step="1m").select("open", "close", "mean", "count").rows()
    [(5.0, 7.0, 6.0, 2)]
    """
    from .. import readers
    from ..readers.bars import bar_frame
    from .frames import like_source

    with api_call("bars", uses.BARS, options) as settings:
        layout = _bar_layout(step, settings)
        table = readers.read_bars(as_sources(source), settings.get(Columns), layout)
    return like_source(bar_frame(table.names, table.bars, layout), source)


def write_bars(source: Source, out: IO[bytes], *, step: str | None = None, **options: Unpack[BarsKeywords]) -> None:
    """Writes the rows of `bars` to a binary stream as CSV, as `tercet bars` prints them."""
    from .. import readers

    with api_call("write_bars", uses.BARS, options) as settings:
        layout = _bar_layout(step, settings)
        table = readers.read_bars(as_sources(source), settings.get(Columns), layout)
        readers.write_bars(table.names, table.bars, layout, out)


def _bar_layout(step: str | None, settings: Options) -> Layout:
    if step is None and "layers" in settings.given:
        return settings.get(Layout)
    if step:
        settings.warn_unused(["layers"], "with --step")
    return Layout.of_step(step, settings)


# Libraries and decisions


@overload
def mine(
    source: Source,
    *,
    layers: str | None = None,
    horizon: int | None = None,
    outcome: str | None = None,
    questions: None = None,
    until: Time | None = None,
    out: FilePath | None = None,
    progress: bool = False,
    **options: Unpack[MineKeywords],
) -> Library: ...
@overload
def mine(
    source: Source,
    *,
    layers: str | None = None,
    horizon: int | None = None,
    outcome: str | None = None,
    questions: QuestionTables,
    until: Time | None = None,
    out: FilePath | None = None,
    progress: bool = False,
    **options: Unpack[MineKeywords],
) -> dict[str, Library]: ...
def mine(
    source: Source,
    *,
    layers: str | None = None,
    horizon: int | None = None,
    outcome: str | None = None,
    questions: QuestionTables | None = None,
    until: Time | None = None,
    out: FilePath | None = None,
    progress: bool = False,
    **options: Unpack[MineKeywords],
) -> Library | dict[str, Library]:
    """Mines a library from what was known at `until`, and writes it to `out` if that is given.

    `layers` is needed, as in "12h,2h,1h". Under mpiexec, call it on every rank. With `questions`, it returns a
    library for each, by name, and `out` holds them all.
    """
    from ..schemas.library import Library
    from .mpi import connect
    from .questions import mine_questions

    keywords = dict(options, layers=layers, horizon=horizon, outcome=outcome, questions=questions)
    comm = connect(progress)
    with api_call("mine", uses.MINE, keywords) as settings, comm.failing_together():
        jobs = _mining_jobs(settings, comm)
        until_us = parse_time(until, jobs[0].layout.timezone) if until else None
        history = comm.broadcast(lambda: jobs[0].read_period(as_sources(source)))
        if until_us is not None:
            history = history.until(until_us)
        libraries = mine_questions(history, jobs, comm)
        if out and comm.rank == 0:
            Library.save_all(libraries.values(), out)
    return libraries if questions or len(jobs) > 1 else libraries[jobs[0].question.name]


@overload
def backtest(
    source: Source,
    *,
    layers: str | None = None,
    horizon: int | None = None,
    outcome: str | None = None,
    questions: None = None,
    split: Time | None = None,
    refits: int | None = None,
    report: FilePath | None = None,
    progress: bool = False,
    **options: Unpack[BacktestKeywords],
) -> Backtest: ...
@overload
def backtest(
    source: Source,
    *,
    layers: str | None = None,
    horizon: int | None = None,
    outcome: str | None = None,
    questions: QuestionTables,
    split: Time | None = None,
    refits: int | None = None,
    report: FilePath | None = None,
    progress: bool = False,
    **options: Unpack[BacktestKeywords],
) -> Backtests: ...
def backtest(
    source: Source,
    *,
    layers: str | None = None,
    horizon: int | None = None,
    outcome: str | None = None,
    questions: QuestionTables | None = None,
    split: Time | None = None,
    refits: int | None = None,
    report: FilePath | None = None,
    progress: bool = False,
    **options: Unpack[BacktestKeywords],
) -> Backtest | Backtests:
    """Tests a question by walking forward from `split`, beside simpler methods. It writes a page to `report`.

    The result prints as text, and shows as the report in a notebook. With `questions`, it has one for each, by name.
    """
    from .backtest_set import run_backtests
    from .mpi import connect

    keywords = dict(options, layers=layers, horizon=horizon, outcome=outcome, questions=questions, refits=refits)
    comm = connect(progress)
    with api_call("backtest", uses.BACKTEST, keywords) as settings, comm.failing_together():
        jobs = _mining_jobs(settings, comm)
        testing = settings.get(Testing)
        split_us = parse_time(split, jobs[0].layout.timezone) if split else None
        history = comm.broadcast(lambda: jobs[0].read_period(as_sources(source)))
        results = run_backtests(history, jobs, comm, split_us, testing, bool(report), is_pandas(source))
        result = results if questions or len(jobs) > 1 else results[jobs[0].question.name]
        comm.progress.close()
        if report and comm.rank == 0:
            result.save(report)
    return result


def _mining_jobs(settings: Options, comm: Communicator) -> list[MiningJob]:
    from .questions import jobs_of, warn_of_unused_options

    jobs = jobs_of(settings)
    if comm.rank == 0:
        warn_of_unused_options(jobs, settings)
    return jobs


def show_library(library: Library | FilePath, question: str | None = None) -> LibraryReport:
    """Describes what a library holds. The result prints as text, and its `picture()` draws the patterns."""
    from ..reports.library import LibraryReport
    from ..schemas.library import Library

    return LibraryReport(library if isinstance(library, Library) else Library.load(library, question))


def replay(
    source: Source,
    library: Libraries,
    *,
    from_: Time | None = None,
    all: bool = False,
    **options: Unpack[ReplayKeywords],
) -> Frame:
    """Returns a library's calls on a source from `from_` on, with a column for each field of a decision.

    With `all`, the abstentions are there too. Of several libraries, `question` picks those of one.
    """
    from .frames import FrameBuilder, decision_schema, like_source

    libraries = _load_libraries(library, options)
    outcomes = dict.fromkeys(outcome for each in libraries for outcome in each.question.outcome.classes)
    builder = FrameBuilder(decision_schema(list(outcomes)))
    stream_replay(source, libraries, builder.add_json, from_=from_, all=all, as_json=True, **options)
    return like_source(builder.frame(), source)


def stream_replay(
    source: Source,
    library: Libraries,
    sink: Callable[[list[Any]], object],
    *,
    topic: str = DECISIONS,
    from_: Time | None = None,
    all: bool = False,
    as_json: bool = False,
    **options: Unpack[ReplayKeywords],
) -> ReplayCounts:
    """Gives `sink` the records that a worker would write to `topic`: decisions, outcomes, or those of another task.

    Each is a dict or, with `as_json`, the bytes of its message.
    """
    from .runner import replay_sources

    topics = [DECISIONS, "outcomes", *OPTIONAL_TASKS]
    if topic not in topics:
        raise TercetError(f"topic: {topic!r} is not one of {', '.join(topics)}")
    libraries = _load_libraries(library, options)
    keywords: dict[str, Any] = dict(options)
    since = keywords.pop("from", from_)
    count = 0
    abstentions = Counter[str]()
    with api_call("replay", uses.REPLAY, keywords, libraries) as settings:
        task = topic if topic in OPTIONAL_TASKS else DECISIONS
        optional_tasks = [] if task == DECISIONS else [task]
        for outputs in replay_sources(as_sources(source), libraries, settings, since, all, optional_tasks):
            if not (output := outputs.get(task)):  # these series' own library lacks the task
                continue
            kind: RecordKind = "outcomes" if topic == "outcomes" else "records"
            records = output.as_json(kind).texts if as_json else getattr(output, kind)
            sink(records)
            count += len(records)
            abstentions += output.skipped
    return ReplayCounts(count, abstentions)


def explain(decision_id: str, source: Source, library: Libraries, **options: Unpack[ExplainKeywords]) -> Explanation:
    """Works out again why a decision was made. The result prints as text, and shows as a picture in a notebook."""
    from .explanation import explain_decision
    from .runner import read_history_for

    libraries = _load_libraries(library, options)
    with api_call("explain", uses.EXPLAIN, options, libraries) as settings:
        history = read_history_for(libraries[0], as_sources(source), settings)
        return explain_decision(decision_id, history, libraries, settings.get(Kafka).app)


def _load_libraries(given: Libraries, keywords: Mapping[str, Any]) -> list[Library]:
    """The libraries that were given, or those of the one question that the call or the command names."""
    from ..schemas.library import Library, pick_question
    from .runner import check_run_together

    items = as_sources(list(given.values()) if isinstance(given, Mapping) else given)
    libraries = [each for item in items for each in ([item] if isinstance(item, Library) else Library.load_all(item))]
    if not libraries:
        raise TercetError("no library was given")
    options = keywords.get("command_options") or Options(keywords)
    libraries = pick_question(libraries, options.given["question"] if "question" in options.explicit else None)
    check_run_together(libraries)
    return libraries


# Forecasts, regimes and scenes, with no library


def forecast(
    source: Source,
    *,
    step: str | None = None,
    from_: Time | None = None,
    progress: bool = False,
    **options: Unpack[ForecastKeywords],
) -> Frame:
    """Fits on the bars before `from_`, and returns the forecast of each bar from then on.

    Without `from_`, it fits on everything, and forecasts each series' next bar. With `steps`, the column `path` has
    the bars after that too, and `forecast_steps` gives each a row.
    """
    from .forecasts import forecast_layout
    from .frames import FrameBuilder, forecast_schema, like_source

    keywords = {name: value for name, value in options.items() if name not in ("from", "horizon")}
    with api_call("forecast", uses.FORECAST, keywords) as settings:
        forecasting = settings.get(Forecasting)
        has_path = forecasting.has_path(forecast_layout(step, settings))
    builder = FrameBuilder(forecast_schema(forecasting.path_quantiles if has_path else ()))
    stream_forecasts(source, builder.add, step=step, from_=from_, progress=progress, **options)
    return like_source(builder.frame(), source)


def forecast_steps(forecasts: Frame) -> Frame:
    """Turns a frame that `forecast` returned into one with a row for each step of each path."""
    import polars as pl

    from .frames import explode_paths, like_source

    if "path" not in forecasts.columns:
        raise TercetError("these forecasts have no path: give forecast() steps or quantiles")
    return like_source(explode_paths(pl.from_pandas(forecasts) if is_pandas(forecasts) else forecasts), forecasts)


def stream_forecasts(
    source: Source,
    sink: RecordSink,
    *,
    step: str | None = None,
    from_: Time | None = None,
    progress: bool = False,
    **options: Unpack[ForecastKeywords],
) -> None:
    """Gives `sink` the records of `forecast`. Under mpiexec, call it on every rank: only the first gets records."""
    from .forecasts import forecast_sources
    from .mpi import connect

    keywords: dict[str, Any] = dict(options)
    since = keywords.pop("from", from_)
    horizon = keywords.pop("horizon", None)
    comm = connect(progress)
    with api_call("forecast", uses.FORECAST, keywords) as settings, comm.failing_together():
        if Options({"horizon": horizon}).get(Question).horizon != 1:
            raise TercetError("forecast() takes no horizon but 1. To see more than one bar ahead, give steps")
        if step and comm.rank == 0:
            settings.warn_unused(["layers"], "with --step")
        for records in forecast_sources(as_sources(source), step, since, settings, comm):
            sink(records)


def fit_regime_model(
    source: Source,
    labels: Iterable[Any] | None = None,
    *,
    step: str | None = None,
    until: Time | None = None,
    out: FilePath | None = None,
    progress: bool = False,
    **options: Unpack[FitRegimeModelKeywords],
) -> RegimeFile:
    """Fits a classifier to a .ts or .tsv file, to a series with a label column, or to windows and their `labels`.

    Windows are an array (n, time) or (n, time, channels), or a list of arrays whose lengths may differ.
    """
    from .mpi import connect
    from .regimes import fit_sources, fit_windows

    comm = connect(progress)
    with api_call("fit_regime_model", uses.FIT_REGIMES, options) as settings, comm.failing_together():
        if _is_array_of_windows(source) != (labels is not None):
            raise TercetError("give arrays of windows with their labels, or a file or a frame that holds its own")
        if labels is None:
            model = fit_sources(as_sources(source), step, until, settings, comm)
        elif step or until:
            raise TercetError("step and until are for a series: these windows have no times")
        else:
            model = fit_windows(source, labels, settings, comm)
        if out and comm.rank == 0:
            model.save(out)
    return model


def classify_regimes(
    source: Source,
    model: RegimeFile | FilePath,
    *,
    from_: Time | None = None,
    **options: Unpack[ClassifyRegimesKeywords],
) -> list[dict[str, Any]]:
    """Returns a record with the label of each window, as `tercet regimes classify` prints them."""
    from .regimes import window_records

    if not _is_array_of_windows(source):
        records: list[dict[str, Any]] = []
        stream_regimes(source, model, records.extend, from_=from_, **options)
        return records

    keywords: dict[str, Any] = dict(options)
    if keywords.pop("from", from_):
        raise TercetError("from_ is for a series: these windows have no times")
    with api_call("classify_regimes", uses.CLASSIFY_REGIMES, keywords) as settings:
        settings.warn_unused(uses.CLASSIFY_REGIMES, "on arrays of windows")
        batches = window_records(source, _load_regime_model(model).classifier)
        return [record for batch in batches for record in batch]


def stream_regimes(
    source: Source,
    model: RegimeFile | FilePath,
    sink: RecordSink,
    *,
    from_: Time | None = None,
    **options: Unpack[ClassifyRegimesKeywords],
) -> ClassificationSummary:
    """Gives `sink` the records of `classify_regimes` for files or frames. The result prints their accuracy."""
    from .regimes import classify_sources

    keywords: dict[str, Any] = dict(options)
    since = keywords.pop("from", from_)
    with api_call("classify_regimes", uses.CLASSIFY_REGIMES, keywords) as settings:
        return classify_sources(as_sources(source), _load_regime_model(model), since, settings, sink)


def _is_array_of_windows(source: Source) -> bool:
    import numpy as np

    sources = as_sources(source)
    return not sources or isinstance(sources[0], np.ndarray | list | tuple)


def _load_regime_model(model: RegimeFile | FilePath) -> RegimeFile:
    from ..schemas.library.regimes import RegimeFile

    return model if isinstance(model, RegimeFile) else RegimeFile.load(model)


def find_scenes(
    source: Source,
    *,
    channels: Names | None = None,
    step: str | None = None,
    report: FilePath | None = None,
    **options: Unpack[FindScenesKeywords],
) -> SceneReport:
    """Finds the events that ran across a source's `channels`, and sorts them into patterns.

    The result has the `records`, prints as a summary, and shows as the report in a notebook.
    """
    from .scenes import search_sources

    with api_call("find_scenes", uses.FIND_SCENES, dict(options, channels=channels)) as settings:
        result = search_sources(as_sources(source), step, settings)
        if report:
            result.save(report)
    return result
