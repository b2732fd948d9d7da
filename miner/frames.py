"""Decision records as a data frame."""

import io
from collections.abc import Iterable, Sequence

import msgspec
import polars as pl

from ..models.decisions.records import Record
from ..schemas.settings.layout import LAYER_NAMES


def decision_frame(batches: Iterable[list[Record]], classes: Sequence[str]) -> pl.DataFrame:
    """The columns are the same whatever the records hold, and also if there are none."""
    text, number = pl.String(), pl.Float64()
    layer = pl.Struct({"pattern": text, "distance": number, "vote": text})
    episodes = pl.List(pl.Struct({"series": text, "time": text, "outcome": text}))
    schema = {
        **dict.fromkeys(("series", "time", "kind", "outcome"), text),
        "confidence": number,
        "reason": text,
        **dict.fromkeys(("base_rate", "reference"), number),
        "probabilities": pl.Struct(dict.fromkeys(classes, number)),
        **dict.fromkeys(("target_time", "step"), text),
        "horizon": pl.Int64(),
        **dict.fromkeys(("id", "library"), text),
        "version": pl.Int64(),
        "evidence": pl.Struct(
            {"theme": text, "layers": pl.Struct(dict.fromkeys(LAYER_NAMES, layer)), "episodes": episodes}
        ),
    }
    encode = msgspec.json.Encoder().encode_lines
    parts = [pl.read_ndjson(io.BytesIO(encode(records)), schema=schema) for records in batches if records]
    frame = pl.concat([pl.DataFrame(schema=schema), *parts])
    return frame.with_columns(pl.col("time", "target_time").str.to_datetime("%+", time_unit="us", time_zone="UTC"))
