"""JavaScript's conversions and comparisons, which the functions follow."""

import math
import re
from collections.abc import Iterable

from mesh.flow.durations import iso_text
from mesh.flow.values.base import MISSING
from mesh.flow.values.numbers import NUMBERS, Date, normal, number_text
from mesh.flow.values.reads import position_of
from mesh.flow.values.results import measure
from mesh.flow.values.run import Run, expected
from mesh.jsondata import Json, Object

WHITESPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
DECIMAL = re.compile(r"[+-]?(?:Infinity|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)")
_PREFIXED = re.compile(r"0(?:[xX][0-9a-fA-F]++|[oO][0-7]++|[bB][01]++)")
_WHOLE = re.compile(r"[+-]?[0-9]{1,20}")
_COMPOUND = (list, dict, Date)


def is_nothing(value: Json) -> bool:
    return value is None or value is MISSING


def truthy(value: Json) -> bool:
    if type(value) in _COMPOUND:
        return True
    return value is not MISSING and bool(value) and value == value


def decimal_value(text: str) -> float:
    """The value of text that `DECIMAL` matches."""
    return normal(int(text) if _WHOLE.fullmatch(text) else float(text))


def to_number(run: Run, value: Json) -> float:
    if type(value) is int or type(value) is float:
        return value
    if value is None or type(value) is bool:
        return int(bool(value))
    if type(value) is Date:
        return value.ms
    if value is MISSING or type(value) is dict:
        return math.nan
    text = to_text(run, value)
    run.spend(6 + len(text) // 4)
    text = text.strip(WHITESPACE)
    if DECIMAL.fullmatch(text):
        return decimal_value(text)
    if _PREFIXED.fullmatch(text):
        return normal(int(text, 0))
    return math.nan if text else 0


def to_integer(run: Run, value: Json, default: int = 0) -> int:
    """Truncate. An infinity becomes a number past any length."""
    if value is MISSING:
        return default
    number = to_number(run, value)
    return 0 if number != number else int(max(-(2**64), min(number, 2**64)))


def to_int32(run: Run, value: Json) -> int:
    number = to_number(run, value)
    return wrap_int32(int(number)) if math.isfinite(number) else 0


def wrap_int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def to_text(run: Run, value: Json) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if type(value) is list:
        measure(run, value)
        return join(run, value, ",")
    if type(value) is dict:
        return "[object Object]"
    if value is MISSING:
        return "undefined"
    if value is None:
        return "null"
    if type(value) is bool:
        return "true" if value else "false"
    run.spend(10)
    return iso_text(value.ms) if type(value) is Date else number_text(value)


def join(run: Run, items: Iterable[Json], separator: str) -> str:
    """Join items as text; null and missing ones are empty."""
    items = list(items)
    run.spend(2 * len(items))
    texts = ["" if item is None or item is MISSING else to_text(run, item) for item in items]
    run.spend_text(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    return separator.join(texts)


def to_key(run: Run, value: Json) -> str:
    key = to_text(run, value)
    run.spend_text(len(key))
    return key


def to_primitive(run: Run, value: Json) -> Json:
    return to_text(run, value) if type(value) in _COMPOUND else value


def strictly_equal(run: Run, left: Json, right: Json) -> bool:
    if type(left) in NUMBERS:
        return type(right) in NUMBERS and left == right
    if type(left) is str:
        run.spend_text(len(left))
        return bool(left == right)
    return left is right


def loosely_equal(run: Run, left: Json, right: Json) -> bool:
    if is_nothing(left) or is_nothing(right):
        return is_nothing(left) and is_nothing(right)
    if type(left) in _COMPOUND and type(right) in _COMPOUND:
        return left is right
    left, right = comparable(run, to_primitive(run, left), to_primitive(run, right))
    return bool(left == right)


def comparable(run: Run, left: Json, right: Json) -> tuple[Json, Json]:
    """Two texts, or else two numbers."""
    if type(left) in (str, list, dict) and type(right) in (str, list, dict):
        return to_key(run, left), to_text(run, right)
    return to_number(run, left), to_number(run, right)


def ordered_keys(run: Run, value: Object) -> list[str]:
    """Keys that look like list positions come first, ascending; the rest keep their order."""
    run.spend(3 + len(value))
    numeric = [key for key in value if len(key) <= 10 and key.isdigit()]
    if not numeric:
        return list(value)
    run.spend(6 * len(numeric))
    first = [key for key in numeric if position_of(key) is not None and int(key) < 2**32 - 1]
    return list(dict.fromkeys([*sorted(first, key=int), *value]))


def need_text(run: Run, value: Json) -> str:
    """Text that is about to be read through."""
    if type(value) is not str:
        raise expected("text", value)
    run.spend_text(len(value))
    return value


def need_list(value: Json) -> list[Json]:
    if type(value) is not list:
        raise expected("a list", value)
    return value
