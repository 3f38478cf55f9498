"""A journal's records."""

from typing import Generic, TypeVar

from msgspec import Raw

from mesh.core.format.base import Head, Row
from mesh.core.format.events import Event

HeadType_co = TypeVar("HeadType_co", bound=Head, covariant=True)


class Record(Row, Generic[HeadType_co]):
    """One change of a machine. It holds results, so reading it evaluates nothing.

    A *whole* record has all the rows, and any other only those that changed. Its sequences are
    those of its journal stream.
    """

    format: int
    previous: int
    """The record before, or 0."""
    base: int
    """The last whole record; 0 in a whole record."""
    first: int
    """The first record of this run of the job; 0 in that record."""
    head: HeadType_co
    tables: Raw = Raw(b"{}")
    """Table -> its rows, as JSON that `State.load` reads."""
    removed: dict[str, list[str | int]] = {}
    events: list[Event] = []
