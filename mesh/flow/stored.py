"""A checked document as plain JSON, and back.

`places` has one row per node, in a walk with sorted keys, so the form does not depend on a store
keeping the order of keys. A document that came from Python data needs none.
"""

import hashlib
from collections.abc import Iterator, Mapping

import orjson

from mesh.errors import NewerFormat, Position
from mesh.flow.source.node import Node
from mesh.flow.source.tree import entries, from_python, items
from mesh.jsondata import Json, Object

FORMAT = 1


def digest_of(app: Node) -> str:
    return hashlib.sha256(orjson.dumps(app.plain(), option=orjson.OPT_SORT_KEYS)).hexdigest()


def to_stored(app: Node, sources: Mapping[str, str], names: Mapping[str, str]) -> Object:
    """`names` gives the name under which each source file is stored."""
    numbers = {name: number for number, name in enumerate(sources)}

    def place(position: Position) -> list[Json]:
        return [numbers[position.file], position.line, position.column]

    def rows(node: Node) -> Iterator[list[Json]]:
        yield place(node.position) + ([] if node.text is None else [node.text])
        for child in [child for _, child in sorted(entries(node).items())] or items(node):
            yield from rows(child)

    return {
        "format": FORMAT,
        "app": app.plain(),
        "files": [{"name": names[name], "text": text} for name, text in sources.items()],
        "places": list(rows(app)) if sources else None,
    }


def from_stored(stored: Mapping[str, Json]) -> tuple[Node, dict[str, str]]:
    """The app's tree, and its source texts by file name."""
    if stored["format"] > FORMAT:
        raise NewerFormat(
            f"this flow is stored in format {stored['format']}, and this mesh reads up to "
            f"{FORMAT}; upgrade mesh"
        )
    if stored["places"] is None:
        return from_python(stored["app"], "app", []), {}
    names = [file["name"] for file in stored["files"]]
    rows = iter(stored["places"])

    def build(value: Json) -> Node:
        number, line, column, *text = next(rows)
        if isinstance(value, dict):
            built = {key: build(value[key]) for key in sorted(value)}
            value = {key: built[key] for key in value}
        elif isinstance(value, list):
            value = [build(item) for item in value]
        return Node(value, Position(names[number], line, column), text=text[0] if text else None)

    return build(stored["app"]), {file["name"]: file["text"] for file in stored["files"]}
