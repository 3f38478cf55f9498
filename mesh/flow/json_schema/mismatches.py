"""Why data does not fit a JSON Schema: the path and the rule, and never a value.

The validator's own messages quote the data, which may hold a password. So a message is built from
the schema, the names of fields, and the kind of value alone.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from mesh.flow.json_schema.formats import FORMATS
from mesh.jsondata import Json, kind_of

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MAX_ALTERNATIVES = 4
_MAX_DEPTH = 2

# For each keyword, the rule. {} stands for the keyword's setting in the schema.
_RULES = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have a length of at least {}",
    "maxLength": "must have a length of at most {}",
    "minItems": "must have a length of at least {}",
    "maxItems": "must have a length of at most {}",
    "additionalItems": "must have a length of at most {}",
    "minProperties": "must have {} or more fields",
    "maxProperties": "must have {} or fewer fields",
    "minContains": "must have {} or more items that fit 'contains'",
    "maxContains": "must have {} or fewer items that fit 'contains'",
    "const": "must be {}",
    "enum": "must be one of {}",
    "contentEncoding": "must be in the encoding {}",
    "contentMediaType": "must be of the media type {}",
}
# Rules whose details are left out, since they may hold a value or, under `not`, equal it.
_FIXED_RULES = {
    "not": "must not fit the schema under 'not'",
    "contains": "must have an item that fits 'contains'",
    "uniqueItems": "must not hold the same item twice (uniqueItems)",
    "unevaluatedItems": "has items that the schema does not allow (unevaluatedItems)",
    "falseSchema": "the schema allows no value here",
}


def describe(error: ValidationError, start: int = 0, depth: int = 0) -> str:
    """`start` is the number of the path's keys that an enclosing message has already given."""
    path = ".".join(_printable(str(key)) for key in error.instance_path[start:])
    rule = _rule(error, depth)
    return f"{shorten(path)}: {rule}" if path else rule


def _rule(error: ValidationError, depth: int) -> str:
    keyword, details = error.kind.name, error.kind.as_dict()
    match keyword:
        case "required":
            return f"{_json(details['property'])} is a required property"
        case "type":
            types = " or ".join(map(_json, details["types"]))
            return f"{kind_of(error.instance)} is not of type {types}"
        case "pattern" if "pattern" in details:
            return f"must match the pattern {shorten(_printable(details['pattern']))}"
        case "format":
            name = details["format"]
            example = f", as in {FORMATS[name]}" if name in FORMATS else ""
            return f"must have the format {_json(name)}{example}"
        case "additionalProperties" | "unevaluatedProperties":
            names = shorten(", ".join(map(_json, details["unexpected"][:20])))
            return f"has fields that the schema does not allow: {names} ({keyword})"
        case "propertyNames":
            return f"a field's name breaks 'propertyNames': {_rule(details['error'], depth + 1)}"
        case "anyOf" | "oneOf":
            return _alternatives(error, details["context"], depth)
    if keyword in _RULES:
        return f"{_RULES[keyword].format(*map(_json, details.values()))} ({keyword})"
    return _FIXED_RULES.get(keyword, f"breaks the rule '{keyword}'")


def _alternatives(error: ValidationError, failures: list[list[ValidationError]], depth: int) -> str:
    """`failures` has the errors of each alternative, so it is empty for one that fits."""
    keyword = error.kind.name
    if fitting := [str(number) for number, errors in enumerate(failures, 1) if not errors]:
        numbers = shorten(", ".join(fitting))
        return f"must fit just one alternative of '{keyword}', but fits {numbers}"
    rule = f"fits no alternative of '{keyword}'"
    if depth >= _MAX_DEPTH:
        return rule
    start = len(error.instance_path)
    causes = [describe(errors[0], start, depth + 1) for errors in failures[:_MAX_ALTERNATIVES]]
    more = "; ..." if len(failures) > _MAX_ALTERNATIVES else ""
    return f"{rule} ({'; '.join(causes)}{more})"


def _json(setting: Json) -> str:
    return shorten(_printable(json.dumps(setting, ensure_ascii=False, default=str)))


def _printable(text: str) -> str:
    text = shorten(text)
    return text if text.isprintable() else repr(text)[1:-1]


def shorten(text: str, head: int = 60, tail: int = 60) -> str:
    """Cut out the middle: a message starts with the part at fault and ends with the cause."""
    return text if len(text) <= 2 * tail + 5 else f"{text[:head]} ... {text[-tail:]}"
