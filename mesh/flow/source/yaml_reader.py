"""YAML 1.2 or JSON text to nodes.

The tree is built from the parser's events, so that limits apply while the text is read. An alias
shares its anchor's node; `mesh.flow.source.includes` counts it when it writes the document out.
"""

import re

from mesh.errors import Position, Problem
from mesh.flow.source.bounds import MAX_NESTING, Budget, refuse, scalar_problem
from mesh.flow.source.node import Node, broken, entries, is_broken, items, key_position
from mesh.flow.source.syntax_errors import needs_quotes, unknown_alias
from mesh.flow.source.yaml_events import Event, parse, stands_at
from mesh.flow.wording import shown

_WORDS = {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
_INTEGER = re.compile(r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_REFERENCE = re.compile(r"\{\s*[$@]?[\w-]+(\.[\w$-]+)+\s*\}|\{\$\w+\}")
_STANDARD_TAG = re.compile(r"!<tag:yaml\.org,2002:(.*)>")
_SCALAR_TAGS = {
    "!!int": (int,),
    "!!float": (int, float),
    "!!bool": (bool,),
    "!!null": (type(None),),
}


def read_yaml(text: str, file: str, problems: list[Problem]) -> Node:
    """Raises `FlowError` where the text cannot be read on; lesser mistakes go to `problems`."""
    return _Reader(text.split("\n"), file, problems).document()


class _Reader:
    def __init__(self, lines: list[str], file: str, problems: list[Problem]) -> None:
        self._lines, self._file, self._problems = lines, file, problems
        self._events = parse(lines, file)
        self._anchors: dict[str, Node] = {}
        self._merged = Budget()

    def document(self) -> Node:
        found: Node | None = None
        for event in self._events:
            if event.kind == "document_start":
                node = self._node(next(self._events), 0)
                if node.value is None and not is_broken(node):
                    continue
                if found:
                    fix = "A file holds one app: list all its graphs under `graphs`."
                    refuse(event.position, "a second YAML document starts here", fix)
                found = node
        return found or refuse(Position(self._file, 1, 1), "the file is empty")

    def _report(self, position: Position, message: str, fix: str | None = None) -> Node:
        self._problems.append(Problem(position, message, fix))
        return broken(position)

    def _node(self, event: Event, depth: int) -> Node:
        position = event.position
        if depth > MAX_NESTING:
            refuse(position, f"the flow nests deeper than {MAX_NESTING} levels")
        if event.kind == "alias":
            found = self._anchors.get(event.text)
            return found or self._report(*unknown_alias(position, self._lines))
        tag = _STANDARD_TAG.sub(r"!!\1", event.tag) if event.tag else ""
        if event.kind == "scalar":
            node, tags = self._scalar(event, tag), {"!!str", *_SCALAR_TAGS}
        elif event.kind == "sequence_start":
            node, tags = self._sequence(position, depth), {"!!seq"}
        else:
            node, tags = self._mapping(position, depth), {"!!map"}
        if tag not in {"", "!", *tags}:
            fix = "A flow holds plain data. Use $ref to include a file."
            node = self._report(position, f"the tag {tag} is not supported", fix)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Event, tag: str) -> Node:
        text, position = event.text, event.position
        value = _resolve(text) if tag in _SCALAR_TAGS or (event.plain and not tag) else text
        if cause := scalar_problem(value):
            return self._report(position, cause, "Put it in quotes to keep it as text.")
        if tag in _SCALAR_TAGS and type(value) not in _SCALAR_TAGS[tag]:
            return self._report(position, f"{shown(text)} is not a {tag}")
        return Node(value, position, text=text if type(value) in (int, float) else None)

    def _sequence(self, position: Position, depth: int) -> Node:
        found = []
        while (event := next(self._events)).kind != "sequence_end":
            found.append(self._node(event, depth + 1))
        return Node(found, position)

    def _mapping(self, position: Position, depth: int) -> Node:
        reported = len(self._problems)
        found: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while (event := next(self._events)).kind != "mapping_end":
            key = self._node(event, depth + 1)
            value = self._node(next(self._events), depth + 1)
            where = event.position
            name = event.text if event.kind == "scalar" and not is_broken(key) else key.value
            if not isinstance(name, str):
                if not is_broken(key):
                    self._report(where, "a key must be text")
            elif name == "<<" and (event.plain or event.kind == "alias"):
                self._merge(value, merged, where)
            elif name in found:
                first = key_position(found[name]).line
                fix = f"The first is on line {first}. Rename one, or merge the two."
                self._report(where, f"the key {shown(name)} is given twice", fix)
            else:
                found[name] = Node(value.value, value.position, where, value.text)
        source = self._in_braces(position, event.position)
        if source and (source.startswith("{{") or _REFERENCE.fullmatch(source)):
            del self._problems[reported:]
            return self._report(*needs_quotes(position, source))
        return Node(merged | found, position)

    def _in_braces(self, start: Position, end: Position) -> str | None:
        """The source of a map, if it is written in braces."""
        if not (stands_at(self._lines, start, "{") and stands_at(self._lines, end, "}")):
            return None
        first, *rest = self._lines[start.line - 1 : end.line]
        if not rest:
            return first[start.column - 1 : end.column]
        return "\n".join([first[start.column - 1 :], *rest[:-1], rest[-1][: end.column]])

    def _merge(self, value: Node, merged: dict[str, Node], where: Position) -> None:
        for source in items(value) or [value]:
            if not isinstance(source.value, dict) and not is_broken(source):
                self._report(where, "<< merges a map or a list of maps", "Write `<<: *anchor`.")
            for name, child in entries(source).items():
                self._merged.spend(where, 0)
                merged.setdefault(name, child)


def _resolve(text: str) -> str | int | float | bool | None:
    """YAML 1.2's core schema, under which `on`, `no`, `12:30` and dates are text."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        # Forty digits are enough to be past 64 bits, and Python refuses thousands.
        return int(text[:40], 0 if text[:2] in ("0o", "0x") else 10)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else text
