"""Forms and errors that few values have."""

from dataclasses import replace

import pytest

from mesh.flow.values.base import MISSING, ExpressionError
from mesh.flow.values.functions.registry import FUNCTIONS
from tests.values.support import FakeScope, check, compiled, evaluate, fold, pipe, same


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("{{ input.gone | default({}) }}", {}),
        ("{{ [0, 2] | map('default', 5, true) | list }}", [5, 2]),
        ("{{ ('1' * 201) | int(7, 2) }}", 7),
        ("{{ [{'a': 1}] | sort }}", [{"a": 1}]),
        ("{{ [string.search('ab', 'b'), string.search('b', 'b')] }}", [1, 0]),
        (fold(["b", "c"], "a", ["{$output}", "{$item}"], ["{@array.concat}"]), "abc"),
        (pipe(["9" * 400], ["{@number.parseInt}"], ["{@number.isFinite}"]), False),
    ],
)
def test_result(source, result):
    assert same(evaluate(source), result)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ [[1], []] | map('first') }}", "found nothing in item 1"),
        ("{{ [1][::0] }}", "cannot be 0"),
        ("{{ '%q' | format(1) }}", "unknown placeholder"),
        ("{{ cron.nextDelay('*' * 201) }}", "expected a cron expression"),
        ("{{ cron.nextDelay('0 0 */30 2 1#5' ~ '') }}", "never matches"),
        ("{{ string.search('a', 'a' * 1001) }}", "longer than 1,000 characters"),
    ],
)
def test_error(source, words):
    with pytest.raises(ExpressionError, match=words):
        evaluate(source)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{t1.eror.code}", "{t1.error.code}"),
        ("{{ String.trim(' a') }}", "string.trim"),
        ("{{ input.rows[1:2, 0] }}", "one of several subscripts"),
        ("{{ '\\ud800' }}", "half of a surrogate pair"),
        (fold([1], 0, ["{t1.output.data.x}"]), "must start with a function"),
    ],
)
def test_mistake(source, words):
    _, (problem,) = check(source)
    assert words in str(problem)


@pytest.mark.parametrize("source", ["{$job}", "{{ job }}"])
def test_the_whole_job(source):
    scope = FakeScope(builtins={"job.data": {"a": 1}, "job.metadata": {"jid": "j"}})
    assert compiled(source).evaluate(scope) == {"data": {"a": 1}, "metadata": {"jid": "j"}}


def test_an_error_without_data_has_an_empty_object():
    value = compiled("{charge.error.data}")
    assert value.evaluate(FakeScope(parts={("charge", "error"): {"code": 500}})) == {}
    assert value.evaluate(FakeScope()) is MISSING


def test_comparing_stops_at_the_depth_of_data():
    def nested():
        value = []
        for _ in range(150):
            value = [value]
        return value

    with pytest.raises(ExpressionError, match="nests deeper"):
        evaluate("{{ input.a == input.b }}", a=nested(), b=nested())


def test_a_defect_in_a_function_is_an_expression_error(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "now", replace(FUNCTIONS["now"], call=lambda run: 1 / 0))
    with pytest.raises(ExpressionError, match="ZeroDivisionError"):
        evaluate("{{ now() }}")
