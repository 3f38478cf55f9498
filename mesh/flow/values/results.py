"""Turning a computed value into JSON within the limits on data.

A computed value can be far larger than the work that made it, because `[x, x]` shares `x`.
So whatever will walk a whole value measures it first, and spends work for each part.
"""

import math
from itertools import chain, filterfalse
from typing import NamedTuple

import orjson

from mesh.flow.durations import iso_text
from mesh.flow.values.base import MISSING, Missing
from mesh.flow.values.numbers import Date, number_text
from mesh.flow.values.run import Fault, Run, too_large
from mesh.jsondata import Json
from mesh.limits import MAX_DATA_DEPTH, MAX_VALUE_BYTES

_BATCH = 512
_LONGEST_ESCAPE_BYTES = 6
_LONGEST_SCALAR_BYTES = 32


class Extent(NamedTuple):
    values: int
    characters: int
    depth: int
    plain: bool
    """It holds no date and nothing missing."""
    infinite: float | None
    """A NaN or an infinity in it, if there is one."""


def measure(run: Run, value: Json) -> Extent:
    """Measure in batches: large enough for loops to run in C, small enough for the CPU's cache."""
    values, characters, depth, plain, infinite = 1, 0, 0, True, None
    batches = [(0, [value])]
    while batches:
        above, level = batches.pop()
        kinds = set(map(type, level))
        lists, objects = _only(list, level, kinds), _only(dict, level, kinds)
        plain = plain and Date not in kinds and Missing not in kinds
        if float in kinds:
            infinite = next(filterfalse(math.isfinite, _only(float, level, kinds)), infinite)
        children = sum(map(len, lists)) + sum(map(len, objects))
        run.spend(24 + len(lists) + len(objects) + children // 2)
        values += children
        characters += sum(map(len, _only(str, level, kinds)))
        characters += sum(map(len, chain.from_iterable(objects)))
        depth = max(depth, above + bool(lists or objects))
        if values + characters > MAX_VALUE_BYTES:
            raise too_large()
        if depth > MAX_DATA_DEPTH:
            raise too_deep()
        level = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, objects))]
        batches += [(above + 1, level[at : at + _BATCH]) for at in range(0, children, _BATCH)]
    return Extent(values, characters, depth, plain, infinite)


def finalise(run: Run, value: Json, depth: int = 0) -> Json:
    """Check a result that will stand `depth` levels down. A run's results share one size limit."""
    kind = type(value)
    if kind is str:
        _count(run, value, 1, len(value))
    elif kind is float and not math.isfinite(value):
        raise not_json(value)
    elif kind is Date:
        return iso_text(value.ms)
    elif kind is list or kind is dict:
        value, extent = as_json(run, value)
        if extent.depth + depth > MAX_DATA_DEPTH:
            raise too_deep()
        _count(run, value, extent.values, extent.characters)
    return value


def as_json(run: Run, value: Json) -> tuple[Json, Extent]:
    extent = measure(run, value)
    if extent.infinite is not None:
        raise not_json(extent.infinite)
    if not extent.plain:
        run.spend(extent.values * 4)
        value = _plain(value)
    return value, extent


def too_deep() -> Fault:
    return Fault(f"the value nests deeper than the limit of {MAX_DATA_DEPTH} levels")


def not_json(number: float) -> Fault:
    return Fault(f"the result holds {number_text(number)}, which is not JSON")


def _only(kind: type, level: list[Json], kinds: set[type]) -> list[Json]:
    if kind not in kinds:
        return []
    return level if len(kinds) == 1 else [value for value in level if type(value) is kind]


def _count(run: Run, value: Json, values: int, characters: int) -> None:
    """Add a result's size to the run's. Only a result that may be large is serialised to tell."""
    most = values * _LONGEST_SCALAR_BYTES + characters * _LONGEST_ESCAPE_BYTES
    run.result_bytes += len(orjson.dumps(value)) if most > 1 << 16 else values + characters
    if run.result_bytes > MAX_VALUE_BYTES:
        raise too_large()


def _plain(value: Json) -> Json:
    kind = type(value)
    if kind is list:
        return [_plain(item) for item in value]
    if kind is dict:
        return {key: _plain(item) for key, item in value.items() if item is not MISSING}
    if kind is Date:
        return iso_text(value.ms)
    return None if value is MISSING else value
