"""Proposes a relay's settings for `tercet init --topic`, from a sample of the topic's latest messages."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from math import isfinite
from statistics import fmean, median
from typing import Any, NamedTuple

from ...schemas.errors import TercetError, list_names
from ...schemas.settings import Columns, Encoding, Feed, Options, Relay
from ...schemas.ticks import MAX_NAME_BYTES, field_time_us
from ...schemas.time import DAY_US, YEAR_US
from ..decode.decoder import InvalidTick
from ..kafka.batches import Messages
from .decoders import PartlyReadable, has_id_headers, make_decoder, recognise_format
from .extract import TickExtractor, record_fields
from .formats import HEADER, KEY, MEASUREMENT, TIMESTAMP, Row, field_at, is_change_event, leaves
from .preview import open_source, read_sample
from .progress import RelayProgress
from .source import Start
from .translate import MessageTranslator

_SAMPLE_MESSAGES = 20_000
_MAX_ROWS = 20_000
_RECOGNISED_MESSAGES = 20
_CHECKED_VALUES = 200  # of a field, to tell whether it holds times
_MAX_FIELDS = 200
_MIN_SHARE = 0.9
_MAX_SHARED_TIMES = 0.2  # the share of ticks that may have the time of another of their series, as trades do
_MIN_EXPLAINED = 0.5  # the share of the value's variance that a label must explain, if nothing else says it is a series
_MIN_ALTERNATION = 0.3
_MAX_SERIES_PATHS = 4
_EPOCH_YEARS = range(20, 100)  # since 1970: in these a number with no telling name may be a time

# Each is matched against a field's last step, in lower case and with `_` between its words. The best comes first.
_TIME_NAMES = ("time|timestamp|ts|t|datetime|date|event_time", r".*(time|timestamp|_ts|_at|date)(_(ms|us|ns|s|utc))?")
_BOOKKEEPING_TIMES = re.compile(r"(^|_)(ingest|receiv|process|updat|modif|insert|load|sent|publish|expir|start)")
_VALUE_NAMES = ("value", "close|price|p|last|last_price|val|v|reading|measurement|usage_idle")
_ID_NAMES = (
    r"(.*_)?(id|uid|uuid|no|nr|number|index|idx|seq|sequence|serial|offset|version|code|lat|lon|latitude|longitude)"
)
_SERIES_NAMES = (
    "series",
    r"(symbol|ticker|instrument|product|pair|sensor|station|device|meter|host|machine|asset|entity)(_(id|name))?|s",
    r"id|name|tag|metric|site|location|.*_(sensor|station|device|meter|host)(_id)?",
)


class RelayProposal(NamedTuple):
    """Settings that suit a topic, and the sample that they follow from."""

    settings: dict[str, Any]
    """Those that were not given."""
    other_numbers: list[str]
    """The other paths, or else the other metrics, that could be the value."""
    guessed_value: bool
    messages: int
    ticks: list[Row]
    """What the relay would make of the sample."""
    summary: str


def propose_relay(options: Options, topic: str) -> RelayProposal:
    """Samples a topic, and returns settings for it. Those in `options` are kept. Raises TercetError if none will do."""
    with open_source(options, topic) as source:
        sample = read_sample(source, _SAMPLE_MESSAGES, Start(is_at_end=True))
    return propose_for(sample, options, topic)


def propose_for(sample: list[tuple[int, Messages]], options: Options, topic: str) -> RelayProposal:
    """Does the same for messages that have been read, each after the number of its partition."""
    fetches = [messages for _, messages in sample]
    settings = _propose_format(fetches, options.get(Encoding), topic)

    def options_so_far() -> Options:
        return Options(settings | options.given)

    # 1. The value, as the arrays on its path say what a row is.
    rows = _read_rows(fetches, options_so_far(), topic)
    are_metrics = MEASUREMENT in rows[0]
    numbers = _find_numbers(_fields_of(rows))
    if "value" not in options.given:
        if not numbers:
            seen = list_names([path for path in _fields_of(rows) if not path.startswith("@")]) or "no field"
            raise TercetError(f"no field of {topic} holds a measurement: name one with --value. It has {seen}")
        settings["value"] = numbers[0]
    value = options_so_far().get(Columns).value
    if "." in value:
        rows = _read_rows(fetches, options_so_far(), topic)
    rows = [row for row in rows if field_at(row, value) is not None] or rows

    # 2. One metric of the many, the time, and what tells the series apart.
    others = [path for path in numbers if path != value]
    names = Counter(str(row.get(MEASUREMENT)) for row in rows)
    if are_metrics and len(names) > 1 and not options.given.keys() & {"where", "series"}:
        name = max(names, key=names.__getitem__)
        settings["where"] = [f"{MEASUREMENT}={name}"]
        rows = [row for row in rows if row.get(MEASUREMENT) == name]
    fields = _fields_of(rows)
    if "time" not in options.given:
        settings["time"] = "time" if are_metrics else _find_time(fields)
    if not options.given.keys() & {"series", "name"}:
        time = options_so_far().get(Columns).time
        paths = _find_tags(rows) if are_metrics else _find_series(fields, time if time in fields else TIMESTAMP, value)
        settings |= {"series": ",".join(paths)} if paths else {"name": topic}

    # 3. Try them.
    translator = MessageTranslator.of(options_so_far())
    progress = RelayProgress(topic, translator, writes_rejects=False)
    ticks = []
    for number, messages in sample:
        relayed, rejects = translator.translate(messages)
        progress.record_fetch(number, len(relayed), rejects, unread=0)
        ticks += translator.describe(relayed)
    if not ticks:
        progress.report_no_ticks(is_caught_up=True, is_last_chance=True)
    count = sum(len(messages.spans) for messages in fetches)
    is_guess = "value" in settings and bool(others) and _rank(value, _VALUE_NAMES) == len(_VALUE_NAMES)
    summary = progress.summary(f"The latest {count:,} messages give", len(ticks))
    return RelayProposal(settings, others, is_guess, count, ticks, summary)


def _propose_format(fetches: list[Messages], encoding: Encoding, topic: str) -> dict[str, Any]:
    """Returns the `format` that most messages have, if they need one. Raises TercetError if they need a schema."""
    if encoding.format or encoding.schema:
        return {}
    formats = Counter(
        recognise_format(message, encoding, has_id_header)
        for messages in fetches
        for has_id_header in [has_id_headers(messages)]
        for message in islice((value for _, value in messages.items() if value), _RECOGNISED_MESSAGES)
    )
    found = max(formats, key=formats.__getitem__, default=None)
    if found and not found.format:
        raise TercetError(f"{topic} looks like {found}")
    return {"format": found.format} if found else {}


def _read_rows(fetches: list[Messages], options: Options, topic: str) -> list[Row]:
    """Returns rows that pass the filter, each with its key, its timestamp and its headers."""
    encoding = options.get(Encoding)
    decoder = make_decoder(encoding)
    extractor = TickExtractor(options.get(Columns), options.get(Feed), options.get(Relay), decoder)
    rows: list[Row] = []
    problem = "none passes --where" if "where" in options.given else "all are empty"
    for messages in fetches:
        max_rows = len(rows) + _MAX_ROWS // len(fetches) + 1
        records = record_fields(messages, with_headers=True)
        for (key, message), record in zip(decoder.prepare(messages, with_keys=True), records, strict=True):
            try:
                found = extractor.rows(decoder.parse(message))
            except (ValueError, InvalidTick, PartlyReadable) as error:
                other = recognise_format(message, encoding)
                problem = (
                    f"it looks like {other}" if other else f"the last is malformed ({getattr(error, 'detail', error)})"
                )
                continue
            record[KEY] = decoder.parse_key(key)
            rows += filter(extractor.passes_filters, (record | row for row in found))
            if len(rows) >= max_rows:
                break
    if not rows:
        raise TercetError(f"no message of {topic} can be used: {problem}")
    return rows


# Fields


def _fields_of(rows: list[Row]) -> dict[str, dict[int, Any]]:
    """Returns each path's values, by the number of their row. An envelope's own fields are left out."""
    fields = defaultdict[str, dict[int, Any]](dict)
    for number, row in enumerate(rows):
        for path, value in leaves(_without_envelope(row)):
            if type(value) in (int, float, str) and not path.startswith(("__", f"{HEADER}.__")):
                fields[path][number] = value
    commonest = set(sorted(fields, key=lambda path: -len(fields[path]))[:_MAX_FIELDS])
    return {path: values for path, values in fields.items() if path in commonest and "," not in path}


def _without_envelope(row: Row) -> Row:
    of_record = {name: row.get(name) for name in (KEY, HEADER, TIMESTAMP)}
    if MEASUREMENT in row:
        fields = row["fields"]
        is_otlp_number = "value" in fields and row[MEASUREMENT] in fields
        return {row[MEASUREMENT]: fields["value"]} if is_otlp_number else fields
    if is_change_event(row) and type(row.get("after")) is dict:
        return row["after"] | of_record
    is_lifted = type(row.get("payload")) is dict and row["payload"].keys() <= row.keys()
    return (row["payload"] if is_lifted else {name: row[name] for name in row if name not in of_record}) | of_record


def _name_of(path: str) -> str:
    """Returns the last step of a path, in lower case and with `_` between its words.

    >>> _name_of("data.eventTime")
    'event_time'
    """
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", path.rpartition(".")[2]).lower()


def _rank(path: str, patterns: Sequence[str]) -> int:
    """Returns the index of the first pattern that a field's name matches, or else their number."""
    name = _name_of(path)
    return next((index for index, pattern in enumerate(patterns) if re.fullmatch(pattern, name)), len(patterns))


