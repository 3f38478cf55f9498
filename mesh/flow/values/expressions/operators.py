"""Subscripts, comparisons and text in expressions. Unlike pipes, they convert nothing."""

import math
import operator
from collections.abc import Callable, Sequence

import orjson

from mesh.flow.values.base import MISSING
from mesh.flow.values.numbers import NUMBERS, normal, number_text
from mesh.flow.values.results import as_json, measure, not_json, too_deep
from mesh.flow.values.run import Fault, Run, describe, expected
from mesh.jsondata import Json
from mesh.limits import MAX_DATA_DEPTH

Binary = Callable[[Run, Json, Json], Json]


def show(run: Run, value: Json) -> str:
    """Text as it is, and anything else as JSON."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if type(value) is not float:
        return to_json(run, value)
    if not math.isfinite(value):
        raise not_json(value)
    run.spend(4)
    return number_text(value)


def text_of(run: Run, value: Json) -> str:
    """A text filter's input. Null is refused, so that `null | title` does not give 'Null'."""
    if type(value) is not str:
        if value is None or type(value) in (list, dict):
            hint = (
                "default('', true) replaces null" if value is None else "string writes it as JSON"
            )
            raise Fault(f"{expected('text', value)}; the filter {hint}")
        return show(run, value)
    return value


def to_json(run: Run, value: Json) -> str:
    if value is not None and type(value) is not bool:
        value, extent = as_json(run, value)
        run.spend(extent.values // 2)
        run.spend_text(extent.characters)
    text = orjson.dumps(value).decode()
    run.spend_text(len(text))
    return text


def joined(run: Run, texts: Sequence[str], separator: str = "") -> str:
    run.spend_text(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    return separator.join(texts)


def member(value: Json, key: Json) -> Json:
    """`value[key]`, or `MISSING`."""
    if type(value) is dict:
        if type(key) is str:
            return value.get(key, MISSING)
        return value.get(number_text(key), MISSING) if type(key) in NUMBERS else MISSING
    if type(key) is float:
        key = normal(key)
    if type(key) is int and type(value) in (list, str) and -len(value) <= key < len(value):
        return value[key]
    return MISSING


def sliced(run: Run, value: Json, *bounds: Json) -> Json:
    if type(value) not in (list, str):
        raise expected("a list or text to slice", value)
    start, stop, stride = (None if bound is None else whole(bound) for bound in bounds)
    if stride == 0:
        raise Fault("the step of a slice cannot be 0")
    run.spend_copy(len(range(len(value))[start:stop:stride]))
    return value[start:stop:stride]


def number(value: Json) -> float:
    if type(value) is int or type(value) is float:
        return value
    raise expected("a number", value)


def whole(value: Json) -> int:
    result = normal(value) if type(value) is float else value
    if type(result) is not int:
        raise expected("a whole number", value)
    return result


def flag(name: str, value: Json) -> bool:
    """A yes-or-no argument. Text there is a mistake: `sort('price')` would mean `reverse`."""
    if value not in (True, False, None):
        raise Fault(f"{name} must be true or false, not {describe(value)}; name each argument")
    return bool(value)


def equal(run: Run, left: Json, right: Json, depth: int = 0) -> bool:
    """Equality of JSON: by content, and a boolean is not a number."""
    kind = type(left)
    if kind is not type(right):
        return kind in NUMBERS and type(right) in NUMBERS and left == right
    if kind is str:
        run.spend_text(min(len(left), len(right)))
    if kind is not list and kind is not dict:
        return bool(left == right)
    if left is right or len(left) != len(right):
        return left is right
    if depth >= MAX_DATA_DEPTH:
        raise too_deep()
    run.spend(6 + 3 * len(left))
    if kind is list:
        return all(equal(run, a, b, depth + 1) for a, b in zip(left, right, strict=True))
    run.spend_text(sum(map(len, left)))
    return all(key in right and equal(run, left[key], right[key], depth + 1) for key in left)


def contains(run: Run, item: Json, collection: Json) -> bool:
    if type(collection) is dict:
        run.spend_text(len(item) if type(item) is str else 0)
        return member(collection, item) is not MISSING
    if type(collection) is str:
        if type(item) is not str:
            raise expected("text to look for in text", item)
        run.spend_text(len(collection))
        return item in collection
    if type(collection) is not list:
        raise expected("a list, an object or text after 'in'", collection)
    # Python's own search is right for everything but 0, 1, the booleans and what may hold them.
    if type(item) not in (list, dict) and item not in (0, 1):
        run.spend(len(collection) * (1 + (len(item) // 64 if type(item) is str else 0)) // 4)
        return item in collection
    run.spend(2 * len(collection))
    return any(equal(run, item, other) for other in collection)


def mismatch(sign: str, left: Json, right: Json) -> Fault:
    hint = "; '~' joins text, and the filters int and float read numbers"
    mixed = (type(left) is str) != (type(right) is str)
    return Fault(f"'{sign}' cannot take {describe(left)} and {describe(right)}{hint * mixed}")


def _ordering(sign: str, compare: Callable[[Json, Json], Json]) -> Binary:
    def apply(run: Run, left: Json, right: Json) -> Json:
        if type(left) in NUMBERS and type(right) in NUMBERS:
            return compare(left, right)
        if type(left) is str and type(right) is str:
            run.spend_text(min(len(left), len(right)))
            return compare(left, right)
        if type(left) is not list or type(right) is not list:
            raise mismatch(sign, left, right)
        run.spend(2 * measure(run, left).values)
        for ours, theirs in zip(left, right, strict=False):
            if not equal(run, ours, theirs):
                return apply(run, ours, theirs)
        return compare(len(left), len(right))

    return apply


COMPARISONS: dict[str, Binary] = {
    "eq": equal,
    "ne": lambda run, left, right: not equal(run, left, right),
    "lt": _ordering("<", operator.lt),
    "lteq": _ordering("<=", operator.le),
    "gt": _ordering(">", operator.gt),
    "gteq": _ordering(">=", operator.ge),
    "in": contains,
    "notin": lambda run, left, right: not contains(run, left, right),
}
