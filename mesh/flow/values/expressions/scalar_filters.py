"""Filters on text and numbers."""

import json
import math
import re
from collections.abc import Callable
from urllib.parse import quote, quote_plus

from mesh.flow.values.base import MISSING
from mesh.flow.values.expressions.list_filters import pairs
from mesh.flow.values.expressions.operators import joined, number, printf, show, to_json, whole
from mesh.flow.values.expressions.registry import FILTERS
from mesh.flow.values.functions.coercion import DECIMAL, decimal_value
from mesh.flow.values.results import as_json
from mesh.flow.values.run import Fault, Run, expected
from mesh.flow.values.scalars import NUMBERS, normal
from mesh.jsondata import Json

_WORD = re.compile(r"[^-\s({\[<]+")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&#34;", "'": "&#39;"})


def _text(run: Run, value: Json) -> str:
    text = value if type(value) is str else show(run, value)
    run.spend_text(len(text))
    return text


def _conversion(names: str, summary: str, convert: Callable[[str], Json], per_unit: int) -> None:
    """`per_unit` is how many characters one unit of work converts."""

    @FILTERS.add(names, summary, cost=3)
    def apply(run: Run, value: Json) -> Json:
        text = value if type(value) is str else show(run, value)
        run.spend(len(text) // per_unit)
        return convert(text)


def _title(text: str) -> str:
    return _WORD.sub(lambda word: word[0][0].upper() + word[0][1:].lower(), text)


_conversion("string", "Text as it is, and anything else as JSON.", str, 1 << 30)
_conversion("lower", "In lower case.", str.lower, 16)
_conversion("upper", "In upper case.", str.upper, 16)
_conversion("capitalize", "The first letter in upper case, the rest lower.", str.capitalize, 16)
_conversion("title", "Each word capitalised.", _title, 1)
_conversion("wordcount", "The number of words.", lambda text: len(re.findall(r"\w+", text)), 1)
_conversion("escape e", "Made safe to put in HTML.", lambda text: text.translate(_HTML), 1)


@FILTERS.add(
    "default d",
    "`default_value` if the value is missing; with `boolean`, also if it is null, empty or false.",
)
def _default(run: Run, value: Json, default_value: Json = "", boolean: Json = False) -> Json:
    return default_value if value is MISSING or (boolean and not value) else value


@FILTERS.add("trim", "Without white space, or `chars`, at either end.", cost=3)
def _trim(run: Run, value: Json, chars: Json = None) -> str:
    text = _text(run, value)
    if chars is None:
        return text.strip()
    chars = _text(run, chars)
    run.spend(len(text) * (16 + len(chars)) // 256)
    return text.strip(chars)


@FILTERS.add("replace", "Every `old`, or the first `count`, replaced by `new`.", cost=8)
def _replace(run: Run, value: Json, old: Json, new: Json, count: Json = None) -> str:
    text, old, new = _text(run, value), _text(run, old), _text(run, new)
    times = text.count(old)
    if count is not None and whole(count) >= 0:
        times = min(times, whole(count))
    run.spend(times // 4)
    run.spend_text(len(text) + times * (len(new) - len(old)))
    return text.replace(old, new, times)


@FILTERS.add("split", "The pieces between each `sep`, or between runs of white space.", cost=8)
def _split(run: Run, value: Json, sep: Json = None, maxsplit: Json = -1) -> list[str]:
    text, most = _text(run, value), whole(maxsplit)
    if sep is not None and (type(sep) is not str or not sep):
        raise expected("a separator of at least one character", sep)
    run.spend(len(text) // 4 if sep is None else text.count(sep))
    return text.split(sep, max(-1, min(most, len(text))))


@FILTERS.add("truncate", "Cut to `length` characters at a space, ending in `end`.", cost=10)
def _truncate(
    run: Run,
    value: Json,
    length: Json = 255,
    killwords: Json = False,
    end: Json = "...",
    leeway: Json = 5,
) -> str:
    text, mark, size = _text(run, value), _text(run, end), whole(length)
    if size < len(mark):
        raise expected(f"a length of at least {len(mark)}", length)
    if len(text) <= size + whole(leeway):
        return text
    kept = text[: size - len(mark)]
    return (kept if killwords else kept.rsplit(" ", 1)[0]) + mark


@FILTERS.add("format", "Fill `%s`, `%05d`, `%.2f` or `%(name)s` placeholders.", cost=10)
def _format(run: Run, value: Json, /, *values: Json, **named: Json) -> str:
    return printf(run, show(run, value), values, named)


@FILTERS.add("tojson", "As JSON text; compact unless `indent` is given.", cost=4)
def _tojson(run: Run, value: Json, indent: Json = None) -> str:
    if indent is None:
        return to_json(run, value)
    if not 0 <= whole(indent) <= 10:
        raise expected("an indent from 0 to 10", indent)
    value, extent = as_json(run, value)
    run.spend(50 + extent.values * (6 + extent.depth))
    run.spend_text(extent.characters + extent.values * extent.depth * whole(indent))
    return _text(run, json.dumps(value, indent=whole(indent), ensure_ascii=False))


@FILTERS.add("urlencode", "Text quoted for a URL; an object or pairs as a query.", cost=15)
def _urlencode(run: Run, value: Json) -> str:
    def quoted(part: Json, how: Callable[[str], str]) -> str:
        text = show(run, part)
        run.spend(15 + len(text) * (1 if text.isascii() else 3))
        return how(text)

    if type(value) not in (dict, list):
        return quoted(value, quote)
    fields = []
    for pair in pairs(run, value) if type(value) is dict else value:
        if type(pair) is not list or len(pair) != 2:
            raise expected("a pair", pair)
        fields.append(f"{quoted(pair[0], quote_plus)}={quoted(pair[1], quote_plus)}")
    return joined(run, fields, "&")


@FILTERS.add("abs", "The number without its sign.", selects=True)
def _abs(run: Run, value: Json) -> float:
    return normal(abs(number(value)))


@FILTERS.add(
    "round",
    "To `precision` digits. `'common'` sends exact halves to the even digit; "
    "the other methods are `'ceil'` and `'floor'`.",
    cost=7,
    selects=True,
)
def _round(run: Run, value: Json, precision: Json = 0, method: Json = "common") -> float:
    amount, digits = number(value), whole(precision)
    if method not in ("common", "ceil", "floor"):
        raise expected("'common', 'ceil' or 'floor'", method)
    if abs(digits) > 100:
        raise expected("a precision from -100 to 100", precision)
    if not abs(amount) < 1e150 or (type(amount) is int and digits >= 0):
        return amount
    if method == "common":
        return normal(round(amount, digits))
    cut = math.ceil if method == "ceil" else math.floor
    scale = 10 ** abs(digits)
    return normal(cut(amount * scale) / scale if digits >= 0 else cut(amount / scale) * scale)


@FILTERS.add("float", "Read as a number; `default` if it is not one.", cost=3, selects=True)
def _float(run: Run, value: Json, default: Json = 0) -> Json:
    if type(value) is str:
        run.spend(3 + len(value) // 4)
        text = value.strip()
        return decimal_value(text) if DECIMAL.fullmatch(text) else default
    return normal(+value) if type(value) in (*NUMBERS, bool) else default


@FILTERS.add("int", "Read as a number and truncated; else `default`.", cost=4, selects=True)
def _int(run: Run, value: Json, default: Json = 0, base: Json = 10) -> Json:
    if base != 10 and type(value) is str:
        if not 2 <= whole(base) <= 36:
            raise Fault("the base must be from 2 to 36")
        try:
            return normal(int(value, whole(base))) if len(value) <= 100 else default
        except ValueError:
            return default
    amount = _float(run, value, math.nan)
    return normal(int(amount)) if math.isfinite(amount) else default
