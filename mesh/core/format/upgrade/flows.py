"""Upgrading a stored flow from format 1, which did not record its activities' places."""

from mesh.flow.compile.wiring import wire
from mesh.flow.source.node import get, items, literal
from mesh.flow.source.python_data import from_python
from mesh.flow.stored import place_rows
from mesh.jsondata import Object


def upgrade_flow(stored: Object) -> Object:
    """The same flow in format 2. The argument is not changed.

    Its jobs hold join counts that rest on the places which the compiler of format 1 worked out.
    Today's compiler gives the same ones, and tests/flow/test_places.py fails if that changes.
    """
    graphs = items(get(from_python(stored["app"], "app", []), "graphs"))
    places = {literal(each, "subscribes"): place_rows(wire(each, []).places) for each in graphs}
    # In format 1, `places` meant positions in the source files.
    return stored | {"format": 2, "positions": stored["places"], "places": places}
