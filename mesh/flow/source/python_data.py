"""A flow given as Python data, to nodes."""

from collections.abc import Mapping

from mesh.errors import Position, Problem
from mesh.flow.source.bounds import Budget, scalar_problem
from mesh.flow.source.node import Node, broken
from mesh.flow.wording import shown
from mesh.jsondata import kind_of


def from_python(value: object, path: str, problems: list[Problem]) -> Node:
    """It has no lines, so each position is a path such as `app.graphs[0]`."""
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
