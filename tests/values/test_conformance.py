"""Results recorded from HotMesh's evaluator."""

import copy
import json
from pathlib import Path

import pytest

from mesh.flow.values.base import MISSING
from tests.values.support import FakeScope, check

CASES = json.loads((Path(__file__).parents[1] / "conformance" / "pipes.json").read_text("utf-8"))
TRANSCENDENTAL = ("sin", "cos", "tan", "exp", "log")


def matches(actual, expected, tolerance):
    if type(expected) in (int, float):
        error = tolerance * abs(expected)
        return type(actual) in (int, float) and abs(float(actual) - expected) <= error
    if type(actual) is not type(expected):
        return False
    if type(expected) is list:
        return len(actual) == len(expected) and all(
            matches(a, b, tolerance) for a, b in zip(actual, expected, strict=True)
        )
    if type(expected) is dict:
        return actual.keys() == expected.keys() and all(
            matches(actual[key], expected[key], tolerance) for key in expected
        )
    return actual == expected


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_recorded_result(case):
    data = copy.deepcopy(case.get("input", {}))
    value, _ = check(case["expr"])
    result = value.evaluate(FakeScope(data))
    name = case["name"]
    inexact = name.startswith("math.") and any(word in name for word in TRANSCENDENTAL)
    assert matches(result, MISSING if case.get("missing") else case["expected"], 1e-15 * inexact)
    assert data == case.get("input", {})
