"""Records as a data frame. Its columns are the same whatever they hold, and also if there are none."""

import io
from collections.abc import Iterable, Sequence

import msgspec
import polars as pl

from ..models.decisions.records import RecordDict
from ..schemas.records import MEMBERS
from ..schemas.settings.layout import LAYER_NAMES


def decision_frame(batches: Iterable[list[RecordDict]], classes: Sequence[str]) -> pl.DataFrame:
    text = pl.String()
    number = pl.Float64()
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
        "closed_by_heartbeat": pl.Boolean(),
    }
    return _frame(batches, schema).with_columns(pl.col("closed_by_heartbeat").fill_null(False))


def forecast_frame(batches: Iterable[list[RecordDict]]) -> pl.DataFrame:
    text = pl.String()
    number = pl.Float64()
    schema = {
        **dict.fromkeys(("series", "time", "target_time"), text),
        **dict.fromkeys(("value", "lower", "upper", "coverage"), number),
        "members": pl.Struct(dict.fromkeys(MEMBERS, number)),
        **dict.fromkeys(("step", "of"), text),
    }
    return _frame(batches, schema)


def _frame(batches: Iterable[list[RecordDict]], schema: dict[str, pl.DataType]) -> pl.DataFrame:
    encode = msgspec.json.Encoder().encode_lines
    parts = [pl.read_ndjson(io.BytesIO(encode(records)), schema=schema) for records in batches if records]
    frame = pl.concat([pl.DataFrame(schema=schema), *parts])
    return frame.with_columns(pl.col("time", "target_time").str.to_datetime("%+", time_unit="us", time_zone="UTC"))
