"""Durable workflows for Python: YAML graphs over NATS JetStream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mesh.errors import (
    DatabaseUnavailable,
    DuplicateJob,
    FlowError,
    InvalidData,
    InvalidOption,
    JobFailed,
    MeshError,
    NewerFormat,
    NoWorker,
    PermissionDenied,
    Restart,
    ServerError,
    TaskError,
    Timeout,
    Unavailable,
    UnknownApp,
    UnknownJob,
    UnknownTopic,
    UnknownVersion,
    UpgradeNeeded,
    VersionConflict,
    WrongState,
)

if TYPE_CHECKING:
    from mesh import sync, testing
    from mesh.client.app import App
    from mesh.client.connect import connect
    from mesh.client.events import Event
    from mesh.client.job import Job
    from mesh.core.job.view import JobError, JobState, Wait
    from mesh.envelope import StreamData
    from mesh.history.events import HistoryEvent
    from mesh.index.results import JobPage, JobSummary, Overview, Stats
    from mesh.store.dead_letters import DeadLetter
    from mesh.supervisor import Backoff
    from mesh.telemetry.logs import JobIds
    from mesh.worker.lifespan import Incarnation
    from mesh.worker.task import Reply, Task
    from mesh.worker.workers import Workers

# These load on first use, so that `mesh check` and `mesh --help` start without NATS or pydantic.
_MODULES = {
    "App": "client.app",
    "Backoff": "supervisor",
    "DeadLetter": "store.dead_letters",
    "Event": "client.events",
    "HistoryEvent": "history.events",
    "Incarnation": "worker.lifespan",
    "Job": "client.job",
    "JobError": "core.job.view",
    "JobIds": "telemetry.logs",
    "JobPage": "index.results",
    "JobState": "core.job.view",
    "JobSummary": "index.results",
    "Overview": "index.results",
    "Reply": "worker.task",
    "Stats": "index.results",
    "StreamData": "envelope",
    "Task": "worker.task",
    "Wait": "core.job.view",
    "Workers": "worker.workers",
    "connect": "client.connect",
}
_SUBMODULES = ("sync", "testing")

__all__ = [
    "App",
    "Backoff",
    "DatabaseUnavailable",
    "DeadLetter",
    "DuplicateJob",
    "Event",
    "FlowError",
    "HistoryEvent",
    "Incarnation",
    "InvalidData",
    "InvalidOption",
    "Job",
    "JobError",
    "JobFailed",
    "JobIds",
    "JobPage",
    "JobState",
    "JobSummary",
    "MeshError",
    "NewerFormat",
    "NoWorker",
    "Overview",
    "PermissionDenied",
    "Reply",
    "Restart",
    "ServerError",
    "Stats",
    "StreamData",
    "Task",
    "TaskError",
    "Timeout",
    "Unavailable",
    "UnknownApp",
    "UnknownJob",
    "UnknownTopic",
    "UnknownVersion",
    "UpgradeNeeded",
    "VersionConflict",
    "Wait",
    "Workers",
    "WrongState",
    "connect",
    "sync",
    "testing",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"mesh.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'mesh' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"mesh.{_MODULES[name]}"), name)
        return value
