"""How a command fails: one message, and an exit status."""

from collections.abc import Sequence

from mesh.errors import (
    InvalidData,
    InvalidOption,
    MeshError,
    Problem,
    UnknownTopic,
    UnknownVersion,
)

FAILED = 1
WRONG_CALL = 2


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
    is_wrong_call = isinstance(error, InvalidData | InvalidOption | UnknownTopic | UnknownVersion)
    return WRONG_CALL if is_wrong_call else FAILED
