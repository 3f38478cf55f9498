"""Compiling what a result leads to: retries and transitions."""

import json
import re
from collections.abc import Iterable

from mesh.flow.durations import duration_ms
from mesh.flow.grammar.kinds import CODES_PATTERN, OUTCOMES
from mesh.flow.model import Retry, Transition
from mesh.flow.source.node import Node, entries, get, items, literal, one_or_many
from mesh.flow.values.base import Value
from mesh.flow.values.compiler import compile_value
from mesh.flow.values.terms import ValueContext
from mesh.jsondata import Json, Object

_PENDING, _TIMEOUT = 202, 408
_RETRIED_BY_DEFAULT = ("5xx", 408, 429)
_DEFAULTS = {"delay": 1, "factor": 2, "max_delay": 120, "jitter": 0.2}
_CODE_FORM_DEFAULTS = {"delay": 0.01, "factor": 10, "max_delay": 10, "jitter": 0}


def compile_retry(node: Node | None, default_attempts: int = 3) -> Retry:
    given = {key: value for key in entries(node) if (value := literal(node, key)) is not None}
    by_code = {
        key.lower(): value[0] if isinstance(value, list) else value
        for key, value in given.items()
        if re.fullmatch(CODES_PATTERN, key)
    }
    retries: dict[str, int] = {}
    if not by_code or "attempts" in given or "codes" in given:
        codes = one_or_many(get(node, "codes")) if "codes" in given else _RETRIED_BY_DEFAULT
        count = given.get("attempts", default_attempts) - 1
        retries = {str(code).lower(): count for code in codes}
    settings = (_CODE_FORM_DEFAULTS if by_code and not retries else _DEFAULTS) | given
    retries |= by_code
    delay_ms, max_delay_ms = duration_ms(settings["delay"]), duration_ms(settings["max_delay"])
    return _retry(
        {name: [count, "x"] for name, count in retries.items()},
        delay_ms,
        settings["factor"],
        max_delay_ms if "max_delay" in given else max(max_delay_ms, delay_ms),
        settings["jitter"],
    )


def _retry(
    policy: dict[str, list[Json]], delay_ms: int, factor: float, max_delay_ms: int, jitter: float
) -> Retry:
    # Classes come first, so that a code's own count replaces its class's.
    in_order = sorted(policy, key=str.isdigit)
    attempts = {code: policy[name][0] + 1 for name in in_order for code in _expand_classes([name])}
    return Retry(attempts, delay_ms, factor, max_delay_ms, jitter, policy)


def retry_to_json(retry: Retry) -> Object:
    """For an undo that a child hands to its parent, whose graph does not declare it."""
    names = ("policy", "delay_ms", "factor", "max_delay_ms", "jitter")
    return {name: getattr(retry, name) for name in names}


def retry_from_json(stored: Object) -> Retry:
    return _retry(**stored)


def compile_transition(to: str, node: Node, context: ValueContext) -> Transition:
    on = [str(each) for each in one_or_many(get(node, "on"))]
    on += [str(each) for each in one_or_many(get(node, "conditions", "code"))]
    codes = _expand_classes(each for each in on if each not in OUTCOMES)
    rows = [
        (literal(row, "expected"), actual)
        for row in items(get(node, "conditions", "match"))
        if (actual := get(row, "actual"))
    ]
    when = get(node, "when")
    match_any = len(rows) > 1 and literal(node, "conditions", "gate") == "or"
    otherwise = literal(node, "else", default=False)
    words = [
        "else" if otherwise else "",
        f"on {', '.join(on)}" if on else "",
        _describe(when) if when else "",
        (" or " if match_any else " and ").join(_comparison(*row) for row in rows),
    ]
    return Transition(
        to=to,
        position=node.position,
        on_success=not on or "success" in on or "always" in on,
        on_error="error" in on or "always" in on,
        on_pending=str(_PENDING) in on,
        codes=codes | {_TIMEOUT} if "timeout" in on else codes,
        when=compile_whole(when, context) if when else None,
        match=tuple((expected, compile_value(actual, context)) for expected, actual in rows),
        match_any=match_any,
        otherwise=otherwise,
        label=", ".join(filter(None, words)),
    )


def compile_whole(node: Node, context: ValueContext) -> Value:
    """Compile a condition or a list, without white space around it, which would make it text."""
    if isinstance(node.value, str):
        node = Node(node.value.strip(), node.position)
    return compile_value(node, context)


def _expand_classes(names: Iterable[str]) -> frozenset[int]:
    codes: set[int] = set()
    for name in names:
        hundred = int(name[0]) * 100
        codes.update([int(name)] if name.isdigit() else range(hundred, hundred + 100))
    return frozenset(codes)


def _comparison(expected: Json, actual: Node) -> str:
    return f"{_describe(actual)} == {json.dumps(expected, ensure_ascii=False)}"


def _describe(node: Node) -> str:
    if isinstance(node.value, str):
        return " ".join(re.sub(r"^\{\{?|\}\}?$", "", node.value.strip()).split())
    return "@pipe" if "@pipe" in entries(node) else json.dumps(node.plain(), ensure_ascii=False)
