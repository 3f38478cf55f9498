"""The `array` domain, and `range` and `zip`."""

import unicodedata

from mesh.flow.values.base import MISSING
from mesh.flow.values.functions.coercion import (
    join,
    need_list,
    strictly_equal,
    to_integer,
    to_text,
    truthy,
)
from mesh.flow.values.functions.objects import get_property
from mesh.flow.values.functions.registry import function, grows
from mesh.flow.values.numbers import NUMBERS, Date, normal
from mesh.flow.values.run import Fault, Run, expected
from mesh.jsondata import Json

# Unicode's default order for ASCII signs, all before the digits. Accents count only in a tie.
_SIGNS = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_PRIMARY: dict[int, int | str | None] = {
    **{ord(sign): rank for rank, sign in enumerate(_SIGNS, 1)},
    **dict.fromkeys(range(0x300, 0x370)),
    **{
        ord(letter): base for letter, base in zip("øđłæœ", ("o", "d", "l", "ae", "oe"), strict=True)
    },
}


@function("array.get", "The item at a position (default 0), or missing.", selects=True, cost=5)
def _get(run: Run, items: Json, position: Json) -> Json:
    return get_property(run, items, position if truthy(position) else 0)


@function("array.length", "The length of a list or text; otherwise missing.", selects=True)
def _length(run: Run, items: Json) -> Json:
    return get_property(run, items, "length")


@function("array.concat", "The list followed by the items of `more`, or by `more` itself.")
def _concat(run: Run, items: Json, more: Json) -> Json:
    if type(items) is str:
        return join(run, (items, to_text(run, more)), "")
    return _extend(run, _copy(run, items), more)


@grows("array.concat")
def _extend(run: Run, items: Json, more: Json) -> Json:
    if type(items) is str:
        return _concat(run, items, more)
    run.spend_copy(len(more) if type(more) is list else 0)
    items += more if type(more) is list else [more]
    return items


@function("array.push", "The list with the items added at its end.")
def _push(run: Run, items: Json, *more: Json) -> Json:
    return _append(run, _copy(run, items), *more)


@grows("array.push")
def _append(run: Run, items: Json, *more: Json) -> Json:
    items += more
    return items


@function("array.unshift", "The length that the list would have with the items in front.")
def _unshift(run: Run, items: Json, *more: Json) -> int:
    return len(need_list(items)) + len(more)


@function("array.pop", "The last item, or missing.", selects=True)
def _pop(run: Run, items: Json) -> Json:
    return items[-1] if need_list(items) else MISSING


@function("array.shift", "The first item, or missing.", selects=True)
def _shift(run: Run, items: Json) -> Json:
    return items[0] if need_list(items) else MISSING


@function("array.indexOf", "The first position of a strictly equal item, or -1.", cost=10)
def _index_of(run: Run, items: Json, item: Json, start: Json) -> int:
    return _find(run, items, item, range(len(_sequence(items)))[to_integer(run, start) :])


@function("array.lastIndexOf", "The last position of a strictly equal item, or -1.", cost=10)
def _last_index_of(run: Run, items: Json, item: Json, start: Json) -> int:
    return _find(run, items, item, range(len(_sequence(items)))[to_integer(run, start, -1) :: -1])


@function("array.join", "The items as text, separated by commas or `separator`.", cost=8)
def _join(run: Run, items: Json, separator: Json) -> str:
    return join(run, need_list(items), "," if separator is MISSING else to_text(run, separator))


@function("array.reverse", "The list backwards.")
def _reverse(run: Run, items: Json) -> Json:
    return _copy(run, items)[::-1]


@function("array.slice", "The items from `start` to before `end`; negatives count back.", cost=10)
def slice_of(run: Run, items: Json, start: Json, end: Json) -> Json:
    length = len(_sequence(items))
    part = slice(to_integer(run, start), to_integer(run, end, length))
    run.spend_copy(len(range(length)[part]))
    return items[part]


