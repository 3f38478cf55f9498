"""The operators `+ - * / // % **`.

They take and give exact numbers of any size, so that `total / 12 * 6` is rounded once, at its end.
Whoever uses the result of the last one passes it through `as_data`.
"""

import operator
import re
from collections.abc import Callable
from fractions import Fraction

from mesh.flow.values.expressions.decimals import Exact, exact, nearest
from mesh.flow.values.expressions.operators import Binary, joined, mismatch, number, whole
from mesh.flow.values.expressions.printf import printf
from mesh.flow.values.numbers import NUMBERS, number_text, power
from mesh.flow.values.run import Fault, Run, describe
from mesh.jsondata import Json
from mesh.limits import MAX_INTEGER, MIN_INTEGER

_OPERANDS = (int, float, Fraction)
_MAX_POWER_BITS = 4096
_DIGIT = re.compile(r"\d")


def as_data(value: Json) -> Json:
    return nearest(value) if type(value) is int or type(value) is Fraction else value


def signed(sign: int, value: Json) -> Exact:
    return sign * exact(value if type(value) is Fraction else number(value))


def _operator(sign: str, compute: Callable[[Exact, Exact], Exact], otherwise: Binary) -> Binary:
    """`otherwise` is the operator's meaning for anything but two numbers."""

    def apply(run: Run, left: Json, right: Json) -> Json:
        if type(left) not in _OPERANDS or type(right) not in _OPERANDS:
            return otherwise(run, as_data(left), as_data(right))
        if type(left) is int and type(right) is int:
            bits = left.bit_length() + right.bit_length()
        else:
            run.spend(30)
            left, right = exact(left), exact(right)
            bits = _bits(left) + _bits(right)
        if bits >= 256:
            run.spend((bits // 256) ** 2)
        try:
            return compute(left, right)
        except ZeroDivisionError:
            operands = (number_text(nearest(Fraction(each))) for each in (left, right))
            raise Fault(f"division by zero: {f' {sign} '.join(operands)}") from None

    return apply


def _bits(value: Exact) -> int:
    """About the size of each further factor in a power of it. For 0, 1 and -1 that is none."""
    return (max(abs(value.numerator), value.denominator) - 1).bit_length()


def _divide(dividend: Exact, divisor: Exact) -> Exact:
    if type(dividend) is int and type(divisor) is int and dividend % divisor == 0:
        return dividend // divisor
    return Fraction(dividend, divisor)


def _power(base: Exact, exponent: Exact) -> Exact:
    if exponent.denominator == 1 and _bits(base) * abs(exponent.numerator) <= _MAX_POWER_BITS:
        result: Exact = (base if exponent >= 0 else Fraction(base)) ** exponent.numerator
        # Past 64 bits an int is refused, and a `Fraction` becomes the nearest float.
        return result if MIN_INTEGER <= result <= MAX_INTEGER else Fraction(result)
    estimate = power(nearest(Fraction(base)), nearest(Fraction(exponent)))
    return Fraction(exact(float(estimate)))


def _append(run: Run, left: Json, right: Json) -> Json:
    if type(left) is str and type(right) is str:
        return joined(run, (left, right))
    if type(left) is list and type(right) is list:
        run.spend_copy(len(left) + len(right))
        return left + right
    raise mismatch("+", left, right)


def _repeat(run: Run, left: Json, right: Json) -> Json:
    sequence, times = (right, left) if type(left) in NUMBERS else (left, right)
    if type(sequence) not in (str, list) or type(times) not in NUMBERS:
        raise mismatch("*", left, right)
    times = max(0, whole(times)) if sequence else 0
    (run.spend_text if type(sequence) is str else run.spend)(len(sequence) * times)
    return sequence * times


def _repeat_data(run: Run, left: Json, right: Json) -> Json:
    """`*` on text from data. Text with a digit is refused: '25' * 3 must not give '252525'."""
    text, times = (right, left) if type(left) in NUMBERS else (left, right)
    if type(text) is str and type(times) in NUMBERS:
        run.spend_text(len(text))
        if _DIGIT.search(text):
            raise Fault(
                f"'*' would repeat {describe(text)}; "
                "the filters int and float read numbers, and string.repeat repeats text"
            )
    return _repeat(run, left, right)


def _fill(run: Run, left: Json, right: Json) -> str:
    if type(left) is not str:
        raise mismatch("%", left, right)
    if type(right) is dict:
        return printf(run, left, (), right) if right else printf(run, left, [right], {})
    return printf(run, left, right if type(right) is list else [right], {})


def _numbers_only(sign: str, compute: Callable[[Exact, Exact], Exact]) -> Binary:
    def refuse(run: Run, left: Json, right: Json) -> Json:
        raise mismatch(sign, left, right)

    return _operator(sign, compute, refuse)


ARITHMETIC: dict[str, Binary] = {
    "+": _operator("+", operator.add, _append),
    "-": _numbers_only("-", operator.sub),
    "*": _operator("*", operator.mul, _repeat_data),
    "/": _numbers_only("/", _divide),
    "//": _numbers_only("//", operator.floordiv),
    "%": _operator("%", operator.mod, _fill),
    "**": _numbers_only("**", _power),
}

REPEAT_LITERAL = _operator("*", operator.mul, _repeat)
"""`*` beside text that the expression itself spells out, as in `'0' * 3`."""
