"""The frames that the Python API returns. Their columns are the same whatever they hold, and their times are UTC."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import polars as pl

from ..schemas.records import MEMBERS, PATH_MEMBER
from ..schemas.settings.layout import LAYER_NAMES
from .keywords import Frame, Source, is_pandas

Schema = dict[str, pl.DataType]

_TEXT = pl.String()
_NUMBER = pl.Float64()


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
        if records:
            self._parts.append(_frame_of(records, self._schema))

    def frame(self) -> pl.DataFrame:
        """Returns all rows so far."""
        frame = pl.concat(self._parts).with_columns(
            _parse_times(pl.col("^(time|target_time|start|end)$")),
            pl.col(pl.Boolean).fill_null(False),  # a record leaves out a flag that is false
        )
        if "path" not in self._schema:
            return frame
        target_times = pl.field("target_time").list.eval(_parse_times(pl.element()))
        return frame.with_columns(pl.col("path").struct.with_fields(target_times))


def _frame_of(records: Sequence[dict[str, Any]], schema: Mapping[str, Any]) -> pl.DataFrame:
    """A column at a time, as polars' own readers take three times as long over nested records."""
    return pl.DataFrame({name: _column([each.get(name) for each in records], kind) for name, kind in schema.items()})


def _column(values: list[Any], kind: Any) -> pl.Series:
    if kind == _NUMBER:
        return pl.Series(values, dtype=kind).fill_nan(None)  # as in JSON
    if not isinstance(kind, pl.Struct | pl.List) or not any(values):
        return pl.Series(values, dtype=kind)
    if isinstance(kind, pl.Struct):
        column = _frame_of([each or {} for each in values], kind.to_schema()).to_struct()
    else:
        lists = [each or () for each in values]
        items = _column(list(chain.from_iterable(lists)), kind.inner)
        lengths = pl.lit(pl.Series(list(map(len, lists))))
        column = pl.select(pl.lit(items).implode().list.slice(lengths.cum_sum() - lengths, lengths)).to_series()
    if None in values:
        return pl.select(pl.when(pl.Series([each is not None for each in values])).then(column)).to_series()
    return column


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
