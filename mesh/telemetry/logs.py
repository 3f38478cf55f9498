"""Job and trace ids on log records."""

import logging
from contextvars import ContextVar

from mesh.jsondata import Object

current_task: ContextVar[Object] = ContextVar("mesh.current_task")
"""The metadata of the task whose handler is running."""


class JobIds(logging.Filter):
    """Add this to a handler to give every record a `job_id` and a `trace_id`; "-" outside jobs."""

    def filter(self, record: logging.LogRecord) -> bool:
        metadata = current_task.get({})
        record.job_id = metadata.get("jid") or "-"
        record.trace_id = metadata.get("trc") or "-"
        return True
