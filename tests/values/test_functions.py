"""What the recorded cases leave out: mesh's differences, the clock, and failures."""

import uuid

import pytest

from mesh.flow.values.base import ExpressionError
from tests.values.support import NOW_MS, evaluate, fold, pipe, same

NOW = "2024-02-29T13:45:30.250Z"


def call(name, *arguments):
    return evaluate(pipe(list(arguments), [f"{{@{name}}}"]))


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("math.add", [2**53, 1], 2**53 + 1),
        ("math.add", ["1", 2], "012"),
        ("math.multiply", [2**63, 2], 2.0**64),
        ("math.subtract", [[10, 3], 2], 5),
        ("math.round", [0.49999999999999994], 0),
        ("math.pow", [3, 39], 3**39),
        ("number.parseInt", ["9007199254740993"], 2**53 + 1),
        ("number.parseInt", ["0" * 2000 + "7"], 7),
        ("number.toFixed", [0.125, 2], "0.13"),
        ("number.toFixed", [0, 8], "0.00000000"),
        ("number.toExponential", [0, 2], "0.00e+0"),
        ("number.toExponential", [1500], "1.5e+3"),
        ("number.toPrecision", [99.99, 2], "1.0e+2"),
        ("number.toPrecision", [1, 3], "1.00"),
        ("number.toPrecision", [0, 3], "0.00"),
        ("unary.positive", ["0x1f"], 31),
        ("array.length", ["a😀"], 2),
        ("array.lastIndexOf", [[1, 2, 1], 1], 2),
        ("array.lastIndexOf", [[1, 2, 1], 1, -9], -1),
        ("array.indexOf", [[True, 1], 1], 1),
        ("array.splice", [[1, 2, 3], 1], [2, 3]),
        ("array.sort", [["B", "a", "b", "A"]], ["a", "A", "b", "B"]),
        ("object.set", [[1], 2, 3], [1, None, 3]),
        ("object.create", ["a", "{@symbol.undefined}", "b", "{@symbol.date}"], {"b": NOW}),
        ("string.charAt", ["abc", -1], ""),
        ("string.trim", ["\ufeffa\x85"], "a\x85"),
        ("string.replace", ["abc", "b", "$$$&"], "a$bc"),
        ("string.search", ["é٣3", r"\d"], 2),
        ("string.search", ["a" * 5000, "(a+)+b"], -1),
        ("json.stringify", [["{@x}", 1.0], None, "\t"], '[\n\t"{@x}",\n\t1\n]'),
        ("date.now", [], NOW_MS),
        ("date.yyyymmdd", [], "2024-02-29"),
        ("date.toISOXString", [], "20240229134530.250"),
        ("date.getHours", ["2024-03-10T10:00:00+02:00"], 8),
        ("date.setHours", [NOW, 14], NOW_MS + 3_600_000),
        ("date.UTC", [70, 0], 0),
        ("date.parse", ["Thu, 29 Feb 2024 13:45:30 GMT"], NOW_MS - 250),
        ("date.parse", ["Thu Feb 29 2024 14:45:30 GMT+0100 (CET)"], NOW_MS - 250),
        ("date.parse", ["1970"], 0),
        ("string.lastIndexOf", ["abcb", "b", "x"], 3),
        ("date.add", [NOW, "1 year"], "2025-02-28T13:45:30.250Z"),
        ("date.add", [NOW, "-2 months 1h"], "2023-12-29T12:45:30.250Z"),
        ("date.add", [NOW, 30], "2024-02-29T13:46:00.250Z"),
        ("cron.nextDelay", ["0 14 * * *"], 870),
        ("cron.nextDelay", ["*/10 * * * * *"], 10),
        ("cron.nextDelay", ["0 0 14 * * *"], 870),
    ],
)
def test_result(name, arguments, result):
    assert same(call(name, *arguments), result)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("math.divide", [1, 0], "NaN"),
        ("math.pow", [1, "x"], "NaN"),
        ("math.log", [0], "-Infinity"),
        ("array.push", [[], "{@symbol.NaN}"], "NaN"),
        ("math.add", [[1]], "expected a number, not a list"),
        ("number.toFixed", ["1"], "expected a number"),
        ("string.trim", [], "expected text, not a missing value"),
        ("string.repeat", ["a", -1], "at least 0"),
        ("string.search", ["a", "("], "cannot use the pattern"),
        ("json.parse", ["{a"], "is not JSON"),
        ("date.getDay", ["12 monkeys"], "ISO 8601"),
        ("date.add", [NOW, "9999 years"], "years 1 to 9999"),
        ("date.add", [NOW, "soon"], "not a duration"),
        ("cron.nextDelay", ["often"], "not a cron expression"),
    ],
)
def test_error(name, arguments, cause, capfd):
    with pytest.raises(ExpressionError) as raised:
        call(name, *arguments)
    assert str(raised.value).startswith("flow.yaml:7:3: @pipe [")
    assert name in str(raised.value)
    assert cause in str(raised.value)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("Feb 29 2024 1:45 PM", "2024-02-29T13:45:00.000Z"),
        ("February 29, 2024 12:05 AM", "2024-02-29T00:05:00.000Z"),
        ("Feb 29 2024 12:05:01pm GMT+0100", "2024-02-29T11:05:01.000Z"),
        ("29 Feb 2024 13:45 +01:00", "2024-02-29T12:45:00.000Z"),
        ("29 Feb 2024 13:45 GMT+1", "2024-02-29T12:45:00.000Z"),
        ("29 Feb 2024 13:45 UTC-0230", "2024-02-29T16:15:00.000Z"),
        ("29 Feb 2024 13:45 +530", "2024-02-29T08:15:00.000Z"),
        ("29 Feb 2024 13:45 +0100 CET", "2024-02-29T12:45:00.000Z"),
        ("29 Feb 2024 9.5.3 AST", "2024-02-29T13:05:03.000Z"),
        ("29 Feb 2024 13:45 EST", "2024-02-29T18:45:00.000Z"),
        ("29 Feb 2024 13:45:30.25", "2024-02-29T13:45:30.250Z"),
        ("Thu Feb 29 13:45:30 2024 -0800", "2024-02-29T21:45:30.000Z"),
        ("Thursday, 29-Feb-24 13:45:30 GMT", "2024-02-29T13:45:30.000Z"),
        ("1 Feb 60", "1960-02-01T00:00:00.000Z"),
        ("29 Feb 2024 13:45 CET", None),
        ("29 Feb 2024 13:45 PM", None),
        ("29 Feb 2024 13:45 or later", None),
        ("29 Feb 2023 13:45", None),
    ],
)
def test_every_word_of_a_written_date_counts(text, instant):
    parsed = "date.parse(input.text)"
    source = f"{{{{ null if number.isNaN({parsed}) else date.toISOString({parsed}) }}}}"
    assert evaluate(source, text=text) == instant


def test_randomness_comes_from_the_scope():
    source = ["{{ uuid() }}", "{{ uuid() }}", "{@math.random}"]
    first, second, fraction = evaluate(source)
    assert uuid.UUID(first).version == 4
    assert first != second
    assert 0 <= fraction < 1
    assert evaluate(source) == [first, second, fraction]


def test_a_reduce_leaves_its_seed_alone():
    seed = [0]
    source = fold([1, 2], "{t1.output.data.seed}", ["{$output}", "{$item}"], ["{@array.push}"])
    assert evaluate(source, seed=seed) == [0, 1, 2]
    assert seed == [0]


def test_a_reduce_can_push_its_accumulator_onto_itself():
    source = fold([1, 2, 3], [], ["{$output}", "{$output}"], ["{@array.push}"])
    assert evaluate(source) == [[], [[]], [[], [[]]]]


def test_a_reduce_leaves_the_items_alone():
    rows = [[1], [2], [3]]
    source = fold("{t1.output.data.rows}", [], ["{$item}", "{$output}"], ["{@array.concat}"])
    assert evaluate(source, rows=rows) == [3, 2, 1]
    assert rows == [[1], [2], [3]]
