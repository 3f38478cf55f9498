"""The `string` domain. Lengths and positions count characters."""

import math
import re
from collections.abc import Callable
from typing import Any

from mesh.flow.values.base import MISSING
from mesh.flow.values.functions.arrays import slice_of
from mesh.flow.values.functions.coercion import (
    WHITESPACE,
    join,
    need_text,
    to_integer,
    to_key,
    to_number,
    to_text,
)
from mesh.flow.values.functions.registry import function, grows
from mesh.flow.values.run import Fault, Run, expected, shorten, too_large
from mesh.jsondata import Json
from mesh.limits import MAX_VALUE_BYTES

MAX_PATTERN_CHARACTERS = 1000
_MAX_PATTERN_BYTES = 1 << 21
_DOLLAR = re.compile(r"\$[$&`']")


@function("string.concat", "The values joined as text; null and missing are empty.", cost=4)
def _concat(run: Run, *values: Json) -> str:
    return join(run, values, "")


@grows("string.concat")
def _append(run: Run, text: str, *values: Json) -> str:
    tail = join(run, values, "")
    if len(text) + len(tail) > MAX_VALUE_BYTES:
        raise too_large()
    # The old text is dropped, so this costs a quick copy and no memory.
    run.spend(len(text) // 2048)
    return text + tail


@function("string.split", "The pieces between separators; `''` gives the characters.", cost=5)
def _split(run: Run, text: Json, separator: Json) -> list[str]:
    whole = need_text(run, text)
    if separator is MISSING:
        return [whole]
    mark = to_key(run, separator)
    run.spend(whole.count(mark))
    return whole.split(mark) if mark else list(whole)


@function("string.charAt", "The character at a position (default 0), or `''`.", cost=6)
def _char_at(run: Run, text: Json, position: Json) -> str:
    index = to_integer(run, position)
    return _unread(text)[max(0, index) : max(0, index + 1)]


@function("string.includes", "Whether `part` occurs at or after `start`.", cost=8)
def _includes(run: Run, text: Json, part: Json, start: Json) -> bool:
    return _index_of(run, text, part, start) >= 0


@function("string.indexOf", "The first position of `part` from `start` on, or -1.", cost=8)
def _index_of(run: Run, text: Json, part: Json, start: Json) -> int:
    return need_text(run, text).find(to_key(run, part), _clamped(run, text, start, 0))


@function("string.lastIndexOf", "The last position of `part` up to `start`, or -1.", cost=12)
def _last_index_of(run: Run, text: Json, part: Json, start: Json) -> int:
    whole, sought = need_text(run, text), to_key(run, part)
    if math.isnan(to_number(run, start)):
        start = MISSING
    head = whole[: _clamped(run, whole, start, len(whole)) + len(sought)]
    # `rfind` can take quadratic time, and `find` cannot.
    found = head[::-1].find(sought[::-1])
    return len(head) - found - len(sought) if found >= 0 else -1


@function("string.startsWith", "Whether `part` stands at `start` (default 0).", cost=8)
def _starts_with(run: Run, text: Json, part: Json, start: Json) -> bool:
    return _unread(text).startswith(to_key(run, part), _clamped(run, text, start, 0))


@function("string.endsWith", "Whether the text, cut to `length`, ends in `part`.", cost=8)
def _ends_with(run: Run, text: Json, part: Json, length: Json) -> bool:
    return _unread(text).endswith(to_key(run, part), 0, _clamped(run, text, length, len(text)))


@function("string.slice", "The text from `start` to before `end`; negatives count back.", cost=10)
def _slice(run: Run, text: Json, start: Json, end: Json) -> Json:
    return slice_of(run, _unread(text), start, end)


@function("string.substring", "The text between two positions, in either order.", cost=20)
def _substring(run: Run, text: Json, start: Json, end: Json) -> Json:
    length = len(_unread(text))
    bounds = _clamped(run, text, start, 0), _clamped(run, text, end, length)
    return slice_of(run, text, min(bounds), max(bounds))


def _conversion(name: str, summary: str, convert: Callable[[str], str]) -> None:
    function(f"string.{name}", summary)(lambda run, text: convert(need_text(run, text)))


_conversion("toLowerCase", "In lower case.", str.lower)
_conversion("toUpperCase", "In upper case.", str.upper)
_conversion("trim", "Without white space at either end.", lambda text: text.strip(WHITESPACE))
_conversion("trimStart", "Without white space at the start.", lambda text: text.lstrip(WHITESPACE))
_conversion("trimEnd", "Without white space at the end.", lambda text: text.rstrip(WHITESPACE))


@function("string.padStart", "Filled to `length` in front, with spaces or `pad`.", cost=10)
def _pad_start(run: Run, text: Json, length: Json, pad: Json) -> str:
    return _padding(run, text, length, pad) + _unread(text)


@function("string.padEnd", "Filled to `length` at the end, with spaces or `pad`.", cost=10)
def _pad_end(run: Run, text: Json, length: Json, pad: Json) -> str:
    return _unread(text) + _padding(run, text, length, pad)


@function("string.repeat", "The text `count` times.", cost=8)
def _repeat(run: Run, text: Json, count: Json) -> str:
    times = to_integer(run, count)
    if times < 0:
        raise expected("a count of at least 0", count)
    run.spend_text(len(_unread(text)) * times)
    return _unread(text) * times if text else ""


@function(
    "string.replace",
    "The first `old` replaced by `new`, in which `$$`, `$&`, `$'` and `` $` `` expand.",
    cost=15,
)
def _replace(run: Run, text: Json, old: Json, new: Json) -> str:
    whole, sought = need_text(run, text), to_key(run, old)
    template = "" if new is MISSING else to_key(run, new)
    if (start := whole.find(sought)) < 0:
        return whole
    before, after = whole[:start], whole[start + len(sought) :]
    expansions = {"$$": "$", "$&": sought, "$`": before, "$'": after}
    run.spend(4 * template.count("$"))
    run.spend_text(sum(template.count(mark) * len(part) for mark, part in expansions.items()))
    return before + _DOLLAR.sub(lambda mark: expansions[mark[0]], template) + after


@function("string.search", "The first position of an RE2 regular expression, or -1.", cost=40)
def _search(run: Run, text: Json, pattern: Json) -> int:
    whole = need_text(run, text)
    program = _program(run, "" if pattern is MISSING else to_key(run, pattern))
    # RE2 is linear in the text, but may run every instruction for each byte.
    run.spend(len(whole) * (1 if whole.isascii() else 3) * program.programsize // 16)
    found = program.search(whole)
    return int(found.start()) if found else -1


def _program(run: Run, pattern: str) -> Any:
    import re2

    if run.patterns is None:
        run.patterns = {}
    if pattern not in run.patterns:
        if len(pattern) > MAX_PATTERN_CHARACTERS:
            raise Fault(f"the pattern is longer than {MAX_PATTERN_CHARACTERS:,} characters")
        options = re2.Options()
        options.log_errors, options.never_capture = False, True
        options.max_mem = _MAX_PATTERN_BYTES
        try:
            program = re2.compile(pattern, options)
        except re2.error as error:
            cause = error.args[0]
            cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
            raise Fault(f"cannot use the pattern {shorten(pattern)!r}: {cause}") from None
        run.spend(2000 + 20 * len(pattern) + 10 * program.programsize)
        run.patterns[pattern] = program
    return run.patterns[pattern]


def _unread(text: Json) -> str:
    """Text of which only a part is read, so that its length costs nothing."""
    if type(text) is not str:
        raise expected("text", text)
    return text


def _clamped(run: Run, text: str, position: Json, default: int) -> int:
    return max(0, min(to_integer(run, position, default), len(text)))


def _padding(run: Run, text: Json, length: Json, pad: Json) -> str:
    size = to_integer(run, length)
    filler = " " if pad is MISSING else to_text(run, pad)
    gap = size - len(need_text(run, text))
    if gap <= 0 or not filler:
        return ""
    run.spend_text(size)
    return filler * (gap // len(filler)) + filler[: gap % len(filler)]
