"""The write log: how job data came to be, as far as it depends on steps that can be undone.

A retry does such a step again, and it may give another output. Job data must then be what it would
have been with that output in the first place, which `recount` works out from this log.

A leaf of some maps is *dependent* if it reads the result of such a step, or what another dependent
leaf gave. These tables hold the log:

tracked  For each top-level key of job data that a dependent leaf has read or written: its `value`
         before that, if it had one, and the `dependent` paths under it.
writes   Numbered in order. A run of job maps that touched a tracked key has the leaves to work out
         `again`, the paths of job data that those `reads` and have `written`, and the `values` of
         its other leaves. It `sees` the cells that a redo replaces, and holds `copies` of what it
         reads from others. If its own step is `redoable`, it names that `cell`.
         A hook's output maps and a cycle's input have such a row too, which `derives` keys of a
         cell. The cell's `derived` gives the row of each key, and of the `whole` if one value gave
         them all. An `undo` that reads job data has a row to mark its place in the order.

Where a leaf reads or writes job data as a whole, any key may matter. `tracking` then says that all
are tracked from there on, and whether those that do not exist yet are dependent.

A job with no `undo` logs nothing, and rows whose every write has been overwritten unread are
dropped. So a loop grows the log only while it keeps computing a dependent value from its last one,
and then by what that leaf reads in each round.
"""

from collections.abc import Iterable, Sequence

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
    tracked, any_key = job.state.rows("tracked"), job.state.get("tracking", "any key written")
    return any(
        (any_key and not (path and path[0] in tracked))
        or any(
            overlap(path, written)
            for key in path[:1] or tracked
            if key in tracked
            for written in tracked[key]["dependent"]
        )
        for path in data_read(references)
    )


def track(job: Job, paths: Iterable[Sequence[str]]) -> None:
    """Keep the value that each path's key has now, unless an earlier one is kept."""
    state, data = job.state, job.state.rows("data")
    any_key = state.get("tracking", "any key written")
    for path in paths:
        if not path and not state.get("tracking", "all"):
            state.put("tracking", "all", True)
        for key in path[:1] or data:
            if key not in state.rows("tracked"):
                before = {"value": data[key]} if key in data else {}
                state.put("tracked", key, {**before, "dependent": [[key]] if any_key else []})


def log_maps(
    job: Job,
    number: int,
    row: Object,
    again: Sequence[Leaf],
    computed: Sequence[tuple[Path, Json]],
    others: Sequence[tuple[Path, Json]],
) -> None:
    """Log a run of job maps, before it is merged. `computed` came from the leaves in `again`."""
    state = job.state
    reads = data_read(reference for leaf in again for reference in leaf.references)
    # A leaf that is missing now may have a value next time.
    may_write = {leaf.path: None for leaf in again if leaf.path} | dict(computed)
    track(job, [*reads, *may_write])
    if any(not leaf.path and not leaf.is_constant for leaf in again):
        track(job, [()])
        state.put("tracking", "any key written", True)
        may_write = dict.fromkeys((key,) for key in state.rows("tracked"))
    if state.get("tracking", "all"):
        track(job, [path for path, _ in others])
    values = [[list(path), value] for path, value in others if path[0] in state.rows("tracked")]
    for path, _ in values:
        _mark(job, path, dependent=False)
    constants = {leaf.path for leaf in again if leaf.is_constant}
    for written in may_write:
        _mark(job, list(written), dependent=written not in constants)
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
    overwritten: dict[Path, set[str]] = {}
    """By what: "" for a value, or the `_source` of a dependent leaf. Such a leaf may be missing
    next time, so it makes only its own earlier runs needless."""

    def is_overwritten(path: Sequence[str], source: str = "") -> bool:
        starts = (tuple(path[:end]) for end in range(min(len(path), 1), len(path) + 1))
        return any(overwritten.get(start, set()) & {"", source} for start in starts)

    for number in sorted(state.rows("writes"), key=int, reverse=True):
        row = old = state.get("writes", number)
        if "derives" in row:
            row = row if int(number) in seen else {"values": []}
        elif "undo" not in row:
            values = [[path, value] for path, value in row["values"] if not is_overwritten(path)]
            may_write, source = [*row.get("written", ()), *row.get("again", ())], _source(row)
            is_needed = not all(is_overwritten(path, source) for path in may_write)
            row = row | {"values": values} if is_needed or "redoable" in row else {"values": values}
            for path, _ in values:
                overwritten.setdefault(tuple(path), set()).add("")
            for path in (*row.get("written", ()), *row.get("again", ())):
                overwritten.setdefault(tuple(path), set()).add(source)
        if row == {"values": []}:
            state.pop("writes", number)
        elif row != old:
            state.put("writes", number, row)
        seen |= _derivations(row.get("copies", {}).values())
        for read in row.get("reads", ()):
            overwritten = {p: by for p, by in overwritten.items() if not (p and overlap(p, read))}
    job.head["prune_writes_at"] = 2 * len(state.rows("writes")) + _PRUNE_FROM_ROWS


def _source(row: Object) -> str:
    return f"{row.get('activity')} {row.get('sees')}"


def rows_behind(cell: Object) -> set[int]:
    """Those that have derived some of its data."""
    derived = cell.get("derived", {"keys": {}})
    return {row for row, _ in derived["keys"].values()} | ({derived.get("whole")} - {None})


def _derivations(cells: Iterable[Object]) -> set[int]:
    return {row for cell in cells for row in rows_behind(cell)}
