"""Every error that mesh raises. Each message is whole: it can be shown without a traceback."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from mesh.client.job import Job


class MeshError(Exception):
    """The root of all mesh errors."""


class Position(NamedTuple):
    """A place in a flow's source. Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


@dataclass(frozen=True, slots=True)
class Problem:
    """One finding in a flow."""

    position: Position
    message: str
    fix: str | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        text = f"{self.position}: {self.severity}: {self.message}"
        return f"{text}\n  {self.fix}" if self.fix else text


class FlowError(MeshError):
    """A flow cannot be used. `problems` lists everything that is wrong with it."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(tuple(problems))
        self.problems = tuple(problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class InvalidData(MeshError):
    """Data is not a JSON object, is past a limit, or does not fit its schema."""


class InvalidOption(MeshError, ValueError):
    """An argument or setting has a value that mesh cannot use."""


class UnknownTopic(MeshError):
    """Nothing in the deployed flow listens on this topic."""


class UnknownApp(MeshError):
    """The server holds no such app."""


class UnknownVersion(MeshError):
    """This version was never deployed."""


class VersionConflict(MeshError):
    """This version is already deployed with other content."""


class UnknownJob(MeshError):
    """No job has this id: it never started, has expired or was deleted."""


class DuplicateJob(MeshError):
    """A job with this id exists. `job` is a handle on it."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"Duplicate job: {job.id}")
        self.job = job


class JobFailed(MeshError):
    """The job ended as `failed` or `interrupted`."""

    def __init__(self, job_id: str, status: str, code: int, message: str) -> None:
        super().__init__(job_id, status, code, message)
        self.job_id, self.status, self.code, self.message = job_id, status, code, message

    def __str__(self) -> str:
        return f"job {self.job_id} {self.status} with code {self.code}: {self.message}"


class WrongState(MeshError):
    """The job's status does not allow this operation."""


class TaskError(MeshError):
    """Raise it in a handler to fail the attempt with a code that flows can retry or route on."""

    def __init__(self, code: int, message: str = "") -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Timeout(MeshError, TimeoutError):
    """The wait ran out. Whatever was waited for goes on."""


class ServerError(MeshError):
    """The NATS server cannot be found, started, reached or used."""


class Unavailable(ServerError):
    """The server did not answer, or cannot serve just now. A write may still have landed."""


class PermissionDenied(ServerError):
    """The server refused these credentials, or a subject for them."""


class NewerFormat(MeshError):
    """Stored data was written by a newer mesh. It is left untouched."""


class NoWorker(MeshError):
    """No worker serves the topic of a call, or none has room for it."""


class Restart(MeshError):
    """Raise it in a handler to restart the workers' lifespan. The task spends no attempt."""
