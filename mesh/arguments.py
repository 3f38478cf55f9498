"""Checking the arguments that callers give, so that a bad one is refused by name."""

import reprlib
from collections.abc import Collection, Iterable
from typing import Any

from mesh.errors import InvalidOption
from mesh.names import did_you_mean


def require(condition: object, name: str, rule: str, value: object) -> None:
    if not condition:
        shown = repr(value[:200]) if isinstance(value, str) else reprlib.repr(value)
        raise InvalidOption(f"{name} must be {rule}, not {shown}")


def require_known(given: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(given):
        if name not in known:
            raise InvalidOption(f"unknown option {name}{did_you_mean(name, known)}")


def is_seconds(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < float("inf")


def is_count(value: Any, least: int = 0) -> bool:
    return type(value) is int and value >= least
