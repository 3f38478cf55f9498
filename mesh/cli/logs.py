"""Logs go to standard error, with the job and the trace that they belong to."""

import logging
import os

from mesh.cli.output import printable, say
from mesh.telemetry.logs import JobIds


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = {"job": record.__dict__["job_id"], "trace": record.__dict__["trace_id"]}
        place = "".join(f" {name}={printable(id)}" for name, id in ids.items() if id != "-")
        time = self.formatTime(record)
        return f"{time} {record.levelname} {record.name}{place}: {record.message}"

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n\t")


def log_to_standard_error() -> None:
    """Workers' code that has set up logging for itself keeps it, and may use the ids too."""
    root = logging.getLogger()
    if not root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        root.addHandler(handler)
        root.setLevel(logging.INFO)
    for each in root.handlers:
        each.addFilter(JobIds())
    if level := os.environ.get("MESH_LOG_LEVEL", "").upper():
        if level in logging.getLevelNamesMapping():
            root.setLevel(level)
        else:
            say(f"MESH_LOG_LEVEL={level} is ignored: use debug, info, warning or error", "yellow")
