"""Walking a model as it is in Python: to size it before it is written, and to compare it with
what is read back."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time
from typing import NamedTuple
from uuid import UUID

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr

from mesh.jsondata import Path, kind_of, too_deep, too_large
from mesh.limits import MAX_DATA_DEPTH, MAX_VALUE_BYTES

IS_SECRET = (
    "is a secret, which is written as stars; send a reference to it, "
    "or give it a field_serializer if it may be stored readable"
)

_SCALARS = frozenset({str, int, float, bool, type(None)})
_SECRETS = (Secret, SecretStr, SecretBytes)
_SHORTEST_DATE_BYTES = 10
_REMEMBERED_BYTES = 1024


def is_model(value: object) -> bool:
    return isinstance(value, BaseModel) or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    )


def fields_of(value: object) -> dict[str, object] | None:
    """None unless it is a model."""
    if isinstance(value, BaseModel):
        values = value.__dict__
        fields = {name: values[name] for name in type(value).model_fields if name in values}
        return fields | extra if (extra := value.model_extra) else fields
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return None


def require_small(model: object, what: str) -> None:
    """Refuse a model that is too large, before it is written: JSON repeats every shared part."""
    known: dict[int, int] = {}

    def least_bytes(value: object, path: Path, room: int) -> int:
        if isinstance(value, str | bytes | bytearray):
            return len(value)
        if id(value) in known:
            return known[id(value)]
        children: Iterable[tuple[object, object]]
        if isinstance(value, list | tuple | set | frozenset | deque):
            children = enumerate(value)
        elif (fields := value if isinstance(value, Mapping) else fields_of(value)) is not None:
            children = fields.items()
        else:
            return _SHORTEST_DATE_BYTES if isinstance(value, date | time | UUID) else 1
        # A root model is a level here, though not in JSON.
        if len(path) >= 2 * MAX_DATA_DEPTH:
            raise too_deep(what, path)
        size = 1
        for key, child in children:
            size += len(key) + 4 if type(key) is str else 1
            if type(child) is str:
                size += len(child) + 2
            else:
                size += (
                    1 if type(child) in _SCALARS else least_bytes(child, (*path, key), room - size)
                )
            if size > room:
                raise too_large(what, (*path, key))
        if size >= _REMEMBERED_BYTES:
            known[id(value)] = size
        return size

    least_bytes(model, (), MAX_VALUE_BYTES)


def bare_values(value: object) -> object:
    """The value with each model as a dict of all its fields, which no serializer has touched.

    Raises `ValueError` at a secret or a private attribute, which JSON would not hold.
    """
    if isinstance(value, _SECRETS) or (isinstance(value, BaseModel) and value.__pydantic_private__):
        raise ValueError("it has a hidden value")
    if isinstance(value, RootModel):
        return bare_values(value.root)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [bare_values(item) for item in value]
    fields = value if isinstance(value, Mapping) else fields_of(value)
    return value if fields is None else {key: bare_values(each) for key, each in fields.items()}


class Difference(NamedTuple):
    path: Path
    cause: str
    """It quotes no value."""
    is_private: bool = False


def differences(sent: object, read: object, path: Path = ()) -> Iterator[Difference]:
    """Field by field, since a class's own `==` may leave fields out."""
    if (fields := fields_of(sent)) is not None:
        if _class_of(sent) is not _class_of(read):
            yield Difference(path, _cause(sent, read))
            return
        yield from _private_differences(sent, read, path)
        sent, read = fields, fields_of(read)
    pairs: Iterable[tuple[object, tuple[object, object]]]
    if isinstance(sent, Mapping) and isinstance(read, Mapping):
        if sent.keys() != read.keys():
            yield Difference(path, "would arrive with other keys")
            return
        pairs = ((key, (child, read[key])) for key, child in sent.items())
    elif _is_like_sequence(sent, read):
        pairs = enumerate(zip(sent, read, strict=True))  # type: ignore[call-overload]
    else:
        if not _is_same(sent, read):
            yield Difference(path, _cause(sent, read))
        return
    for key, (one, other) in pairs:
        if type(one) not in _SCALARS or one != other:
            yield from differences(one, other, (*path, key))


def _is_like_sequence(sent: object, read: object) -> bool:
    return any(
        isinstance(sent, kind) and isinstance(read, kind) and len(sent) == len(read)
        for kind in (list, tuple, deque)
    )


def _class_of(value: object) -> type:
    """`Page[Item]` counts as `Page`, as it does for pydantic's `==`."""
    origin = value.__pydantic_generic_metadata__["origin"] if isinstance(value, BaseModel) else None
    return origin or type(value)


def _private_differences(sent: object, read: object, path: Path) -> Iterator[Difference]:
    if isinstance(sent, BaseModel) and isinstance(read, BaseModel) and sent.__pydantic_private__:
        for name, value in sent.__pydantic_private__.items():
            if not _is_same(value, (read.__pydantic_private__ or {}).get(name)):
                yield Difference((*path, name), "is private, and so is not sent", is_private=True)


def _is_same(sent: object, read: object) -> bool:
    """Where `==` cannot tell, as for an array or a class without it, the same class will do."""
    if isinstance(sent, datetime) and isinstance(read, datetime) and sent.tzinfo and read.tzinfo:
        # In the hour that repeats in autumn, `==` is false between any two zones.
        return sent == read or sent.astimezone(UTC) == read.astimezone(UTC)
    try:
        if sent == read:
            return True
        is_comparable = sent == sent and type(sent).__eq__ is not object.__eq__
    except Exception:
        is_comparable = False
    return not is_comparable and type(sent) is type(read)


def _cause(sent: object, read: object) -> str:
    if isinstance(sent, _SECRETS):
        return IS_SECRET
    if isinstance(sent, float) and not math.isfinite(sent):
        return f"is {json.dumps(sent)}, which is not JSON"
    if type(sent) is not type(read) and sent is not None and read is not None:
        return (
            f"is a Python {type(sent).__name__} and would arrive as {kind_of(read)}; "
            "convert it, or declare the type that it has"
        )
    return (
        "would arrive with another value: it is excluded, or a serializer or validator changes it"
    )
