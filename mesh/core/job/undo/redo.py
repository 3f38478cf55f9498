"""When a job is retried, the steps that were undone are done again first, oldest first.

Each repeats its request. The new result takes the old one's place, and `recompute` then puts job
data right. It takes no transition: the branches that followed it are kept.
"""

from contextlib import suppress

from mesh.core.format.base import replace
from mesh.core.format.events import Succeeded
from mesh.core.format.job import Ending
from mesh.core.format.steps import Branch, ItemResult, Output, Redoing, RequestStep
from mesh.core.format.undo import Redo, UndoEntry
from mesh.core.job.attempts import attempt
from mesh.core.job.data import merge_job_data
from mesh.core.job.job import Job
from mesh.core.job.outcome import Outcome, failure
from mesh.core.job.scope import StepScope
from mesh.core.job.steps import close_step
from mesh.core.job.undo.handover import take_over
from mesh.core.job.undo.recompute import recompute
from mesh.core.job.undo.sources import reads_derived
from mesh.core.job.undo.stack import push, references_of, sort_undos, with_task
from mesh.core.job.undo.write_log import data_read, log_maps
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object


def redo_next(job: Job) -> bool:
    """Begin the next step to do again. False when none is left."""
    while (entry := job.state.redos.top) is not None:
        if job.head.paused or job.verdict is not None:
            return True
        if entry.redo is not None and entry.redo.output is not None and not entry.stands:
            role = Redoing(entry.activity, entry.address, entry.redo.visible, entry.item_digest)
            if refused := attempt(job, role, entry.redo.request):
                _note_redo(job, role, refused)
            return True
        job.state.redos.pop_top()
        if entry.stands:
            # It is not done again, and may yet be undone.
            _keep_result(job, entry)
        elif entry.redo is not None:
            # Its activity had no result yet, so it begins again anyway, but without this item's.
            _forget_items(job, entry.redo.each)
    return False


def record_redo(job: Job, step: RequestStep, outcome: Outcome) -> None:
    close_step(job, step)
    if outcome.error is None:
        entry = job.state.redos.pop_top()
        if job.activity(entry).type == "worker":
            entry = replace(entry, guid=step.guid)
        try:
            _replace_result(job, entry, outcome.data)
        except ExpressionError as error:
            outcome = failure(422, str(error))
    _note_redo(job, step, outcome)


def _note_redo(job: Job, step: RequestStep | Redoing, outcome: Outcome) -> None:
    job.note_outcome(step, outcome, redo=True)
    if outcome.error is not None:
        activity = step.activity if isinstance(step, Redoing) else step.role.activity
        job.stop(Ending("failed", replace(outcome.error, activity=activity)))


def take_newer_results(job: Job, newer: dict[str, Succeeded]) -> None:
    """Give a past state the results of the redos since, by step: its own were undone.

    Afterwards the undo stack holds all its successes, including those that awaited their redo.
    """
    state = job.state
    sort_undos(job)
    renewed = {(key, *undo.path) for key, event in newer.items() for undo in event.undos}
    while state.undos:
        state.redos.push(state.undos.pop_top())
    while state.redos:
        entry = state.redos.pop_top()
        event, child = newer.get(entry.key), entry.from_child
        if child is not None and (child.awaited_by, *child.path[1:]) in renewed:
            continue
        if event is None or entry.redo is None or entry.redo.output is None:
            _keep_result(job, entry)
            continue
        take_over(job, entry, event.undos)
        # Job maps that fail now failed then, and the result stood all the same.
        with suppress(ExpressionError):
            _replace_result(job, entry, event.output)
    recompute(job)


def _forget_items(job: Job, each: str | None) -> None:
    for number, parked in job.state.parked.items():
        if isinstance(parked, Branch) and parked.kept is not None and parked.key == each:
            job.state.parked.put(number, replace(parked, kept=None))
            return


def _replace_result(job: Job, entry: UndoEntry, data: Object) -> None:
    activity, redo, now = job.activity(entry), entry.redo, job.turn.now
    assert redo is not None and redo.output is not None
    output = replace(job.state.outputs[redo.output], at=now, data=data)
    scope = StepScope(
        job, activity, redo.visible, replace(output, address=entry.address), redo.item
    )
    entry = with_task(entry, scope)
    reads, scope.own = list(references_of(activity.undo)), Output(entry.address, now, data)
    if data_read(reads) or reads_derived(scope, reads):
        entry = replace(entry, redone=scope.own)
    push(job, entry)
    job.head.must_recompute = True
    if redo.item is None:
        _put_output(job, entry, redo, output)
    else:
        # Results gather beside the output until the last item is back, to copy the list only once.
        job.state.item_results.put(f"{redo.each}#{redo.item[0]}", ItemResult(data))
        _take_item_results(job, entry)


def _take_item_results(job: Job, entry: UndoEntry) -> None:
    """If this is the last of a row of entries from one `each`."""
    state, redo, following = job.state, entry.redo, job.state.redos.top
    if redo is None or redo.each is None or redo.output is None:
        return
    if (
        following is not None
        and following.redo is not None
        and following.redo.output == redo.output
    ):
        return
    output = state.outputs[redo.output]
    assert output.data is not None
    old = output.data["results"]
    new = [state.item_results.pop(f"{redo.each}#{index}") for index in range(len(old))]
    if any(new):
        results = [row.data if row else was for row, was in zip(new, old, strict=True)]
        data = output.data | {"results": results}
        _put_output(job, entry, redo, replace(output, at=job.turn.now, data=data))


def _put_output(job: Job, entry: UndoEntry, redo: Redo, output: Output) -> None:
    assert redo.output is not None
    job.head.must_recompute = True
    job.state.outputs.put(redo.output, output)
    if output.error is None and redo.output not in job.state.writes:
        _run_unlogged_maps(StepScope(job, job.activity(entry), redo.visible, output))


def _keep_result(job: Job, entry: UndoEntry) -> None:
    push(job, entry)
    # Job maps that cannot use the other items' new results fail the job, as in `record_redo`.
    try:
        _take_item_results(job, entry)
    except ExpressionError as error:
        job.fail(422, str(error), entry.activity)


def _run_unlogged_maps(scope: StepScope) -> None:
    """For a step whose first run is not in the write log, as when it had no job maps then. A leaf
    that reads job data is left out, since that may have counted the step already."""
    job, maps = scope.job, scope.current.job
    if maps is not None:
        safe = {leaf.path for leaf in maps.outline if not data_read(leaf.references)}
        leaves = maps.leaves(scope, skip_missing=False, only=safe)
        log_maps(job, job.state.next_serial(), leaves)
        merge_job_data(job, leaves)
