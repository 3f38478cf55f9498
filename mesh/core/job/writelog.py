"""The write log: how job data came to be, as far as it depends on steps that can be undone.

A retry does such a step again, and it may give another output. Job data must then be what it would
have been with that output in the first place, which `recount` works out from this log.

A leaf of some maps is *dependent* if it reads the result of such a step, or what another dependent
leaf gave. Two tables hold the log:

tracked  For each top-level key of job data that a dependent leaf has read or written: its `value`
         before that, if it had one, and the `dependent` paths under it.
writes   Numbered in order. For each run of job maps that touched a tracked key: the dependent
         leaves to work out `again`, with their sources, and the `values` of the other leaves.
         A hook's output maps and a cycle's input have such a row too, which `derives` some keys of
         a cell; the cell names the row and the keys under `derived`. An undo that reads job data
         has a row to mark its place in the order.

A job with no `undo` logs nothing, and rows whose every write has been overwritten unread are
dropped. So a loop grows the log only while it keeps adding to a dependent value, and then by what
that leaf reads in each round.
"""

from collections.abc import Container, Iterable, Sequence

from mesh.core.job.job import Job
from mesh.flow.values.base import Leaf, Path, Reference
from mesh.jsondata import Json, Object

_PRUNE_FROM_ROWS = 8


def overlap(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether one path is the other, or leads to it."""
    return all(a == b for a, b in zip(one, other, strict=False))


def data_read(references: Iterable[Reference]) -> list[Path]:
    """The paths of job data that are read."""
    return [tuple(map(str, each.path)) for each in references if each.part == "job.data"]


def reads_dependent_data(job: Job, references: Iterable[Reference]) -> bool:
    tracked = job.state.rows("tracked")
    return any(
        overlap(path, written)
        for path in data_read(references)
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
    again: Sequence[Leaf],
    computed: Sequence[tuple[Path, Json]],
    others: Sequence[tuple[Path, Json]],
    steady: Container[Path] = (),
) -> None:
    """Log a run of job maps, before it is merged. `computed` came from the leaves in `again`, which
    are dependent unless they are `steady`."""
    state = job.state
    reads = data_read(reference for leaf in again for reference in leaf.references)
    # A leaf that is missing now may have a value next time.
    may_write = {leaf.path: None for leaf in again if leaf.path} | dict(computed)
    track(job, [*reads, *may_write])
    values = [[list(path), value] for path, value in others if path[0] in state.rows("tracked")]
    for path, _ in values:
        _mark(job, path, dependent=False)
    for written in may_write:
        _mark(job, list(written), dependent=written not in steady)
    if again:
        row = row | {"again": [list(leaf.path) for leaf in again]}
        row["reads"] = [list(path) for path in reads]
        row["written"] = [list(path) for path, _ in computed]
        state.put("writes", str(number), row | {"values": values})
    elif values:
        state.put("writes", str(number), {"values": values})


def log_derivation(job: Job, number: int, row: Object, again: Sequence[Leaf]) -> None:
    reads = data_read(reference for leaf in again for reference in leaf.references)
    track(job, reads)
    row = row | {"again": [list(leaf.path) for leaf in again], "reads": list(map(list, reads))}
    job.state.put("writes", str(number), row)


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


def prune(job: Job) -> None:
    """From the newest row back, drop each write that was overwritten before anything read it, and
    each derivation that nothing can see. This runs only as often as pays for it."""
    state = job.state
    if len(state.rows("writes")) < job.head.get("prune_writes_at", _PRUNE_FROM_ROWS):
        return
    cycling = [row["again"]["cell"] for row in state.rows("parked").values() if "again" in row]
    seen = _derivations([*state.rows("cells").values(), *cycling])
    overwritten: set[Path] = set()

    def is_overwritten(path: Sequence[str]) -> bool:
        return any(tuple(path[:end]) in overwritten for end in range(1, len(path) + 1))

    for number in sorted(state.rows("writes"), key=int, reverse=True):
        row = old = state.get("writes", number)
        if "derives" in row:
            row = row if int(number) in seen else {"values": []}
        elif "undo" not in row:
            values = [[path, value] for path, value in row["values"] if not is_overwritten(path)]
            may_write = [*row.get("written", ()), *filter(None, row.get("again", ()))]
            is_needed = row.get("redoable") or not all(map(is_overwritten, may_write))
            row = {**row, "values": values} if is_needed else {"values": values}
            overwritten.update(tuple(path) for path, _ in values)
            overwritten.update(map(tuple, row.get("written", ())))
        if row == {"values": []}:
            state.pop("writes", number)
        elif row != old:
            state.put("writes", number, row)
        seen |= _derivations(row.get("copies", {}).values())
        for read in row.get("reads", ()):
            overwritten = {path for path in overwritten if not overlap(path, read)}
    job.head["prune_writes_at"] = 2 * len(state.rows("writes")) + _PRUNE_FROM_ROWS


def _derivations(cells: Iterable[Object]) -> set[int]:
    return {cell["derived"]["by"] for cell in cells if "derived" in cell}
