"""YAML 1.2 or JSON text to nodes.

The tree is built from the parser's events, so that limits apply while the text is read. An alias
shares its anchor's node; `mesh.flow.includes` counts it when it writes the document out.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from mesh.errors import Position, Problem
from mesh.flow.node import Node
from mesh.flow.tree import (
    MAX_NESTING,
    Budget,
    broken,
    entries,
    is_broken,
    items,
    key_position,
    refuse,
    scalar_problem,
    shown,
)

_WORDS = {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
_INTEGER = re.compile(r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_REFERENCE = re.compile(r"\{\s*[$@]?[\w-]+(\.[\w$-]+)+\s*\}|\{\$\w+\}")
_BARE_BRACES = re.compile(r"(?:^|[:,\[-])\s*(\{\{.*\}\}|\{[$@][\w.$-]+\})")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_STANDARD = "tag:yaml.org,2002:"
_SCALAR_TAGS = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


def read_yaml(text: str, file: str, problems: list[Problem]) -> Node:
    """Raises `FlowError` where the text cannot be read on; lesser mistakes go to `problems`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _Reader(text, file, problems).document()
    except MarkedYAMLError as error:
        refuse(*_explain(error, text.split("\n"), file))
    except ReaderError as error:
        lines = text[: error.position].split("\n")
        position = Position(file, len(lines), len(lines[-1]) + 1)
        refuse(position, f"YAML does not allow the character U+{error.character:04X}")
    except (AssertionError, ValueError, OverflowError) as error:
        # The parser lets these out for an unknown %YAML version and for escapes past Unicode.
        refuse(Position(file, 1, 1), f"this is not valid YAML: {error}")


def _explain(error: Any, lines: list[str], file: str) -> tuple[Position, str, str | None]:
    mark = error.problem_mark or error.context_mark
    position = Position(file, mark.line + 1, mark.column + 1)
    line = lines[mark.line] if mark.line < len(lines) else ""
    if "\t" in line[: mark.column + 1]:
        position = position._replace(column=line.index("\t") + 1)
        return position, "YAML does not allow a tab here", "Use spaces."
    unquoted = _QUOTED.sub(lambda match: "_" * len(match[0]), line)
    if braces := _BARE_BRACES.search(unquoted):
        position = position._replace(column=braces.start(1) + 1)
        return position, *_unquoted(line[braces.start(1) : braces.end(1)])
    fix = None
    if "'@'" in error.problem:
        fix = "Put text that starts with @ in quotes, as in '@pipe'."
    elif any("\xa0" in each for each in lines[max(mark.line - 1, 0) : mark.line + 1]):
        fix = "There is a no-break space on this line or the one above. Use an ordinary space."
    elif "{{" in unquoted:
        fix = "Put text that holds {{ }} in quotes."
    elif "mapping values" in error.problem:
        fix = "Check the indentation, and put text that holds ': ' in quotes."
    elif error.context and error.context_mark:
        fix = f"This was found {error.context} that starts on line {error.context_mark.line + 1}."
    return position, f"this is not valid YAML: {error.problem}", fix


def _unquoted(source: str) -> tuple[str, str]:
    source = " ".join(source.split())[:200]
    quoted = source.replace("'", "''")
    return f"without quotes, YAML reads {source} as a map", f"Write '{quoted}'."


class _Reader:
    def __init__(self, text: str, file: str, problems: list[Problem]) -> None:
        self._text, self._file, self._problems = text, file, problems
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._anchors: dict[str, Node] = {}
        self._merged = Budget()

    def document(self) -> Node:
        found: Node | None = None
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if node.value is None and not is_broken(node):
                    continue
                if found:
                    refuse(
                        self._position(event),
                        "a second YAML document starts here",
                        "A file holds one app: list all its graphs under `graphs`.",
                    )
                found = node
        return found or refuse(Position(self._file, 1, 1), "the file is empty")

    def _position(self, event: Any) -> Position:
        return Position(self._file, event.start_mark.line + 1, event.start_mark.column + 1)

    def _report(self, position: Position, message: str, fix: str | None = None) -> Node:
        self._problems.append(Problem(position, message, fix))
        return broken(position)

    def _node(self, event: Any, depth: int) -> Node:
        position = self._position(event)
        if depth > MAX_NESTING:
            refuse(position, f"the flow nests deeper than {MAX_NESTING} levels")
        if isinstance(event, events.AliasEvent):
            return self._anchors.get(event.anchor) or self._report(
                position,
                f"the alias *{event.anchor} has no finished anchor before it",
                f"Mark an earlier value with &{event.anchor}, or put this text in quotes.",
            )
        tag = (event.tag or "").removeprefix(_STANDARD)
        if isinstance(event, events.ScalarEvent):
            node, tags = self._scalar(event, tag, position), {"str", *_SCALAR_TAGS}
        elif isinstance(event, events.SequenceStartEvent):
            node, tags = self._sequence(position, depth), {"seq"}
        else:
            node, tags = self._mapping(event, position, depth), {"map"}
        if tag not in {"", "!", *tags}:
            name = event.tag.replace(_STANDARD, "!!")
            fix = "A flow holds plain data. Use $ref to include a file."
            node = self._report(position, f"the tag {name} is not supported", fix)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, tag: str, position: Position) -> Node:
        text = _join_surrogates(event.value)
        value = _resolve(text) if tag in _SCALAR_TAGS or not (event.style or tag) else text
        if cause := scalar_problem(value):
            fix = None if isinstance(value, str) else "Put it in quotes to keep it as text."
            return self._report(position, cause, fix)
        if tag in _SCALAR_TAGS and type(value) not in _SCALAR_TAGS[tag]:
            return self._report(position, f"{shown(text)} is not a !!{tag}")
        return Node(value, position, text=text if type(value) in (int, float) else None)

    def _sequence(self, position: Position, depth: int) -> Node:
        found = []
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            found.append(self._node(event, depth + 1))
        return Node(found, position)

    def _mapping(self, start: Any, position: Position, depth: int) -> Node:
        reported = len(self._problems)
        found: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            key = self._node(event, depth + 1)
            value = self._node(next(self._events), depth + 1)
            where = self._position(event)
            name = key.value
            if isinstance(event, events.ScalarEvent) and not is_broken(key):
                name = _join_surrogates(event.value)
            if not isinstance(name, str):
                if not is_broken(key):
                    self._report(where, "a key must be text")
            elif name == "<<" and not getattr(event, "style", None):
                self._merge(value, merged, where)
            elif name in found:
                first = key_position(found[name]).line
                fix = f"The first is on line {first}. Rename one, or merge the two."
                self._report(where, f"the key {shown(name)} is given twice", fix)
            else:
                found[name] = Node(value.value, value.position, where, value.text)
        if start.flow_style:
            source = self._text[start.start_mark.index : event.end_mark.index]
            if source.startswith("{{") or _REFERENCE.fullmatch(source):
                del self._problems[reported:]
                return self._report(position, *_unquoted(source))
        return Node(merged | found, position)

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


def _join_surrogates(text: str) -> str:
    # JSON writes an emoji as two \u escapes, which the parser leaves apart.
    if not text.isascii():
        with suppress(UnicodeError):
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
    return text
