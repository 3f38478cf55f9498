"""Writing a document out in full: each `$ref` is replaced by what it points to.

Inside a JSON Schema a `$ref` may also be the schema's own business. One that points into the schema
itself is kept. One that comes back to a part being included, as a recursive type does, is made to
point at that part's place in the finished schema. So every schema stands alone.
"""

from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

from mesh.errors import FlowError, Problem
from mesh.flow.source.files import Files
from mesh.flow.source.node import Node
from mesh.flow.source.tree import (
    MAX_NESTING,
    Budget,
    broken,
    entries,
    get,
    is_broken,
    items,
    refuse,
    suggest,
)

_Path = tuple[str, ...]
_NAMED_BY_USERS = ("activities", "transitions", "hooks")


@dataclass(slots=True)
class _Schema:
    root: Node
    depth: int
    including: dict[int, _Path] = field(default_factory=dict)
    """For each part that is being written out, by identity, its path in the schema."""


def write_out(document: Node, files: Files, problems: list[Problem]) -> Node:
    return _Writer(document, files, problems).value(document, (), ())


def _target(node: Node) -> Node | None:
    reference = get(node, "$ref")
    return reference if reference and isinstance(reference.value, str) else None


def _is_data(path: _Path) -> bool:
    return "maps" in path[:-1] and path[path.index("maps") - 1] not in _NAMED_BY_USERS


def _is_schema(node: Node, path: _Path) -> bool:
    if path[-3:-2] == ("activities",) and path[-1] == "hook":
        return "schema" not in entries(node)
    if path[-3:-2] == ("output",) and path[-1] == "schema" and path[-2].isdecimal():
        return True
    return path[-2:] in {(block, "schema") for block in ("input", "output", "job", "hook")}


def _is_extension(path: _Path) -> bool:
    return bool(path) and path[-1].startswith("x-") and not {*path[-2:-1]} & {*_NAMED_BY_USERS}


def _steps(pointer: str) -> list[str]:
    steps = pointer.removeprefix("/").split("/") if pointer.strip("/") else []
    return [unquote(step).replace("~1", "/").replace("~0", "~") for step in steps]


def _members(node: Node) -> dict[str, Node]:
    return entries(node) or {str(index): item for index, item in enumerate(items(node))}


