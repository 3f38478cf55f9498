"""The checks on JSON that comes from users' code and from outside, and on callers' arguments."""

import pytest

from mesh.arguments import require, require_known
from mesh.errors import InvalidData, InvalidOption
from mesh.jsondata import copy_object, decode_object, encode_object
from mesh.limits import MAX_VALUE_BYTES


def nested(levels):
    value = {}
    for _ in range(levels - 1):
        value = {"a": value}
    return value


class Subclass(dict):
    """Takes the slow way, which inspects every part."""


@pytest.mark.parametrize("kind", [dict, Subclass])
def test_json_survives_unchanged(kind):
    value = {"a": [None, True, 2**64 - 1, 1.5, "é" * 300_000], "b": list(range(600))}
    value |= {"c": value["b"], "d": nested(99)}
    assert copy_object(kind(value), "data") == value


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (list, "must be a JSON object, not a list"),
        (lambda: {"a": [float("nan")]}, "NaN, which is not JSON, at a.0"),
        (lambda: {"a": 2**64}, "an integer past 64 bits at a"),
        (lambda: {"a": [*[0] * 255, 2**64]}, "an integer past 64 bits at a.255"),
        (lambda: {"a": {1}}, "a Python set"),
        (lambda: {1: 2}, "the key 1, which is not text, at its top"),
        (lambda: {"a": "\ud800"}, "a lone surrogate"),
        (lambda: nested(101), "nests deeper than 100 levels under a"),
        (lambda: {"a": ["x" * (1 << 20)] * 65}, "too large as JSON at a.63"),
        (lambda: {"a": ["x" * 500] * 140_000}, "too large as JSON at a;"),
        (lambda: {"a": [["x" * 1000] * 1000] * 70}, "too large as JSON at a.66"),
        (lambda: {"a": "x" * (MAX_VALUE_BYTES - 1000), "b": [0] * 1000}, "too large as JSON at b"),
    ],
)
def test_encoding_refuses_by_path(make, words):
    with pytest.raises(InvalidData, match=words):
        encode_object(make(), "data")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"{", "is not JSON"),
        (lambda: b"[]", "must be a JSON object"),
        (lambda: b'{"a": 18446744073709551616}', "past 64 bits at a"),
        (lambda: b'{"a":' * 101 + b"1" + b"}" * 101, "nests deeper"),
        (lambda: b" " * (MAX_VALUE_BYTES + 1), "the limit is 64 MiB"),
    ],
)
def test_decoding_refuses(make, words):
    with pytest.raises(InvalidData, match=words):
        decode_object(make(), "data")


def test_a_bad_argument_is_refused_by_name():
    with pytest.raises(InvalidOption, match="limit must be a count, not 'x'"):
        require(False, "limit", "a count", "x")
    with pytest.raises(InvalidOption, match=r"unknown option limt; did you mean limit\?"):
        require_known(["limit", "limt"], ["limit"])
