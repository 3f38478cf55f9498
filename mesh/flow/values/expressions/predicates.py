"""The tests that follow `is`, and that `select` and `reject` name."""

from collections.abc import Callable

from mesh.flow.values.base import MISSING
from mesh.flow.values.expressions.arithmetic import ARITHMETIC
from mesh.flow.values.expressions.decimals import EXACT, decimal_of
from mesh.flow.values.expressions.filter_table import TESTS
from mesh.flow.values.expressions.operators import COMPARISONS, number
from mesh.flow.values.functions.coercion import need_text
from mesh.flow.values.numbers import NUMBERS, normal
from mesh.flow.values.run import Run
from mesh.jsondata import Json


def _kind(names: str, summary: str, holds: Callable[[Json], bool]) -> None:
    TESTS.add(names, summary)(lambda run, value: holds(value))


def _comparison(names: str, summary: str, operator: str) -> None:
    holds = COMPARISONS[operator]
    TESTS.add(names, summary, cost=3)(lambda run, value, other: holds(run, value, other))


_kind("defined", "It is there, even if null.", lambda value: value is not MISSING)
_kind("undefined", "It is missing.", lambda value: value is MISSING)
_kind("none null", "It is null.", lambda value: value is None)
_kind("boolean", "It is true or false.", lambda value: type(value) is bool)
_kind("true", "It is the boolean true.", lambda value: value is True)
_kind("false", "It is the boolean false.", lambda value: value is False)
_kind("number", "It is a number; a boolean is not.", lambda value: type(value) in NUMBERS)
_kind(
    "integer",
    "It is a whole number.",
    lambda value: type(value) in NUMBERS and type(normal(value)) is int,
)
_kind(
    "float",
    "It is a number that is not an integer.",
    lambda value: type(value) in NUMBERS and type(normal(value)) is float,
)
_kind("string", "It is text.", lambda value: type(value) is str)
_kind("mapping", "It is an object.", lambda value: type(value) is dict)
_kind("list", "It is a list.", lambda value: type(value) is list)
_kind(
    "sequence iterable",
    "It is a list, text or an object.",
    lambda value: type(value) in (list, str, dict),
)
_kind("even", "It is an even number.", lambda value: number(value) % 2 == 0)
_kind("odd", "It is an odd number.", lambda value: number(value) % 2 == 1)

_comparison("eq equalto sameas ==", "It equals `other`.", "eq")
_comparison("ne !=", "It differs from `other`.", "ne")
_comparison("lt lessthan <", "It is less than `other`.", "lt")
_comparison("le <=", "It is at most `other`.", "lteq")
_comparison("gt greaterthan >", "It is greater than `other`.", "gt")
_comparison("ge >=", "It is at least `other`.", "gteq")
_comparison("in", "It is an item, a key or a piece of `other`.", "in")


@TESTS.add("divisibleby", "Dividing it by `num` leaves nothing.", cost=4)
def _divisible(run: Run, value: Json, num: Json) -> bool:
    if type(num) in NUMBERS and num and float in (type(value), type(num)):
        # Cheaper than `%`, so that a million prices can be filtered within the limit on work.
        run.spend(4)
        return not EXACT.remainder(decimal_of(number(value)), decimal_of(num))
    return bool(ARITHMETIC["%"](run, number(value), num) == 0)


@TESTS.add("lower", "Its letters are all lower case.")
def _lower(run: Run, value: Json) -> bool:
    return need_text(run, value).islower()


@TESTS.add("upper", "Its letters are all upper case.")
def _upper(run: Run, value: Json) -> bool:
    return need_text(run, value).isupper()
