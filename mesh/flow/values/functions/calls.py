"""Calling a function, from a pipe or from an expression."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from mesh.errors import Position, Problem
from mesh.flow import cron
from mesh.flow.values.functions.registry import Function
from mesh.flow.values.run import Closure, Fault, Run
from mesh.jsondata import Json

Argument = TypeVar("Argument")


def function_arguments(
    function: Function, given: Sequence[Argument], missing: Argument
) -> list[Argument]:
    """Omitted arguments are missing, and extra ones are dropped."""
    count = len(function.parameters)
    padded = [*given, *[missing] * (count - len(given))]
    return padded if function.rest else padded[:count]


def literal_warnings(function: Function, first: Json, position: Position) -> Iterator[Problem]:
    """What `check` says about a first argument that the flow spells out."""
    if function.name == "cron.nextDelay" and type(first) is str:
        yield from cron.warnings(first, position)


def call_closure(function: Function, closures: Sequence[Closure]) -> Closure:
    call, name = function.call, function.name

    def call_any(run: Run) -> Json:
        arguments = [closure(run) for closure in closures]
        try:
            return call(run, *arguments)
        except Fault as fault:
            raise Fault(f"{name}: {fault}") from None

    if len(closures) != 2:
        return call_any
    first, second = closures

    def call_two(run: Run) -> Json:
        left, right = first(run), second(run)
        try:
            return call(run, left, right)
        except Fault as fault:
            raise Fault(f"{name}: {fault}") from None

    return call_two
