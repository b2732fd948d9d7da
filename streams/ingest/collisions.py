"""Detects when the readings of two sources would be merged into one series, so that the relay can stop and ask."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from math import isclose
from typing import Any

from ...schemas.errors import TercetError
from .formats import HEADER, KEY, MEASUREMENT, Row, field_at, is_change_event, leaf_paths

# Limits on memory. What exceeds one is forgotten.
_MAX_SERIES = 200_000
_MAX_SOURCES_PER_SERIES = 8
_MAX_TIMES = 50_000

# Values within this tolerance are of two sources only if their labels collide so often, and at this share of all times.
_CLOSE_TOLERANCE = 0.01
_MIN_COLLISIONS = 10
_MIN_COLLISION_SHARE = 0.9

_NOT_LABELS = ("payload.", "__", KEY, HEADER)


@dataclass(slots=True)
class _MetricSource:
    """One measurement and set of tags, with the earliest and the latest time that it has reported."""

    measurement: Any
    tags: Row
    first_time: Any
    last_time: Any

    @property
    def labels(self) -> Row:
        return self.tags | {MEASUREMENT: self.measurement}


class TagCollisionDetector:
    """Detects two sources among Telegraf's metrics, whose measurement and tags say what their source is.

    Tags may change, as when a host is upgraded, so two sets of them are two sources only if their times overlap.
    """

    def __init__(self, series_paths: list[str], merged_tags: tuple[str, ...]) -> None:
        self._series_paths = series_paths
        self._merged_tags = [tag.removeprefix("tags.") for tag in merged_tags]
        self._sources: dict[tuple[Any, str], list[_MetricSource]] = {}
        """By series and channel."""

    def check(self, series: Any, tick: Row, metric: Row) -> None:
        """Raises TercetError if another source has given this series the same channel over overlapping times."""
        time = tick["time"]
        if type(series) not in (str, int) or type(time) not in (int, float, str):
            return
        tags = metric.get("tags")
        if type(tags) is not dict:
            tags = {}
        measurement = metric[MEASUREMENT]
        if self._merged_tags:
            tags = {tag: text for tag, text in tags.items() if tag not in self._merged_tags}
            measurement = None if MEASUREMENT in self._merged_tags else measurement

        for channel in tick:
            if channel == "time":
                continue
            sources = self._sources.get((series, channel)) or self._new_sources(series, channel)
            for source in sources:
                if source.tags == tags and source.measurement == measurement:
                    break
            else:
                source = _MetricSource(measurement, tags, time, time)
                sources.append(source)
                del sources[:-_MAX_SOURCES_PER_SERIES]
            try:
                if time > source.last_time:
                    source.last_time = time
                elif time < source.first_time:
                    source.first_time = time
                if len(sources) > 1:
                    self._check_overlap(series, source, sources)
            except TypeError:  # the times have changed from text to numbers, or back
                sources.clear()

    def _new_sources(self, series: Any, channel: str) -> list[_MetricSource]:
        if (series, channel) not in self._sources and len(self._sources) >= _MAX_SERIES:
            self._sources.clear()
        return self._sources.setdefault((series, channel), [])

    def _check_overlap(self, series: Any, source: _MetricSource, sources: list[_MetricSource]) -> None:
        for other in sources:
            if other is source or not (other.first_time <= source.last_time and source.first_time <= other.last_time):
                continue
            theirs = other.labels
            ours = source.labels
            differing = sorted(tag for tag in theirs | ours if theirs.get(tag, ...) != ours.get(tag, ...))
            example = differing[0]
            raise TercetError(
                f"{_describe_collision(series, example, theirs.get(example), ours.get(example))}. "
                f"Keep them apart with --series {','.join([*self._series_paths, *differing])}, "
                f"choose one with --where, or merge them with --merge {','.join(differing)}"
            )


class TimeCollisionDetector:
    """Detects two sources among messages that name no series: they share a time, and differ in a value and a label.

    Trades share times too, and differ in their side or id. So values that are close count only if the same two labels
    collide at nearly every time.
    """

    def __init__(self, channel_getters: list[Callable[[Row], Any]]) -> None:
        self._channel_getters = channel_getters
        self._rows: dict[Any, Row] = {}
        """The first row at each time."""
        self._keys: dict[Any, bytes] = {}
        """The keys of those rows' messages."""
        self._collision_times = defaultdict[tuple[str, str, str], set[Any]](set)
        """By a path and the two labels that were found there."""

    def check(self, series: str, time: Any, row: Row, key: bytes) -> None:
        """Raises TercetError if a recent message of another source has the same time."""
        if type(time) not in (int, str, float):
            return
        first_row = self._rows.setdefault(time, row)
        if first_row is row:
            if key:
                self._keys[time] = key
            if len(self._rows) > _MAX_TIMES:
                self._rows.clear()
                self._keys.clear()
                self._collision_times.clear()
            return

        value_pairs = [(get(row), get(first_row)) for get in self._channel_getters]
        if all(one == other or None in (one, other) for one, other in value_pairs):
            return  # a repeat, or another channel's reading
        are_targets_close = _are_close(*value_pairs[0])
        labels = _labels(row, key)
        if len(self._collision_times) > _MAX_TIMES:
            self._collision_times.clear()
        for path, first_label in _labels(first_row, self._keys.get(time, b"")).items():
            label = labels.get(path, first_label)
            if label == first_label:
                continue
            times = self._collision_times[path, first_label, label]
            times.add(time)
            if not are_targets_close or len(times) >= max(_MIN_COLLISIONS, _MIN_COLLISION_SHARE * len(self._rows)):
                raise TercetError(
                    f"{_describe_collision(series, path, first_label, label)}. Keep them apart with --series {path}, "
                    "choose one with --where, or say with --name that the topic is one series"
                )


def _describe_collision(series: Any, path: str, one: Any, other: Any) -> str:
    return f"two sources would be merged into the series {series!r}: {path!r} is {one!r:.60} and {other!r:.60} at once"


def _are_close(one: Any, other: Any) -> bool:
    try:
        return isclose(float(one), float(other), rel_tol=_CLOSE_TOLERANCE)
    except (TypeError, ValueError, OverflowError):
        return False


def _labels(row: Row, key: bytes) -> dict[str, str]:
    """Returns, by path, the key and the text fields that are neither numbers, times nor part of an envelope."""
    if is_change_event(row):
        row = row["after"]
    fields = {path: field_at(row, path) for path in leaf_paths(row) if not path.startswith(_NOT_LABELS)}
    labels = {path: text for path, text in fields.items() if type(text) is str and _is_label(text)}
    if key:
        labels[KEY] = key.decode(errors="replace")
    return labels


def _is_label(text: str) -> bool:
    for parse in (float, datetime.fromisoformat):
        with suppress(ValueError):
            parse(text)
            return False
    return bool(text)
