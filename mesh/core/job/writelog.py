"""The write log: how job data came to be, as far as it depends on steps that can be undone.

A retry does such a step again, and it may give another output. Job data must then be what it would
have been with that output in the first place, which `recount` works out from this log.

A leaf of a job map is *dependent* if its step can be undone, or if it reads the output of such a
step, or job data that a dependent leaf wrote. Two tables hold the log:

tracked  For each top-level key that a dependent leaf has read or written: its `value` before that,
         if it had one, and the `dependent` paths under it.
writes   For each run of job maps that touched a tracked key, numbered in order: the dependent
         leaves to work out `again`, with what they can see, and the `values` of the other leaves.
         An undo that reads job data has a row too, to mark its place in the order.

A job with no `undo` logs nothing, and rows whose every write has been overwritten unread are
dropped. So a loop grows the log only while it keeps adding to a dependent value.
"""

from collections.abc import Iterable, Sequence

from mesh.core.job.job import Job
from mesh.flow.model import Activity
from mesh.flow.values.base import Leaf, Path, Reference
from mesh.jsondata import Json, Object

_PRUNE_FROM_ROWS = 32


def overlap(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether one path is the other, or leads to it."""
    return all(a == b for a, b in zip(one, other, strict=False))


def data_read(references: Iterable[Reference]) -> list[Path]:
    """The paths of job data that are read."""
    return [tuple(map(str, each.path)) for each in references if each.part == "job.data"]


def is_dependent(job: Job, activity: Activity, leaf: Leaf) -> bool:
    """For a leaf of a step that cannot be done again itself."""
    undoable = job.graph.undoable
    if any(each.activity in undoable and each.activity != activity.id for each in leaf.references):
        return True
    tracked = job.state.rows("tracked")
    return any(
        overlap(path, written)
        for path in data_read(leaf.references)
        for key in path[:1] or tracked
        if key in tracked
        for written in tracked[key]["dependent"]
    )


def track(job: Job, paths: Iterable[Sequence[str]]) -> None:
    """Keep the value that each path's key has now, unless an earlier one is kept."""
    state, data = job.state, job.state.rows("data")
    for key in [key for path in paths for key in path[:1] or data]:
        if key not in state.rows("tracked"):
            before = {"value": data[key]} if key in data else {}
            state.put("tracked", key, {**before, "dependent": []})


def log_maps(
    job: Job,
    number: int,
    row: Object,
    dependent: Sequence[Leaf],
    computed: Sequence[tuple[Path, Json]],
    others: Sequence[tuple[Path, Json]],
) -> None:
    """Log a run of job maps, before it is merged. `computed` came from the dependent leaves."""
    state = job.state
    reads = data_read(reference for leaf in dependent for reference in leaf.references)
    # A leaf that is missing now may have a value next time.
    may_write = {leaf.path: None for leaf in dependent if leaf.path} | dict(computed)
    track(job, [*reads, *may_write])
    values = [[list(path), value] for path, value in others if path[0] in state.rows("tracked")]
    for path, _ in values:
        _mark(job, path, dependent=False)
    for written in may_write:
        _mark(job, list(written), dependent=True)
    if dependent:
        row = row | {"again": [list(leaf.path) for leaf in dependent]}
        row["reads"] = [list(path) for path in reads]
        row["written"] = [list(path) for path, _ in computed]
        state.put("writes", str(number), row | {"values": values})
    elif values:
        state.put("writes", str(number), {"values": values})
    if len(state.rows("writes")) >= job.head.get("prune_writes_at", _PRUNE_FROM_ROWS):
        _prune(job)
        job.head["prune_writes_at"] = 2 * len(state.rows("writes")) + _PRUNE_FROM_ROWS


def log_undo(job: Job, step_key: str, references: Iterable[Reference]) -> None:
    if reads := data_read(references):
        track(job, reads)
        row = {"undo": step_key, "reads": [list(path) for path in reads]}
        job.state.put("writes", str(job.state.count()), row)


def _mark(job: Job, path: list[str], *, dependent: bool) -> None:
    row = job.state.get("tracked", path[0])
    paths = [each for each in row["dependent"] if each[: len(path)] != path]
    if (paths := [*paths, path] if dependent else paths) != row["dependent"]:
        job.state.put("tracked", path[0], {**row, "dependent": sorted(paths)})


def _prune(job: Job) -> None:
    """From the newest row back, drop each write that was overwritten before anything read it."""
    overwritten: set[Path] = set()

    def is_overwritten(path: Sequence[str]) -> bool:
        return any(tuple(path[:end]) in overwritten for end in range(1, len(path) + 1))

    for number in sorted(job.state.rows("writes"), key=int, reverse=True):
        row = old = job.state.get("writes", number)
        if "undo" not in row:
            values = [[path, value] for path, value in row["values"] if not is_overwritten(path)]
            may_write = [*row.get("written", ()), *filter(None, row.get("again", ()))]
            is_needed = row.get("redoable") or not all(map(is_overwritten, may_write))
            row = {**row, "values": values} if is_needed else {"values": values}
            overwritten.update(tuple(path) for path, _ in values)
            overwritten.update(map(tuple, row.get("written", ())))
        if row == {"values": []}:
            job.state.pop("writes", number)
        elif row != old:
            job.state.put("writes", number, row)
        for read in row.get("reads", ()):
            overwritten = {path for path in overwritten if not overlap(path, read)}
