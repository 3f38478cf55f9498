"""When a job is retried, the steps that were undone are done again first, oldest first.

Each repeats its request. The new result takes the old one's place, and `recount` then puts job
data right. It fires no transition: the branches that followed it are kept.
"""

from contextlib import suppress
from typing import cast

from mesh.core.job.attempts import attempt
from mesh.core.job.data import merge_job_data
from mesh.core.job.handover import take_over
from mesh.core.job.job import Job
from mesh.core.job.recount import recount
from mesh.core.job.rows import Outcome, Step, failure, key_of
from mesh.core.job.scope import StepScope
from mesh.core.job.sources import Sources
from mesh.core.job.steps import close_step
from mesh.core.job.undo import push, references_of, sort_undos, with_task
from mesh.core.job.writelog import data_read, log_maps
from mesh.flow.model import Activity
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object


def redo_next(job: Job) -> bool:
    """Begin the next step to do again. False when none is left."""
    while position := job.head.get("redos"):
        if job.head["status"] == "paused" or job.verdict is not None:
            return True
        entry = job.state.get("redos", str(position))
        if "cell" in entry and "stands" not in entry:
            step: Step = entry["request"] | {
                "activity": entry["activity"],
                "address": entry["address"],
                "sees": entry["sees"],
                "redo": position,
                "retries": 0,
            }
            if refused := attempt(job, step):
                record_redo(job, step, refused)
            else:
                job.turn.events[-1]["redo"] = True
            return True
        _pop_redo(job)
        if "stands" in entry:
            # Its undo failed, so it is not done again, and may yet be undone.
            _keep_result(job, entry)
        else:
            # Its activity had not settled, so it begins again anyway, but without this result.
            _forget_item(job, entry)
    return False


def _pop_redo(job: Job) -> Object:
    entry: Object = job.state.pop("redos", str(job.head["redos"]))
    job.head["redos"] -= 1
    return entry


def take_newer_results(job: Job, newer: dict[str, Object]) -> None:
    """Give a past state the results of the redos since: its own were undone.

    `newer` has their `succeeded` events, by step.
    Afterwards the undo stack holds all its successes, including those that awaited their redo.
    """
    state = job.state
    sort_undos(job)
    renewed = {(key, *undo["path"]) for key in newer for undo in newer[key].get("undos", ())}
    for position in range(job.head.get("undos", 0), 0, -1):
        state.put("redos", str(state.count("redos")), state.pop("undos", str(position)))
    job.head["undos"] = 0
    while job.head.get("redos"):
        entry = _pop_redo(job)
        event = newer.get(entry["activity"] + entry["address"])
        if "await" in entry and (entry["await"], *entry["path"][1:]) in renewed:
            continue
        if event is None or "cell" not in entry:
            _keep_result(job, entry)
            continue
        take_over(job, cast(Step, entry), event.get("undos", ()))
        # Job maps that fail now failed then, and the result stood all the same.
        with suppress(ExpressionError):
            _replace_result(job, entry, event["output"])
    recount(job)


def _forget_item(job: Job, entry: Object) -> None:
    for key, branch in job.state.rows("parked").items():
        if "kept" in branch and key_of(branch) == entry.get("each"):
            job.state.put("parked", key, {name: branch[name] for name in branch if name != "kept"})
            return


def record_redo(job: Job, step: Step, outcome: Outcome) -> None:
    close_step(job, step)
    if outcome.error is None:
        entry = _pop_redo(job)
        if job.activity(step).type == "worker":
            entry = entry | {"guid": step["guid"]}
        try:
            _replace_result(job, entry, outcome.data)
        except ExpressionError as error:
            outcome = failure(422, str(error))
    job.note_outcome(step, outcome, redo=True)
    if outcome.error is not None:
        job.stop("failed", {**outcome.error, "activity": step["activity"]})


def _replace_result(job: Job, entry: Object, data: Object) -> None:
    state, activity = job.state, job.graph.activities[entry["activity"]]
    cell = state.get("cells", str(entry["cell"]))
    item = (entry["index"], entry["item"]) if "each" in entry else None
    cell = {**cell, "at": job.turn.now}
    own = {"data": data, "address": entry["address"], "at": job.turn.now}
    entry = with_task(job, entry, StepScope(job, activity, entry["sees"], {**cell, **own}, item))
    reads = list(references_of(activity.undo))
    is_stale = data_read(reads) or Sources(job, activity, entry["sees"], own).reads_derived(reads)
    push(job, entry | ({"redone": own} if is_stale else {}))
    job.head["recount"] = True
    if item is None:
        _put_cell(job, entry, {**cell, "data": data})
    else:
        # Results gather beside the cell until the last item is back, to copy the list only once.
        state.put("results", f"{entry['each']}#{entry['index']}", {"data": data})
        _take_item_results(job, entry)


def _take_item_results(job: Job, entry: Object) -> None:
    """If this is the last of a row of entries from one `each`."""
    state = job.state
    following = state.get("redos", str(job.head["redos"])) or {}
    if "each" not in entry or following.get("cell") == entry.get("cell") or "cell" not in entry:
        return
    cell = state.get("cells", str(entry["cell"]))
    old = cell["data"]["results"]
    new = [state.pop("results", f"{entry['each']}#{index}") for index in range(len(old))]
    if any(new):
        results = [row["data"] if row else was for row, was in zip(new, old, strict=True)]
        data = {**cell["data"], "results": results}
        _put_cell(job, entry, {**cell, "at": job.turn.now, "data": data})


def _put_cell(job: Job, entry: Object, cell: Object) -> None:
    activity = job.graph.activities[entry["activity"]]
    job.head["recount"] = True
    job.state.put("cells", str(entry["cell"]), cell)
    if "error" not in cell and str(entry["cell"]) not in job.state.rows("writes"):
        _run_unlogged_maps(job, activity, StepScope(job, activity, entry["sees"], cell))


def _keep_result(job: Job, entry: Object) -> None:
    push(job, entry)
    # Job maps that cannot use the other items' new results fail the job, as in `record_redo`.
    try:
        _take_item_results(job, entry)
    except ExpressionError as error:
        job.stop("failed", {"code": 422, "message": str(error), "activity": entry["activity"]})


def _run_unlogged_maps(job: Job, activity: Activity, scope: StepScope) -> None:
    """The step's first run is not in the write log: it had no job maps then, or an earlier release
    ran it. A leaf that reads job data is left out, since that has counted the step already."""
    if activity.job is None:
        return
    safe = {leaf.path for leaf in activity.job.outline if not data_read(leaf.references)}
    leaves = activity.job.leaves(scope, skip_missing=False, only=safe)
    log_maps(job, job.state.count(), {}, (), (), leaves)
    merge_job_data(job, leaves)
