"""What the filters over lists share: the items of a value, and a field of each."""

from mesh.flow.values.base import MISSING
from mesh.flow.values.expressions.operators import member
from mesh.flow.values.reads import position_of
from mesh.flow.values.run import Absent, Run, expected, shorten
from mesh.jsondata import Json

_GROUP_FIELDS = {"grouper": 0, "list": 1}


def items_of(run: Run, value: Json) -> list[Json]:
    """The items of a list, the keys of an object or the characters of text. Not a copy."""
    if type(value) is list:
        return value
    if type(value) not in (str, dict):
        raise expected("a list", value)
    run.spend(len(value))
    return list(value)


def fields_of(run: Run, items: list[Json], attribute: Json) -> list[Json]:
    """What each item has under a dotted path, or `MISSING`."""
    if type(attribute) not in (str, int):
        raise expected("text or a position as the attribute", attribute)
    path = str(attribute)
    run.spend(10 * path.count(".") + len(path) // 8 + len(items) * (len(path) // 64))
    for key in path.split("."):
        position = attribute if type(attribute) is int else position_of(key)
        run.spend(len(items))
        try:
            items = [item.get(key, MISSING) for item in items]
        except AttributeError:
            run.spend(2 * len(items))
            items = [_field(item, key, position) for item in items]
    return items


def required_fields(run: Run, items: list[Json], attribute: Json) -> list[Json]:
    """As `fields_of`, but every item must have it. No attribute means the items themselves."""
    if attribute is None:
        return items
    fields = fields_of(run, items, attribute)
    if MISSING in fields:
        raise absent_field(fields.index(MISSING), attribute)
    return fields


def absent_field(index: int, attribute: Json) -> Absent:
    return Absent(f"'{shorten(str(attribute))}' is missing from item {index}")


def _field(item: Json, key: str, position: int | None) -> Json:
    if type(item) is dict:
        return item.get(key, MISSING)
    # The pairs that `groupby` gives are plain lists, yet Jinja lets their halves be named.
    if key in _GROUP_FIELDS and type(item) is list and len(item) == 2:
        return item[_GROUP_FIELDS[key]]
    return member(item, position)
