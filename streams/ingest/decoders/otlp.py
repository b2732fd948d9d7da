"""Decodes OpenTelemetry's metrics (OTLP, binary or JSON) into metrics in the shape of Telegraf's JSON.

Each data point is one metric. Its tags are its own attributes and those of its resource, by their keys.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from ....schemas.errors import needs_extra
from ..formats import Row, format_instant, parse_json
from .base import MAX_ELEMENTS, MessageDecoder, check_size, too_many_elements

_NUMBER_KINDS = ("gauge", "sum")
_KINDS = (*_NUMBER_KINDS, "histogram", "exponentialHistogram", "summary")
_STATISTICS = ("count", "sum", "min", "max")
# The binary encoding starts with a line feed and a length, which may be the byte of `{`.
_JSON_START = re.compile(rb'[ \t\r]*[{\[]|\s+\{\s*"resourceMetrics"')
_NO_RECORDED_VALUE = 1  # a bit of a point's flags: its series has gone stale
_MIN_PLAIN_TIME_NS = 10**17  # the unit of a smaller number would be inferred wrongly
_MAX_TAGS = 20 * MAX_ELEMENTS  # of all points together, as each has a copy of its resource's
# What is read of the binary encoding. It leaves out buckets and exemplars, which are most of a histogram.
_FIELDS = frozenset(
    {
        *("resource_metrics", "resource", "scope_metrics", "metrics", "name"),
        *("gauge", "sum", "histogram", "exponential_histogram", "summary", "data_points", "time_unix_nano", "flags"),
        *("as_double", "as_int", "count", "min", "max", "quantile_values", "quantile"),
        *("attributes", "key", "value", "string_value", "bool_value", "int_value", "double_value"),
    }
)


class OtlpDecoder(MessageDecoder):
    """Decodes an ExportMetricsServiceRequest, as the collector's Kafka exporter writes it in either encoding."""

    name = "OTLP metrics"

    def parse(self, message: bytes) -> Any:
        if not message:
            return None
        check_size(message)
        is_json = _JSON_START.match(message)
        request = parse_json(message) if is_json else self._parse_binary(message)
        try:
            if request and not request.get("resourceMetrics") and not (is_json and "resourceMetrics" in request):
                raise ValueError("it has no resourceMetrics")
            return list(_metrics_of(request))
        except (AttributeError, LookupError, TypeError, OverflowError):
            raise ValueError("a field has the wrong type") from None

    @cached_property
    def _parse_binary(self) -> Callable[[bytes], Any]:
        with needs_extra("otlp", "binary OTLP"):
            from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

            from .protobuf import ProtobufReader

        # It has the same bytes as the request.
        return ProtobufReader(MetricsData.DESCRIPTOR, _FIELDS, has_json_names=True).read


def _metrics_of(request: Row) -> Iterator[Row]:
    points = 0
    tags = 0
    for of_resource in request.get("resourceMetrics") or ():
        resource = _attributes(of_resource.get("resource") or {})
        for of_scope in of_resource.get("scopeMetrics") or ():
            for metric in of_scope.get("metrics") or ():
                name = str(metric["name"])
                kind = next(filter(metric.get, _KINDS), None)
                for point in (metric[kind].get("dataPoints") or ()) if kind else ():
                    attributes = _attributes(point)
                    points += 1
                    tags += len(resource) + len(attributes)
                    if points > MAX_ELEMENTS or tags > _MAX_TAGS:
                        raise too_many_elements()
                    yield _metric(name, resource, attributes, _fields(name, kind in _NUMBER_KINDS, point), point)


def _metric(name: str, resource: Row, attributes: Row, fields: Row, point: Row) -> Row:
    tags = resource | attributes
    metric = {"name": name, "tags": tags, "fields": fields, "timestamp": _time(int(point.get("timeUnixNano") or 0))}
    # These tell apart a key that both have, and must not hide an attribute.
    if "resource" not in tags:
        metric["resource"] = resource
    if "attributes" not in tags:
        metric["attributes"] = attributes
    return metric


def _attributes(owner: Row) -> Row:
    """Returns the attributes that are text, numbers or booleans."""
    attributes = {}
    for attribute in owner.get("attributes") or ():
        holder = attribute.get("value") or {}
        for kind in ("stringValue", "intValue", "boolValue", "doubleValue"):
            if (value := holder.get(kind)) is not None:
                attributes[str(attribute["key"])] = int(value) if kind == "intValue" else value
                break
    return attributes


def _fields(name: str, is_number: bool, point: Row) -> Row:
    """A number goes by `value` and by its metric's name. JSON has 64-bit integers as strings, and may leave 0 out."""
    if int(point.get("flags") or 0) & _NO_RECORDED_VALUE:
        return {}
    if is_number:
        value = point.get("asDouble")
        if value is None:
            value = point.get("asInt")
        return {} if value is None else dict.fromkeys(("value", name), float(value))
    fields = {"count": 0.0} | {each: float(point[each]) for each in _STATISTICS if point.get(each) is not None}
    for quantile in point.get("quantileValues") or ():
        fields[f"p{100 * float(quantile.get('quantile', 0)):g}"] = float(quantile.get("value", 0))
    return fields


def _time(time_ns: int) -> int | str | None:
    if time_ns >= _MIN_PLAIN_TIME_NS:
        return time_ns
    return format_instant(time_ns // 1000) if time_ns else None
