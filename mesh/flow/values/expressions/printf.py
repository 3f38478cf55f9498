"""The placeholders of the filter `format` and the operator `%`."""

import re
from collections.abc import Mapping, Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal

from mesh.flow.values.expressions.decimals import EXACT, decimal_of, rounded
from mesh.flow.values.expressions.operators import number, show
from mesh.flow.values.run import Fault, Run, describe
from mesh.jsondata import Json

_PLACEHOLDER = re.compile(
    r"%(?:\((?P<name>[^()]*+)\))?"
    r"(?P<layout>(?P<flags>[-+ 0#]{0,5})(?P<width>[0-9]{0,9})(?:\.(?P<precision>[0-9]{1,3}))?)"
    r"(?P<kind>.?)",
    re.DOTALL,
)


def printf(run: Run, template: str, values: Sequence[Json], named: Mapping[str, Json]) -> str:
    run.spend_text(len(template))
    run.spend(15 * template.count("%"))
    remaining = list(reversed(values))

    def fill(placeholder: re.Match[str]) -> str:
        name, kind = placeholder["name"], placeholder["kind"]
        if placeholder[0] == "%%":
            return "%"
        if not kind or kind not in "sdioxXeEfFgG":
            raise Fault(f"unknown placeholder {placeholder[0][:40]!r}")
        if (name is None and not remaining) or (name is not None and name not in named):
            raise Fault(f"no value for the placeholder {placeholder[0][:40]!r}")
        run.spend_text(int(placeholder["width"] or 0) + int(placeholder["precision"] or 0))
        text = _written(run, placeholder, remaining.pop() if name is None else named[name])
        run.spend_text(len(text))
        return text

    text = _PLACEHOLDER.sub(fill, template)
    if remaining:
        raise Fault("there are more values than placeholders")
    return text


def _written(run: Run, placeholder: re.Match[str], value: Json) -> str:
    layout, flags, kind = placeholder.group("layout", "flags", "kind")
    if kind == "s":
        return f"%{layout}s" % show(run, value)
    amount = decimal_of(number(value))
    if kind in "dioxX":
        if amount != int(amount):
            raise Fault(
                f"'%{kind}' would drop the fraction of {describe(value)}; "
                "pass it through round or int, or write '%.2f'"
            )
        return f"%{layout}{kind}" % int(amount)
    # Python's own `%f` rounds the binary float, so that 2.675 becomes 2.67.
    run.spend(15)
    precision = int(placeholder["precision"] or 6)
    digits = _digits(amount.copy_abs(), kind.lower(), precision, "#" in flags)
    negative = amount < 0 and Decimal(digits) != 0
    sign = "-" if negative else "+" if "+" in flags else " " if " " in flags else ""
    text, width = sign + (digits.upper() if kind.isupper() else digits), placeholder["width"]
    if "-" in flags:
        return text.ljust(int(width or 0))
    if "0" in flags:
        return sign + text[len(sign) :].rjust(int(width or 0) - len(sign), "0")
    return text.rjust(int(width or 0))


def _digits(amount: Decimal, kind: str, precision: int, keep_point: bool) -> str:
    """`%f`, `%e` or `%g` of a number that is not negative."""
    places, suffix = precision, ""
    if kind != "f":
        figures = precision + 1 if kind == "e" else max(precision, 1)
        amount = Context(prec=figures, rounding=ROUND_HALF_EVEN).plus(amount)
        exponent = amount.adjusted() if amount else 0
        if kind == "g" and -4 <= exponent < figures:
            places = figures - 1 - exponent
        else:
            amount, places = EXACT.scaleb(amount, -exponent), figures - 1
            suffix = f"e{exponent:+03}"
    units, _, fraction = f"{rounded(amount, places):f}".partition(".")
    if kind == "g" and not keep_point:
        fraction = fraction.rstrip("0")
    return units + "." * bool(fraction or keep_point) + fraction + suffix
