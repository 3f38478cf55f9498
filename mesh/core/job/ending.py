"""How a job ends: it lets go of all that is open, undoes what it must, then says so once."""

from mesh.core.job.events import (
    answer_before_late_replies,
    answer_error,
    answer_success,
    publish_event,
)
from mesh.core.job.handover import has_more_to_hand_over
from mesh.core.job.job import Job
from mesh.core.job.rows import Step
from mesh.core.job.scope import pick
from mesh.core.job.steps import cancel_steps
from mesh.core.job.undo_order import call_off_children, continue_undoing
from mesh.jsondata import Object

DEFAULT_EXPIRE_MS = 7 * 86_400_000
_RUNNING_TABLES = (
    "cells",
    "parked",
    "joins",
    "undos",
    "redos",
    "replays",
    "children",
    "undone",
    "writes",
    "tracked",
    "tracking",
    "standing",
    "inherited",
    "repeats",
    "undone_elsewhere",
)


def park(job: Job, branches: list[Step]) -> None:
    for branch in branches:
        job.state.put("parked", str(job.state.count()), branch)


def unpark(job: Job) -> None:
    parked = job.state.rows("parked")
    job.ready.extend(parked[key] for key in sorted(parked, key=int))
    job.state.clear("parked")
    job.head.pop("wake", None)


def freeze(job: Job, *, descend: bool = True) -> None:
    """Turn everything that is open into parked branches, from which a retry can go on."""
    if timer := job.head.pop("timer", None):
        job.turn.effect("cancel", timer=timer)
    if not (job.ready or "steps" in job.state.tables or "parked" in job.state.tables):
        return
    unpark(job)
    branches = [branch for branch in job.ready if "resume" not in branch]
    job.ready.clear()
    steps = [step for step in job.state.rows("steps").values() if "parent" not in step]
    steps.sort(key=lambda step: (step["began"], step["activity"], step["address"]))
    for step, branch in zip(steps, cancel_steps(job, steps, descend=descend), strict=True):
        if "undo" not in step and "redo" not in step:
            branches.append(branch)
    park(job, branches)


def carry_out(job: Job, verdict: Object) -> None:
    if verdict["status"] == "completed" and (schema := job.graph.output_schema) is not None:
        problem = schema.problem(dict(job.state.rows("data")))
        if problem:
            message = f"the job's data does not fit the output schema: {problem}"
            verdict = {"status": "failed", "error": {"code": 422, "message": message}}
    freeze(job, descend=verdict.get("descend", True))
    job.head["status"] = "running"
    if "data" in (error := verdict["error"] or {}):
        # It may be large, and the head is written with every undo.
        job.state.put("ending", "data", error["data"])
        verdict = {**verdict, "error": {name: error[name] for name in error if name != "data"}}
    if verdict["status"] == "completed" and has_more_to_hand_over(job):
        answer_before_late_replies(job)
    job.head["ending"] = job.head.pop("for_ending", {}) | verdict
    continue_ending(job)


def continue_ending(job: Job) -> None:
    ending = job.head["ending"]
    if not ending.get("undo", True):
        call_off_children(job)
    elif ending["status"] == "completed":
        if has_more_to_hand_over(job):
            return
    elif continue_undoing(job):
        return
    _finish(job)


def _finish(job: Job) -> None:
    head, turn = job.head, job.turn
    ending = head.pop("ending")
    status, error = ending["status"], _with_failed_undos(ending)
    head["status"], head["ended"] = status, turn.now
    data = job.state.pop("ending", "data")
    if error is not None:
        error = error if data is None else {**error, "data": data}
        head["error"] = {name: error[name] for name in error if name != "error"}
    job.note("job_" + status, None, **({"error": error} if error else {}))

    publish_event(job)
    if error is None:
        answer_success(job)
    else:
        answer_error(job, error, **pick(ending, "failed_undos", "failed_undo_count"))
    job.state.clear("late")
    if status == "completed":
        for table in _RUNNING_TABLES:
            job.state.clear(table)
        head.pop("undos", None)
    leave_groups(job)
    if "schedule" in head:
        turn.send(head["schedule"], "ended", life=head["life"])
    turn.effect("done")
    expire_ms = ending.get("expire_ms")
    if expire_ms is None:
        expire_ms = head.get("expire_ms", DEFAULT_EXPIRE_MS)
    if expire_ms:
        turn.retire(turn.now + expire_ms)


def leave_groups(job: Job) -> None:
    """Give up the concurrency key, granted or not, and leave the `stats` indexes."""
    head = job.head
    head.pop("queued", None)
    for facet in head.pop("facets", ()):
        job.turn.send(facet, "leave", member=head["gid"])
    if "lane" in head:
        concurrency = job.graph.concurrency
        rule = concurrency and [job.graph.topic, concurrency.key_source]
        job.turn.send(head["lane"]["to"], "leave", member=head["gid"], rule=rule)


def _with_failed_undos(ending: Object) -> Object | None:
    error: Object | None = ending["error"]
    if "failed_undos" not in ending or ending["status"] == "completed":
        return error
    error = error or {"code": 410, "message": "the job was interrupted"}
    undos, count = ending["failed_undos"], ending["failed_undo_count"]
    shown = [f"undo of {_named(u)} failed with code {u['code']}: {u['message']}" for u in undos]
    if count > len(undos):
        shown.append(f"{count - len(undos)} more undos failed")
    return {**error, "message": "; ".join([error["message"], *shown]), "undos": undos}


def _named(undo: Object) -> str:
    return f"{undo['activity']} in job {undo['job']}" if "job" in undo else str(undo["activity"])
