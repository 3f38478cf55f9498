"""Filters that read, round and total numbers."""

import math
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal
from functools import reduce
from itertools import chain

from mesh.flow.values.base import MISSING
from mesh.flow.values.expressions.decimals import (
    EXACT,
    FLOAT_INTEGERS,
    decimal_of,
    exact,
    from_decimal,
    nearest,
    past_64_bits,
    rounded,
)
from mesh.flow.values.expressions.filter_table import FILTERS
from mesh.flow.values.expressions.items import items_of, required_fields
from mesh.flow.values.expressions.operators import number, whole
from mesh.flow.values.functions.coercion import need_list
from mesh.flow.values.numbers import normal
from mesh.flow.values.run import Fault, Run, describe, expected
from mesh.jsondata import Json
from mesh.limits import MAX_INTEGER, MIN_INTEGER

_DIGITS = r"\d++(?:_\d++)*+"
_NUMERAL = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?\d++)?")
_MAX_CHARACTERS_IN_A_BASE = 200
_ROUNDINGS = {
    "common": ROUND_HALF_EVEN,
    "half_up": ROUND_HALF_UP,
    "ceil": ROUND_CEILING,
    "floor": ROUND_FLOOR,
}


@FILTERS.add("abs", "The number without its sign.", selects=True)
def _abs(run: Run, value: Json) -> float:
    size = abs(number(value))
    return normal(size) if size < FLOAT_INTEGERS else size


@FILTERS.add(
    "round",
    "To `precision` decimal places. `'common'` sends halves to the even digit, and `'half_up'` "
    "away from 0; the other methods are `'ceil'` and `'floor'`.",
    cost=7,
    selects=True,
)
def _round(run: Run, value: Json, precision: Json = 0, method: Json = "common") -> float:
    amount, places = decimal_of(number(value)), whole(precision)
    if type(method) is not str or method not in _ROUNDINGS:
        raise expected("'common', 'half_up', 'ceil' or 'floor'", method)
    if abs(places) > 100:
        raise expected("a precision from -100 to 100", precision)
    result = rounded(amount, places, _ROUNDINGS[method])
    return nearest(int(result)) if type(value) is int else from_decimal(result)


@FILTERS.add("sum", "The total of numbers (true counts as 1), or lists end to end.", cost=10)
def _sum(run: Run, value: Json, attribute: Json = None, start: Json = 0) -> Json:
    items = required_fields(run, items_of(run, value), attribute)
    run.spend(len(items))
    if type(start) is list:
        run.spend_copy(len(start) + sum(map(len, map(need_list, items))))
        return [*start, *chain.from_iterable(items)]
    kinds = {type(number(start)), *map(type, items)}
    if not kinds <= {int, float, bool}:
        raise expected("numbers", next(x for x in items if not isinstance(x, int | float)))
    if float not in kinds:
        return nearest(sum(items, start))
    run.spend(4 * len(items))
    amounts = (decimal_of(item) if type(item) is float else item for item in items)
    return from_decimal(reduce(EXACT.add, amounts, decimal_of(start)))


@FILTERS.add(
    "float",
    "Read as a number. What is not one is an error, unless there is a `default`.",
    cost=3,
    selects=True,
)
def _float(run: Run, value: Json, default: Json = MISSING) -> Json:
    if type(value) is not str:
        if not _is_finite(value):
            return _fallback(value, default)
        return normal(+value) if abs(value) < FLOAT_INTEGERS else value
    if (text := _numeral(run, value)) is None:
        return _fallback(value, default)
    if abs(estimate := float(text)) < FLOAT_INTEGERS:
        return normal(estimate)
    return from_decimal(rounded(Decimal(text), 0))


@FILTERS.add(
    "int",
    "Read as a number, without its fraction. What is not one is an error, unless there is a "
    "`default`.",
    cost=4,
    selects=True,
)
def _int(run: Run, value: Json, default: Json = MISSING, base: Json = 10) -> Json:
    if not 2 <= whole(base) <= 36:
        raise Fault("the base must be from 2 to 36")
    if type(value) is not str:
        if not _is_finite(value):
            return _fallback(value, default)
        return int(value) if abs(value) < FLOAT_INTEGERS else _integer(int(decimal_of(value)))
    if base != 10:
        if len(value) > _MAX_CHARACTERS_IN_A_BASE:
            return _fallback(value, default)
        try:
            return _integer(int(value, whole(base)))
        except ValueError:
            return _fallback(value, default)
    if (text := _numeral(run, value)) is None:
        return _fallback(value, default)
    # An exponent may be too small for a `Decimal`.
    return _integer(int(Decimal(text))) if float(text) else 0


def _is_finite(value: Json) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _numeral(run: Run, value: str) -> str | None:
    """The text without the white space around it, if it is a number."""
    run.spend(3 + len(value) // 4)
    text = value.strip()
    if not _NUMERAL.fullmatch(text):
        return None
    if math.isinf(float(text)):
        raise Fault(f"{describe(value)} is too large a number")
    return text


def _integer(value: int) -> float:
    """Refuses an integer past 64 bits, unless a float has the same digits, as 1e30 has."""
    if not MIN_INTEGER <= value <= MAX_INTEGER and exact(nearest(value)) != value:
        raise past_64_bits()
    return nearest(value)


def _fallback(value: Json, default: Json) -> Json:
    if default is MISSING:
        raise Fault(f"cannot read {describe(value)} as a number; give a default to use instead")
    return default
