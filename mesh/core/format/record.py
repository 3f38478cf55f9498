"""A journal's records."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from msgspec import Raw

from mesh.core.format.base import Head, Row
from mesh.core.format.events import Event

HeadType_co = TypeVar("HeadType_co", bound=Head, covariant=True)


Path = tuple[str | int, ...]
"""The fields, keys and indexes that lead to a place."""


class StoredValue(Row, array_like=True):
    """A large value. Its JSON is `first`, these parts of the journal stream, and `last`."""

    first: str
    parts: tuple[int, ...]
    last: str
    size: int
    """About how much memory it takes."""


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
    values: list[tuple[StoredValue, list[Path]]] = []
    """Each large value with its places, where the record has an empty one instead. A place begins
    with a table and a key, or with `events` and an index."""


class Draft(Record[Head]):
    """A record that is being written: its rows are not encoded yet."""

    tables: Mapping[str, Mapping[str | int, object]] = {}  # type: ignore[assignment]
