"""The frames that the Python API returns. Their columns are the same whatever they hold, and their times are UTC."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from ..models.task import encode_json
from ..schemas.records import MEMBERS, PATH_MEMBER
from ..schemas.settings.layout import LAYER_NAMES
from .keywords import Frame, Source, is_pandas

Schema = dict[str, pl.DataType]

_TEXT = pl.String()
_NUMBER = pl.Float64()
_ROWS_PARSED_TOGETHER = 512  # so that their parse trees stay in the cache


def like_source(frame: pl.DataFrame, source: Source) -> Frame:
    """Returns the frame as pandas if the source was pandas, and else as it is."""
    return frame.to_pandas() if is_pandas(source) else frame


class FrameBuilder:
    """Collects batches of records into one frame, without keeping the records themselves."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._parts = [pl.DataFrame(schema=schema)]

    def add(self, records: list[dict[str, Any]]) -> None:
        """Adds a row for each record."""
        self.add_json(list(map(encode_json, records)))

    def add_json(self, records: list[bytes]) -> None:
        """Adds a row for each encoded record."""
        for first in range(0, len(records), _ROWS_PARSED_TOGETHER):
            texts = pl.Series(records[first : first + _ROWS_PARSED_TOGETHER]).cast(_TEXT)
            self._parts.append(texts.str.json_decode(pl.Struct(self._schema)).struct.unnest())

    def frame(self) -> pl.DataFrame:
        """Returns all rows so far."""
        frame = pl.concat(self._parts, rechunk=True).with_columns(
            _parse_times(pl.col("^(time|target_time|start|end)$")),
            pl.col(pl.Boolean).fill_null(False),  # a record leaves out a flag that is false
        )
        if "path" not in self._schema:
            return frame
        target_times = pl.field("target_time").list.eval(_parse_times(pl.element()))
        return frame.with_columns(pl.col("path").struct.with_fields(target_times))


def _parse_times(texts: pl.Expr) -> pl.Expr:
    return texts.str.to_datetime("%+", time_unit="us", time_zone="UTC")


def decision_schema(outcomes: Sequence[str]) -> Schema:
    """Returns the columns of decisions on a question with these outcomes."""
    layer = pl.Struct({"pattern": _TEXT, "distance": _NUMBER, "vote": _TEXT})
    episode = pl.Struct({"series": _TEXT, "time": _TEXT, "outcome": _TEXT})
    evidence = {"theme": _TEXT, "layers": pl.Struct(dict.fromkeys(LAYER_NAMES, layer)), "episodes": pl.List(episode)}
    return {
        "series": _TEXT,
        "time": _TEXT,
        "kind": _TEXT,
        "outcome": _TEXT,
        "confidence": _NUMBER,
        "reason": _TEXT,
        "base_rate": _NUMBER,
        "reference": _NUMBER,
        "probabilities": pl.Struct(dict.fromkeys(outcomes, _NUMBER)),
        "target_time": _TEXT,
        "step": _TEXT,
        "horizon": pl.Int64(),
        "id": _TEXT,
        "library": _TEXT,
        "version": pl.Int64(),
        "evidence": pl.Struct(evidence),
        "closed_by_heartbeat": pl.Boolean(),
        "question": _TEXT,
        "asked": _TEXT,
        "alarm": _TEXT,
    }


def forecast_schema(quantiles: Sequence[float] = ()) -> Schema:
    """Returns the columns of forecasts. With quantiles, they have a path."""
    steps = pl.List(_NUMBER)
    path = {
        "target_time": pl.List(_TEXT),
        **dict.fromkeys(("value", "lower", "upper", "mean"), steps),
        "quantiles": pl.Struct(dict.fromkeys(map(repr, quantiles), steps)),
    }
    return {
        "series": _TEXT,
        "time": _TEXT,
        "target_time": _TEXT,
        "value": _NUMBER,
        "lower": _NUMBER,
        "upper": _NUMBER,
        "coverage": _NUMBER,
        "members": pl.Struct(dict.fromkeys((*MEMBERS, PATH_MEMBER) if quantiles else MEMBERS, _NUMBER)),
        "step": _TEXT,
        "of": _TEXT,
    } | ({"path": pl.Struct(path)} if quantiles else {})


def explode_paths(forecasts: pl.DataFrame) -> pl.DataFrame:
    """Returns a row for each step of each path, with a column for each quantile."""
    paths = forecasts.select("series", "time", "path").unnest("path").unnest("quantiles")
    steps_ahead = pl.int_ranges(1, pl.col("value").list.len() + 1)
    lists = pl.selectors.exclude("series", "time")
    return paths.select("series", "time", steps_ahead.alias("steps_ahead"), lists).explode(lists)


def anomaly_schema() -> Schema:
    """Returns the columns of anomalies."""
    numbers = pl.List(_NUMBER)
    return {
        "series": _TEXT,
        "time": _TEXT,
        "score": _NUMBER,
        "layer": _TEXT,
        "kind": _TEXT,
        "usual": numbers,
        "start": _TEXT,
        "end": _TEXT,
        "step": _TEXT,
        "values": numbers,
        "nearest": pl.Struct({"start": _TEXT, "end": _TEXT, "distance": _NUMBER, "values": numbers}),
        "id": _TEXT,
        "version": pl.Int64(),
        "closed_by_heartbeat": pl.Boolean(),
    }
