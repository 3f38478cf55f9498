"""The `json` domain."""

import math

import orjson

from mesh.flow.durations import iso_text
from mesh.flow.values.base import MISSING
from mesh.flow.values.functions.coercion import ordered_keys, to_integer, to_key
from mesh.flow.values.functions.registry import function
from mesh.flow.values.numbers import NUMBERS, Date, number_text
from mesh.flow.values.results import measure
from mesh.flow.values.run import Fault, Run, describe
from mesh.jsondata import Json


@function("json.parse", "The value of JSON text.", cost=8)
def _parse(run: Run, text: Json) -> Json:
    source = to_key(run, text)
    run.spend(source.count(",") // 2 + 2 * (source.count("[") + source.count("{")))
    try:
        return orjson.loads(source)
    except orjson.JSONDecodeError as error:
        raise Fault(f"{describe(text)} is not JSON: {error}") from None


@function("json.stringify", "JSON text. `keys` lists the only keys to write.", cost=10)
def _stringify(run: Run, value: Json, keys: Json, indent: Json) -> Json:
    if value is MISSING:
        return MISSING
    if type(indent) in NUMBERS:
        gap = " " * max(0, min(10, to_integer(run, indent)))
    else:
        gap = indent[:10] if type(indent) is str else ""
    allowed = None
    if type(keys) is list:
        run.spend(4 * len(keys))
        allowed = list(dict.fromkeys(to_key(run, k) for k in keys if type(k) in (str, *NUMBERS)))
    extent = measure(run, value)
    run.spend(extent.values * 4)
    run.spend_text(extent.characters + extent.values * extent.depth * len(gap))
    return _Writer(run, allowed, gap).write(value, "\n" if gap else "")


class _Writer:
    def __init__(self, run: Run, allowed: list[str] | None, gap: str) -> None:
        self.run, self.allowed, self.gap = run, allowed, gap

    def write(self, value: Json, margin: str) -> str:
        kind = type(value)
        if kind is float:
            self.run.spend(6)
            return number_text(value) if math.isfinite(value) else "null"
        if kind is Date:
            self.run.spend(15)
            return f'"{iso_text(value.ms)}"'
        if kind is not list and kind is not dict:
            return orjson.dumps(None if value is MISSING else value).decode()
        inner = margin + self.gap
        if kind is list:
            opening, closing, parts = "[", "]", [self.write(item, inner) for item in value]
        else:
            keys = ordered_keys(self.run, value) if self.allowed is None else self.allowed
            self.run.spend(2 * len(keys))
            opening, closing, colon = "{", "}", ": " if self.gap else ":"
            parts = [
                orjson.dumps(key).decode() + colon + self.write(value[key], inner)
                for key in keys
                if value.get(key, MISSING) is not MISSING
            ]
        if not parts:
            return opening + closing
        self.run.spend(6)
        self.run.spend_text(sum(map(len, parts)))
        return f"{opening}{inner}{f',{inner}'.join(parts)}{margin}{closing}"
