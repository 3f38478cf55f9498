import json

import pytest

import mesh
from mesh.flow.json_schema.formats import FORMATS
from mesh.flow.load import load_flow, restore_flow
from tests.flow.documents import flow_text, graph_of, one_step, only_problem, problems_of

SECRET, PIN = "hunter2-made-up", 90210417
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
ANY = {"type": "any"}


def flow_with(schema):
    return flow_text(more=f"input: {{schema: {json.dumps(schema)}}}")


def problem(schema, data):
    return graph_of(flow_with(schema)).input_schema.problem(data)


def field(schema):
    return {"properties": {"a": schema}}


@pytest.mark.parametrize(
    ("schema", "value", "rule"),
    [
        ({"type": "integer"}, SECRET, 'text is not of type "integer"'),
        ({"type": ["string", "null"]}, [SECRET], 'a list is not of type "null" or "string"'),
        ({"minLength": 30}, SECRET, "must have a length of at least 30 (minLength)"),
        ({"maxLength": 3}, SECRET, "must have a length of at most 3 (maxLength)"),
        ({"pattern": "^\\d+$"}, SECRET, "must match the pattern ^\\d+$"),
        ({"format": "email"}, SECRET, 'must have the format "email", as in ada@example.com'),
        ({"enum": ["b", 1]}, SECRET, 'must be one of ["b", 1] (enum)'),
        ({"const": {"b": 1}}, {"b": SECRET}, 'must be {"b": 1} (const)'),
        ({"not": {"const": SECRET}}, SECRET, "must not fit the schema under 'not'"),
        (False, SECRET, "the schema allows no value here"),
        ({"minimum": 1e9}, PIN, "must be at least 1000000000.0 (minimum)"),
        ({"maximum": 9}, PIN, "must be at most 9 (maximum)"),
        ({"exclusiveMinimum": 10**9}, PIN, "must be more than 1000000000 (exclusiveMinimum)"),
        ({"exclusiveMaximum": 9}, PIN, "must be less than 9 (exclusiveMaximum)"),
        ({"multipleOf": 2}, PIN, "must be a multiple of 2 (multipleOf)"),
        ({"minItems": 2}, [SECRET], "must have a length of at least 2 (minItems)"),
        ({"maxItems": 0}, [SECRET], "must have a length of at most 0 (maxItems)"),
        ({"uniqueItems": True}, [PIN, PIN], "must not hold the same item twice (uniqueItems)"),
        ({"contains": {"const": 1}}, [SECRET], "must have an item that fits 'contains'"),
        (
            {"contains": {}, "minContains": 2},
            [SECRET],
            "must have 2 or more items that fit 'contains' (minContains)",
        ),
        (
            {"contains": {}, "maxContains": 1},
            [SECRET, PIN],
            "must have 1 or fewer items that fit 'contains' (maxContains)",
        ),
        (
            {"unevaluatedItems": False},
            [SECRET],
            "has items that the schema does not allow (unevaluatedItems)",
        ),
        ({"required": ["c"]}, {"b": SECRET}, '"c" is a required property'),
        ({"dependentRequired": {"b": ["c"]}}, {"b": SECRET}, '"c" is a required property'),
        ({"if": {}, "then": {"required": ["c"]}}, {"b": SECRET}, '"c" is a required property'),
        ({"minProperties": 2}, {"b": SECRET}, "must have 2 or more fields (minProperties)"),
        ({"maxProperties": 0}, {"b": SECRET}, "must have 0 or fewer fields (maxProperties)"),
        (
            {"additionalProperties": False},
            {"b": SECRET},
            'has fields that the schema does not allow: "b" (additionalProperties)',
        ),
        (
            {"unevaluatedProperties": False},
            {"b": SECRET},
            'has fields that the schema does not allow: "b" (unevaluatedProperties)',
        ),
        (
            {"propertyNames": {"enum": ["b"]}},
            {SECRET: 1},
            "a field's name breaks 'propertyNames': must be one of [\"b\"] (enum)",
        ),
        (
            {"anyOf": [{"required": ["c"]}, {"properties": {"b": {"maxLength": 3}}}]},
            {"b": SECRET},
            "fits no alternative of 'anyOf' "
            '("c" is a required property; b: must have a length of at most 3 (maxLength))',
        ),
        (
            {"oneOf": [{"const": 1}, {"anyOf": [{"oneOf": [False]}]}]},
            SECRET,
            "fits no alternative of 'oneOf' (must be 1 (const); "
            "fits no alternative of 'anyOf' (fits no alternative of 'oneOf'))",
        ),
        (
            {"oneOf": [{"type": "string"}, False, {"const": SECRET}]},
            SECRET,
            "must fit just one alternative of 'oneOf', but fits 1, 3",
        ),
    ],
)
def test_a_mismatch_gives_the_path_and_the_rule_but_no_value(schema, value, rule):
    found = problem(field({"items": schema}), {"a": [value]})
    assert found == f"a.0: {rule}"


@pytest.mark.parametrize(
    ("schema", "value", "rule"),
    [
        ({"items": [{}], "additionalItems": False}, [1, SECRET], "at most 1 (additionalItems)"),
        ({"contentEncoding": "base64"}, SECRET, 'encoding "base64"'),
        ({"contentMediaType": "application/json"}, SECRET, 'type "application/json"'),
        ({"dependencies": {"b": ["c"]}}, {"b": SECRET}, '"c" is a required property'),
    ],
)
def test_an_older_drafts_rules_quote_no_value(schema, value, rule):
    found = problem(DRAFT_7 | field(schema), {"a": value})
    assert rule in found
    assert SECRET not in found


