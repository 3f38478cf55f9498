"""An app's `vars`: giving them their values, and writing those where they are read whole.

A value that is written in is checked like any literal, and can stand where no expression may.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import orjson

from mesh.errors import FlowError, InvalidData, InvalidOption, Position, Problem
from mesh.flow.activity_types import TYPE_BY_NAME
from mesh.flow.grammar.shapes import WHOLE_VARIABLE, is_computed
from mesh.flow.source.node import Node, broken, entries, get, literal, members
from mesh.flow.wording import shown, suggest
from mesh.jsondata import Json, copy_object, kind_of
from mesh.names import did_you_mean

_ANY_READ = re.compile(r"\{\{.*\bvars\b")


class Typed(str):
    """A value as it was typed on a command line. Its variable's default says how to read it."""

    __slots__ = ()


def with_variables(app: Node, given: Mapping[str, object] | None, problems: list[Problem]) -> Node:
    """Raises `InvalidOption` if a given value has no variable, or is of another kind."""
    if not isinstance(given, Mapping | None):
        raise InvalidOption(f"vars must be a map of names to values, not {kind_of(given)}")
    declared = get(app, "vars")
    values = dict(entries(declared))
    for name, value in (given or {}).items():
        if name not in values:
            advice = did_you_mean(str(name), values) or f"; it has {', '.join(values) or 'none'}"
            raise InvalidOption(f"the app has no variable {shown(str(name))}{advice}")
        values[name] = _node_of(_checked(name, value, values[name].plain()), values[name])
    if declared is None or not values:
        return app
    declared = replace(declared, value=values)
    parts = {
        key: _Writer(declared, problems).written(node) if key in ("graphs", "defaults") else node
        for key, node in entries(app).items()
    }
    return replace(app, value=parts | {"vars": declared})


def _checked(name: str, given: object, default: Json) -> Json:
    value = given
    if isinstance(given, Typed):
        value = str(given) if isinstance(default, str) else _parsed(given)
    try:
        value = copy_object({name: value}, "vars")[name]
    except InvalidData as error:
        raise InvalidOption(str(error)) from None
    if default is not None and kind_of(value) != kind_of(default):
        raise InvalidOption(
            f"the variable {name} must be {kind_of(default)}, like its default, not {shown(value)}"
        )
    return value


def _parsed(text: str) -> Json:
    """JSON, or a list or map as a flow file has it. Anything else is text."""
    # A router that only restores flows need not import the parser.
    from mesh.flow.source.yaml_reader import read_yaml

    with suppress(orjson.JSONDecodeError):
        return orjson.loads(str(text))
    problems: list[Problem] = []
    with suppress(FlowError):
        if text.lstrip().startswith(("[", "{")):
            node = read_yaml(str(text), "--set", problems)
            return str(text) if problems else node.plain()
    return str(text)


def _node_of(value: Json, place: Node) -> Node:
    at: Position = place.position
    if isinstance(value, dict):
        value = {key: _node_of(each, Node(None, at)) for key, each in value.items()}
    elif isinstance(value, list):
        value = [_node_of(each, Node(None, at)) for each in value]
    return Node(value, at, place.key_position)


class _Writer:
    def __init__(self, variables: Node, problems: list[Problem]) -> None:
        self._variables, self._problems = variables, problems

    def written(self, node: Node, within: str | None = None) -> Node:
        """`within` is the outermost of the keys `maps`, `when` and `schedule` above the node."""
        if isinstance(node.value, dict):
            children = {
                key: self.written(child, within or (key if _is_block(key, child) else None))
                for key, child in node.value.items()
            }
            return replace(node, value=children)
        if isinstance(node.value, list):
            return replace(node, value=[self.written(each, within) for each in node.value])
        if not isinstance(node.value, str):
            return node
        if read := WHOLE_VARIABLE.fullmatch(node.value):
            return self._value(node, read[1].split(".")[1:], within)
        if within == "schedule" and _ANY_READ.search(node.value):
            fix = "Write '{{ vars.name }}' alone, or work the value out in the job."
            self._problems.append(Problem(node.position, "a schedule takes no expressions", fix))
        return node

    def _value(self, node: Node, path: list[str], within: str | None) -> Node:
        names = entries(self._variables)
        if path[0] not in names:
            fix = suggest(path[0], names, "variables")
            self._problems.append(Problem(node.position, f"vars has no '{path[0]}'", fix))
            return broken(node.position, node.key_position)
        found = entries(get(self._variables, *path[:-1])).get(path[-1])
        if found is not None and (within == "schedule" or _means_the_same(found, within)):
            return _node_of(found.plain(), node)
        return node


def _is_block(key: str, node: Node) -> bool:
    """Not an activity that happens to have such an id."""
    if key in ("when", "schedule"):
        return literal(node, "type") not in list(TYPE_BY_NAME)
    return key == "maps"


def _means_the_same(value: Node, within: str | None) -> bool:
    """Whether the literal does what the expression would.

    Null would count as absent, text in braces would be evaluated, a map would be merged into job
    data key by key, and a condition takes no literal but true and false.
    """
    if value.value is None or is_computed(value) or within == "when":
        return False
    if within == "maps" and isinstance(value.value, dict):
        return False
    return all(_means_the_same(each, None) for each in members(value).values())
