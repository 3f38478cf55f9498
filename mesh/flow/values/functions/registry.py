"""The table of functions. Each domain's module fills it as it is imported."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from mesh.jsondata import Json

Call = TypeVar("Call", bound=Callable[..., Json])


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    summary: str
    call: Callable[..., Json]
    """Takes the `Run`, then every parameter; an omitted one is `MISSING`."""
    parameters: tuple[str, ...]
    rest: str | None
    """The name of the parameter that takes any number of arguments."""
    cost: int
    selects: bool
    """It builds no text, list, object or date, so the size of its result needs no check."""
    grow: Callable[..., Json] | None = None
    """Like `call`, but it changes its first argument in place; see `mesh.flow.values.reduce`."""

    @property
    def usage(self) -> str:
        names = [*self.parameters, f"…{self.rest}"] if self.rest else self.parameters
        return f"{self.name}({', '.join(names)})"


FUNCTIONS: dict[str, Function] = {}


def function(
    names: str,
    summary: str,
    *,
    cost: int = 3,
    selects: bool = False,
    parameters: tuple[str, ...] | None = None,
) -> Callable[[Call], Call]:
    """Register a function under each of the space-separated names.

    Its parameters are those of its definition, unless `parameters` names them.
    """

    def register(call: Call) -> Call:
        code = call.__code__
        fixed = parameters or code.co_varnames[1 : code.co_argcount]
        has_rest = code.co_flags & inspect.CO_VARARGS and not parameters
        rest = code.co_varnames[code.co_argcount] if has_rest else None
        for name in names.split():
            FUNCTIONS[name] = Function(name, summary, call, fixed, rest, cost, selects)
        return call

    return register


def grows(name: str) -> Callable[[Call], Call]:
    """Register the form of a function that a `@reduce` may use on its own accumulator."""

    def register(call: Call) -> Call:
        FUNCTIONS[name] = replace(FUNCTIONS[name], grow=call)
        return call

    return register
