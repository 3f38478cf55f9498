"""What the leaves of a step's maps read, as the write log needs to know and to keep it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from mesh.core.job.job import Job
from mesh.core.job.scope import pick
from mesh.core.job.writelog import reads_dependent_data
from mesh.flow.model import Activity
from mesh.flow.values.base import Builtin, Leaf, Reference
from mesh.jsondata import Json, Object

_BUILTINS = frozenset(get_args(Builtin))


@dataclass(frozen=True, slots=True)
class Sources:
    job: Job
    activity: Activity
    sees: dict[str, int]
    own: Object

    def is_dependent(self, leaf: Leaf) -> bool:
        for reference in leaf.references:
            name = self._name(reference)
            if name is None or (cell := self._cell(name)) is None:
                continue
            if self.is_redoable(name) or _derived_read(cell, [reference]):
                return True
        return reads_dependent_data(self.job, leaf.references)

    def reads_derived(self, references: Iterable[Reference]) -> bool:
        cells = ((self._cell(self._name(each) or ""), each) for each in references)
        return any(cell and _derived_read(cell, [reference]) for cell, reference in cells)

    def passed_on(self, leaf: Leaf) -> Object | None:
        """If the leaf only passes derived keys on, the `derived` of those that it gives."""
        if not leaf.is_plain_read or (reference := leaf.references[0]).part != "output.data":
            return None
        derived: Object = (self._cell(self._name(reference) or "") or {}).get("derived", {})
        if not leaf.path and not reference.path:
            return derived or None
        if len(leaf.path) != 1 or len(reference.path) != 1:
            return None
        origin = derived.get("keys", {}).get(reference.path[0])
        return origin and {"keys": {leaf.path[0]: origin}}

    def is_redoable(self, name: str) -> bool:
        """Whether a retry may replace this result. A later round of a loop is a cycle's input."""
        cell = self._cell(name)
        return name in self.job.graph.undoable and cell is not None and "round" not in cell

    def as_row(self, leaves: Sequence[Leaf]) -> Object:
        """All that is needed to work the leaves out again. It holds copies of the parts that they
        read, so that a sum over a thousand replies does not keep those replies."""
        activity, sees, copies = self.activity, {}, {}
        read: dict[str, list[Reference]] = {activity.id: [], activity.place.loop or activity.id: []}
        for reference in (reference for leaf in leaves for reference in leaf.references):
            if name := self._name(reference):
                read.setdefault(name, []).append(reference)
        for name, references in read.items():
            if name != activity.id and self.is_redoable(name):
                sees[name] = self.sees[name]
            elif (cell := self._cell(name)) is not None:
                copies[name] = _copy(cell, references)
        version = self.job.head["version"]
        return {"activity": activity.id, "version": version, "sees": sees, "copies": copies}

    def _name(self, reference: Reference) -> str | None:
        return None if reference.part in _BUILTINS else reference.activity or self.activity.id

    def _cell(self, name: str) -> Object | None:
        if name == self.activity.id:
            return self.own
        cell: Object | None = self.job.state.get("cells", str(self.sees.get(name)))
        return cell


def _derived_read(cell: Object, references: Sequence[Reference]) -> Object:
    """The part of a cell's `derived` that these references read."""
    derived: Object = cell.get("derived", {})
    paths = _paths(references, "output.data") if derived else []
    part = {"keys": _parts(derived["keys"], paths), **pick(derived, "whole")} if paths else {}
    return part if any(part.values()) else {}


def _paths(references: Sequence[Reference], part: str) -> list[Sequence[str | int]]:
    return [each.path if each.part else () for each in references if each.part in (part, None)]


def _copy(cell: Object, references: Sequence[Reference]) -> Object:
    copy = {name: cell[name] for name in cell if name != "derived"}
    for part, field in (("output.data", "data"), ("hook.data", "hook")):
        if field in cell:
            copy[field] = _parts(cell[field], _paths(references, part))
    if derived := _derived_read(cell, references):
        data = copy["data"]
        copy["data"] = {key: data[key] for key in data if key not in derived["keys"]}
        copy["derived"] = derived
    return copy


def _parts(data: Object, paths: Iterable[Sequence[str | int]]) -> Json:
    keys = {path[0] if path else None for path in paths}
    return data if None in keys else {key: data[key] for key in data if key in keys}


def with_derived(cell: Object, values: Mapping[int, Object]) -> Object:
    """The cell with the values that these rows have derived in place of its own."""
    if "derived" not in cell:
        return cell
    data, keys = dict(cell["data"]), dict(cell["derived"]["keys"])
    if (whole := cell["derived"].get("whole")) in values:
        keys |= {key: [whole, key] for key in values[whole]}
    for key, (row, name) in keys.items():
        if name in values.get(row, ()):
            data[key] = values[row][name]
        elif row in values:
            data.pop(key, None)
    return {**cell, "data": data, "derived": cell["derived"] | {"keys": keys}}
