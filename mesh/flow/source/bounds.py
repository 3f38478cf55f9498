"""What every flow document must keep within, however it is given."""

import math
from typing import NoReturn

from mesh.errors import FlowError, Position, Problem
from mesh.jsondata import kind_of
from mesh.limits import MAX_INTEGER, MIN_INTEGER

MAX_FILE_BYTES = 1024 * 1024
MAX_TOTAL_BYTES = 4 * 1024 * 1024
MAX_FILES = 500
MAX_NESTING = 64
"""Below `MAX_DATA_DEPTH`, so that no literal in a flow is too deep to be data."""
MAX_NODES = 200_000
MAX_ACTIVITIES = 1000


def refuse(position: Position, message: str, fix: str | None = None) -> NoReturn:
    """Give up on a document that cannot be read any further."""
    raise FlowError([Problem(position, message, fix)])


def scalar_problem(value: object) -> str | None:
    """Why a scalar would not survive as JSON."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return "this text holds half of a surrogate pair"
    elif isinstance(value, float):
        return None if math.isfinite(value) else "NaN and infinity are not JSON numbers"
    elif isinstance(value, int):
        return None if MIN_INTEGER <= value <= MAX_INTEGER else "this integer is past 64 bits"
    elif value is not None:
        return f"{kind_of(value)} is not JSON"
    return None


class Budget:
    """Counts a document as it grows, so that aliases and `$ref`s cannot make it huge."""

    def __init__(self) -> None:
        self._nodes = self._characters = 0

    def spend(self, position: Position, depth: int, *texts: object) -> None:
        self._nodes += 1
        self._characters += sum(len(text) for text in texts if isinstance(text, str))
        if depth > MAX_NESTING:
            refuse(position, f"the flow nests deeper than {MAX_NESTING} levels")
        if self._nodes > MAX_NODES or self._characters > MAX_TOTAL_BYTES:
            refuse(
                position,
                f"with its aliases and $refs written out, the flow is past the limit of "
                f"{MAX_NODES:,} values and {MAX_TOTAL_BYTES >> 20} MiB of text",
            )
