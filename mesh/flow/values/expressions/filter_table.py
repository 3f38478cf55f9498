"""The tables of filters and tests."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from mesh.flow.values.base import MISSING
from mesh.flow.values.functions.registry import Call
from mesh.flow.values.run import shorten
from mesh.flow.values.terms import Mistake, suggestion
from mesh.jsondata import Json


@dataclass(frozen=True)
class Filter:
    """A filter or a test."""

    name: str
    summary: str
    call: Callable[..., Json]
    """Takes the `Run`, the value before the `|` or `is`, and then the arguments."""
    cost: int
    selects: bool
    """It builds no text, list or object, so the size of its result needs no check."""

    @cached_property
    def signature(self) -> inspect.Signature:
        parameters = list(inspect.signature(self.call).parameters.values())[2:]
        return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])

    @property
    def usage(self) -> str:
        text = str(self.signature) if self.signature.parameters else ""
        for value, word in ((None, "null"), (False, "false"), (True, "true"), (MISSING, "missing")):
            text = text.replace(repr(value), word)
        return self.name + text.replace("/, ", "").replace(", /", "")


class Table(dict[str, Filter]):
    def __init__(self, noun: str) -> None:
        self.noun = noun

    def add(
        self, names: str, summary: str, *, cost: int = 2, selects: bool = False
    ) -> Callable[[Call], Call]:
        """Register under each of the space-separated names."""

        def register(call: Call) -> Call:
            for name in names.split():
                self[name] = Filter(name, summary, call, cost, selects or self.noun == "test")
            return call

        return register

    def find(self, name: str, positional: int, named: Iterable[str]) -> Filter:
        """The entry, if it takes these arguments. Raises `Mistake`."""
        if name not in self:
            fix = suggestion(name, self, "see docs/functions.md")
            raise Mistake(f"unknown {self.noun} '{shorten(name)}'", fix)
        entry = self[name]
        try:
            entry.signature.bind(*[None] * positional, **dict.fromkeys(named))
        except TypeError as error:
            raise Mistake(f"the {self.noun} {name}: {error}", f"write {entry.usage}") from None
        return entry


FILTERS = Table("filter")
TESTS = Table("test")
