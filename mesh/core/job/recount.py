"""Working job data out again from the write log, once steps that were undone have new outputs."""

from mesh.core.job import writelog
from mesh.core.job.data import Leaves, merge_job_data, with_leaf
from mesh.core.job.job import Job
from mesh.core.job.rows import key_of
from mesh.core.job.scope import RepeatableScope
from mesh.core.job.undo import with_task
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object


def recount(job: Job) -> None:
    """If a job map cannot use a new output, this fails the job and leaves its data alone."""
    state = job.state
    if not job.head.pop("recount", None):
        return
    data = dict(state.rows("data"))
    for key, kept in state.rows("tracked").items():
        data.pop(key, None)
        data |= {key: kept["value"]} if "value" in kept else {}
    redone = {key_of(entry): at for at, entry in state.rows("undos").items() if "redone" in entry}
    row: Object = {}
    try:
        for number in sorted(state.rows("writes"), key=int):
            row = state.get("writes", number)
            if "undo" not in row:
                _write_again(job, row, data)
            elif row["undo"] in redone:
                _plan_undo_again(job, redone.pop(row["undo"]), int(number), data)
        tracked = state.rows("tracked")
        merge_job_data(job, [((key,), data[key]) for key in tracked if key in data])
    except ExpressionError as error:
        where = {"activity": row["activity"]} if "activity" in row else {}
        job.stop("failed", {"code": 422, "message": str(error), **where})
        return
    for key in tracked.keys() - data.keys():
        state.pop("data", key)


def _write_again(job: Job, row: Object, data: Object) -> None:
    leaves = _dependent_leaves(job, row, data) if "again" in row else []
    # A newer version's maps, or a block that is one value, may write other keys than before.
    writelog.track(job, [path for path, _ in leaves])
    for (key, *path), value in (*leaves, *row["values"]):
        data[key] = with_leaf(data.get(key), path, value)


def _dependent_leaves(job: Job, row: Object, data: Object) -> Leaves:
    """A step that can be done again has the maps of the job's version; any other keeps its own."""
    version = row.get("version", job.head["version"])
    graph = job.turn.flow(version).graphs[job.head["topic"]]
    activity = graph.activities.get(row["activity"])
    if activity is None or activity.job is None:
        return []
    cell = job.state.get("cells", str(row["cell"]))
    scope = RepeatableScope(job, graph, activity.id, row["sees"], cell, row["cell"], data)
    only = None if row.get("redoable") else set(map(tuple, row["again"]))
    return activity.job.leaves(scope, skip_missing=row.get("pending", False), only=only)


def _plan_undo_again(job: Job, position: str, seed: int, data: Object) -> None:
    """An undo reads job data as it was just before its step's own maps ran."""
    entry = dict(job.state.get("undos", position))
    item = (entry["index"], entry["item"]) if "each" in entry else None
    own = entry.pop("redone")
    scope = RepeatableScope(job, job.graph, entry["activity"], entry["sees"], own, seed, data, item)
    job.state.put("undos", position, with_task(job, entry, scope))
