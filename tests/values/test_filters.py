"""No filter, test or operator merges, drops or invents a value in silence."""

import json
import re
from decimal import ROUND_DOWN, Decimal, localcontext
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesh.flow.values.base import ExpressionError
from mesh.flow.values.expressions import call_checks  # noqa: F401  (it fills the tables)
from mesh.flow.values.expressions.filter_table import FILTERS
from tests.values.support import FakeScope, check, evaluate, same

DATA = {
    "price": "25",
    "mark": "-",
    "key": "a",
    "big": 1.2345678912345e18,
    "rows": [{"sku": "ab", "n": 1}, {"sku": "AB", "n": 2}, {"sku": "ab", "n": 3}],
}

# An expression, and its result as JSON.
RIGHT = r"""
19.99 | round(2, 'floor')                         → 19.99
0.29 | round(2, 'floor')                          → 0.29
1.1 | round(2, 'ceil')                            → 1.1
-19.991 | round(2, 'floor')                       → -20
-0.001 | round(2)                                 → 0
[2.675, 1.015, 0.605, 0.125] | map('round', 2)    → [2.68, 1.02, 0.6, 0.12]
[0.605, -0.605] | map('round', 2, 'half_up')      → [0.61, -0.61]
12345678901234.56 | round(2, 'floor')             → 12345678901234.56
9007199254740993 | round(-1, 'ceil')              → 9007199254741000
10000000000000000001 | round(-1, 'ceil')          → 10000000000000000010
1e300 | round(100)                                → 1e300
[0.1 + 0.2, 0.3 - 0.1, 1.1 * 3, 0.3 / 0.1]        → [0.3, 0.2, 3.3, 3]
[0.3 // 0.1, 0.3 % 0.1, 1.1 ** 2, 10 ** -2]       → [3, 0, 1.21, 0.01]
[1 / 3 * 3, -(1 / 49) * 49, 10 / 12 * 6]          → [1, -1, 5]
[0.1 + 0.2 == 0.3, 19.99 is divisibleby 0.01]     → [true, true]
(19.99 * 100) | int                               → 1999
(1.1 * 3) | round(2, 'ceil')                      → 3.3
(1000 * (1 + 0.05 / 365) ** 3650) | round(2)      → 1648.66
[4 ** 0.5, (-1) ** 9223372036854775809]           → [2, -1]
[9007199254740993 * 1.0, 9007199254740993 + 0.25] → [9007199254740993, 9007199254740993]
(2 ** 64 + 1) % 10                                → 7
[[5 * 3 ** 50, 3600] | min, 3 ** 50]              → [3600, 7.178979876918526e23]
'12345678901234567890123' | float                 → 1.2345678901234568e22
[10 ** 30, 6.02e23 * 2]                           → [1e30, 1.204e24]
[input.big + 1, input.big | int]                  → [1234567891234500001, 1234567891234500000]
[input.big, -input.big] | map('abs') | map('int') → [1234567891234500000, 1234567891234500000]
[0.1, 0.2] | sum                                  → 0.3
([0.1] * 10) | sum(start=0.01)                    → 1.01
[1e20, 0.01, -1e20] | sum                         → 0.01
[9007199254740993, 1.0, true] | sum               → 9007199254740995
['1_000', ' +12 ', '-4.9', '1e3'] | map('int')    → [1000, 12, -4, 1000]
['\uff11\uff12', '007', '1e-99999999999999999999'] | map('int') → [12, 7, 0]
['9007199254740993.9', '0.99999999999999999999'] | map('int') → [9007199254740993, 0]
['0xff', 'f_f'] | map('int', base=16)             → [255, 255]
['x', '', null, [], 'Infinity'] | map('int', -1)  → [-1, -1, -1, -1, -1]
['x' | int(null), 'x' | float(default=null)]      → [null, null]
['1_000.5', '.5', '5.', true] | map('float')      → [1000.5, 0.5, 5, 1]
['9007199254740993.0', '6.02e23'] | map('float')  → [9007199254740993, 6.02e23]
number.parseInt('x') | int(7)                     → 7
number.isNaN(math.sqrt(-1))                       → true
number.isNaN(math.sqrt(-1) if input.key else 0)   → true
'%.2f %.2f %.2f' | format(2.675, 1.015, -0.001)   → "2.68 1.02 0.00"
'%.20f %.1f' % (0.1, 9007199254740993)            → "0.10000000000000000000 9007199254740993.0"
'%.2e %.3g %d' | format(2.675, 2.675, 1e23)       → "2.68e+00 2.68 100000000000000000000000"
'{a} %(a)s' | format(a=1, unused=2)               → "{a} 1"
['0' * 3, input.mark * 2]                         → ["000", "--"]
['a', 'A', 'a'] | unique                          → ["a", "A"]
['a', 'A'] | unique(case_sensitive=false)         → ["a"]
input.rows | unique(attribute='sku') | map(attribute='n') → [1, 2]
input.rows | groupby('sku') | map('first')        → ["AB", "ab"]
input.rows | groupby('sku') | map('last') | map('sum', 'n') → [2, 4]
[[[1]], [[true]], [[1.0]]] | groupby(0) | map('first') → [[1], [true]]
[[[{'a': 1}]], [[{'a': 2}]], [[null]]] | groupby(0) | length → 3
['b', 'a', 'B', 'A'] | sort                       → ["a", "A", "b", "B"]
['b', 'a', 'B', 'A'] | groupby(0) | map('first')  → ["A", "a", "B", "b"]
['b', 'a', 'B'] | groupby(0, case_sensitive=true) | map('first') → ["B", "a", "b"]
['b', 'a', 'B'] | groupby(0, case_sensitive=false) | map('last') → [["a"], ["b", "B"]]
input.rows | sort(attribute='sku,n') | map(attribute='n') → [1, 2, 3]
{'b': 1, 'a': 2} | sort                           → ["a", "b"]
{'b': 1, 'a': 2} | join(',')                      → "b,a"
[{'b': 1, 'a': 2} | first, 'abc' | first]         → ["b", "a"]
'12345' | batch(2) | map('join') | join(' ')      → "12 34 5"
'abc' | replace('', '')                           → "abc"
['a', {'k': 'b' 'c'}.k]                           → ["a", "bc"]
'abc' | list | join('-')                          → "a-b-c"
'</script>&\'\u2028' | tojson                     → "\"\\u003c/script\\u003e\\u0026\\u0027\\u2028\""
{'<!--': 1} | tojson(1)                           → "{\n \"\\u003c!--\": 1\n}"
'a/b?c#d' | urlencode                             → "a/b%3Fc%23d"
{'tag': [], 'q': {'a': 'b/'}} | urlencode         → "tag=%5B%5D&q=%7B%22a%22%3A%22b%2F%22%7D"
'abcdefghijkl' | truncate(10)                     → "abcdefghijkl"
'abcdefghijkl' | truncate(10, leeway=0)           → "abcdefg..."
{'a': 'bcdefgh'} | truncate(8)                    → "{\"a\":..."
["don't pay 1,000.50", 'नमस्ते दुनिया'] | map('wordcount') → [3, 2]
[1234 | trim, true | upper, null | string]        → ["1234", "TRUE", "null"]
"""

