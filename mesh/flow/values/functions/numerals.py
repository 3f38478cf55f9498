"""The `number` domain: testing, reading and writing numbers."""

import math
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import takewhile
from string import ascii_lowercase, digits

from mesh.flow.values.base import MISSING
from mesh.flow.values.functions.coercion import (
    DECIMAL,
    WHITESPACE,
    decimal_value,
    to_int32,
    to_integer,
    to_key,
    to_number,
)
from mesh.flow.values.functions.registry import function
from mesh.flow.values.numbers import NUMBERS, normal, number_text
from mesh.flow.values.run import Run, expected
from mesh.jsondata import Json

# With more digits than this, a number in any base is past the largest float.
_MAX_DIGITS = 1100


@function("number.isFinite", "Whether it is a number, and neither NaN nor infinite.")
def _is_finite(run: Run, x: Json) -> bool:
    return type(x) in NUMBERS and math.isfinite(x)


@function("number.isInteger", "Whether it is a whole number.")
def _is_integer(run: Run, x: Json) -> bool:
    return type(x) is int or (type(x) is float and x.is_integer())


@function("number.isNaN", "Whether it is the number NaN.")
def _is_nan(run: Run, x: Json) -> bool:
    return type(x) is float and math.isnan(x)


@function("number.isEven", "Whether dividing by 2 leaves nothing.")
def _is_even(run: Run, x: Json) -> bool:
    return to_number(run, x) % 2 == 0


@function("number.isOdd", "Whether dividing by 2 leaves something.")
def _is_odd(run: Run, x: Json) -> bool:
    return to_number(run, x) % 2 > 0


@function("number.parseFloat", "The number that the text starts with, or NaN.", cost=10)
def _parse_float(run: Run, text: Json) -> float:
    found = DECIMAL.match(to_key(run, text).lstrip(WHITESPACE))
    return decimal_value(found[0]) if found else math.nan


@function("number.parseInt", "The integer that the text starts with, or NaN.", cost=15)
def _parse_int(run: Run, text: Json, radix: Json) -> float:
    rest, base = to_key(run, text).lstrip(WHITESPACE), to_int32(run, radix)
    sign = -1 if rest.startswith("-") else 1
    rest = rest[rest.startswith(("-", "+")) :]
    if base in (0, 16) and rest.startswith(("0x", "0X")):
        rest, base = rest[2:], 16
    if base and not 2 <= base <= 36:
        return math.nan
    allowed = (digits + ascii_lowercase)[: base or 10]
    significant = "0" * rest.startswith("0") + rest.lstrip("0")[:_MAX_DIGITS]
    run.spend(len(significant))
    numeral = "".join(takewhile((allowed + allowed.upper()).__contains__, significant))
    return normal(sign * int(numeral, base or 10)) if numeral else math.nan


@function("number.toFixed", "Text with `places` decimals (default 0); ties go outwards.", cost=25)
def _to_fixed(run: Run, x: Json, places: Json) -> str:
    number, count = _number(x), _count(run, places, 0)
    if not abs(number) < 1e21:
        return number_text(number)
    context = Context(prec=150, rounding=ROUND_HALF_UP)
    return f"{context.quantize(Decimal(number), Decimal(f'1e-{count}')):f}"


@function("number.toExponential", "Text such as `1.23e+4`, with `places` decimals.", cost=40)
def _to_exponential(run: Run, x: Json, places: Json) -> str:
    number = _number(x)
    if not math.isfinite(number):
        return number_text(number)
    if places is MISSING:
        return f"{Decimal(number_text(number)).normalize(Context(prec=30)):e}"
    count = _count(run, places, 0)
    return _exponential(_significant(number, count + 1), count)


@function("number.toPrecision", "Text with `figures` significant digits.", cost=40)
def _to_precision(run: Run, x: Json, figures: Json) -> str:
    number = _number(x)
    if figures is MISSING or not math.isfinite(number):
        return number_text(number)
    count = _count(run, figures, 1)
    rounded = _significant(number, count)
    if -7 < rounded.adjusted() < count:
        return f"{rounded:.{count - 1 - rounded.adjusted()}f}"
    return _exponential(rounded, count - 1)


def _number(value: Json) -> float:
    if type(value) is not int and type(value) is not float:
        raise expected("a number", value)
    return value or 0  # never -0.0


def _count(run: Run, value: Json, least: int) -> int:
    if not least <= (count := to_integer(run, value)) <= 100:
        raise expected(f"a count of digits from {least} to 100", value)
    return count


def _significant(number: float, figures: int) -> Decimal:
    return Context(prec=figures, rounding=ROUND_HALF_UP).plus(Decimal(number))


def _exponential(number: Decimal, places: int) -> str:
    return f"{number:.{places}e}" if number else f"{0:.{places}f}e+0"
