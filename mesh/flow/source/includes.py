"""Writing a document out in full: each `$ref` is replaced by what it points to.

JSON Schema has a `$ref` of its own, so schemas are treated apart. One that points into the same
schema is kept. One that leads back to a part being included, as in a recursive type, is rewritten
to point at that part in the finished schema. So no finished schema refers outside itself.
"""

from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

from mesh.errors import FlowError, Problem
from mesh.flow.source.bounds import MAX_NESTING, Budget, refuse
from mesh.flow.source.files import Files
from mesh.flow.source.node import Node, broken, entries, get, is_broken, items, members
from mesh.flow.wording import suggest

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


def _pointer_keys(pointer: str) -> list[str]:
    keys = pointer.removeprefix("/").split("/") if pointer.strip("/") else []
    return [unquote(key).replace("~1", "/").replace("~0", "~") for key in keys]


class _Writer:
    def __init__(self, document: Node, files: Files, problems: list[Problem]) -> None:
        self._document, self._files, self._problems = document, files, problems
        self._budget = Budget()
        self._unreadable: set[tuple[str, str]] = set()

    def value(self, node: Node, path: _Path, including: tuple[int, ...]) -> Node:
        self._budget.spend(node.position, len(path), node.value, *path[-1:])
        if not _is_data(path):
            if _is_extension(path):
                # An `x-` key only holds parts. Their `$ref`s are resolved where they are used.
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
            key: self.value(child, (*path, key), including) for key, child in members(node).items()
        }
        return _rebuilt(node, written)

    def _copy(self, node: Node, depth: int) -> Node:
        for key, child in members(node).items():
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
            for key, child in members(node).items()
        }
        reference = _target(node)
        if reference is None or _points_into(reference, schema.root):
            return _rebuilt(node, written)
        found = self._follow(reference, (), schema.root)
        if id(found) in schema.including:
            known = schema.including[id(found)]
            keys = (key.replace("~", "~0").replace("/", "~1") for key in known)
            pointer = "#" + "".join(f"/{quote(key, safe='$~')}" for key in keys)
            return _rebuilt(node, written | {"$ref": replace(reference, value=pointer)})
        del written["$ref"]
        all_of = items(written.get("allOf"))
        target = (*path, "allOf", str(len(all_of))) if written else path
        self._budget.spend(reference.position, len(schema.including))
        schema.including[id(found)] = target
        part = self._schema_part(found, target, schema)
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
        keys = _pointer_keys(str(reference.value).partition("#")[2])
        if file:
            self._unreadable.add(asked)
            node = self._files.include(unquote(file), reference.position)
            self._unreadable.remove(asked)
        else:
            node = self._files.trees.get(holder, self._document)
            if schema and keys and keys[0] in entries(schema).keys() - entries(node).keys():
                node = schema
        for key in keys:
            if is_broken(node):
                break
            held = members(node)
            if key not in held:
                message = f"$ref {reference.value} points to nothing: there is no '{key}'"
                refuse(reference.position, message, suggest(key, held, "keys there"))
            node = held[key]
        return node


def _points_into(reference: Node, root: Node) -> bool:
    file, _, pointer = str(reference.value).partition("#")
    if file or (reference.position.line and reference.position.file != root.position.file):
        return False
    if not pointer.startswith("/"):
        return not pointer or _has_anchor(root, pointer)
    node: Node | None = root
    for key in _pointer_keys(pointer):
        node = members(node).get(key) if node else None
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
            pending.extend(members(node).values())
    return False


def _rebuilt(node: Node, children: dict[str, Node]) -> Node:
    if isinstance(node.value, dict):
        return Node(children, node.position, node.key_position)
    if isinstance(node.value, list):
        return Node(list(children.values()), node.position, node.key_position)
    return node
