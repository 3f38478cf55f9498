"""A checked flow as the JSON that the server keeps, and back."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypedDict, cast

import orjson

from mesh.errors import NewerFormat, Position
from mesh.flow.model import Place
from mesh.flow.source.node import Node, entries, items
from mesh.flow.source.python_data import from_python
from mesh.jsondata import Json, Object

FORMAT = 2

Places = dict[str, dict[str, Place]]
"""By graph topic, then by activity id."""


class _File(TypedDict):
    name: str
    text: str


class _StoredFlow(TypedDict):
    format: int
    app: Json
    """The document, with its aliases and `$ref`s written out."""
    files: list[_File]
    positions: list[list[Json]] | None
    """For each node of `app`: its file's number, line, column and, for a number, its text. Keys are
    walked in sorted order, which no store can change. None for a flow given as Python data."""
    places: dict[str, list[list[Json]]]
    """By graph topic, a `_PlaceRow` for each activity, in order of depth."""


class _PlaceRow(NamedTuple):
    """A `Place` that refers to other activities by their row numbers.

    In full, `before` and `always_before` would grow with the square of a graph's length. So each
    leaves out the activities that the same set of one of its members already has.
    """

    id: str
    depth: int
    before: list[int]
    always_before: list[int]
    loop: int | None
    is_loop: bool
    is_join: bool
    next_joins: list[int]
    may_lose: bool


def digest_of(app: Node) -> str:
    return hashlib.sha256(orjson.dumps(app.plain(), option=orjson.OPT_SORT_KEYS)).hexdigest()


def to_stored(
    app: Node, places: Places, sources: Mapping[str, str], names: Mapping[str, str]
) -> Object:
    """`names` gives the name under which each source file is stored."""
    numbers = {name: number for number, name in enumerate(sources)}

    def positions(node: Node) -> Iterator[list[Json]]:
        file, line, column = node.position
        yield [numbers[file], line, column] + ([] if node.text is None else [node.text])
        for child in [child for _, child in sorted(entries(node).items())] or items(node):
            yield from positions(child)

    stored: _StoredFlow = {
        "format": FORMAT,
        "app": app.plain(),
        "files": [{"name": names[name], "text": text} for name, text in sources.items()],
        "positions": list(positions(app)) if sources else None,
        "places": {topic: place_rows(graph) for topic, graph in places.items()},
    }
    return dict(stored)


def from_stored(data: Object) -> tuple[Node, Places, dict[str, str]]:
    """The app's tree, its places, and its source texts by file name."""
    stored = cast(_StoredFlow, data)
    if stored["format"] > FORMAT:
        raise NewerFormat(
            f"this flow is stored in format {stored['format']}, and this mesh reads up to "
            f"{FORMAT}; upgrade mesh"
        )
    places = {topic: _places(rows) for topic, rows in stored["places"].items()}
    if stored["positions"] is None:
        return from_python(stored["app"], "app", []), places, {}
    names = [file["name"] for file in stored["files"]]
    positions = iter(stored["positions"])

    def build(value: Json) -> Node:
        number, line, column, *text = next(positions)
        if isinstance(value, dict):
            built = {key: build(value[key]) for key in sorted(value)}
            value = {key: built[key] for key in value}
        elif isinstance(value, list):
            value = [build(item) for item in value]
        return Node(value, Position(names[number], line, column), text=text[0] if text else None)

    return build(stored["app"]), places, {file["name"]: file["text"] for file in stored["files"]}


def place_rows(places: Mapping[str, Place]) -> list[list[Json]]:
    order = sorted(places, key=lambda name: (places[name].depth, name))
    numbers = {name: number for number, name in enumerate(order)}

    def nearest(name: str, earlier: Callable[[Place], frozenset[str]]) -> list[int]:
        found, implied = [], set[str]()
        for member in sorted(earlier(places[name]), key=numbers.__getitem__, reverse=True):
            if member not in implied:
                found.append(numbers[member])
                implied |= earlier(places[member])
        return found

    def row(name: str, place: Place) -> _PlaceRow:
        before = nearest(name, lambda each: each.before)
        always = nearest(name, lambda each: each.always_before)
        loop, joins = numbers.get(place.loop or ""), [numbers[each] for each in place.next_joins]
        is_loop, is_join, may_lose = place.is_loop, place.is_join, place.may_lose
        return _PlaceRow(name, place.depth, before, always, loop, is_loop, is_join, joins, may_lose)

    return [list(row(name, places[name])) for name in order]


def _places(stored: list[list[Json]]) -> dict[str, Place]:
    rows = [_PlaceRow(*each) for each in stored]
    places: dict[str, Place] = {}

    def in_full(nearest: list[int], earlier: Callable[[Place], frozenset[str]]) -> frozenset[str]:
        names = [rows[number].id for number in nearest]
        return frozenset(names).union(*(earlier(places[name]) for name in names))

    for row in rows:
        before = in_full(row.before, lambda each: each.before)
        always = in_full(row.always_before, lambda each: each.always_before)
        loop = None if row.loop is None else rows[row.loop].id
        joins = tuple(rows[number].id for number in row.next_joins)
        places[row.id] = Place(
            row.depth, before, always, loop, row.is_loop, row.is_join, joins, row.may_lose
        )
    return places
