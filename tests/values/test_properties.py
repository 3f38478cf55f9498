"""Whatever is written gives a problem, an `ExpressionError` or JSON, and changes no data."""

import copy
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesh.flow.values.base import MISSING, ExpressionError
from mesh.flow.values.expressions import call_checks  # noqa: F401  (it fills the tables)
from mesh.flow.values.expressions.filter_table import FILTERS, TESTS
from mesh.flow.values.functions.registry import FUNCTIONS
from mesh.jsondata import encode_object
from tests.values.support import FakeScope, check, fold, pipe

DATA = {
    "null": None,
    "yes": True,
    "zero": 0,
    "minus": -2,
    "half": 2.5,
    "big": 2**64 - 1,
    "huge": -1e308,
    "empty": "",
    "text": "é 12%s",
    "date": "2024-02-29",
    "list": [1, "a", None, [2], {"a": 1}],
    "rows": [{"a": 2}, {"a": 1}],
    "object": {"a": [1], "2": None},
}
CELLS = [
    *(f"{{t1.output.data.{key}}}" for key in [*DATA, "gone"]),
    *("{@symbol.NaN}", "{@symbol.posInfinity}", "{@symbol.date}"),
]
OPERANDS = [*(f"input.{key}" for key in DATA), "'a'", "[]", "1e999", "math.sqrt(-1)", "[[1], []]"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "~", "==", "<", "in", "and", "or"]
SEEDED = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def assert_sound(value, data):
    before = copy.deepcopy(data)
    try:
        result = value.evaluate(FakeScope(data))
    except ExpressionError as error:
        # A cause is a Python exception that no function expected.
        assert error.__cause__ is None, (str(error), data)
    else:
        assert result is MISSING or encode_object({"result": result}, "the result")
    assert data == before


def assert_source_is_sound(source):
    assert_sound(check(source)[0], copy.deepcopy(DATA))


@pytest.mark.parametrize("domain", sorted({name.rpartition(".")[0] for name in FUNCTIONS}))
def test_every_function_with_every_kind_of_argument(domain):
    distinct = {f.call: f for name, f in FUNCTIONS.items() if name.rpartition(".")[0] == domain}
    for function in distinct.values():
        count = 2 if function.rest else min(2, len(function.parameters))
        for cells in itertools.product(CELLS, repeat=count):
            value, _ = check(pipe([*cells, *cells[::-1]], [f"{{@{function.name}}}"]))
            assert_sound(value, DATA)


def test_every_filter_test_and_operator_with_every_kind_of_operand():
    texts = [f"input.a {operator} input.b" for operator in OPERATORS]
    for joint, table in (("|", FILTERS), ("is", TESTS)):
        for name in {entry.call: name for name, entry in reversed(table.items())}.values():
            texts += [f"input.a {joint} {name}({', '.join(['input.b'] * n)})" for n in range(4)]
    operands = [*DATA.values(), "a", [], [[1], []], float("inf"), float("nan")]
    for text in texts:
        value, problems = check(f"{{{{ [{text}] }}}}")
        for a, b in () if problems else itertools.product(operands, repeat=2):
            assert_sound(value, {"a": a, "b": b})


def compound(inner):
    arguments = st.lists(inner, max_size=3).map(", ".join)
    return st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("({} | {}({}))".format, inner, st.sampled_from(sorted(FILTERS)), arguments),
        st.builds("({} | map('{}'))".format, inner, st.sampled_from(sorted(FILTERS))),
        st.builds("({} | select('{}', {}))".format, inner, st.sampled_from(sorted(TESTS)), inner),
        st.builds("{}({})".format, st.sampled_from(sorted(FUNCTIONS)), arguments),
        st.builds("({} if {})".format, inner, inner),
        st.builds("{}[{}]".format, inner, inner),
        st.builds("{}[{}:{}]".format, inner, inner, inner),
        st.builds("{{{}: [{}]}}".format, inner, arguments),
    )


@SEEDED
@given(st.recursive(st.sampled_from(OPERANDS), compound, max_leaves=6))
def test_generated_expressions(text):
    assert_source_is_sound(f"{{{{ {text} }}}}")


@SEEDED
@given(st.lists(st.sampled_from([*"{}[]()'\"\\.,:|%@$-*1 \n", "{{", "}}", "t1", "is", "if"])))
def test_generated_text(pieces):
    for template in ("%s", "{%s}", "{{%s}}"):
        assert_source_is_sound(template % "".join(pieces))


cells = st.lists(st.sampled_from([*CELLS, "{$item}", "{$output}", "{$key}", 1, []]), max_size=3)
function_rows = st.builds(
    lambda name, rest: [f"{{@{name}}}", *rest], st.sampled_from(sorted(FUNCTIONS)), cells
)


def pipes(inner):
    rows = st.lists(function_rows | inner, max_size=3)
    return st.builds(lambda first, rest: pipe(first, *rest), cells, rows) | st.builds(
        lambda source, rest: fold(source, [], *rest), st.sampled_from(CELLS), rows
    )


@SEEDED
@given(st.recursive(cells.map(pipe), pipes, max_leaves=5))
def test_generated_pipes(source):
    assert_source_is_sound(source)
