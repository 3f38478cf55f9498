"""The state of one machine: a small head, and tables of rows, changed in transactions.

A kind of machine declares its head and its tables as the annotations of a subclass of `State`.
Rows are replaced and never edited. So a transaction knows what it changed without comparing, and
can be rolled back.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Final, Generic, TypeVar, get_args, get_origin

from msgspec import DecodeError, Raw, json

from mesh.core.format.base import Head, replace
from mesh.core.format.effects import OutboxEntry
from mesh.errors import InvalidData

Key = TypeVar("Key", bound=str | int)
Value = TypeVar("Value")

_ABSENT: Final = object()
_TABLES = json.Decoder(dict[str, Raw])
_Replaced = dict[tuple[str, str | int], object]
"""(table, key) -> the row that was there at the last commit, or `_ABSENT`."""

if TYPE_CHECKING:
    # Hides the methods of a dict that would change it without the transaction knowing.
    _Rows = Mapping
else:
    _Rows = dict


class Table(_Rows[Key, Value], Generic[Key, Value]):
    """Read it as a dict. Its order means nothing."""

    __slots__ = ("_name", "_replaced")
    _name: str
    _replaced: _Replaced

    def put(self, key: Key, row: Value) -> None:
        self._replaced.setdefault((self._name, key), self.get(key, _ABSENT))
        _set(self, key, row)

    def pop(self, key: Key) -> Value | None:
        if key not in self:
            return None
        row = self[key]
        self._replaced.setdefault((self._name, key), _pop(self, key))
        return row

    def clear(self) -> None:
        for key in list(self):
            self.pop(key)

    def fill(self, rows: Mapping[Key, Value]) -> None:
        """Hold these rows and no others."""
        self.clear()
        for key, row in rows.items():
            self.put(key, row)


class Stack(Table[int, Value]):
    """Rows at the positions from 1 up."""

    __slots__ = ()

    @property
    def top(self) -> Value | None:
        return self.get(len(self))

    def push(self, row: Value) -> int:
        self.put(position := len(self) + 1, row)
        return position

    def pop_top(self) -> Value:
        row = self.pop(len(self))
        assert row is not None
        return row

    def oldest_first(self) -> list[Value]:
        return [self[position + 1] for position in range(len(self))]


# The methods that `_Rows` hides.
_set: Callable[..., None] = dict.__setitem__
_update: Callable[..., None] = dict.update
_pop: Callable[..., object] = dict.pop


class _Declared:
    """A table of a `State` class. A state makes it on first use, since most stay empty."""

    def __init__(self, name: str, annotation: object) -> None:
        self._name, self._class = name, get_origin(annotation)
        self._types = ((int,) if self._class is Stack else ()) + get_args(annotation)

    @cached_property
    def decoder(self) -> json.Decoder[dict[str | int, object]]:
        return json.Decoder(dict.__class_getitem__(self._types))

    def __get__(self, state: "State", owner: type) -> object:
        assert self._class is not None
        table = state.tables[self._name] = self._class()
        table._name, table._replaced = self._name, state._replaced
        setattr(state, self._name, table)
        return table


class State:
    head: Head
    outbox: Table[int, OutboxEntry]
    """Effects that may not have been done yet."""
    seen: Table[str, int]
    """The ids of messages that must count only once -> the sequence that each came with."""

    head_class: ClassVar[type[Head]]
    _declared: ClassVar[dict[str, _Declared]]

    def __init_subclass__(cls) -> None:
        annotations = State.__annotations__ | cls.__annotations__
        cls.head_class = annotations["head"]
        cls._declared = {
            name: _Declared(name, annotation)
            for name, annotation in annotations.items()
            if getattr(annotation, "__origin__", None) in (Table, Stack)
        }
        for name, declared in cls._declared.items():
            setattr(cls, name, declared)

    def __init__(self) -> None:
        self.head = self.head_class()
        self.committed_head = replace(self.head)
        self.tables: dict[str, Table[str | int, object]] = {}
        """Those that have been used."""
        self._replaced: _Replaced = {}

    def next_serial(self) -> int:
        self.head.serial += 1
        return self.head.serial

    def clear_tables(self, *, keep: Iterable[object]) -> None:
        """Empty all but these, and those that every machine has."""
        kept = {id(table) for table in (*keep, self.outbox, self.seen)}
        for table in self.tables.values():
            if table and id(table) not in kept:
                table.clear()

    @property
    def changed(self) -> bool:
        return bool(self._replaced) or self.head != self.committed_head

    def changes(self) -> tuple[dict[str, dict[str | int, object]], dict[str, list[str | int]]]:
        """By table: the rows written, and the keys removed, since the last commit."""
        written: dict[str, dict[str | int, object]] = {}
        removed: dict[str, list[str | int]] = {}
        for (name, key), old in self._replaced.items():
            row = self.tables[name].get(key, _ABSENT)
            if row is not _ABSENT:
                written.setdefault(name, {})[key] = row
            elif old is not _ABSENT:
                removed.setdefault(name, []).append(key)
        return written, removed

    def commit(self) -> None:
        self.committed_head = replace(self.head)
        self._replaced.clear()

    def roll_back(self) -> None:
        for (name, key), old in self._replaced.items():
            if old is _ABSENT:
                _pop(self.tables[name], key, None)
            else:
                _set(self.tables[name], key, old)
        self.head = self.committed_head
        self.commit()

    def restore(self, name: str, key: str | int, row: object) -> None:
        """Put a row in place of one that stands for the same, outside any transaction."""
        _set(self.tables[name], key, row)

    def load(
        self, head: Head, tables: Raw, removed: Mapping[str, Iterable[Key]]
    ) -> Mapping[str, Iterable[str | int]]:
        """Take in a record's changes, outside any transaction. Gives the keys that it wrote."""
        try:
            rows = _TABLES.decode(tables).items()
            decoded = {name: self._declared[name].decoder.decode(raw) for name, raw in rows}
        except (DecodeError, KeyError) as error:
            raise InvalidData(f"a table of a journal record cannot be read: {error}") from None
        for name, keys in removed.items():
            for key in keys:
                _pop(getattr(self, name), key, None)
        for name, table in decoded.items():
            _update(getattr(self, name), table)
        self.head = head
        return decoded
