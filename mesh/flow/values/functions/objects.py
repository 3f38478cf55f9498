"""The `object` domain. Lists and text count as objects whose keys are positions."""

from mesh.flow.values.base import MISSING
from mesh.flow.values.functions.coercion import need_list, ordered_keys, to_key, truthy
from mesh.flow.values.functions.registry import function, grows
from mesh.flow.values.reads import position_of
from mesh.flow.values.run import Run, expected
from mesh.jsondata import Json, Object


@function("object.get", "The value under one key, or missing.", selects=True)
def get_property(run: Run, target: Json, key: Json) -> Json:
    if type(target) is dict:
        return target.get(to_key(run, key), MISSING)
    if type(target) not in (list, str):
        return MISSING
    if key == "length":
        return len(target)
    position = key if type(key) is int else position_of(to_key(run, key))
    return target[position] if position is not None and 0 <= position < len(target) else MISSING


@function("object.set", "The object, or a new one, with a key set; or a list with an item set.")
def _set(run: Run, target: Json, key: Json, value: Json) -> Json:
    return _set_in_place(run, _copy(run, target), key, value)


@grows("object.set")
def _set_in_place(run: Run, target: Json, key: Json, value: Json) -> Json:
    name = to_key(run, key)
    if type(target) is dict:
        target[name] = value
        return target
    run.spend(6)
    if (position := position_of(name)) is None:
        raise expected("a position in the list", key)
    gap = max(0, position + 1 - len(target))
    run.spend(gap)
    target += [MISSING] * gap
    target[position] = value
    return target


@function("object.assign", "The object with the keys of each source laid over it.", cost=6)
def _assign(run: Run, target: Json, *sources: Json) -> Json:
    return _assign_in_place(run, _copy(run, target), *sources)


@grows("object.assign")
def _assign_in_place(run: Run, target: Json, *sources: Json) -> Json:
    for source in sources:
        if type(source) is dict and type(target) is dict:
            run.spend(len(source) + sum(map(len, source)) // 64)
            target.update(source)
        else:
            for key, value in _entries(run, source):
                _set_in_place(run, target, key, value)
    return target


@function("object.create", "An object from alternating keys and values.", cost=6)
def _create(run: Run, *keys_and_values: Json) -> Object:
    values = [*keys_and_values[1::2], MISSING]
    return {to_key(run, key): v for key, v in zip(keys_and_values[::2], values, strict=False)}


@function("object.fromEntries", "An object from `[key, value]` pairs; the last one wins.")
def _from_entries(run: Run, pairs: Json) -> Object:
    run.spend(6 * len(need_list(pairs)))
    padded = ([*need_list(pair)[:2], MISSING, MISSING] for pair in pairs)
    return {to_key(run, pair[0]): pair[1] for pair in padded}


@function("object.keys", "The keys: those like positions first, ascending, then the rest.")
def _keys(run: Run, target: Json) -> list[str]:
    if type(target) is dict:
        return ordered_keys(run, target)
    if type(target) not in (list, str):
        return []
    run.spend(2 * len(target))
    return list(map(str, range(len(target))))


@function("object.values", "The values, in the order of `object.keys`.", cost=6)
def _values(run: Run, target: Json) -> list[Json]:
    if type(target) not in (dict, list, str):
        return []
    run.spend(len(target))
    return [target[key] for key in _keys(run, target)] if type(target) is dict else list(target)


@function("object.entries", "`[key, value]` pairs, in the order of `object.keys`.", cost=12)
def _entries(run: Run, target: Json) -> list[Json]:
    keys = _keys(run, target)
    run.spend(3 * len(keys))
    return list(map(list, zip(keys, _values(run, target), strict=True)))


@function("object.getOwnPropertyNames", "The keys, and `length` too for a list or text.")
def _names(run: Run, target: Json) -> list[str]:
    return _keys(run, target) + ["length"] * (type(target) in (list, str))


@function("object.hasOwnProperty", "Whether the key is there, even with a null value.", cost=5)
def _has(run: Run, target: Json, key: Json) -> bool:
    if type(target) is dict:
        return to_key(run, key) in target
    return get_property(run, target, key) is not MISSING


def _copy(run: Run, target: Json) -> Json:
    if not truthy(target):
        return {}
    if type(target) not in (dict, list):
        raise expected("an object", target)
    run.spend_copy(len(target) * (3 if type(target) is dict else 1))
    return target.copy()
