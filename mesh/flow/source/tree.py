"""Working with a document's nodes, and the limits that every document obeys.

Each stage of loading replaces what it refuses with a *broken* node. Later stages pass over broken
nodes in silence, so one mistake gives one message and the rest of the document is still checked.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NoReturn

from mesh.errors import FlowError, Position, Problem
from mesh.flow.source.node import Node
from mesh.jsondata import Json, kind_of
from mesh.limits import MAX_INTEGER, MIN_INTEGER
from mesh.names import closest

MAX_FILE_BYTES = 1024 * 1024
MAX_TOTAL_BYTES = 4 * 1024 * 1024
MAX_FILES = 500
MAX_NESTING = 64
MAX_NODES = 200_000
MAX_ACTIVITIES = 1000

_BROKEN = "broken"


def broken(position: Position, key_position: Position | None = None) -> Node:
    return Node(None, position, key_position, _BROKEN)


def is_broken(node: Node) -> bool:
    return node.value is None and node.text == _BROKEN


def holds_broken(node: Node | None) -> bool:
    return node is not None and (is_broken(node) or any(map(holds_broken, children(node))))


def entries(node: Node | None) -> dict[str, Node]:
    return node.value if node and isinstance(node.value, dict) else {}


def items(node: Node | None) -> list[Node]:
    return node.value if node and isinstance(node.value, list) else []


def children(node: Node) -> Iterable[Node]:
    return entries(node).values() or items(node)


def get(node: Node | None, *keys: str) -> Node | None:
    """The node under these keys. One that is null or broken counts as absent."""
    for key in keys:
        node = entries(node).get(key)
    return None if node is None or node.value is None else node


def literal(node: Node | None, *keys: str, default: Json = None) -> Json:
    found = get(node, *keys)
    return default if found is None else found.plain()


def one_or_many(node: Node | None) -> list[Json]:
    value = literal(node, default=[])
    return [each for each in value if each is not None] if isinstance(value, list) else [value]


def key_position(node: Node) -> Position:
    return node.key_position or node.position


def shown(value: Json) -> str:
    """A value, short enough for a message."""
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else kind_of(value)


def likely(name: str, known: Iterable[str]) -> str | None:
    """The known name that was meant, whatever its case."""
    folded = {each.lower(): each for each in known}
    match = closest(name[:200].lower(), folded)
    return None if match is None else folded[match]


def suggest(name: str, known: Iterable[str], noun: str = "choices") -> str | None:
    """A fix for an unknown name: the likely one, else a short list of all."""
    names = sorted(known)
    if match := likely(name, names):
        return f"Did you mean '{match}'?"
    more = ", ..." if len(names) > 20 else "."
    return f"The {noun} are: {', '.join(names[:20])}{more}" if names else None


def refuse(position: Position, message: str, fix: str | None = None) -> NoReturn:
    """Give up on a document that cannot be read any further."""
    raise FlowError([Problem(position, message, fix)])


def scalar_problem(value: object) -> str | None:
    """Why a scalar would not survive as JSON."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return "this text holds half of a surrogate pair"
    elif isinstance(value, float):
        return None if math.isfinite(value) else "NaN and infinity are not JSON numbers"
    elif isinstance(value, int):
        return None if MIN_INTEGER <= value <= MAX_INTEGER else "this integer is past 64 bits"
    elif value is not None:
        return f"{kind_of(value)} is not JSON"
    return None


class Budget:
    """Counts a document as it grows, so that aliases and `$ref`s cannot make it huge."""

    def __init__(self) -> None:
        self._nodes = self._characters = 0

    def spend(self, position: Position, depth: int, *texts: object) -> None:
        self._nodes += 1
        self._characters += sum(len(text) for text in texts if isinstance(text, str))
        if depth > MAX_NESTING:
            refuse(position, f"the flow nests deeper than {MAX_NESTING} levels")
        if self._nodes > MAX_NODES or self._characters > MAX_TOTAL_BYTES:
            refuse(
                position,
                f"with its aliases and $refs written out, the flow is past the limit of "
                f"{MAX_NODES:,} values and {MAX_TOTAL_BYTES >> 20} MiB of text",
            )


def from_python(value: object, path: str, problems: list[Problem]) -> Node:
    """The tree of a document given as Python data. Each position is a path in the document."""
    budget = Budget()

    def build(value: object, path: str, depth: int) -> Node:
        position = Position(path or "flow")
        budget.spend(position, depth, value)
        if isinstance(value, list | tuple):
            return Node(
                [build(item, f"{path}[{n}]", depth + 1) for n, item in enumerate(value)], position
            )
        if isinstance(value, Mapping):
            found: dict[str, Node] = {}
            for key, child in value.items():
                name = _key_text(key)
                if name is None:
                    fix = "YAML 1.1 parsers read `on` as true: pass the file's path instead."
                    message = f"a key must be text, not {kind_of(key)}"
                    problems.append(Problem(position, message, fix if key is True else None))
                elif name in found:
                    problems.append(Problem(position, f"the key {shown(name)} is given twice"))
                else:
                    found[name] = build(child, f"{path}.{name[:128]}".lstrip("."), depth + 1)
            return Node(found, position)
        if cause := scalar_problem(value):
            problems.append(Problem(position, cause))
            return broken(position)
        return Node(_plain_scalar(value), position)

    return build(value, path, 0)


def _key_text(key: object) -> str | None:
    if isinstance(key, bool) or not isinstance(key, str | int) or scalar_problem(key):
        return None
    return str(_plain_scalar(key))


def _plain_scalar(value: object) -> str | int | float | bool | None:
    # Enumerations and the scalars of round-trip YAML parsers are subclasses.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    return float(value) if isinstance(value, float) else None
