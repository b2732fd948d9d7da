"""The frames of search results and of watches' matches. Their columns are the same whatever they hold."""

from typing import Any

import polars as pl

from .frames import Schema, like_source
from .keywords import Frame, Source

_FOLLOWED = pl.Struct({"bars": pl.Int64, "change": pl.Float64, "low": pl.Float64, "high": pl.Float64})

SEARCH_SCHEMA: Schema = {
    **dict.fromkeys(("series", "start", "end"), pl.String()),
    **dict.fromkeys(("distance", "relative_distance", "share_as_close", "level", "size"), pl.Float64()),
    "followed": _FOLLOWED,
}
MATCH_SCHEMA: Schema = {
    **dict.fromkeys(("watch", "series", "start", "time"), pl.String()),
    **dict.fromkeys(("distance", "level", "size"), pl.Float64()),
    **dict.fromkeys(("step", "id"), pl.String()),
}


def match_frame(records: list[dict[str, Any]], schema: Schema, source: Source) -> Frame:
    """Returns records as a frame of the source's kind, with times in UTC."""
    times = pl.col(name for name in ("start", "end", "time") if name in schema)
    frame = pl.DataFrame(records, schema).with_columns(times.str.to_datetime("%+", time_unit="us", time_zone="UTC"))
    return like_source(frame, source)
