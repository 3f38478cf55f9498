"""How a command fails, with one message and an exit status, or is aborted."""

from collections.abc import Callable, Sequence

from mesh import errors
from mesh.errors import MeshError, Problem

FAILED = 1
WRONG_CALL = 2

before_abort: list[Callable[[], object]] = []
"""Clean-up that runs even when a second signal ends the process at once."""


class Failure(MeshError):
    """`problems` are shown with their source lines, before the message if there is one."""

    def __init__(
        self, message: str = "", status: int = FAILED, problems: Sequence[Problem] = ()
    ) -> None:
        super().__init__(message)
        self.status, self.problems = status, problems


def exit_status(error: MeshError) -> int:
    if isinstance(error, Failure):
        return error.status
    is_unknown = isinstance(error, errors.UnknownTopic | errors.UnknownVersion)
    is_invalid = isinstance(error, errors.InvalidData | errors.InvalidOption)
    return WRONG_CALL if is_unknown or is_invalid else FAILED
