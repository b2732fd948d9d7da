"""The Python interface.

A source is a path, a pandas or polars frame, or a list of them. Options are the commands' flags, with underscores.
Only the arguments count here: `tercet.toml` and `TERCET_*` variables are for the commands. Mistakes raise TercetError,
and so does an option that the function would ignore.
"""

import os
from typing import TYPE_CHECKING, Any

from ..models.parallel import Communicator
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings import Kafka, Options, Question, Testing, uses
from ..schemas.settings.uses import call_options
from ..schemas.time import parse_time
from .explanation import Explanation, explain_decision
from .history import as_sources
from .job import MiningJob
from .mining import mine_history
from .mpi import connect
from .runner import read_history_for, replay_sources

if TYPE_CHECKING:
    from .backtesting import Backtest

Path = str | os.PathLike[str]


def mine(source: Any, *, until: Any = None, out: Path | None = None, progress: bool = False, **options: Any) -> Library:
    """Mines a library, and writes it to `out` if that is given. Under mpiexec, call it on every rank."""
    team = connect(progress)
    job = _job(call_options("mine", options, uses.MINE), team)
    with team.failing_together():
        history = team.broadcast(lambda: job.read(as_sources(source)))
        library = mine_history(history.until(parse_time(until, job.layout.timezone)) if until else history, job, team)
        if out and team.rank == 0:
            library.save(out)
    return library


def replay(source: Any, library: Library | Path, *, from_: Any = None, all: bool = False, **options: Any) -> Any:
    """The decisions as a frame with a column for each field of the record: pandas for pandas, and else polars."""
    from .frames import decision_frame

    since = options.pop("from", from_)
    loaded = _loaded(library)
    given = call_options("replay", _without_settings_of(loaded, options), uses.REPLAY)
    decided = replay_sources(as_sources(source), loaded, given, since, all)
    return _like(
        source, decision_frame((part["decisions"].records for part in decided), loaded.question.outcome.classes)
    )


def backtest(
    source: Any, *, split: Any = None, report: Path | None = None, progress: bool = False, **options: Any
) -> "Backtest":
    """Walks forward beside the baselines. The result prints as text, and shows as the report in a notebook."""
    from .backtesting import run_backtest

    given = call_options("backtest", options, uses.BACKTEST)
    team = connect(progress)
    job = _job(given, team)
    with team.failing_together():
        history = team.broadcast(lambda: job.read(as_sources(source)))
        split_us = parse_time(split, job.layout.timezone) if split else None
        result = run_backtest(history, job, team, split_us, given.get(Testing).refits, ablations=bool(report))
        if report and team.rank == 0:
            result.save(report)
    return result


def explain(decision_id: str, source: Any, library: Library | Path, **options: Any) -> Explanation:
    """Why a decision was made. The result prints as text, and shows as a picture in a notebook."""
    library = _loaded(library)
    given = call_options("explain", _without_settings_of(library, options), uses.EXPLAIN)
    return explain_decision(
        decision_id, read_history_for(library, as_sources(source), given), library, given.get(Kafka).app
    )


def forecast(source: Any, *, step: str | None = None, from_: Any = None, progress: bool = False, **options: Any) -> Any:
    """Fits before `from_`, and gives a frame with the forecast of each bar from then on. Without it, of the next."""
    from .forecasts import forecast_sources
    from .frames import forecast_frame

    since = options.pop("from", from_)
    if Options({"horizon": options.pop("horizon", None)}).get(Question).horizon != 1:
        raise TercetError("forecast() looks one bar ahead, so horizon can only be 1. To see further, lengthen step")
    given = call_options("forecast", options, uses.FORECAST)
    if step:
        given.warn_unused(["layers"], "with --step")
    team = connect(progress)
    with team.failing_together():
        return _like(source, forecast_frame(forecast_sources(as_sources(source), step, since, given, team)))


def _job(options: Options, team: Communicator) -> MiningJob:
    job = MiningJob.of(options)
    if team.rank == 0:
        job.warn_unused(options)
    return job


def _without_settings_of(library: Library, options: dict[str, Any]) -> dict[str, Any]:
    """A library fixes its layout and question. Options may repeat those, but not change them."""
    rest = dict(options)
    for own in (library.layout, library.question):
        for name, fixed in own:
            if getattr(Options({name: rest.pop(name, None)}).get(type(own), own), name) != fixed:
                raise TercetError(f"{name} differs from the library's. To change it, mine another library")
    return rest


def _loaded(library: Library | Path) -> Library:
    return library if isinstance(library, Library) else Library.load(library)


def _like(source: Any, frame: Any) -> Any:
    return frame.to_pandas() if type(as_sources(source)[0]).__module__.startswith("pandas") else frame
