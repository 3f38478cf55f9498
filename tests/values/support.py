"""A scope over plain dictionaries, and short ways to compile and run a value."""

import hashlib

import orjson

from mesh.errors import Position
from mesh.flow.source.node import Node
from mesh.flow.values.base import MISSING
from mesh.flow.values.compiler import compile_maps, compile_value
from mesh.flow.values.terms import ValueContext

NOW_MS = 1709214330250  # 2024-02-29T13:45:30.250Z
POSITION = Position("flow.yaml", 7, 3)
ACTIVITIES = ("t1", "charge", "review")


class FakeScope:
    """`data` is both the start data and the output of `t1`."""

    def __init__(self, data=None, parts=None, builtins=None):
        self.now_ms, self.work, self.draws = NOW_MS, 0, 0
        self.parts = {("t1", "output.data"): data or {}, **(parts or {})}
        self.builtins = {"input": data or {}, **(builtins or {})}

    def builtin(self, name):
        return self.builtins.get(name, MISSING)

    def activity(self, activity_id, part):
        return self.parts.get((activity_id, part), MISSING)

    def random_bytes(self, count):
        self.draws += 1
        return hashlib.sha512(str(self.draws).encode()).digest()[:count]


def node_of(value):
    if isinstance(value, dict):
        return Node({key: node_of(child) for key, child in value.items()}, POSITION)
    if isinstance(value, list):
        return Node([node_of(child) for child in value], POSITION)
    return Node(value, POSITION)


def check(source, activities=ACTIVITIES):
    context = ValueContext(activities, [])
    return compile_value(node_of(source), context), context.problems


def compiled(source):
    value, problems = check(source)
    assert problems == []
    return value


def maps(source, job=False):
    context = ValueContext(ACTIVITIES, [])
    value = compile_maps(node_of(source), context, job=job)
    assert context.problems == []
    return value


def evaluate(source, /, **data):
    return compiled(source).evaluate(FakeScope(data))


def pipe(*rows):
    return {"@pipe": list(rows)}


def fold(collection, seed, *rows):
    return pipe([collection, seed], {"@reduce": list(rows)})


def same(actual, expected):
    """Equal as JSON text, which tells 1 from 1.0 and from true."""
    return orjson.dumps(actual) == orjson.dumps(expected)
