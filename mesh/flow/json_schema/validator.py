"""JSON Schemas of start data, replies and payloads.

Validation never touches the network, and patterns run in linear time. OpenAPI's `nullable` and
`exclusiveMinimum: true`, and the older `required: true` on a property and `type: any`, mean what
their writers intend.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING
from urllib.parse import unquote

from mesh.flow.json_schema.formats import FORMATS
from mesh.flow.json_schema.mismatches import describe, shorten
from mesh.jsondata import Json, Object

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_HOLD_SCHEMAS = (
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("propertyNames", "unevaluatedProperties", "unevaluatedItems", "contentSchema"),
)
_NAME_SCHEMAS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)


class JsonSchema:
    def __init__(self, document: Json) -> None:
        self.document = document

    @cached_property
    def normalised(self) -> Json:
        """The document in standard JSON Schema."""
        document = copy.deepcopy(self.document)
        # Parents come first, so each sees a child's `required: true` before it is dropped.
        for _, part in all_parts(document):
            # A schema that names its draft keeps that draft's form of exclusive bounds.
            _normalise(part, flags_bounds="$schema" not in document)
        return document

    @cached_property
    def _validator(self) -> Validator:
        parts = [part for _, part in all_parts(self.normalised)]
        # An older draft knows fewer formats: draft 7 would pass over `uuid`.
        names_draft = any("$schema" in part for part in parts)
        formats = {name: format_check(name) for name in FORMATS} if names_draft else None
        return _compile(self.normalised, formats)

    @cached_property
    def _has_defaults(self) -> bool:
        return any("default" in part for _, part in subschemas(self.document))

    def defect(self) -> tuple[Sequence[str | int], str] | None:
        """Where and why the schema itself is invalid."""
        import jsonschema_rs

        try:
            _ = self._validator
        except jsonschema_rs.ValidationError as error:
            return error.instance_path, shorten(error.message, head=75, tail=150)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            return (), shorten(str(error).partition("\n")[0], head=75, tail=150)
        return None

    def problem(self, data: Json) -> str | None:
        import jsonschema_rs

        if self._validator.is_valid(data):
            return None
        try:
            self._validator.validate(data)
        except jsonschema_rs.ValidationError as error:
            return describe(error)
        return None

    def with_defaults(self, data: Object) -> Object:
        filled: Object = self._fill(data, [self.document]) if self._has_defaults else data
        return filled

    def _fill(self, value: Json, schemas: list[Json]) -> Json:
        if not schemas or not isinstance(value, dict | list):
            return value
        parts = [part for part in applying(schemas, self.document) if isinstance(part, dict)]
        if isinstance(value, list):
            inner = [part["items"] for part in parts if isinstance(part.get("items"), dict)]
            return [self._fill(item, inner) for item in value]
        filled = dict(value)
        for name, inner in properties(parts).items():
            if name in value:
                filled[name] = self._fill(value[name], inner)
            else:
                self._add_default(filled, name, inner)
        return filled

    def _add_default(self, filled: Object, name: str, schemas: list[Json]) -> None:
        for part in applying(schemas, self.document):
            if isinstance(part, dict) and "default" in part:
                # A default is filled in too, but through no `$ref`: a recursive one would not end.
                direct = JsonSchema(_without_references(part))
                filled[name] = direct._fill(copy.deepcopy(part["default"]), [direct.document])
                return


def _compile(schema: Json, formats: dict[str, Callable[[str], bool]] | None = None) -> Validator:
    import jsonschema_rs

    return jsonschema_rs.validator_for(
        schema,
        offline=True,
        pattern_options=jsonschema_rs.RegexOptions(),
        validate_formats=True,
        formats=formats,
        email_options=jsonschema_rs.EmailOptions(allow_display_text=False),
    )


@cache
def format_check(name: str) -> Callable[[str], bool]:
    """Tells whether a text has this standard format."""
    return _compile({"format": name}).is_valid


def all_parts(root: Json) -> list[tuple[tuple[str, ...], Object]]:
    """The subschemas, and those that only a `$ref` marks as such, as under `components`."""
    found = list(subschemas(root))
    seen = {id(part) for _, part in found}
    for _, part in found:
        reference = part.get("$ref")
        if isinstance(reference, str) and reference.startswith("#/"):
            target = _pointed_at(reference, root)
            if id(target) not in seen:
                inner = subschemas(target, _pointer_keys(reference))
                new = [(path, each) for path, each in inner if id(each) not in seen]
                seen.update(id(each) for _, each in new)
                found.extend(new)
    return found


def subschemas(
    schema: Json, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Object]]:
    """Each schema object in a document with its path, outermost first."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    for keyword, held in schema.items():
        if keyword in _NAME_SCHEMAS and isinstance(held, dict):
            for name, part in held.items():
                yield from subschemas(part, (*path, keyword, name))
        elif keyword in _HOLD_SCHEMAS and isinstance(held, list):
            for index, part in enumerate(held):
                yield from subschemas(part, (*path, keyword, str(index)))
        elif keyword in _HOLD_SCHEMAS:
            yield from subschemas(held, (*path, keyword))


def applying(schemas: list[Json], root: Json, through: Sequence[str] = ("allOf",)) -> list[Json]:
    """These schemas, and all that they bring in by `$ref` or by the keywords in `through`."""
    found, seen = list(schemas), set()
    for part in found:
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            if isinstance(part.get("$ref"), str):
                found.append(_pointed_at(part["$ref"], root))
            for held in (part[keyword] for keyword in through if keyword in part):
                found.extend(held if isinstance(held, list) else [held])
    return list({id(part): part for part in found}.values())


def properties(parts: list[Object]) -> dict[str, list[Json]]:
    """The schemas that these parts give for each property."""
    found: dict[str, list[Json]] = {}
    for part in parts:
        if isinstance(part.get("properties"), dict):
            for name, schema in part["properties"].items():
                found.setdefault(name, []).append(schema)
    return found


def _pointed_at(reference: str, root: Json) -> Json:
    if reference != "#" and not reference.startswith("#/"):
        anchored = (part for _, part in subschemas(root) if part.get("$anchor") == reference[1:])
        return next(anchored, True)
    part = root
    for key in _pointer_keys(reference):
        members = {str(n): item for n, item in enumerate(part)} if isinstance(part, list) else part
        part = members.get(key, True) if isinstance(members, dict) else True
    return part


def _pointer_keys(reference: str) -> tuple[str, ...]:
    keys = reference.split("/")[1:]
    return tuple(unquote(key).replace("~1", "/").replace("~0", "~") for key in keys)


def _without_references(schema: Object) -> Object:
    schema = copy.deepcopy(schema)
    for _, part in list(subschemas(schema)):
        part.pop("$ref", None)
    return schema


def _normalise(part: Object, *, flags_bounds: bool) -> None:
    if isinstance(part.get("required"), bool):
        del part["required"]
    required = part.get("required", [])
    for name, (schema,) in properties([part]).items():
        marked = isinstance(schema, dict) and schema.get("required") is True
        if marked and isinstance(required, list) and name not in required:
            part["required"] = required = [*required, name]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if flags_bounds and isinstance(part.get(flag), bool) and bound in part:
            limit = part.pop(bound)
            part[flag if part.pop(flag) else bound] = limit
    types = part["type"] if isinstance(part.get("type"), list) else [part.get("type")]
    if "any" in types:
        del part["type"]
    if part.get("nullable") is True:
        if isinstance(part.get("type"), str | list) and "null" not in types:
            part["type"] = [*types, "null"]
        if isinstance(part.get("enum"), list) and None not in part["enum"]:
            part["enum"] = [*part["enum"], None]