class _Writer:
    def __init__(self, document: Node, files: Files, problems: list[Problem]) -> None:
        self._document, self._files, self._problems = document, files, problems
        self._budget = Budget()
        self._unreadable: set[tuple[str, str]] = set()

    def value(self, node: Node, path: _Path, including: tuple[int, ...]) -> Node:
        self._budget.spend(node.position, len(path), node.value, *path[-1:])
        if not _is_data(path):
            if _is_extension(path):
                # Parts kept here are resolved where they are used, and may be schemas.
                return self._copy(node, len(path))
            if _is_schema(node, path):
                return self._whole_schema(node, path)
        if reference := _target(node):
            found = self._follow(reference, including)
            whole = self.value(found, path, (*including, id(found)))
            beside = {key: child for key, child in entries(node).items() if key != "$ref"}
            if beside and isinstance(whole.value, dict):
                beside = entries(self.value(Node(beside, node.position), path, including))
                whole = replace(whole, value=whole.value | beside)
            return replace(whole, key_position=node.key_position)
        written = {
            key: self.value(child, (*path, key), including) for key, child in _members(node).items()
        }
        return _rebuilt(node, written)

    def _copy(self, node: Node, depth: int) -> Node:
        for key, child in _members(node).items():
            self._budget.spend(child.position, depth + 1, child.value, key)
            self._copy(child, depth + 1)
        return node

    def _whole_schema(self, node: Node, path: _Path) -> Node:
        root = node
        including: tuple[int, ...] = ()
        while (reference := _target(root)) and len(entries(root)) == 1:
            root = self._follow(reference, including)
            including = (*including, id(root))
        schema = _Schema(root, len(path), {id(root): ()})
        return replace(self._schema_part(root, (), schema), key_position=node.key_position)

    def _schema_part(self, node: Node, path: _Path, schema: _Schema) -> Node:
        self._budget.spend(node.position, schema.depth + len(path), node.value, *path[-1:])
        written = {
            key: self._schema_part(child, (*path, key), schema)
            for key, child in _members(node).items()
        }
        reference = _target(node)
        if reference is None or _points_into(reference, schema.root):
            return _rebuilt(node, written)
        found = self._follow(reference, (), schema.root)
        if id(found) in schema.including:
            steps = (
                step.replace("~", "~0").replace("/", "~1") for step in schema.including[id(found)]
            )
            pointer = "#" + "".join(f"/{quote(step, safe='$~')}" for step in steps)
            return _rebuilt(node, written | {"$ref": replace(reference, value=pointer)})
        del written["$ref"]
        all_of = items(written.get("allOf"))
        place = (*path, "allOf", str(len(all_of))) if written else path
        self._budget.spend(reference.position, len(schema.including))
        schema.including[id(found)] = place
        part = self._schema_part(found, place, schema)
        del schema.including[id(found)]
        if isinstance(part.value, dict):
            # These would move the base against which the kept pointers are read.
            kept = {key: each for key, each in part.value.items() if key not in ("$id", "$schema")}
            part = replace(part, value=kept)
        if not written:
            return replace(part, key_position=node.key_position)
        return _rebuilt(node, written | {"allOf": Node([*all_of, part], node.position)})

    def _follow(
        self, reference: Node, including: tuple[int, ...], schema: Node | None = None
    ) -> Node:
        asked = (reference.position.file, str(reference.value).partition("#")[0])
        if asked in self._unreadable:
            return broken(reference.position)
        try:
            found = self._find(reference, asked, schema)
            if id(found) in including:
                fix = "Only a schema may refer to itself. To repeat steps, use a cycle."
                refuse(reference.position, f"$ref {reference.value} leads back to itself", fix)
            if len(including) >= MAX_NESTING:
                refuse(reference.position, f"$refs nest deeper than {MAX_NESTING} levels")
        except FlowError as error:
            self._problems.extend(error.problems)
            return broken(reference.position)
        return found

    def _find(self, reference: Node, asked: tuple[str, str], schema: Node | None) -> Node:
        holder, file = asked
        steps = _steps(str(reference.value).partition("#")[2])
        if file:
            self._unreadable.add(asked)
            node = self._files.include(unquote(file), reference.position)
            self._unreadable.remove(asked)
        else:
            node = self._files.trees.get(holder, self._document)
            if schema and steps and steps[0] in entries(schema).keys() - entries(node).keys():
                node = schema
        for step in steps:
            if is_broken(node):
                break
            members = _members(node)
            if step not in members:
                message = f"$ref {reference.value} points to nothing: there is no '{step}'"
                refuse(reference.position, message, suggest(step, members, "keys there"))
            node = members[step]
        return node


def _points_into(reference: Node, root: Node) -> bool:
    file, _, pointer = str(reference.value).partition("#")
    if file or (reference.position.line and reference.position.file != root.position.file):
        return False
    if not pointer.startswith("/"):
        return not pointer or _has_anchor(root, pointer)
    node: Node | None = root
    for step in _steps(pointer):
        node = _members(node).get(step) if node else None
    return node is not None


def _has_anchor(root: Node, name: str) -> bool:
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if id(node.value) not in seen:
            seen.add(id(node.value))
            anchor = get(node, "$anchor")
            if anchor and anchor.value == name:
                return True
            pending.extend(_members(node).values())
    return False


def _rebuilt(node: Node, members: dict[str, Node]) -> Node:
    if isinstance(node.value, dict):
        return Node(members, node.position, node.key_position)
    if isinstance(node.value, list):
        return Node(list(members.values()), node.position, node.key_position)
    return node