def _as_number(value: Any) -> float | None:
    with suppress(ValueError, OverflowError):
        if type(value) in (int, float, str) and isfinite(number := float(value)):
            return number
    return None


def _times_us(path: str, values: Iterable[Any]) -> list[int]:
    """Returns the instants of a field's first values, or none unless nearly all are times."""
    checked = list(islice(values, _CHECKED_VALUES))
    is_named = _rank(path, _TIME_NAMES) < len(_TIME_NAMES) and _name_of(path) != "t"
    times_us = []
    for value in checked:
        with suppress(ValueError, OverflowError):
            if type(value) in (int, float, str):
                time_us = field_time_us(value, "UTC")
                is_epoch = time_us // YEAR_US in _EPOCH_YEARS
                if is_epoch or _as_number(value) is None or (is_named and _rank(path, _TIME_NAMES) == 0):
                    times_us.append(time_us)
    return times_us if len(times_us) >= _MIN_SHARE * len(checked) else []


def _find_time(fields: dict[str, dict[int, Any]]) -> str:
    """Prefers a field that varies, then one by its name, and then the earliest, as an event precedes its handling.

    A number far from the records' own timestamps comes after one that is near, as it may be an id.
    """
    rows = max(map(len, fields.values()), default=0)
    written_us = _times_us(TIMESTAMP, fields.get(TIMESTAMP, {}).values())[:1]
    ranks = {}
    for path, values in fields.items():
        if not path.startswith(KEY) and len(values) >= _MIN_SHARE * rows:
            times_us = _times_us(path, values.values())
            is_text = _as_number(next(iter(values.values()))) is None
            if times_us and (is_text or _is_time(path, values)) and not re.fullmatch(_ID_NAMES, _name_of(path)):
                is_constant = len(set(values.values())) == 1
                is_bookkeeping = bool(_BOOKKEEPING_TIMES.search(_name_of(path)))
                is_apart = not is_text and all(abs(median(times_us) - each) > DAY_US for each in written_us)
                by_name = _rank(path, _TIME_NAMES)
                ranks[path] = (is_constant, path == TIMESTAMP, is_bookkeeping, by_name, is_apart, median(times_us))
    return min(ranks, key=ranks.__getitem__, default=TIMESTAMP)


