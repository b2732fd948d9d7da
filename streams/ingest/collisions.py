"""Notices when readings of two sources would be merged into one series."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from math import isclose
from typing import Any

from ...schemas.errors import TercetError
from .formats import KEY, MEASUREMENT, Row, field_at, is_change_event, paths_in

_MOST_SERIES = 200_000
_MOST_TAG_SETS = 8  # of one series
_MOST_TIMES = 50_000
_ENOUGH_TIMES = 10


@dataclass(slots=True)
class _TagSet:
    """One source of a series, and the times between which it has reported."""

    measurement: Any
    tags: Row
    first: Any
    last: Any


class TagCollisions:
    """For metrics, whose measurement and tags say what their source is.

    Tags may change, as when a host is upgraded. Two sets of them are two sources only if their times overlap.
    """

    def __init__(self, series: list[str], merged: tuple[str, ...]) -> None:
        self._series = series
        self._merged = [tag.removeprefix("tags.") for tag in merged]
        self._tag_sets: dict[tuple[Any, str], list[_TagSet]] = {}

    def check(self, name: Any, tick: Row, metric: Row) -> None:
        """Raises TercetError if another source has given this series one of the same values."""
        time = tick["time"]
        if type(name) not in (str, int) or type(time) not in (int, float, str):
            return
        tags = metric.get("tags")
        if type(tags) is not dict:
            tags = {}
        measurement = metric[MEASUREMENT]
        if self._merged:
            tags = {tag: text for tag, text in tags.items() if tag not in self._merged}
            measurement = None if MEASUREMENT in self._merged else measurement
        for channel in tick:
            if channel == "time":
                continue
            known = self._tag_sets.get((name, channel))
            if known is None:
                if len(self._tag_sets) >= _MOST_SERIES:
                    self._tag_sets.clear()
                known = self._tag_sets[name, channel] = []
            for own in known:
                if own.tags == tags and own.measurement == measurement:
                    break
            else:
                own = _TagSet(measurement, tags, time, time)
                known.append(own)
                del known[:-_MOST_TAG_SETS]
            try:
                if time > own.last:
                    own.last = time
                elif time < own.first:
                    own.first = time
                if len(known) > 1:
                    self._refuse_overlap(name, own, known)
            except TypeError:  # the times have changed from text to numbers, or back
                known.clear()

    def _refuse_overlap(self, name: Any, own: _TagSet, known: list[_TagSet]) -> None:
        for other in known:
            if other is not own and other.first <= own.last and own.first <= other.last:
                theirs = other.tags | {MEASUREMENT: other.measurement}
                ours = own.tags | {MEASUREMENT: own.measurement}
                differing = sorted(tag for tag in theirs | ours if theirs.get(tag, ...) != ours.get(tag, ...))
                raise TercetError(
                    f"{_two_sources(name, differing[0], theirs.get(differing[0]), ours.get(differing[0]))}. "
                    f"Keep them apart with --series {','.join([*self._series, *differing])}, choose one with --where, "
                    f"or merge them with --merge {','.join(differing)}"
                )


class TimeCollisions:
    """For messages whose series nothing names. Two are of two sources if they share a time and differ in a label.

    Trades share times too, and differ in their side or id. So values that are close count only if the same two labels
    meet at nearly every time.
    """

    def __init__(self, channels: list[Callable[[Row], Any]]) -> None:
        self._channels = channels
        self._rows: dict[Any, Row] = {}
        self._keys: dict[Any, bytes] = {}
        self._meetings = defaultdict[tuple[str, str, str], set[Any]](set)

    def check(self, name: str, time: Any, row: Row, key: bytes) -> None:
        """Raises TercetError if a recent message of another source has the same time."""
        if type(time) not in (int, str, float):
            return
        other_row = self._rows.setdefault(time, row)
        if other_row is row:
            if key:
                self._keys[time] = key
            if len(self._rows) > _MOST_TIMES:
                self._rows.clear()
                self._keys.clear()
                self._meetings.clear()
            return
        pairs = [(get(row), get(other_row)) for get in self._channels]
        if all(one == other or None in (one, other) for one, other in pairs):
            return  # a repeat, or another channel's reading
        is_close = _are_close(*pairs[0])
        labels = _labels(row, key)
        if len(self._meetings) > _MOST_TIMES:
            self._meetings.clear()
        for path, other in _labels(other_row, self._keys.get(time, b"")).items():
            if labels.get(path, other) == other:
                continue
            times = self._meetings[path, other, labels[path]]
            times.add(time)
            if not is_close or len(times) >= max(_ENOUGH_TIMES, 0.9 * len(self._rows)):
                raise TercetError(
                    f"{_two_sources(name, path, other, labels[path])}. Keep them apart with --series {path}, choose "
                    "one with --where, or say with --name that the topic is one series"
                )


def _are_close(one: Any, other: Any) -> bool:
    try:
        return isclose(float(one), float(other), rel_tol=0.01)
    except (TypeError, ValueError, OverflowError):
        return False


def _two_sources(name: Any, field: str, one: Any, other: Any) -> str:
    return f"two sources would be merged into the series {name!r}: {field!r} is {one!r:.60} and {other!r:.60} at once"


def _labels(row: Row, key: bytes) -> dict[str, str]:
    """The key, and the text fields that are neither numbers, times nor part of an envelope."""
    if is_change_event(row):
        row = row["after"]
    found = {path: field_at(row, path) for path in paths_in(row) if not path.startswith(("payload.", "__", KEY))}
    labels = {path: text for path, text in found.items() if type(text) is str and _is_label(text)}
    return labels | {KEY: key.decode(errors="replace")} if key else labels


def _is_label(text: str) -> bool:
    for parse in (float, datetime.fromisoformat):
        with suppress(ValueError):
            parse(text)
            return False
    return bool(text)
