"""The Python functions of search and watches. They follow the conventions of `api`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

from ..schemas.errors import TercetError
from ..schemas.settings import Kafka, uses
from .keywords import FilePath, Frame, Source, api_call, as_sources

if TYPE_CHECKING:
    from ..reports.matches import MatchExplanation, SearchResult, WatchTrial
    from ..schemas.watches import Watch
    from .api import RecordSink
    from .keyword_types import FindMatchesKeywords, SearchKeywords

    Watches = Watch | WatchTrial | FilePath | Sequence[Watch | WatchTrial | FilePath]


def search(
    source: Source,
    like: Any,
    *,
    step: str | None = None,
    top: int = 10,
    within: float | None = None,
    among: str = "*",
    compare: Literal["shape", "size", "level"] = "shape",
    warp: float = 0.1,
    ahead: int | None = None,
    **options: Unpack[SearchKeywords],
) -> SearchResult:
    """Finds the stretches that are most like an example, nearest first, with no two overlapping.

    `like` is a stretch of the source, as in "north@2024-03-01..2024-03-02", or numbers, a file or a frame. The result
    has the `records` and their `frame`, prints as a summary, and shows as a picture in a notebook.

    >>> import polars as pl
    >>> ticks = pl.DataFrame({"time": [f"2024-01-0{day}" for day in range(1, 8)], "value": [5, 6, 7, 20, 80, 20, 9]})
    >>> search(ticks, [0, 1, 0], top=1).records[0]["start"]
    '2024-01-04T00:00:00Z'
    """
    from .match_frames import SEARCH_SCHEMA, match_frame
    from .searching import SearchLimits, SearchSource, validated

    with api_call("search", uses.SEARCH, options) as settings:
        limits = validated(SearchLimits, {"top": top, "within": within, "among": among, "ahead": ahead})
        method = {"step": step, "compare": compare, "warp": warp}
        result = SearchSource.of_files(as_sources(source), method, settings).search(like, limits)
    return replace(result, frame=match_frame(result.records, SEARCH_SCHEMA, source))


def make_watch(
    source: Source,
    watch_name: str,
    like: Any,
    *,
    step: str | None = None,
    within: float | None = None,
    among: str = "*",
    compare: Literal["shape", "size", "level"] = "shape",
    warp: float = 0.1,
    **options: Unpack[SearchKeywords],
) -> WatchTrial:
    """Makes a watch from an example, and tries it on a source. Without `within`, the source sets its threshold.

    The result prints how often it would have fired. Its `save(path)` writes a file for `tercet watch add --file`.
    """
    from .searching import SearchSource
    from .watching import try_watch

    with api_call("make_watch", uses.SEARCH, options) as settings:
        method = {"step": step, "compare": compare, "warp": warp}
        history = SearchSource.of_files(as_sources(source), method, settings)
        return try_watch(history, watch_name, like, within, among)


def find_matches(source: Source, watches: Watches, **options: Unpack[FindMatchesKeywords]) -> Frame:
    """Returns the matches that a worker with these watches would write, if the source were fed to it."""
    from .match_frames import MATCH_SCHEMA, match_frame

    records: list[dict[str, Any]] = []
    stream_matches(source, watches, records.extend, **options)
    return match_frame(records, MATCH_SCHEMA, source)


def stream_matches(source: Source, watches: Watches, sink: RecordSink, **options: Unpack[FindMatchesKeywords]) -> None:
    """Gives `sink` the records of `find_matches`."""
    from .watch_files import load_watches
    from .watching import match_records, read_watched_files

    with api_call("find_matches", uses.FIND_MATCHES, options) as settings:
        loaded = load_watches(watches)
        history, layout = read_watched_files(as_sources(source), loaded, settings)
        for records in match_records(history, layout, loaded, settings.get(Kafka).app):
            sink(records)


def explain_match(
    match_id: str, source: Source, watches: Watches, **options: Unpack[FindMatchesKeywords]
) -> MatchExplanation:
    """Shows one of `find_matches` beside its example. It prints as text, and shows as a picture in a notebook."""
    from .watch_files import load_watches
    from .watching import explain_record, match_records, read_watched_files

    with api_call("explain_match", uses.FIND_MATCHES, options) as settings:
        loaded = {watch.name: watch for watch in load_watches(watches)}
        history, layout = read_watched_files(as_sources(source), [*loaded.values()], settings)
        for records in match_records(history, layout, [*loaded.values()], settings.get(Kafka).app):
            for record in records:
                if record["id"] == match_id:
                    return explain_record(record, loaded[record["watch"]], history, layout)
        raise TercetError(f"no match has the id {match_id!r}. An id depends on the --app")
