"""Job and trace ids on log records."""

import logging
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mesh.core.format.tasks import TaskMetadata

USER_CODE = {"mesh_user_code": True}
"""The `extra` of a log record about an error in the user's code. Any other record with a traceback
is about a fault in mesh itself."""

current_task: "ContextVar[TaskMetadata]" = ContextVar("mesh.current_task")
"""The metadata of the task whose handler is running."""


class JobIds(logging.Filter):
    """Add this to a handler to give every record a `job_id` and a `trace_id`; "-" outside jobs."""

    def filter(self, record: logging.LogRecord) -> bool:
        metadata = current_task.get(None)
        record.job_id = (metadata and metadata.job_id) or "-"
        record.trace_id = (metadata and metadata.trace_id) or "-"
        return True
