"""The table of activity types: what each does in a running job.

`begin` is called when a branch reaches the activity. It must either give the branch its result with
`apply_result`, or open a step, as `open_wait` does. It may raise `ExpressionError`, which fails the
activity with code 422.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, assert_never

from mesh.core.format.events import Skipped
from mesh.core.format.job import Ending
from mesh.core.format.steps import Branch, WaitStep
from mesh.core.job import joins
from mesh.core.job.activities import cycle, hook, request, signal, stopping
from mesh.core.job.job import Job
from mesh.core.job.outcome import failure, success
from mesh.core.job.reading import read_integer
from mesh.core.job.scope import scope_of
from mesh.core.job.transitions import apply_result
from mesh.flow.activity_types import ActivityType
from mesh.flow.model import Activity
from mesh.flow.values.base import ExpressionError


def _succeed(job: Job, branch: Branch, activity: Activity) -> None:
    apply_result(job, branch, success({}))


class Behaviour(NamedTuple):
    begin: Callable[[Job, Branch, Activity], None]
    on_time: Callable[[Job, WaitStep], None] | None
    """Called when the time that `begin` gave to `open_wait` has come. None if it never waits."""


@cache
def behaviour_of(type: ActivityType) -> Behaviour:
    match type:
        case "trigger":
            return Behaviour(_succeed, None)
        case "worker" | "await":
            return Behaviour(request.begin, None)
        case "hook":
            return Behaviour(hook.begin, hook.on_time)
        case "cycle":
            return Behaviour(cycle.begin, None)
        case "signal":
            return Behaviour(signal.begin, None)
        case "interrupt":
            return Behaviour(stopping.begin_interrupt, None)
        case "fail":
            return Behaviour(stopping.begin_fail, None)
        case _:
            assert_never(type)


def begin(job: Job, branch: Branch) -> None:
    activity = job.activity(branch)
    if activity.place.may_lose and joins.has_lost(job, branch):
        joins.drop_branch(job, branch)
    elif branch.next_round is not None:
        apply_result(job, branch, success(branch.next_round.data or {}))
    else:
        try:
            if activity.status_threshold is None or not _skip(job, branch, activity):
                behaviour_of(activity.type).begin(job, branch, activity)
        except ExpressionError as error:
            apply_result(job, branch, failure(422, str(error)))


def on_time(job: Job, step: WaitStep) -> None:
    wake = behaviour_of(job.activity(step.role).type).on_time
    assert wake is not None, "the activity waited, and its type has no `on_time`"
    wake(job, step)


def _skip(job: Job, branch: Branch, activity: Activity) -> bool:
    """`statusThreshold`: skip the activity unless the job has more branches than that."""
    threshold = read_integer(activity.status_threshold, scope_of(job, branch), 0)
    waiting = (*job.ready, *job.state.parked.values())
    count = 1 + sum(job.head.active.values()) + sum(isinstance(each, Branch) for each in waiting)
    if count > threshold:
        return False
    job.note(Skipped(*job.where(branch)))
    joins.drop_branch(job, branch)
    if count == threshold > 1:
        job.stop(Ending("completed"))
    return True
