"""JSON at the trust boundary: what would not survive storage unchanged is refused by its path."""

import json
import math
import reprlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import orjson

from mesh.errors import InvalidData
from mesh.limits import MAX_DATA_DEPTH, MAX_INTEGER, MAX_VALUE_BYTES, MIN_INTEGER

Json = Any
Object = dict[str, Any]
Path = tuple[object, ...]
"""The keys and indexes that lead to a part of a value."""

_SIMPLIFIED = bytes.maketrans(b"123456789[:- \t\r\n", b"0" * 9 + b"," * 7)
"""Every digit as a zero, and all that may precede a number as a comma."""
_LONG_NUMBER = b"," + b"0" * 19
_MOST_BYTES_PER_CHARACTER = 6
"""As in \\u0000."""
_CHARACTERS_PER_ITEM = 5
"""What an item counts as beside its text: 30 bytes hold any number and all punctuation."""
_PIECE_CHARACTERS = 1 << 18
_PIECE_ITEMS = 256
_PIECE_BYTES = 1 << 20
_REMEMBERED_BYTES = 1024
_SMALL_BYTES = 2048


def kind_of(value: object) -> str:
    """What a value is, in the words of an error message."""
    if value is None:
        return "null"
    for types, kind in (
        (bool, "a boolean"),
        ((int, float), "a number"),
        (str, "text"),
        ((list, tuple), "a list"),
        (dict, "an object"),
    ):
        if isinstance(value, types):
            return kind
    return f"a Python {type(value).__name__}"


def encode_object(value: object, what: str) -> bytes:
    """Serialise an object from user code. `what` names it in the `InvalidData` message.

    Its size is checked first: a value that holds one list or text many times is far larger as
    JSON than in memory.
    """
    if not isinstance(value, dict):
        raise InvalidData(f"{what} must be a JSON object, not {kind_of(value)}")
    if type(value) is not dict or not is_surely_small(value):
        _Inspection(what).visit(value, ())
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        _Inspection(what).visit(value, ())
        raise InvalidData(f"{what} is not JSON: {error}") from None


def copy_object(value: object, what: str) -> Object:
    """A checked, private copy of an object from user code."""
    copy: Object = orjson.loads(encode_object(value, what))
    return copy


