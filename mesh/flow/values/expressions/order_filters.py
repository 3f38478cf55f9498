"""Filters that compare the items of a list.

By default they ignore case when sorting, as Jinja does, but not when grouping or removing repeats.
"""

from collections.abc import Callable, Hashable, Iterator

from mesh.flow.values.base import MISSING
from mesh.flow.values.expressions.filter_table import FILTERS
from mesh.flow.values.expressions.items import fields_of, items_of, required_fields
from mesh.flow.values.expressions.list_filters import pairs
from mesh.flow.values.expressions.operators import flag
from mesh.flow.values.numbers import NUMBERS
from mesh.flow.values.results import measure
from mesh.flow.values.run import CHARACTERS_PER_UNIT, Fault, Run, describe, expected
from mesh.jsondata import Json


@FILTERS.add("sort", "The items in order; `attribute` may list fields: `'a,b'`.", cost=30)
def _sort(
    run: Run,
    value: Json,
    reverse: Json = False,
    case_sensitive: Json = False,
    attribute: Json = None,
) -> list[Json]:
    items, descending = items_of(run, value), flag("reverse", reverse)
    if type(attribute) is str:
        run.spend(len(attribute) + 30 * attribute.count(","))
    fields = attribute.replace(", ", ",").split(",") if type(attribute) is str else [attribute]
    for field in reversed(fields):
        keys = _sort_keys(run, required_fields(run, items, field), case_sensitive)
        items = _sorted_by(run, items, keys, descending)
    return items


@FILTERS.add("dictsort", "An object as pairs, in order of `'key'` or `'value'`.", cost=40)
def _dictsort(
    run: Run, value: Json, case_sensitive: Json = False, by: Json = "key", reverse: Json = False
) -> Json:
    if by not in ("key", "value"):
        raise expected("'key' or 'value' to sort by", by)
    return _sort(run, pairs(run, value), reverse, case_sensitive, int(by == "value"))


@FILTERS.add(
    "groupby",
    "`[grouper, list]` pairs, in order of the field. Texts come as `A a B b`; `case_sensitive` "
    "gives `A B a b` if true, and merges `A` with `a` if false.",
    cost=40,
)
def _groupby(
    run: Run, value: Json, attribute: Json, default: Json = None, case_sensitive: Json = None
) -> Json:
    items = items_of(run, value)
    if default is None:
        fields = required_fields(run, items, attribute)
    else:
        fields = [default if x is MISSING else x for x in fields_of(run, items, attribute)]
    groups: dict[Hashable, list[Json]] = {}
    identities = _identities(run, fields, True if case_sensitive is None else case_sensitive)
    for item, field, identity in zip(items, fields, identities, strict=True):
        if identity not in groups:
            run.spend(6)
            groups[identity] = [field, []]
        groups[identity][1].append(item)
    groupers = [grouper for grouper, _ in groups.values()]
    keys = _sort_keys(run, groupers, case_sensitive)
    if case_sensitive is None and groupers and type(groupers[0]) is str:
        keys = list(zip(keys, groupers, strict=True))
    return _sorted_by(run, groups.values(), keys, False)


@FILTERS.add("min", "The least item; missing if there is none.", cost=15, selects=True)
def _min(run: Run, value: Json, case_sensitive: Json = False, attribute: Json = None) -> Json:
    return _extreme(run, min, value, case_sensitive, attribute)


@FILTERS.add("max", "The greatest item; missing if there is none.", cost=15, selects=True)
def _max(run: Run, value: Json, case_sensitive: Json = False, attribute: Json = None) -> Json:
    return _extreme(run, max, value, case_sensitive, attribute)


@FILTERS.add("unique", "The first of each set of equal items.", cost=30)
def _unique(run: Run, value: Json, case_sensitive: Json = True, attribute: Json = None) -> Json:
    items = items_of(run, value)
    identities = _identities(run, required_fields(run, items, attribute), case_sensitive)
    firsts: dict[Hashable, Json] = {}
    for item, identity in zip(items, identities, strict=True):
        firsts.setdefault(identity, item)
    return list(firsts.values())


def _identities(run: Run, fields: list[Json], case_sensitive: Json) -> Iterator[Hashable]:
    extent = measure(run, fields)
    run.spend(extent.values * (4 if extent.depth == 1 else 10))
    run.spend_text(extent.characters)
    if flag("case_sensitive", case_sensitive):
        return map(_identity, fields)
    return (field.lower() if type(field) is str else _identity(field) for field in fields)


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
    kinds, by_code = set(map(type, fields)), flag("case_sensitive", case_sensitive)
    if kinds <= {int, float} or kinds == {bool}:
        return fields
    if kinds == {str}:
        run.spend(len(fields) // 2 + sum(map(len, fields)) // CHARACTERS_PER_UNIT)
        return fields if by_code else list(map(str.lower, fields))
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
