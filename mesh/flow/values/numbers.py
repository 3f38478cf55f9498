"""How both syntaxes hold and write numbers and dates, and the division and power of pipes."""

import math
from dataclasses import dataclass

from mesh.limits import MAX_INTEGER, MIN_INTEGER

NUMBERS = (int, float)
"""Test with `type(value) in NUMBERS`, since `isinstance` takes booleans for integers."""


@dataclass(frozen=True, slots=True, eq=False)
class Date:
    """An instant inside a pipe. Results show it as ISO text."""

    ms: int


def normal(number: float) -> float:
    """The form of every computed number: an integer if it is whole and fits in 64 bits."""
    if MIN_INTEGER <= number <= MAX_INTEGER:
        return int(number) if type(number) is float and number.is_integer() else number
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def quotient(dividend: float, divisor: float) -> float:
    """True division by anything but zero, exact where two integers divide evenly."""
    if type(dividend) is int and type(divisor) is int and dividend % divisor == 0:
        return normal(dividend // divisor)
    return normal(dividend / divisor)


def power(base: float, exponent: float) -> float:
    base, exponent = normal(base), normal(exponent)
    if math.isnan(exponent):
        return math.nan
    # With a larger exponent only 0, 1 and -1 stay within 64 bits, and floats get those right.
    if type(base) is int and type(exponent) is int and 0 <= exponent <= 64:
        return normal(base**exponent)
    try:
        return normal(math.pow(base, exponent))
    except OverflowError:
        return -math.inf if base < 0 and exponent % 2 == 1 else math.inf
    except ValueError:
        return math.inf if base == 0 else math.nan


def number_text(number: float) -> str:
    """The shortest text that reads back as the number, laid out as JavaScript does."""
    if type(number) is int:
        return str(number)
    if not math.isfinite(number):
        return "NaN" if number != number else "Infinity" if number > 0 else "-Infinity"
    if number == 0:
        return "0"
    mantissa, _, exponent_text = repr(number).partition("e")
    if not exponent_text:
        return mantissa.removesuffix(".0")
    exponent = int(exponent_text)
    if not -7 < exponent < 21:
        return f"{mantissa}e{exponent:+}"
    sign, digits = "-" * (number < 0), mantissa.lstrip("-").replace(".", "")
    if exponent < 0:
        return f"{sign}0.{'0' * (-exponent - 1)}{digits}"
    return sign + digits.ljust(exponent + 1, "0")
