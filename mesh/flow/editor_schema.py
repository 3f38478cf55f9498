"""The JSON Schema with which editors complete and validate flow files."""

from mesh.flow import document
from mesh.flow.grammar.shapes import WHOLE_VARIABLE
from mesh.jsondata import Object

_COMPUTED = {
    "description": "A reference, an expression or a pipe.",
    "anyOf": [
        {"type": "string", "pattern": r"^\{[\s\S]*\}$|\{\{"},
        {"type": "object", "required": ["@pipe"], "properties": {"@pipe": {"type": "array"}}},
    ],
}
_INCLUDE = {
    "type": "object",
    "required": ["$ref"],
    "properties": {
        "$ref": {"type": "string", "description": "A local file, as in ./other.yaml#/path."}
    },
}
_VARIABLE = {"type": "string", "pattern": f"^{WHOLE_VARIABLE.pattern}$"}


def flow_schema() -> Object:
    definitions: Object = {"computed": _COMPUTED, "include": {"anyOf": [_INCLUDE, _VARIABLE]}}
    app = document.APP.schema(definitions)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "mesh flow",
        "description": "One version of a mesh app: its graphs, activities and transitions.",
        "if": {"required": ["graphs"]},
        "then": app,
        "else": document.DOCUMENT.schema(definitions),
        "definitions": dict(sorted(definitions.items())),
    }
