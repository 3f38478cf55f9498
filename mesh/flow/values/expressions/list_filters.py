"""Filters that pick from or reshape a list."""

from collections.abc import Collection
from itertools import compress
from operator import not_

from mesh.flow.values.base import MISSING
from mesh.flow.values.expressions.filter_table import FILTERS, TESTS, Filter, Table
from mesh.flow.values.expressions.items import absent_field, fields_of, items_of, required_fields
from mesh.flow.values.expressions.operators import joined, show, text_of, whole
from mesh.flow.values.run import Absent, Fault, Run, expected
from mesh.flow.values.terms import Mistake
from mesh.jsondata import Json


@FILTERS.add("length count", "The number of items, keys or characters.", selects=True)
def _length(run: Run, value: Json) -> int:
    if type(value) not in (list, str, dict):
        raise expected("a list, an object or text", value)
    return len(value)


@FILTERS.add("list", "The items of a list, the keys of an object or the characters of text.")
def _list(run: Run, value: Json) -> Json:
    return items_of(run, value)


@FILTERS.add("first", "The first item or character; missing if there is none.", selects=True)
def _first(run: Run, value: Json) -> Json:
    return next(iter(value if type(value) is str else items_of(run, value)), MISSING)


@FILTERS.add("last", "The last item or character; missing if there is none.", selects=True)
def _last(run: Run, value: Json) -> Json:
    return next(reversed(value if type(value) is str else items_of(run, value)), MISSING)


@FILTERS.add("reverse", "A list or text, backwards.")
def _reverse(run: Run, value: Json) -> Json:
    items = value if type(value) is str else items_of(run, value)
    run.spend_copy(len(items))
    return items[::-1]


@FILTERS.add("items", "An object as `[key, value]` pairs.", cost=4)
def pairs(run: Run, value: Json) -> list[Json]:
    if type(value) is not dict:
        raise expected("an object", value)
    run.spend(3 * len(value))
    return list(map(list, value.items()))


@FILTERS.add("join", "The items as `string` writes them, with `d` between them.", cost=10)
def _join(run: Run, value: Json, d: Json = "", attribute: Json = None) -> str:
    if type(value) is str and len(value) > 1 and d != "":
        # One tag sent in the place of a list of tags must not become "v,i,p".
        raise Fault(f"{expected('a list', value)}; the filter list gives its characters")
    items = required_fields(run, items_of(run, value), attribute)
    run.spend(3 * len(items))
    return joined(run, [show(run, item) for item in items], text_of(run, d))


@FILTERS.add("batch", "Lists of `linecount` items; `fill_with` pads the last.", cost=10)
def _batch(run: Run, value: Json, linecount: Json, fill_with: Json = None) -> Json:
    items, size = items_of(run, value), _positive(linecount)
    run.spend(len(items) // 4 + 3 * (len(items) // size))
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    if batches and fill_with is not None:
        run.spend(size)
        batches[-1] += [fill_with] * (size - len(batches[-1]))
    return batches


@FILTERS.add("slice", "The items dealt into `slices` lists, in order.", cost=10)
def _slice(run: Run, value: Json, slices: Json, fill_with: Json = None) -> Json:
    items, count = items_of(run, value), _positive(slices)
    run.spend(len(items) // 4 + 8 * count)
    size, longer = divmod(len(items), count)
    columns, start = [], 0
    for index in range(count):
        end = start + size + (index < longer)
        padding = [fill_with] if fill_with is not None and 0 < longer <= index else []
        columns.append(items[start:end] + padding)
        start = end
    return columns


def check_attribute_form(named: Collection[str]) -> None:
    if "attribute" not in named or not set(named) <= {"attribute", "default"}:
        raise Mistake(
            "the filter map needs a filter's name or an attribute",
            "write map('upper'), map(attribute='id') or map(attribute='id', default=0)",
        )


@FILTERS.add(
    "map",
    "Each item through a filter, `map('upper')`, or a field of each, "
    "`map(attribute='a.b', default=0)`.",
    cost=10,
)
def _map(run: Run, value: Json, /, *arguments: Json, **named: Json) -> Json:
    items = items_of(run, value)
    if not arguments:
        try:
            check_attribute_form(named)
        except Mistake as mistake:
            raise Fault(mistake.message) from None
        if "default" not in named:
            return required_fields(run, items, named["attribute"])
        fields = fields_of(run, items, named["attribute"])
        return [named["default"] if field is MISSING else field for field in fields]
    entry, rest = _find(run, FILTERS, arguments, named), arguments[1:]
    run.spend(len(items) * (entry.cost + 1 + len(rest) // 4 + len(named)))
    call = entry.call
    results = [call(run, item, *rest, **named) for item in items]
    if MISSING in results:
        raise Absent(f"{entry.name} found nothing in item {results.index(MISSING)}")
    return results


@FILTERS.add("select", "The items that pass a test, `select('gt', 3)`, or are true.", cost=10)
def _select(run: Run, value: Json, *test: Json) -> Json:
    items = items_of(run, value)
    return list(compress(items, _passes(run, items, test)))


@FILTERS.add("reject", "The items that `select` would leave out.", cost=10)
def _reject(run: Run, value: Json, *test: Json) -> Json:
    items = items_of(run, value)
    return list(compress(items, map(not_, _passes(run, items, test))))


@FILTERS.add("selectattr", "The items whose field passes a test, or is true.", cost=10)
def _select_by(run: Run, value: Json, attribute: Json, *test: Json) -> Json:
    items = items_of(run, value)
    return list(compress(items, _fields_pass(run, items, attribute, test)))


@FILTERS.add("rejectattr", "The items that `selectattr` would leave out.", cost=10)
def _reject_by(run: Run, value: Json, attribute: Json, *test: Json) -> Json:
    items = items_of(run, value)
    return list(compress(items, map(not_, _fields_pass(run, items, attribute, test))))


def _fields_pass(run: Run, items: list[Json], attribute: Json, test: tuple[Json, ...]) -> Json:
    fields = fields_of(run, items, attribute)
    if test not in (("defined",), ("undefined",)) and MISSING in fields:
        raise absent_field(fields.index(MISSING), attribute)
    return _passes(run, fields, test)


def _passes(run: Run, items: list[Json], test: tuple[Json, ...]) -> list[Json]:
    if not test:
        run.spend(len(items) // 2)
        return items
    entry, rest = _find(run, TESTS, test, ()), test[1:]
    run.spend(len(items) * entry.cost)
    call = entry.call
    return [call(run, item, *rest) for item in items]


def _find(run: Run, table: Table, arguments: tuple[Json, ...], named: Collection[str]) -> Filter:
    if type(arguments[0]) is not str or len(arguments[0]) > 100:
        raise expected(f"the name of a {table.noun}", arguments[0])
    run.spend(30)
    try:
        return table.find(arguments[0], len(arguments) - 1, named)
    except Mistake as mistake:
        raise Fault(f"{mistake.message}; {mistake.fix}") from None


def _positive(value: Json) -> int:
    if (count := whole(value)) < 1:
        raise expected("a count of at least 1", value)
    return count
