"""Logs go to standard error, with the job and the trace that they belong to."""

import logging
import os

from mesh.cli.render.output import printable, say
from mesh.telemetry.logs import JobIds


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = {"job": record.__dict__["job_id"], "trace": record.__dict__["trace_id"]}
        place = "".join(f" {name}={printable(id)}" for name, id in ids.items() if id != "-")
        time = self.formatTime(record)
        return f"{time} {record.levelname} {record.name}{place}: {record.message}"

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n\t")


def _shorten_telemetry_errors(record: logging.LogRecord) -> bool:
    """OpenTelemetry logs a traceback for a bad setting or an absent collector. One line will do."""
    if record.name.startswith("opentelemetry.") and record.exc_info:
        record.msg, record.args = f"{record.getMessage()} ({record.exc_info[1]!r})", None
        record.exc_info = None
    return True


class _Once(logging.Filter):
    """Passes only the first record from each line of code."""

    def __init__(self) -> None:
        super().__init__()
        self._places: set[tuple[str, int]] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        place = (record.pathname, record.lineno)
        is_new = place not in self._places
        self._places.add(place)
        return is_new


def log_to_standard_error() -> None:
    """If the user's code has installed log handlers, they stay, and their records get the ids."""
    root = logging.getLogger()
    if not root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        root.addHandler(handler)
        root.setLevel(logging.INFO)
    for each in root.handlers:
        each.addFilter(JobIds())
        each.addFilter(_shorten_telemetry_errors)
    # Under a small OTEL_*_LIMIT OpenTelemetry warns of every attribute of every span.
    logging.getLogger("opentelemetry.attributes").addFilter(_Once())
    if level := os.environ.get("MESH_LOG_LEVEL", "").upper():
        if level in logging.getLevelNamesMapping():
            root.setLevel(level)
        else:
            say(f"MESH_LOG_LEVEL={level} is ignored: use debug, info, warning or error", "yellow")
