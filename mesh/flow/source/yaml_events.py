"""YAML text to events, read by pyrs-yaml's YAML 1.2 parser."""

import importlib.util
import io
import re
from collections.abc import Iterator
from importlib.machinery import PathFinder
from itertools import count, islice
from types import ModuleType
from typing import NamedTuple, TypedDict

from mesh.errors import Position
from mesh.flow.source.bounds import refuse
from mesh.flow.source.syntax_errors import explain

_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_ERROR = re.compile(r"YAML parse error: (.*) at char \d+ line (\d+) column (\d+)", re.DOTALL)
_MAX_REREADS = 20


class _RawEvent(TypedDict):
    type: str
    line: int
    column: int
    value: str | None
    style: str | None
    anchor: str | None
    tag: str | None


class Event(NamedTuple):
    kind: str
    """scalar, alias, or the _start or _end of a stream, document, mapping or sequence."""
    position: Position
    text: str
    """A scalar's text. For an alias, the `anchor` of the event that it refers to."""
    plain: bool
    """Whether this is a scalar with no quotes, `|` or `>`."""
    anchor: str | None
    tag: str | None


def _load_extension() -> ModuleType:
    """The compiled parser alone: its package would also import asyncio and scan for plugins."""
    package = importlib.util.find_spec("pyrs_yaml")
    spec = package and PathFinder.find_spec(
        "pyrs_yaml.pyrs_yaml", package.submodule_search_locations
    )
    if not spec or not spec.loader:
        raise ModuleNotFoundError("No module named 'pyrs_yaml'", name="pyrs_yaml")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_pyrs_yaml = _load_extension()


def parse(lines: list[str], file: str) -> Iterator[Event]:
    """Yields events as it reads, and raises `FlowError` at text that is not YAML."""
    for number, line in enumerate(lines, 1):
        if found := _FORBIDDEN.search(line):
            position = Position(file, number, found.start() + 1)
            refuse(position, f"YAML does not allow the character U+{ord(found[0]):04X}")
    latest = Position(file, 1, 1)
    unclosed: list[Position] = []
    try:
        for raw in _raw_events(lines):
            kind, text, style = raw["type"], raw["value"] or "", raw["style"]
            row, column = raw["line"], raw["column"]
            latest = Position(file, row + 1, column + 1)
            if kind in ("mapping_start", "sequence_start"):
                unclosed.append(latest)
            elif kind in ("mapping_end", "sequence_end"):
                unclosed.pop()
            elif style in ("literal", "folded") and text.strip("\n"):
                if _ends_without_break(lines, row, column):
                    text = text.removesuffix("\n")  # The parser adds one that the file lacks.
            elif style == "plain" and text == "~" and not stands_at(lines, latest, "~"):
                text = ""  # The parser spells an empty scalar as "~".
            yield Event(kind, latest, text, style == "plain", raw["anchor"], raw["tag"])
    except _pyrs_yaml.YamlParseError as error:
        cause, position = str(error), latest
        if found := _ERROR.fullmatch(cause):
            cause, position = found[1], Position(file, int(found[2]), int(found[3]))
        refuse(*explain(cause, position, lines, latest, unclosed[-1] if unclosed else None))


def _raw_events(lines: list[str]) -> Iterator[_RawEvent]:
    """The parser's events. It gives up after 96 comment lines between a key and its value, as when
    a block is commented out. The text is then read again without the rest of that comment.
    """
    lines, given = list(lines), 0
    for attempt in count():
        try:
            events = _pyrs_yaml.YAML().load_stream(io.StringIO("\n".join(lines)))
            for event in islice(events, given, None):
                given += 1
                yield event
            return
        except _pyrs_yaml.YamlParseError as error:
            found = _ERROR.fullmatch(str(error))
            if not found or "consecutive comments" not in found[1] or attempt == _MAX_REREADS:
                raise
            row = int(found[2]) - 1
            while row < len(lines) and lines[row].lstrip(" \t")[:1] in ("#", ""):
                lines[row] = ""
                row += 1


def stands_at(lines: list[str], position: Position, text: str) -> bool:
    """Whether this text is written at this position."""
    row, column = position.line - 1, position.column - 1
    return row < len(lines) and lines[row].startswith(text, column)


def _ends_without_break(lines: list[str], row: int, indent: int) -> bool:
    """Whether a block scalar whose text starts here takes in a last line that has no break."""
    margin = " " * indent
    return (
        lines[-1].startswith(margin)
        and len(lines[-1]) > indent
        and all(
            lines[each].startswith(margin) or not lines[each].strip(" ")
            for each in range(row, len(lines))
        )
    )
