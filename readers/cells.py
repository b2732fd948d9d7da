"""Classifies a cell of text as a date, a time of day, a number or a word.

That is enough to tell a header from data, and times from values. The date formats that Tercet reads are listed here.
"""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905

TIME_WORD = re.compile(
    r"time|date|datum|epoch|unix|period|stamp|yymm|\b(ts|t|dt|day|month|year|yr|yy|yyyy)\b", re.IGNORECASE
)
"""A word in a column's name that suggests that it holds times."""
IANA_ZONE = r"[A-Z][A-Za-z]+(?:/[A-Z][\w+-]*){1,2}"
"""A name such as America/New_York."""
ZONE_SUFFIX = rf"(?: +[(\[]?|[(\[])(?:{IANA_ZONE}|(?:[A-Z][a-z]+\.? ){{1,4}}Time)[)\]]?\s*$| \([A-Za-z][^()]*\)\s*$"
"""A zone's full name after a time."""

_YEAR = r"(?P<year>\d{4})"
_YEAR_OR_TWO_DIGITS = r"(?P<year>\d{4}|\d\d)"
_MONTH_NAME = rf"(?P<name>sept|{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,:]?(?P<fraction>\d{1,12}))?)?)?"
    r"(?:\s?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = (
    r"\s?(?P<zone>(?-i:[A-Z]{3,5})|z|utc)?\s?(?:(?P<sign>[-+])(?P<offset_hours>\d\d?):?(?P<offset_minutes>\d\d)?)?"
    r"(?: UTC|(?<=\d\d:\d\d)\[[\w/]+\])?"
)
_END_OF_INTERVAL = r"(?: - \d[\d./: -]+)?"

_DATES = (
    rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_DAY}",  # 2024-01-13
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<middle>\d\d?)(?P=mark)(?P<last>\d{4}|\d\d)",  # 01/02/24
    rf"{_DAY}[-/. ]*{_MONTH_NAME}[-/, ]*{_YEAR_OR_TWO_DIGITS}",  # 13-Jan-24
    rf"{_MONTH_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR_OR_TWO_DIGITS}",  # Jan 13, 2024
    rf"{_YEAR}[-/ ]{_MONTH_NAME}[-/ ]{_DAY}",  # 2024 Jan 13
    rf"{_YEAR}年(?P<month>\d\d?)月{_DAY}日",
)
_PERIODS = (
    rf"{_YEAR}(?:[-/]|-?M)?(?P<month>\d\d)",  # 2024M01
    rf"{_YEAR}[-/M](?P<month>\d)",  # 2024-1
    rf"(?P<month>\d\d?)[-/]{_YEAR}",  # 01/2024
    rf"{_MONTH_NAME}[-/ ]{_YEAR}",  # Jan 2024
    rf"{_MONTH_NAME}-(?P<year>\d\d)",  # Jan-24
    rf"{_YEAR}[-/ ]{_MONTH_NAME}",  # 2024 Jan
    rf"{_YEAR}[- ]?Q(?P<quarter>[1-4])",  # 2024-Q1
    rf"Q(?P<quarter>[1-4])[- ]{_YEAR}",  # Q1 2024
    _YEAR,
)
_TIME_FORMATS = [
    re.compile(rf"\s*{pattern}\s*", re.IGNORECASE)
    for pattern in (
        *(rf"{_WEEKDAY}{date}(?:(?:,? +|[T_:]){_CLOCK}{_ZONE})?{_END_OF_INTERVAL}" for date in _DATES),
        rf"{_YEAR}(?P<month>[01]\d)(?P<day>[0-3]\d)(?:[T _:-]?{_CLOCK}{_ZONE})?",  # 20240113T0930
        *_PERIODS,
    )
]

_TIME_OF_DAY = re.compile(
    r"\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.\d\d|(?= ?[ap]m))(?: ?[a-z]{1,5})?(?: ?[-+][ \d:]+)?", re.IGNORECASE
)
_NUMBER = re.compile(r"[-+−(]?[$€£¥₹]? ?[-+−]?[.,]?\d+(?:[.,'’\s]\d+)*\.?(?:[eE][-+]?\d+)?\s?[%KMBk$€£¥₹]?[-)]?")  # noqa: RUF001
_MAX_DATA_CHARACTERS = 100


class CellKind(Enum):
    """What a cell or a column holds. Later members win ties in `commonest_kind`."""

    EMPTY = auto()
    TEXT = auto()
    NUMBER = auto()
    CLOCK = auto()
    """A time of day."""
    DATE = auto()
    """A date, with or without a time of day."""
    OTHER = auto()
    """A type that cannot be read as text, such as a list."""


def match_time(text: str) -> re.Match[str] | None:
    """Matches a date or a time in any known format. The groups locate its parts.

    The groups `first`, `middle` and `last` are those of a date whose order is not yet known.

    >>> match_time("Jan 13, 2024 2:05 PM").group("name", "day", "hour", "half")
    ('Jan', '13', '2', 'P')
    """
    return next(filter(None, (pattern.fullmatch(text) for pattern in _TIME_FORMATS)), None)


@lru_cache(1 << 14)
def cell_kind(cell: str) -> CellKind:
    """Classifies one cell.

    >>> [cell_kind(cell).name for cell in ("13.01.2024", "09:30", "$1,234.50", "n/a")]
    ['DATE', 'CLOCK', 'NUMBER', 'TEXT']
    """
    cell = cell.strip()
    if not cell:
        return CellKind.EMPTY
    if len(cell) > _MAX_DATA_CHARACTERS:
        return CellKind.TEXT
    if re.fullmatch(r"-?\d+(\.\d+)?", cell):
        return CellKind.NUMBER
    if ":" in cell:
        cell = re.sub(ZONE_SUFFIX, "", cell)
    if _TIME_OF_DAY.fullmatch(cell) and not re.fullmatch(r"\d\d\.\d\d\.\d\d", cell):
        return CellKind.CLOCK
    if match_time(cell):
        return CellKind.DATE
    return CellKind.NUMBER if _NUMBER.fullmatch(cell) else CellKind.TEXT


def commonest_kind(cells: Iterable[str]) -> CellKind:
    """Returns the kind of most non-empty cells. Text loses ties, because it also marks missing values."""
    counts = Counter(kind for kind in map(cell_kind, cells) if kind is not CellKind.EMPTY)
    return max(counts, key=lambda kind: (counts[kind], kind.value), default=CellKind.EMPTY)
