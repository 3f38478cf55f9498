import pytest

from mesh.flow.values.base import MISSING, Constant, ExpressionError, Maps, MissingValue
from mesh.flow.values.compiler import compile_maps, payload_field, payload_value
from mesh.flow.values.terms import ValueContext
from tests.values.support import POSITION, FakeScope, compiled, maps, node_of, pipe


@pytest.mark.parametrize("source", [None, 5, "a {b}", {"a": [1, {"b": None}]}])
def test_literals_are_constants(source):
    value = compiled(source)
    assert isinstance(value, Constant)
    assert value.value == source


def test_maps_are_maps_even_when_literal():
    assert isinstance(maps({"a": 1}), Maps)
    assert maps(None).evaluate(FakeScope()) == {}


def test_a_missing_value_leaves_its_key_out_and_is_null_in_a_list():
    gone = "{t1.output.data.gone}"
    block = maps({"a": gone, "b": None, "c": [gone, {"d": gone, "e": "{{ input.n }}"}]})
    assert block.evaluate(FakeScope({"n": 1})) == {"b": None, "c": [None, {"e": 1}]}


def test_leaves():
    source = {
        "sla": {"hours": 4, "gone": "{t1.output.data.gone}"},
        "a.b": "{{ input.object }}",
        "list": [{"x": 1}],
        "empty": {},
        "rows[2]": "{{ input.rows }}",
    }
    scope = FakeScope({"object": {"x": 1}, "rows": [1, 2, 3]})
    assert maps(source, job=True).leaves(scope, skip_missing=False) == [
        (("sla", "hours"), 4),
        (("a.b",), {"x": 1}),
        (("list",), [{"x": 1}]),
        (("empty",), {}),
        (("rows",), [1, 2]),
    ]
    assert maps(source).evaluate(scope)["rows[2]"] == [1, 2, 3]


def test_skip_missing_skips_nothing_else():
    block = maps({"a": "{{ input.gone }}", "b": "{{ 1 / input.n }}"})
    assert block.leaves(FakeScope({"n": 1}), skip_missing=True) == [(("b",), 1)]
    with pytest.raises(MissingValue):
        block.leaves(FakeScope({"n": 1}), skip_missing=False)
    with pytest.raises(ExpressionError, match="division by zero"):
        block.leaves(FakeScope({"n": 0}), skip_missing=True)


@pytest.mark.parametrize("source", ["{{ input.a }}", "{t1.output.data.a}", pipe(["{{ input.a }}"])])
def test_a_block_may_be_one_value(source):
    block = maps(source, job=True)
    scope = FakeScope({"a": {"b": {"c": 1}}})
    assert block.evaluate(scope) == {"b": {"c": 1}}
    assert block.leaves(scope, skip_missing=False) == [(("b",), {"c": 1})]
    assert block.leaves(FakeScope(), skip_missing=True) == []
    with pytest.raises(ExpressionError, match="expected an object for maps, not the number 5"):
        block.evaluate(FakeScope({"a": 5}))


@pytest.mark.parametrize(
    ("source", "message"),
    [({"a[_]": {}}, "side fields"), ({"a[-]": 1}, "side fields"), ([1], "a list"), ("x", "text")],
)
def test_bad_maps(source, message):
    context = ValueContext([], [])
    block = compile_maps(node_of(source), context, job=True)
    assert [message in problem.message for problem in context.problems] == [True]
    with pytest.raises(ExpressionError):
        block.leaves(FakeScope(), skip_missing=True)


@pytest.mark.parametrize(
    ("source", "field"),
    [
        ("{$self.hook.data.a.b}", "a.b"),
        ("{{ output.a[0] }}", "a.0"),
        ("{review.hook.data.a}", "a"),
        ("{{ output['a.b'] }}", None),
        ("{{ output }}", None),
        ("{{ output.a | default(1) }}", None),
        ("x{{ output.a }}", None),
        ("{t1.output.data.a}", None),
        ({"k": "{{ output.a }}"}, None),
        ("a", None),
    ],
)
def test_payload_field(source, field):
    assert payload_field(compiled(source)) == field


def test_payload_value():
    value = payload_value(("a", "0"), POSITION)
    assert value.evaluate(FakeScope(parts={(None, "hook.data"): {"a": [5]}})) == 5
    assert value.evaluate(FakeScope()) is MISSING
    assert payload_field(value) == "a.0"
