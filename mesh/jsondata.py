"""JSON at the trust boundary: what would not survive storage unchanged is refused by its path."""

import json
import math
import re
from typing import Any

import orjson

from mesh.errors import InvalidData
from mesh.limits import MAX_DATA_DEPTH, MAX_INTEGER, MAX_VALUE_BYTES, MIN_INTEGER

Json = Any
Object = dict[str, Any]

_STRICT = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LONG_NUMBER = re.compile(rb"\d{19}")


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
    """Serialise an object from user code. `what` names it in the `InvalidData` message."""
    if not isinstance(value, dict):
        raise InvalidData(f"{what} must be a JSON object, not {kind_of(value)}")
    try:
        raw = orjson.dumps(value, option=_STRICT)
    except orjson.JSONEncodeError as error:
        _inspect(value, what, ())
        raise InvalidData(f"{what} is not JSON: {error}") from None
    _check_size(raw, what)
    # orjson writes NaN as null, so only output with a null, or many brackets, needs a walk.
    if b"null" in raw or _may_be_deep(raw):
        _inspect(value, what, ())
    return raw


def copy_object(value: object, what: str) -> Object:
    """A checked, private copy of an object from user code."""
    copy: Object = orjson.loads(encode_object(value, what))
    # orjson writes a UUID or an enum as something else, and has no option to refuse them.
    if copy != value:
        _inspect(value, what, ())
    return copy


def decode_object(raw: bytes, what: str, *, allowance: int = 0) -> Object:
    """Parse an object from outside. `allowance` is room, in bytes, for an envelope around it."""
    _check_size(raw, what, allowance)
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise InvalidData(f"{what} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidData(f"{what} must be a JSON object, not {kind_of(value)}")
    if _may_be_deep(raw):
        _inspect(value, what, (), MAX_DATA_DEPTH + bool(allowance))
    if _LONG_NUMBER.search(raw):
        # orjson rounds an integer past 64 bits to a float; the standard parser shows it.
        _inspect(json.loads(raw), what, (), MAX_DATA_DEPTH + bool(allowance))
    return value


def require_finite(value: object, what: str, path: str = "") -> None:
    """Look for NaN and Infinity alone, in data that is not JSON yet."""
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidData(f"{what} holds {json.dumps(value)}, which is not JSON, at {path[1:]}")
    if isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            require_finite(child, what, f"{path}.{key}")


def _check_size(raw: bytes, what: str, allowance: int = 0) -> None:
    if len(raw) > MAX_VALUE_BYTES + allowance:
        raise InvalidData(
            f"{what} is {len(raw):,} bytes of JSON; the limit is {MAX_VALUE_BYTES >> 20} MiB"
        )


def _may_be_deep(raw: bytes) -> bool:
    return len(raw) > 2 * MAX_DATA_DEPTH and raw.count(b"[") + raw.count(b"{") > MAX_DATA_DEPTH


def _inspect(
    value: object, what: str, path: tuple[object, ...], depth: int = MAX_DATA_DEPTH
) -> None:
    def refuse(cause: str) -> InvalidData:
        return InvalidData(f"{what} holds {cause} at {_shown(path) or 'its top'}")

    if isinstance(value, dict | list | tuple):
        if len(path) >= depth:
            under = _shown(path[:1])
            raise InvalidData(f"{what} nests deeper than {MAX_DATA_DEPTH} levels under {under}")
        is_object = isinstance(value, dict)
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if is_object and not isinstance(key, str):
                raise refuse(f"the key {key!r}, which is not text,")
            if isinstance(key, str) and not key.isascii() and _SURROGATE.search(key):
                raise refuse("a key with a lone surrogate, which is not Unicode,")
            if child is not None and not (type(child) is str and child.isascii()):
                _inspect(child, what, (*path, key), depth)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise refuse(f"{json.dumps(value)}, which is not JSON,")
    elif isinstance(value, int):
        if not MIN_INTEGER <= value <= MAX_INTEGER:
            raise refuse("an integer past 64 bits")
    elif isinstance(value, str):
        if _SURROGATE.search(value):
            raise refuse("a lone surrogate, which is not Unicode,")
    else:
        raise refuse(f"{kind_of(value)}, which is not JSON,")


def _shown(path: tuple[object, ...]) -> str:
    keys = (str(key)[:100] for key in path)
    return ".".join(key if key.isprintable() else repr(key) for key in keys)
