"""What the operators of expressions mean. Unlike the pipe functions, they convert nothing."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence

import orjson

from mesh.flow.values.base import MISSING
from mesh.flow.values.results import as_json, measure, not_json, too_deep
from mesh.flow.values.run import Fault, Run, describe, expected
from mesh.flow.values.scalars import NUMBERS, normal, number_text, power, quotient
from mesh.jsondata import Json
from mesh.limits import MAX_DATA_DEPTH

Binary = Callable[[Run, Json, Json], Json]

_PLACEHOLDER = re.compile(r"%(?:\(([^()]*+)\))?([-+ 0#]{0,5}[0-9]{0,9}(?:\.[0-9]{1,3})?)(.?)", re.S)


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


def printf(run: Run, template: str, values: Sequence[Json], named: Mapping[str, Json]) -> str:
    run.spend_text(len(template))
    run.spend(15 * template.count("%"))
    remaining = list(reversed(values))

    def fill(placeholder: re.Match[str]) -> str:
        name, layout, kind = placeholder.groups()
        if placeholder[0] == "%%":
            return "%"
        if not kind or kind not in "sdioxXeEfFgG":
            raise Fault(f"unknown placeholder {placeholder[0][:40]!r}")
        if (name is None and not remaining) or (name is not None and name not in named):
            raise Fault(f"no value for the placeholder {placeholder[0][:40]!r}")
        value = remaining.pop() if name is None else named[name]
        if kind == "s":
            value = show(run, value)
        elif not math.isfinite(number(value)):
            raise not_json(value)
        elif kind in "oxX":
            value = whole(value)
        run.spend_text(sum(map(int, re.findall("[0-9]+", layout))))
        text: str = f"%{layout}{kind}" % value
        run.spend_text(len(text))
        return text

    text = _PLACEHOLDER.sub(fill, template)
    if remaining:
        raise Fault("there are more values than placeholders")
    return text


def _mismatch(sign: str, left: Json, right: Json) -> Fault:
    hint = "; '~' joins text, and the filters int and float read numbers"
    mixed = (type(left) is str) != (type(right) is str)
    return Fault(f"'{sign}' cannot take {describe(left)} and {describe(right)}{hint * mixed}")


def _add(run: Run, left: Json, right: Json) -> Json:
    if type(left) in NUMBERS and type(right) in NUMBERS:
        return normal(left + right)
    if type(left) is str and type(right) is str:
        return joined(run, (left, right))
    if type(left) is list and type(right) is list:
        run.spend_copy(len(left) + len(right))
        return left + right
    raise _mismatch("+", left, right)


def _multiply(run: Run, left: Json, right: Json) -> Json:
    if type(left) in NUMBERS and type(right) in NUMBERS:
        return normal(left * right)
    sequence, times = (right, left) if type(left) in NUMBERS else (left, right)
    if type(sequence) not in (str, list) or type(times) not in NUMBERS:
        raise _mismatch("*", left, right)
    times = max(0, whole(times)) if sequence else 0
    (run.spend_text if type(sequence) is str else run.spend)(len(sequence) * times)
    return sequence * times


def _arithmetic(sign: str, compute: Callable[[float, float], float]) -> Binary:
    def apply(run: Run, left: Json, right: Json) -> Json:
        if sign == "%" and type(left) is str:
            named = right if type(right) is dict else {}
            return printf(run, left, right if type(right) is list else [right] * (not named), named)
        if type(left) not in NUMBERS or type(right) not in NUMBERS:
            raise _mismatch(sign, left, right)
        try:
            return normal(compute(left, right))
        except ZeroDivisionError:
            raise Fault(f"division by zero: {number_text(left)} {sign} 0") from None

    return apply


def _ordering(sign: str, compare: Callable[[Json, Json], Json]) -> Binary:
    def apply(run: Run, left: Json, right: Json) -> Json:
        if type(left) in NUMBERS and type(right) in NUMBERS:
            return compare(left, right)
        if type(left) is str and type(right) is str:
            run.spend_text(min(len(left), len(right)))
            return compare(left, right)
        if type(left) is not list or type(right) is not list:
            raise _mismatch(sign, left, right)
        run.spend(2 * measure(run, left).values)
        for ours, theirs in zip(left, right, strict=False):
            if not equal(run, ours, theirs):
                return apply(run, ours, theirs)
        return compare(len(left), len(right))

    return apply


BINARY: dict[str, Binary] = {
    "+": _add,
    "-": _arithmetic("-", operator.sub),
    "*": _multiply,
    "/": _arithmetic("/", quotient),
    "//": _arithmetic("//", operator.floordiv),
    "%": _arithmetic("%", operator.mod),
    "**": _arithmetic("**", power),
    "eq": equal,
    "ne": lambda run, left, right: not equal(run, left, right),
    "lt": _ordering("<", operator.lt),
    "lteq": _ordering("<=", operator.le),
    "gt": _ordering(">", operator.gt),
    "gteq": _ordering(">=", operator.ge),
    "in": contains,
    "notin": lambda run, left, right: not contains(run, left, right),
}
