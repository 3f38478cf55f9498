"""The `math` and `bitwise` domains. They never throw on a number: `sqrt(-1)` is NaN."""

import math
import operator
import struct
from collections.abc import Callable

from mesh.flow.values.functions.coercion import (
    join,
    to_int32,
    to_number,
    to_primitive,
    to_text,
    wrap_int32,
)
from mesh.flow.values.functions.registry import function
from mesh.flow.values.numbers import NUMBERS, normal, power, quotient
from mesh.flow.values.run import Run, expected
from mesh.jsondata import Json


@function("math.add", "The sum, starting from 0. Text is appended rather than added.")
def _add(run: Run, *values: Json) -> Json:
    total: Json = 0
    for value in values:
        if type(value) in NUMBERS and type(total) is not str:
            total += value
            continue
        value = to_primitive(run, _single(value))
        if type(total) is str or type(value) is str:
            total = join(run, (to_text(run, total), to_text(run, value)), "")
        else:
            total += to_number(run, value)
    return total if type(total) is str else normal(total)


@function("math.multiply", "The product.", cost=5)
def _multiply(run: Run, *values: Json) -> float:
    product: float = 1
    for value in values:
        product = normal(product * to_number(run, _single(value)))
    return product


@function("math.subtract", "The first value less each of the others. Lists are spread.", cost=6)
def _subtract(run: Run, *values: Json) -> float:
    result, *others = _spread(run, values)
    for other in others:
        result = normal(result - other)
    return normal(result)


@function("math.divide", "The first value divided by each of the others; by 0 is NaN.", cost=6)
def _divide(run: Run, *values: Json) -> float:
    result, *others = _spread(run, values)
    for other in others:
        result = quotient(result, other) if other else math.nan
    return normal(result)


@function("math.pow number.pow", "`base` to the power of `exponent`.", cost=10)
def _pow(run: Run, base: Json, exponent: Json) -> float:
    return power(to_number(run, base), to_number(run, exponent))


@function("math.max number.max", "The greatest value.", cost=8)
def _max(run: Run, *values: Json) -> float:
    numbers = [to_number(run, value) for value in values]
    return math.nan if any(map(math.isnan, numbers)) else normal(max(numbers, default=-math.inf))


@function("math.min number.min", "The least value.", cost=8)
def _min(run: Run, *values: Json) -> float:
    numbers = [to_number(run, value) for value in values]
    return math.nan if any(map(math.isnan, numbers)) else normal(min(numbers, default=math.inf))


@function("math.atan2", "The angle of the point, in radians.", cost=5)
def _atan2(run: Run, y: Json, x: Json) -> float:
    return normal(math.atan2(to_number(run, y), to_number(run, x)))


@function("math.hypot", "The square root of the sum of squares.", cost=6)
def _hypot(run: Run, *values: Json) -> float:
    return normal(math.hypot(*[to_number(run, value) for value in values]))


@function("math.random", "A random number from 0 to below 1.", cost=20)
def _random(run: Run) -> float:
    return normal((int.from_bytes(run.scope.random_bytes(7)) >> 3) / 2**53)


@function("math.clz32", "The leading zero bits of a 32-bit integer.", cost=5)
def _clz32(run: Run, x: Json) -> int:
    return 32 - (to_int32(run, x) % 2**32).bit_length()


def _single(value: Json) -> Json:
    if type(value) is list:
        raise expected("a number", value)
    return value


def _spread(run: Run, values: tuple[Json, ...]) -> list[float]:
    numbers: list[float] = []
    for value in values:
        if type(value) is list:
            run.spend(4 * len(value))
            numbers += [to_number(run, item) for item in value]
        else:
            numbers.append(to_number(run, value))
    return numbers or [math.nan]


def _unary(
    names: str, summary: str, compute: Callable[[float], float], *poles: tuple[float, float]
) -> None:
    """`poles` are the arguments at which Python raises and the answer is an infinity."""

    @function(names if "." in names else f"math.{names}", summary, cost=5)
    def apply(run: Run, x: Json) -> float:
        number = to_number(run, x)
        try:
            return normal(compute(number))
        except ValueError:
            return dict(poles).get(number, math.nan)
        except OverflowError:
            return math.inf if compute is math.cosh else math.copysign(math.inf, number)


def _round(number: float) -> int:
    floor = math.floor(number)
    return floor + (number - floor >= 0.5)


def _cube_root(number: float) -> float:
    # Some C libraries give 3.0000000000000004 for 27.
    root = math.cbrt(number)
    return round(root) if round(root) ** 3 == number else root


def _single_precision(number: float) -> float:
    return float(struct.unpack("<f", struct.pack("<f", number))[0])


_unary("math.round number.round", "The nearest integer; halves go up.", _round)
_unary("abs", "The number without its sign.", abs)
_unary("ceil", "Rounded up.", math.ceil)
_unary("floor", "Rounded down.", math.floor)
_unary("trunc", "Rounded towards 0.", math.trunc)
_unary("sign", "1, 0 or -1.", lambda x: x if x != x else (x > 0) - (x < 0))
_unary("sqrt", "The square root.", math.sqrt)
_unary("cbrt", "The cube root.", _cube_root)
_unary("exp", "e to the power of `x`.", math.exp)
_unary("expm1", "`exp(x) - 1`, precise near 0.", math.expm1)
_unary("log", "The natural logarithm.", math.log, (0, -math.inf))
_unary("log2", "The logarithm to base 2.", math.log2, (0, -math.inf))
_unary("log10", "The logarithm to base 10.", math.log10, (0, -math.inf))
_unary("log1p", "`log(1 + x)`, precise near 0.", math.log1p, (-1, -math.inf))
_unary("sin", "The sine of radians.", math.sin)
_unary("cos", "The cosine of radians.", math.cos)
_unary("tan", "The tangent of radians.", math.tan)
_unary("asin", "The inverse sine.", math.asin)
_unary("acos", "The inverse cosine.", math.acos)
_unary("atan", "The inverse tangent.", math.atan)
_unary("sinh", "The hyperbolic sine.", math.sinh)
_unary("cosh", "The hyperbolic cosine.", math.cosh)
_unary("tanh", "The hyperbolic tangent.", math.tanh)
_unary("asinh", "The inverse hyperbolic sine.", math.asinh)
_unary("acosh", "The inverse hyperbolic cosine.", math.acosh)
_unary("atanh", "The inverse hyperbolic tangent.", math.atanh, (1, math.inf), (-1, -math.inf))
_unary("fround", "The nearest single-precision number.", _single_precision)


def _bits(name: str, summary: str, compute: Callable[[int, int], int]) -> None:
    function(name, summary, cost=8)(lambda run, a, b: compute(to_int32(run, a), to_int32(run, b)))


_bits("math.imul", "The product as a signed 32-bit integer.", lambda a, b: wrap_int32(a * b))
_bits("bitwise.and", "The bits set in both signed 32-bit integers.", operator.and_)
_bits("bitwise.or", "The bits set in either.", operator.or_)
_bits("bitwise.xor", "The bits set in just one.", operator.xor)
_bits("bitwise.leftShift", "Shifted left by `b` modulo 32.", lambda a, b: wrap_int32(a << b % 32))
_bits("bitwise.rightShift", "Shifted right, keeping the sign.", lambda a, b: a >> b % 32)
_bits("bitwise.unsignedRightShift", "Shifted right, unsigned.", lambda a, b: a % 2**32 >> b % 32)
