"""The write log: how job data came to be, as far as it depends on steps that can be undone.

A retry does such a step again, and it may give another output. Job data must then be what it would
have been with that output in the first place, which `recompute` works out from this log.

A leaf of some maps is *dependent* if it reads the result of such a step, or what another dependent
leaf gave. A top-level key of job data is *tracked* once a dependent leaf has read or written it.
The table `tracked` has its value from before that, and `writes` has all that was done to it since.

Where a leaf reads or writes job data as a whole, any key may matter. The head's `tracking` then
says that all are tracked from there on, and whether those that do not exist yet are dependent.

A job with no `undo` logs nothing, and rows whose every write has been overwritten unread are
dropped. So a loop grows the log only while it keeps computing a dependent value from its last one,
and then by what that leaf reads in each round.
"""

from collections.abc import Iterable, Sequence

from mesh.core.format.base import replace
from mesh.core.format.steps import Branch, Output
from mesh.core.format.undo import Derivation, JobMapsRun, Rerun, TrackedKey, UndoMark, Write
from mesh.core.job.job import Job
from mesh.flow.values.base import Leaf, Path, Reference
from mesh.jsondata import Json

_PRUNE_FROM_ROWS = 8


def _overlap(one: Path, other: Path) -> bool:
    """Whether one path is the other, or leads to it."""
    return all(a == b for a, b in zip(one, other, strict=False))


def data_read(references: Iterable[Reference]) -> list[Path]:
    """The paths of job data that are read."""
    return [tuple(map(str, each.path)) for each in references if each.part == "job.data"]


def reads_dependent_data(job: Job, references: Iterable[Reference]) -> bool:
    tracked, any_key = job.state.tracked, job.head.tracking == "all keys, new ones dependent"
    return any(
        (any_key and not (path and path[0] in tracked))
        or any(
            _overlap(path, written)
            for key in path[:1] or tracked
            if key in tracked
            for written in tracked[key].dependent
        )
        for path in data_read(references)
    )


def track(job: Job, paths: Iterable[Path]) -> None:
    """Keep the value that each path's key has now, unless an earlier one is kept."""
    head, data, tracked = job.head, job.state.data, job.state.tracked
    for path in paths:
        if not path and head.tracking == "some keys":
            head.tracking = "all keys"
        for key in path[:1] or data:
            if key not in tracked:
                is_dependent = head.tracking == "all keys, new ones dependent"
                tracked.put(key, TrackedKey(key in data, data.get(key), [(key,)] * is_dependent))


def log_maps(
    job: Job,
    number: int,
    others: Sequence[tuple[Path, Json]],
    rerun: Rerun | None = None,
    again: Sequence[Leaf] = (),
    computed: Sequence[tuple[Path, Json]] = (),
) -> None:
    """Log a run of job maps, before it is merged.

    `again` has the leaves of `rerun`, and `computed` what they gave. `others` came from the rest.
    """
    state = job.state
    # A leaf that is missing now may have a value next time.
    may_write = {leaf.path: None for leaf in again if leaf.path} | dict(computed)
    track(job, [*(rerun.reads if rerun else ()), *may_write])
    if any(not leaf.path and not leaf.is_constant for leaf in again):
        track(job, [()])
        job.head.tracking = "all keys, new ones dependent"
        may_write = dict.fromkeys((key,) for key in state.tracked)
    if job.head.tracking != "some keys":
        track(job, [path for path, _ in others])
    values = [(path, value) for path, value in others if path[0] in state.tracked]
    for path, _ in values:
        _mark(job, path, dependent=False)
    constants = {leaf.path for leaf in again if leaf.is_constant}
    for written in may_write:
        _mark(job, written, dependent=written not in constants)
    if rerun is not None or values:
        state.writes.put(number, JobMapsRun(values, rerun, [path for path, _ in computed]))


def log_derivation(job: Job, number: int, rerun: Rerun) -> None:
    track(job, rerun.reads)
    job.state.writes.put(number, Derivation(rerun))


def log_undo(job: Job, step_key: str, references: Iterable[Reference]) -> None:
    if reads := data_read(references):
        track(job, reads)
        job.state.writes.put(job.state.next_serial(), UndoMark(step_key, reads))


def _mark(job: Job, path: Path, *, dependent: bool) -> None:
    row = job.state.tracked[path[0]]
    paths = [each for each in row.dependent if each[: len(path)] != path]
    if (paths := [*paths, path] if dependent else paths) != row.dependent:
        job.state.tracked.put(path[0], replace(row, dependent=sorted(paths)))


def prune(job: Job) -> None:
    """From the newest row back, drop each write that was overwritten before anything read it, and
    each derivation that nothing can see. This runs only as often as pays for it."""
    state = job.state
    if len(state.writes) < 2 * job.head.writes_kept + _PRUNE_FROM_ROWS:
        return
    cycling = [each.next_round for each in state.parked.values() if isinstance(each, Branch)]
    in_view = _derivations([*state.outputs.values(), *filter(None, cycling)])
    overwritten = _Overwritten()
    for number, old in sorted(state.writes.items(), reverse=True):
        row: Write | None = old
        if isinstance(old, JobMapsRun):
            row = overwritten.what_matters_of(old)
        elif isinstance(old, Derivation) and number not in in_view:
            row = None
        if row is None:
            state.writes.pop(number)
            continue
        if row != old:
            state.writes.put(number, row)
        if isinstance(row, UndoMark):
            overwritten.note_reads(row.reads)
        elif row.rerun is not None:
            in_view |= _derivations(row.rerun.copies.values())
            overwritten.note_reads(row.rerun.reads)
    job.head.writes_kept = len(state.writes)


class _Overwritten:
    """The paths that later rows write before anything reads them."""

    def __init__(self) -> None:
        self._writers: dict[Path, set[str]] = {}
        """Path -> what writes it: "" for a plain value, or a leaf's activity with the outputs that
        it reads. Such a leaf may be missing next time, so it covers only its own earlier runs."""

    def what_matters_of(self, run: JobMapsRun) -> JobMapsRun | None:
        """Then takes in the run's own writes."""
        values = [(path, value) for path, value in run.values if not self._covers(path, "")]
        kept, rerun = JobMapsRun(values), run.rerun
        if rerun is not None:
            paths, writer = [*run.written, *rerun.leaves], f"{rerun.activity} {rerun.visible}"
            if rerun.output is not None or not all(self._covers(path, writer) for path in paths):
                kept = replace(run, values=values)
                self._add(paths, writer)
        self._add([path for path, _ in values], "")
        return kept if values or kept.rerun else None

    def note_reads(self, reads: Iterable[Path]) -> None:
        for read in reads:
            self._writers = {
                path: by
                for path, by in self._writers.items()
                if not (path and _overlap(path, read))
            }

    def _add(self, paths: Iterable[Path], writer: str) -> None:
        for path in paths:
            self._writers.setdefault(path, set()).add(writer)

    def _covers(self, path: Path, writer: str) -> bool:
        starts = (path[:end] for end in range(min(len(path), 1), len(path) + 1))
        return any(self._writers.get(start, set()) & {"", writer} for start in starts)


def rows_behind(output: Output) -> set[int]:
    """Those that have derived some of its data."""
    if (derived := output.derived) is None:
        return set()
    rows = {row for row, _ in derived.keys.values()}
    return rows if derived.whole is None else rows | {derived.whole}


def _derivations(outputs: Iterable[Output]) -> set[int]:
    return {row for output in outputs for row in rows_behind(output)}