# An expression, and a part of its error.
REFUSED = r"""
'abc' | int                          → int: cannot read the text 'abc' as a number
'1,000' | int                        → cannot read
'' | int                             → cannot read
'0x1f' | int                         → cannot read
'1__0' | int                         → cannot read
'g' | int(base=16)                   → cannot read
null | int                           → cannot read null
[1] | int                            → cannot read a list
'$9.99' | float                      → float: cannot read the text '$9.99'
'Infinity' | float                   → cannot read
'1e999' | float(0)                   → too large
['1', 'x'] | map('float') | sum      → cannot read the text 'x'
'12345678901234567890123' | int(0)   → past 64 bits
'18446744073709551616' | int         → past 64 bits
'fffffffffffffffff' | int(base=16)   → past 64 bits
10 ** 19 * 2 + 1                     → past 64 bits
9007199254740993 * 9007199254740993  → past 64 bits
-18446744073709551615                → past 64 bits
[18446744073709551615, 2] | sum      → past 64 bits
18446744073709551615 | round(-1)     → past 64 bits
0 ** -1                              → division by zero: 0 ** -1
(-8) ** 0.5 > 1                      → NaN
1e308 * 10 > 1                       → Infinity
number.parseInt('x') > 5             → number.parseInt gave NaN
1 if number.parseFloat('x') else 2   → NaN
input.price * 3                      → '*' would repeat the text '25'
3 * input.price                      → '*' would repeat the text '25'
'%d' | format(19.99)                 → would drop the fraction of the number 19.99
'{name}' | format(name='Ana')        → write %(name)s
{input.key: 1, 'a': 2}               → the key 'a' is given twice
zip([1, 2], ['a', 'b', 'c'])         → the lists have 2 and 3 items
input.rows | sort('n')               → reverse must be true or false, not the text 'n'
[2, 1] | max('n')                    → case_sensitive must be true or false
input.rows | unique('sku')           → case_sensitive must be true or false
{'a': 1} | dictsort('value')         → case_sensitive must be true or false
'abcdef' | truncate(5, '…')          → killwords must be true or false
0 | default(1, 'false')              → boolean must be true or false
'abc' | truncate(5, leeway=-4)       → a leeway of at least 0
'abc' | replace('', 'x')             → at least one character
'vip' | join(',')                    → expected a list, not the text 'vip'
'abc' | replace('b', null)           → expected text, not null
[1, 2] | join(null)                  → expected text, not null
{'a': null} | urlencode              → expected text, not null
['a'] | upper                        → expected text, not a list
"""

