"""Running a `@reduce`.

No function changes its argument, so a reduce that pushes onto its accumulator would copy it for
every item. To avoid that, only the first push copies. Nothing else holds that copy, so later pushes
change it in place, unless that could put it inside itself.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mesh.flow.values.base import MISSING
from mesh.flow.values.functions.coercion import ordered_keys
from mesh.flow.values.functions.registry import Function
from mesh.flow.values.run import Closure, Fault, Run, expected
from mesh.jsondata import Json

_OUTPUT, _ITEM, _INDEX, _INPUT, _KEYS = range(5)


def _key(run: Run) -> str:
    keys, index = run.frame[_KEYS], run.frame[_INDEX]
    return str(index if keys is None else keys[index])


VARIABLES: dict[str, Closure] = {
    "$output": lambda run: run.frame[_OUTPUT],
    "$item": lambda run: run.frame[_ITEM],
    "$index": lambda run: run.frame[_INDEX],
    "$input": lambda run: run.frame[_INPUT],
    "$key": _key,
}


class Fold(NamedTuple):
    """The body of a reduce."""

    closure: Closure
    cost: int
    last_function: Function | None
    last_arguments: Sequence[Closure]
    output_reads: int


def reduce_closure(collection: Closure, seed: Closure, fold: Fold) -> Closure:
    def reduce(run: Run) -> Json:
        source, start = collection(run), seed(run)
        keys, items = _contents(run, source, fold.cost + 1)
        outer = getattr(run, "frame", [])
        frame = run.frame = [None if start is MISSING else start, None, 0, source, keys]
        if fold.last_function and fold.last_function.grow and fold.last_arguments:
            _grow(run, items, fold)
        else:
            body = fold.closure
            for frame[_INDEX], frame[_ITEM] in enumerate(items):
                frame[_OUTPUT] = body(run)
        run.frame = outer
        return frame[_OUTPUT]

    return reduce


def _contents(run: Run, source: Json, cost: int) -> tuple[list[str] | None, Iterable[Json]]:
    if source is None or source is MISSING:
        return None, ()
    if type(source) not in (list, str, dict):
        raise Fault(f"@reduce: {expected('a list, an object or text', source)}")
    run.spend(len(source) * cost)
    if type(source) is not dict:
        return None, source
    keys = ordered_keys(run, source)
    return keys, map(source.__getitem__, keys)


def _grow(run: Run, items: Iterable[Json], fold: Fold) -> None:
    function, closures, frame = fold.last_function, fold.last_arguments, run.frame
    assert function and function.grow
    owned = object()
    for frame[_INDEX], frame[_ITEM] in enumerate(items):
        arguments = [closure(run) for closure in closures]
        in_place = arguments[0] is owned and (
            fold.output_reads == 1 or {list, dict}.isdisjoint(map(type, arguments[1:]))
        )
        try:
            owned = (function.grow if in_place else function.call)(run, *arguments)
        except Fault as fault:
            raise Fault(f"{function.name}: {fault}") from None
        frame[_OUTPUT] = owned
