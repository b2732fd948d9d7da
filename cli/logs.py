"""Messages on standard error, as text or as one JSON object a line."""

import logging
import sys

from ..schemas.settings import Logging


class _Stderr(logging.StreamHandler):
    """Looks up `sys.stderr` for each message, so that it follows a redirection."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


class _Timed(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Last words read the same from every command."""
        return record.getMessage() if record.levelno == logging.CRITICAL else super().format(record)


_handler = _Stderr()


def set_up_logs(settings: Logging, timed: bool) -> None:
    """`timed` is for commands that run for long, whose text lines need a time and a level."""
    if settings.log_format == "json":
        from pythonjsonlogger.json import JsonFormatter

        names = {"levelname": "level", "name": "logger", "timestamp": "time"}
        _handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp=True))
    else:
        _handler.setFormatter(_Timed("%(asctime)s %(levelname)s %(message)s") if timed else logging.Formatter())
    logging.getLogger().addHandler(_handler)
    logging.getLogger("tercet").setLevel(logging.INFO)
    logging.captureWarnings(settings.log_format == "json")
