"""What the leaves of a step's maps read, as the write log needs to know and to keep it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from mesh.core.job.job import Job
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
            if self.is_redoable(name) or _reads_derived(cell, reference):
                return True
        return reads_dependent_data(self.job, leaf.references)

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


def _reads_derived(cell: Object, reference: Reference) -> bool:
    if "derived" not in cell or reference.part not in ("output.data", None):
        return False
    is_whole = reference.part is None or not reference.path or cell["derived"].get("whole")
    return bool(is_whole or reference.path[0] in cell["derived"]["keys"])


def _copy(cell: Object, references: Sequence[Reference]) -> Object:
    copy = dict(cell)
    if not any(_reads_derived(cell, reference) for reference in references):
        copy.pop("derived", None)
    for part, field in (("output.data", "data"), ("hook.data", "hook")):
        paths = [r.path if r.part else () for r in references if r.part in (part, None)]
        if field in cell:
            copy[field] = _parts(cell[field], paths)
    return with_derived(copy, {}) if "derived" in copy else copy


def _parts(data: Object, paths: Iterable[Sequence[str | int]]) -> Json:
    keys = {path[0] if path else None for path in paths}
    return data if None in keys else {key: data[key] for key in data if key in keys}


def with_derived(cell: Object, values: Object) -> Object:
    """The cell with these values in place of those that were derived."""
    keys, data = cell["derived"]["keys"], cell["data"]
    return {**cell, "data": {key: data[key] for key in data if key not in keys} | values}
