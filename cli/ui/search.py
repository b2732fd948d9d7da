"""Search by a stretch of the chart: its nearest matches, and the command that would watch for it.

It is `tercet search`, run on some series at a time. So its memory is bounded, and the first matches come at once.
"""

import shlex
import threading
import time
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from ...miner.searching import SearchLimits, SearchSource, validated
from ...models.bars import Bars
from ...models.history import History
from ...reports.matches import SearchResult
from ...schemas.errors import TercetError
from ...schemas.settings import Columns
from ...schemas.time import LATEST_US, iso
from ...schemas.watches import Compare, Comparison
from ...streams.bars_topic import BarArchive
from .explanations import match_plots
from .queries import Query
from .source import Source

_TOP = 12
_MAX_FINE_BARS = 512
"""A longer example is compared in B bars, or in A points."""
_MAX_BARS = 500_000  # of one series
_BARS_PER_GROUP = 200_000
_SLICE_S = 0.4
_SEARCHES_KEPT = 8


class _Search:
    """One search, which has been through the example's own series, and goes through the others in groups."""

    def __init__(self, source: Source, name: str, start_us: int, end_us: int, compare: str) -> None:
        self._source = source
        bars = _stored_bars(source, name)
        self.is_cut = len(bars) >= _MAX_BARS
        """Whether some series has more bars than were searched."""
        if self.is_cut and bars.start_us.min() > start_us:
            bars = _stored_bars(source, name, end_us)
        own = _history_of(source, {name: bars})
        self._comparison = _comparison(source, own, start_us, end_us, compare)
        self.result = self._search_in(own, f"{name}@{iso(start_us)}..{iso(end_us)}", np.inf)
        self._comparison = self._comparison.model_copy(update={"max_gap": self.result.example.max_gap})
        self.waiting = sorted(source.cache.names - {name}, reverse=True)
        self.total = len(self.waiting) + 1

    def advance(self, seconds: float) -> None:
        """Searches more series for about so long, and keeps the nearest matches of all."""
        deadline = time.monotonic() + seconds
        while self.waiting and time.monotonic() < deadline:
            history = self._next_group()
            if len(history.bars):
                records = self.result.records
                within = records[-1]["distance"] if len(records) == _TOP else np.inf
                self._merge(self._search_in(history, self.result.example.values, within))

    def _next_group(self) -> History:
        by_series = {}
        total = 0
        while self.waiting and total < _BARS_PER_GROUP:
            name = self.waiting.pop()
            by_series[name] = _stored_bars(self._source, name)
            self.is_cut |= len(by_series[name]) >= _MAX_BARS
            total += len(by_series[name])
        return _history_of(self._source, by_series)

    def _search_in(self, history: History, like: Any, within: float) -> SearchResult:
        assert self._source.layout
        searched = SearchSource.of_comparison(history, self._source.layout, self._comparison, Columns())
        return searched.search(like, SearchLimits(top=_TOP, within=within))

    def _merge(self, found: SearchResult) -> None:
        result = self.result
        pairs = zip(result.records + found.records, result.stretches + found.stretches, strict=True)
        nearest = sorted(pairs, key=lambda pair: pair[0]["distance"])[:_TOP]
        self.result = replace(
            result,
            records=[record for record, _ in nearest],
            stretches=[stretch for _, stretch in nearest],
            windows=result.windows + found.windows,
            median_distance=(result if result.windows else found).median_distance,
        )


def _stored_bars(source: Source, name: str, end_us: int = LATEST_US) -> Bars:
    if source.layout is None:
        raise TercetError("no worker has built bars yet")
    return source.cache.bars([name], len(source.layout.channels), _MAX_BARS, end_us=end_us)


def _history_of(source: Source, by_series: dict[str, Bars]) -> History:
    """A history of stored bars, with corrections applied. It stays in order of series, which a search needs."""
    assert source.layout
    bars = Bars.join(list(by_series.values()))
    bars.series[:] = np.repeat(np.arange(len(by_series)), list(map(len, by_series.values())))
    archive = BarArchive(source.layout)
    archive.share(by_series, bars)
    return History({name: [] for name in by_series}, named=True, events=[], bars=archive.bars())


def _comparison(source: Source, history: History, start_us: int, end_us: int, compare: str) -> Comparison:
    """The finest layer's bars that keep the example short."""
    assert source.layout
    layers = source.layout.layers
    bars = history.bars[(history.bars.end_us > start_us) & (history.bars.start_us < end_us)]
    steps = (layers.finest, layers.step, layers.a[0])
    step = next((step for step in steps if len(bars) * layers.finest.us <= _MAX_FINE_BARS * step.us), steps[-1])
    return validated(Comparison, {"step": step, "compare": compare})


class Searches:
    """The searches under way. A request takes one a little further, and the page asks again until it has ended."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str, int, int, str], _Search] = {}
        self._lock = threading.Lock()

    def __call__(self, source: Source, query: Query) -> dict[str, Any]:
        """`like` is a stretch of the series `name`, as START..END, and `compare` is as for `tercet search`."""
        name = query.series()
        if not (stretch_us := query.stretch_us()):
            raise TercetError("like: a stretch is needed")
        compare = query.choice("compare", list(get_args(Compare)))
        first_us = source.cache.first_time_us(name)
        if source.share_read < 1 and not source.problem and (first_us is None or first_us > stretch_us[0]):
            return {"is_unread": True}  # or only the stretch's end would be the example
        key = (name, *stretch_us, compare)
        with self._lock:
            search = self._unfinished.pop(key, None)
        if search:
            search.advance(_SLICE_S)
        else:
            search = _Search(source, *key)
        if search.waiting:
            with self._lock:
                self._unfinished = dict([*self._unfinished.items(), (key, search)][-_SEARCHES_KEPT:])
        result = search.result
        return {
            "name": name,
            "start_us": key[1],
            "end_us": key[2],
            "compare": compare,
            "summary": repr(result).splitlines(),
            "matches": list(zip(result.records, match_plots(result), strict=True)),
            "searched": search.total - len(search.waiting),
            "total": search.total,
            "max_bars": search.is_cut and _MAX_BARS,
            "command": _watch_command(source, result),
        }


def _watch_command(source: Source, result: SearchResult) -> str:
    example = result.example
    words = ["tercet", "watch", "add", "my-watch", *source.command_words(), f"--like={example.origin}"]
    words += ["--step", str(example.step)]
    if example.compare != "shape":
        words += ["--compare", example.compare]
    return shlex.join(words if source.is_live else [*words, "--out", "my-watch.json"])