def _is_counter(values: dict[int, Any]) -> bool:
    """Whether a field holds whole numbers that nearly always rise, as an id's do."""
    numbers = list(values.values())
    if len(numbers) < 3 or not all(type(number) is int for number in numbers):
        return False
    return sum(later > earlier for earlier, later in pairwise(numbers)) >= _MIN_SHARE * (len(numbers) - 1)


def _find_numbers(fields: dict[str, dict[int, Any]]) -> list[str]:
    """Returns the paths of numbers that are neither times nor ids, with the likeliest value first."""
    ranks = {}
    for path, values in fields.items():
        numbers = [number for number in map(_as_number, values.values()) if number is not None]
        by_name = _rank(path, _VALUE_NAMES)
        if path.startswith("@") or len(numbers) < _MIN_SHARE * len(values):
            continue
        if by_name < len(_VALUE_NAMES) or not (re.fullmatch(_ID_NAMES, _name_of(path)) or _is_time(path, values)):
            is_whole = all(map(float.is_integer, numbers))
            ranks[path] = (by_name > 0, len(set(numbers)) < 2, by_name, _is_counter(values), is_whole)
    return sorted(ranks, key=ranks.__getitem__)


def _is_time(path: str, values: dict[int, Any]) -> bool:
    """A large measurement, such as a size in bytes, looks like a time. Those have a time's name, or keep rising."""
    times_us = _times_us(path, values.values())
    if not times_us:
        return False
    steps = [later - earlier for earlier, later in pairwise(times_us)]
    return _rank(path, _TIME_NAMES) < len(_TIME_NAMES) or (
        any(steps) and sum(step >= 0 for step in steps) > 0.75 * len(steps)
    )