def decode_object(raw: bytes, what: str, *, allowance: int = 0) -> Object:
    """Parse an object from outside. `allowance` is room, in bytes, for an envelope around it."""
    if len(raw) > MAX_VALUE_BYTES + allowance:
        raise InvalidData(
            f"{what} is {len(raw):,} bytes of JSON; the limit is {MAX_VALUE_BYTES >> 20} MiB"
        )
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise InvalidData(f"{what} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidData(f"{what} must be a JSON object, not {kind_of(value)}")
    depth = MAX_DATA_DEPTH + bool(allowance)
    if _may_be_deep(raw) and not is_surely_small(value):
        _Inspection(what, depth, math.inf).visit(value, ())
    if _LONG_NUMBER in raw.translate(_SIMPLIFIED):
        # orjson rounds an integer past 64 bits to a float; the standard parser shows it.
        _Inspection(what, depth, math.inf).visit(json.loads(raw), ())
    return value


def memory_of(raw: bytes) -> int:
    """About how many bytes this JSON takes as Python objects."""
    if len(raw) < _SMALL_BYTES:
        return len(raw)
    return len(raw) + 160 * raw.count(b"{") + 60 * raw.count(b"[") + 40 * raw.count(b",")


def shown_path(path: Iterable[object]) -> str:
    keys = (str(key)[:100] for key in path)
    return ".".join(key if key.isprintable() else repr(key) for key in keys)


def too_large(what: str, path: Path) -> InvalidData:
    place = f" at {shown_path(path[:5])}" if path else ""
    return InvalidData(
        f"{what} is too large as JSON{place}; the limit is {MAX_VALUE_BYTES >> 20} MiB"
    )


def too_deep(what: str, path: Path) -> InvalidData:
    under = shown_path(path[:1])
    return InvalidData(f"{what} nests deeper than {MAX_DATA_DEPTH} levels under {under}")


def _may_be_deep(raw: bytes) -> bool:
    return len(raw) > 2 * MAX_DATA_DEPTH and raw.count(b"[") + raw.count(b"{") > MAX_DATA_DEPTH


def is_surely_small(
    value: Object | Sequence[object], size: int = MAX_VALUE_BYTES, depth: int = MAX_DATA_DEPTH
) -> bool:
    """A quick test that every task passes through: whether the value fits even if all its text
    were escaped, and holds nothing that orjson would change, such as NaN or a UUID."""
    room = size // _MOST_BYTES_PER_CHARACTER
    level: list[Json] = [value]
    while True:
        below = []
        for children in level:
            room -= len(children) * _CHARACTERS_PER_ITEM + 1
            if room < 0:
                return False
            if type(children) is dict:
                for key in children:
                    if type(key) is not str:
                        return False
                    room -= len(key)
                children = children.values()
            for child in children:
                kind = type(child)
                if kind is str:
                    room -= len(child)
                elif kind is int or child is None or kind is bool:
                    pass
                elif kind is dict or kind is list or kind is tuple:
                    below.append(child)
                elif kind is not float or not math.isfinite(child):
                    return False
        if not below or depth == 1:
            return not below and room >= 0
        level, depth = below, depth - 1


class _Inspection:
    """Counts a value's bytes as JSON, and stops at the first fault or at the limit."""

    def __init__(
        self, what: str, depth: int = MAX_DATA_DEPTH, room: float = MAX_VALUE_BYTES
    ) -> None:
        self._what, self._depth, self._room = what, depth, room
        self._bytes = 0
        self._known: dict[tuple[int, int], int] = {}
        """The bytes of large parts by identity and depth, so that a repeat is not walked again."""

    def visit(self, value: object, path: Path) -> None:
        if isinstance(value, dict | list | tuple):
            before, identity = self._bytes, (id(value), len(path))
            if identity in self._known:
                self._bytes += self._known[identity]
            else:
                self._visit_children(value, path)
                if self._bytes - before >= _REMEMBERED_BYTES:
                    self._known[identity] = self._bytes - before
        elif isinstance(value, str):
            self._count_text(value, path, "a lone surrogate")
        elif isinstance(value, float) and not math.isfinite(value):
            raise self._refusal(f"{json.dumps(value)}, which is not JSON,", path)
        elif isinstance(value, int) and not MIN_INTEGER <= value <= MAX_INTEGER:
            raise self._refusal("an integer past 64 bits", path)
        elif value is None or isinstance(value, int):
            self._bytes += len(orjson.dumps(value))
        elif isinstance(value, float):
            self._bytes += len(orjson.dumps(float(value)))
        else:
            raise self._refusal(f"{kind_of(value)}, which is not JSON,", path)
        if self._bytes > self._room:
            raise too_large(self._what, path)

    def _visit_children(self, value: Object | Sequence[object], path: Path) -> None:
        if len(path) >= self._depth:
            raise too_deep(self._what, path)
        # Brackets and commas. Each child takes at least one more byte.
        self._bytes += max(len(value) + 1, 2)
        if self._bytes + len(value) > self._room:
            raise too_large(self._what, path)
        if not isinstance(value, dict):
            for start in range(0, len(value), _PIECE_ITEMS):
                self._visit_items(value[start : start + _PIECE_ITEMS], start, path)
            return
        self._bytes += len(value)
        for key, child in value.items():
            if not isinstance(key, str):
                raise self._refusal(f"the key {reprlib.repr(key)}, which is not text,", path)
            self._count_text(key, path, "a key with a lone surrogate")
            self.visit(child, (*path, key))

    def _visit_items(self, items: Sequence[object], start: int, path: Path) -> None:
        """A long list of ordinary items is measured a piece at a time, which is far quicker."""
        depth = self._depth - len(path)
        if len(items) == _PIECE_ITEMS and is_surely_small(items, _PIECE_BYTES, depth):
            with suppress(orjson.JSONEncodeError):
                self._bytes += len(orjson.dumps(items)) - len(items) - 1
                if self._bytes > self._room:
                    raise too_large(self._what, path)
                return
        for index, item in enumerate(items, start):
            self.visit(item, (*path, index))

    def _count_text(self, text: str, path: Path, fault: str) -> None:
        try:
            if len(text) <= _PIECE_CHARACTERS:
                self._bytes += len(orjson.dumps(text))
                return
            self._bytes += 2
            for start in range(0, len(text), _PIECE_CHARACTERS):
                self._bytes += len(orjson.dumps(text[start : start + _PIECE_CHARACTERS])) - 2
                if self._bytes > self._room:
                    return
        except orjson.JSONEncodeError:
            raise self._refusal(f"{fault}, which is not Unicode,", path) from None

    def _refusal(self, cause: str, path: Path) -> InvalidData:
        return InvalidData(f"{self._what} holds {cause} at {shown_path(path) or 'its top'}")
