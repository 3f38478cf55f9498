"""Filters on text."""

import json
import re
import unicodedata
from collections.abc import Callable
from urllib.parse import quote, quote_plus

from mesh.flow.values.base import MISSING
from mesh.flow.values.expressions.filter_table import FILTERS
from mesh.flow.values.expressions.list_filters import pairs
from mesh.flow.values.expressions.operators import flag, joined, show, text_of, to_json, whole
from mesh.flow.values.expressions.printf import printf
from mesh.flow.values.results import as_json
from mesh.flow.values.run import Fault, Run, expected
from mesh.jsondata import Json

_WORD = re.compile(r"[^-\s({\[<]+")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&#34;", "'": "&#39;"})
_COUNTED_WORD = re.compile(r"\w+(?:(?:['\u2019]|(?<=\d)[.,](?=\d))\w+)*+")
_UNSAFE_IN_A_PAGE = "<>&'\u2028\u2029"


def _text(run: Run, value: Json) -> str:
    text = text_of(run, value)
    run.spend_text(len(text))
    return text


def _flattened(run: Run, value: Json) -> Json:
    """A list or object as JSON text, and anything else as it is."""
    return show(run, value) if type(value) in (list, dict) else value


def _conversion(
    names: str,
    summary: str,
    convert: Callable[[str], Json],
    per_unit: int,
    read: Callable[[Run, Json], str] = text_of,
) -> None:
    """`per_unit` is how many characters one unit of work converts."""

    @FILTERS.add(names, summary, cost=3)
    def apply(run: Run, value: Json) -> Json:
        text = read(run, value)
        run.spend(len(text) // per_unit)
        return convert(text)


def _title(text: str) -> str:
    return _WORD.sub(lambda word: word[0][0].upper() + word[0][1:].lower(), text)


def _word_count(text: str) -> int:
    if not text.isascii():
        # To `re`, an accent or vowel sign that is a character of its own ends a word.
        text = "".join(each for each in text if not unicodedata.category(each).startswith("M"))
    return len(_COUNTED_WORD.findall(text))


_conversion("string", "Text as it is, and anything else as JSON.", str, 1 << 30, show)
_conversion("lower", "In lower case.", str.lower, 16)
_conversion("upper", "In upper case.", str.upper, 16)
_conversion("capitalize", "The first letter in upper case, the rest lower.", str.capitalize, 16)
_conversion("title", "Each word's first letter in upper case, the rest lower.", _title, 1)
_conversion("wordcount", "The number of words.", _word_count, 1)
_conversion(
    "escape e",
    "As `string`, made safe to put in HTML.",
    lambda text: text.translate(_HTML),
    1,
    show,
)


@FILTERS.add(
    "default d",
    "`default_value` if the value is missing; with `boolean`, also if null, empty, 0 or false.",
)
def _default(run: Run, value: Json, default_value: Json = "", boolean: Json = False) -> Json:
    return default_value if value is MISSING or (flag("boolean", boolean) and not value) else value


@FILTERS.add("trim", "Without white space, or any of `chars`, at either end.", cost=3)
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
    if new and not old:
        raise expected("at least one character to replace", old)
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


@FILTERS.add(
    "truncate",
    "Text longer than `length` + `leeway` is cut to `length` characters at a space, ending in "
    "`end`. A list or object is cut as JSON.",
    cost=10,
)
def _truncate(
    run: Run,
    value: Json,
    length: Json = 255,
    killwords: Json = False,
    end: Json = "...",
    leeway: Json = 5,
) -> str:
    text = _text(run, _flattened(run, value))
    mark, size, anywhere = _text(run, end), whole(length), flag("killwords", killwords)
    if whole(leeway) < 0:
        raise expected("a leeway of at least 0", leeway)
    if size < len(mark):
        raise expected(f"a length of at least {len(mark)}", length)
    if len(text) <= size + whole(leeway):
        return text
    kept = text[: size - len(mark)]
    return (kept if anywhere else kept.rsplit(" ", 1)[0]) + mark


@FILTERS.add(
    "format",
    "Fill `%s`, `%05d`, `%.2f` or `%(name)s` placeholders. `%f` rounds as `round` does, and "
    "`%d` takes only whole numbers.",
    cost=10,
)
def _format(run: Run, value: Json, /, *values: Json, **named: Json) -> str:
    template = text_of(run, value)
    for name in named:
        run.spend_text(len(template))
        if f"%({name})" not in template and re.search(rf"\{{{name}[}}:!]", template):
            raise Fault(f"{{{name}}} is not a placeholder; write %({name})s")
    return printf(run, template, values, named)


@FILTERS.add(
    "tojson", "As JSON text that is safe in a `<script>`; compact unless `indent` is given.", cost=4
)
def _tojson(run: Run, value: Json, indent: Json = None) -> str:
    text = to_json(run, value) if indent is None else _indented(run, value, whole(indent))
    if escapes := sum(map(text.count, _UNSAFE_IN_A_PAGE)):
        run.spend_text(len(text) + 5 * escapes)
        for character in _UNSAFE_IN_A_PAGE:
            text = text.replace(character, f"\\u{ord(character):04x}")
    return text


def _indented(run: Run, value: Json, indent: int) -> str:
    if not 0 <= indent <= 10:
        raise expected("an indent from 0 to 10", indent)
    value, extent = as_json(run, value)
    run.spend(50 + extent.values * (6 + extent.depth))
    run.spend_text(extent.characters + extent.values * extent.depth * indent)
    return _text(run, json.dumps(value, indent=indent, ensure_ascii=False))


@FILTERS.add(
    "urlencode",
    "Text quoted for a URL's path, so `/` stays. An object or pairs as a query, with a nested list "
    "or object as JSON.",
    cost=15,
)
def _urlencode(run: Run, value: Json) -> str:
    def quoted(part: Json, how: Callable[[str], str]) -> str:
        text = text_of(run, _flattened(run, part))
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