# Series


def _find_series(fields: dict[str, dict[int, Any]], time: str, value: str) -> list[str]:
    """Starts from a field that has the name of one, or the key, and adds others while ticks share their times.

    If that leaves one series, it takes a field whose labels take turns, and have values of their own.
    """
    values = {row: number for row, each in fields.get(value, {}).items() if (number := _as_number(each)) is not None}
    times = fields.get(time, {})
    labels = {
        path: texts
        for path, texts in fields.items()
        if path not in (time, value) and _is_label(path, texts, len(values))
    }

    def groups(paths: list[str]) -> list[list[int]]:
        rows = defaultdict(list)
        for row in values:
            rows[tuple(labels[path].get(row) for path in paths)].append(row)
        return list(rows.values())

    def shared_times(paths: list[str]) -> float:
        readings = [{(times.get(row), values[row]) for row in rows} for rows in groups(paths)]
        return sum(len(each) - len({time for time, _ in each}) for each in readings) / max(len(values), 1)

    def unexplained(paths: list[str]) -> float:
        """The variance of the value within the series."""
        squares = 0.0
        series = groups(paths)
        for rows in series:
            mean = fmean(values[row] for row in rows)
            squares += sum((values[row] - mean) * (values[row] - mean) for row in rows)
        return squares / max(len(values) - len(series), 1)

    def alternates(path: str) -> bool:
        """Whether a label keeps changing from one tick to the next. A state, such as the weather, does not."""
        in_order = [labels[path].get(row) for row in sorted(values, key=lambda row: str(times.get(row)))]
        return sum(one != other for one, other in pairwise(in_order)) > _MIN_ALTERNATION * len(values)

    def preference(path: str) -> tuple[bool, float]:
        rank = 1.5 if path == KEY else _rank(path, _SERIES_NAMES)  # the key comes after the names that leave no doubt
        return len(set(labels[path].values())) < 2 and rank > 0, rank

    candidates = sorted(labels, key=preference)
    paths = [path for path in candidates if preference(path)[1] < len(_SERIES_NAMES)][:1]
    while len(paths) < _MAX_SERIES_PATHS and (left := [path for path in candidates if path not in paths]):
        shared = shared_times(paths)
        best = min(left, key=lambda path: shared_times([*paths, path]))
        if shared <= _MAX_SHARED_TIMES or shared_times([*paths, best]) >= _MIN_SHARE * shared:
            break
        paths.append(best)
    if len(groups(paths)) == 1 and (left := list(filter(alternates, candidates))):
        best = min(left, key=lambda path: unexplained([path]))
        if unexplained([best]) < _MIN_EXPLAINED * unexplained([]):
            paths.append(best)
    return paths


def _is_label(path: str, values: dict[int, Any], rows: int) -> bool:
    """Whether a field could name series: nearly every row has it, as text or an id, and it repeats."""
    is_id = path.startswith(KEY) or _rank(path, _SERIES_NAMES) < len(_SERIES_NAMES) or _name_of(path).endswith("_id")
    if path == TIMESTAMP or len(values) < _MIN_SHARE * rows:
        return False
    for value in values.values():
        if not (type(value) is str or (type(value) is int and is_id)) or not 0 < len(str(value)) <= MAX_NAME_BYTES:
            return False
    distinct = set(values.values())
    if not is_id and (all(_as_number(each) is not None for each in distinct) or _times_us(path, distinct)):
        return False
    return len(distinct) <= max(rows // 2, 1) or _rank(path, _SERIES_NAMES) < len(_SERIES_NAMES) - 1


def _find_tags(rows: list[Row]) -> list[str]:
    """Returns few tags that tell all of the metrics' sources apart. With one source, the tag that names it."""
    sources = {tuple(sorted(row["tags"].items(), key=str)) for row in rows if type(row.get("tags")) is dict}
    tag_sets = list(map(dict, sources))
    common = [
        tag
        for tag in (tag_sets or [{}])[0]
        if "," not in tag and all(type(each.get(tag)) in (str, int) for each in tag_sets)
    ]
    common.sort(key=lambda tag: (_rank(tag.replace(".", "_"), _SERIES_NAMES), tag))

    def count(tags: list[str]) -> int:
        return len({tuple(each[tag] for tag in tags) for each in tag_sets})

    chosen = [tag for tag in common[:1] if _rank(tag.replace(".", "_"), _SERIES_NAMES) < len(_SERIES_NAMES)]
    for tag in common:
        if count([*chosen, tag]) > count(chosen):
            chosen.append(tag)
    return chosen or [MEASUREMENT]
