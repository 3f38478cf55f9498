"""One evaluation of a value, and the budget that bounds it.

Values compile to closures that take a `Run`. Whatever takes time or memory in proportion to its
data spends from the budget first, so it is refused before the work is done. Costs are counts and
never times: a value fails or succeeds alike on every machine.
"""

from collections.abc import Callable
from typing import Any

from mesh.flow.values.base import MISSING, Scope
from mesh.jsondata import Json, kind_of
from mesh.limits import MAX_VALUE_BYTES

MAX_COST = 10_000_000
CHARACTERS_PER_UNIT = 16
COPIED_ITEMS_PER_UNIT = 8


class Fault(Exception):
    """Why evaluation cannot go on. It becomes an `ExpressionError` where the source is known."""


class Absent(Fault):
    """Evaluation needs something that is not there. It becomes a `MissingValue`."""


class Run:
    __slots__ = ("frame", "left", "patterns", "result_bytes", "scope")

    frame: list[Json]
    """The variables of the innermost `@reduce`."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.left = MAX_COST
        self.result_bytes = 0
        self.patterns: dict[str, Any] | None = None

    def spend(self, units: int) -> None:
        if units > self.left:
            raise Fault(f"this takes more than the limit of {MAX_COST:,} units of work")
        self.left -= units

    def spend_text(self, characters: int) -> None:
        """Spend for reading or making one text of this length."""
        if characters >= CHARACTERS_PER_UNIT:
            if characters > MAX_VALUE_BYTES:
                raise too_large()
            self.spend(characters // CHARACTERS_PER_UNIT)

    def spend_copy(self, items: int) -> None:
        self.spend(items // COPIED_ITEMS_PER_UNIT)

    def spend_sort(self, items: int, *, numbers: bool) -> None:
        self.spend(items * items.bit_length() // (8 if numbers else 4))


Closure = Callable[[Run], Json]


def constant(value: Json) -> Closure:
    return lambda run: value


def too_large() -> Fault:
    return Fault(f"the value is larger than the limit of {MAX_VALUE_BYTES >> 20} MiB")


def shorten(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[:length] + "…"


def describe(value: Json) -> str:
    """A value in a few words, however large it is."""
    if value is MISSING:
        return "a missing value"
    if type(value) is str:
        return f"the text {shorten(value)!r}"
    if type(value) in (int, float):
        return f"the number {value}"
    return kind_of(value).replace("a Python Date", "a date")


def expected(kind: str, value: Json) -> Fault:
    return Fault(f"expected {kind}, not {describe(value)}")
