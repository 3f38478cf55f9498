import json

import jinja2
import pytest

from mesh.flow.values.base import ExpressionError, MissingValue
from tests.values.support import FakeScope, compiled, evaluate, same

DATA = {
    "n": 7,
    "text": " the quick-brown Fox ",
    "numbers": [3, 1, 2, 3],
    "words": ["b", "A", "a", "C"],
    "object": {"b": 1, "A": 2},
    "rows": [
        {"id": 1, "kind": "x", "ok": True, "size": {"kg": 5}},
        {"id": 2, "kind": "Y", "ok": False, "size": {"kg": 1}},
        {"id": 3, "kind": "X", "ok": True, "size": {"kg": 1}, "tag": "t"},
    ],
}

AS_IN_JINJA = """
n + 2 * 3 - 1; n / 2; n // 2; -n % 3; 2 ** 10; 2 ** -1; 'a' + 'b'; 'ab' * 2; [1] + [2]; [0] * 3
1 < n <= 7; 'a' < 'b'; [1, 2] < [1, 3]; 1 == 1.0; [1, {'a': 2}] == [1, {'a': 2}]; n != 7
2 in numbers; 1 in numbers; 'b' in object; 'ick' in text; 9 not in numbers; [1] in [[1]]
0 or 'x'; [] and 1; not []; 1 if n > 9 else 2 if n > 8 else 3; 'a' ~ n ~ 'b'; (1, 2)
numbers[1:]; numbers[::-1]; numbers[-1]; text[1:4]; numbers.0; rows[n - 6].id; object['b']
numbers | length; object | count; numbers | sum; rows | sum(attribute='size.kg', start=1)
rows | sum(attribute='ok'); [[1], [2]] | sum(start=[]); numbers | first; text | last
rows | map(attribute='id'); words | map('upper'); rows | map(attribute='tag', default='-')
words | map('replace', 'a', 'z'); numbers | select('odd'); numbers | reject('gt', 2)
[0, 1, ''] | select; rows | selectattr('ok'); rows | rejectattr('kind', 'eq', 'x')
rows | selectattr('tag', 'defined'); rows | selectattr('id', 'in', [1, 3]); numbers | select('>', 1)
numbers | join('-'); rows | join(',', attribute='id'); numbers | sort; words | sort
words | sort(true, true); rows | sort(attribute='size.kg,kind'); object | items | sort
rows | sort(attribute='kind', reverse=true); words | unique(false); words | unique(true)
numbers | unique; rows | unique(false, 'kind')
numbers | min; words | max; rows | max(attribute='size.kg')
2.567 | round(2); 2.51 | round(1, 'ceil'); 2.59 | round(1, 'floor'); 1234 | round(-2); -n | abs
'42' | int; '4.9' | int; 'x' | int(5); 'ff' | int(base=16); '1.5' | float; n | string
text | lower; text | upper; text | title; 'aB' | capitalize; text | trim; 'xax' | trim('x')
'aaa' | replace('a', 'b', 2); text | truncate(12); text | truncate(9, true, '!', 0)
text | wordcount; numbers | reverse; 'abc' | reverse
numbers | batch(3); numbers | batch(3, 0); numbers | slice(3)
numbers | slice(3, 0); rows | groupby('kind', case_sensitive=false)
rows | groupby('kind', case_sensitive=true) | map(attribute='grouper')
object | items; object | dictsort; object | dictsort(by='value', reverse=true); object | list
'a b/ü&' | urlencode; {'q': 'a b', 'n': 1} | urlencode; '<a href="x">' | escape
'%s-%05d %.2f%%' | format('a', n, 1.005); '%(a)s' | format(a=1); '%03d' % n; '%s %s' % (1, 2)
n is number; text is string; object is mapping; numbers is sequence; none is none; n is even
n is divisibleby 7; n is in numbers; n is not ge 8; 'a' is lower; range(3); range(9, 0, -4)
'' | default('x', true); '' | d('x'); object.nope | default(boolean=true, default_value=1)
"""


@pytest.mark.parametrize("text", AS_IN_JINJA.strip().replace("\n", "; ").split("; "))
def test_agrees_with_jinja(text):
    theirs = jinja2.Environment().compile_expression(text)(**DATA)
    ours = text
    for name in DATA:
        ours = jinja_name(ours, name)
    assert same(evaluate(f"{{{{ {ours} }}}}", **DATA), json.loads(json.dumps(theirs, default=list)))


