"""The numbers of expressions, which are the decimals that JSON writes.

Data holds 19.99 as the nearest binary float, which is slightly less. Calculating on that float
loses cents: `19.99 * 100` is below 1999. So a float is read by its shortest text, the calculation
is exact, and only its result becomes a float again.
"""

import math
from decimal import ROUND_HALF_EVEN, Context, Decimal
from fractions import Fraction

from mesh.flow.values.numbers import normal
from mesh.flow.values.results import not_json
from mesh.flow.values.run import Fault
from mesh.limits import MAX_INTEGER, MIN_INTEGER

Exact = int | Fraction

EXACT = Context(prec=2000, rounding=ROUND_HALF_EVEN)
"""Wide enough for any sum of floats. The thread's context is not used: applications change it."""

FLOAT_INTEGERS = 2**53
"""Below this, a float holds every integer."""


def decimal_of(number: float) -> Decimal:
    if not math.isfinite(number):
        raise not_json(number)
    return Decimal(repr(number))


def exact(number: float | Fraction) -> Exact:
    if not isinstance(number, float):
        return number
    if number.is_integer() and abs(number) < FLOAT_INTEGERS:
        return int(number)
    return Fraction(decimal_of(number))


def nearest(number: Exact) -> float:
    """The closest number that data can hold. An integer is never rounded, but refused."""
    if type(number) is int and MIN_INTEGER <= number <= MAX_INTEGER:
        return number
    if MIN_INTEGER <= number <= -FLOAT_INTEGERS or FLOAT_INTEGERS <= number <= MAX_INTEGER:
        return round(number)
    try:
        result = float(number)
    except OverflowError:
        raise not_json(math.inf if number > 0 else -math.inf) from None
    if type(number) is int and number not in (result, exact(result)):
        raise past_64_bits()
    return normal(result) if abs(result) <= FLOAT_INTEGERS else result


def from_decimal(number: Decimal) -> float:
    result = float(number)
    return normal(result) if abs(result) < FLOAT_INTEGERS else nearest(Fraction(number))


def rounded(number: Decimal, places: int, rounding: str = ROUND_HALF_EVEN) -> Decimal:
    return number.quantize(Decimal((0, (1,), -places)), rounding, EXACT)


def past_64_bits() -> Fault:
    return Fault("the integer is past 64 bits, and would lose digits")
