"""What compiling reports: problems, and the references for the flow checker."""

import pytest

from mesh.flow.values.base import MISSING, ExpressionError
from tests.values.support import POSITION, FakeScope, check, compiled, fold, pipe


@pytest.mark.parametrize(
    ("source", "message", "fix"),
    [
        ("{{ chrage.output.data.id }}", "unknown name 'chrage'", "'charge'"),
        ("{{ total }}", "unknown name 'total'", "input.total"),
        ("{{ charge.output.id }}", "no 'output.id'", "charge.output.data.id"),
        ("{{ charge.output.date }}", "no 'output.date'", "charge.output.data.date"),
        ("{{ charge.ouptut.data.id }}", "no 'ouptut.data'", "charge.output.data.id"),
        ("{{ job.total }}", "no 'total'", "job.data.total"),
        ("{{ send-mail.output.data.id }}", "'send-mail'", "send_mail"),
        ("{{ index + 1 }}", "both an activity's id and a built-in", "rename"),
        ("{{ input | lenght }}", "unknown filter 'lenght'", "'length'"),
        ("{{ input | map('uper') }}", "unknown filter 'uper'", "'upper'"),
        ("{{ input | map(atribute='a') }}", "needs a filter's name", "attribute="),
        ("{{ input | selectattr('a', 'equals', 1) }}", "unknown test", "'equalto'"),
        ("{{ input | replace('a') }}", "missing a required argument", "replace(old, new"),
        ("{{ input is defnied }}", "unknown test", "'defined'"),
        ("{{ input.name.upper() }}", "no methods", "| upper"),
        ("{{ len(input) }}", "unknown function 'len'", "| length"),
        ("{{ string.padstart('a', 2) }}", "unknown function", "string.padStart"),
        ("{{ string.trim('a', 2) }}", "too many arguments", "string.trim(text)"),
        ("{{ zip(*input) }}", "spread", "each argument"),
        ("{{ input.a && input.b }}", "cannot read", "'and'"),
        ("{{ input.a input.b }}", "unexpected", "docs"),
        ("{{ input.a", "never closed", "}}"),
        ("{{ 'a }}", "never closed", "'"),
        ("{{ }}", "empty", "literal"),
        ("{% if input.a %}x{% endif %}", "statements", "if test else"),
        ("{@math.ad}", "unknown function 'math.ad'", "'math.add'"),
        ("{@string.length}", "unknown function", "'array.length'"),
        (pipe([{}], ["{@object.freeze}"]), "object.freeze is not supported", "plain JSON"),
        (pipe([1], [2]), "must start with a function", "row before"),
        (pipe("{t1.output.data.a}"), "a row of a pipe is a list", "brackets"),
        (pipe(), "list of rows", "rows such as"),
        (pipe(pipe([1]), {"@reduce": [["{$item}"]]}), "no collection", "[collection, seed]"),
        ({"@pipe": [[1]], "other": 1}, "only key", "its own"),
        ({"@reduce": [[1]]}, "row of a pipe", "@pipe"),
    ],
)
def test_a_mistake_is_reported_and_throws_if_run(source, message, fix):
    value, (problem,) = check(source, ["t1", "charge", "send-mail", "index"])
    assert (problem.position, problem.severity) == (POSITION, "error")
    assert message in problem.message
    assert fix in problem.fix
    with pytest.raises(ExpressionError, match=r"flow\.yaml:7:3"):
        value.evaluate(FakeScope())


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        ("{chrage.output.data.id}", "'charge'"),
        ("{charge.output.id}", "{charge.output.data.id}"),
        ("{$self.data.id}", "{$self.output.data.id}"),
        ("{$job.total}", "{$job.data.total}"),
        ("{input.id}", "{{ input.id }}"),
        ("{$output}", "input"),
        ('{"a": 1}', "literal braces"),
        ("{t1.output.data.a}-{t1.output.data.b}", "{{ a }}-{{ b }}"),
        ("{t1.output.data.rows[0]}", "{t1.output.data.rows.0}"),
    ],
)
def test_a_bad_reference_is_reported_and_missing(source, fix):
    value, (problem,) = check(source)
    assert fix in problem.fix
    assert value.evaluate(FakeScope()) is MISSING


@pytest.mark.parametrize("source", ["{$app.id}", "{t1.settings.a}", "{$self.errors.a}"])
def test_accepted_and_missing(source):
    assert compiled(source).evaluate(FakeScope()) is MISSING


def test_a_dropped_nested_pipe_is_a_warning():
    value, (problem,) = check(pipe([1], pipe([2])))
    assert (problem.severity, value.evaluate(FakeScope())) == ("warning", 1)


def test_every_problem_is_found_in_one_pass():
    _, problems = check({"a": "{{ x + y | nope }} {{ z }}", "b": pipe(["{@no}", "{@nor}"])})
    assert len(problems) == 6


OUTPUT = "output.data"


@pytest.mark.parametrize(
    ("source", "references"),
    [
        ("{t1.output.data.rows.0.id}", [("t1", OUTPUT, ("rows", 0, "id"), True)]),
        ("{$self.input.data.a}", [(None, "input.data", ("a",), True)]),
        ("{t1.output.metadata.$error.code}", [("t1", "output.metadata", ("$error", "code"), True)]),
        ("{{ input.a[0]['b c'] }}", [(None, "input", ("a", 0, "b c"), False)]),
        ("{{ output.a[index].b }}", [(None, OUTPUT, ("a",), False), (None, "index", (), False)]),
        ("{{ t1 is defined }}", [("t1", None, (), True)]),
        (
            "{{ t1.error | default(job.data.a) }}",
            [("t1", "error", (), True), (None, "job.data", ("a",), False)],
        ),
        (fold("{$job.data.a}", 0, ["{$item.b}"]), [(None, "job.data", ("a",), True)]),
    ],
)
def test_references(source, references):
    found = compiled(source).references
    assert [(r.activity, r.part, r.path, r.guarded) for r in found] == references


@pytest.mark.parametrize(
    ("text", "guarded"),
    [
        ("t1.output.data is defined and t1.output.data.a", [True, True]),
        ("t1.output.data is defined or t1.output.data.a", [True, False]),
        ("t1.output.data is not defined or t1.output.data.a", [True, True]),
        ("t1.output.data is defined and charge.output.data.a", [True, False]),
        ("input.a.b if input.a is defined and 1 else input.a", [True, True, False]),
        ("input.a if input.a is undefined else input.a + input.b", [True, False, True, False]),
        ("input.a | upper | default('')", [False]),
    ],
)
def test_guards(text, guarded):
    assert [r.guarded for r in compiled(f"{{{{ {text} }}}}").references] == guarded
