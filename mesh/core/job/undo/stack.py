"""`undo`: a stack of successes, worked off from the top when the job fails or is interrupted."""

from collections.abc import Iterator, Sequence

from mesh.core.format.base import replace
from mesh.core.format.steps import (
    UNDO_SUFFIX,
    Abandoned,
    Branch,
    Item,
    Output,
    RequestStep,
    TaskStep,
    Undoing,
)
from mesh.core.format.undo import Redo, UndoEntry
from mesh.core.format.values import Error, FailedUndo
from mesh.core.job.attempts import attempt, read_request
from mesh.core.job.job import Job
from mesh.core.job.outcome import Outcome
from mesh.core.job.scope import StepScope, inputs_of
from mesh.core.job.steps import close_step
from mesh.core.job.undo import write_log
from mesh.core.job.undo.handover import effect_digest, has_undo, latest_order
from mesh.flow.model import Undo
from mesh.flow.values.base import ExpressionError, Reference
from mesh.jsondata import Object

_FAILED_UNDOS_SHOWN = 10
_ORDERS_PER_MS = 1000


def push(job: Job, entry: UndoEntry) -> int | None:
    """Put an entry on top. Gives its position, or None if the parent has it already.

    A retry runs a step again, under its old key, if the job never took its result and its undo
    failed. If that gives the same undo, it is the same effect, and only one entry is kept.
    """
    undos, positions = job.state.undos, job.state.undo_positions
    if job.head.generation and entry.guid is not None:
        effect = effect_digest(entry)
        if (position := positions.get(effect, 0)) is None:
            return None
        if (earlier := undos.get(position)) and effect_digest(earlier) == effect:
            if _output_of(entry) is None and (_output_of(earlier) or entry.redo is None):
                return position
            undos.put(
                position, UndoEntry(earlier.activity, earlier.address, earlier.at, earlier.order)
            )
        positions.put(effect, len(undos) + 1)
    # The time, but above all that is known to have come before, whatever the routers' clocks say.
    job.head.order = max(job.turn.now * _ORDERS_PER_MS, latest_order(job.head) + 1)
    return undos.push(replace(entry, order=job.head.order, stands=False))


def _output_of(entry: UndoEntry) -> int | None:
    return entry.redo.output if entry.redo else None


def push_undo(job: Job, step: RequestStep, role: Branch | Item, output: Object) -> int | None:
    """Work out now, while its data is at hand, the task that would undo this success."""
    activity, (visible, item) = job.activity(role), inputs_of(job, role)
    each = role.each if isinstance(role, Item) else None
    entry = replace(_entry_for(job, step), redo=Redo(step.request, visible, None, each, item))
    if _is_inherited(step):
        # An ancestor has its undo. The entry is for doing the step, should that undo succeed.
        return push(job, entry)
    write_log.log_undo(job, step.key, references_of(activity.undo))
    own = Output(role.address, job.turn.now, output)
    return push(job, with_task(entry, StepScope(job, activity, visible, own, item)))


def push_late_undo(job: Job, abandoned: Abandoned, output: Object) -> None:
    """For a success whose result the job does not take. It is never done again."""
    step = abandoned.step
    if not _is_inherited(step):
        own = Output(step.role.address, job.turn.now, output)
        scope = StepScope(job, job.activity(step.role), abandoned.visible, own, abandoned.item)
        push(job, with_task(replace(_entry_for(job, step), late=True), scope))


def _is_inherited(step: RequestStep) -> bool:
    return isinstance(step, TaskStep) and step.inherited


def _entry_for(job: Job, step: RequestStep) -> UndoEntry:
    role, guid = step.role, step.guid if job.activity(step.role).type == "worker" else None
    item_digest = role.name.removeprefix(role.key)
    return UndoEntry(role.activity, role.address, job.turn.now, guid=guid, item_digest=item_digest)


def references_of(undo: Undo | None) -> Iterator[Reference]:
    for value in (undo.topic, undo.input, undo.timeout, undo.queue_timeout) if undo else ():
        yield from value.references if value else ()


def with_task(entry: UndoEntry, scope: StepScope) -> UndoEntry:
    undo, parent = scope.current.undo, scope.job.head.parent
    entry = replace(entry, task=None, error=None)
    if undo is None:
        return entry
    if parent is not None and parent.takes_undos:
        entry = replace(entry, output=scope.activity(None, "output.data"))
    try:
        return replace(entry, task=read_request(undo, scope))
    except ExpressionError as error:
        return replace(entry, error=Error(422, str(error)))


def point_undo_at(job: Job, position: int, output: int) -> None:
    """Tell an entry which output holds its result. With `persist`, it may be handed over."""
    if (entry := job.state.undos.get(position)) and entry.redo is not None:
        job.state.undos.put(position, replace(entry, redo=replace(entry.redo, output=output)))


def point_undos_at(job: Job, each: str, output: int, since: int) -> None:
    """The same, for the entries of a finished `each`."""
    for position in range(len(job.state.undos), 0, -1):
        entry = job.state.undos[position]
        if entry.at < since:
            break
        if entry.redo is not None and entry.redo.each == each:
            point_undo_at(job, position, output)


def sort_undos(job: Job) -> None:
    """Put those that children have handed over in their places."""
    if job.head.undos_unsorted:
        job.head.undos_unsorted = False
        entries = sorted(job.state.undos.oldest_first(), key=lambda entry: entry.order)
        for position, entry in enumerate(entries, 1):
            job.state.undos.put(position, entry)


def newest_undo(job: Job) -> UndoEntry | None:
    """The top entry, once those above it that have nothing to undo are out of the way."""
    sort_undos(job)
    while (entry := job.state.undos.top) is not None and not has_undo(entry):
        job.state.undos.pop_top()
        if entry.redo is not None:
            job.state.redos.push(entry)
    return entry


def begin_undo(job: Job, entry: UndoEntry) -> None:
    """Of the top entry."""
    role = Undoing(entry.activity + UNDO_SUFFIX, f"{entry.address},{len(job.state.undos)}")
    if entry.task is not None:
        attempt(job, role, entry.task)
    else:
        record_undo(job, role, Outcome("error", 422, {}, entry.error))


def record_undo(job: Job, step: RequestStep | Undoing, outcome: Outcome) -> None:
    state = job.state
    job.note_outcome(step, outcome)
    if not isinstance(step, Undoing):
        close_step(job, step)
    entry = state.undos.pop_top()
    child = entry.from_child
    if outcome.error is None:
        state.new_guids.put(child.awaited_by if child else entry.key, None)
        if child is not None:
            state.undone_elsewhere.put(child.awaited_by, True)
        if entry.redo is not None:
            state.redos.push(entry)
        return
    # The success still stands: a retry does not repeat it, and may have to undo it later.
    state.redos.push(replace(entry, stands=True))
    where = child.of if child else entry
    failed = FailedUndo(
        job=child.of.job if child else None,
        activity=where.activity,
        address=where.address,
        code=outcome.code,
        message=outcome.error.message[:500],
    )
    note_failed_undos(job, [failed], 1)


def note_failed_undos(job: Job, failed: Sequence[FailedUndo], count: int) -> None:
    """For the job's error, if it gets one. `failed` may be only the first few of `count`."""
    job.head.failed_undos = (*job.head.failed_undos, *failed)[:_FAILED_UNDOS_SHOWN]
    job.head.failed_undo_count += count
