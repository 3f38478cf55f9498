"""Beginning an activity: each type either has its result at once or opens a step."""

from collections.abc import Callable

from mesh.core.job import joins
from mesh.core.job.attempts import begin_attempts
from mesh.core.job.data import keep_for_revert, mark_derived, run_job_maps
from mesh.core.job.fanout import begin_each
from mesh.core.job.hooks import begin_hook
from mesh.core.job.job import Job
from mesh.core.job.rows import Step, failure, success
from mesh.core.job.scope import (
    as_text,
    pick,
    read,
    read_integer,
    read_object,
    read_time,
    require_limits,
    scope_of,
)
from mesh.core.job.signalling import begin_signal
from mesh.core.job.sources import Sources
from mesh.core.job.transitions import settle
from mesh.core.keys import job_key
from mesh.flow.model import Activity
from mesh.flow.values.base import ExpressionError, Scope
from mesh.jsondata import Object


def begin(job: Job, branch: Step) -> None:
    activity = job.activity(branch)
    if activity.place.may_lose and joins.has_lost(job, branch):
        joins.drop_branch(job, branch)
    elif "again" in branch:
        settle(job, branch, success(branch["again"]["data"]), **branch["again"]["cell"])
    else:
        try:
            if activity.status_threshold is None or not _skip(job, branch, activity):
                _BEGIN[activity.type](job, branch, activity)
        except ExpressionError as error:
            settle(job, branch, failure(422, str(error)))


def _skip(job: Job, branch: Step, activity: Activity) -> bool:
    threshold = read_integer(activity.status_threshold, scope_of(job, branch), 0)
    waiting = (*job.ready, *job.state.rows("parked").values())
    count = 1 + sum(job.head["active"].values()) + sum("resume" not in each for each in waiting)
    if count > threshold:
        return False
    job.note("skipped", branch)
    joins.drop_branch(job, branch)
    if count == threshold > 1:
        job.stop("completed", None)
    return True


def _begin_trigger(job: Job, branch: Step, activity: Activity) -> None:
    settle(job, branch, success({}))


def _begin_request(job: Job, branch: Step, activity: Activity) -> None:
    if activity.each is not None:
        begin_each(job, branch, activity.each)
    elif refused := begin_attempts(job, branch, activity):
        settle(job, branch, refused)


def _begin_cycle(job: Job, branch: Step, activity: Activity) -> None:
    assert activity.ancestor is not None
    loop = job.graph.activities[activity.ancestor]
    scope = scope_of(job, branch)
    assert scope.own is not None
    sources = Sources(job, activity, branch["sees"], scope.own)
    cell = mark_derived(sources, {"data": read_object(activity.input, scope)})
    data = cell.pop("data")
    require_limits(job, data, f"the input of {activity.id}")
    last = job.state.get("cells", str(branch["sees"][loop.id]))
    cell["round"] = last.get("round", 0) + 1
    if "hook" in last:
        cell["hook"] = last["hook"]
    # The new round sees nothing of the old one.
    sees = {
        name: number
        for name, number in branch["sees"].items()
        if name.lstrip("#") in loop.place.before or name == "#" + loop.id
    }
    job.note("succeeded", branch, code=200, output={})
    again: Step = {"activity": loop.id, "address": last["address"], "sees": sees}
    joins.add_branch(job, {**again, "again": {"data": data, "cell": cell}})
    joins.drop_branch(job, branch)


def _begin_interrupt(job: Job, branch: Step, activity: Activity) -> None:
    scope = scope_of(job, branch)
    options = _interrupt_options(activity, scope)
    if "target" in activity.options:
        target = read(activity.options["target"], scope)
        if target is None:
            position = activity.options["target"].position
            raise ExpressionError(f"{position}: the job to interrupt has no id")
        if as_text(target) != job.head["id"]:
            identity = f"{job.head['gid']}-{job.state.count()}"
            job.turn.send(job_key(as_text(target)), "interrupt", id=identity, **options)
            settle(job, branch, success({}))
            return
    settle(job, branch, success({}))
    interrupt(job, options)


def _interrupt_options(activity: Activity, scope: Scope) -> Object:
    values = activity.options
    options: Object = {"code": read_integer(values.get("code"), scope, 410)}
    for name in ("throw", "descend", "undo"):
        options[name] = read(values.get(name), scope) is not False
    for name in ("reason", "stack"):
        options[name] = as_text(read(values.get(name), scope, ""))
    options["expire_ms"] = read_time(values.get("expire"), scope)
    return options


def interrupt(job: Job, options: Object) -> None:
    reason = options.get("reason") or f"job [{job.head['id']}] interrupted"
    outcome = failure(options.get("code", 410), reason, stack=options.get("stack"))
    job.stop(
        "interrupted",
        outcome.error if options.get("throw", True) else None,
        descend=options.get("descend", True),
        undo=options.get("undo", True),
        expire_ms=options.get("expire_ms"),
        **pick(options, "down_to"),
    )


def _begin_fail(job: Job, branch: Step, activity: Activity) -> None:
    scope = scope_of(job, branch)
    code = read_integer(activity.options.get("code"), scope, 500)
    reason = as_text(read(activity.options.get("reason"), scope, f"{activity.id} failed the job"))
    outcome = failure(code, reason, stack=as_text(read(activity.options.get("stack"), scope, "")))
    if activity.job is not None:
        assert scope.own is not None
        cell = job.new_cell(scope.own)
        keep_for_revert(job, cell, run_job_maps(job, branch, scope, cell))
    job.note_outcome(branch, outcome)
    job.fail_at(branch, outcome)


_BEGIN: dict[str, Callable[[Job, Step, Activity], None]] = {
    "trigger": _begin_trigger,
    "worker": _begin_request,
    "await": _begin_request,
    "hook": begin_hook,
    "cycle": _begin_cycle,
    "signal": begin_signal,
    "interrupt": _begin_interrupt,
    "fail": _begin_fail,
}
