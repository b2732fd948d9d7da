"""Decodes InfluxDB's line protocol, with line-protocol-parser, into metrics in the shape of Telegraf's JSON."""

import re
from typing import Any

from line_protocol_parser import LineFormatError, parse_line

from .base import MessageDecoder, PartlyReadable, check_size

# A comment, or a measurement and its tags, and then fields whose strings may hold line breaks.
_LINE = re.compile(rb'[ \t]*#[^\n]*|(?=[^\n])(?:\\[^\n]|[^ \n])*+(?:="(?:[^"\\]|\\.)*+"|[^\n])*+', re.DOTALL)


class InfluxDecoder(MessageDecoder):
    """Decodes a message of one or more lines.

    >>> InfluxDecoder().parse(b"cpu,host=a idle=97.5,cores=4i 1705138200000000000")
    [{'name': 'cpu', 'tags': {'host': 'a'}, 'fields': {'idle': 97.5, 'cores': 4}, 'timestamp': 1705138200000000000}]
    """

    name = "Influx line protocol"
    may_lack_time = True

    def parse(self, message: bytes) -> Any:
        if not message:
            return None
        check_size(message)
        metrics = []
        problem = ""
        for number, line in enumerate(_LINE.findall(message) if b'"' in message else message.split(b"\n"), 1):
            try:
                point = parse_line(line) if line.strip() else None
            except (LineFormatError, ValueError) as error:
                problem = problem or f"line {number}: {str(error).rstrip('.')}"
                continue
            if point:
                metric = {
                    "name": point["measurement"],
                    "tags": point["tags"],
                    "fields": dict(reversed(point["fields"].items())),  # the parser gives the last first
                    "timestamp": point["time"],
                }
                metrics.append(metric)
        if problem and not metrics:
            raise ValueError(problem)
        if problem:
            raise PartlyReadable(metrics, problem)
        return metrics