def jinja_name(text, name):
    """Put `input.` before each use of a name."""
    tokens = jinja2.Environment().lex(f"{{{{ {text} }}}}")
    words = [f"input.{v}" if (kind, v) == ("name", name) else v for _, kind, v in tokens]
    return "".join(words[1:-1])


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("{{ true == 1 }}", False),
        ("{{ [0] == [false] }}", False),
        ("{{ 1 in [true] }}", False),
        ("{{ [1, true, 1.0, [1], [true], [1]] | unique }}", [1, True, [1], [True]]),
        ("{{ true is number }}", False),
        ("{{ 6 / 3 }}", 2),
        ("{{ 9007199254740993 + 2 }}", 9007199254740995),
        ("{{ 18014398509481986 / 2 }}", 9007199254740993),
        ("{{ 2 ** 64 - 4096 }}", 2**64 - 4096),
        ("{{ 2 ** 64 }}", 2.0**64),
        ("{{ null }}", None),
        ("{{ {'items': 1}.items }}", 1),
        ("{{ {1: 'a'}[1] }}", "a"),
        ("{{ {'a': {'b': '}}'}} }}", {"a": {"b": "}}"}}),
        ("{{ 1 > 2 }}\n", False),
        (" {{ 1 }}", " 1"),
        ("{{ 1 }}{{ 2 }}", "12"),
        ("a {{- 1 -}} b", "a1b"),
        ("{# {{ {'a': [null, true]} }} 100%}", '{# {"a":[null,true]} 100%}'),
        ("item{{ 's' if false }}", "item"),
        ("{{ {'b': 'é', 'a': 1} | tojson }}", '{"b":"é","a":1}'),
        ("{{ [1] | tojson(2) }}", "[\n  1\n]"),
        ("{{ 'a,b,c' | split(',', 1) }}", ["a", "b,c"]),
        ("{{ ' a  b ' | split }}", ["a", "b"]),
        (r"{{ '\ud83d\ude00' | length }}", 1),
        ("{{ zip([1, 2], ['a', 'b']) }}", [[1, "a"], [2, "b"]]),
        ("{{ now() }}", "2024-02-29T13:45:30.250Z"),
        ("{{ date.fromISOString('2024-03-10') < now() }}", False),
        ("{{ input.a.b[0].c is defined }}", False),
        ("{{ input.a[1 + 1][1:].c | default(input.b) | default(4) }}", 4),
        ("{{ array.get([], 1) | default(2) }}", 2),
        ("{{ 1 | default(input.nope) }}", 1),
        ("{{ charge is defined }}", False),
        ("{{ t1.output }}", {"data": {}}),
    ],
)
def test_result(text, result):
    assert same(evaluate(text), result)


def test_names_read_the_scope():
    parts = {
        (None, "output.data"): 1,
        (None, "error"): {"code": 2},
        ("charge", "error"): 3,
        ("charge", "output.metadata"): {"$error": 4},
        ("review", "hook.data"): 5,
    }
    builtins = {"item": 6, "index": 7, "round": 8, "job.data": 9, "job.metadata": {"jid": 10}}
    value = compiled(
        "{{ [output, error.code, charge.error, charge.output.metadata['$error'], review.hook.data,"
        " item, index, round, job.data, job.metadata.jid] }}"
    )
    assert value.evaluate(FakeScope({}, parts, builtins)) == list(range(1, 11))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{ input.nmubers }}", "input.nmubers is missing (did you mean 'numbers'?)"),
        ("{{ input.rows[5].id }}", "input.rows[5] is missing (input.rows has 3 items)"),
        ("{{ input.rows.length }}", "use the filter length"),
        ("{{ input.text.__class__ }}", "input.text.__class__ is missing"),
        ("{{ input.object.keys }}", "input.object.keys is missing"),
        ("x {{ charge.output.data.id }}", "charge.output.data is missing"),
        ("{{ (input.nope + 1) | default(0) }}", "input.nope is missing"),
        ("{{ input.rows | map(attribute='tag') }}", "'tag' is missing from item 0"),
        ("{{ [] | max }}", "max found no item"),
        ("{{ [1 if false] }}", "no 'else'"),
    ],
)
def test_missing(text, cause):
    with pytest.raises(MissingValue) as raised:
        evaluate(text, **DATA)
    assert str(raised.value).startswith("flow.yaml:7:3: {{")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ 'a' + 1 }}", "'+' cannot take the text 'a' and the number 1"),
        ("{{ null > 1 }}", "'>' cannot take null"),
        ("{{ true + 1 }}", "a boolean"),
        ("{{ [1, 'a'] | sort }}", "sort: cannot order"),
        ("{{ ['a'] | sum }}", "sum: expected numbers"),
        ("{{ '%s %s' | format(1) }}", "no value for the placeholder"),
        ("{{ {'a': [1e308 * 10]} }}", "Infinity"),
        ("n = {{ math.sqrt(-1) }}", "NaN"),
        ("{{ string.trim(5) }}", "string.trim: expected text, not the number 5"),
    ],
)
def test_error(text, cause):
    with pytest.raises(ExpressionError) as raised:
        evaluate(text)
    assert type(raised.value) is ExpressionError
    assert str(raised.value).startswith(f"flow.yaml:7:3: {text}: ")
    assert cause in str(raised.value)


def test_data_is_never_evaluated():
    data = {"a": "{{ 7*7 }}", "b": "{t1.output.data.a}", "c": {"@pipe": [[1]]}}
    assert evaluate("{{ input }}", **data) == data
    assert evaluate("{{ input.a }} {{ input.b }}", **data) == "{{ 7*7 }} {t1.output.data.a}"
