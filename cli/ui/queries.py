"""An address's query: reading its parts, and writing links."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from ...schemas.errors import TercetError
from ...schemas.time import EARLIEST_US, LATEST_US, parse_time
from .source import NotFound, Source


class Query:
    """The query of one request. Each method raises TercetError if its part is not usable."""

    def __init__(self, source: Source, given: Mapping[str, str]) -> None:
        self._source = source
        self.given = {name: value for name, value in given.items() if value}

    def text(self, name: str) -> str:
        return self.given.get(name, "")

    def time_us(self, name: str) -> int | None:
        """Returns a time. One without a zone is in the app's."""
        return self._parse_time(self.given[name]) if name in self.given else None

    def stretch_us(self) -> tuple[int, int] | None:
        """Returns the start and the end of `like`."""
        if "like" not in self.given:
            return None
        start, separator, end = self.given["like"].partition("..")
        if not separator:
            raise TercetError("like: give a stretch, as in 2024-03-01T06:00..2024-03-01T18:00")
        return self._parse_time(start), self._parse_time(end)

    def _parse_time(self, text: str) -> int:
        return min(max(parse_time(text, self._source.zone), EARLIEST_US), LATEST_US)

    def choice(self, name: str, choices: list[str]) -> str:
        """Returns one of the choices, by default the first."""
        chosen = self.given.get(name, choices[0])
        if chosen not in choices:
            raise TercetError(f"{name}: {chosen[:80]!r} is not one of {', '.join(filter(None, choices))}")
        return chosen

    def series(self) -> str:
        """Returns the series that `name` names. One that is unknown is refused only once all has been read."""
        name = self.text("name")
        source = self._source
        if not name or (name not in source.cache.names and source.share_read == 1 and name not in source.names()):
            raise NotFound(f"there is no series {name[:200]!r}")
        return name

    def question(self) -> str:
        """Returns the question that is named, or else the first."""
        return self.text("question") or next(iter(self._source.questions()), "")


def link(view: str, **parts: object) -> str:
    """Returns a view's address. It is relative, so that the site works under any path of a proxy.

    >>> link("series", name="a/b & c", at="2024-03-01T06:00:00Z", question=None)
    'series?name=a%2Fb%20%26%20c&at=2024-03-01T06:00:00Z'
    """
    query = urlencode({name: value for name, value in parts.items() if value}, safe=":", quote_via=quote)
    return f"{view}?{query}" if query else view
