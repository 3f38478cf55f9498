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
from mesh.core.job.steps import close_step
from mesh.core.job.undo import push, references_of, with_task
from mesh.core.job.writelog import data_read, log_maps, overlap
from mesh.flow.model import Activity
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object


def redo_next(job: Job) -> bool:
    """Begin the next step to do again. False when none is left."""
    while position := job.head.get("redos"):
        if job.head["status"] == "paused":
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
            _push_as_it_is(job, entry)
        else:
            # Its activity had not settled, so it begins again anyway, but without this result.
            _forget_item(job, entry)
    return False


def _pop_redo(job: Job) -> Object:
    entry: Object = job.state.pop("redos", str(job.head["redos"]))
    job.head["redos"] -= 1
    return entry


def _push_as_it_is(job: Job, entry: Object) -> None:
    push(job, {name: entry[name] for name in entry if name != "stands"})


def take_newer_results(job: Job, newer: dict[str, Object]) -> None:
    """Give a past state the results of the redos since: its own were undone.

    `newer` has their `succeeded` events, by step.
    Afterwards the undo stack holds all its successes, including those that awaited their redo.
    """
    state = job.state
    for position in range(job.head.get("undos", 0), 0, -1):
        state.put("redos", str(state.count("redos")), state.pop("undos", str(position)))
    job.head["undos"] = 0
    while job.head.get("redos"):
        entry = _pop_redo(job)
        event = newer.get(entry["activity"] + entry["address"])
        if entry.get("await") in newer:
            continue
        if event is None or "cell" not in entry:
            _push_as_it_is(job, entry)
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
    entry.pop("stands", None)
    push(job, entry | ({"redone": own} if data_read(references_of(activity.undo)) else {}))
    job.head["recount"] = True
    if item is not None:
        # Results gather beside the cell until the last item is back, to copy the list only once.
        state.put("results", f"{entry['each']}#{entry['index']}", {"data": data})
        following = state.get("redos", str(job.head["redos"]))
        if (
            following is not None
            and following.get("cell") == entry["cell"]
            and "stands" not in following
        ):
            return
        results = [
            (state.pop("results", f"{entry['each']}#{index}") or {"data": old})["data"]
            for index, old in enumerate(cell["data"]["results"])
        ]
        data = {**cell["data"], "results": results}
    cell = {**cell, "data": data}
    state.put("cells", str(entry["cell"]), cell)
    if "error" not in cell and str(entry["cell"]) not in state.rows("writes"):
        _run_unlogged_maps(job, activity, StepScope(job, activity, entry["sees"], cell))


def _run_unlogged_maps(job: Job, activity: Activity, scope: StepScope) -> None:
    """The step's first run is not in the write log: it had no job maps then, or an earlier release
    ran it. A leaf that adds to its own value is left out, so that the step counts once."""
    if activity.job is None:
        return
    safe = {
        leaf.path
        for leaf in activity.job.outline
        if not any(overlap(leaf.path, path) for path in data_read(leaf.references))
    }
    leaves = activity.job.leaves(scope, skip_missing=False, only=safe)
    log_maps(job, job.state.count(), {}, (), (), leaves)
    merge_job_data(job, leaves)