@function("array.splice", "The `count` items from `start`, or all from there on.", cost=15)
def _splice(run: Run, items: Json, start: Json, count: Json, *more: Json) -> Json:
    rest = slice_of(run, need_list(items), start, MISSING)
    return rest[: max(0, to_integer(run, count, len(rest)))]


@function(
    "array.sort",
    "Null first, numbers by value, then text as in a dictionary. "
    "Any `order` but `ASCENDING` descends.",
    cost=15,
)
def _sort(run: Run, items: Json, order: Json) -> Json:
    descending = order is not MISSING and order != "ASCENDING"
    run.spend(len(need_list(items)) // 4)
    kinds = set(map(type, items))
    run.spend_sort(len(items), numbers=kinds <= {int, float})
    if kinds <= {int, float}:
        return sorted(items, reverse=descending)
    if kinds == {str}:
        run.spend(3 * len(items))
        return sorted(items, key=lambda text: _collated(run, text), reverse=descending)
    run.spend(10 * len(items))
    return sorted(items, key=lambda item: _rank(run, item), reverse=descending)


@function("range", "Whole numbers: `range(stop)`, or from `start` to before `stop`.", cost=10)
def _range(run: Run, start: Json, stop: Json, step: Json) -> Json:
    given = [0, start] if stop is MISSING else [start, stop]
    bounds: list[int] = []
    for bound in (*given, 1 if step is MISSING else step):
        if type(bound) not in NUMBERS or type(normal(bound)) is not int:
            raise expected("a whole number", bound)
        bounds.append(int(bound))
    first, end, stride = bounds
    if stride == 0:
        raise Fault("the step cannot be 0")
    run.spend(max(0, (end - first) // stride))
    return list(range(first, end, stride))


@function(
    "zip",
    "A list of the lists' first items, their second, and so on. They are equally long.",
    cost=10,
)
def _zip(run: Run, *lists: Json) -> Json:
    shortest, *others = sorted(set(map(len, map(need_list, lists)))) or [0]
    if others:
        raise Fault(
            f"the lists have {shortest:,} and {others[-1]:,} items; slice them to one length"
        )
    run.spend(shortest * (3 + len(lists) // 4))
    return list(map(list, zip(*lists, strict=True)))


def _copy(run: Run, items: Json) -> list[Json]:
    run.spend_copy(len(need_list(items)))
    return list(items)


def _sequence(items: Json) -> Json:
    return items if type(items) is str else need_list(items)


def _find(run: Run, items: Json, item: Json, indexes: range) -> int:
    if type(items) is str and indexes:
        text = to_text(run, item)
        run.spend_text(len(items) * (1 if indexes.step > 0 else 1 + len(text) // 16))
        if indexes.step > 0:
            return items.find(text, indexes[0])
        return items.rfind(text, 0, indexes[0] + len(text))
    run.spend(2 * len(indexes))
    return next((index for index in indexes if strictly_equal(run, items[index], item)), -1)


def _collated(run: Run, text: str) -> str:
    """A key that orders by letter, then by accent, then with lower case first."""
    if text.isascii():
        run.spend(len(text) // 8)
        if text.isalnum():
            return f"{text.lower()}\0{text.lower()}\0{text.swapcase()}"
    else:
        # Putting a run of accents in order takes quadratic time.
        run.spend(2 * len(text) + len(text) ** 2 // 256)
        text = unicodedata.normalize("NFD", text)
    run.spend(len(text) // 4)
    folded = text.casefold()
    return f"{folded.translate(_PRIMARY)}\0{folded}\0{text.swapcase()}"


def _rank(run: Run, item: Json) -> tuple[int, Json]:
    if item is None or item is MISSING:
        return 0, 0
    if isinstance(item, int | float | Date):
        return 1, item.ms if isinstance(item, Date) else item
    return 2, _collated(run, to_text(run, item))
