"""Filters that compare the items of a list. As in Jinja, they ignore case unless told not to."""

from collections.abc import Callable, Hashable
from itertools import groupby

from mesh.flow.values.base import MISSING
from mesh.flow.values.expressions.items import fields_of, items_of, required_fields
from mesh.flow.values.expressions.list_filters import pairs
from mesh.flow.values.expressions.registry import FILTERS
from mesh.flow.values.results import measure
from mesh.flow.values.run import CHARACTERS_PER_UNIT, Fault, Run, describe, expected
from mesh.flow.values.scalars import NUMBERS
from mesh.jsondata import Json


@FILTERS.add("sort", "The items in order; `attribute` may list fields: `'a,b'`.", cost=30)
def _sort(
    run: Run,
    value: Json,
    reverse: Json = False,
    case_sensitive: Json = False,
    attribute: Json = None,
) -> list[Json]:
    items = items_of(run, value)
    if type(attribute) is str:
        run.spend(len(attribute) + 30 * attribute.count(","))
    fields = attribute.replace(", ", ",").split(",") if type(attribute) is str else [attribute]
    for field in reversed(fields):
        keys = _sort_keys(run, required_fields(run, items, field), case_sensitive)
        items = _sorted_by(run, items, keys, bool(reverse))
    return items


@FILTERS.add("dictsort", "An object as pairs, in order of `'key'` or `'value'`.", cost=40)
def _dictsort(
    run: Run, value: Json, case_sensitive: Json = False, by: Json = "key", reverse: Json = False
) -> Json:
    if by not in ("key", "value"):
        raise expected("'key' or 'value' to sort by", by)
    return _sort(run, pairs(run, value), reverse, case_sensitive, int(by == "value"))


@FILTERS.add("groupby", "`[grouper, list]` pairs, in order of the field.", cost=40)
def _groupby(
    run: Run, value: Json, attribute: Json, default: Json = None, case_sensitive: Json = False
) -> Json:
    items = items_of(run, value)
    if default is None:
        fields = required_fields(run, items, attribute)
    else:
        fields = [default if x is MISSING else x for x in fields_of(run, items, attribute)]
    keys = _sort_keys(run, fields, case_sensitive)
    groups = []
    for _, members in groupby(_sorted_by(run, range(len(items)), keys, False), keys.__getitem__):
        run.spend(8)
        places = list(members)
        groups.append([fields[places[0]], [items[place] for place in places]])
    return groups


@FILTERS.add("min", "The least item; missing if there is none.", cost=15, selects=True)
def _min(run: Run, value: Json, case_sensitive: Json = False, attribute: Json = None) -> Json:
    return _extreme(run, min, value, case_sensitive, attribute)


@FILTERS.add("max", "The greatest item; missing if there is none.", cost=15, selects=True)
def _max(run: Run, value: Json, case_sensitive: Json = False, attribute: Json = None) -> Json:
    return _extreme(run, max, value, case_sensitive, attribute)


@FILTERS.add("unique", "The first of each set of equal items.", cost=30)
def _unique(run: Run, value: Json, case_sensitive: Json = False, attribute: Json = None) -> Json:
    items = items_of(run, value)
    fields = required_fields(run, items, attribute)
    extent = measure(run, fields)
    run.spend(extent.values * (4 if extent.depth == 1 else 10))
    run.spend_text(extent.characters)
    firsts: dict[Hashable, Json] = {}
    for item, field in zip(items, fields, strict=True):
        folded = field.lower() if type(field) is str and not case_sensitive else field
        firsts.setdefault(_identity(folded), item)
    return list(firsts.values())


def _identity(value: Json) -> Hashable:
    """Equal exactly where the JSON is equal."""
    if type(value) is list:
        return tuple(map(_identity, value))
    if type(value) is dict:
        return frozenset((key, _identity(item)) for key, item in value.items())
    return (bool, value) if type(value) is bool else value


def _extreme(
    run: Run, pick: Callable[..., Json], value: Json, case_sensitive: Json, attribute: Json
) -> Json:
    items = items_of(run, value)
    keys = _sort_keys(run, required_fields(run, items, attribute), case_sensitive)
    run.spend(len(keys))
    return items[pick(range(len(keys)), key=keys.__getitem__)] if items else MISSING


def _sort_keys(run: Run, fields: list[Json], case_sensitive: Json) -> list[Json]:
    """Keys that Python can compare with one another."""
    run.spend(len(fields) // 4)
    kinds = set(map(type, fields))
    if kinds <= {int, float} or kinds == {bool}:
        return fields
    if kinds == {str}:
        run.spend(len(fields) // 2 + sum(map(len, fields)) // CHARACTERS_PER_UNIT)
        return fields if case_sensitive else list(map(str.lower, fields))
    if kinds == {list}:
        extent = measure(run, fields)
        run.spend(extent.values * (8 + len(fields).bit_length()) + extent.characters // 4)
        return [_ranked(field) for field in fields]
    first = fields[0]
    alike = NUMBERS if type(first) in NUMBERS else (type(first),)
    other = next((field for field in fields if type(field) not in alike), first)
    if len(fields) == 1:
        return [0]
    raise Fault(f"cannot order {describe(first)} and {describe(other)}")


def _ranked(value: Json) -> tuple[int, Json]:
    """Inside lists, kinds that differ are ordered by kind, and objects all tie."""
    if type(value) is list:
        return 3, [_ranked(item) for item in value]
    if isinstance(value, int | float | str):
        return 1 + (type(value) is str), value
    return 0, 0


def _sorted_by(run: Run, items: Json, keys: list[Json], reverse: bool) -> list[Json]:
    run.spend_sort(len(keys), numbers=not keys or type(keys[0]) in NUMBERS)
    remaining = iter(keys)
    # `sorted` asks for each item's key once, in order.
    return sorted(items, key=lambda item: next(remaining), reverse=reverse)
