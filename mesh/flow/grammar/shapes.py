"""The pieces from which the grammar is written.

A shape both checks a node and describes itself as JSON Schema, so the checker and editors cannot
disagree. `check` returns a node that the compiler can rely on: what does not fit is replaced by a
broken node, and a misspelt key is renamed to the one that was meant.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from mesh.errors import Problem
from mesh.flow.source.node import Node, broken, entries, get, is_broken, key_position
from mesh.flow.wording import likely, shown, suggest
from mesh.jsondata import Json, Object

NOTES = {
    "title": "A name for people.",
    "description": "A note for people.",
    "settings": "Accepted; has no effect.",
    "persistent": "Accepted; has no effect.",
    "entity": "Accepted; has no effect.",
}
"""Keys that any record may have, beside those that start with `x-`."""

WHOLE_VARIABLE = re.compile(r"\{\{\s*vars((?:\.\w+)+)\s*\}\}")
"""A value that is nothing but the read of a variable. The group is its path."""


def is_computed(node: Node) -> bool:
    """Whether a node is a reference, an expression or a pipe, rather than a literal."""
    if isinstance(node.value, str):
        return "{{" in node.value or (node.value.startswith("{") and node.value.endswith("}"))
    return "@pipe" in entries(node)


def _reject(node: Node, problems: list[Problem], message: str, fix: str | None = None) -> Node:
    if isinstance(node.value, str) and WHOLE_VARIABLE.fullmatch(node.value):
        fix = "Give that variable a value which could stand here, in `vars` or with --set."
    if not is_broken(node):
        problems.append(Problem(node.position, message, fix))
    return broken(node.position, node.key_position)


def _or_include(schema: Object) -> Object:
    return {"anyOf": [*schema.get("anyOf", [schema]), {"$ref": "#/definitions/include"}]}


class Shape(ABC):
    @abstractmethod
    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        """`name` is what messages call the node."""

    @abstractmethod
    def schema(self, definitions: Object) -> Object:
        """Records put themselves in `definitions`, so that each is written once."""


@dataclass(frozen=True)
class Scalar(Shape):
    wanted: str
    json_schema: Object
    accepts: Callable[[Json], object]
    """Gives a false value, or raises `ValueError` with the reason, to refuse."""
    fix: Callable[[Json], str | None] = lambda value: None

    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        value = node.plain()
        try:
            if self.accepts(value):
                return node
            fix = self.fix(value)
        except ValueError as error:
            reason = str(error).rpartition(": ")[2]
            fix = f"{reason[:1].upper()}{reason[1:]}."
        return _reject(node, problems, f"{name} must be {self.wanted}, not {shown(value)}", fix)

    def schema(self, definitions: Object) -> Object:
        return self.json_schema


def choice(*choices: str) -> Scalar:
    return Scalar(
        f"{', '.join(choices[:-1])} or {choices[-1]}",
        {"enum": list(choices)},
        choices.__contains__,
        lambda value: (meant := likely(str(value), choices)) and f"Did you mean '{meant}'?",
    )


@dataclass(frozen=True)
class Computed(Shape):
    """A literal of this shape, or a reference, expression or pipe that gives one."""

    literal: Shape

    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        return node if is_computed(node) else self.literal.check(node, name, problems)

    def schema(self, definitions: Object) -> Object:
        return {"anyOf": [self.literal.schema(definitions), {"$ref": "#/definitions/computed"}]}


@dataclass(frozen=True)
class ListOf(Shape):
    item: Shape
    or_one: bool = False
    at_least_one: bool = False
    example: str | None = None
    nullable: bool = False
    lists_one: bool = False
    """With `or_one`: a single item is made a list."""

    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        if node.value is None and self.nullable:
            return node
        if not isinstance(node.value, list):
            if self.lists_one:
                return Node(
                    [self.item.check(node, name, problems)], node.position, node.key_position
                )
            if self.or_one:
                return self.item.check(node, name, problems)
            message = f"{name} must be a list, not {shown(node.plain())}"
            return _reject(node, problems, message, self.example and f"Write {self.example}.")
        if self.at_least_one and not node.value:
            return _reject(node, problems, f"{name} is empty")
        checked = [self.item.check(item, f"an item of {name}", problems) for item in node.value]
        return replace(node, value=checked)

    def schema(self, definitions: Object) -> Object:
        many: Object = {"type": "array", "items": _or_include(self.item.schema(definitions))}
        if self.at_least_one:
            many["minItems"] = 1
        forms = [self.item.schema(definitions), many] if self.or_one else [many]
        forms += [{"type": "null"}] if self.nullable else []
        return {"anyOf": forms} if len(forms) > 1 else many


@dataclass(frozen=True)
class MapOf(Shape):
    """A map whose keys the user chooses."""

    value: Shape
    key: Scalar | None = None

    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        if not isinstance(node.value, dict):
            return _reject(node, problems, f"{name} must be a map, not {shown(node.plain())}")
        checked = {}
        for key, child in node.value.items():
            if self.key:
                self.key.check(Node(key, key_position(child)), f"a key of {name}", problems)
            checked[key] = self.value.check(child, f"'{key}'", problems)
        return replace(node, value=checked)

    def schema(self, definitions: Object) -> Object:
        values = _or_include(self.value.schema(definitions))
        return {"type": "object", "additionalProperties": values}


@dataclass(frozen=True)
class OrBoolean(Shape):
    """A value of this shape, or true or false."""

    shape: Shape

    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        if isinstance(node.value, bool):
            return node
        if not isinstance(node.value, dict):
            message = f"{name} must be true, false or a map, not {shown(node.plain())}"
            return _reject(node, problems, message)
        return self.shape.check(node, name, problems)

    def schema(self, definitions: Object) -> Object:
        return {"anyOf": [self.shape.schema(definitions), {"type": "boolean"}]}


@dataclass(frozen=True)
class Key:
    shape: Shape
    description: str
    required: bool = False
    aliases: tuple[str, ...] = ()
    nullable: bool = False


@dataclass(frozen=True)
class Record(Shape):
    """A map with known keys. A key whose value is null counts as absent."""

    noun: str
    keys: Mapping[str, Key]
    hints: Mapping[str, str] = field(default_factory=dict)
    """Keys that people expect here, each with what to do instead."""
    patterns: Mapping[str, Key] = field(default_factory=dict)
    unknown_fix: str | None = None
    """The fix for unknown keys that resemble no known one. Only the first of them is reported."""

    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        if not isinstance(node.value, dict):
            needed = [key for key, rule in self.keys.items() if rule.required] or list(self.keys)
            fix = f"Write {{{', '.join(f'{key}: ...' for key in needed[:3])}}}."
            return _reject(node, problems, f"{name} must be a map, not {shown(node.plain())}", fix)
        checked: dict[str, Node] = {}
        understood = True
        for written, child in node.value.items():
            key, rule = self._find(written)
            if rule is None and key not in NOTES and not key.startswith("x-"):
                quiet = self.unknown_fix and not understood
                key, rule = self._unknown(written, node, [] if quiet else problems)
                if rule is None:
                    understood = False
                    checked[key] = broken(child.position)
                    continue
                # The guess may be wrong, so its value gives no message of its own.
                child = rule.shape.check(child, key, [])
            elif rule and child.value is not None:
                child = rule.shape.check(child, f"'{written}'", problems)
            if key in checked:
                message = f"'{written}' repeats '{key}', which is another name for it"
                problems.append(Problem(key_position(child), message, "Keep one of the two."))
            checked[key] = child
        for key, rule in self.keys.items():
            given = checked.get(key)
            empty = given and given.value is None and not (rule.nullable or is_broken(given))
            if rule.required and (given is None or empty):
                if understood or given:
                    message = f"{self.noun} needs '{key}'"
                    problems.append(Problem(key_position(given or node), message, rule.description))
                checked[key] = broken(node.position)
        return replace(node, value=checked)

    def _find(self, written: str) -> tuple[str, Key | None]:
        if written in self.keys:
            return written, self.keys[written]
        for key, rule in self.keys.items():
            if written in rule.aliases:
                return key, rule
        matching = (rule for text, rule in self.patterns.items() if re.fullmatch(text, written))
        return written, next(matching, None)

    def _unknown(self, key: str, node: Node, problems: list[Problem]) -> tuple[str, Key | None]:
        given = {self._find(written)[0] for written in entries(node)}
        names = [name for key, rule in self.keys.items() for name in (key, *rule.aliases)]
        meant = None if key in self.hints else likely(key, [*names, "title", "description"])
        fix = self.hints.get(key) or self.unknown_fix or suggest(key, self.keys, "keys")
        if meant:
            fix = f"Did you mean '{meant}'?"
        position = key_position(entries(node)[key])
        problems.append(Problem(position, f"{self.noun} has no key {shown(key)}", fix))
        return self._find(meant) if meant and self._find(meant)[0] not in given else (key, None)

    def schema(self, definitions: Object) -> Object:
        def described(rule: Key, description: str) -> Object:
            return {"description": description} | _or_include(rule.shape.schema(definitions))

        properties = {note: {"description": text} for note, text in NOTES.items()}
        required = []
        for key, rule in self.keys.items():
            properties[key] = described(rule, rule.description)
            properties |= {name: described(rule, f"The same as `{key}`.") for name in rule.aliases}
            if rule.required:
                names = [{"required": [name]} for name in (key, *rule.aliases)]
                required.append({"anyOf": names} if rule.aliases else names[0])
        patterns = {
            f"^{p}$": described(rule, rule.description) for p, rule in self.patterns.items()
        }
        schema = {
            "type": "object",
            "properties": properties,
            "patternProperties": {"^x-": {}} | patterns,
            "additionalProperties": False,
        } | ({"allOf": required} if required else {})
        name = "-".join(re.findall(r"\w{2,}", re.sub(r"^(an?|the) ", "", self.noun)))
        while definitions.setdefault(name, schema) != schema:
            name += "-other"
        return {"$ref": f"#/definitions/{name}"}


@dataclass(frozen=True)
class OrShort(Shape):
    """A record, or the value of one of its keys alone. `check` gives the record."""

    record: Record
    key: str

    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        if isinstance(node.value, dict):
            return self.record.check(node, name, problems)
        value = self.record.keys[self.key].shape.check(node, name, problems)
        return Node({self.key: value}, node.position, node.key_position)

    def schema(self, definitions: Object) -> Object:
        short = self.record.keys[self.key].shape
        return {"anyOf": [self.record.schema(definitions), short.schema(definitions)]}


@dataclass(frozen=True)
class Variants(Shape):
    """A record whose keys depend on its `type`."""

    noun: str
    records: Mapping[str, Record]

    def check(self, node: Node, name: str, problems: list[Problem]) -> Node:
        if not isinstance(node.value, dict):
            message = f"{self.noun} {name} must be a map, not {shown(node.plain())}"
            return _reject(node, problems, message, "Write {type: ...}.")
        # A misspelt `type` key is left to the record, which reports it.
        key = "type" if "type" in node.value else likely("type", node.value) or "type"
        given = get(node, key)
        if given is None or (key != "type" and str(given.value) not in self.records):
            if not is_broken(node.value.get("type", node)):
                fix = f"The types are: {', '.join(self.records)}."
                message = f"{self.noun} {name} needs 'type'"
                problems.append(Problem(key_position(node), message, fix))
            return broken(node.position, node.key_position)
        kind = str(given.plain())
        if kind not in self.records:
            message = f"there is no {self.noun} type {shown(given.plain())}"
            problems.append(Problem(given.position, message, suggest(kind, self.records, "types")))
            return broken(node.position, node.key_position)
        return self.records[kind].check(node, name, problems)

    def schema(self, definitions: Object) -> Object:
        return {
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"enum": list(self.records), "description": "What it does."}},
            "allOf": [
                {
                    "if": {"required": ["type"], "properties": {"type": {"const": kind}}},
                    "then": record.schema(definitions),
                }
                for kind, record in self.records.items()
            ],
        }
