"""The `conditional`, `logical`, `unary` and `symbol` domains, and `uuid`."""

import math
import operator
from collections.abc import Callable
from uuid import UUID

from mesh.flow.values.base import MISSING
from mesh.flow.values.functions.coercion import (
    comparable,
    is_nothing,
    loosely_equal,
    strictly_equal,
    to_int32,
    to_number,
    truthy,
)
from mesh.flow.values.functions.registry import function
from mesh.flow.values.numbers import Date, normal
from mesh.flow.values.run import Run
from mesh.jsondata import Json


@function("conditional.ternary", "`yes` if the test is truthy, else `no`.", selects=True)
def _ternary(run: Run, test: Json, yes: Json, no: Json) -> Json:
    return yes if truthy(test) else no


@function("conditional.nullish", "`fallback` if the value is null or missing.", selects=True)
def _nullish(run: Run, value: Json, fallback: Json) -> Json:
    return fallback if is_nothing(value) else value


@function("conditional.equality", "JavaScript's `==`: 1 equals `'1'`.", cost=8, selects=True)
def _equal(run: Run, a: Json, b: Json) -> bool:
    return loosely_equal(run, a, b)


@function("conditional.inequality", "JavaScript's `!=`.", cost=8, selects=True)
def _unequal(run: Run, a: Json, b: Json) -> bool:
    return not loosely_equal(run, a, b)


@function(
    "conditional.strict_equality",
    "Same type and value. A list or object equals only itself.",
    selects=True,
)
def _same(run: Run, a: Json, b: Json) -> bool:
    return strictly_equal(run, a, b)


@function("conditional.strict_inequality", "Not strictly equal.", selects=True)
def _different(run: Run, a: Json, b: Json) -> bool:
    return not strictly_equal(run, a, b)


def _ordering(names: str, sign: str, holds: Callable[[Json, Json], Json]) -> None:
    summary = f"`a {sign} b`: as text if both are text, otherwise as numbers."
    function(names, summary, cost=4, selects=True)(lambda run, a, b: holds(*comparable(run, a, b)))


_ordering("conditional.greater_than number.gt", ">", operator.gt)
_ordering("conditional.greater_than_or_equal number.gte", ">=", operator.ge)
_ordering("conditional.less_than number.lt", "<", operator.lt)
_ordering("conditional.less_than_or_equal number.lte", "<=", operator.le)


@function("logical.and", "`b` if `a` is truthy, else `a`.", selects=True)
def _and(run: Run, a: Json, b: Json) -> Json:
    return b if truthy(a) else a


@function("logical.or", "`a` if it is truthy, else `b`.", selects=True)
def _or(run: Run, a: Json, b: Json) -> Json:
    return a if truthy(a) else b


@function("unary.not", "True if the value is not truthy.", selects=True)
def _not(run: Run, value: Json) -> bool:
    return not truthy(value)


@function("unary.positive", "The value as a number.")
def _positive(run: Run, value: Json) -> float:
    return normal(to_number(run, value))


@function("unary.negative", "The value as a number, negated.")
def _negative(run: Run, value: Json) -> float:
    return normal(-to_number(run, value))


@function("unary.bitwise_not", "The complement, as a signed 32-bit integer.", cost=5)
def _complement(run: Run, value: Json) -> int:
    return ~to_int32(run, value)


function("symbol.null", "Null.", selects=True)(lambda run: None)
function("symbol.undefined", "A missing value.", selects=True)(lambda run: MISSING)
function("symbol.whitespace", "One space.")(lambda run: " ")
function("symbol.object", "An empty object.")(lambda run: {})
function("symbol.array", "An empty list.")(lambda run: [])
function("symbol.posInfinity", "Infinity.")(lambda run: math.inf)
function("symbol.negInfinity", "Minus infinity.")(lambda run: -math.inf)
function("symbol.NaN", "NaN.")(lambda run: math.nan)
function("symbol.date", "The current date.", cost=5)(lambda run: Date(run.scope.now_ms))


@function("uuid", "A random version 4 UUID.", cost=40)
def _uuid(run: Run) -> str:
    return str(UUID(bytes=run.scope.random_bytes(16), version=4))
