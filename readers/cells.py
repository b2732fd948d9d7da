"""The ways in which exports spell a date and a time."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905

PLACE = r"[A-Z][A-Za-z]+(?:/[A-Z][\w+-]*){1,2}"
"""As in America/New_York."""
ZONE_SUFFIX = rf"(?: +[(\[]?|[(\[])(?:{PLACE}|(?:[A-Z][a-z]+\.? ){{1,4}}Time)[)\]]?\s*$| \([A-Za-z][^()]*\)\s*$"
"""A zone's full name after a time."""

_YEAR = r"(?P<year>\d{4})"
_SHORT_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAME = rf"(?P<name>sept|{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in MONTHS)})\.?"
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,:]?(?P<fraction>\d{1,12}))?)?)?"
    r"(?:\s?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = (
    r"\s?(?P<zone>(?-i:[A-Z]{3,5})|z|utc)?\s?(?:(?P<sign>[-+])(?P<offset_hours>\d\d?):?(?P<offset_minutes>\d\d)?)?"
    r"(?: UTC|(?<=\d\d:\d\d)\[[\w/]+\])?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_END_OF_INTERVAL = r"(?: - \d[\d./: -]+)?"

_DAYS = (
    rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_DAY}",
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<middle>\d\d?)(?P=mark)(?P<last>\d{4}|\d\d)",
    rf"{_DAY}[-/. ]*{_NAME}[-/, ]*{_SHORT_YEAR}",
    rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_SHORT_YEAR}",
    rf"{_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}",
    rf"{_YEAR}年(?P<month>\d\d?)月{_DAY}日",
)
_PERIODS = (
    rf"{_YEAR}(?:[-/]|-?M)?(?P<month>\d\d)",
    rf"{_YEAR}[-/M](?P<month>\d)",
    rf"(?P<month>\d\d?)[-/]{_YEAR}",
    rf"{_NAME}[-/ ]{_YEAR}",
    rf"{_NAME}-(?P<year>\d\d)",
    rf"{_YEAR}[-/ ]{_NAME}",
    rf"{_YEAR}[- ]?Q(?P<quarter>[1-4])",
    rf"Q(?P<quarter>[1-4])[- ]{_YEAR}",
    _YEAR,
)
_SPELLINGS = [
    re.compile(rf"\s*{pattern}\s*", re.IGNORECASE)
    for pattern in (
        *(rf"{_WEEKDAY}{day}(?:(?:,? +|[T_:]){_CLOCK}{_ZONE})?{_END_OF_INTERVAL}" for day in _DAYS),
        rf"{_YEAR}(?P<month>[01]\d)(?P<day>[0-3]\d)(?:[T _:-]?{_CLOCK}{_ZONE})?",
        *_PERIODS,
    )
]


def spelling_of(text: str) -> re.Match[str] | None:
    """Its groups say where each part stands. `first`, `middle` and `last` are a date whose order is open."""
    return next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)


# MERGED miner/files/cells.py: What a cell looks like, which is enough to tell a header from data and times from values.

TIME_WORD = re.compile(
    r"time|date|datum|epoch|unix|period|stamp|yymm|\b(ts|t|dt|day|month|year|yr|yy|yyyy)\b", re.IGNORECASE
)
_NUMBER = re.compile(r"[-+−(]?[$€£¥₹]? ?[-+−]?[.,]?\d+(?:[.,'’\s]\d+)*\.?(?:[eE][-+]?\d+)?\s?[%KMBk$€£¥₹]?[-)]?")  # noqa: RUF001
_CLOCK_CELLS = re.compile(
    r"\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.\d\d|(?= ?[ap]m))(?: ?[a-z]{1,5})?(?: ?[-+][ \d:]+)?", re.I
)


class CellKind(Enum):
    EMPTY = auto()
    TEXT = auto()
    NUMBER = auto()
    CLOCK = auto()
    """A time of day."""
    DATE = auto()
    """With or without a time of day."""
    OTHER = auto()
    """Of a typed column that cannot be read as text, such as one of lists."""


@lru_cache(1 << 14)
def kind_of(cell: str) -> CellKind:
    cell = cell.strip()
    if not cell or len(cell) > 100:
        return CellKind.TEXT if cell else CellKind.EMPTY
    if re.fullmatch(r"-?\d+(\.\d+)?", cell):
        return CellKind.NUMBER
    if ":" in cell:
        cell = re.sub(ZONE_SUFFIX, "", cell)
    if _CLOCK_CELLS.fullmatch(cell) and not re.fullmatch(r"\d\d\.\d\d\.\d\d", cell):
        return CellKind.CLOCK
    return CellKind.DATE if spelling_of(cell) else CellKind.NUMBER if _NUMBER.fullmatch(cell) else CellKind.TEXT


def usual_kind(cells: Iterable[str]) -> CellKind:
    """Ties go against text, which also stands where a value is missing."""
    counts = Counter(kind for kind in map(kind_of, cells) if kind is not CellKind.EMPTY)
    return max(counts, key=lambda kind: (counts[kind], kind.value), default=CellKind.EMPTY)
