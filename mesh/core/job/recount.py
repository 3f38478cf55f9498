"""Working job data out again from the write log, once steps that were undone have new outputs."""

from collections import deque

from mesh.core.job import writelog
from mesh.core.job.data import Leaves, as_object, deriving_maps, merge_job_data, with_leaf
from mesh.core.job.job import Job
from mesh.core.job.rows import Step, key_of
from mesh.core.job.scope import RepeatableScope
from mesh.core.job.sources import with_derived
from mesh.core.job.undo import with_task
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object


def recount(job: Job) -> None:
    """If some maps cannot use a new output, this fails the job and leaves its data alone."""
    state = job.state
    if "recount" not in job.head:
        return
    data = dict(state.rows("data"))
    for key, kept in state.rows("tracked").items():
        data.pop(key, None)
        data |= {key: kept["value"]} if "value" in kept else {}
    redone = {key_of(entry): at for at, entry in state.rows("undos").items() if "redone" in entry}
    derived = _Derived(job)
    row: Object = {}
    try:
        for number in sorted(map(int, state.rows("writes"))):
            row = state.get("writes", str(number))
            if "derives" in row:
                derived.put(number, as_object(_dependent_leaves(job, number, data, derived)))
            elif "undo" not in row:
                leaves = _dependent_leaves(job, number, data, derived)
                # A newer version's maps, or a block that is one value, may write other keys.
                writelog.track(job, [path for path, _ in leaves])
                for (key, *path), value in (*leaves, *row["values"]):
                    data[key] = with_leaf(data.get(key), path, value)
            elif row["undo"] in redone:
                _plan_undo_again(job, redone.pop(row["undo"]), number, data)
        for position in redone.values():
            _plan_undo_again(job, position, state.count(), data)
        tracked = state.rows("tracked")
        merge_job_data(job, [((key,), data[key]) for key in tracked if key in data])
    except ExpressionError as error:
        where = {"activity": row["activity"]} if "activity" in row else {}
        job.stop("failed", {"code": 422, "message": str(error), **where})
        return
    for key in tracked.keys() - data.keys():
        state.pop("data", key)
    for key, branch in list(state.rows("parked").items()):
        if "again" in branch:
            state.put("parked", key, derived.branch(branch))
    job.ready = deque(derived.branch(each) if "again" in each else each for each in job.ready)
    del job.head["recount"]


class _Derived:
    """The new values of outputs that maps gave, by the number of their row."""

    def __init__(self, job: Job) -> None:
        self._state = job.state
        self._values: dict[int, Object] = {}
        self._cells: dict[int, list[str]] = {}
        for key, cell in job.state.rows("cells").items():
            for row in writelog.rows_behind(cell):
                self._cells.setdefault(row, []).append(key)

    def put(self, number: int, values: Object) -> None:
        self._values[number] = values
        for key in self._cells.get(number, ()):
            self._state.put("cells", key, self.cell(self._state.get("cells", key)))

    def cell(self, cell: Object) -> Object:
        return with_derived(cell, self._values)

    def branch(self, branch: Step) -> Step:
        """One that is on its way back to a loop."""
        again = branch["again"]
        cell = self.cell(again["cell"] | {"data": again["data"]})
        return {**branch, "again": {"data": cell.pop("data"), "cell": cell}}


def _dependent_leaves(job: Job, number: int, data: Object, derived: _Derived) -> Leaves:
    """A step that can be done again has the maps of the job's version; any other keeps its own."""
    row = job.state.get("writes", str(number))
    if "again" not in row:
        return []
    version = row.get("version", job.head["version"])
    graph = job.turn.flow(version).graphs[job.head["topic"]]
    activity = graph.activities.get(row["activity"])
    if activity is None:
        return []
    maps = deriving_maps(activity) if "derives" in row else activity.job
    if maps is None:
        return []
    copies = {name: derived.cell(cell) for name, cell in row.get("copies", {}).items()}
    own = copies.get(row["activity"]) or job.state.get("cells", str(row["cell"]))
    scope = RepeatableScope(job, graph, row["activity"], row["sees"], own, number, data)
    scope.copies = copies
    only = None if row.get("redoable") else set(map(tuple, row["again"]))
    return maps.leaves(scope, skip_missing=row.get("pending", False), only=only)


def _plan_undo_again(job: Job, position: str, seed: int, data: Object) -> None:
    """An undo reads job data as it was just before its step's own maps ran."""
    entry = dict(job.state.get("undos", position))
    item = (entry["index"], entry["item"]) if "each" in entry else None
    own = entry.pop("redone")
    scope = RepeatableScope(job, job.graph, entry["activity"], entry["sees"], own, seed, data, item)
    job.state.put("undos", position, with_task(job, entry, scope))