def test_a_mismatch_is_one_short_line_whatever_the_names():
    data = {f"\x1b[2J\n{n}" * 1000: 1 for n in range(100)}
    for schema in (False, {"type": "string"}, {"enum": [f"code-{n}" for n in range(1000)]}):
        found = problem({"additionalProperties": schema}, data)
        assert found.isprintable()
        assert len(found) < 300


@pytest.mark.parametrize("draft", [{}, DRAFT_7], ids=["2020-12", "draft-7"])
@pytest.mark.parametrize("name", FORMATS)
def test_standard_formats_are_enforced_on_text(name, draft):
    flow = load_flow(flow_with(draft | field({"format": name})))
    schema = restore_flow(flow.stored).graphs["demo.run"].input_schema
    assert flow.warnings == ()
    assert schema.problem({"a": FORMATS[name]}) is None
    assert schema.problem({"a": 7}) is None
    assert schema.problem({"a": "\\ {(@@ "}).startswith(f'a: must have the format "{name}"')


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("date", "2030-02-30"),
        ("date-time", "2030-01-31T09:00:00"),
        ("email", "Ada <ada@example.com>"),
        ("email", ""),
        ("uri", "example.com"),
    ],
)
def test_text_that_is_close_to_a_format_does_not_fit(name, text):
    assert "format" in problem(field({"format": name}), {"a": text})


@pytest.mark.parametrize("name", ["password", "int32", "binary", "double"])
def test_openapi_formats_are_notes(name):
    schema = field({"format": name})
    assert problems_of(flow_with(schema)) == []
    assert problem(schema, {"a": "?"}) is None


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"format": "emial"}, "Did you mean 'email'?"),
        ({"format": "dateTime"}, "Did you mean 'date-time'?"),
        ({"format": "url"}, "Did you mean 'uri'?"),
        ({"format": "sku"}, "Use 'pattern'"),
        ({"format": "email", "default": ""}, "this default does not have the format 'email'"),
    ],
)
def test_a_format_that_cannot_work_gets_a_warning(schema, words):
    (warning,) = load_flow(flow_with(field(schema))).warnings
    assert words in str(warning)


def test_a_field_may_be_called_format_or_type():
    schema = {"properties": {"format": ANY, "type": {"const": {"type": "any"}}}}
    assert problems_of(flow_with(schema)) == []
    assert problem(schema, {"format": 1, "type": {"type": "any"}}) is None
    assert problem(schema, {"type": {}}).startswith("type: ")


@pytest.mark.parametrize(
    "schema",
    [
        ANY,
        field(ANY),
        field({"type": ["string", "any"]}),
        field({"type": "any", "nullable": True, "required": True}),
        field({"items": ANY, "contains": ANY, "unevaluatedItems": ANY}),
        field({"anyOf": [{"type": "string"}, ANY]}),
        {"additionalProperties": ANY, "patternProperties": {"^a": ANY}},
        {"propertyNames": ANY, "unevaluatedProperties": ANY},
        field({"$ref": "#/$defs/b"}) | {"$defs": {"b": ANY}},
        field({"$ref": "#/components/b"}) | {"components": {"b": {"items": ANY}}},
        DRAFT_7 | field({"items": [ANY]}) | {"dependencies": {"a": ANY}},
    ],
)
def test_the_type_any_takes_every_value(schema):
    flow = load_flow(flow_with(schema))
    found = restore_flow(flow.stored).graphs["demo.run"].input_schema
    assert flow.warnings == ()
    for value in (None, True, 1.5, "b", [None], {"c": 1}):
        assert found.problem({"a": value}) is None


def test_the_type_any_leaves_the_other_rules_in_force():
    schema = field({"type": "any", "required": True, "maximum": 3})
    assert "required" in problem(schema, {})
    assert "maximum" in problem(schema, {"a": 4})


def test_the_type_any_serves_in_every_block():
    schema = "{properties: {b: {type: any}}}"
    worker = (
        f"{{type: worker, topic: w, input: {{schema: {schema}}}, output: {{schema: {schema}}}}}"
    )
    assert problems_of(one_step(worker, more=f"output: {{schema: {schema}}}")) == []


def test_nullable_extends_a_list_of_types():
    assert problem(field({"type": ["string", "number"], "nullable": True}), {"a": None}) is None


@pytest.mark.parametrize(
    ("types", "fix"),
    [
        ("anny", "Did you mean 'any'?"),
        (["string", "int"], "Did you mean 'integer'?"),
        (["string", None], "Write 'null' in quotes."),
    ],
)
def test_an_unknown_type_is_named(types, fix):
    assert only_problem(flow_with(field({"type": types}))).fix == fix


LOGIN = """
id: demo
version: '1'
graphs:
  - subscribes: login
    input: {schema: {properties: {email: {format: email}}}}
    activities:
      start: {type: trigger}
      issue:
        type: worker
        topic: token.issue
        output: {schema: {properties: {token: {format: uuid}}}}
    transitions: {start: [{to: issue}]}
"""


async def test_callers_are_told_the_rule_and_not_the_value():
    workers = mesh.Workers()
    workers.on("token.issue")(lambda data: {"token": SECRET})
    async with mesh.testing.serve(LOGIN, workers) as app:
        with pytest.raises(mesh.InvalidData, match='email: must have the format "email"') as start:
            await app.request("login", {"email": SECRET})
        with pytest.raises(mesh.JobFailed, match=r'422.*token: must have the format "uuid"') as job:
            await app.request("login", {"email": "ada@example.com"})
    assert SECRET not in f"{start.value} {job.value}"