# The arguments that each filter needs.
ON_TEXT = {
    **dict.fromkeys(["lower", "upper", "capitalize", "title", "wordcount", "trim", "split"], ""),
    "truncate": "",
    "format": "",
    "urlencode": "",
    "replace": "'a', 'b'",
}
SEEDED = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def rows(table):
    return [re.split(" +→ ", line) for line in table.strip().splitlines()]


@pytest.mark.parametrize(("text", "result"), rows(RIGHT))
def test_the_right_value(text, result):
    # The application may have set a decimal context for its own use.
    with localcontext(prec=3, rounding=ROUND_DOWN):
        assert same(evaluate(f"{{{{ {text} }}}}", **DATA), json.loads(result))


@pytest.mark.parametrize(("text", "cause"), rows(REFUSED))
def test_refused(text, cause):
    with pytest.raises(ExpressionError, match=re.escape(cause)) as raised:
        evaluate(f"{{{{ {text} }}}}", **DATA)
    assert type(raised.value) is ExpressionError


@pytest.mark.parametrize("name", ON_TEXT)
def test_null_is_not_text(name):
    with pytest.raises(ExpressionError, match=f"{name}: expected text, not null"):
        evaluate(f"{{{{ null | {name}({ON_TEXT[name]}) }}}}")


def test_no_other_filter_turns_null_into_a_value():
    accepting = set()
    for name in FILTERS:
        value, problems = check(f"{{{{ null | {name} }}}}")
        try:
            if not problems and value.evaluate(FakeScope()) is not None:
                accepting.add(name)
        except ExpressionError:
            pass
    assert accepting == {"string", "tojson", "escape", "e"}


@pytest.mark.parametrize(
    ("source", "message", "fix"),
    [
        ("{{-input.n}}", "not a minus sign", "{{ -input.n }}"),
        ("owed: {{-1 * input.n }}", "not a minus sign", "{{ -1 * input.n }}"),
        ("{{ input.s in ['paid' \"sent\"] }}", "one text", "comma"),
        ("{{ {'a': 1, 'a': 2} }}", "the key 'a' is given twice", "keep one"),
        ("{{ {1: 1, '1': 2} }}", "the key '1' is given twice", "keep one"),
        ("{{ 1 | round(precision=1, precision=2) }}", "'precision' is given twice", "keep one"),
        ("{{ 12345678901234567890123 }}", "past 64 bits", "quote"),
    ],
)
def test_a_slip_is_found_by_check(source, message, fix):
    _, (problem,) = check(source)
    assert problem.severity == "error"
    assert message in problem.message
    assert fix in problem.fix


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("a {{-1}}", "a1"),
        ("{{ ['a' 'b'] }}", ["ab"]),
        ("{{ 100000000000000000000001 }}", 1.0000000000000001e23),
    ],
)
def test_a_version_deployed_with_a_slip_still_runs(source, result):
    assert check(source)[0].evaluate(FakeScope()) == result


@SEEDED
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.integers(1, 99))
def test_money_agrees_with_whole_cents(cents, quantity):
    data = {"prices": [each / 100 for each in cents], "quantity": quantity}
    first = "input.prices[0]"
    expected = {
        "input.prices | sum": sum(cents) / 100,
        f"{first} * input.quantity": cents[0] * quantity / 100,
        f"({first} * 100) | int": cents[0],
        f"{first} | round(2, 'floor')": cents[0] / 100,
        f"{first} | round(2, 'ceil')": cents[0] / 100,
        f"({first} / 12 * 6) | round(2)": round(Fraction(cents[0], 2)) / 100,
        f"'%.2f' % {first}": str(Decimal(cents[0]).scaleb(-2)),
    }
    assert evaluate({text: f"{{{{ {text} }}}}" for text in expected}, **data) == expected


@SEEDED
@given(
    st.from_regex(r"%[-+ 0#]{0,3}([1-9][0-9]?)?(\.[0-9])?[eEfFgG]", fullmatch=True),
    st.integers(1, 10**7),
    st.sampled_from([0, 1, -1, 1 / 8, 1 / 1024, 1024]),
)
def test_format_is_printf_where_a_float_is_exact(layout, count, unit):
    number = count * unit
    assert evaluate("{{ input.layout % input.n }}", layout=layout, n=number) == layout % number


@SEEDED
@given(st.text(st.sampled_from("<>&'\"\\/u0\u2028é")))
def test_tojson_reads_back_and_cannot_end_a_script(text):
    written = evaluate("{{ input | tojson }}", **{text or "a": [text]})
    assert json.loads(written) == {text or "a": [text]}
    assert not set(written) & set("<>&'\u2028")
