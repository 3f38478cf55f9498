"""`undo: true` on an await: a child that completes hands its undos over to its parent.

They join the parent's stack, and hold all that they need, so the child may expire. The await's own
entry has no task: it is there for a retry to do the await again.

That starts a new child. Steps of the old one that were not undone are *standing*: the new child
*inherits* their results, and takes those in place of running the steps twice. Their undos stay with
the parent, whatever the new child does. If they succeed later, the child's retry does those steps.
"""

from collections.abc import Iterable, Sequence

from mesh.core.format.base import replace
from mesh.core.format.codec import encode
from mesh.core.format.job import JobHead
from mesh.core.format.steps import Located, RetryRule
from mesh.core.format.undo import FromChild, HandedUndo, StandingResult, StepOfJob, UndoEntry
from mesh.core.job.job import Job
from mesh.core.keys import digest
from mesh.flow.compile.routing import retry_to_json
from mesh.jsondata import Object


def has_undo(entry: UndoEntry) -> bool:
    """Whether there is a task to run, or a failure to report, when its turn comes."""
    return entry.task is not None or entry.error is not None


def latest_order(head: JobHead) -> int:
    """The highest order that the job knows of, from itself, its parents or its children."""
    return max(head.order, head.parent.order if head.parent else 0)


def effect_digest(entry: UndoEntry) -> str:
    """Equal for two entries that undo the same effect."""
    return digest(entry.guid, encode(entry.task).decode())


def hand_over(job: Job) -> tuple[HandedUndo, ...]:
    """Empty the stack, for a parent that asked for it. Gives all that it has ever been given."""
    state = job.state
    for entry in filter(has_undo, state.undos.oldest_first()):
        state.handed_over.push(_handed(job, entry))
        if state.undo_positions and entry.guid is not None:
            state.undo_positions.put(effect_digest(entry), None)
    state.undos.clear()
    return tuple(state.handed_over.oldest_first())


def _handed(job: Job, entry: UndoEntry) -> HandedUndo:
    if (child := entry.from_child) is not None:
        return HandedUndo(entry.order, child.of, child.path, entry.task, entry.error, entry.output)
    task, activity = entry.task, job.activity(entry)
    if task is not None and activity.undo is not None:
        retry = RetryRule(**retry_to_json(activity.undo.retry))
        task = replace(task, retry=retry, priority=activity.priority or job.graph.priority)
    of = StepOfJob(job.head.id, entry.activity, entry.address)
    return HandedUndo(entry.order, of, (entry.name,), task, entry.error, entry.output)


def has_more_to_hand_over(job: Job) -> bool:
    """Whether an attempt that the job has abandoned may yet succeed, and need undoing."""
    if job.head.parent is None or not job.head.parent.takes_undos:
        return False
    return any(
        each.step.role.activity in job.graph.undoable for each in job.state.abandoned.values()
    )


def take_over(job: Job, awaiting: Located, undos: Sequence[HandedUndo]) -> None:
    for given in undos:
        entry = UndoEntry(
            awaiting.activity,
            f"{awaiting.address},{job.state.next_serial()}",
            job.turn.now,
            given.order,
            given.task,
            given.error,
            from_child=FromChild(given.of, (awaiting.name, *given.path), awaiting.key),
            output=given.output,
        )
        job.state.undos.push(entry)
        job.head.order = max(job.head.order, given.order)
        # Steps that ran beside the child may be newer than some of its own.
        job.head.undos_unsorted = True


def lose_standing(job: Job, still_standing: Sequence[StandingResult]) -> bool:
    """A parent that adopts this job says which results still stand. True if some no longer do."""
    state, paths = job.state, {each.path for each in still_standing}
    inherited = [each for results in state.inherited.values() for each in results]
    lost = [each for each in inherited if each.path not in paths]
    for result in lost:
        state.undone_elsewhere.put(result.path[0].partition("#")[0], True)
    state.inherited.fill(by_first_name(each for each in inherited if each.path in paths))
    return bool(lost)


def prepare_redos(job: Job, *, rewound: bool) -> None:
    """Decide which awaits are done again, and which results their new children inherit."""
    state, undone = job.state, job.state.undone_elsewhere
    for position, entry in list(state.redos.items()):
        if entry.redo is not None and not has_undo(entry) and entry.key not in undone:
            state.redos.put(position, replace(entry, stands=True))
    # What a rewind runs again is meant to have its effect again.
    standing = [
        StandingResult(entry.from_child.path, entry.output or {})
        for entry in (*state.undos.values(), *state.redos.values())
        if entry.from_child is not None and (not rewound or entry.from_child.awaited_by in undone)
    ]
    state.standing.fill(by_first_name(standing))
    if rewound:
        state.inherited.clear()


def by_first_name(results: Iterable[StandingResult]) -> dict[str, list[StandingResult]]:
    grouped: dict[str, list[StandingResult]] = {}
    for result in results:
        grouped.setdefault(result.path[0], []).append(result)
    return grouped


def inherited_result(job: Job, step: Located) -> Object | None:
    """The result of this step in the child that this job replaces, if it was not undone."""
    results = job.state.inherited.get(step.name)
    return results[0].output if results and len(results[0].path) == 1 else None


def standing_for_child(job: Job, awaiting: Located) -> list[StandingResult]:
    name, state = awaiting.name, job.state
    results = (*state.standing.get(name, ()), *state.inherited.get(name, ()))
    return [StandingResult(each.path[1:], each.output) for each in results if each.path[1:]]
