"""Instants. Inside Tercet they are whole microseconds since 1970-01-01T00:00:00Z."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from .errors import TercetError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_us(moment: datetime, zone: str = "UTC") -> int:
    """A time without a zone is in `zone`, never in the machine's."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))) - _EPOCH) // _MICROSECOND


def from_us(time_us: int) -> datetime:
    return _EPOCH + time_us * _MICROSECOND


def iso(time_us: int) -> str:
    return from_us(time_us).isoformat().replace("+00:00", "Z")


def parse_time(given: str | datetime, zone: str) -> int:
    """The instant that a user means by an option such as `--until`."""
    try:
        return to_us(datetime.fromisoformat(str(given)), zone)
    except ValueError:
        raise TercetError(f"{given!r} is not a time: write it as 2018-03-01 or 2018-03-01T06:00:00Z") from None


EARLIEST_US = to_us(datetime(1000, 1, 1, tzinfo=UTC))
LATEST_US = to_us(datetime(9000, 1, 1, tzinfo=UTC))
"""Ticks lie between these two, which leaves room to print the end of any bar or horizon."""

END_OF_DATA_US = to_us(datetime(9999, 12, 31, tzinfo=UTC))
"""The time of a heartbeat that closes every open bar, as the end of a file does."""


def epoch_unit_us(number: float) -> float:
    """The unit of an epoch time, from its size: seconds up to the year 5138, then ms, µs and ns from 1973 on."""
    size = abs(number)
    return 1e6 if size < 1e11 else 1e3 if size < 1e14 else 1 if size < 1e17 else 1e-3
